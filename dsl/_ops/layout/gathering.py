"""Operators that read or write at positions held in tensors.

A position out of range is an `IndexError`, unless a `mode` says that it is meant. Where there can be no check, under a
bare `jax.jit` and in an export, it reads NaN (0 for other kinds), and its write is dropped.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.exports import if_unguarded
from dsl._core.sizes import describe, is_size, surely_equal
from dsl._ops.axes import countable, resolve_axes, resolve_axis
from dsl._ops.declare import operator
from dsl._ops.layout.arguments import clamp, missing_value, read_int, read_sizes
from dsl._ops.layout.indexing import read, write
from dsl._ops.layout.positions import (
    Mode,
    array_of,
    clipped,
    guarded,
    is_known,
    position_dtype,
    read_mode,
    read_positions,
    shifted,
    signed,
)
from dsl._ops.layout.selection import ALL, select
from dsl._ops.strings import reads_strings
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, Axis, E, NumpyDType, Scalar, V
from typeclasses import DTypeError, Integral, Numeric, Real, ShapeError, bool_, f32
from typeclasses._elements import element_of
from typeclasses._sets import admits, set_name

_COMBINES = {"set": Any, "add": Numeric, "multiply": Numeric, "min": Real | bool_, "max": Real | bool_}


@operator
@reads_strings
def take(x: Tensor[E], indices: Tensor[Integral], /, axis: Axis | None = None, *, mode: Mode = None) -> Tensor[E]:
    """The slices at `indices` along an axis, whose place the axes of `indices` take. Only a vector needs no `axis`.

    An index out of range is an `IndexError`. With `mode="clip"` it reads the nearest slice; with `"fill"`, NaN or 0.

    >>> dsl.take(dsl.tensor([[1, 2], [3, 4], [5, 6]]), dsl.tensor([2, 0]), axis=0).tolist()
    [[5, 6], [1, 2]]
    """
    if axis is None and x.ndim != 1:
        raise ShapeError(f"take needs an axis for {describe(x)}", "for rows, pass `axis=0`", code="axis")
    along = 0 if axis is None else resolve_axis("take", x, axis)
    mode = read_mode("take", mode)
    if x.dtype.kind == "O" or x.shape[along] == 0:
        return read("take", x, select("take", x, (*[ALL] * along, indices), mode))
    positions = read_positions("take", indices.array, x, along, mode)
    return Tensor(jnp.take(x.array, positions, along, mode="fill", fill_value=missing_value(x.dtype)))


@operator
def take_along_axis(x: Tensor[E], indices: Tensor[Integral], /, axis: Axis = -1, *, mode: Mode = None) -> Tensor[E]:
    """Pick from each line along an axis by that line's own indices, such as `argsort` gives. The ranks are equal.

    `mode` is as in `take`.
    """
    name = "take_along_axis"
    along = resolve_axis(name, x, axis)
    types = f"x is {describe(x)} and indices is {describe(indices)}"
    if indices.ndim != x.ndim:
        raise ShapeError(f"{name} needs equal ranks, but {types}", "add the missing axis with `None`", code="rank")
    shape = list(indices.shape)
    for other, (size, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other == along or surely_equal(size, 1):
            continue
        if not surely_equal(wanted, 1) and size != wanted and wanted != 1:
            if size != 1:
                raise ShapeError(
                    f"{name} cannot pair `{size}` with `{wanted}` on axis {other}", types, code="broadcast"
                )
        else:
            shape[other] = size
    positions, fill = read_positions(name, indices.array, x, along, read_mode(name, mode)), missing_value(x.dtype)
    if x.shape[along] == 0:
        return Tensor(jnp.full(shape, fill, x.dtype))
    return Tensor(jnp.take_along_axis(x.array, positions, along, mode="fill", fill_value=fill))


@operator
@reads_strings
def scatter(
    x: Tensor[E],
    indices: Tensor[Integral],
    updates: Tensor[E] | Scalar | str | bytes,
    /,
    axis: Axis = 0,
    *,
    combine: Literal["set", "add", "multiply", "min", "max"] = "set",
    mode: Mode = None,
) -> Tensor[E]:
    """Write `updates` to the slices that `take` would read. They broadcast to the shape that it would give.

    Updates at a repeated index are all combined; with "set", which of them stays is not defined. An index out of
    range is an `IndexError`. With `mode="drop"` its write is left out, and with `"clip"` it goes to the nearest slice.

    >>> dsl.scatter(dsl.tensor([0, 0, 0]), dsl.tensor([2, 0, 2]), 1, combine="add").tolist()
    [1, 0, 2]
    """
    if combine not in _COMBINES:
        raise ValueError(f"scatter combines by {', '.join(map(repr, _COMBINES))}, but got {combine!r}")
    if not admits(_COMBINES[combine], x.dtype):
        allowed = set_name(_COMBINES[combine])
        raise DTypeError(f"scatter needs x to be {allowed} to {combine}, but it is {describe(x)}", code="dtype-set")
    along = resolve_axis("scatter", x, axis)
    selection = select("scatter", x, (*[ALL] * along, indices), read_mode("scatter", mode))
    return write("scatter", x, selection, updates, combine)


@overload
def one_hot(indices: Tensor[Integral], /, classes: int, *, dtype: None = None, mode: Mode = None) -> Tensor[f32]: ...
@overload
def one_hot(
    indices: Tensor[Integral], /, classes: int, *, dtype: type[V] | NumpyDType, mode: Mode = None
) -> Tensor[V]: ...
@operator
def one_hot(
    indices: Tensor[Integral], /, classes: int, *, dtype: type[V] | NumpyDType | None = None, mode: Mode = None
) -> Tensor[V]:
    """Add a last axis of size `classes`, with 1 at each index and 0 elsewhere, f32 by default. Classes count from 0.

    Any other index is an `IndexError`. With `mode="fill"` it gives all zeros, and with `"clip"` the nearest class.

    >>> dsl.one_hot(dsl.tensor([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    (classes,) = read_sizes("one_hot", "classes", [classes])
    labels: Any = indices.array
    if not read_mode("one_hot", mode) and is_known(labels):
        known = np.asarray(labels)
        for label in map(int, (known.min(), known.max()) if known.size else ()):
            if not 0 <= label < classes:
                raise IndexError(f"one_hot got class {label}, but there are `{classes}`, counted from 0")
    shape = countable("one_hot", (*indices.shape, classes))
    labels = guarded(labels, 0, classes, "one_hot got class ", f", but there are `{classes}`, counted from 0", mode)
    labels = signed("one_hot", labels, classes)
    labels = clipped(labels, 0, classes) if mode == "clip" else labels
    spread = lax.broadcast_in_dim(labels, shape, range(indices.ndim))
    hot = spread == lax.broadcasted_iota(labels.dtype, shape, indices.ndim)
    return Tensor(hot.astype(element_of(f32 if dtype is None else dtype).dtype))


@operator
def dynamic_slice(
    x: Tensor[E],
    /,
    start: Tensor[Integral] | int | Sequence[Tensor[Integral] | int],
    size: int | Sequence[int],
    axis: Axes = None,
    *,
    mode: Mode = None,
) -> Tensor[E]:
    """A window of a fixed size whose start may be traced. Give a start and a size for each of `axis`, or for all axes.

    A negative start counts from the end. A window that hangs over an edge is an `IndexError`. With `mode="fill"`
    that part is NaN, or 0, and with `"clip"` the window is moved until it fits.

    >>> dsl.dynamic_slice(dsl.tensor([1, 2, 3, 4]), dsl.tensor(1), 2).tolist()
    [2, 3]
    """
    axes, sizes = resolve_axes("dynamic_slice", x, axis), read_sizes("dynamic_slice", "a size", size)
    require_one_per_axis("dynamic_slice", "size", x, sizes, axes)
    shape = [dict(zip(axes, sizes, strict=True)).get(one, whole) for one, whole in enumerate(x.shape)]
    corner, loose = _place_window("dynamic_slice", x, start, shape, axes, mode)
    whole, missing = x.shape, np.array(missing_value(x.dtype), x.dtype)

    def fill(window: Any, *corner: Any) -> Any:
        for along in loose:
            window = shifted(window, _overhang(corner[along], whole[along] - shape[along]), along, missing)
        return window

    window = lax.dynamic_slice(x.array, corner, shape, allow_negative_indices=False)
    return Tensor(_mended(fill, loose, mode, window, *corner))


@operator
def dynamic_update_slice(
    x: Tensor[E],
    update: Tensor[E],
    /,
    start: Tensor[Integral] | int | Sequence[Tensor[Integral] | int],
    axis: Axes = None,
    *,
    mode: Mode = None,
) -> Tensor[E]:
    """Write `update` over a window whose start may be traced. Give a start for each of `axis`, or for all axes.

    A negative start counts from the end. A window that hangs over an edge is an `IndexError`. With `mode="drop"`
    that part is left out, and with `"clip"` the window is moved until it fits.
    """
    name = "dynamic_update_slice"
    axes = resolve_axes(name, x, axis)
    if update.ndim != x.ndim or any(update.shape[one] != x.shape[one] for one in range(x.ndim) if one not in axes):
        raise ShapeError(
            f"{name} cannot write {describe(update)} into {describe(x)}",
            "the ranks must be equal, and so must the axes that have no start",
            code="window",
        )
    corner, loose = _place_window(name, x, start, update.shape, axes, mode)

    def drop(window: Any, array: Any, *corner: Any) -> Any:
        written = jnp.ones(window.shape, bool)
        for along in loose:
            back = -_overhang(corner[along], array.shape[along] - window.shape[along])
            window = shifted(window, back, along, np.zeros((), window.dtype))
            written = shifted(written, back, along, False)
        return lax.select(written, window, lax.dynamic_slice(array, corner, window.shape, allow_negative_indices=False))

    window = _mended(drop, loose, mode, update.array, x.array, *corner)
    return Tensor(lax.dynamic_update_slice(x.array, window, corner, allow_negative_indices=False))


def _overhang(first: Any, last: int) -> Any:
    """How far JAX moves a window back, so that it starts between 0 and `last`."""
    return first - jnp.clip(first, 0, jnp.asarray(last, first.dtype))


def _mended(repair: Callable[..., Any], loose: list[int], mode: Mode, window: Any, *others: Any) -> Any:
    """A window that may hang over an edge, as it is if JAX does not move it."""
    if not loose:
        return window
    return repair(window, *others) if mode else if_unguarded(repair, window, *others)


def require_one_per_axis(name: str, what: str, x: Tensor, given: Sequence[Any], axes: Sequence[int]) -> None:
    if len(given) != len(axes):
        raise ShapeError(
            f"{name} needs a {what} for each of {len(axes)} axes of {describe(x)}, but got {len(given)}",
            "to work on other axes, pass `axis=`",
            code="rank",
        )


def read_offsets(name: str, what: str, given: Any) -> list[Any]:
    """Ints where they are known, and integer arrays with no axes where they are traced."""
    vector = array_of(given)
    if not is_size(given) and getattr(vector, "ndim", 0) == 1:
        given = np.asarray(vector) if is_known(vector) else vector
    elif not isinstance(given, Sequence):
        given = [given]
    offsets = []
    for offset in map(array_of, given):
        if not is_known(offset) and (offset.ndim or offset.dtype.kind not in "iu"):
            raise DTypeError(f"{name} needs an integer for each {what}, but got {describe(offset)}", code="index-dtype")
        offsets.append(read_int(name, f"each {what}", offset) if is_known(offset) else offset)
    return offsets


def _place_window(
    name: str, x: Tensor, start: Any, shape: Sequence[int], axes: Sequence[int], mode: Mode
) -> tuple[list[Any], list[int]]:
    """The corner of a window, and the axes on which it may hang over an edge."""
    starts = read_offsets(name, "start", start)
    require_one_per_axis(name, "start", x, starts, axes)
    dtype = np.result_type(np.int32, *map(position_dtype, x.shape))
    corner: list[Any] = [np.zeros((), dtype)] * x.ndim
    loose = []
    for axis, first in zip(axes, starts, strict=True):
        whole, size = x.shape[axis], shape[axis]
        if size > whole:
            raise ShapeError(f"{name} cannot fit a window of `{size}` into axis {axis} of {describe(x)}", code="window")
        if read_mode(name, mode) and is_known(first):
            first = jnp.asarray(clamp(first, -2 * whole - 1, whole), dtype)
        if is_size(first):
            wanted = first + whole if first < 0 else first
            if not 0 <= wanted <= whole - size:
                raise IndexError(f"{name} got a window of `{size}` from `{first}`, past axis {axis} of {describe(x)}")
            corner[axis] = np.array(wanted, dtype) if type(wanted) is int else jnp.asarray(wanted, dtype)
        else:
            first, end = signed(name, first, whole).astype(dtype), jnp.asarray(whole, dtype)
            words = f"{name} got a window of `{size}` from ", f", past axis {axis} of {describe(x)}"
            corner[axis] = guarded(lax.select(first < 0, first + end, first), 0, whole - size + 1, *words, mode)
            loose += [] if mode == "clip" else [axis]
    return corner, loose
