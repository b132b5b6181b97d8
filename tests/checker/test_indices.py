"""A report's `indices`, and `dsl.within` in proofs."""

from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Bool, Float, Float32, Int, Int32

import dsl
from dsl import Tensor
from tests.checker.programs import indexing

Ids = Annotated[Int32[Array, "t"], dsl.within("vocab")]
Table = Float32[Array, "vocab d"]


def no_index(x: Table):
    return x[1:, 0] + x[-1, -1]


def bounded(table: Table, ids: Ids):
    return table[ids]


def unbounded(table: Table, ids: Int32[Array, "t"]):
    return table[ids]


def shifted(table: Table, ids: Ids):
    return table[ids + 1]


def meant(table: Table, ids: Ids):
    return table.at[ids + 1].get(mode="clip")


def padded(table: Table, ids: Annotated[Int32[Array, "t"], dsl.within("vocab", also=-100)]):
    return table[ids]


def unpadded(table: Table, ids: Annotated[Int32[Array, "t"], dsl.within("vocab", also=-100)]):
    return table[jnp.where(ids == -100, 0, ids)]


def from_one(table: Table, ids: Annotated[Int32[Array, "t"], dsl.within("1", "vocab+1")]):
    return table[ids - 1]


def overflowing(table: Table, ids: Ids):
    return table[ids * 4 // 2 - ids]


def sums(x: Float32[Array, "t"], ids: Ids, vocab: int):
    return jax.ops.segment_sum(x, ids, vocab)


def only_tested(table: Table, ids: Ids):
    return sum(table[ids[i]] for i in range(ids.shape[0]))


def on_tensors(table: Float[Tensor, "vocab d"], ids: Annotated[Int[Tensor, "t"], dsl.within("vocab")]):
    return dsl.take(table, ids, axis=0)


def on_one_option(x: Float[Tensor, "n"], first: bool = False, second: bool = False):
    return x[dsl.argmax(x, 0) + int(first and second)]


def lifted(x: Float32[Tensor, "n"], i: Int32[Tensor, "t"]):
    return dsl.lift(jnp.take)(x, i)


def unopened(table: Table, ids: Ids, free: Int32[Array, "t"]):
    return table[ids], jax.lax.custom_linear_solve(lambda v: v, table[:, 0], lambda _, v: v + v[free].sum())


def mutable(table: Table, ids: Ids):
    return table[ids[0]] + jax.new_ref(table)[ids[0] + 1]


def scan_in_a_branch(x: Float32[Tensor, "n"]):
    return dsl.cond(x[0] > 0, lambda: dsl.scan(lambda i, _: (i + 1, x[i]), 0, x)[1], lambda: x)


def guarded_by_a_branch(x: Float32[Tensor, "n"]):
    def following(i):
        return dsl.cond(i + 1 < x.shape[0], lambda: x[i + 1], lambda: x[0])

    return dsl.vmap(following)(dsl.arange(x.shape[0]))


def guessed(x: Float32[Array, "n"], count: int):
    return x[jnp.arange(count) + 100]


@dsl.typed
def pick(x: Float32[Tensor, "n"], y: Float32[Tensor, "m"]) -> Float32[Tensor, "n"]:
    return y[dsl.arange(x.shape[0])]


@dsl.typed(where="n <= m")
def picks_twice(x: Float32[Tensor, "n"], y: Float32[Tensor, "m"], first: bool = False, second: bool = False):
    return pick(x, y), pick(y, x) if first and second else None


@dsl.record
class Tokens:
    ids: Annotated[Int32[Tensor, "t"], dsl.within("vocab")]
    vocab: int


def from_a_field(table: Float32[Tensor, "vocab d"], tokens: Tokens):
    return table[tokens.ids]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (no_index, None),
        *((f, "in-range") for f in (bounded, unpadded, from_one, sums, on_tensors, from_a_field)),
        *((f, "unknown") for f in (unbounded, meant, overflowing, only_tested, lifted, guessed, unopened, mutable)),
        *((f, "in-range") for f in (scan_in_a_branch, guarded_by_a_branch)),
        *((f, "out-of-range") for f in (shifted, padded, on_one_option, picks_twice)),
    ],
)
def test_the_report_tells_whether_indices_are_in_range(function, expected):
    report = dsl.check(function)

    assert report.indices == expected
    assert [x.code for x in report.diagnostics] == ["index-range"] * (expected == "out-of-range")
    assert report.verdict in ("proved", "tested")


