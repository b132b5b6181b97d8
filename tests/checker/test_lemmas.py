"""A typed callee is traced once for each type, and never taken on trust where that trace does not apply."""

from typing import TypeVar

import jax
import pytest
from jaxtyping import Float, Shaped

import dsl
from dsl import Tensor
from dsl._checker.driver import Check
from dsl._checker.plan.enumerating import plan_signature
from dsl._wrappers.checking import find_contract

Vector = Float[Tensor, "n"]
traces = []


def prove(function):
    """As a first call does. `dsl.check` traces the usual case whole, for the warnings."""
    check = Check(signature := find_contract(function).signature(), is_thorough=False)
    return check.report(check.decide(lambda: plan_signature(signature, check.subject.reach, check.evidence)))


@dsl.typed(where="n % 2 == 0, n <= m", prove=False)
def padded(x: Vector, y: Float[Tensor, "m"]) -> Float[Tensor, "m"]:
    traces.append(x.shape)
    return y + (y[: x.shape[0]] + x).reshape(-1, 2).sum()


@dsl.typed
def tail(x: Vector) -> Float[Tensor, "_"]:
    return x if x.shape[0] < 100 else x[1:]


@dsl.typed
def grow(xs: list[Vector]) -> Vector:
    xs.append(xs[0])
    return xs[0]


def test_calls_that_differ_only_in_names_are_traced_once():
    @dsl.typed(where="a <= c, b <= c, a % 2 == 0, b % 2 == 0")
    def caller(x: Float[Tensor, "a"], y: Float[Tensor, "b"], z: Float[Tensor, "c"]) -> Float[Tensor, "c"]:
        return padded(x, z) + padded(y, z) + padded(x, z)

    traces.clear()

    assert prove(caller).verdict == "proved"
    assert sum(type(size) is not int for (size,) in traces) == 1


def test_what_one_call_assumed_is_not_assumed_for_another():
    @dsl.typed(where="a <= c, a % 2 == 0, b % 2 == 0")
    def caller(x: Float[Tensor, "a"], y: Float[Tensor, "b"], z: Float[Tensor, "c"]) -> Float[Tensor, "c"]:
        return padded(x, z) + padded(y, z)

    sizes = prove(caller).diagnostics[0].counterexample

    assert sizes["b"] > sizes["c"]


def test_a_branch_in_the_callee_is_followed_for_each_caller():
    @dsl.typed(where="a < 100")
    def caller(x: Float[Tensor, "a"], y: Float[Tensor, "b"]) -> Float[Tensor, "a+b"]:
        return dsl.concat([tail(x), tail(y)])

    assert prove(caller).diagnostics[0].counterexample["b"] >= 100


def test_a_callee_that_changes_its_argument_is_run_each_time():
    def caller(x: Vector) -> Float[Tensor, "4*n"]:
        first, second = [x], [x]
        grow(first), grow(second)
        return dsl.concat(first + second)

    assert prove(caller).verdict == "proved"


@jax.jit
def cached(x):
    return x if x.shape[0] != 3 else x[1:]


@dsl.typed
def through_the_cache(x: Vector) -> Vector:
    return dsl.tensor(cached(x.array))


def test_what_jax_cached_earlier_is_not_taken_for_general():
    @dsl.typed(where="a != 3")
    def caller(x: Float[Tensor, "a"], y: Float[Tensor, "b"]) -> Float[Tensor, "b"]:
        cached(x.array), through_the_cache(x)
        return through_the_cache(y)

    assert prove(caller).diagnostics[0].counterexample["b"] == 3


def test_the_caller_of_a_refuted_function_is_not_proved():
    @dsl.jit
    def wrong(x: Float[Tensor, "a b"]) -> Float[Tensor, "a b"]:
        return x.T

    def caller(x: Float[Tensor, "n n"]) -> Float[Tensor, "n n"]:
        return wrong(x)

    report = dsl.check(caller)

    assert (report.verdict, "calls wrong, which is refuted" in report.reason) == ("tested", True)


