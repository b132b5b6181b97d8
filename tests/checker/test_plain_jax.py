"""The checker on existing JAX code, unchanged."""

import functools
import math
from collections.abc import Callable
from typing import Optional

import einops
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, jaxtyped

import dsl
from tests.checker.support import error_of, verdict

Vector = Float[Array, "n"]
Matrix = Float[Array, "n m"]


def test_an_error_of_jax_is_told_in_the_signatures_names():
    def project(x: Float[Array, "batch embed"], w: Float[Array, "hidden embed"]) -> Float[Array, "batch hidden"]:
        return x @ w

    error = error_of(project)

    assert "(embed,) and (hidden,)" in error.message
    assert error.notes == (
        "fails at, for example, embed=2, hidden=3 (and runs unnoticed whenever embed == hidden)",
        "x: f32[batch embed], w: f32[hidden embed]",
    )


@pytest.mark.parametrize(
    "decorator",
    [jax.jit, jaxtyped(typechecker=beartype), eqx.filter_jit, jax.checkpoint, functools.partial(jax.jit, inline=True)],
)
def test_decorated_functions_are_read_through(decorator):
    @decorator
    def wrong(x: Matrix) -> Vector:
        return x.sum(0)

    assert error_of(wrong).code == "result-shape"


def test_string_annotations_are_read():
    def wrong(x: "Float[Array, 'n m']") -> "Float[Array, 'n']":
        return x.sum(0)

    assert verdict(wrong) == "refuted"


