"""Boxes within a tensor: the pieces of a partitioned one, and the parts that callers ask for."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dsl._core.sizes import show_shape
from typeclasses import ShapeError

Box: TypeAlias = tuple[slice, ...]
"""One slice for each axis, with its start and stop spelled out."""


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in box)


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def bounding_box(boxes: Sequence[Box]) -> Box:
    return tuple(slice(min(a.start for a in axes), max(a.stop for a in axes)) for axes in zip(*boxes, strict=True))


def show_box(box: Box) -> str:
    return f"[{', '.join(f'{axis.start}:{axis.stop}' for axis in box)}]"


def requested_box(slices: slice | Sequence[slice], shape: tuple[int, ...]) -> Box:
    """Spell out a caller's slices. Unlike NumPy this clamps nothing, since that would hide a wrong shape."""
    axes = (slices,) if isinstance(slices, slice) else slices
    if not isinstance(axes, tuple | list) or not all(isinstance(a, slice) and a.step in (None, 1) for a in axes):
        raise TypeError(f"a box is one slice without a step for each axis, as in `np.s_[0:2, :]`, but got {slices!r}")
    if len(axes) != len(shape):
        raise ShapeError(f"the box has rank {len(axes)}, but the tensor's shape is {show_shape(shape)}")
    box = []
    for number, (axis, size) in enumerate(zip(axes, shape, strict=True)):
        start, stop = _position(axis.start, 0, size), _position(axis.stop, size, size)
        if not 0 <= start <= stop <= size:
            raise IndexError(f"{start}:{stop} is out of range for axis {number} of the shape {show_shape(shape)}")
        box.append(slice(start, stop))
    return tuple(box)


def _position(bound: Any, default: int, size: int) -> int:
    position = default if bound is None else operator.index(bound)
    return position + size if position < 0 else position


def stored_box(extents: Any, shape: tuple[int, ...]) -> Box | None:
    """The box that a Slice message describes, or None if it does not lie within the tensor."""
    if len(extents) != len(shape):
        return None
    spans = (_span(extent) for extent in extents)
    box = tuple(slice(a, size if n == -1 else a + n) for (a, n), size in zip(spans, shape, strict=True))
    return box if all(0 <= axis.start <= axis.stop <= size for axis, size in zip(box, shape, strict=True)) else None


def _span(extent: Any) -> tuple[int, int]:
    return extent.start, extent.length if extent.HasField("length") else -1


def piece_key(name: bytes, extents: Any) -> bytes:
    """The key under which a piece is stored."""
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in name.split(b"\0"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(_ordered(n) for extent in extents for n in _span(extent))


def _ordered(number: int) -> bytes:
    """A signed number in a code that sorts as the numbers do: its leading bits give its length."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")


def overlap(a: Box, b: Box) -> Box | None:
    box = tuple(slice(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True))
    return box if all(axis.start < axis.stop for axis in box) else None


def relative(box: Box, outer: Box) -> tuple[Any, ...]:
    """The index of `box` in an array that holds `outer`. It gives an array even at rank 0."""
    return (*(slice(a.start - o.start, a.stop - o.start) for a, o in zip(box, outer, strict=True)), ...)


def tiles(parts: Sequence[Box], box: Box) -> bool:
    """Whether parts of a box cover each of its elements exactly once."""
    volume = math.prod(box_shape(box))
    if sum(math.prod(box_shape(part)) for part in parts) != volume:
        return False
    if not volume:
        return True
    # With the right volume, no gap means no overlap. Mark the cells between cuts, not single elements.
    cuts = [{edge for part in (box, *parts) for edge in (part[i].start, part[i].stop)} for i in range(len(box))]
    cells = [{edge: number for number, edge in enumerate(sorted(edges))} for edges in cuts]
    covered = np.zeros([len(axis) - 1 for axis in cells], bool)
    for part in parts:
        covered[tuple(slice(axis[s.start], axis[s.stop]) for axis, s in zip(cells, part, strict=True))] = True
    return bool(covered.all())
