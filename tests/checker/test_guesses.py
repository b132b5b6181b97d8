"""A guess counts only if the code uses it, and code that could mislead a proof only if it runs."""

import abc
import contextlib
import dataclasses
import sys
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Int, PyTree

import dsl
from tests.checker.support import error_of, verdict

Vector, Matrix = Float[Array, "n"], Float[Array, "n m"]


def test_a_value_that_is_only_passed_on_neither_stops_a_proof_nor_excuses_a_fault():
    def right(x: Matrix, state, log: Callable, extra: Array | None = None) -> tuple[Vector, Any]:
        return x.sum(1), state

    def wrong(x: Matrix, state, log: Callable, extra: Array | None = None) -> tuple[Vector, Any]:
        return x.sum(0), state

    assert (verdict(right), verdict(wrong)) == ("proved", "refuted")


def is_pair(value):
    match value:
        case [_, _]:
            return True


def has_options(value):
    match value:
        case {"axis": _}:
            return True


OUT_OF_SIGHT = SimpleNamespace(test=lambda value: value is None)


@pytest.mark.parametrize(
    "is_special",
    [
        is_pair,
        has_options,
        lambda value: OUT_OF_SIGHT.test(value),
        lambda value: (lambda get: get() is None)(lambda: value),
        lambda value: value is None,
        lambda value: True if value is None else False,  # noqa: SIM210
        lambda value: [value].pop() is None,
        lambda value: value is ...,
        lambda value: isinstance(value, str),
        lambda value: type(value) in [str],
        lambda value: not callable(value),
        lambda value: hasattr(value, "items"),
        lambda value: value in ("flat", "deep"),
        lambda value: len(jax.tree.leaves(value)) == 5,
    ],
)
def test_any_question_about_an_untyped_value_is_a_use(is_special):
    def f(x: Vector, value) -> Vector:
        return x[None] if is_special(value) else x

    assert verdict(f) in ("tested", "skipped")


def test_an_untyped_value_is_no_array_for_the_result():
    def f(x: Vector, value) -> Vector:
        return value

    def swallows(x: Vector, value) -> Vector:
        with contextlib.suppress(BaseException):
            return x + value
        return x

    assert {verdict(f), verdict(swallows)} <= {"tested", "skipped"}


def test_a_question_about_an_untyped_value_is_a_use_at_concrete_sizes_too():
    def f(x: Matrix, rows=True) -> Vector:
        for _ in range(x.shape[0]):
            x = x + 1
        return x.sum(1) if rows is True else x.sum(0)

    assert verdict(f) == "tested"


def test_an_untyped_value_is_no_array_for_a_field():
    class Affine:
        w: Vector
        b: Vector

        def __init__(self, w: Vector, b):
            self.w, self.b = w, b

    assert verdict(Affine.__init__) in ("tested", "skipped")


class Cloud(eqx.Module):
    points: Float[Array, "n 3"]
    labels: tuple[str, ...] = eqx.field(default_factory=tuple, static=True)

    def norms(self) -> Vector:
        return (self.points**2).sum(1)

    def wrong(self) -> Vector:
        return (self.points**2).sum(0)

    def labelled(self) -> Vector:
        return self.norms()[: len(self.labels)]


def test_a_field_counts_only_for_the_methods_that_read_it():
    assert (verdict(Cloud.norms), verdict(Cloud.wrong)) == ("proved", "refuted")
    assert verdict(Cloud.labelled) in ("tested", "skipped")


class Dense:
    def __init__(self, d: int, h: int, name=None, scale: float = 1.0, flipped: bool = False):
        self.w, self.name, self.flipped = jnp.ones((d, h)) * scale, name, flipped

    def apply(self, x: Float[Array, "d"]) -> Float[Array, "h"]:
        return x @ self.w

    def forgets(self, x: Float[Array, "d"]) -> Float[Array, "h"]:
        return x * self.w[:, 0]

    def flips(self, x: Float[Array, "d"]) -> Float[Array, "h"]:
        return x @ (self.w.T if self.flipped else self.w)

    def pairs(self, x: Float[Array, "a b"]) -> Float[Array, "a b"]:
        return x + x.T * self.w.sum()


