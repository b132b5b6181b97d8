"""The members that a `Protocol` declares."""

import inspect
import typing
from collections.abc import Iterator
from typing import Any

from dsl._signatures.types import CallableType, RecordType, Type

_NO_METHODS = ("__init__", "__subclasshook__", "__annotate")
"""Functions that Python puts in the class."""


def is_protocol(cls: Any) -> bool:
    return isinstance(cls, type) and typing.Protocol in cls.__bases__


def is_layer_type(type_: Type) -> bool:
    """Whether a type admits any function or record that fits its signatures."""
    return isinstance(type_, CallableType) or (isinstance(type_, RecordType) and is_protocol(type_.cls))


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """A protocol's own attributes, each with its annotation, and its methods, each with its signature."""
    if not is_protocol(cls):
        return
    yield from inspect.get_annotations(cls).items()
    for name, member in vars(cls).items():
        if isinstance(member, property) and member.fget is not None:
            yield name, inspect.get_annotations(member.fget).get("return", Any)
        elif inspect.isfunction(member) and not name.startswith(_NO_METHODS):
            signature = inspect.signature(member)
            yield name, signature.replace(parameters=list(signature.parameters.values())[1:])
