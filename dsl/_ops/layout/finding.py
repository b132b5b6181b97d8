"""Operators whose results have a size that depends on the values, so that they cannot be traced."""

from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe
from dsl._ops import host
from dsl._ops.declare import operator
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Countable, V
from typeclasses import ShapeError, i32


class UniqueAll(NamedTuple, Generic[V]):
    values: Tensor[V]
    indices: Tensor[i32]
    inverse_indices: Tensor[i32]
    counts: Tensor[i32]


class UniqueCounts(NamedTuple, Generic[V]):
    values: Tensor[V]
    counts: Tensor[i32]


class UniqueInverse(NamedTuple, Generic[V]):
    values: Tensor[V]
    inverse_indices: Tensor[i32]


@operator
def nonzero(x: Tensor[Countable], /) -> tuple[Tensor[i32], ...]:
    """For each axis, the positions of the elements that are true or not zero, in row-major order.

    >>> [positions.tolist() for positions in dsl.nonzero(dsl.tensor([[0, 7], [8, 0]]))]
    [[0, 1], [1, 0]]
    """
    if not x.ndim:
        raise ShapeError(f"nonzero needs an axis, but x is {describe(x)}", "add one with `x[None]`", code="rank")
    values = _read("nonzero", x, "keep the mask, and use `dsl.where` or `dsl.count_nonzero`")
    return tuple(map(_positions, np.nonzero(values != 0)))


@operator
def unique_values(x: Tensor[V], /) -> Tensor[V]:
    """The distinct elements, ascending. Each NaN is distinct, and the two zeros are one."""
    return _unique("unique_values", x).values


@operator
def unique_counts(x: Tensor[V], /) -> UniqueCounts[V]:
    """The `values` of `unique_values`, and the `counts` of each.

    >>> values, counts = dsl.unique_counts(dsl.tensor([5, 2, 5]))
    >>> values.tolist(), counts.tolist()
    ([2, 5], [1, 2])
    """
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


@operator
def unique_inverse(x: Tensor[V], /) -> UniqueInverse[V]:
    """The `values` of `unique_values`, and the `inverse_indices` for which `values[inverse_indices]` is `x`."""
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


@operator
def unique_all(x: Tensor[V], /) -> UniqueAll[V]:
    """The distinct `values`, the row-major `indices` at which each first occurs, `inverse_indices` and `counts`."""
    return _unique("unique_all", x)


def _read(name: str, x: Tensor, alternative: str) -> np.ndarray[Any, Any]:
    try:
        values: np.ndarray[Any, Any] = host.values(name, x)
    except host.NeedsValues:
        raise host.SizedByValues(
            f"{name} cannot be traced: the size of its result depends on the values of {describe(x)}\n"
            f"  = call it outside the traced function, or {alternative}"
        ) from None
    return values.astype(np.float32) if x.dtype == jnp.bfloat16 else values  # NumPy misplaces the NaNs of bf16


def _unique(name: str, x: Tensor[V]) -> UniqueAll[V]:
    values = _read(name, x, "count a known range of integers with `dsl.segment_sum`")
    _, first, inverse, counts = np.unique(values.ravel(), True, True, True, equal_nan=False)
    indices = _positions(first)
    # Read from `x` itself, so that a gradient passes.
    distinct = jnp.take(x.array.ravel(), indices.array, mode="clip")
    return UniqueAll(Tensor(distinct), indices, _positions(inverse.reshape(x.shape)), _positions(counts))


def _positions(found: np.ndarray[Any, Any]) -> Tensor[i32]:
    if found.max(initial=0) > np.iinfo(np.int32).max:
        raise ShapeError(f"the position or count {found.max()} does not fit i32", code="size")
    return Tensor(jax.device_put(found.astype(np.int32)))