def test_a_precondition_that_the_callee_never_met_does_not_cost_a_second_trace():
    @dsl.typed(where="c <= e, a <= c, a % 2 == 0")
    def caller(x: Float[Tensor, "a"], z: Float[Tensor, "c"], w: Float[Tensor, "e"]) -> Float[Tensor, "c"]:
        z = z + w[: z.shape[0]]
        return padded(x, padded(x, z))

    traces.clear()

    assert prove(caller).verdict == "proved"
    assert sum(type(size) is not int for (size,) in traces) == 1


@jax.custom_vjp
def badly_derived(x):
    return x


badly_derived.defvjp(lambda x: (x, None), lambda _, slope: (slope[:100],))


@dsl.typed
def same(x: Vector) -> Vector:
    return dsl.tensor(badly_derived(x.array))


def test_a_call_that_passed_says_nothing_of_its_gradient():
    def caller(x: Vector) -> Vector:
        return same(x) + dsl.grad(lambda y: same(y).sum())(x)

    assert prove(caller).diagnostics[0].counterexample["n"] > 100


def test_a_callee_that_is_proved_first_still_asks_the_next_for_its_precondition():
    @dsl.typed(where="n <= m")
    def strict(x: Vector, y: Float[Tensor, "m"]) -> Vector:
        return x

    @dsl.typed
    def careless(x: Vector, y: Float[Tensor, "m"]) -> Vector:
        return strict(x, y)

    @dsl.jit
    def caller(x: Vector) -> Vector:
        return strict(x, x) + careless(x, x)

    with pytest.raises(dsl.ShapeError, match="requires `n <= m`"):
        caller(dsl.ones((2,)))


@dsl.typed(prove=False)
def laid_out_as(x: Float[Tensor, "p q"], y: Float[Tensor, "r s"]) -> Float[Tensor, "r s"]:
    return dsl.tensor(jax.lax.reshape(x.array, y.shape))


def test_a_reshape_that_one_call_justified_is_counted_again_for_the_next():
    @dsl.typed(where="a*b == c*d")
    def caller(x: Float[Tensor, "a b"], y: Float[Tensor, "c d"], z: Float[Tensor, "e f"]) -> Float[Tensor, "e f"]:
        laid_out_as(x, y)
        return laid_out_as(x, z)

    sizes = prove(caller).diagnostics[0].counterexample

    assert sizes["a"] * sizes["b"] != sizes["e"] * sizes["f"]


def test_a_weakly_typed_result_stays_weak():
    T = TypeVar("T", bound=dsl.f32 | dsl.bf16)

    @dsl.typed
    def twos(x: Shaped[Tensor[T], "n"]) -> Shaped[Tensor[dsl.f32], "n"]:
        return Tensor(jax.numpy.full(x.shape, 2.0))

    def caller(x: Shaped[Tensor[T], "n"]) -> Shaped[Tensor[dsl.f32], "n"]:
        twos(x)
        return Tensor(twos(x).array * x.array)

    assert prove(caller).diagnostics[0].code == "result-dtype"


@dsl.typed(where="n % parts == 0", prove=False)
def totals(x: Vector, y: Float[Tensor, "parts"]) -> Float[Tensor, "parts"]:
    traces.append(x.shape)
    return x.reshape(y.shape[0], -1).sum(1)


def test_a_reshape_that_a_callees_own_precondition_justifies_costs_no_further_trace():
    @dsl.typed(where="n % a == 0, n % b == 0, n % c == 0, n % d == 0")
    def caller(x: Vector, parts: tuple[tuple(Float[Tensor, name] for name in "abcd")]) -> Float[Tensor, "a+b+c+d"]:
        return dsl.concat([totals(x, y) for y in parts])

    traces.clear()

    assert prove(caller).verdict == "proved"
    assert sum(type(size) is not int for (size,) in traces) == 2  # `n` is built as a multiple of `a`, and of no other
