"""The checker on programs over `Tensor`."""

import math
from typing import Literal, TypeVar

import jax
import pytest
from jaxtyping import Bool, Float, Int, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from tests.checker.support import error_of
from typeclasses import Floating, Numeric

T = TypeVar("T", bound=Floating)
N = TypeVar("N", bound=Numeric)
Vector = Float[Tensor, "n"]
Matrix = Float[Tensor, "n m"]


def attend(
    q: Shaped[Tensor[T], "batch query d"], k: Shaped[Tensor[T], "batch key d"], v: Shaped[Tensor[T], "batch key e"]
) -> Shaped[Tensor[T], "batch query e"]:
    scores = dsl.einsum("batch query d, batch key d -> batch query key", q, k)
    return dsl.softmax(scores * q.shape[-1] ** -0.5, "batch query [key]") @ v


def faulty(
    q: Shaped[Tensor[T], "batch query d"], k: Shaped[Tensor[T], "batch key d"], v: Shaped[Tensor[T], "batch key e"]
) -> Shaped[Tensor[T], "batch query e"]:
    scores = dsl.einsum("batch query d, batch key d -> batch query key", q, k)
    return dsl.softmax(scores * q.shape[-1] ** -0.5, "batch query [key]") @ k


def test_attention_is_proved_for_all_four_floating_types():
    report = dsl.check(attend)

    assert (report.verdict, report.reason, report.diagnostics) == ("proved", None, [])
    assert sorted(report.covers["T"]) == ["bf16", "f16", "f32", "f64"]


def test_the_diagnostic_shows_the_line_the_types_and_the_sizes():
    line = faulty.__code__.co_firstlineno + 4

    lines = repr(dsl.check(faulty)).splitlines()

    assert lines[0] == "error[result-shape]: faulty returns T[batch query d], but declares T[batch query e]"
    assert lines[1].endswith(f"test_verdicts.py:{line}")
    assert lines[2:5] == [
        '   |     return dsl.softmax(scores * q.shape[-1] ** -0.5, "batch query [key]") @ k',
        "   |            " + "^" * 66,
        "   = fails at, for example, d=2, e=3 (and runs unnoticed whenever d == e)",
    ]


def test_the_faulty_twin_is_refused_even_where_its_sizes_would_pass():
    x = dsl.ones((2, 3, 4))
    assert faulty(x, x, x).shape == (2, 3, 4)

    with pytest.raises(dsl.ShapeError, match="d == e"):
        dsl.typed(faulty)(x, x, x)


def test_checking_allocates_no_tensor():
    def huge(x: Float[Tensor, "n 1000000"]) -> Float[Tensor, "n 1000000"]:
        return x @ dsl.zeros((10**6, 10**6))

    before = len(jax.live_arrays())

    assert dsl.check(huge).verdict == "proved"
    assert len(jax.live_arrays()) <= before


