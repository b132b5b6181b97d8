"""Functions that are written for a transform: collectives under a map, and rules for derivatives."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jaxtyping import Array, Float

import dsl
from dsl import Tensor
from tests.checker.support import verdict

Matrix = Float[Array, "n d"]

COLLECTIVES = [
    ("proved", lambda x: lax.pmean(x, "i") + lax.pmax(x, ("i", "j")) / lax.psum(1, "j") + lax.axis_index("j")),
    ("proved", lambda x: lax.all_gather(x, "i").sum(0)),
    ("refuted", lambda x: lax.psum(x.T, "i")),
    ("refuted", lambda x: lax.all_gather(x, "i")),
    ("tested", lambda x: lax.all_to_all(x, "i", 0, 0)),  # only if the axis has the size `n`
    ("tested", lambda x: lax.ppermute(x, "i", [(i, i) for i in range(lax.axis_size("i"))])),
    ("tested", lambda x: lax.ppermute(x, "i", [(0, 1), (1, 0)])),  # only if the axis has the size 2
    ("tested", jax.vmap(lambda row: lax.pmean(row, "bacth"), axis_name="batch")),
]


@pytest.mark.parametrize(("expected", "collective"), COLLECTIVES)
def test_a_collective_is_checked_under_a_map_of_any_size(expected, collective):
    def reduce(x: Matrix) -> Matrix:
        return collective(x)

    report = dsl.check(reduce)

    assert report.verdict == expected
    assert any(assumption.startswith("its caller maps") for assumption in report.covers["assumed"])


@pytest.mark.parametrize("decorator", [jax.jit, dsl.jit])
def test_a_backward_rule_is_checked_under_other_decorators(decorator):
    def with_rule(backward):
        @jax.custom_vjp
        def row_sums(x: Matrix) -> Float[Array, "n"]:
            return x.sum(1)

        row_sums.defvjp(lambda x: (x.sum(1), x), backward)
        return decorator(row_sums)

    assert verdict(with_rule(lambda x, g: (g[:, None] * jnp.ones_like(x),))) == "proved"
    assert verdict(with_rule(lambda x, g: (g * jnp.ones_like(x),))) == "refuted"


@pytest.mark.parametrize("dtype", [dsl.f32, dsl.f64])
def test_the_backward_rule_of_a_function_of_tensors_is_checked(dtype):
    def with_rule(backward):
        @dsl.custom_vjp
        def row_sums(x: Float[Tensor[dtype], "n d"]) -> Float[Tensor[dtype], "n"]:
            return x.sum(1)

        row_sums.defvjp(lambda x: (x.sum(1), x), backward)
        return row_sums

    assert verdict(with_rule(lambda x, g: (g[:, None] * x,))) == "proved"
    assert verdict(with_rule(lambda x, g: (g * x,))) == "refuted"
