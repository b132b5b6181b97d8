"""The likely type of a parameter that has none: the one that the code around it gives to parameters of its name."""

import collections
import contextlib
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from dsl._signatures.owners import unwrap_member
from dsl._signatures.reading import read_type
from dsl._signatures.shapes import SignatureError
from dsl._signatures.signature import Signature
from dsl._signatures.types import OtherType, Type


def type_of_namesakes(signature: Signature, name: str) -> Type | None:
    """The commonest one in the function's class, or else in its module, or else in what its package exports."""
    names = signature.body.__globals__
    package = str(names.get("__name__")).partition(".")[0]

    def definitions(names: dict[str, Any]) -> list[Any]:
        defined = (value for value in names.values() if type(value) is FunctionType or issubclass(type(value), type))
        return [value for value in defined if str(value.__module__).partition(".")[0] == package]

    classes = signature.owner.cls.__mro__ if signature.owner else ()
    for holders in (classes, definitions(names), definitions(getattr(sys.modules.get(package), "__dict__", {}))):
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
                is_known = not isinstance(type_, OtherType) or isinstance(type_.annotation, type)
                yield from {type_} - {OtherType(Any)} if is_known else ()
