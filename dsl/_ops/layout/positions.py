"""Tensors of positions: checked when their values are known, and kept from wrapping round when they are not."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.precision import exactly
from dsl._core.sizes import describe
from dsl._ops.tensor import Tensor

_I32 = np.iinfo(np.int32)


def is_known(positions: Any) -> bool:
    return not isinstance(positions, jax.core.Tracer)


def require_in_range(name: str, index: int, x: Any, axis: int) -> None:
    size = x.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"{name} got index {index} for axis {axis} of {describe(x)}, whose size is `{size}`")


def read_positions(name: str, positions: Any, x: Any, axis: int) -> Any:
    """An integer array of positions on an axis of `x`, in a signed type in which JAX can index with it."""
    size = x.shape[axis]
    if not is_known(positions):
        return signed(name, positions, size)
    known = np.asarray(positions)
    if known.size:
        require_in_range(name, int(known.max()), x, axis)
        require_in_range(name, int(known.min()), x, axis)
    return positions if positions.dtype == np.int32 else known.astype(position_dtype(size))


def position_dtype(size: int) -> np.dtype[Any]:
    return np.dtype(np.int64 if type(size) is int and size > _I32.max else np.int32)


def signed(name: str, positions: Any, size: int) -> Any:
    """Positions in the signed type for an axis. Those too large for it stay too large for the axis."""
    dtype = position_dtype(size)
    if positions.dtype == dtype:
        return positions

    def convert() -> Any:
        have, want = jnp.iinfo(positions.dtype), jnp.iinfo(dtype)
        if have.max <= want.max:
            return jnp.asarray(positions).astype(dtype)
        low, high = (np.array(limit, positions.dtype) for limit in (max(have.min, want.min), want.max))
        return lax.clamp(low, positions, high).astype(dtype)

    return exactly(name, convert, positions, [positions.dtype])


def shifted(array: Any, offset: Any, axis: int, fill: Any) -> Any:
    """`result[i] = array[i + offset]` along an axis, and `fill` where there is no such element."""
    size = array.shape[axis]
    if size == 0:
        return array
    limit = jnp.asarray(size, offset.dtype)
    sources = lax.iota(offset.dtype, size) + jnp.clip(offset, -limit, limit)
    inside = lax.broadcast_in_dim((sources >= 0) & (sources < limit), array.shape, (axis,))
    return lax.select(inside, jnp.take(array, sources, axis, mode="clip"), jnp.broadcast_to(fill, array.shape))


def array_of(value: Any) -> Any:
    return value.array if isinstance(value, Tensor) else value