def test_a_reshape_needs_its_divisibility_stated():
    def split(x: Float[Tensor, "n d"], heads: int) -> Float[Tensor, "n heads d//heads"]:
        return x.reshape(x.shape[0], heads, x.shape[1] // heads)

    sizes = error_of(split).counterexample

    assert sizes["d"] % sizes["heads"] != 0
    assert dsl.check(dsl.typed(where="d % heads == 0")(split)).verdict == "proved"


def test_a_constant_index_needs_the_size_stated():
    def fourth(x: Vector) -> Float[Tensor, ""]:
        return x[3]

    assert error_of(fourth).counterexample["n"] <= 3
    assert dsl.check(dsl.typed(where="n >= 4")(fourth)).verdict == "proved"


def test_a_caller_must_prove_the_preconditions_of_what_it_calls():
    @dsl.typed(where="n % 2 == 0")
    def halve(x: Vector) -> Float[Tensor, "n//2"]:
        return x[::2] + x[1::2]

    def careless(x: Vector) -> Float[Tensor, "n//2"]:
        return halve(x)

    def careful(x: Vector) -> Vector:
        return halve(dsl.concat([x, x]))

    error = error_of(careless)

    assert (error.code, error.counterexample["n"] % 2) == ("precondition", 1)
    assert dsl.check(careful).verdict == "proved"


def test_a_lower_bound_of_zero_extends_the_proof_to_an_empty_axis():
    def last(cache: Float[Tensor, "past d"]) -> Float[Tensor, "d"]:
        return cache[-1]

    assert dsl.check(last).verdict == "proved"
    assert error_of(dsl.typed(where="past >= 0")(last)).counterexample["past"] == 0


def test_contradictory_preconditions_prove_nothing():
    @dsl.typed(where="n < m, m < n")
    def never(x: Matrix) -> Vector:
        return x

    assert (dsl.check(never).verdict, dsl.check(never).reason) == ("skipped", "no sizes satisfy the preconditions")


def test_arithmetic_in_shapes_is_proved():
    def join(x: Vector, y: Float[Tensor, "m"]) -> Float[Tensor, "2*n+m-1"]:
        return dsl.concat([x, y, x])[1:]

    def merge(x: Float[Tensor, "h*e n"], w: Float[Tensor, "h e"]) -> Float[Tensor, "n"]:
        return w.reshape(-1) @ x

    assert [dsl.check(f).verdict for f in (join, merge)] == ["proved", "proved"]


def test_variadic_axes_are_proved_at_the_ranks_that_the_report_lists():
    def centre(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch d"]:
        return x - x.mean(-1, keepdims=True)

    def wrong(x: Float[Tensor, "*batch d"]) -> Float[Tensor, "*batch"]:
        return x.sum(1 if x.ndim > 1 else 0)

    assert sorted(dsl.check(centre).covers["rank of *batch"]) == ["0", "1", "2"]
    assert "rank of *batch=2" in error_of(wrong).notes[0]


def test_a_type_variable_is_a_promise_for_every_member_of_its_bound():
    def exponential(x: Shaped[Tensor[N], "n"]) -> Shaped[Tensor[N], "n"]:
        return dsl.exp(x)

    def masked(x: Shaped[Tensor[T], "n"], keep: Bool[Tensor, "n"]) -> Shaped[Tensor[T], "n"]:
        return dsl.where(keep, x, -1e9)

    def widened(x: Shaped[Tensor[T], "n"]) -> Shaped[Tensor[T], "n"]:
        return x.astype(dsl.f32)

    assert [error_of(f).code for f in (exponential, masked, widened)] == [
        "dtype-set",
        "scalar-overflow",
        "result-dtype",
    ]
    assert "T=f16" in error_of(masked).notes[0]


def test_a_pattern_name_must_be_the_signatures_dimension():
    def swapped(x: Float[Tensor, "query key"]) -> Float[Tensor, "query key"]:
        return dsl.softmax(x, "[key] query")

    assert error_of(swapped).code == "pattern-name"


def test_expect_holds_a_value_to_the_signatures_names():
    def right(x: Matrix) -> Vector:
        return dsl.expect(x.T, "m n").sum(0)

    def wrong(x: Matrix) -> Vector:
        return dsl.expect(x.T, "n m").sum(0)

    assert dsl.check(right).verdict == "proved"
    assert (error_of(wrong).code, error_of(wrong).line) == ("expect", wrong.__code__.co_firstlineno + 1)


def test_options_are_each_checked():
    def reduce(x: Matrix, bias: Vector | None, how: Literal["sum", "max"], flip: bool = False) -> Vector:
        y = x.sum(1) if how == "sum" else x.max(0 if flip and bias is None else 1)
        return y if bias is None else y + bias

    assert "bias=None, how='max', flip=True" in error_of(reduce).notes[0]


def test_containers_are_checked_inside():
    def pair(xs: list[Matrix], key: PRNGKeyArray) -> tuple[Vector, Int[Tensor, "m"]]:
        return sum(xs[1:], xs[0]).sum(1), xs[0].argmax(1)

    assert error_of(pair).message == "pair returns i32[n] for result[1], but declares Int[m]"


def test_a_plain_int_is_proved_as_a_value_and_tested_where_it_affects_shapes():
    def shifted(x: Vector, offset: int, scale: float) -> Vector:
        return (x + offset) * scale

    def along(x: Matrix, axis: int) -> Matrix:
        return dsl.softmax(x, axis)

    def repeated(x: Matrix, steps: int) -> Matrix:
        for _ in range(steps):
            x = x @ x
        return x

    assert dsl.check(shifted).verdict == "proved"
    assert dsl.check(along).verdict == "tested"
    assert error_of(repeated).counterexample["steps"] >= 1


def test_where_the_proof_cannot_go_the_report_says_where_and_why():
    def scaled(x: Matrix) -> Matrix:
        return x / math.ceil(math.erf(x.shape[1]))

    report = dsl.check(scaled)

    assert report.verdict == "tested"
    assert (
        f"test_verdicts.py:{scaled.__code__.co_firstlineno + 1}: the size `m` is used as a Python float"
        in report.reason
    )


def test_witnesses_find_a_fault_that_the_proof_cannot_reach():
    def looped(x: Vector) -> Vector:
        return dsl.stack([x[i] for i in range(0, len(x), 2) for _ in "ab"])

    assert error_of(looped).counterexample["n"] % 2 == 1


def on_data(x: Vector) -> Vector:
    return x if x.sum() > 0 else -x


def on_a_file(x: Vector) -> Vector:
    with open("no such file") as file:
        return x * float(file.read())


def on_exit(x: Vector) -> Vector:
    raise SystemExit(3)


def on_a_function(x: Vector, activation) -> Vector:
    return activation(x)


def on_no_shape(x: Tensor, y: Tensor) -> Tensor:
    return x[0, 0, 0] + dsl.solve(y[0, 0, 0, 0, 0], x)


def on_a_typo(x: Vector) -> Vector:
    return x.summ()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (on_data, "needs the values of traced data"),
        (on_a_file, "No such file"),
        (on_exit, "the body exits"),
        (on_a_function, "`activation` has no type"),
        (on_no_shape, "`x` has no shape"),
        (on_a_typo, "no attribute 'summ'"),
    ],
)
def test_what_cannot_be_traced_is_skipped_with_its_reason(function, reason):
    report = dsl.check(function)

    assert (report.verdict, report.diagnostics) == ("skipped", [])
    assert reason in report.reason


