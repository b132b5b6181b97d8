"""Interval arithmetic on integers."""

import math
from typing import NamedTuple

import jax.numpy as jnp

from dsl._checker.analyses.axes import COPIES, MOVES
from dsl._checker.analyses.constants import fold
from dsl._checker.ir.program import Program, Step, Value


class Range(NamedTuple):
    low: int
    high: int


def limits_of(value: Value) -> Range:
    info = jnp.iinfo(value.dtype)
    return Range(int(info.min), int(info.max))


def first_range(program: Program, value: Value) -> Range | None:
    if value.kind not in ("i", "u"):
        return Range(0, 1) if value.kind == "b" else None
    elements = fold(program, value)
    return (
        Range(int(elements.min()), int(elements.max())) if elements is not None and elements.size else limits_of(value)
    )


def _hull(*bounds: int) -> Range:
    return Range(min(bounds), max(bounds))


def exact_range(step: Step, operands: list[Range | None]) -> Range | None:
    """The range of a step's result if nothing wrapped, or None if it is not known."""
    name = step.name
    if name == "iota":
        return Range(0, step.output.shape[step.params["dimension"]] - 1)
    known = [operand for operand in operands if operand is not None]
    if not known or len(known) < len(operands):
        return None
    a, b = known[0], known[-1]
    if name in COPIES or name in ("gather", "dynamic_slice", "reduce_max", "reduce_min", "reduce_window_max"):
        return a
    if (name in MOVES and not name.startswith("scan")) or name in ("select_n", "pad", "join"):
        return _hull(*(bound for operand in known[name == "select_n" :] for bound in operand))
    if name == "add":
        return Range(a.low + b.low, a.high + b.high)
    if name == "sub":
        return Range(a.low - b.high, a.high - b.low)
    if name == "neg":
        return Range(-a.high, -a.low)
    if name in ("max", "min"):
        pick = max if name == "max" else min
        return Range(pick(a.low, b.low), pick(a.high, b.high))
    if name == "clamp":
        return Range(min(max(known[1].low, a.low), b.low), min(max(known[1].high, a.high), b.high))
    if name in ("square", "integer_pow"):
        power = step.params.get("y", 2)
        return _hull(a.low**power, a.high**power, min(max(a.low, 0), a.high) ** power) if 0 < power < 9 else None
    if name in ("mul", "dot_general", "conv_general_dilated"):
        return _hull(*(x * y * count for x in a for y in b for count in (1, _terms(step))))
    if name in ("reduce_sum", "reduce_window_sum", "cumsum"):
        return _hull(*(x * count for x in a for count in (1, _terms(step))))
    if name == "sign":
        return Range(max(min(a.low, 0), -1), 1)
    if name == "rem" and b.low > 0:
        return Range(max(min(a.low, 0), 1 - b.high), min(max(a.high, 0), b.high - 1))
    if name == "div" and b.low > 0:
        return _hull(*(x // y for x in a for y in b), *(-(-x // y) for x in a for y in b if x < 0))
    if name == "and" and max(a.low, b.low) >= 0:
        return Range(0, min(operand.high for operand in known if operand.low >= 0))
    if name in ("or", "xor") and min(a.low, b.low) >= 0:
        return Range(0, (1 << max(a.high, b.high).bit_length()) - 1)
    if name.startswith("shift_right") and min(a.low, b.low) >= 0:
        return Range(a.low >> b.high, a.high >> b.low)
    return None


def _terms(step: Step) -> int:
    """How many terms a step adds up for each element of its result."""
    shape, params = step.inputs[0].shape, step.params
    if step.name == "dot_general":
        return math.prod(shape[axis] for axis in params["dimension_numbers"][0][0])
    if step.name == "conv_general_dilated":
        return math.prod(step.inputs[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[1:])
    if step.name == "reduce_window_sum":
        return int(math.prod(params["window_dimensions"]))
    return 1 if step.name == "mul" else math.prod(shape[axis] for axis in params.get("axes", (params.get("axis"),)))
