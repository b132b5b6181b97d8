"""Static fields as JSON. What JSON lacks is an object with one tag, and reading it never imports or runs code."""

import collections
import contextlib
import enum
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dsl._core.records import RECORDS, assemble, field_names, is_record_class
from dsl._ops import Tensor
from dsl._signatures.types import (
    CallableType,
    ChoiceType,
    CollectionType,
    FunctionType,
    RecordType,
    ScalarType,
    TupleType,
    Type,
    UnionType,
    parts,
)
from dsl.io._fingerprints import fingerprint
from dsl.io._trees import is_hollow, steps
from typeclasses import DTypeError, Element
from typeclasses._elements import element_of

_NUMBERS = {int: (int,), float: (int, float), complex: (int, float, complex)}


class Unstorable(Exception):
    """A value has no form in JSON, or this JSON stands for no value that is known here."""


class Given:
    """The caller's `static=`. A key is the last parts of a path, or with a dot in front the whole of one."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._keys = {tuple(steps(key)): key for key in values}

    def keys_for(self, name: str) -> list[str]:
        """The keys that name a field, the most exact first."""
        path = ("", *steps(name))
        return [self._keys[path[i:]] for i in range(len(path)) if path[i:] in self._keys]


def encode(value: Any, is_default: bool = False) -> Any:
    """A value as JSON. Of a function or another object, only enough is kept for `load` to recognise it."""
    try:
        return _encode(value)
    except Unstorable:
        return {"default" if is_default else "object": name_of(value), "fingerprint": fingerprint(value)}


def name_of(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))


def is_storable(value: Any) -> bool:
    try:
        _encode(value)
    except Unstorable:
        return False
    return True


def _encode(value: Any) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, str):
        return value
    if cls is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if cls is complex:
        return {"complex": repr(value)}
    if cls is bytes:
        return {"bytes": value.hex()}
    if cls is list:
        return [_encode(item) for item in value]
    if cls is tuple:
        return {"tuple": [_encode(item) for item in value]}
    if cls in (dict, collections.OrderedDict):
        return {cls.__name__: [[_encode(key), _encode(item)] for key, item in value.items()]}
    if is_hollow(value):
        return {"tensor": _encode(value.array)}
    if isinstance(value, enum.Enum):
        return {"enum": [cls.__name__, value.name]}
    if isinstance(value, np.generic) and not isinstance(item := value.item(), np.generic):
        return _encode(item)
    if isinstance(value, np.dtype):
        with contextlib.suppress(DTypeError):
            return {"dtype": element_of(value).__name__}
    if isinstance(value, type) and issubclass(value, Element) and value is not Element:
        return {"element": value.__name__}
    if is_record_class(cls) and not field_names(cls):
        return {"record": cls.__name__}
    if _operator(name_of(value)) is value:
        return {"operator": value.__name__}
    raise Unstorable


def _operator(name: str) -> Any:
    function = vars(sys.modules["dsl"]).get(name)
    return function if getattr(function, "__module__", "").startswith("dsl._ops.") else None


def decode(data: Any, classes: dict[str, type]) -> Any:
    """The value that `encode` stored. `classes` are the enums and the records that it may name."""
    try:
        match data:
            case None | int() | float() | str():
                return data
            case list():
                return [decode(item, classes) for item in data]
            case {"float": str(text)}:
                return float(text)
            case {"complex": str(text)}:
                return complex(text)
            case {"bytes": str(text)}:
                return bytes.fromhex(text)
            case {"tuple": list(items)}:
                return tuple(decode(items, classes))
            case {"dict": list(pairs)}:
                return dict(decode(pairs, classes))
            case {"OrderedDict": list(pairs)}:
                return collections.OrderedDict(decode(pairs, classes))
            case {"tensor": inner} if is_hollow(hollow := Tensor(decode(inner, classes))):
                return hollow
            case {"enum": [str(name), str(member)]} if issubclass(cls := classes[name], enum.Enum):
                return cls[member]
            case {"dtype": str(name)}:
                return element_of(name).dtype
            case {"element": str(name)}:
                return element_of(name)
            case {"record": str(name)} if is_record_class(cls := classes[name]) and not field_names(cls):
                return assemble(cls, {})
            case {"operator": str(name)} if function := _operator(name):
                return function
    except (ValueError, TypeError, KeyError, SyntaxError):  # the last from NumPy, for a dtype's name
        pass
    raise Unstorable


def classes_in(type_: Type) -> Iterator[type]:
    """The enums and the records that a value of this type may be, subclasses included."""
    for part in parts(type_):
        if isinstance(part, ChoiceType):
            yield from map(type, part.values)
        elif isinstance(part, RecordType):
            yield from family(part.cls)


def family(cls: type[object]) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield from family(subclass)
    yield cls


def saved_layer_class(note: Any) -> type | None:
    """The one `@record` class with the name that was saved at a node."""
    found = [cls for cls in list(RECORDS) if note == {"class": cls.__name__}]
    return found[0] if len(found) == 1 else None


def suits(type_: Type, value: Any) -> bool:
    """Whether a static value is of its field's type. Records and tensors are the binder's to judge."""
    match type_:
        case ScalarType(cls):
            number = value.item() if isinstance(value, np.generic) else value
            return isinstance(number, _NUMBERS.get(cls, cls))
        case ChoiceType(values):
            return any(type(value) is type(listed) and value == listed for listed in values)
        case UnionType(options):
            return any(suits(option, value) for option in options)
        case TupleType(items):
            return isinstance(value, tuple | list) and len(value) == len(items) and all(map(suits, items, value))
        case CollectionType(item, "dict"):
            return isinstance(value, dict) and all(suits(item, each) for each in value.values())
        case CollectionType(item, "list" | "tuple" | "sequence" | "iterable"):
            return isinstance(value, tuple | list | str) and all(suits(item, each) for each in value)
        case FunctionType() | CallableType():
            return callable(value)
    return True
