"""Tensors of positions: checked at once if their values are known, and else as the compiled program runs."""

from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.guards import Demand, Role, guard
from dsl._core.precision import exactly
from dsl._core.proof import state
from dsl._core.sizes import describe
from dsl._ops.tensor import Tensor

Mode: TypeAlias = Literal["clip", "fill", "drop"] | None

_I32 = np.iinfo(np.int32)
_REPAIR = 'if this is meant, pass `mode="clip"`, `"fill"` or `"drop"` to `take`, `scatter` or `set`'


def is_known(positions: Any) -> bool:
    return not isinstance(positions, jax.core.Tracer)


def read_mode(name: str, mode: Any) -> Mode:
    if mode is not None and (not isinstance(mode, str) or mode not in ("clip", "fill", "drop")):
        raise ValueError(f'{name} takes the mode "clip", "fill" or "drop", but got {mode!r}')
    return mode  # type: ignore[return-value]


def guarded(positions: Any, low: int, end: int, before: str, after: str, mode: Mode) -> Any:
    """Positions that have to be in `low <= i < end`, unless a mode says what happens to the others."""
    if isinstance(positions, np.ndarray) and positions.dtype.itemsize == 8:  # JAX would wrap them round
        positions = positions.clip(max(_I32.min, np.iinfo(positions.dtype).min), _I32.max).astype(np.int32)
    if is_known(positions):
        return positions
    return guard(positions, low, end, Demand(Role.MEANT if mode else Role.INDEX, before, f"{after}\n  = {_REPAIR}"))


def clipped(positions: Any, low: int, end: int) -> Any:
    return lax.clamp(jnp.asarray(low, positions.dtype), positions, jnp.asarray(end - 1, positions.dtype))


def require_in_range(name: str, index: int, x: Any, axis: int) -> None:
    size = x.shape[axis]
    if not -size <= index < size:
        raise IndexError(f"{name} got index {index} for axis {axis} of {describe(x)}, whose size is `{size}`")


def read_positions(name: str, positions: Any, x: Any, axis: int, mode: Mode = None) -> Any:
    """An integer array of positions on an axis of `x`, in a signed type in which JAX can index with it."""
    size = x.shape[axis]
    if mode or not is_known(positions):
        where = f" for axis {axis} of {describe(x)}, whose size is `{size}`"
        if state.checking and not mode and size == 0 and positions.size != 0:  # no values would do
            raise IndexError(f"{name} got an index{where}")
        positions = guarded(positions, -size, size, f"{name} got index ", where, mode)
        return clipped(signed(name, positions, size), -size, size) if mode == "clip" else signed(name, positions, size)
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
