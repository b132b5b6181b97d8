"""Sorting by integers. XLA's CPU sort is several times faster on one array of those."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.kernels.blocks import all_of
from dsl._ops.kernels.primitive import Lowering, Wanted, on_cpu

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Order(NamedTuple):
    axis: int
    descending: bool
    stable: bool


class Top(NamedTuple):
    k: int
    axis: int


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """From the bits of floats to integers in the same order, and back."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


def _ranks(x: jax.Array) -> jax.Array:
    """Integers that compare as `sort` compares the elements: zeros are equal, and so are NaNs, which come last."""
    if x.dtype.kind in "iub":
        return x
    ranks = jnp.where(x == 0, 0, _flip_negatives(_bits(x)))
    return jnp.where(x != x, jnp.iinfo(ranks.dtype).max, ranks)


def _positions_by(ranks: jax.Array, axis: int) -> jax.Array:
    if ranks.dtype.itemsize == 8:
        return jnp.argsort(ranks, axis, dtype=np.int32)
    with jax.enable_x64(True):  # each rank carries its position in its low bits
        packed = ranks.astype(np.int64) * 2**31 + lax.broadcasted_iota(np.int64, ranks.shape, axis)
        return (lax.sort(packed, axis) & (2**31 - 1)).astype(np.int32)


def _argsort(x: jax.Array, order: Order) -> jax.Array:
    return _positions_by(~_ranks(x) if order.descending else _ranks(x), order.axis)


def _directed(ascending: jax.Array, order: Order) -> jax.Array:
    return lax.rev(ascending, [order.axis]) if order.descending else ascending


def _sort_with_positions(x: jax.Array, order: Order) -> tuple[jax.Array, jax.Array]:
    positions = _directed(_positions_by(_ranks(x), order.axis), order)
    return jnp.take_along_axis(x, positions, order.axis, **_IN_BOUNDS), positions


def _sort(x: jax.Array, order: Order) -> Any:
    def by_bits() -> jax.Array:
        return _directed(lax.bitcast_convert_type(_flip_negatives(lax.sort(ranks, order.axis)), x.dtype), order)

    # An element can be read back from its rank, unless it is a NaN or a zero with a sign.
    ranks = _ranks(x)
    return lax.cond(all_of(_flip_negatives(ranks) == _bits(x)), by_bits, lambda: _sort_with_positions(x, order)[0])


def _unsort(_: Wanted, x: jax.Array, positions: jax.Array, cotangent: jax.Array, order: Order) -> Any:
    place = list(jnp.indices(x.shape, np.int32, sparse=True))
    place[order.axis] = positions
    return (jnp.zeros_like(x).at[tuple(place)].set(cotangent, unique_indices=True, **_IN_BOUNDS),)


def _top_by_sorting(keys: jax.Array, top: Top) -> jax.Array:
    return lax.slice_in_dim(_positions_by(~_total_ranks(keys), top.axis), 0, top.k, axis=top.axis)


def _top_as_f32(keys: jax.Array, top: Top) -> jax.Array:
    """XLA selects without sorting only in f32, which it orders by its bits. So any 32 bits can stand in."""
    ranks = _total_ranks(keys)
    ranks = _bits(ranks ^ np.uint32(2**31)) if ranks.dtype == np.uint32 else ranks.astype(np.int32)
    return lax.top_k(lax.bitcast_convert_type(_flip_negatives(ranks), np.float32), top.k, axis=top.axis)[1]


def _total_ranks(keys: jax.Array) -> jax.Array:
    """Integers in the order that `lax.top_k` has."""
    return keys if keys.dtype.kind in "iu" else _flip_negatives(_bits(keys))


SORT = Lowering(on_cpu, _sort, _unsort, _sort_with_positions)
ARGSORT = Lowering(on_cpu, _argsort)
TOP_BY_SORTING = Lowering(on_cpu, _top_by_sorting)
TOP_AS_F32 = Lowering(on_cpu, _top_as_f32)
