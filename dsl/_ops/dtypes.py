"""Questions about dtypes."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from dsl._core.frames import boundary
from dsl._ops.tensor import Tensor
from dsl._ops.variables import NumpyDType
from typeclasses import Complex, DTypeError, Element, Floating, Inexact, Integral, Numeric, Signed, Unsigned, bool_
from typeclasses._elements import dtype_name, element_of
from typeclasses._sets import admits, set_name

_KINDS = {
    "bool": bool_,
    "signed integer": Signed,
    "unsigned integer": Unsigned,
    "integral": Integral,
    "real floating": Floating,
    "complex floating": Complex,
    "numeric": Numeric,
}


@dataclasses.dataclass(frozen=True)
class FloatLimits:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


@dataclasses.dataclass(frozen=True)
class IntegerLimits:
    bits: int
    max: int
    min: int
    dtype: np.dtype[Any]


@boundary
def finfo(type: Tensor[Inexact] | type[Element] | NumpyDType, /) -> FloatLimits:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a floating dtype, or of the parts of a complex one.

    >>> dsl.finfo(dsl.f16).max
    65504.0
    """
    found = jnp.finfo(_read("finfo", type, Inexact))
    return FloatLimits(found.bits, *map(float, (found.eps, found.max, found.min, found.smallest_normal)), found.dtype)  # type: ignore[call-arg, arg-type]


@boundary
def iinfo(type: Tensor[Integral] | type[Element] | NumpyDType, /) -> IntegerLimits:
    """The `bits`, `max` and `min` of an integer dtype."""
    found = np.iinfo(_read("iinfo", type, Integral))
    return IntegerLimits(found.bits, found.max, found.min, found.dtype)


@boundary
def isdtype(dtype: type[Element] | NumpyDType, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, the name of a kind, or a tuple of those.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating" and
    "numeric".
    """
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return element_of(dtype) is element_of(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype knows the kinds {', '.join(map(repr, _KINDS))}, but got {kind!r}")
    return admits(_KINDS[kind], dtype)


def dtype_of(value: Any) -> np.dtype[Any]:
    """The dtype of a tensor, or the one that an element type or a NumPy dtype stands for."""
    return value.dtype if isinstance(value, Tensor) else element_of(value).dtype


def _read(name: str, value: Any, dtype_set: Any) -> np.dtype[Any]:
    dtype = dtype_of(value)
    if not admits(dtype_set, dtype):
        raise DTypeError(f"{name} needs {set_name(dtype_set)}, but got {dtype_name(dtype)}", code="dtype-set")
    return dtype
