"""Floats that are made from sizes, and plain ints that are used as sizes."""

import math
from math import sqrt

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, BFloat16, Float

import dsl
from dsl import Tensor
from tests.checker.support import error_of, verdict

Matrix = Float[Array, "n d"]


def scaled_by(factor):
    def scale(x: Matrix) -> Matrix:
        return x * factor(x, x.shape[1])

    return scale


PROVED = {
    "math": lambda x, d: math.log(d) / math.sqrt(d) * d**-0.5,
    "imported": lambda x, d: sqrt(2 / (d + x.shape[0])),
    "numpy": lambda x, d: np.sqrt(d) * np.log(d / 2),
    "builtins": lambda x, d: float(d) / len(x) + jnp.ones(int(d), dtype=float),
    "ratios": lambda x, d: jnp.ones(int(d * 0.5) + math.ceil(d / 2) + int(np.floor(len(x) / 3)) - len(x) // 3),
    "constant": lambda x, d: float(jnp.sqrt(2.0)) + float(jnp.sqrt(d)),
    "inside JAX": lambda x, d: jax.nn.dot_product_attention(*[x[:, None]] * 3)[:, 0],
    "under a transform": lambda x, d: jax.jit(jax.vmap(lambda row: row / math.sqrt(len(row))))(x),
}
NOT_PROVED = {
    "a shape": lambda x, d: jnp.ones(d + int(math.sqrt(d) / 1000)),
    "a float that is nearly whole": lambda x, d: jnp.ones(max(int(d * 1.00000001), 1)),
    "a branch": lambda x, d: x.T if math.sqrt(d) > 1000 else 1,
    "a root that is not always real": lambda x, d: math.sqrt(1 - d / 1e6),
    "one of several results": lambda x, d: math.log(divmod(float(d + 3), 500.0)[1]),
    "data": lambda x, d: float(x.sum()),
    "a constant that jit traces": lambda x, d: jax.jit(lambda: float(jnp.sqrt(2.0)))(),
    "a scalar that jit traces": lambda x, d: math.sqrt(d) * jax.jit(lambda s: math.sqrt(s))(2.0),
    "a type test": lambda x, d: x.T if isinstance(math.sqrt(d), float) and d > 99999 else 1,
}


@pytest.mark.parametrize("name", PROVED)
def test_a_float_made_from_a_size_is_proved(name):
    before = dict(globals())

    assert verdict(scaled_by(PROVED[name])) == "proved"
    assert list(globals()) == list(before)
    assert (math, sqrt, np) == (before["math"], before["sqrt"], before["np"])


@pytest.mark.parametrize("name", NOT_PROVED)
def test_a_conversion_that_may_go_wrong_is_not_proved(name):
    assert verdict(scaled_by(NOT_PROVED[name])) != "proved"


@pytest.mark.parametrize(
    ("factor", "size"), [(lambda x, d: 1 / math.log(d), 1), (lambda x, d: 1 / math.sqrt(abs(d - 500)), 500)]
)
def test_a_size_outside_the_domain_is_found(factor, size):
    assert error_of(scaled_by(factor)).counterexample["d"] == size


def test_a_ratio_is_rounded_as_python_rounds_it():
    assert error_of(scaled_by(lambda x, d: jnp.ones(2 * math.ceil(d / 2)))).counterexample["d"] % 2 == 1


def test_the_float_has_the_dtype_that_it_has_in_a_call():
    def weak(x: BFloat16[Array, "d"]) -> BFloat16[Array, "d"]:
        return x / math.sqrt(x.shape[0])

    def strong(x: BFloat16[Array, "d"]) -> BFloat16[Array, "d"]:
        return x / np.sqrt(x.shape[0])

    def of_tensor(x: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return x / math.sqrt(len(x)) / np.sqrt(x.shape[0])

    assert [f(jnp.ones(2, jnp.bfloat16)).dtype for f in (weak, strong)] == [jnp.bfloat16, jnp.float32]
    assert [verdict(f) for f in (weak, strong, of_tensor)] == ["proved", "refuted", "proved"]


def test_an_int_that_is_used_as_a_size_is_proved_for_positive_values():
    def table(rows: int, columns: int, width: int) -> Float[Array, "n m"]:
        return jnp.ones((rows, columns)) / math.sqrt(width)

    report = dsl.check(table)

    assert report.verdict == "proved"
    assert sorted(report.covers["assumed"]) == ["columns >= 1", "rows >= 1", "width >= 1"]


def test_an_int_that_may_well_be_negative_is_not_taken_for_a_size():
    def flag(x: Matrix, sign: int) -> Matrix:
        return x if sign > 0 else x @ x

    def cut(x: Float[Array, "n"], k: int) -> Float[Array, "n"]:
        return jnp.concatenate([x[:k], jnp.zeros(max(x.shape[0] - k, 0))])

    assert "proved" not in (verdict(flag), verdict(cut))
