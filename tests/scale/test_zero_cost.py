"""A typed function lowers to the operations of its plain JAX twin, and to nothing else, but for faster kernels."""

from typing import Annotated

import jax
import jax.numpy as jnp
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor
from tests.scale.support import data


def operations(function, *args, platform=None):
    """Each StableHLO operation in order, with its attributes and types, and with calls written out in line."""
    module = jax.jit(function).trace(*args).lower(lowering_platforms=platform and (platform,)).compiler_ir("stablehlo")
    functions = {op.sym_name.value: op for op in module.body}

    def walk(op):
        for inner in (inner.operation for region in op.regions for block in region for inner in block):
            attributes = {name: str(inner.attributes[name]) for name in inner.attributes}
            if inner.name == "func.call":
                yield from walk(functions[inner.attributes["callee"].value])
            elif inner.name != "func.return":
                yield inner.name, attributes, [str(value.type) for value in (*inner.operands, *inner.results)]
                yield from walk(inner)

    found = list(walk(functions["main"]))
    constants = [op for op in found if op[0] == "stablehlo.constant"]  # each function hoists its own
    return [op for op in found if op not in constants], {str(op) for op in constants}


@dsl.record
class Linear:
    weight: Float[Tensor, "d_in d_out"]
    bias: Float[Tensor, "d_out"]

    @dsl.typed
    def __call__(self, x: Float[Tensor, "batch d_in"]) -> Float[Tensor, "batch d_out"]:
        return x @ self.weight + self.bias


@dsl.jit(where="d % 2 == 0")
def loss(
    up: Annotated[Linear, dsl.dims(d_in="d", d_out="h")],
    down: Annotated[Linear, dsl.dims(d_in="h", d_out="d")],
    x: Float[Tensor, "batch d"],
) -> Float[Tensor, ""]:
    hidden = dsl.expect(dsl.tanh(up(x)), "batch h")
    return dsl.sum(dsl.square(down(hidden) - x))


def plain_loss(up, down, x):
    return jnp.sum(jnp.square(jnp.tanh(x @ up[0] + up[1]) @ down[0] + down[1] - x))


@dsl.jit
def pool(q: Float[Tensor, "b n d"], k: Float[Tensor, "b m d"], heads: int) -> Float[Tensor, "n heads b"]:
    scores = dsl.einsum("b n d, b m d -> b n m", q, k) * q.shape[-1] ** -0.5
    return dsl.stack([dsl.max(dsl.exp(scores), "b n [m]").T] * heads, axis=1)


def plain_pool(q, k):
    scores = jnp.einsum("bnd,bmd->bnm", q, k) * q.shape[-1] ** -0.5
    return jnp.stack([jnp.max(jnp.exp(scores), -1).T] * 2, axis=1)


@pytest.mark.parametrize(("ours", "theirs"), [(loss, plain_loss), (dsl.grad(loss), jax.grad(plain_loss))])
def test_records_preconditions_and_gradients_leave_no_trace(ours, theirs):
    up, down, x = (data(4, 5), data(5)), (data(5, 4), data(4)), data(3, 4)
    layers = [Linear(*map(dsl.tensor, arrays)) for arrays in (up, down)]

    found = operations(ours, *layers, dsl.tensor(x))

    assert found == operations(theirs, up, down, x)
    assert [name for name, *_ in found[0]].count("stablehlo.dot_general") >= 2


def test_patterns_and_sizes_leave_no_trace():
    q, k = data(2, 3, 4), data(2, 5, 4)

    assert operations(lambda q, k: pool(q, k, 2), dsl.tensor(q), dsl.tensor(k)) == operations(plain_pool, q, k)


@pytest.mark.parametrize(("platform", "size", "is_same"), [("cpu", 16, True), ("cpu", 512, False), ("tpu", 512, True)])
def test_only_a_large_call_on_the_cpu_has_a_lowering_of_its_own(platform, size, is_same):
    x = jax.ShapeDtypeStruct((size, size), jnp.float32)

    ours = operations(lambda x: dsl.softmax(dsl.sort(Tensor(x))), x, platform=platform)

    theirs = operations(lambda x: jax.nn.softmax(jnp.sort(x)), x, platform=platform)
    assert (ours == theirs) == (is_same or jax.default_backend() != "cpu")


def test_the_comparison_sees_an_extra_operation():
    assert operations(lambda x: jnp.exp(x) + 0, data(3)) != operations(jnp.exp, data(3))
