"""Operators that read or write at positions held in tensors, and those that find positions."""

import math
from typing import Any

import jax
import numpy as np
from jax import lax

import dsl
from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl._ops.layout.indexing import write
from dsl._ops.layout.positions import require_in_range, signed
from dsl._ops.layout.selection import select
from dsl._ops.math.sorting import extremes
from dsl.onnx._guards import guard, report
from dsl.onnx._lowerings.common import is_float, widened
from dsl.onnx._table import Data, Indices, Int, choose, lowering, one_of, require
from dsl.onnx._values import host, is_known, is_tracing, to_device
from typeclasses import DTypeError

_COMBINES = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min", "mean": "add"}
_REDUCTIONS_SINCE = {"max": 18, "min": 18, "mean": 29}


def checked(operator: str, indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """Indices into an axis of `x`, checked now if they are known, and else when a compiled model has run."""
    size = x.shape[axis]
    if not is_known(indices):
        positions = signed(operator, indices.array, size)
        report((positions < -size) | (positions >= size))
    elif (items := np.asarray(indices.array)).size:
        for extreme in (items.max(), items.min()):
            require_in_range(operator, int(extreme), x, axis)
    return indices


def places(shape: tuple[int, ...], axis: int) -> Tensor:
    """Each element's own position along an axis, in a shape that broadcasts to `shape`."""
    return Tensor(lax.broadcasted_iota(np.int32, [n if one == axis else 1 for one, n in enumerate(shape)], axis))


@lowering("Gather")
def gather(x: Tensor, indices: Indices, *, axis: int) -> Tensor:
    axis = position("Gather", x, axis)
    indices = checked("Gather", indices, x, axis)
    if is_known(indices) and indices.ndim == 0:
        return x[(*[slice(None)] * axis, int(indices))]
    return dsl.take(x, indices, axis)


def _element_index(operator: str, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    axis = position(operator, x, axis)
    fits = indices.ndim == x.ndim and all(indices.shape[one] <= x.shape[one] for one in range(x.ndim) if one != axis)
    require(fits, f"{operator} needs indices that fit inside data, apart from axis {axis}", indices, x)
    along = checked(operator, indices, x, axis)
    return tuple(along if one == axis else places(indices.shape, one) for one in range(x.ndim))


def _tuple_index(operator: str, x: Tensor, indices: Tensor, batch: int = 0) -> tuple[Tensor, ...]:
    fits = 0 <= batch < indices.ndim and 1 <= indices.shape[-1] <= x.ndim - batch
    require(fits, f"{operator} needs the last axis of indices to count axes of data", indices, x)
    require(indices.shape[:batch] == x.shape[:batch], f"{operator} needs {batch} equal batch axes", indices, x)
    if is_known(indices):  # and so they stay, with no program to compile
        columns = [to_device(host(column), operator) for column in np.moveaxis(np.asarray(indices.array), -1, 0)]
    else:
        columns = list(dsl.unstack(indices, -1))
    leading = [places(indices.shape[:-1], axis) for axis in range(batch)]
    return (*leading, *(checked(operator, column, x, axis) for axis, column in enumerate(columns, batch)))


@lowering("GatherElements")
def gather_elements(x: Tensor, indices: Indices, *, axis: int) -> Tensor:
    return x[_element_index("GatherElements", x, indices, axis)]


@lowering("GatherND")
def gather_tuples(x: Tensor, indices: Indices, *, batch_dims: int = 0) -> Tensor:
    return x[_tuple_index("GatherND", x, indices, batch_dims)]


@lowering("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Indices, updates: Tensor, *, axis: int, version: int, reduction: str = "none"
) -> Tensor:
    require(updates.shape == indices.shape, "ScatterElements needs updates in the shape of indices", updates, indices)
    return _scatter(x, _element_index("ScatterElements", x, indices, axis), updates, reduction, version)


@lowering("ScatterND")
def scatter_tuples(x: Tensor, indices: Indices, updates: Tensor, *, version: int, reduction: str = "none") -> Tensor:
    index = _tuple_index("ScatterND", x, indices)
    fits = updates.shape == (*indices.shape[:-1], *x.shape[len(index) :])
    require(fits, "ScatterND needs one slice of data in updates for each tuple in indices", updates, indices, x)
    return _scatter(x, index, updates, reduction, version)


def _scatter(x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str, version: int) -> Tensor:
    combines = {name: combine for name, combine in _COMBINES.items() if version >= _REDUCTIONS_SINCE.get(name, 0)}
    combine: Any = choose("reduction", reduction, combines)
    if x.dtype == np.bool_ and reduction in ("add", "mul"):
        combine = "max" if reduction == "add" else "min"
    if reduction != "mean":
        return _write(x, index, updates, combine)
    if x.dtype.kind in "bcO":
        raise DTypeError(f"a scatter cannot average the elements of {describe(x)}", code="dtype-set")
    wide = widened(x).dtype if is_float(x.dtype) else np.dtype(x.dtype.kind + "8")
    total = _write(x.astype(wide), index, updates.astype(wide), "add")
    count = _write(dsl.ones_like(total), index, dsl.ones(updates.shape, wide), "add")
    return (total / count if is_float(wide) else total // count).astype(x.dtype)


def _write(x: Tensor, index: tuple[Tensor, ...], updates: Tensor, combine: Any) -> Tensor:
    if combine == "set":
        return x.set(index, updates)
    if x.dtype.kind == "O" or (x.dtype.kind == "c" and combine in ("min", "max")):
        raise DTypeError(f"a scatter cannot {combine} the elements of {describe(x)}", code="dtype-set")
    return write("scatter", x, select("scatter", x, index), updates, combine)


@lowering("TensorScatter")
def update_cache(cache: Tensor, update: Tensor, starts: Indices | None = None, *, axis: int, mode: str) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    axis = position("TensorScatter", cache, axis)
    require(axis > 0 and update.ndim == cache.ndim, "TensorScatter needs a batch axis, and equal ranks", cache, update)
    past, new = dsl.moveaxis(cache, axis, 1), dsl.moveaxis(update, axis, 1)
    batch, limit = past.shape[:2]
    fits = new.shape[0] == batch and new.shape[1] <= limit and new.shape[2:] == past.shape[2:]
    require(fits, f"TensorScatter needs an update that differs only in being shorter on axis {axis}", cache, update)
    steps = places(new.shape[:2], 1)
    if starts is not None:
        require(starts.shape == (batch,), "TensorScatter needs one write index for each of the batch", starts, cache)
        steps = steps.astype(starts.dtype) + starts[:, None]
    if mode == "circular":
        steps = steps % limit
    guard(((steps < 0) | (steps >= limit)).array, lambda: f"TensorScatter writes outside {describe(cache)}")
    steps = dsl.where(steps < 0, limit, steps)
    return dsl.moveaxis(past.set((places(new.shape[:2], 0), steps), new), 1, axis)


@lowering("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Indices, *, batch_axis: int, time_axis: int) -> Tensor:
    one_of("(batch_axis, time_axis)", (batch_axis, time_axis), (0, 1), (1, 0))
    fits = x.ndim >= 2 and lengths.shape == (x.shape[batch_axis],)
    require(fits, "ReverseSequence needs one length for each of the batch", lengths, x)
    outside = (lengths < 0) | (lengths > x.shape[time_axis])
    guard(outside.array, lambda: f"ReverseSequence got a length outside axis {time_axis} of {describe(x)}")
    ends, steps = dsl.expand_dims(lengths, time_axis), places(x.shape[:2], time_axis).astype(lengths.dtype)
    index = [places(x.shape[:2], batch_axis)]
    index.insert(time_axis, dsl.where(steps < ends, ends - 1 - steps, steps))
    return x[tuple(index)]


@lowering("TopK")
def top_k(x: Tensor, k: Int, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    values, indices = extremes(x, k, axis, bool(largest))
    return values, indices.astype(dsl.i64)


@lowering("NonZero")
def nonzero(x: Data) -> Tensor:
    found = x != "" if x.dtype.kind == "O" else x != 0
    return host(np.argwhere(found).T, np.int64)


@lowering("Compress")
def compress(x: Tensor, condition: Data, *, axis: int | None = None) -> Tensor:
    require(condition.ndim == 1, "Compress needs a vector for condition", host(condition))
    places = np.flatnonzero(condition)
    if is_known(x) and not is_tracing() and jax.default_backend() == "cpu":
        # JAX would compile a program for each new count, and keep it.
        data, along = (np.ravel(x.array), 0) if axis is None else (np.asarray(x.array), position("Compress", x, axis))
        if (places < data.shape[along]).all():
            return host(data.take(places, along))
    chosen = to_device(host(places, np.int32))
    return dsl.take(x.reshape((math.prod(x.shape),)), chosen) if axis is None else dsl.take(x, chosen, axis)


@lowering("Unique")
def unique(x: Data, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, position("Unique", x, axis))
    # Ranks stand in for the elements, since NumPy cannot compare slices of strings or of bf16.
    _, ranks = np.unique(x.astype(np.float32) if x.dtype.kind == "V" else x, return_inverse=True)
    _, first, inverse, counts = np.unique(ranks.reshape(x.shape), True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    positions = first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    return host(x.take(first[order], axis)), *(host(part, np.int64) for part in positions)