def test_a_method_is_held_to_the_sizes_and_the_options_of_its_constructor():
    methods = Dense.apply, Dense.forgets, Dense.flips, Dense.pairs

    assert [verdict(method) for method in methods] == ["proved", "refuted", "tested", "refuted"]


class Kernel(abc.ABC):
    @abc.abstractmethod
    def __call__(self, x, y): ...


class Dot(Kernel):
    def __call__(self, x, y):
        return x @ y


class Gap(Kernel):
    def __call__(self, x, y):
        return jnp.abs(x - y).sum()


def test_a_fault_that_stays_under_every_guess_is_refuted():
    def diagonal(kernel: Kernel, xs: Matrix) -> Vector:
        return jax.vmap(kernel, 1)(xs, xs)

    def rows(kernel: Kernel, xs: Matrix) -> Float[Array, ""]:
        return kernel(xs, xs)  # it fits one of the two

    def row_sums(tree: PyTree[Matrix]) -> PyTree[Vector]:
        return jax.tree.map(lambda leaf: leaf.sum(0), tree)

    def by_key(tree: PyTree[Matrix]) -> Vector:
        return tree["w"].sum(1)

    assert [verdict(f) for f in (diagonal, rows, row_sums, by_key)] == ["refuted", "tested", "refuted", "tested"]


def test_a_function_that_wants_another_structure_is_not_refuted():
    def layers(tree: PyTree[Matrix], x: Vector) -> Vector:
        return x + tree[0]["w"].sum(1)

    def three(tree: PyTree[Vector]) -> Vector:
        (a, b), c, d = tree
        return a + b + c + d

    x = np.ones(2)
    assert layers([{"w": np.ones((2, 3))}], x).shape == three(((x, x), x, x)).shape == (2,)
    assert {verdict(layers), verdict(three)} <= {"tested", "skipped"}


def test_a_key_that_the_body_looks_into_may_be_no_random_key():
    def scores(q: Matrix, key) -> Float[Array, "n k"]:
        return q @ key.T

    def noisy(x: Matrix, key) -> Matrix:
        key = jax.random.split(key)
        return x + jax.random.normal(key[0], x.shape[::-1])

    assert (verdict(scores), verdict(noisy)) == ("skipped", "refuted")


class Scaler:
    def __init__(self, d: int):
        self.mean, self.calls = None, 0

    def fit(self, x):
        self.mean, self.calls = x.mean(0), self.calls + 1

    def centre(self, x: Matrix) -> Matrix:
        return jnp.subtract(x, self.mean)

    def wrong_once_fitted(self, x: Matrix) -> Matrix:
        return x if self.mean is None else x.T

    def double(self, x: Matrix) -> Matrix:
        return 2 * x * (self.calls + 1)

    def wrong(self, x: Matrix) -> Matrix:
        return x.T


def test_an_attribute_that_another_method_sets_is_a_guess():
    methods = Scaler.centre, Scaler.wrong_once_fitted, Scaler.double, Scaler.wrong

    assert [verdict(method) for method in methods] == ["skipped", "tested", "proved", "refuted"]
    assert "the attributes of self are as `__init__` left them" in dsl.check(Scaler.double).covers["assumed"]


def test_a_list_that_another_method_fills_is_a_guess():
    class Buffer:
        items = []  # noqa: RUF012

        def add(self, x):
            self.items.append(x)

        def stacked(self) -> Matrix:
            return jnp.stack(self.items)

    assert "`add`" in dsl.check(Buffer.stacked).reason


def test_a_field_is_read_by_post_init_under_another_name():
    @dataclasses.dataclass
    class Sums:
        table: Matrix
        by_column: bool = False
        sums: Vector = dataclasses.field(init=False)

        def __post_init__(self):
            self.sums = self.table.sum(0 if self.by_column else 1)

    assert verdict(Sums.__post_init__) == "refuted"


