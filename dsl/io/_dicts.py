"""The keys of a dict in a checkpoint, and their order."""

import collections
import dataclasses
import typing
from typing import Any

from dsl._signatures.reading import read_type
from dsl._signatures.shapes import Axis
from dsl._signatures.types import (
    ArrayType,
    OtherType,
    RecordType,
    Type,
    UnionType,
)
from dsl.io._names import Node
from dsl.io._statics import Unstorable, decode

ANYTHING = OtherType(Any)
ANY_TENSOR = ArrayType("tensor", (Axis(None, variadic=True),))


def saved_keys(node: Node) -> list[Any] | None:
    """The keys of the dict that was saved at a node, if they can be rebuilt."""
    try:
        return list(dict.fromkeys(decode(node.note["dict"], {})))
    except (Unstorable, TypeError, KeyError):
        return None


def saved_order(node: Node, is_expected: bool) -> list[Any] | None:
    """The keys of the OrderedDict that was saved at a node. Version 1 does not say which dicts were such."""
    return saved_keys(node) if isinstance(node.note, dict) and node.note.get("ordered", is_expected) else None


def reordered(filled: dict[Any, Any], keys: list[Any]) -> dict[Any, Any]:
    if filled.keys() == set(keys):
        for key in keys:
            filled[key] = filled.pop(key)
    return filled


def item_of_ordered_dict(type_: OtherType) -> Type | None:
    """The kind of an `OrderedDict`'s values. No other check reads their sizes, so none are kept."""

    def kind_of(item: Type) -> Type:
        match item:
            case ArrayType(kind):
                return dataclasses.replace(ANY_TENSOR, kind=kind)
            case RecordType(cls):
                return RecordType(cls)
            case UnionType(options):
                return UnionType(tuple(map(kind_of, options)))
        return ANYTHING

    if collections.OrderedDict not in (type_.annotation, typing.get_origin(type_.annotation)):
        return None
    return kind_of(read_type((Any, *typing.get_args(type_.annotation))[-1], {}))


def tensor_names(name: str, node: Node) -> list[str]:
    return [entry.name[len(name) + bool(name) :] for entry in node.entries() if not entry.is_static]
