"""How the parts of a tree are named: `blocks.0.attention.weight`."""

import copy
import enum
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from dsl._core.records import assemble, field_names, is_record_class
from dsl._core.tensor import TensorBase
from dsl._signatures.reading import read_type
from dsl._signatures.types import ArrayType, LikeType, OtherType, RecordType, Type, VariableType, parts


def join(name: str, step: object) -> str:
    text = step.name if isinstance(step, enum.Enum) else str(step)
    return f"{name}.{text}" if name else text


def steps(name: str) -> list[str]:
    """The parts of a name. TensorFlow separates them with slashes, and most others with dots."""
    return re.split(r"[./]", name) if name else []


def is_array(value: object) -> bool:
    is_numpy = isinstance(value, np.ndarray | np.number | np.bool_)
    return is_numpy or (isinstance(value, TensorBase | jax.Array | jax.ShapeDtypeStruct) and not is_hollow(value))


def is_hollow(value: object) -> bool:
    """Whether a tensor has no array, since `jax.tree.map` put None, a mask or a label in its place."""
    return isinstance(value, TensorBase) and not hasattr(value.array, "dtype")


def is_structured(type_: Type) -> bool:
    return any(isinstance(part, ArrayType | RecordType | LikeType) for part in parts(type_))


def is_static_scalar(value: object, declared: Type) -> bool:
    """Whether a NumPy scalar stands for a Python one, as in a field of type `float`."""
    return (
        isinstance(value, np.generic)
        and not isinstance(declared, OtherType | VariableType)
        and not is_structured(declared)
    )


def as_annotation(value: object) -> Type | None:
    """The type that a record class, or an annotation such as `list[Linear]`, states."""
    if isinstance(value, type) or typing.get_origin(value) or type(value).__name__ == "TypeAliasType":
        type_ = read_type(value, {})
        return type_ if is_structured(type_) else None
    return None


class Branch(NamedTuple):
    children: list[tuple[Any, Any]]
    """Each child behind its field name, key or position."""
    rebuild: Callable[[list[Any]], Any]
    hidden: Any = None
    """What a registered pytree keeps beside its children. Only a template can supply it."""


def branch(value: Any) -> Branch | None:
    """One level of a tree, in the order written. Unlike JAX, this sees a record's static fields."""
    if is_array(value) or is_hollow(value) or value is None:
        return None
    if is_record_class(cls := type(value)):
        names = [name for name in field_names(cls) if hasattr(value, name)]
        fields = [(name, getattr(value, name)) for name in names]
        return Branch(fields, lambda items: assemble(cls, dict(zip(names, items, strict=True))))
    if isinstance(value, dict):

        def refill(items: list[Any]) -> Any:
            filled = copy.copy(value)
            filled.update(dict(zip(value, items, strict=True)))
            return filled

        return Branch(list(value.items()), refill)
    seen = iter([False])  # only the root is opened, even if it holds itself
    structure: Any
    children, structure = jax.tree.flatten_with_path(value, lambda _: next(seen, True))
    if len(children) == 1 and not children[0][0]:
        return None
    labelled = [(jax.tree_util.keystr(path, simple=True), child) for path, child in children]
    hidden = None if isinstance(value, Mapping) else structure.node_data()[1]  # a mapping's is its keys
    return Branch(labelled, lambda items: jax.tree.unflatten(structure, items), hidden)


def is_plain(value: Any, is_special: Callable[[Any], object] = is_array) -> bool:
    """Whether a value is stored whole, since it holds no tensor and no record with fields."""
    if is_special(value):
        return False
    if (level := branch(value)) is None or not level.children:
        return True
    is_builtin = type(value) in (list, tuple, dict)
    return is_builtin and all(is_plain(child, is_special) for _, child in level.children)
