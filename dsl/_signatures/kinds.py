"""Whether a value is the sort of thing that a type describes, whatever its sizes and dtypes."""

from collections.abc import Iterable, Mapping, Sequence, ValuesView
from typing import Any

import jax
import numpy as np

from dsl._core.sizes import is_symbolic
from dsl._core.tensor import TensorBase
from dsl._signatures.protocols import is_protocol
from dsl._signatures.reading import holds_arrays, read_record
from dsl._signatures.types import (
    ArrayType,
    CallableType,
    ChoiceType,
    CollectionType,
    ElementType,
    FunctionType,
    LikeType,
    OtherType,
    OuterType,
    RecordType,
    ScalarType,
    TupleType,
    Type,
    UnionType,
    VariableType,
)

_NUMBERS = {int: "biu", float: "biuf", complex: "biufc"}
"""The kinds of dtype that each of Python's numbers stands for in an annotation."""


def is_kind(type_: Type, value: Any) -> bool:
    match type_:
        case ArrayType() if isinstance(value, jax.ShapeDtypeStruct):
            return True
        case ArrayType(is_of_any_library=True) if isinstance(value, TensorBase):
            return True
        case ArrayType(kind="tensor"):
            return isinstance(value, TensorBase)
        case ArrayType():
            return isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex) or is_symbolic(value)
        case ElementType() | LikeType():
            return value is not None
        case CallableType():
            return callable(value)
        case RecordType(cls) if is_protocol(cls):
            return all(hasattr(value, member) for member in read_record(cls).types)
        case RecordType(cls):
            return isinstance(value, dict if issubclass(cls, dict) else cls)
        case TupleType(items):
            return isinstance(value, tuple | list) and len(value) == len(items)
        case CollectionType(kind=kind):
            return kind == "pytree" or isinstance(value, {"dict": Mapping, "iterable": Iterable}.get(kind, Sequence))
        case ChoiceType(values):
            return any(type(value) is type(listed) and value == listed for listed in values)
        case ScalarType(cls):
            return isinstance(value, str) if cls is str else getattr(value, "shape", ()) == () and value is not None
        case UnionType(options):
            return any(is_kind(option, value) for option in options)
        case VariableType(_, inner) | OuterType(inner):
            return is_kind(inner, value)
    return True


def is_exact_kind(type_: Type, value: Any) -> bool:
    """Whether a value of the right sort is also of the right library. JAX takes numbers and NumPy arrays too."""
    if not isinstance(type_, ArrayType) or type_.kind == "tensor":
        return True
    if type_.is_of_any_library:
        return hasattr(value, "dtype")
    return isinstance(value, np.ndarray | np.generic if type_.kind == "numpy" else jax.Array | jax.ShapeDtypeStruct)


def is_number_of(type_: Type, value: Any) -> bool:
    """Whether a value is a number that a type names outright. A traced Python number is a weakly typed scalar."""
    if isinstance(type_, OtherType):
        return isinstance(value, np.generic) and type_.annotation in type(value).__mro__
    if isinstance(type_, ChoiceType):
        return type(value) in (bool, int) and is_kind(type_, value)
    if not isinstance(type_, ScalarType) or type_.cls not in _NUMBERS:
        return False
    if isinstance(value, jax.core.Tracer):
        return jax.typeof(value).weak_type and not value.shape and value.dtype.kind in _NUMBERS[type_.cls]
    is_number = is_symbolic(value) or isinstance(value, int | float | complex)
    return is_number and np.result_type(0 if is_symbolic(value) else type(value)).kind in _NUMBERS[type_.cls]


def kind_of(value: Any) -> str:
    if isinstance(value, jax.Array):
        return "a JAX array"
    return "a NumPy array" if isinstance(value, np.ndarray | np.generic) else "a Python number"


def is_lazy(type_: CollectionType, value: Any) -> bool:
    """Whether looking at the items would use them up, or compute them."""
    return type_.kind == "iterable" and not isinstance(value, list | tuple | ValuesView) and holds_arrays(type_)


def elements(type_: CollectionType, value: Any) -> list[tuple[str, Any]]:
    if type_.kind == "pytree":
        leaves, _ = jax.tree.flatten_with_path(value, lambda node: is_leaf(type_.item, node))
        return [(jax.tree_util.keystr(path), leaf) for path, leaf in leaves]
    if type_.kind == "iterable" and not holds_arrays(type_):
        return []
    return [(f"[{key!r}]", item) for key, item in (value.items() if type_.kind == "dict" else enumerate(value))]


def is_leaf(item: Type, node: Any) -> bool:
    return isinstance(node, TensorBase) or _is_all_of_kind(item, node)


def _is_all_of_kind(type_: Type, value: Any) -> bool:
    """As `is_kind`, down through containers, so that a list of two pairs is not taken for a pair."""
    match type_:
        case TupleType(items):
            return is_kind(type_, value) and all(map(_is_all_of_kind, items, value))
        case CollectionType(item, kind):
            if kind == "pytree":
                return all(_is_all_of_kind(item, leaf) for _, leaf in elements(type_, value))
            container = {"list": list, "tuple": tuple, "dict": Mapping}.get(kind, list | tuple)
            return isinstance(value, container) and all(_is_all_of_kind(item, v) for _, v in elements(type_, value))
        case UnionType(options):
            return any(_is_all_of_kind(option, value) for option in options)
        case VariableType(_, inner) | OuterType(inner):
            return _is_all_of_kind(inner, value)
        case ScalarType(cls):
            return isinstance(value, cls) or is_number_of(type_, value)
        case OtherType(annotation):
            return annotation in type(value).__mro__[:-1]
        case FunctionType():
            return callable(value)
    return is_kind(type_, value)
