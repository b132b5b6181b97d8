"""Pooling. The core's pools do it, unless a window is dilated or may lie wholly in the padding."""

import itertools
import math
from typing import Any

import numpy as np
from jax import lax

import dsl
from dsl._core.sizes import max_size
from dsl._ops import Tensor
from dsl.onnx._guards import guard
from dsl.onnx._lowerings.common import channels_first, channels_last, widened
from dsl.onnx._lowerings.reductions import limits
from dsl.onnx._lowerings.windows import read_window
from dsl.onnx._table import Indices, Ints, lowering, require


class _Pool:
    """A window over the spatial axes of `[batch channels *spatial]`."""

    def __init__(self, operator: str, x: Tensor, kernel_shape: list[int], ceil_mode: int = 0, **geometry: Any) -> None:
        self.window = window = read_window(operator, x, kernel_shape, **geometry)
        self.places: list[int] = []
        self.pads: list[tuple[int, int]] = []
        """The window's own, and at the end what `ceil_mode` adds."""
        rounds_up = ceil_mode and geometry["auto_pad"] == "NOTSET"
        for size, span, step, (before, after) in zip(
            x.shape[2:], window.spans, window.strides, window.pads, strict=True
        ):
            room = size + before + after - span
            count = (room + (step - 1 if rounds_up else 0)) // step + 1
            if rounds_up and (count - 1) * step >= size + before:
                count -= 1  # a window may not start in the padding at the end
            require(size >= 1 and count >= 1, f"{operator} needs room for a window of {span}", x)
            self.places.append(count)
            self.pads.append((before, after + (max_size((count - 1) * step - room, 0) if rounds_up else 0)))

    @property
    def is_plain(self) -> bool:
        """Whether the core's pools can do it."""
        window = self.window
        inside = all(max_size(*pair) < width for pair, width in zip(self.pads, window.shape, strict=True))
        return inside and set(window.dilations) == {1}

    def on_core(self, core: Any, x: Tensor, **options: Any) -> Tensor:
        window = self.window
        pooled = core(channels_last(x), window.shape, stride=window.strides, padding=self.pads, **options)
        return channels_first(pooled)[(..., *map(slice, self.places))]

    def reduce(self, x: Tensor, identity: float, combine: Any) -> Tensor:
        window, start = self.window, np.array(identity, x.dtype)
        padding = [(0, 0), (0, 0), *self.pads]
        shape, strides, gaps = ((1, 1, *part) for part in (window.shape, window.strides, window.dilations))
        result = lax.reduce_window(x.array, start, combine, shape, strides, padding, window_dilation=gaps)
        return Tensor(result)[(..., *map(slice, self.places))]

    def taps(self, x: Tensor, fill: float) -> Tensor:
        """For each position in the window, along a new first axis, the element that it sees at each place."""
        padded, window = dsl.pad(x, [(0, 0), (0, 0), *self.pads], fill=fill), self.window
        starts = itertools.product(
            *(range(0, span, gap) for span, gap in zip(window.spans, window.dilations, strict=True))
        )
        views = (padded[(..., *map(slice, start, itertools.repeat(None), window.strides))] for start in starts)
        return dsl.stack([view[(..., *map(slice, self.places))] for view in views])


@lowering("MaxPool")
def max_pool(x: Tensor, *, outputs: int, storage_order: int = 0, **geometry: Any) -> tuple[Tensor, ...]:
    pool, lowest = _Pool("MaxPool", x, **geometry), limits(x.dtype)[0]
    largest = pool.on_core(dsl.max_pool, x) if pool.is_plain else pool.reduce(x, lowest, lax.max)
    if outputs == 1:
        return (largest,)
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    addresses = dsl.arange(x.size, dtype=dsl.i64).reshape([x.shape[axis] for axis in order]).transpose(order)
    seen, where = pool.taps(x, lowest), pool.taps(addresses, -1)
    winner = dsl.argmax(((seen == largest) | (seen != seen)) & (where >= 0), 0, keepdims=True)
    return largest, dsl.take_along_axis(where, winner, 0)[0]


@lowering("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int, **geometry: Any) -> Tensor:
    pool = _Pool("AveragePool", x, **geometry)
    if pool.is_plain:
        return pool.on_core(dsl.avg_pool, x, count_padding=bool(count_include_pad))
    total = pool.reduce(widened(x), 0, lax.add)
    if count_include_pad:
        return (total / math.prod(pool.window.shape)).astype(x.dtype)
    return (total / pool.reduce(dsl.ones((1, 1, *x.shape[2:]), total.dtype), 0, lax.add)).astype(x.dtype)


@lowering("LpPool")
def norm_pool(x: Tensor, *, p: int, **geometry: Any) -> Tensor:
    require(p >= 1, f"LpPool needs a p of 1 or more, but it is {p}")
    return (_Pool("LpPool", x, **geometry).reduce(dsl.abs(widened(x)) ** p, 0, lax.add) ** (1 / p)).astype(x.dtype)


def _spatial(operator: str, x: Tensor) -> range:
    require(x.ndim >= 2, f"{operator} needs batch and channel axes", x)
    return range(2, x.ndim)


@lowering("GlobalAveragePool")
def global_average(x: Tensor) -> Tensor:
    return dsl.mean(x, _spatial("GlobalAveragePool", x), keepdims=True)


@lowering("GlobalMaxPool")
def global_max(x: Tensor) -> Tensor:
    return dsl.max(x, _spatial("GlobalMaxPool", x), keepdims=True)


@lowering("GlobalLpPool")
def global_norm(x: Tensor, *, p: int) -> Tensor:
    return dsl.vector_norm(widened(x), _spatial("GlobalLpPool", x), keepdims=True, ord=p).astype(x.dtype)


@lowering("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Indices, shape: Ints | None = None, *, kernel_shape: list[int], **geometry: Any
) -> Tensor:
    window = read_window("MaxUnpool", x, kernel_shape, **geometry)
    require(indices.shape == x.shape, "MaxUnpool needs an index for each element", indices, x)
    if shape is None:
        parts = zip(x.shape[2:], window.strides, window.spans, window.pads, strict=True)
        shape = [*x.shape[:2], *((size - 1) * step + span - sum(pair) for size, step, span, pair in parts)]
    require(len(shape) == x.ndim, f"MaxUnpool needs {len(shape)} axes, as its output_shape has", x)
    canvas, flat = dsl.zeros(shape, x.dtype).reshape((math.prod(shape),)), indices.reshape((x.size,))
    guard(((flat < 0) | (flat >= canvas.size)).array, lambda: "MaxUnpool got an index outside its output")
    return dsl.scatter(canvas, flat, x.reshape((x.size,))).reshape(shape)
