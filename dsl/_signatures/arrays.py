"""The annotations of arrays and of dtypes, read into types."""

import abc
import typing
from typing import Any, TypeVar

import jax
import jaxtyping
import numpy as np

from dsl._core.scopes import lazy_attribute
from dsl._core.tensor import TensorBase, dtype_set_of
from dsl._signatures.protocols import is_protocol
from dsl._signatures.shapes import Axis, parse_shape
from dsl._signatures.types import ArrayType, OtherType, Type
from typeclasses import Element
from typeclasses._sets import bound_of

_ANY_SHAPE = (Axis(None, variadic=True),)


def read_array(cls: type) -> Type | None:
    """The type of a jaxtyping annotation or of a bare class of arrays, and None for any other class."""
    if kind := _array_kind(cls):
        return ArrayType(kind, _ANY_SHAPE, dtype_set_of(cls), has_shape=False)
    if not is_shaped(cls):
        return None
    annotation: Any = cls
    held = annotation.array_type
    is_open = held in (Any, object) or is_protocol(held) or (isinstance(held, abc.ABCMeta) and _is_array_abc(held))
    if (kind := "jax" if is_open else _array_kind(held)) is None:
        return OtherType(annotation)
    dtypes = tuple(annotation.dtypes) if isinstance(annotation.dtypes, tuple | list) else None
    axes, category = parse_shape(annotation.dim_str), annotation.dtype.__name__
    return ArrayType(kind, axes, dtype_set_of(held), category, dtypes, is_of_any_library=is_open)


def is_shaped(annotation: Any) -> bool:
    """Whether an annotation is jaxtyping's, as `Float[Array, "n"]` is."""
    is_class = isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray)
    return is_class and hasattr(annotation, "dim_str")


def foreign_class(type_: Type) -> type | None:
    """The class in a shape annotation that is neither JAX's, NumPy's nor ours, such as `torch.Tensor`."""
    is_foreign = isinstance(type_, OtherType) and is_shaped(type_.annotation)
    return typing.cast(OtherType, type_).annotation.array_type if is_foreign else None


def limits_of(variable: TypeVar) -> tuple[Any, ...]:
    """Its constraints, or its bound."""
    bound = lazy_attribute(variable, "__bound__")
    return tuple(lazy_attribute(variable, "__constraints__")) if bound is None else (bound,)


def is_dtype_set(annotation: Any) -> bool:
    try:
        is_open = annotation is Any or (isinstance(annotation, TypeVar) and not limits_of(annotation))
    except Exception:  # reading it as a type will say why
        return False
    listed = typing.get_args(bound_of(annotation)) or (bound_of(annotation),)
    return not is_open and all(isinstance(member, type) and issubclass(member, Element) for member in listed)


def _is_array_abc(cls: type) -> bool:
    """As `collections.abc.Buffer` and `Sized` are."""
    return cls.__module__ == "collections.abc" and issubclass(np.ndarray, cls)


def _array_kind(cls: Any) -> typing.Literal["tensor", "jax", "numpy"] | None:
    if cls is jax.Array:
        return "jax"
    if not isinstance(cls, type):
        return None
    return "tensor" if issubclass(cls, TensorBase) else "numpy" if issubclass(cls, np.ndarray) else None
