"""What the types cost on a call that has been seen before: `python -m benchmarks.calls`."""

import sys
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Float

import dsl
from benchmarks.timing import Row, show, timed
from dsl import Tensor

LAYERS = 75
ROUNDS = 300


@dsl.record
class Layer:
    weight: Float[Tensor, "d d"]
    bias: Float[Tensor, "d"]


@dsl.record
class Stack:
    layers: list[Layer]


def affine(x: Float[Tensor, "n d"], weight: Float[Tensor, "d e"], bias: Float[Tensor, "e"]) -> Float[Tensor, "n e"]:
    return x @ weight + bias


def first_bias(model: Stack) -> Float[Tensor, "_"]:
    return -model.layers[0].bias


def negated(model: Stack) -> Stack:
    return jax.tree.map(jnp.negative, model)


def rows() -> Iterator[Row]:
    arrays = jnp.ones((2, 4)), jnp.ones((4, 3)), jnp.ones(3)
    tensors = tuple(map(dsl.tensor, arrays))
    plain = {"layers": [{"weight": jnp.ones((4, 4)), "bias": jnp.ones(4)} for _ in range(LAYERS)]}
    model = Stack([Layer(**jax.tree.map(dsl.tensor, layer)) for layer in plain["layers"]])

    def compare(work, ours, our_arguments, theirs, their_arguments, repeats, goal=None):
        runs = [lambda: ours(*our_arguments), lambda: theirs(*their_arguments)]
        return Row.of(work, timed(runs, ROUNDS, repeats), goal)

    many = f"a record of {2 * LAYERS} tensors"
    yield compare("jit, three tensors", dsl.jit(affine), tensors, jax.jit(affine), arrays, 100, 1.25)
    reads = jax.jit(lambda model: -model["layers"][0]["bias"])
    yield compare(f"jit, {many} in", dsl.jit(first_bias), [model], reads, [plain], 20, 1.25)
    yield compare(f"jit, {many} in and out", dsl.jit(negated), [model], jax.jit(negated), [plain], 3, 1.25)
    yield compare("typed, three tensors, two operators", dsl.typed(affine), tensors, affine, arrays, 50)


if __name__ == "__main__":
    sys.exit(show(rows))
