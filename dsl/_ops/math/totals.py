"""Sums and products of elements, whole or running. They widen narrow integers, as JAX and NumPy do."""

import functools
from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe
from dsl._ops.axes import resolve_axes, resolve_axis
from dsl._ops.declare import operator, repair
from dsl._ops.halves import widen_half
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, Axis, N, NumpyDType, Wide
from typeclasses import DTypeError, Numeric, ShapeError, bool_, i8, i16, i32, u8, u16, u32
from typeclasses._elements import dtype_name, element_of

_Running = Callable[[jax.Array, int], jax.Array]
_WIDER = {i8.dtype: i32.dtype, i16.dtype: i32.dtype, u8.dtype: u32.dtype, u16.dtype: u32.dtype}


@overload
def sum(x: Tensor[Wide], /, axis: Axes = None, *, dtype: None = None, keepdims: bool = False) -> Tensor[Wide]: ...
@overload
def sum(x: Tensor[Numeric], /, axis: Axes = None, *, dtype: type[N], keepdims: bool = False) -> Tensor[N]: ...
@overload
def sum(
    x: Tensor[Numeric], /, axis: Axes = None, *, dtype: NumpyDType | None = None, keepdims: bool = False
) -> Tensor[Any]: ...
@operator
@repair(bool_, "to count the true elements, use `dsl.count_nonzero`")
def sum(
    x: Tensor[Numeric], /, axis: Axes = None, *, dtype: type[N] | NumpyDType | None = None, keepdims: bool = False
) -> Tensor[Any]:
    """Add up the elements along `axis`, or all of them. Integers of 8 and 16 bits give i32, or u32 if unsigned.

    With `dtype`, the elements are converted to it first, and the result has it.

    >>> dsl.sum(dsl.tensor([[1, 2, 3], [4, 5, 6]]), "row [column]").tolist()
    [6, 15]
    >>> dsl.sum(dsl.tensor([200, 200], dsl.u8))
    u32[] 400
    """
    return Tensor(_sum(x.array, total_dtype("sum", x, dtype), resolve_axes("sum", x, axis), keepdims))


@overload
def prod(x: Tensor[Wide], /, axis: Axes = None, *, dtype: None = None, keepdims: bool = False) -> Tensor[Wide]: ...
@overload
def prod(x: Tensor[Numeric], /, axis: Axes = None, *, dtype: type[N], keepdims: bool = False) -> Tensor[N]: ...
@overload
def prod(
    x: Tensor[Numeric], /, axis: Axes = None, *, dtype: NumpyDType | None = None, keepdims: bool = False
) -> Tensor[Any]: ...
@operator
@repair(bool_, "to ask whether every element is true, use `dsl.all`")
def prod(
    x: Tensor[Numeric], /, axis: Axes = None, *, dtype: type[N] | NumpyDType | None = None, keepdims: bool = False
) -> Tensor[Any]:
    """Multiply the elements along `axis`, or all of them. The result's dtype is that of `sum`."""
    return Tensor(_prod(x.array, total_dtype("prod", x, dtype), resolve_axes("prod", x, axis), keepdims))


@overload
def cumulative_sum(
    x: Tensor[Wide], /, axis: Axis | None = None, *, dtype: None = None, include_initial: bool = False
) -> Tensor[Wide]: ...
@overload
def cumulative_sum(
    x: Tensor[Numeric], /, axis: Axis | None = None, *, dtype: type[N], include_initial: bool = False
) -> Tensor[N]: ...
@overload
def cumulative_sum(
    x: Tensor[Numeric], /, axis: Axis | None = None, *, dtype: NumpyDType | None = None, include_initial: bool = False
) -> Tensor[Any]: ...
@operator
def cumulative_sum(
    x: Tensor[Numeric],
    /,
    axis: Axis | None = None,
    *,
    dtype: type[N] | NumpyDType | None = None,
    include_initial: bool = False,
) -> Tensor[Any]:
    """The running `sum` along `axis`, which a vector can leave out. `include_initial` puts a zero in front.

    >>> dsl.cumulative_sum(dsl.tensor([1, 2, 3]), include_initial=True).tolist()
    [0, 1, 3, 6]
    """
    return _running("cumulative_sum", _running_sum, 0, x, axis, dtype, include_initial)


@overload
def cumulative_prod(
    x: Tensor[Wide], /, axis: Axis | None = None, *, dtype: None = None, include_initial: bool = False
) -> Tensor[Wide]: ...
@overload
def cumulative_prod(
    x: Tensor[Numeric], /, axis: Axis | None = None, *, dtype: type[N], include_initial: bool = False
) -> Tensor[N]: ...
@overload
def cumulative_prod(
    x: Tensor[Numeric], /, axis: Axis | None = None, *, dtype: NumpyDType | None = None, include_initial: bool = False
) -> Tensor[Any]: ...
@operator
def cumulative_prod(
    x: Tensor[Numeric],
    /,
    axis: Axis | None = None,
    *,
    dtype: type[N] | NumpyDType | None = None,
    include_initial: bool = False,
) -> Tensor[Any]:
    """The running `prod` along `axis`, which a vector can leave out. `include_initial` puts a one in front."""
    return _running("cumulative_prod", jax.lax.cumprod, 1, x, axis, dtype, include_initial)


def total_dtype(name: str, x: Tensor, dtype: Any) -> np.dtype[Any]:
    """The dtype of a sum or a product of the elements of `x`, given the caller's `dtype=`."""
    given = x.array.dtype
    if dtype is None:
        return _WIDER.get(given, given)
    wanted = element_of(dtype).dtype
    if given.kind == "c" and wanted.kind != "c":
        raise DTypeError(
            f"{name} cannot convert {describe(x)} to {dtype_name(wanted)}",
            "it would lose the imaginary part: take `dsl.real(x)` or `abs(x)` first",
            code="dtype-set",
        )
    return wanted


def _running(
    name: str, accumulate: _Running, initial: int, x: Tensor, axis: Axis | None, dtype: Any, include_initial: bool
) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"{name} needs an axis unless x is a vector, and it is {describe(x)}", code="axis")
    position = 0 if axis is None else resolve_axis(name, x, axis)
    return Tensor(
        _scan(accumulate, x.array, total_dtype(name, x, dtype), position, initial if include_initial else None)
    )


def _reducer(reduce: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def kernel(array: jax.Array, dtype: np.dtype[Any], axes: tuple[int, ...], keepdims: bool) -> jax.Array:
        # Given a `dtype=`, JAX would not accumulate 16-bit floats in 32 bits.
        return reduce(array.astype(dtype), axes, keepdims=keepdims, promote_integers=False)

    return jax.jit(kernel, static_argnums=(1, 2, 3), inline=True)


_sum = _reducer(jnp.sum)
_prod = _reducer(jnp.prod)
_running_sum = lowered_by(choice.running_sum)(jax.lax.cumsum)


@functools.partial(jax.jit, static_argnums=(0, 2, 3, 4), inline=True)
def _scan(accumulate: _Running, array: jax.Array, dtype: np.dtype[Any], axis: int, initial: int | None) -> jax.Array:
    result = accumulate(widen_half(array.astype(dtype)), axis).astype(dtype)
    if initial is None:
        return result
    first = jnp.full((*array.shape[:axis], 1, *array.shape[axis + 1 :]), initial, dtype)
    return jax.lax.concatenate([first, result], axis)
