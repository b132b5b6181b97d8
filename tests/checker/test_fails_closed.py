"""What the checker does not understand is never proved, and what rests on its guesses is never refuted."""

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, ArrayLike, Float, Int, Int32, PRNGKeyArray, Shaped
from typing_extensions import TypeAliasType

import dsl
from dsl import Tensor, nn
from tests.checker.support import error_of, verdict
from typeclasses import Floating

Vector, Matrix = Float[Array, "n"], Float[Array, "n m"]
T, X, M = TypeVar("T", bound=Floating), TypeVar("X"), TypeVar("M", bound=Matrix)
Pair = TypeAliasType("Pair", tuple[X, X], type_params=(X,))


@dsl.record
class Box(Generic[X]):
    item: X


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [
        (Iterable[Vector], lambda v: [v]),
        (Pair[Vector], lambda v: (v, v)),
        (Box[Vector], Box),
        (Vector | np.ndarray, lambda v: v),
        (TypeVar("V", bound=Vector), lambda v: v),
    ],
)
def test_a_result_is_checked_inside_whatever_holds_it(annotation, wrap):
    def reduce(x: Matrix, axis) -> annotation:
        return wrap(x.sum(axis))

    assert [dsl.check(reduce, jnp.ones((2, 2)), axis).verdict for axis in (1, 0)] == ["proved", "refuted"]


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [
        (Iterator[Vector], lambda v: iter([v])),
        (Iterable[Vector], lambda v: (item for item in [v])),
        (Callable[[], Vector], lambda v: lambda: v),
        (Float[Array, ""], lambda v: 1.0),
        (Float[Array, "2"], lambda v: np.ones(2, np.float32)),
    ],
)
def test_a_result_that_no_check_can_read_is_only_tested(annotation, wrap):
    def reduce(x: Matrix) -> annotation:
        return wrap(x.sum(0))

    assert verdict(reduce) == "tested"


def test_a_generic_record_as_a_parameter_has_its_type_argument():
    def total(box: Box[Matrix]) -> Vector:
        return box.item.sum(1)

    def flip(x: M) -> M:
        return x.T

    assert (verdict(total), verdict(flip)) == ("proved", "refuted")


def with_an_axis(function):
    return functools.wraps(function)(lambda *args: function(*args)[None])


def test_the_function_is_the_object_with_its_decorators():
    def same(x: Vector) -> Vector:
        return x

    @jax.vmap
    def row_sums(x: Matrix) -> Vector:
        return x.sum()

    @jax.jit
    def split(x: Vector, parts: int) -> Float[Array, "parts n//parts"]:
        assert x.shape[0] % parts == 0
        return x.reshape(parts, -1)

    assert verdict(row_sums) == "proved"
    assert verdict(with_an_axis(same)) == verdict(with_an_axis(dsl.typed(same))) == "tested"
    assert verdict(dsl.typed(with_an_axis(same))) == "refuted"
    assert verdict(split) == "skipped"


def test_the_backward_rule_of_a_custom_vjp_is_checked():
    def with_rule(backward):
        @jax.custom_vjp
        def row_sums(x: Matrix) -> Vector:
            return x.sum(1)

        row_sums.defvjp(lambda x: (x.sum(1), x), lambda x, g: (backward(g) * jnp.ones_like(x),))
        return row_sums

    assert [verdict(with_rule(rule)) for rule in (lambda g: g[:, None], lambda g: g)] == ["proved", "refuted"]


def test_an_inherited_method_is_checked_with_the_instances_class():
    class Layer(eqx.Module):
        w: Float[Array, "d d"]

        def activate(self, x):
            return x

        def __call__(self, x: Float[Array, "d"]) -> Float[Array, "d"]:
            return self.activate(self.w @ x)

    class Halving(Layer):
        def activate(self, x):
            return x[::2]

    assert verdict(Halving(jnp.ones((4, 4)))) == "refuted"
    assert dsl.check(Layer.__call__).covers["assumed"] == ["no Layer is of a subclass such as Halving"]


