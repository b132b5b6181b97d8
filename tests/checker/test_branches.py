"""Branches on sizes, in every spelling: each is followed, or else the function is not proved."""

import contextlib
import functools
import operator
from typing import TypeVar

import jax
import numpy as np
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor
from tests.checker.support import error_of
from typeclasses import Floating, Numeric

T = TypeVar("T", bound=Floating)
N = TypeVar("N", bound=Numeric)
Vector = Float[Tensor, "n"]
Matrix = Float[Tensor, "n m"]


def test_a_branch_on_a_size_is_followed_both_ways():
    def branching(x: Matrix) -> Matrix:
        return x.T if x.shape[0] == 17 else x

    def harmless(x: Matrix) -> Matrix:
        return x.T if x.shape[0] == x.shape[1] else x

    assert error_of(branching).counterexample["n"] == 17
    assert dsl.check(harmless).verdict == "proved"


def by_membership(x: Matrix) -> Matrix:
    return x.T if x.shape[0] in (77, 99) else x


def by_shape(x: Matrix) -> Matrix:
    return x.T if x.shape == (1234, 5) else x


def by_remainder(x: Matrix) -> Matrix:
    return x.T if x.shape[0] % 101 == 100 else x


def by_truth(x: Matrix) -> Matrix:
    return x if x.shape[0] - 500 else x.T


def by_builtin_max(x: Vector) -> Vector:
    return x[: min(x.shape[0], 5000)]


def by_division(x: Vector) -> Vector:
    return x * (1 // (x.shape[0] - 600))


@pytest.mark.parametrize("function", [by_membership, by_shape, by_remainder, by_truth, by_builtin_max, by_division])
def test_a_fault_at_one_rare_size_is_found_and_really_fails(function):
    sizes = error_of(function).counterexample
    x = dsl.zeros([sizes[name] for name in ("n", "m") if name in sizes])

    with pytest.raises((dsl.ShapeError, ZeroDivisionError)):
        dsl.typed(prove=False)(function)(x)


TABLE = {12345: True}


@functools.cache
def is_special(size):
    return size == 12345


def is_plain_and_large(size):
    return isinstance(size, int) and size > 12345


def by_dict(x: Matrix) -> Matrix:
    return x.T if TABLE.get(x.shape[0]) else x


def by_set(x: Matrix) -> Matrix:
    return x.T if x.shape[0] in {12345, 23456, 34567} else x


def by_cache(x: Matrix) -> Matrix:
    return x.T if is_special(x.shape[0]) else x


def by_text(x: Matrix) -> Matrix:
    return x.T if len(str(x.shape[0])) > 4 else x


def by_format(x: Matrix) -> Matrix:
    return x.T if f"{x.shape}".startswith("(12345") else x


def by_type(x: Matrix) -> Matrix:
    return x.T if is_plain_and_large(x.shape[0]) else x


def by_handler(x: Matrix) -> Matrix:
    try:
        return x.T if int(x.shape[0]) > 12345 else x
    except TypeError:
        return x


def by_suppression(x: Matrix) -> Matrix:
    with contextlib.suppress(TypeError):
        return x.T if float(x.shape[0]) > 12345 else x
    return x


def by_ratio(x: Matrix) -> Matrix:
    return x.T if x.shape[0] / x.shape[1] > 12345 else x


def by_attribute(x: Matrix) -> Matrix:
    return x.T if hasattr(x.shape[0], "bit_length") and x.shape[0] > 12345 else x


def by_identity(x: Matrix) -> Matrix:
    return x.T if x.shape[0].__class__ is int and x.shape[0] > 12345 else x


INTS = (int, np.integer)


def by_numpy(x: Matrix) -> Matrix:
    return x.T if x.shape[0] in np.array([12345, 23456]) else x


def by_struct(x: Matrix) -> Matrix:
    return x.T if jax.ShapeDtypeStruct(x.shape, "f") == jax.ShapeDtypeStruct((12345, 2), "f") else x


def by_repr(x: Matrix) -> Matrix:
    return x.T if "12345" in str(jax.typeof(x.array)) else x


def by_kind(x: Matrix) -> Matrix:
    return x.T if type(x.shape[0]) in INTS and x.shape[0] > 12345 else x


def by_is(x: Matrix) -> Matrix:
    return x[0] if x.shape[0] is x.shape[1] else x


def test_to_the_users_code_a_size_is_an_int():
    def pair(size):
        return (size, size) if isinstance(size, INTS) and np.isscalar(size) else size

    def square(x: Vector) -> Float[Tensor, "n n"]:
        return dsl.zeros(pair(x.shape[0]))

    assert dsl.check(square).verdict == "proved"
    assert error_of(by_type).counterexample["n"] > 12345
    assert not isinstance(jax.export.symbolic_shape("n")[0], int)


@pytest.mark.parametrize(
    "function",
    [
        *(by_numpy, by_struct, by_repr, by_kind, by_is),
        *(by_dict, by_set, by_cache, by_text, by_format, by_type, by_handler, by_suppression, by_ratio),
        *(by_attribute, by_identity),
    ],
)
def test_a_branch_that_the_proof_cannot_see_is_never_proved(function):
    report = dsl.check(function)

    assert report.verdict in ("tested", "refuted"), report
    assert report.verdict == "refuted" or "test_branches.py:" in report.reason


COMPARISONS_FROM_C = {
    "tree.map": lambda n, m: jax.tree.map(operator.eq, (n,), (m,))[0],
    "tree_map of ne": lambda n, m: not jax.tree_util.tree_map(operator.ne, n, m),
    "tree.reduce": lambda n, m: jax.tree.reduce(operator.eq, (n, m)),
    "with a constant": lambda n, m: jax.tree.map(functools.partial(operator.eq, 7), n),
    "a bound method": lambda n, m: jax.tree.map([m].count, n),
    "Partial": lambda n, m: jax.tree_util.Partial(operator.eq, n)(m),
    "named_call": lambda n, m: jax.named_call(operator.eq)(n, m),
    "of holders": lambda *sizes: operator.eq(*(jax.ShapeDtypeStruct((n,), "f4") for n in sizes)),
    "tree.map of holders": lambda *sizes: jax.tree.map(operator.eq, *(jax.ShapeDtypeStruct((n,), "f4") for n in sizes)),
}


@pytest.mark.parametrize("is_equal", COMPARISONS_FROM_C.values(), ids=COMPARISONS_FROM_C)
def test_a_comparison_that_a_c_function_makes_is_followed(is_equal):
    def branching(x: Matrix) -> Matrix:
        return x[0] if is_equal(*x.shape) else x

    assert error_of(branching).code == "result-shape"


def test_a_look_up_that_a_c_function_makes_is_no_proof():
    def branching(x: Matrix) -> Matrix:
        return x[0] if jax.tree.map({1234: True}.get, x.shape)[0] else x

    assert dsl.check(branching).verdict != "proved"
