"""The peer of `examples/gpt2.py`: the same model as one would write it in plain JAX, and a training step for each."""

import dataclasses
import functools
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jaxtyping import Float32, Int32

import dsl
from dsl import Tensor
from examples import gpt2
from examples.gpt2 import GPT2, T

RATE = 1e-3


def weights_of(node: Any) -> Any:
    """The arrays of a model, in dicts and lists."""
    if dataclasses.is_dataclass(node):
        return {name: weights_of(value) for name, value in vars(node).items() if name not in ("heads", "eps")}
    return [*map(weights_of, node)] if isinstance(node, list) else node.array


def linear(layer, x):
    return x @ layer["weight"] + layer["bias"]


def norm(layer, x):
    wide = x.astype(jnp.float32)
    centred = wide - wide.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
    return scaled.astype(x.dtype) * layer["weight"] + layer["bias"]


def features(weights, x, heads, attend):
    """`attend` gets the number of a block, and its queries, keys and values."""
    for number, block in enumerate(weights["blocks"]):
        fused = linear(block["qkv"], norm(block["attention_norm"], x))
        q, k, v = (part.reshape(*x.shape[:2], heads, -1) for part in jnp.split(fused, 3, axis=-1))
        x = x + linear(block["merge"], attend(number, q, k, v).reshape(x.shape))
        x = x + linear(block["down"], jax.nn.gelu(linear(block["up"], norm(block["mlp_norm"], x))))
    return norm(weights["norm"], x)


def logits(weights, ids, heads, attention=None):
    def attend(_, q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=attention)

    x = weights["tokens"][ids] + weights["positions"][: ids.shape[1]]
    return features(weights, x, heads, attend) @ weights["tokens"].T


@functools.partial(jax.jit, static_argnums=4, donate_argnums=1)
def extend(weights, caches, start, ids, heads):
    """The caches with the tokens from `start` on, and the logits of the next."""
    caches, places = list(caches), start + jnp.arange(ids.shape[1])
    visible = jnp.arange(caches[0][0].shape[1]) <= places[:, None]

    def attend(number, q, *new):
        pairs = zip(caches[number], new, strict=True)
        caches[number] = [jax.lax.dynamic_update_slice_in_dim(old, x, start, 1) for old, x in pairs]
        return jax.nn.dot_product_attention(q, *caches[number], mask=visible[None, None])

    x = features(weights, weights["tokens"][ids] + weights["positions"][places], heads, attend)
    return caches, x[:, -1] @ weights["tokens"].T


def loss(weights, ids, heads, attention=None):
    scores = logits(weights, ids[:, :-1], heads, attention).astype(jnp.float32)
    return jnp.mean(jax.nn.logsumexp(scores, -1) - jnp.take_along_axis(scores, ids[:, 1:, None], -1)[..., 0])


def descend(weights, gradient):
    return jax.tree.map(lambda weight, slope: weight - RATE * slope, weights, gradient)


forward = jax.jit(logits, static_argnums=(2, 3))


@functools.partial(jax.jit, static_argnums=(2, 3), donate_argnums=0)
def step(weights, ids, heads, attention=None):
    """Also gives the first norm's gradient, which the whole backward pass leads to, as a check."""
    gradient = jax.grad(loss)(weights, ids, heads, attention)
    return descend(weights, gradient), gradient["blocks"][0]["attention_norm"]["weight"].astype(jnp.float32)


@dsl.jit(where="seq <= context", donate="model")
def typed_step(
    model: GPT2[T], ids: Annotated[Int32[Tensor, "batch seq+1"], dsl.within("vocab")]
) -> tuple[GPT2[T], Float32[Tensor, "d"]]:
    gradient = dsl.grad(gpt2.loss)(model, ids)
    return descend(model, gradient), gradient.blocks[0].attention_norm.weight.astype(dsl.f32)


class Training:
    """Each call takes a step from where the last one ended, on a copy of the weights."""

    def __init__(self, run_step: Any, weights: Any, *arguments: Any) -> None:
        self._step, self._weights, self._arguments = run_step, jax.tree.map(jnp.copy, weights), arguments

    def __call__(self) -> Any:
        self._weights, probe = self._step(self._weights, *self._arguments)
        return probe
