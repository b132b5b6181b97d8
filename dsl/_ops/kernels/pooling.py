"""Pools of `[*batch *spatial channels]` from strided slices, and their gradients with no scatter."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.kernels.primitive import Lowering, Wanted, on_cpu
from dsl._ops.neural.windows import Pool


def _views(x: jax.Array, fill: float, pool: Pool) -> Iterator[jax.Array]:
    """For each position in the window, in row-major order, the element that it sees at each place."""
    padded = _pad(x, fill, pool.padding)
    for start in np.ndindex(pool.window):
        parts = zip(start, pool.places, pool.stride, strict=True)
        yield _slice(padded, [(first, first + (count - 1) * step + 1, step) for first, count, step in parts])


def _pad(x: jax.Array, fill: float, pairs: Any) -> jax.Array:
    widths = [(0, 0)] * (x.ndim - len(pairs) - 1) + [*pairs, (0, 0)]
    return lax.pad(x, np.array(fill, x.dtype), [(before, after, 0) for before, after in widths])


def _slice(x: jax.Array, spans: Any) -> jax.Array:
    spans = [*((0, size, 1) for size in x.shape[: -len(spans) - 1]), *spans, (0, x.shape[-1], 1)]
    return lax.slice(x, *zip(*spans, strict=True))


def _largest(x: jax.Array, pool: Pool) -> jax.Array:
    return functools.reduce(lax.max, _views(x, -math.inf, pool))


def _largest_and_winners(x: jax.Array, pool: Pool) -> tuple[jax.Array, jax.Array]:
    """The winner is chosen as in XLA's gradient: of equal elements the first, and a NaN gives way to what follows."""
    best, *others = _views(x, -math.inf, pool)
    winners = jnp.zeros(best.shape, np.int32)
    for position, view in enumerate(others, 1):
        stays = best >= view
        best, winners = lax.select(stays, best, view), jnp.where(stays, winners, np.int32(position))
    return _largest(x, pool), winners


def _spread(x: jax.Array, pool: Pool, share: Callable[..., jax.Array], *by_place: jax.Array) -> jax.Array:
    """The gradient of `x`: for each element, the sum of `share(position, *by_place)` over the windows that hold it.

    A spatial axis is split into steps of the stride and offsets within a step. An element lies in the window that
    starts at its own step, and in those of a few steps before.
    """
    rank, first = len(pool.window), x.ndim - len(pool.window) - 1
    reaches = [-(-width // step) for width, step in zip(pool.window, pool.stride, strict=True)]
    ends = [before + size for (before, _), size in zip(pool.padding, x.shape[first:-1], strict=True)]
    steps = [-(-end // step) for end, step in zip(ends, pool.stride, strict=True)]
    pairs = [(reach - 1, count - places) for reach, count, places in zip(reaches, steps, pool.places, strict=True)]
    padded = [_pad(array, 0, pairs) for array in by_place]
    shape = (*x.shape[:first], *itertools.chain(*zip(steps, pool.stride, strict=True)), x.shape[-1])
    offset_axes = range(first + 1, first + 2 * rank, 2)
    total = jnp.zeros(shape, by_place[0].dtype)
    for backs in np.ndindex(*reaches):
        position, is_inside = jnp.zeros(shape, np.int32), jnp.ones(shape, bool)
        for axis, back, width, step in zip(offset_axes, backs, pool.window, pool.stride, strict=True):
            offset = lax.broadcasted_iota(np.int32, shape, axis) + back * step
            position, is_inside = position * width + offset, is_inside & (offset < width)
        spans = [(r - 1 - back, r - 1 - back + count, 1) for r, back, count in zip(reaches, backs, steps, strict=True)]
        views = [jnp.broadcast_to(lax.expand_dims(_slice(array, spans), offset_axes), shape) for array in padded]
        total += jnp.where(is_inside, share(position, *views), 0)
    whole = total.reshape(*x.shape[:first], *map(math.prod, zip(steps, pool.stride, strict=True)), x.shape[-1])
    return _slice(whole, [(before, end, 1) for (before, _), end in zip(pool.padding, ends, strict=True)])


def _to_winners(_: Wanted, x: jax.Array, winners: jax.Array, cotangent: jax.Array, pool: Pool) -> Any:
    return (_spread(x, pool, lambda at, slope, winner: jnp.where(at == winner, slope, 0), cotangent, winners),)


def _total(x: jax.Array, pool: Pool) -> jax.Array:
    return functools.reduce(lax.add, _views(x, 0, pool))


def _to_all(_: Wanted, x: jax.Array, cotangent: jax.Array, pool: Pool) -> Any:
    return (_spread(x, pool, lambda _, slope: slope, cotangent),)


MAXIMUM_OF_SLICES = Lowering(on_cpu, _largest, _to_winners, _largest_and_winners)
SUM_OF_SLICES = Lowering(on_cpu, _total, _to_all)
