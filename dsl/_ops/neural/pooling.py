"""Pooling over the spatial axes of `[*batch, *spatial, channels]`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import surely_equal
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.neural.common import flag, widen
from dsl._ops.neural.windows import Padding, PerAxis, Pool, per_axis, slide, spatial_sizes
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, R
from typeclasses import ShapeError


@operator
def max_pool(
    x: Tensor[R], window: Sequence[int], *, stride: PerAxis | None = None, padding: Padding = "valid"
) -> Tensor[R]:
    """The largest element in each window, for each channel.

    `x` is `[*batch, *spatial, channels]`, and `window` has one size for each spatial axis. `stride` defaults
    to the window. `padding` is as for `conv`, is narrower than the window, and never wins.

    >>> max_pool(dsl.tensor([[1], [5], [-2], [-3]]), (2,)).tolist()
    [[5], [-2]]
    """
    return Tensor(_largest(x.array, _read_pool("max_pool", x, window, stride, padding)))


@operator
def avg_pool(
    x: Tensor[F],
    window: Sequence[int],
    *,
    stride: PerAxis | None = None,
    padding: Padding = "valid",
    count_padding: bool = False,
) -> Tensor[F]:
    """The mean of each window, for each channel, with the arguments of `max_pool`.

    Padding is left out of the mean, unless `count_padding` has it count as zeros.
    """
    pool = _read_pool("avg_pool", x, window, stride, padding)
    total = _total(widen(x.array), pool)
    if flag("avg_pool", "count_padding", count_padding) or all(surely_equal(sum(pair), 0) for pair in pool.padding):
        return Tensor((total / math.prod(pool.window)).astype(x.dtype))
    rank = len(pool.window)
    ones = jnp.ones((1,) * (x.ndim - rank - 1) + x.shape[-rank - 1 : -1] + (1,), total.dtype)
    return Tensor((total / _total(ones, pool)).astype(x.dtype))


@lowered_by(choice.max_pool)
def _largest(x: jax.Array, pool: Pool) -> jax.Array:
    return _reduce(x, jnp.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf, jax.lax.max, pool)


@lowered_by(choice.sum_pool)
def _total(x: jax.Array, pool: Pool) -> jax.Array:
    return _reduce(x, 0, jax.lax.add, pool)


def _reduce(x: jax.Array, identity: float, combine: Callable[..., Any], pool: Pool) -> jax.Array:
    batch = x.shape[: -len(pool.window) - 1]
    ones = (1,) * len(batch)
    padding = ((0, 0),) * len(batch) + pool.padding + ((0, 0),)
    start = np.array(identity, x.dtype)
    result = jax.lax.reduce_window(x, start, combine, (*ones, *pool.window, 1), (*ones, *pool.stride, 1), padding)
    # This spells symbolic sizes without the `max(0, ...)` that JAX adds.
    return jax.lax.reshape(result, (*batch, *pool.places, x.shape[-1]))


def _read_pool(name: str, x: Any, window: Any, stride: Any, padding: Any) -> Pool:
    widths = spatial_sizes(name, "window", window)
    strides = widths if stride is None else per_axis(name, "stride", stride, len(widths))
    pairs, places = slide(name, x, widths, strides, padding)
    if not isinstance(padding, str):
        for width, (before, after) in zip(widths, pairs, strict=True):
            if before >= width or after >= width:
                raise ShapeError(
                    f"{name} needs padding narrower than the window of `{width}`, but got ({before}, {after})",
                    "a window that holds only padding has no value",
                    code="window",
                )
    return Pool(widths, strides, pairs, places)