def forwards_options(x: Matrix, **options) -> Float[Array, ""]:
    return jnp.sum(x, **options)


def appends_to_a_sequence(xs: Sequence[Vector]) -> Float[Array, "_ n"]:
    return jnp.stack(xs + [xs[0]])  # noqa: RUF005


def takes_a_number_for_an_array(rate: Float[ArrayLike, ""]) -> Float[Array, ""]:
    return jnp.exp(rate.astype(jnp.float32))


def takes_numpy_for_jax(x: Float[ArrayLike, "n"]) -> Vector:
    return x.at[0].set(1)


def takes_any_numpy_array(x: Vector | np.ndarray) -> Float[Array, ""]:
    return jnp.dot(x, x)


def needs_a_true_float(ids: Int[Array, "n"], scale: float) -> Vector:
    return ids * scale


def asks_another_thread(x: Vector) -> Vector:
    with ThreadPoolExecutor(1) as pool:
        return x[:1] if pool.submit(lambda: x.shape[0] == 40_000).result() else x


def asks_for_a_floats_type(x: Vector) -> Vector:
    return x[None] if isinstance(x.shape[0] ** -0.5, float) else x


def asks_whether_it_is_traced(x: Vector) -> Vector:
    return x if isinstance(x, jax.core.Tracer) else x[None]


def asks_for_identity(x: Vector, y: Vector) -> Vector:
    return x[None] if x is y else x


def copies_a_size(x: Vector) -> Vector:
    return x[None] if copy.deepcopy(x.shape)[0] == 40_000 else x


@pytest.mark.parametrize(
    "function", [asks_for_a_floats_type, asks_whether_it_is_traced, asks_for_identity, copies_a_size]
)
def test_code_that_tells_a_proof_from_a_call_is_not_proved(function):
    assert verdict(function) in ("tested", "refuted")


def keeps_a_size_as_text(x: Vector) -> Vector:
    key = f"n={x.shape[0]}"  # as in the log.
    return x[:1] if key in {"n=40000"} else x


@pytest.mark.parametrize(
    "function",
    [
        *(forwards_options, appends_to_a_sequence, takes_a_number_for_an_array, takes_any_numpy_array),
        *(takes_numpy_for_jax, needs_a_true_float, asks_another_thread, keeps_a_size_as_text),
    ],
)
def test_a_function_that_fails_on_what_the_proof_leaves_out_is_tested(function):
    assert verdict(function) == "tested"


def test_an_array_like_that_is_converted_is_proved():
    def double(x: Float[ArrayLike, "*b"]) -> Float[Array, "*b"]:
        return jnp.asarray(x) * 2.0

    assert verdict(double) == "proved"


def test_printing_a_size_does_not_stop_a_proof():
    def noisy(x: Vector) -> Vector:
        print(f"{x.shape[0]} rows", x.shape)
        logging.root.debug(f"{x.shape}")
        return x

    assert verdict(noisy) == "proved"


def test_defaults_are_among_the_calls():
    def crop(x: Float[Tensor, "n+2*p"], p: int = 0) -> Float[Tensor, "n"]:
        return x[p:-p]

    def mask(x: Shaped[Tensor[T], "n"], fill: float = -1e9) -> Shaped[Tensor[T], "n"]:
        return dsl.where(x > 0, x, fill)

    def normalise(x: Float[Array, "batch dim"], dim: int = -1) -> Float[Array, "batch dim"]:
        return jax.nn.softmax(x, axis=dim)

    assert (error_of(crop).counterexample["p"], error_of(mask).code) == (0, "scalar-overflow")
    assert verdict(normalise) == "tested"