def test_jax_does_not_count_the_elements_of_a_symbolic_reshape_but_we_do():
    def split(x: Float[Array, "n d"], heads: int) -> Float[Array, "n {heads} _"]:
        return x.reshape(x.shape[0], heads, x.shape[1] // heads)

    sizes = error_of(split).counterexample

    with pytest.raises(TypeError):
        split(jnp.zeros((sizes["n"], sizes["d"])), sizes["heads"])


def test_an_assertion_on_shapes_is_a_precondition():
    def split(x: Float[Array, "n d"], heads: int) -> Float[Array, "n {heads} _"]:
        assert x.shape[1] % heads == 0, f"{x.shape[1]} is no multiple of {heads}"
        return x.reshape(x.shape[0], heads, x.shape[1] // heads)

    assert verdict(split) == "proved"


def test_witnesses_respect_the_assertions():
    def pairs(x: Vector) -> Float[Array, "n//2 2"]:
        assert len(range(len(x))) % 2 == 0
        return x.reshape(-1, 2)

    assert verdict(pairs) == "tested"


def test_a_helper_that_only_validates_states_preconditions_too():
    def require_square(x):
        assert x.shape[0] == x.shape[1]

    def doubled(x):
        assert x.shape[0] == x.shape[1]
        return x + x.T

    def validated(x: Matrix) -> Matrix:
        require_square(x)
        return x + x.T

    def careless(x: Matrix) -> Matrix:
        return doubled(x)

    assert (verdict(validated), verdict(careless)) == ("proved", "refuted")


def test_a_deliberate_raise_is_no_fault_and_no_proof():
    def even(x: Vector) -> Vector:
        if x.shape[0] % 2:
            raise ValueError("the length must be even")
        return x

    assert verdict(even) == "tested"


def test_an_assertion_that_no_sizes_pass_is_a_fault():
    def total(x: Matrix) -> Vector:
        y = x.sum(1, keepdims=True)
        assert y.shape == (x.shape[0],)
        return y[:, 0]

    assert error_of(total).code == "assertion"


def test_higher_ranks_are_tried_when_the_low_ones_are_asserted_away():
    def images(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        assert x.ndim == 4
        return x - x.mean((1, 2), keepdims=True)

    assert dsl.check(images).covers["rank of *shape"] == ["4"]


def test_a_case_without_the_array_says_nothing_of_its_rank():
    def length(x: Float[Array, "..."] | None) -> int:
        return 0 if x is None else x.shape[0]

    report = dsl.check(length)
    assert report.verdict == "tested"
    assert "it fails at rank 0" in report.reason


def test_a_guessed_float_excuses_no_fault_beside_ints_with_defaults():
    def weigh(x: Matrix, rate: float, first: int = 1, second: int = 2) -> Float[Array, "m"]:
        weights = jnp.stack([rate**power for power in range(len(x) + 1)]) * first * second
        return x.T @ weights

    assert verdict(weigh) == "refuted"


def squeezed(x: Float[Array, "n 1"]) -> Vector:
    return x.squeeze()


def unpacked(x: Matrix) -> Vector:
    _, _, d = x.shape
    return x.sum(1) / d


def unpacked_rows(x: Vector) -> Float[Array, ""]:
    a, b = x
    return a + b


def capped(x: Vector) -> Vector:
    return x / math.sqrt(len(x)) + jnp.zeros(512)[: len(x)]


def carried(xs: Matrix) -> Float[Array, "m"]:
    return jax.lax.scan(lambda total, x: (total + x, None), 0.0, xs)[0]


def branched(x: Matrix) -> Matrix:
    return jax.lax.cond(x.sum() > 0, lambda: x, lambda: x.T)


def patched(x: Float[Array, "h w"]) -> Float[Array, "h//2 2*w"]:
    return einops.rearrange(x, "(a p) w -> a (p w)", p=2)


def best(x: Vector, k: int = 5) -> Float[Array, "_"]:
    return jax.lax.top_k(x, k)[0]


@pytest.mark.parametrize("function", [squeezed, unpacked, unpacked_rows, capped, carried, branched, patched, best])
def test_each_counterexample_really_fails(function):
    sizes = error_of(function).counterexample
    annotation = function.__annotations__[function.__code__.co_varnames[0]]
    x = jnp.zeros([sizes.get(name) or int(name) for name in annotation.dim_str.split()])

    with pytest.raises((TypeError, ValueError, einops.EinopsError)):
        dsl.typed(prove=False)(function)(x)


def rooted(x: Matrix) -> Matrix:
    return x / int(np.sqrt(x.shape[-1]))


def listed(x: Matrix) -> Matrix:
    return jnp.stack([x[i] for i in range(len(x))])


def dropped(x: Vector, key: PRNGKeyArray, rate: float = 0.1) -> Vector:
    return x if rate == 0 else x * jax.random.bernoulli(key, 1 - rate, x.shape)


def activated(x: Vector, activation: Callable = jax.nn.relu) -> Vector:
    return activation(x)


def norm(tree: PyTree[Float[Array, "..."]]) -> Float[Array, ""]:
    return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("function", [rooted, listed, dropped, activated, norm])
def test_correct_code_that_the_proof_cannot_follow_is_tested(function):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("tested", [])
    assert report.reason


def scanned(xs: Matrix, h: Optional[Float[Array, "m"]] = None) -> Matrix:  # noqa: UP045
    start = jnp.zeros(xs.shape[1]) if h is None else h
    return jax.lax.scan(lambda h, x: (jnp.tanh(h + x),) * 2, start, xs)[1]


def graded(w: Float[Array, "m"], x: Matrix, y: Int[Array, "n"]) -> Float[Array, "m"]:
    return jax.grad(lambda w: jnp.mean((jax.vmap(jnp.dot, (0, None))(x, w) - y) ** 2) * x.shape[1] ** -0.5)(w)


def pooled(x: Float[Array, "h w"]) -> Float[Array, "h//2*(w//2)"]:
    assert x.shape[0] >= 2
    assert x.shape[1] >= 2
    return jax.lax.reduce_window(x, 0.0, jax.lax.add, (2, 2), (2, 2), "VALID").reshape(-1)


def stretched(x: Matrix, scale: Float[Array, "#n #m"]) -> Matrix:
    return x * scale


@pytest.mark.parametrize("function", [scanned, graded, pooled, stretched])
def test_plain_jax_can_be_proved(function):
    assert verdict(function) == "proved", dsl.check(function)