def test_the_data_in_a_numpy_array_is_a_guess():
    def one_hot(labels: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n 3"]:
        return np.eye(labels.max() + 1)[labels]

    def row_sums(x: Float[np.ndarray, "n m"]) -> Float[np.ndarray, "n"]:
        return np.einsum("nm->m", x)

    assert one_hot(np.arange(3)).shape == (3, 3)
    assert (verdict(one_hot), verdict(row_sums)) == ("skipped", "refuted")


def test_an_unnamed_axis_may_be_one_that_is_unpacked():
    def total(pair: Float[Array, "_ n"]) -> Vector:
        first, second = pair
        return first + second

    assert verdict(total) != "refuted"


def test_a_callback_is_an_assumption():
    def f(x: Vector) -> Vector:
        return jax.pure_callback(np.atleast_2d, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    assert dsl.check(f).covers["assumed"] == ["its callbacks run, and return what they declare"]


def test_an_option_of_a_parameter_that_is_never_read_may_admit_more_sizes():
    def head(x: Vector, rest: Float[Array, "n-5"] | None) -> Float[Array, "3"]:
        return x[:3]

    assert error_of(head).counterexample["n"] < 3


def test_what_a_generator_returns_is_not_proved():
    def sums(x: Matrix) -> Generator[Vector, None, Vector]:
        yield x.sum(1)
        return x.sum(0)

    assert verdict(sums) != "proved"


class Weights(NamedTuple):
    w: Float[Array, "classes features"]
    b: Float[Array, "classes"]


def test_a_record_with_names_of_its_own_is_tied_to_the_function():
    def right(p: Weights, x: Float[Array, "d"]) -> Float[Array, "_"]:
        return p.w @ x + p.b

    def wrong(p: Weights, x: Float[Array, "d"]) -> Float[Array, "_"]:
        return x @ p.w + p.b

    assert verdict(right) == "tested"
    assert "p.features" in error_of(wrong).message


class Positive:
    def __init__(self, value: Vector):
        if not isinstance(value, jax.core.Tracer) and value.min() <= 0:
            raise ValueError("it must be positive")
        self.value = value


def test_a_constructor_may_ask_whether_its_values_are_traced():
    def f(x: Vector) -> Vector:
        return Positive(x).value

    report = dsl.check(f)

    assert (report.verdict, report.covers["assumed"]) == (
        "proved",
        ["Positive.__init__ builds the same from concrete arrays as from traced ones"],
    )


def test_a_blind_spot_counts_only_where_it_meets_a_size():
    def described(value, fallback):
        try:
            return type(value) in (int,) and value == 40_000
        except TypeError:
            return value is fallback

    def of_a_name(x: Vector) -> Vector:
        return x[None] if described("rows", x) else x

    def of_a_size(x: Vector) -> Vector:
        return x[None] if described(x.shape[0], x) else x

    def catches(x: Vector) -> Vector:
        try:
            return x[: range(x.shape[0]).count(50_000) + x.shape[0]]
        except TypeError:
            return x

    assert verdict(of_a_name) == "proved"
    assert {verdict(of_a_size), verdict(catches)} <= {"tested", "refuted"}


def test_a_cell_that_is_run_again_keeps_its_blind_spots():
    source = "def f(x: Vector) -> Vector: return x[None] if type(x.shape[0]) is int and x.shape[0] > 39_999 else x"
    cells = [{"Vector": Vector, "__name__": __name__} for _ in range(2)]
    for index, names in enumerate(cells):
        exec(compile(source, f"<cell {index}>", "exec"), names)

    assert [verdict(names["f"]) for names in cells] == ["tested", "tested"]


def test_a_helper_that_is_imported_in_a_body_has_blind_spots_too(monkeypatch):
    helpers = SimpleNamespace(is_large=lambda size: type(size) is int and size > 39_999)
    monkeypatch.setitem(sys.modules, "late_helpers", helpers)

    def f(x: Vector) -> Vector:
        from late_helpers import is_large

        return x[None] if is_large(x.shape[0]) else x

    assert verdict(f) == "tested"
