"""Reductions over the slices that share a segment number."""

import math
from typing import Any, Literal, overload

import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe
from dsl._ops.axes import resolve_axis
from dsl._ops.creation import full, read_size
from dsl._ops.declare import operator
from dsl._ops.layout.gathering import scatter
from dsl._ops.layout.positions import Mode, clipped, guarded, is_known, read_mode, signed
from dsl._ops.math.totals import total_dtype
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, R, Wide
from typeclasses import Integral, Numeric, ShapeError


@overload
def segment_sum(
    x: Tensor[Wide], segment_ids: Tensor[Integral], num_segments: int, axis: Axis = 0, *, mode: Mode = None
) -> Tensor[Wide]: ...
@overload
def segment_sum(
    x: Tensor[Numeric], segment_ids: Tensor[Integral], num_segments: int, axis: Axis = 0, *, mode: Mode = None
) -> Tensor[Any]: ...
@operator
def segment_sum(
    x: Tensor[Numeric], segment_ids: Tensor[Integral], num_segments: int, axis: Axis = 0, *, mode: Mode = None
) -> Tensor[Any]:
    """The `sum` of the slices along `axis` that have each id, from 0 up to `num_segments`. The ids need no order.

    Any other id is an `IndexError`. With `mode="drop"` its slice is left out.

    >>> dsl.segment_sum(dsl.tensor([1, 2, 4]), dsl.tensor([2, 0, 2]), 3).tolist()
    [2, 0, 5]
    """
    wide = Tensor(x.array.astype(total_dtype("segment_sum", x, None)))
    return _reduce("segment_sum", wide, segment_ids, num_segments, axis, "add", 0, mode)


@operator
def segment_max(
    x: Tensor[R], segment_ids: Tensor[Integral], num_segments: int, axis: Axis = 0, *, mode: Mode = None
) -> Tensor[R]:
    """As `segment_sum`, for the largest element. An empty segment gives -inf, or the least integer."""
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf
    return _reduce("segment_max", x, segment_ids, num_segments, axis, "max", lowest, mode)


@operator
def segment_min(
    x: Tensor[R], segment_ids: Tensor[Integral], num_segments: int, axis: Axis = 0, *, mode: Mode = None
) -> Tensor[R]:
    """As `segment_sum`, for the smallest element. An empty segment gives inf, or the greatest integer."""
    highest = np.iinfo(x.dtype).max if x.dtype.kind in "iu" else math.inf
    return _reduce("segment_min", x, segment_ids, num_segments, axis, "min", highest, mode)


def _reduce(
    name: str,
    x: Tensor,
    ids: Tensor,
    count: int,
    axis: Axis,
    combine: Literal["add", "max", "min"],
    empty: float,
    mode: Mode,
) -> Tensor[Any]:
    along, count = resolve_axis(name, x, axis), read_size(name, "num_segments", count)
    if ids.ndim != 1 or ids.shape[0] != x.shape[along]:
        raise ShapeError(
            f"{name} needs an id for each of the `{x.shape[along]}` slices along axis {along} of {describe(x)}",
            f"segment_ids is {describe(ids)}",
            code="size",
        )
    start = full((*x.shape[:along], count, *x.shape[along + 1 :]), empty, x.dtype)
    return scatter(start, _positions(name, ids, count, mode), x, along, combine=combine, mode="drop")


def _positions(name: str, ids: Tensor, count: int, mode: Mode) -> Tensor[Any]:
    """A negative id is out of range, where `scatter` would count it from the end."""
    if not read_mode(name, mode) and is_known(ids.array):
        known = np.asarray(ids.array)
        for one in map(int, (known.min(), known.max()) if known.size else ()):
            if not 0 <= one < count:
                raise IndexError(f"{name} got the id {one}, but there are `{count}` segments, counted from 0")
        return ids
    words = f"{name} got the id ", f", but there are `{count}` segments, counted from 0"
    positions = signed(name, guarded(ids.array, 0, count, *words, mode), count)
    positions = clipped(positions, 0, count) if mode == "clip" else positions
    return Tensor(jnp.where(positions < 0, jnp.iinfo(positions.dtype).min, positions))
