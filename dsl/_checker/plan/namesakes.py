"""The likely type of a parameter that has none: the one that the code around it gives to parameters of its name."""

import collections
import contextlib
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from dsl._signatures.owners import unwrap_member
from dsl._signatures.reading import read_type
from dsl._signatures.shapes import SignatureError
from dsl._signatures.signature import Signature
from dsl._signatures.types import OtherType, Type


def type_of_namesakes(signature: Signature, name: str) -> Type | None:
    """The commonest one in the function's class, or else in its module."""
    names = signature.body.__globals__
    classes = signature.owner.cls.__mro__ if signature.owner else ()
    in_module = [value for value in names.values() if type(value) is FunctionType or issubclass(type(value), type)]
    for holders in (classes, [value for value in in_module if value.__module__ == names.get("__name__")]):
        found = collections.Counter(type_ for holder in holders for type_ in _types_in(holder, name))
        if found:
            return min(found, key=lambda type_: (-found[type_], str(type_)))
    return None


def _types_in(holder: Any, name: str) -> Iterator[Type]:
    members = vars(holder).values() if isinstance(holder, type) else [holder]
    for function in (unwrap_member(m) for m in members if isinstance(m, FunctionType | staticmethod | classmethod)):
        if inspect.isfunction(function) and name in function.__annotations__:
            with contextlib.suppress(SignatureError, TypeError):  # a type that cannot be read, or hashed
                type_ = read_type(function.__annotations__[name], function.__globals__)
                yield from {type_} - {OtherType(Any)}
