"""Interval arithmetic on integers, at the sizes of the graph's sample."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp

from dsl._checker.analyses.constants import run_at
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, PICKS


class Range(NamedTuple):
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low} to {self.high}"


def limits_of(node: Node) -> Range:
    return Range(0, 1) if node.kind == "b" else Range(int(jnp.iinfo(node.dtype).min), int(jnp.iinfo(node.dtype).max))


def overflows(node: Node) -> bool:
    exact, limits = exact_range(node), limits_of(node)
    return exact is not None and (exact.low < limits.low or exact.high > limits.high)


def range_of(node: Node) -> Range:
    """The values that an array of integers or booleans can hold."""
    return limits_of(node) if overflows(node) else exact_range(node) or limits_of(node)


def _hull(bounds: Callable[..., Iterable[int]]) -> Callable[[Node], Range | None]:
    """A rule, from a function of the node and its operands' ranges that gives the extreme results, or none."""

    def rule(node: Node) -> Range | None:
        is_whole = node.kind in ("i", "u") and all(x.kind in ("b", "i", "u") for x in node.inputs)
        found = list(bounds(node, *map(range_of, node.inputs))) if is_whole else []
        return Range(min(found), max(found)) if found else None

    return rule


def _constant(node: Node) -> list[int]:
    elements = run_at(node.graph).elements(node)
    return [int(elements.min()), int(elements.max())] if elements is not None and elements.size else []


def _summed(node: Node, a: Range, b: Range | None = None) -> list[int]:
    shape, params = node.inputs[0].shape, node.params
    if node.name == "conv_general_dilated":
        sizes = [node.inputs[1].shape[axis] for axis in params["dimension_numbers"].rhs_spec[1:]]
    elif node.name == "dot_general":
        sizes = [shape[axis] for axis in params["dimension_numbers"][0][0]]
    else:
        sizes = params.get("window_dimensions") or [shape[axis] for axis in params.get("axes", [params.get("axis")])]
    return [x * y * n for x in a for y in b or [1] for n in (1, math.prod(map(node.graph.sizing.at_sample, sizes)))]


def _power(node: Node, a: Range) -> list[int]:
    power = node.params.get("y", 2)
    return [x**power for x in (*a, min(max(a.low, 0), a.high))] if power > 0 else []


def _bits(_: Node, a: Range, b: Range) -> list[int]:
    return [0, (1 << max(a.high, b.high).bit_length()) - 1] if min(a.low, b.low) >= 0 else []


exact_range: Analysis[Range] = Analysis(
    {
        "literal dim_as_value iota": _hull(_constant),
        COPIES | PICKS | {"gather", "reduce_max", "reduce_min", "reduce_window_max"}: _hull(lambda _, a, *rest: a),
        "concatenate stack pad loop_out": _hull(lambda _, *parts: (x for part in parts for x in part)),
        "select_n branch_out": _hull(lambda _, which, *cases: (x for case in cases for x in case)),
        "add": _hull(lambda _, a, b: (a.low + b.low, a.high + b.high)),
        "sub": _hull(lambda _, a, b: (a.low - b.high, a.high - b.low)),
        "mul": _hull(lambda _, a, b: (x * y for x in a for y in b)),
        "div": _hull(lambda _, a, b: (x // y if x >= 0 else -(-x // y) for x in a for y in b if b.low > 0)),
        "rem": _hull(lambda _, a, b: (0, *(max(min(x, b.high - 1), 1 - b.high) for x in a)) if b.low > 0 else ()),
        "neg": _hull(lambda _, a: (-x for x in a)),
        "sign": _hull(lambda _, a: (max(min(x, 1), -1) for x in a)),
        "max": _hull(lambda _, a, b: map(max, a, b)),
        "min": _hull(lambda _, a, b: map(min, a, b)),
        "clamp": _hull(lambda _, low, a, high: map(min, map(max, a, low), high)),
        "square integer_pow": _hull(_power),
        "dot_general conv_general_dilated reduce_sum reduce_window_sum cumsum": _hull(_summed),
        "and": _hull(lambda _, a, b: (0, min(x.high for x in (a, b) if x.low >= 0)) if max(a.low, b.low) >= 0 else ()),
        "or xor": _hull(_bits),
        "shift_right_logical shift_right_arithmetic": _hull(
            lambda _, a, b: (a.low >> b.high, a.high >> b.low) if min(a.low, b.low) >= 0 else ()
        ),
    }
)
"""The range of a node if its own arithmetic did not wrap around."""
