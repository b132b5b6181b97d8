"""The sizes and shapes that layout operators are given, and the conditions that they share."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dsl._compat.symbolic import active_path
from dsl._core.sizes import describe, is_size, is_symbolic, max_size, min_size, show_shape, surely_equal
from dsl._ops import host
from dsl._ops.operands import scalar
from dsl._ops.tensor import Tensor
from typeclasses import ShapeError


def count(shape: Sequence[int]) -> int:
    return functools.reduce(operator.mul, shape, 1)


def read_int(name: str, what: str, value: Any, repair: str = "shapes cannot depend on traced values") -> int:
    """A Python or symbolic int, from one of those, a NumPy int or an integer tensor whose value is known."""
    if type(value) is int or is_symbolic(value):
        return value  # type: ignore[no-any-return]
    if is_size(value) or (getattr(value, "shape", None) == () and value.dtype.kind in "iu"):
        return int(host.values(name, value, repair))
    raise TypeError(f"{name} needs an int for {what}, but got {describe(value)}")


def read_ints(name: str, what: str, given: Any) -> tuple[int, ...]:
    """The ints of a sequence or a vector, or the one int that stands alone."""
    if not isinstance(given, tuple | list):
        if getattr(given, "ndim", 0) == 1:
            given = host.values(name, given, "shapes cannot depend on traced values").tolist()
        elif isinstance(given, str | bytes) or not isinstance(given, Sequence):
            given = (given,)
    return tuple([value if type(value) is int else read_int(name, what, value) for value in given])


def read_sizes(name: str, what: str, given: Any) -> tuple[int, ...]:
    sizes = read_ints(name, what, given)
    for size in sizes:
        if size < 0:
            raise ShapeError(f"{name} needs {what} to be 0 or more, but got `{size}`", code="negative-size")
    return sizes


def surely_at_least(a: int, b: int) -> bool:
    """Whether `a >= b` in every case. False says nothing."""
    if not is_symbolic(a - b):
        return a - b >= 0
    path = active_path()
    return path is not None and path.proves(a - b, ">=")


def clamp(value: int, low: int, high: int) -> int:
    """A size held between two others, without a branch, and in the simplest form that the proof allows."""
    if not surely_at_least(value, low):
        value = low if surely_at_least(low, value) else max_size(value, low)
    if not surely_at_least(high, value):
        value = high if surely_at_least(value, high) else min_size(value, high)
    return value


def require_fits(name: str, what: str, value: Any, shape: Sequence[int]) -> None:
    """Require that `value` broadcasts to `shape` without enlarging it."""
    summary = f"{name} cannot fit {what}, {{}}, into the shape {{}}"
    if value.ndim > len(shape):
        raise ShapeError(summary.format(describe(value), show_shape(shape)), "it has more axes", code="broadcast")
    for size, wanted in zip(value.shape, shape[len(shape) - value.ndim :], strict=True):
        if not surely_equal(size, 1) and size != wanted and size != 1:
            note = f"`{size}` is not `{wanted}`; axes are matched from the last, and only a size of 1 broadcasts"
            raise ShapeError(summary.format(describe(value), show_shape(shape)), note, code="broadcast")


def filler(name: str, x: Tensor, value: Any) -> Any:
    """A scalar, a tensor with no axes, or None for zero, as an array of `x`'s dtype."""
    if value is None:
        return np.zeros((), x.dtype)
    if not isinstance(value, Tensor):
        return scalar(name, value, x.dtype)
    if value.ndim:
        raise ShapeError(f"{name} fills with one value, but got {describe(value)}", code="scalar")
    return value.array


def missing_value(dtype: Any) -> Any:
    """What a read out of range gives. JAX keys its cache on it, and a NaN is equal to no object but itself."""
    return math.nan if jnp.issubdtype(dtype, jnp.inexact) else False if dtype == np.bool_ else 0