def test_the_warning_has_sizes_and_values_at_which_numpy_fails():
    def positions(real: Bool[Array, "t"], table: Float32[Array, "t d"]):
        return table[jnp.cumsum(real)]

    (warning,) = dsl.check(positions).diagnostics

    real = eval(warning.notes[0].removeprefix("with real = "))
    assert len(real) == warning.counterexample["t"]
    with pytest.raises(IndexError):
        np.zeros(len(real))[np.cumsum(real)]


def test_a_capacity_that_a_write_is_known_to_exceed_is_exceeded_by_a_read_too():
    def route(x: Float32[Array, "t"], keep: Bool[Array, "t"], capacity: int):
        slots = jnp.cumsum(keep) - 1
        return jnp.zeros(capacity).at[slots].set(x, mode="drop")[slots]

    assert dsl.check(route).indices == "out-of-range"


embed = dsl.typed(bounded)


def likeliest(scores: Float32[Array, "t vocab"]) -> Ids:
    return scores.argmax(1).astype(jnp.int32)


def one_too_far(scores: Float32[Array, "t vocab"]) -> Ids:
    return scores.argmax(1).astype(jnp.int32) + 1


def hands_on(table: Table, ids: Ids):
    return embed(table, ids[::-1])


def hands_on_anything(table: Table, ids: Int32[Array, "t"]):
    return embed(table, ids)


def beyond_the_solver(scores: Float32[Array, "t vocab"]) -> Ids:
    return (scores[:, 0] * 0).astype(jnp.int32)


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        (likeliest, "proved"),
        (hands_on, "proved"),
        (one_too_far, "refuted"),
        (hands_on_anything, "refuted"),
        (beyond_the_solver, "tested"),
    ],
)
def test_bounds_are_proved_of_results_and_of_the_arguments_of_callees(function, verdict):
    report = dsl.check(function)

    assert report.verdict == verdict
    line = function.__code__.co_firstlineno + 1
    assert [(x.severity, x.code, x.line) for x in report.diagnostics] == [("error", "within", line)] * (
        verdict == "refuted"
    )


def test_a_breach_stops_the_first_call():
    with pytest.raises(dsl.TensorTypeError, match=r"one_too_far returns \d in `result`"):
        dsl.jit(one_too_far)(jnp.zeros((2, 3)))


def test_a_trusted_result_is_taken_to_be_within_its_bounds():
    trusted = dsl.typed(trusted=True)(beyond_the_solver)

    def caller(table: Table, scores: Float32[Array, "t vocab"]):
        return table[trusted(scores)]

    assert dsl.check(caller).indices == "in-range"


def test_a_leak_is_shown_by_inputs_within_their_bounds():
    @dsl.typed(causal="t")
    def peeks(
        table: Float32[Tensor, "vocab"], ids: Annotated[Int32[Tensor, "t"], dsl.within("2", "vocab+2")]
    ) -> Float32[Tensor, "t"]:
        return table[ids - 2] + table[ids[-1] - 2]

    (error,) = dsl.check(peeks).diagnostics

    assert error.code == "leak"
    assert not any(
        digit in note.partition("ids")[2].partition("=")[2] for note in error.notes for digit in ("[0", "[1,")
    )


def test_bounds_need_integers_and_a_known_size():
    def of_floats(x: Annotated[Float[Array, "n"], dsl.within("n")]): ...

    def misspelt(x: Annotated[Int32[Array, "n"], dsl.within("m")]): ...

    with pytest.raises(dsl.TensorTypeError, match="needs an array of integers"):
        dsl.typed(of_floats)
    with pytest.raises(dsl.TensorTypeError, match="nothing gives `m` a size"):
        dsl.typed(misspelt)(jnp.zeros(2, jnp.int32))


def test_random_programs_are_in_range_and_out_of_range_as_reported():
    assert {"in-range", "out-of-range"} <= {indexing.judge(seed) for seed in range(24)}
