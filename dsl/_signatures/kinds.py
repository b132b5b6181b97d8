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
    LikeType,
    OuterType,
    RecordType,
    ScalarType,
    TupleType,
    Type,
    UnionType,
    VariableType,
)


def is_kind(type_: Type, value: Any) -> bool:
    match type_:
        case ArrayType() if isinstance(value, jax.ShapeDtypeStruct):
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
    return isinstance(value, np.ndarray | np.generic if type_.kind == "numpy" else jax.Array | jax.ShapeDtypeStruct)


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
    return isinstance(node, TensorBase) or (node is not None and holds_arrays(item) and is_kind(item, node))
