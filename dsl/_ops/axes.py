"""Axes given by position, or by a pattern that marks them: `"batch query [key]"`, `"... [d]"`."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsl._core.names import check_pattern_names
from dsl._core.proof import state
from dsl._core.sizes import describe, show_shape
from dsl._ops.variables import Axes, Axis
from typeclasses import ShapeError

_TOKEN = re.compile(r"\.\.\.|\*?\w+|\S")


def resolve_axes(name: str, x: Any, axes: Axes) -> tuple[int, ...]:
    """The positions, counted from the front, of the axes of `x` that `axes` means. None means all."""
    if axes is None:
        return tuple(range(x.ndim))
    if type(axes) is int:
        rank = len(x.shape)
        return (axes % rank if -rank <= axes < rank else position(name, x, axes),)
    if isinstance(axes, str):
        return _marked_axes(name, x, axes)
    positions = tuple(position(name, x, axis) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(positions)) < len(positions):
        raise ShapeError(f"{name} got the same axis of {describe(x)} twice in {axes}", code="axis")
    return positions


def resolve_axis(name: str, x: Any, axis: Axis) -> int:
    """The position of the one axis of `x` that `axis` means."""
    if not isinstance(axis, str):
        return position(name, x, axis)
    marked = _marked_axes(name, x, axis)
    if len(marked) != 1:
        raise ShapeError(f"{name} works on one axis, but {axis!r} marks {len(marked)}", code="pattern")
    return marked[0]


def position(name: str, x: Any, axis: object, new_axes: int = 0) -> int:
    """An axis counted from the front, in `x` after `new_axes` are added to it."""
    if type(axis) is not int and not isinstance(axis, np.integer):
        raise TypeError(f"{name} needs an int or a pattern for an axis, but got {describe(axis)}")
    rank: int = x.ndim + new_axes
    if not -rank <= axis < rank:
        valid = f"the axes are {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise ShapeError(f"{name} got axis {axis} for {describe(x)}", valid, code="axis")
    return int(axis) % rank


def require_elements(name: str, x: Any, axes: tuple[int, ...]) -> tuple[int, ...]:
    """The same positions, once no axis at any of them is empty."""
    shape = x.shape
    for axis in axes:
        if shape[axis] == 0:
            raise ShapeError(f"{name} needs an element, but axis {axis} of {describe(x)} is empty", code="empty")
    return axes


def countable(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    """A new shape, once XLA can count its bytes in 64 bits: if it cannot, it aborts the process."""
    if not state.checking and all(type(size) is int for size in shape) and math.prod(filter(None, shape)) >= 2**59:
        raise ShapeError(f"{name} cannot make the shape {show_shape(shape)}: the limit is 2**59 elements", code="size")
    return tuple(shape)


def _marked_axes(name: str, x: Any, pattern: str) -> tuple[int, ...]:
    entries = _parse(pattern)
    fixed = sum(not _is_variadic(label) for label, _ in entries)
    if x.ndim < fixed or (x.ndim > fixed and fixed == len(entries)):
        raise ShapeError(
            f"{name}'s pattern {pattern!r} names {fixed} axes, but its operand is {describe(x)}",
            "name every axis, or write `...` for the others",
            code="pattern",
        )
    marked: list[int] = []
    start = 0
    for label, is_marked in entries:
        stop = start + (x.ndim - fixed if _is_variadic(label) else 1)
        if label.isdecimal() and x.shape[start] != int(label):
            raise ShapeError(
                f"{name}'s pattern {pattern!r} says {label} where {describe(x)} has `{x.shape[start]}`",
                code="pattern",
            )
        check_pattern_names(name, x, {label: x.shape[start:stop] if _is_variadic(label) else x.shape[start]})
        marked += range(start, stop) if is_marked else ()
        start = stop
    return tuple(marked)


def _is_variadic(label: str) -> bool:
    return label == "..." or label.startswith("*")


@functools.lru_cache(maxsize=1024)
def _parse(pattern: str) -> tuple[tuple[str, bool], ...]:
    """Each axis label, and whether it is in brackets."""

    def fault(cause: str) -> ShapeError:
        example = 'a pattern lists the axes and marks some in brackets, as in "batch [time] d" or "... [d]"'
        return ShapeError(f"the pattern {pattern!r} {cause}", example, code="pattern")

    entries = []
    inside = False
    for token in _TOKEN.findall(pattern):
        if token == ("]" if inside else "["):
            inside = not inside
        elif token == "..." or token[-1].isalnum() or token[-1] == "_":
            entries.append((token, inside))
        else:
            raise fault(f"has a stray {token!r}")
    if inside:
        raise fault("does not close its bracket")
    if not any(is_marked for _, is_marked in entries):
        raise fault("marks no axis")
    if sum(_is_variadic(label) for label, _ in entries) > 1:
        raise fault("has more than one `...` or `*name`")
    return tuple(entries)
