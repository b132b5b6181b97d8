"""Operators that reverse, shift, repeat, pad or mask elements along axes."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.sizes import describe, is_size, max_size, surely_equal
from dsl._ops.axes import countable, resolve_axes, resolve_axis
from dsl._ops.declare import operator
from dsl._ops.layout.arguments import clamp, filler, read_int, read_sizes
from dsl._ops.layout.gathering import read_offsets, require_one_per_axis
from dsl._ops.layout.positions import is_known, shifted, signed
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, Axis, E, Scalar
from typeclasses import Integral, ShapeError


@operator
def flip(x: Tensor[E], /, axis: Axes = None) -> Tensor[E]:
    """Reverse the given axes, or all of them."""
    return Tensor(jnp.flip(x.array, resolve_axes("flip", x, axis)))


@operator
def roll(
    x: Tensor[E], /, shift: Tensor[Integral] | int | Sequence[Tensor[Integral] | int], axis: Axes = None
) -> Tensor[E]:
    """Shift elements towards the end of each axis; those that leave come back at its start. Shifts may be traced.

    With no `axis`, the elements roll in row-major order.

    >>> dsl.roll(dsl.tensor([1, 2, 3, 4]), 1).tolist()
    [4, 1, 2, 3]
    """
    if axis is None and x.ndim != 1:
        return roll(x.reshape((x.size,)), shift, 0).reshape(x.shape)
    array = x.array
    for along, amount in _shifts("roll", x, shift, axis):
        size = max_size(x.shape[along], 1)
        if type(amount) is int and type(size) is int:
            array = jnp.roll(array, amount % size, along)
        elif x.shape[along] != 0:
            # In the shift's own dtype, where it has room for the size, so that no shift wraps round.
            amount = jnp.asarray(amount % size, np.int32) if is_known(amount) else amount
            amount = amount.astype(np.int32) if amount.dtype.itemsize < 4 else amount
            amount = (amount % jnp.asarray(size, amount.dtype)).astype(np.int32)
            sources = (lax.iota(np.int32, x.shape[along]) - amount) % jnp.asarray(size, np.int32)
            array = jnp.take(array, sources, along, mode="clip")
    return Tensor(array)


@operator
def translate(
    x: Tensor[E],
    /,
    shift: Tensor[Integral] | int | Sequence[Tensor[Integral] | int],
    axis: Axes = None,
    *,
    fill: Tensor[E] | Scalar | str | bytes | None = None,
) -> Tensor[E]:
    """Shift elements towards the end of each of `axis`, or of all axes, and put `fill`, or zero, in their wake.

    Shifts may be negative, longer than the axis, or traced.

    >>> dsl.translate(dsl.tensor([1, 2, 3, 4]), 1, fill=-1).tolist()
    [-1, 1, 2, 3]
    """
    array, value = x.array, filler("translate", x, fill)
    edges = [(0, 0, 0)] * x.ndim
    for along, amount in _shifts("translate", x, shift, axis):
        size = x.shape[along]
        if is_known(amount):
            amount = clamp(amount, -size, size)
            edges[along] = (amount, -amount, 0)
        else:
            amount = signed("translate", amount, size)
            array = shifted(array, -jnp.maximum(amount, -jnp.iinfo(amount.dtype).max), along, value)
    return Tensor(lax.pad(array, value, edges))


@operator
def tile(x: Tensor[E], /, repetitions: int | Sequence[int]) -> Tensor[E]:
    """Repeat whole axes: `[1, 2]` twice is `[1, 2, 1, 2]`. The counts line up with the last axes."""
    times = read_sizes("tile", "a count", repetitions)
    rank = max(x.ndim, len(times))
    shape, times = (1,) * (rank - x.ndim) + x.shape, (1,) * (rank - len(times)) + times
    spread = countable("tile", [size for pair in zip(times, shape, strict=True) for size in pair])
    copies = lax.broadcast_in_dim(x.array, spread, range(2 * (rank - x.ndim) + 1, 2 * rank, 2))
    return Tensor(lax.reshape(copies, [n * size for n, size in zip(times, shape, strict=True)]))


@operator
def repeat(x: Tensor[E], /, repeats: Tensor[Integral] | int | Sequence[int], axis: Axis | None = None) -> Tensor[E]:
    """Repeat each element: `[1, 2]` twice is `[1, 1, 2, 2]`. With no `axis`, `x` is flattened first.

    `repeats` is one count, or a count for each element of the axis; it cannot be traced.
    """
    array = lax.reshape(x.array, (x.size,)) if axis is None else x.array
    along = 0 if axis is None else resolve_axis("repeat", x, axis)
    before, size, after = array.shape[:along], array.shape[along], array.shape[along + 1 :]
    counts = read_sizes("repeat", "a count", repeats)
    if len(counts) == 1:
        kept = [one for one in range(array.ndim + 1) if one != along + 1]
        copies = lax.broadcast_in_dim(array, countable("repeat", (*before, size, counts[0], *after)), kept)
        return Tensor(lax.reshape(copies, (*before, size * counts[0], *after)))
    if len(counts) != size:
        raise ShapeError(f"repeat got {len(counts)} counts for `{size}` elements of {describe(x)}", code="repeat")
    return Tensor(jnp.take(array, np.repeat(np.arange(len(counts), dtype=np.int32), counts), along, mode="clip"))


@operator
def pad(
    x: Tensor[E],
    /,
    widths: Sequence[tuple[int, int]],
    *,
    fill: Tensor[E] | Scalar | str | bytes | None = None,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Tensor[E]:
    """Add `(before, after)` elements to each axis: `fill` or zero, or in NumPy's other modes, copies from `x`.

    >>> dsl.pad(dsl.tensor([1, 2, 3]), [(2, 1)], mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    pairs = [read_sizes("pad", "a width", pair) for pair in widths] if isinstance(widths, Sequence) else None
    if pairs is None or len(pairs) != x.ndim or any(len(pair) != 2 for pair in pairs):
        raise ShapeError(
            f"pad needs a pair (before, after) for each of the {x.ndim} axes of {describe(x)}, but got {widths}",
            code="rank",
        )
    countable("pad", [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)])
    if mode == "constant":
        return Tensor(lax.pad(x.array, filler("pad", x, fill), [(before, after, 0) for before, after in pairs]))
    if mode not in ("edge", "reflect", "wrap"):
        raise ValueError(f"pad's modes are 'constant', 'edge', 'reflect' and 'wrap', but got {mode!r}")
    if fill is not None:
        raise ValueError(f"pad does not take `fill` in the mode {mode!r}")
    array = x.array
    for axis, ((before, after), size) in enumerate(zip(pairs, x.shape, strict=True)):
        if surely_equal(before + after, 0) or (size == 0 and before + after == 0):
            continue
        if size == 0:
            raise ShapeError(f"pad has nothing to copy on axis {axis} of {describe(x)}, which is empty", code="empty")
        sources = lax.iota(np.int32, before + size + after) - jnp.asarray(before, np.int32)
        if mode == "reflect":
            period = jnp.asarray(max_size(2 * size - 2, 1), np.int32)
            sources = jnp.minimum(sources % period, -sources % period)
        elif mode == "wrap":
            sources %= jnp.asarray(size, np.int32)
        array = jnp.take(array, sources, axis, mode="clip")
    return Tensor(array)


