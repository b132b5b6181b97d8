"""Reductions and running totals."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

import dsl
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl.onnx._lowerings.common import distinct_axes, is_float, widened
from dsl.onnx._table import Int, Ints, lowering

Axes = tuple[int, ...]


def _real(compute: Callable[[Tensor, Axes], Tensor]) -> Callable[[Tensor, Axes], Tensor]:
    """A reduction that is made in a wide float, and then truncated if the input was of integers."""
    return lambda x, axes: compute(widened(x), axes).astype(x.dtype)


def _summed(term: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Axes], Tensor]:
    return lambda x, axes: dsl.sum(term(widened(x) if is_float(x.dtype) else x), axes).astype(x.dtype)


def _is_empty(x: Tensor, axes: Axes) -> bool:
    return any(x.shape[axis] == 0 for axis in axes)


def _filled(x: Tensor, axes: Axes, value: float) -> Tensor:
    """What ONNX gives for a reduction of no elements, where the core raises."""
    return dsl.full([size for axis, size in enumerate(x.shape) if axis not in axes], value, x.dtype)


def limits(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype == np.bool_:
        return False, True
    return (-math.inf, math.inf) if is_float(dtype) else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


def _mean(x: Tensor, axes: Axes) -> Tensor:
    if is_float(x.dtype):
        return _filled(x, axes, math.nan) if _is_empty(x, axes) else dsl.mean(x, axes)
    total = dsl.sum(x.astype(np.dtype(x.dtype.kind + "8")), axes).array
    return Tensor(lax.div(total, jnp.asarray(math.prod(x.shape[axis] for axis in axes), total.dtype))).astype(x.dtype)


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": _summed(dsl.abs),
    "ReduceL2": _real(lambda x, axes: dsl.sqrt(dsl.sum(dsl.square(x), axes))),
    "ReduceLogSum": _real(lambda x, axes: dsl.log(dsl.sum(x, axes))),
    "ReduceLogSumExp": _real(
        lambda x, axes: _filled(x, axes, -math.inf) if _is_empty(x, axes) else dsl.logsumexp(x, axes)
    ),
    "ReduceMax": lambda x, axes: _filled(x, axes, limits(x.dtype)[0]) if _is_empty(x, axes) else dsl.max(x, axes),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: _filled(x, axes, limits(x.dtype)[1]) if _is_empty(x, axes) else dsl.min(x, axes),
    "ReduceProd": lambda x, axes: dsl.prod(x, axes).astype(x.dtype),
    "ReduceSum": lambda x, axes: dsl.sum(x, axes).astype(x.dtype),
    "ReduceSumSquare": _summed(dsl.square),
}


def _reduction(name: str, compute: Callable[[Tensor, Axes], Tensor]) -> None:
    @lowering(name)
    def apply(x: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        axes = None if x.ndim == 0 and axes in ([0], [-1]) else axes  # PyTorch gives a scalar an axis to reduce
        reduced = distinct_axes(name, x, axes or []) or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        result = compute(x, reduced)
        return dsl.expand_dims(result, reduced) if keepdims else result


def _search(name: str, core: Callable[..., Tensor]) -> None:
    @lowering(name)
    def apply(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        found = core(dsl.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return (x.shape[axis] - 1 - found if select_last_index else found).astype(dsl.i64)


def _running(name: str, core: Callable[..., Tensor]) -> None:
    @lowering(name)
    def apply(x: Tensor, axis: Int, *, exclusive: int, reverse: int) -> Tensor:
        axis = position(name, x, axis)
        totals = core(dsl.flip(x, axis) if reverse else x, axis, include_initial=bool(exclusive)).astype(x.dtype)
        totals = totals[(*[slice(None)] * axis, slice(x.shape[axis]))]
        return dsl.flip(totals, axis) if reverse else totals


for _name, _compute in _REDUCTIONS.items():
    _reduction(_name, _compute)
_search("ArgMax", dsl.argmax)
_search("ArgMin", dsl.argmin)
_running("CumSum", dsl.cumulative_sum)
_running("CumProd", dsl.cumulative_prod)


@lowering("LogCumSumExp")
def running_logsumexp(x: Tensor, *, axis: int) -> Tensor:
    return Tensor(lax.cumlogsumexp(widened(x).array, position("LogCumSumExp", x, axis))).astype(x.dtype)
