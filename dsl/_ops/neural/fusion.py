"""cuDNN's attention as lowerings of its forward and backward passes.

`lax.platform_dependent` would cover arrays on the CPU, but not `jax.export`, which refuses cuDNN's call, nor the
partitioner, which refuses many shardings of it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._compat.lowering import is_for_export
from dsl._ops.kernels.primitive import Lowering, apply, is_whole_on, vary_alike
from dsl._ops.neural.scores import average_values, scores, visible_keys


class Operands(NamedTuple):
    """Each has one batch axis, in front. A bias or a mask may have size 1 there, and on its axis of heads."""

    q: Any
    k: Any
    v: Any
    bias: Any
    lengths: Any
    mask: Any = None


class Options(NamedTuple):
    scale: float
    causal: bool


def lowers_to_cudnn(context: Any) -> bool:
    return is_whole_on("cuda", context) and not is_for_export(context)


def is_within_limits(q: tuple[int, ...], keys: int, has_bias: bool) -> bool:
    """Whether cuDNN can launch a call with queries of this shape, and address its bias or mask."""
    *batch, queries, heads, _ = q
    sequences = math.prod(batch)
    return max(sequences, heads) < 2**16 and (not has_bias or sequences * heads * queries * keys < 2**31)


def run_cudnn(operands: Operands, options: Options) -> jax.Array:
    q, k, v, bias, lengths, mask = operands
    return jax.nn.dot_product_attention(
        q,
        k,
        v,
        bias,
        mask,
        scale=options.scale,
        is_causal=options.causal,
        key_value_seq_lengths=lengths,
        implementation="cudnn",
    )


def _logits(operands: Operands, options: Options) -> jax.Array:
    q, k, _, bias, lengths, mask = operands
    return scores(q, k, bias, visible_keys(q, k, mask, lengths, options.causal), options.scale, True)


def _run_xla(operands: Operands, options: Options) -> jax.Array:
    return average_values(_logits(operands, options), operands.v, True)


def _vjp(run: Callable[..., jax.Array], operands: Operands, options: Options) -> Any:
    return jax.vjp(lambda *floats: run(Operands._make((*floats, *operands[4:])), options), *operands[:4])


def _is_log_totals(residual: Any, q: jax.Array) -> bool:
    """Whether a value saved for the backward pass is the softmax's log-denominators, `[batch, heads, query]`."""
    return bool(residual.dtype == np.float32 and residual.shape == (q.shape[0], q.shape[2], q.shape[1]))


def _forward_xla(operands: Operands, options: Options) -> tuple[jax.Array, jax.Array]:
    return _run_xla(operands, options), jax.nn.logsumexp(_logits(operands, options), -1)


def _forward_cudnn(operands: Operands, options: Options) -> tuple[jax.Array, jax.Array]:
    result, pullback = _vjp(run_cudnn, operands, options)
    saved = [leaf for leaf in jax.tree.leaves(pullback) if _is_log_totals(leaf, operands.q)]
    return result, saved[0] if saved else _forward_xla(operands, options)[1]


def _backward_xla(operands: Operands, result: Any, log_totals: Any, cotangent: Any, options: Options) -> Any:
    return _vjp(_run_xla, operands, options)[1](cotangent)


def _backward_cudnn(operands: Operands, result: Any, log_totals: Any, cotangent: Any, options: Options) -> Any:
    # JAX offers the backward kernel only behind a forward pass. Given what the real one saved, this one is dead code.
    again, pullback = _vjp(run_cudnn, operands, options)

    def restore(leaf: Any) -> Any:
        return result if leaf is again else log_totals if _is_log_totals(leaf, operands.q) else leaf

    return jax.tree.map(restore, pullback)(cotangent)


def _fold(x: jax.Array, batch: tuple[int, int], may_share: bool) -> jax.Array:
    """Join the first two axes, which broadcast to `batch`."""
    if not (may_share and x.shape[:2] == (1, 1)):
        x = jnp.broadcast_to(x, (*batch, *x.shape[2:]))
    return jax.lax.collapse(x, 0, 2)


def _late_choice(fused: Callable[..., Any], plain: Callable[..., Any], *shared: str) -> Callable[..., Any]:
    """A function of operands, more arrays with their batch axis, and options, that lowers to `fused` where it can.

    `shared` names the operands that one copy of may serve the whole batch.
    """

    def flat(function: Callable[..., Any], tree: Any, options: Options) -> Callable[..., Any]:
        return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves), options))

    def bind(leaves: list[Any], tree: Any, options: Options) -> Any:
        q, k, _, bias, _, mask = jax.tree.unflatten(tree, leaves)[0]
        if not is_within_limits(q.shape, k.shape[1], bias is not None or mask is not None):  # `vmap` grew the batch
            return flat(plain, tree, options)(*leaves)
        fold = functools.partial(fold_into_batch, tree, options)
        lowering = Lowering(lowers_to_cudnn, flat(fused, tree, options), fold=fold)
        return apply(flat(plain, tree, options), lowering, leaves)

    def fold_into_batch(tree: Any, options: Options, arrays: Any, axes: Any) -> Any:
        # JAX's own rule for cuDNN's call takes only some combinations of mapped axes.
        count = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
        stacked = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(arrays, axes, strict=True)]
        batch = count, stacked[0].shape[1]
        positions = jax.tree.unflatten(tree, range(len(arrays)))[0]
        kept = {getattr(positions, field) for field in shared}
        folded = [_fold(x, batch, position in kept) for position, x in enumerate(stacked)]
        return [x.reshape(*batch, *x.shape[1:]) for x in bind(folded, tree, options)]

    return lambda *arguments: bind(*jax.tree.flatten(arguments[:-1]), arguments[-1])


_inference = _late_choice(run_cudnn, _run_xla, "bias", "mask")
_forward = _late_choice(_forward_cudnn, _forward_xla, "bias", "mask")
_backward = _late_choice(_backward_cudnn, _backward_xla, "mask")


def fused_attention(operands: Operands, options: Options) -> Any:
    leaves, tree = jax.tree.flatten(operands)
    return _differentiable(jax.tree.unflatten(tree, vary_alike(leaves)), options)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _differentiable(operands: Operands, options: Options) -> Any:
    return _inference(operands, options)[0]


def _save(operands: Operands, options: Options) -> Any:
    result, log_totals = _forward(operands, options)
    return result, (operands, result, log_totals)


def _pull_back(options: Options, saved: Any, cotangent: jax.Array) -> tuple[Operands]:
    operands, *outputs = saved
    if operands.bias is None:
        q, k, v = _backward(operands, *outputs, cotangent, options)
        return (Operands(q, k, v, None, None),)
    # The kernel gives the gradient of each score, so that the sum is made in f32, and `vmap` keeps its examples apart.
    batch, queries, heads, _ = operands.q.shape
    whole = jnp.broadcast_to(operands.bias, (batch, heads, queries, operands.k.shape[1]))
    q, k, v, bias = _backward(operands._replace(bias=whole), *outputs, cotangent, options)
    stretched = tuple(axis for axis in (0, 1) if operands.bias.shape[axis] == 1)
    return (Operands(q, k, v, bias.sum(stretched, keepdims=True), None),)


_differentiable.defvjp(_save, _pull_back)