def test_what_a_proof_rests_on_is_listed():
    def halves(x: Vector, gain: float) -> Vector:
        assert x.shape[0] % 2 == 0
        return x * gain

    report = dsl.check(halves)

    assert report.covers["assumed"] == [
        "operators accept the value of gain",
        f"the assertion at test_fails_closed.py:{report.line + 1}",
    ]


def test_sizes_past_32_bits_are_not_assumed_away():
    def flat_if_huge(x: Matrix) -> Matrix:
        return x.ravel() if x.size >= 2**31 else x

    def addresses(x: Float[Tensor, "n"]) -> Int32[Tensor, "n"]:
        return x.address(slice(None), base=2**31 - 1000)

    assert (verdict(flat_if_huge), verdict(addresses)) == ("refuted", "refuted")


def test_a_compiled_function_is_checked_with_what_jit_makes_of_its_arguments():
    @dsl.jit
    def shift(x: Float[Tensor, "n"], by: float) -> tuple[Float[Tensor, "n"], str]:
        return x + dsl.full(x.shape, by), "shifted"

    @dsl.jit
    def noisy(key: PRNGKeyArray, x: Float[Tensor, "d"], rate: float) -> Float[Tensor, "d"]:
        return nn.Dropout.init(rate)(x, key)

    @dsl.jit
    def lazy(x: Float[Tensor, "n"]) -> object:
        return lambda: x

    assert verdict(shift) == "proved"
    assert shift(dsl.ones(1), 2)[0].tolist() == [3]
    assert (error_of(noisy).code, error_of(lazy).code) == ("traced-float", "result-type")


def test_a_compiled_callee_keeps_64_bits_as_it_does_in_a_call():
    @dsl.jit
    def sinc(x: Shaped[Tensor[T], "n"]) -> Shaped[Tensor[T], "n"]:
        return Tensor(jnp.sinc(x.array))

    def caller(x: Shaped[Tensor[T], "n"]) -> Shaped[Tensor[T], "n"]:
        return sinc(x)

    assert caller(dsl.ones(2, dsl.f64)).dtype == dsl.f64
    assert verdict(caller) == "proved"


def uniform(key: PRNGKeyArray, low: float, high: float) -> Float[Tensor, "3"]:
    return dsl.random.uniform(key, (3,), minval=low, maxval=high)


def flattened(a: Float[Array, "... n"], b: Float[Array, "... n"]) -> Float[Array, ""]:
    return a.ravel() @ b.ravel()


def along_any_axis(x: Float[Array, "*batch"], axis: int | None = None) -> Float[Array, "..."]:
    return x.sum(axis)


def draws(keys: Shaped[PRNGKeyArray, "n"]) -> Vector:
    return jax.vmap(jax.random.normal)(keys)


def projected(layer: eqx.nn.Linear, x: Matrix) -> Float[Array, "n _"]:
    return jax.vmap(layer)(x)


class Stencil:
    def __init__(self, points: int, kernel: Float[Array, "n n"]):
        self.window, self.kernel = jnp.ones((points, points)), kernel

    def apply(self, x: Float[Array, "n n"]) -> Float[Array, "n n"]:
        return x * self.kernel * self.window


@pytest.mark.parametrize("function", [uniform, flattened, along_any_axis, draws, projected, Stencil.apply])
def test_a_right_function_passes_whatever_is_guessed(function):
    assert verdict(function) in ("proved", "tested"), dsl.check(function)


def test_a_division_inside_a_size_is_exact():
    @dsl.typed(prove=False)
    def packed(x: Vector) -> Float[Array, "n/2*(n+1)"]:
        return jnp.zeros(x.shape[0] * (x.shape[0] + 1) // 2)

    assert packed(jnp.ones(5)).shape == (15,)


def test_a_name_means_the_same_in_a_shape_and_in_a_precondition():
    @dsl.typed(where="\N{MICRO SIGN} >= 2")
    def second(x: Float[Tensor, "\N{MICRO SIGN}"]) -> Float[Tensor, ""]:
        return x[1]

    assert verdict(second) == "proved"
