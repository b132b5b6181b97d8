"""Sorting and searching."""

import functools
import math
from typing import Generic, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from dsl._core.sizes import describe, is_size, is_symbolic
from dsl._ops.axes import resolve_axis
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.kernels.sorting import Order, Top
from dsl._ops.operands import operand_list, scalar
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, E, Ordered, R, Scalar
from typeclasses import Integral, ShapeError, bool_, i32

_MOST_COMPARED = 64
"""For more candidates than this, `isin` sorts them."""


class TopK(NamedTuple, Generic[R]):
    values: Tensor[R]
    indices: Tensor[i32]


@operator
def sort(x: Tensor[Ordered], /, axis: Axis = -1, *, descending: bool = False, stable: bool = True) -> Tensor[Ordered]:
    """Put the elements along `axis` in order. NaN counts as the largest."""
    return Tensor(_sort(x.array, Order(resolve_axis("sort", x, axis), bool(descending), bool(stable))))


@operator
def argsort(x: Tensor[Ordered], /, axis: Axis = -1, *, descending: bool = False, stable: bool = True) -> Tensor[i32]:
    """The indices that sort `x` along `axis`. With `stable`, equal elements keep their order in either direction."""
    return Tensor(_argsort(x.array, Order(resolve_axis("argsort", x, axis), bool(descending), bool(stable))))


@lowered_by(choice.sort)
def _sort(array: jax.Array, order: Order) -> jax.Array:
    return jnp.sort(array, **order._asdict())


@lowered_by(choice.argsort)
def _argsort(array: jax.Array, order: Order) -> jax.Array:
    return jnp.argsort(array, **order._asdict(), dtype=jnp.int32)


@operator
def top_k(x: Tensor[R], /, k: int, axis: Axis = -1) -> TopK[R]:
    """The `k` largest `values` along `axis`, largest first, and their `indices`. Of equal ones, the first wins.

    NaN counts as the largest, as in `sort` and `argmax`.

    >>> values, indices = dsl.top_k(dsl.tensor([3, 9, 1, 7]), 2)
    >>> values.tolist(), indices.tolist()
    ([9, 7], [1, 3])
    """
    return extremes(x, k, axis, largest=True)


def extremes(x: Tensor[R], k: int, axis: Axis, largest: bool) -> TopK[R]:
    """The first `k` elements of a stable sort, descending if `largest`."""
    position = resolve_axis("top_k", x, axis)
    size = x.shape[position]
    if not is_size(k):
        raise TypeError(f"top_k needs an int for k, but got {describe(k)}")
    if k < 0 or k > size:
        raise ShapeError(
            f"top_k cannot take `{k}` of the `{size}` elements along axis {position} of {describe(x)}",
            f"k must be from 0 to `{size}`",
            code="size",
        )
    if is_symbolic(k) or is_symbolic(size):  # which `lax.top_k` cannot trace
        order = jnp.argsort(x.array, position, descending=largest, dtype=jnp.int32)
        indices = lax.slice_in_dim(order, 0, k, axis=position)
        values = jnp.take_along_axis(x.array, indices, position)
    else:
        values, indices = _extremes(x.array, int(k), position, largest)
    return TopK(Tensor(values), Tensor(indices))


@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def _extremes(array: jax.Array, k: int, axis: int, largest: bool) -> tuple[jax.Array, jax.Array]:
    if array.dtype.kind in "iu":
        keys = array if largest else ~array  # `~` reverses without overflow
    else:  # `lax.top_k` orders floats by their bits, so the sign of a NaN or of a zero would count
        keys = lax.stop_gradient(array if largest else -array)
        keys = jnp.where(jnp.isnan(keys), math.copysign(math.nan, 1 if largest else -1), jnp.where(keys == 0, 0, keys))
    indices = _top_indices(keys, Top(k, axis))
    return jnp.take_along_axis(array, indices, axis, mode="promise_in_bounds", wrap_negative_indices=False), indices


@lowered_by(choice.top_k)
def _top_indices(keys: jax.Array, top: Top) -> jax.Array:
    return lax.top_k(keys, top.k, axis=top.axis)[1]


@operator
def searchsorted(
    x1: Tensor[R],
    x2: Tensor[R] | Scalar,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor[Integral] | None = None,
) -> Tensor[i32]:
    """Where each element of `x2` would go in the sorted vector `x1`: to the left or right of any equal ones.

    If `x1` is not sorted, pass its `argsort` as `sorter`.

    >>> dsl.searchsorted(dsl.tensor([10, 20, 30]), dsl.tensor([5, 20, 35])).tolist()
    [0, 1, 3]
    """
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted searches a vector, but x1 is {describe(x1)}", code="rank")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted needs side to be 'left' or 'right', but got {side!r}")
    if sorter is not None:
        if sorter.ndim != 1 or sorter.shape[0] != x1.shape[0]:
            summary = (
                f"searchsorted needs an index for each element of {describe(x1)}, but sorter is {describe(sorter)}"
            )
            raise ShapeError(summary, code="size")
        x1 = x1[sorter]
    sought = x2.array if isinstance(x2, Tensor) else scalar("searchsorted", x2, x1.dtype)
    if is_symbolic(x1.shape[0]):  # bisection needs to know its number of steps
        return Tensor(_count_before(x1.array, sought, side))
    return Tensor(jnp.searchsorted(x1.array, sought, side))


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _count_before(ordered: jax.Array, sought: jax.Array, side: str) -> jax.Array:
    sought = sought[..., None]
    if side == "left":
        before = (ordered < sought) | (jnp.isnan(sought) & ~jnp.isnan(ordered))
    else:
        before = (ordered <= sought) | jnp.isnan(sought)
    return jnp.sum(before, -1, jnp.int32)


@operator
def isin(
    x1: Tensor[E] | Scalar | str | bytes, x2: Tensor[E] | Scalar | str | bytes, /, *, invert: bool = False
) -> Tensor[bool_]:
    """Whether each element of `x1` equals some element of `x2`, or with `invert`, none. It has the shape of `x1`.

    >>> dsl.isin(dsl.tensor([1, 2, 3]), dsl.tensor([3, 1])).tolist()
    [True, False, True]
    """
    if isinstance(x1, Tensor) and isinstance(x2, Tensor):
        sought, candidates = x1.array, x2.array
    else:
        sought, candidates = operand_list("isin", x1, x2)
    found = _is_among(sought, candidates)
    return Tensor(~found if invert else found)


@functools.partial(jax.jit, inline=True)
def _is_among(sought: jax.Array, candidates: jax.Array) -> jax.Array:
    if any(map(is_symbolic, candidates.shape)) or candidates.size <= _MOST_COMPARED or candidates.dtype.kind == "c":
        spread = lax.broadcast_in_dim(sought, (*sought.shape, *candidates.shape), range(sought.ndim))
        return (spread == jnp.broadcast_to(candidates, spread.shape)).any(tuple(range(sought.ndim, spread.ndim)))
    ordered = jnp.sort(candidates.ravel())
    return jnp.take(ordered, jnp.searchsorted(ordered, sought), mode="clip") == sought
