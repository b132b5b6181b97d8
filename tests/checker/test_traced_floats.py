"""Floats under `dsl.jit`, which traces them."""

import math
from typing import NamedTuple

import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor
from tests.checker.support import error_of, verdict

Vector = Float[Tensor, "n"]


def branching(x: Vector, gain: float, rate: float) -> Vector:
    return x * gain if rate > 0 else x


def test_a_branch_on_a_float_is_refuted_under_jit_with_the_repair():
    error = error_of(dsl.jit(branching))

    assert (error.code, error.line) == ("traced-float", branching.__code__.co_firstlineno + 1)
    assert "`rate`" in error.message
    assert "dsl.where" in error.notes[0]


def test_the_first_call_raises_our_error():
    with pytest.raises(dsl.DTypeError, match="needs the value of `rate`"):
        dsl.jit(branching)(dsl.ones(3), 2.0, 0.5)


def test_the_same_body_runs_without_jit():
    dsl.jit(typed := dsl.typed(branching))

    assert verdict(typed) == "tested"
    assert typed(dsl.ones(1), 2.0, 0.5).tolist() == [2.0]


def test_any_use_of_the_value_is_found_past_another_obstacle_and_on_any_path():
    @dsl.jit
    def scale(x: Vector, rates: tuple[float, float | None]) -> Vector:
        x = x / math.sqrt(x.shape[0])
        return x * math.exp(rates[0]) if x.shape[0] == 1 else x

    assert "`rates[0]`" in error_of(scale).message


def test_floats_that_stay_static_or_are_used_as_data_are_not_refuted():
    class Settings(NamedTuple):
        rate: float

    @dsl.record
    class Dropout:
        rate: float
        mask: Vector

    @dsl.jit
    def apply(x: Vector, settings: Settings, layer: Dropout, gain: float) -> Vector:
        return x * gain if settings.rate > 0 and layer.rate > 0 else x

    assert verdict(apply) == "tested"
    assert apply(dsl.ones(1), Settings(0.5), Dropout(0.5, dsl.ones(1)), 2.0).tolist() == [2.0]


def test_a_float_that_is_left_at_its_default_may_be_read():
    @dsl.jit
    def scale(x: Vector, base: float = 100.0) -> Vector:
        return x * math.log10(base)

    assert verdict(scale) == "tested"
    assert scale(dsl.ones(1)).tolist() == [2.0]