@operator
def tril(x: Tensor[E], /, k: int = 0) -> Tensor[E]:
    """Zero the elements above diagonal `k` of each matrix in the last two axes. Diagonals count upwards from 0."""
    return Tensor(_triangle(x.array, _diagonal("tril", x, k), is_lower=True))


@operator
def triu(x: Tensor[E], /, k: int = 0) -> Tensor[E]:
    """Zero the elements below diagonal `k` of each matrix in the last two axes. Diagonals count upwards from 0."""
    return Tensor(_triangle(x.array, _diagonal("triu", x, k), is_lower=False))


def tile_axis(x: Tensor[E], axis: Axis, times: int) -> Tensor[E]:
    along = resolve_axis("broadcast", x, axis)
    (times,) = read_sizes("broadcast", "times", [times])
    return tile(x, (times, *[1] * (x.ndim - along - 1)))


def _shifts(name: str, x: Tensor, shift: Any, axis: Axes) -> list[tuple[int, Any]]:
    axes, amounts = resolve_axes(name, x, axis), read_offsets(name, "shift", shift)
    if axis is not None and (is_size(shift) or getattr(shift, "ndim", None) == 0):
        amounts *= len(axes)
    require_one_per_axis(name, "shift", x, amounts, axes)
    return list(zip(axes, amounts, strict=True))


def _diagonal(name: str, x: Tensor, k: int) -> int:
    if x.ndim < 2:
        raise ShapeError(f"{name} needs at least two axes, but x is {describe(x)}", code="rank")
    k = read_int(name, "k", k)
    return clamp(k, -(2**31), 2**31 - 1) if type(k) is int else k


@functools.partial(jax.jit, static_argnames="is_lower")
def _triangle(array: jax.Array, k: Any, is_lower: bool) -> jax.Array:
    rows, columns = (lax.broadcasted_iota(np.int32, array.shape, array.ndim - axis) for axis in (2, 1))
    return lax.select(columns - rows <= k if is_lower else columns - rows >= k, array, jnp.zeros_like(array))
