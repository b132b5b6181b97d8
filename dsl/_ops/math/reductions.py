"""Statistics, extremes and counts along axes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dsl._ops.axes import require_elements, resolve_axes, resolve_axis
from dsl._ops.declare import operator
from dsl._ops.halves import is_half, measure_rescaled, widen_half
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, Axis, F, Ordered, X
from typeclasses import Numeric, bool_, i32


@operator
def mean(x: Tensor[X], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[X]:
    """The arithmetic mean along `axis`, or of all elements. That of no elements is NaN."""
    return Tensor(_mean(x.array, resolve_axes("mean", x, axis), keepdims))


@operator
def var(x: Tensor[F], /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Tensor[F]:
    """The variance along `axis`: the squared deviations, summed and divided by their count less `correction`."""
    return Tensor(jnp.var(x.array, resolve_axes("var", x, axis), correction=correction, keepdims=keepdims))


@operator
def std(x: Tensor[F], /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Tensor[F]:
    """The standard deviation along `axis`: the square root of `var`."""
    return Tensor(_std(x.array, resolve_axes("std", x, axis), keepdims, correction))


@operator
def logsumexp(x: Tensor[F], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[F]:
    """`log(sum(exp(x), axis))`, without overflow."""
    return Tensor(_logsumexp(x.array, resolve_axes("logsumexp", x, axis), keepdims))


@operator
def max(x: Tensor[Ordered], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[Ordered]:
    """The largest element along `axis`, or of all. NaN wins, and an empty axis is an error."""
    return Tensor(_max(x.array, require_elements("max", x, resolve_axes("max", x, axis)), keepdims))


@operator
def min(x: Tensor[Ordered], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[Ordered]:
    """The smallest element along `axis`, or of all. NaN wins, and an empty axis is an error."""
    return Tensor(_min(x.array, require_elements("min", x, resolve_axes("min", x, axis)), keepdims))


@operator
def argmax(x: Tensor[Ordered], /, axis: Axis | None = None, *, keepdims: bool = False) -> Tensor[i32]:
    """The index of the first largest element along `axis`, or in row-major order among all.

    >>> dsl.argmax(dsl.tensor([3, 9, 9]))
    i32[] 1
    """
    return Tensor(_index_of(lax.argmax, x.array, _searched_axis("argmax", x, axis), keepdims))


@operator
def argmin(x: Tensor[Ordered], /, axis: Axis | None = None, *, keepdims: bool = False) -> Tensor[i32]:
    """The index of the first smallest element along `axis`, or in row-major order among all."""
    return Tensor(_index_of(lax.argmin, x.array, _searched_axis("argmin", x, axis), keepdims))


@operator
def all(x: Tensor[Numeric | bool_], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[bool_]:
    """Whether every element along `axis` is true, or not zero."""
    return Tensor(_all(x.array, resolve_axes("all", x, axis), keepdims))


@operator
def any(x: Tensor[Numeric | bool_], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[bool_]:
    """Whether some element along `axis` is true, or not zero."""
    return Tensor(_any(x.array, resolve_axes("any", x, axis), keepdims))


@operator
def count_nonzero(x: Tensor[Numeric | bool_], /, axis: Axes = None, *, keepdims: bool = False) -> Tensor[i32]:
    """How many elements along `axis` are true, or not zero."""
    return Tensor(_count(x.array, resolve_axes("count_nonzero", x, axis), keepdims))


def _searched_axis(name: str, x: Tensor, axis: Axis | None) -> int | None:
    position = None if axis is None else resolve_axis(name, x, axis)
    require_elements(name, x, tuple(range(x.ndim)) if position is None else (position,))
    return position


def _reducer(
    reduce: Callable[..., jax.Array], **options: object
) -> Callable[[jax.Array, tuple[int, ...], bool], jax.Array]:
    """A reduction with its options compiled in, so that a call skips JAX's handling of arguments."""

    def kernel(array: jax.Array, axes: tuple[int, ...], keepdims: bool) -> jax.Array:
        return reduce(array, axis=axes, keepdims=keepdims, **options)

    return jax.jit(kernel, static_argnums=(1, 2), inline=True)


_mean = _reducer(jnp.mean)
_max = _reducer(jnp.max)
_min = _reducer(jnp.min)
_all = _reducer(jnp.all)
_any = _reducer(jnp.any)
_count = _reducer(lambda array, **options: jnp.sum(array.astype(bool), dtype=jnp.int32, **options))


@_reducer
def _logsumexp(array: jax.Array, **options: Any) -> jax.Array:
    return jax.nn.logsumexp(widen_half(array), **options).astype(array.dtype)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _std(array: jax.Array, axes: tuple[int, ...], keepdims: bool, correction: float) -> jax.Array:
    if is_half(array.dtype):  # JAX would round the variance to 16 bits before it takes the root
        return measure_rescaled(functools.partial(jnp.std, correction=correction), array, axes, keepdims)
    return jnp.std(array, axes, correction=correction, keepdims=keepdims)


@functools.partial(jax.jit, static_argnums=(0, 2, 3), inline=True)
def _index_of(search: Callable[..., jax.Array], array: jax.Array, axis: int | None, keepdims: bool) -> jax.Array:
    index = search(array.ravel(), 0, jnp.int32) if axis is None else search(array, axis, jnp.int32)
    return jnp.expand_dims(index, tuple(range(array.ndim)) if axis is None else axis) if keepdims else index
