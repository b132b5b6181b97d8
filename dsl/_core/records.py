"""What annotations and classes say about records: `dims(...)`, `buffer` and invariants."""

import dataclasses
import functools
import inspect
import typing
import weakref
from collections.abc import Mapping
from typing import Any

from dsl._core.scopes import Names

INVARIANTS = "__dsl_where__"
"""The class attribute that holds a `@record`'s own `where=` text."""

DATA_FIELDS = "__dsl_data__"
"""The class attribute that holds the names of a `@record`'s fields that are not static."""

HOLDS_LAYERS = "__dsl_layers__"
"""The class attribute of a `@record` with a field that is data if it holds a record, and static if a function."""

LOCALS = "__dsl_locals__"
"""The class attribute that holds the local names that a `@record`'s string annotations use."""

OWN_CLASS = "__class__"
"""The name, among those of a class's annotations, of the class that `Self` stands for."""

RECORDS: weakref.WeakSet[type] = weakref.WeakSet()
"""Every `@record` class."""


@dataclasses.dataclass(frozen=True)
class Dims:
    leading: str
    renames: tuple[tuple[str, str], ...]


def dims(leading: str = "", /, **renames: str | int) -> Dims:
    """In `Annotated[Linear, dsl.dims(...)]`, say how a record's dimensions relate to the enclosing scope's.

    `dims(d_in="d", d_out="4*d")` renames, `dims(d_in="_")` unlinks, and `dims("layers")` puts an axis
    in front of every field.
    """
    return Dims(leading, tuple((name, str(size).strip()) for name, size in renames.items()))


class Buffer:
    """In `Annotated[Float[Tensor, "c"], dsl.buffer]`, mark a field as data that is saved and moved, but not trained.

    Its gradient is zero, and `dsl.tree.partition` leaves it out.
    """

    def __repr__(self) -> str:
        return "dsl.buffer"

    def __reduce__(self) -> str:
        return "buffer"


buffer = Buffer()


@functools.lru_cache(maxsize=1024)
def buffer_fields(cls: type) -> frozenset[str]:
    """The fields of a class that are marked `buffer`. All that such a field holds is a buffer."""
    if not is_record_class(cls):
        return frozenset()
    marked: dict[str, bool] = {}
    for base in reversed(cls.__mro__):
        names = field_scope(base)
        marked |= {name: _is_buffer(written, names) for name, written in inspect.get_annotations(base).items()}
    return frozenset(name for name in field_names(cls) if marked.get(name))


def _is_buffer(annotation: Any, names: dict[str, Any], expanding: tuple[Any, ...] = ()) -> bool:
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str) or type(annotation).__name__ == "TypeAliasType":
        try:
            value = eval(annotation, names) if isinstance(annotation, str) else annotation.__value__
        except Exception:
            return False
        return annotation not in expanding and _is_buffer(value, names, (*expanding, annotation))
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return any(mark is buffer for mark in inner[1:]) or _is_buffer(inner[0], names, expanding)
    if origin is typing.Literal:
        return False
    if type(origin).__name__ == "TypeAliasType":
        return _is_buffer(origin, names, expanding)
    inner = inner[-1:] if isinstance(origin, type) and issubclass(origin, Mapping) else inner
    held = [_is_buffer(part, names, expanding) for part in inner if part not in (type(None), Ellipsis)]
    if any(held) and (not all(held) or is_record_class(origin)):
        raise TypeError(f"dsl.buffer marks a whole field, but it is on a part of {annotation}; move it outside")
    return any(held)


def field_scope(cls: type) -> dict[str, Any]:
    """The names that the annotations of a class's own fields can use."""
    return Names.of(cls, class_names(cls))


def class_names(cls: type) -> dict[str, Any]:
    """The names, beyond its module's, that annotations written in a class can use."""
    parameters = {parameter.__name__: parameter for parameter in getattr(cls, "__type_params__", ())}
    fields = getattr(cls, "__dataclass_fields__", ())  # a field's default may be a class too
    aliases = {name: member for name, member in vars(cls).items() if name not in fields and _is_a_type(member)}
    return {**vars(cls).get(LOCALS, {}), **parameters, **aliases, cls.__name__: cls, OWN_CLASS: cls}


def _is_a_type(value: Any) -> bool:
    is_alias = type(value).__name__ == "TypeAliasType" or typing.get_origin(value) is not None
    return is_alias or isinstance(value, type | typing.TypeVar | typing.NewType)


def is_record_class(cls: Any) -> bool:
    """Whether a class's annotated fields are read: a record, dataclass, NamedTuple, TypedDict or Equinox module."""
    if not isinstance(cls, type):
        return False
    return dataclasses.is_dataclass(cls) or is_named_tuple(cls) or typing.is_typeddict(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def field_names(cls: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if is_named_tuple(cls):
        return tuple(getattr(cls, "_fields", ()))
    written = {name: text for base in reversed(cls.__mro__) for name, text in inspect.get_annotations(base).items()}
    return tuple(name for name, text in written.items() if "ClassVar" not in str(text).partition("[")[0])


def field_defaults(cls: type) -> dict[str, Any]:
    if dataclasses.is_dataclass(cls):
        return {f.name: f.default for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING}
    if is_record_class(cls):
        return dict(getattr(cls, "_field_defaults", {}))
    given = {name: getattr(cls, name) for name in field_names(cls) if hasattr(cls, name)}
    return {name: value for name, value in given.items() if not inspect.isdatadescriptor(value)}


def assemble(cls: type, fields: dict[str, Any]) -> Any:
    """An instance with these fields, made without running `__init__`."""
    if typing.is_typeddict(cls):
        return dict(fields)
    if is_named_tuple(cls):
        return tuple.__new__(cls, [fields[name] for name in field_names(cls)])
    instance: Any = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