def test_a_body_that_hangs_is_skipped(monkeypatch):
    def spin(x: Vector) -> Vector:
        while True:
            pass

    monkeypatch.setattr("dsl._checker.trace.deadline.limit.seconds", 0.2)

    assert "did not return" in dsl.check(spin).reason


def test_an_ignored_error_is_not_taken_for_a_proof():
    def transposed(x: Matrix) -> Matrix:
        return x.T  # dsl: ignore[result-shape]

    report = dsl.check(transposed)

    assert (report.verdict, report.diagnostics) == ("skipped", [])


def test_an_assertion_on_tensors_asks_for_a_precondition():
    def even(x: Vector) -> Vector:
        assert x.shape[0] % 2 == 0
        return x

    assert "where=" in " ".join(error_of(even).notes)


def test_jax_gets_its_symbolic_sizes_back_after_a_proof():
    dsl.check(attend)
    n, m = jax.export.symbolic_shape("n, m")

    with pytest.raises(jax.errors.InconclusiveDimensionOperation):
        _ = n > m


def test_a_mistyped_code_in_an_ignore_comment_is_a_warning():
    def same(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        """This is no comment: # dsl: ignore[code]"""
        return x  # dsl: ignore[result-shape, outer-prodcut]

    report = dsl.check(same)

    assert report.verdict == "proved"
    assert [(d.severity, d.code, d.line - report.line, d.notes) for d in report.diagnostics] == [
        ("warning", "unknown-code", 2, ("did you mean `outer-product`?",))
    ]


def test_a_code_of_the_programs_own_can_be_ignored():
    def refuse(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        raise dsl.ShapeError("no", code="ours")  # dsl: ignore[ours]

    assert dsl.check(refuse).diagnostics == []


def test_a_guess_is_not_blamed_for_a_body_that_reads_its_data():
    def read(x: Float[Tensor, "n"], mode: str) -> Float[Tensor, "n"]:
        return x * x.sum().item()

    assert "guess" not in dsl.check(read).reason
