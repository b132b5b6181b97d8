"""Finding the class that a method was written in, which a function does not know."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from dsl._compat.linen import without_wrapper
from dsl._core.records import is_record_class


class Owner(NamedTuple):
    cls: type
    receiver: Literal["instance", "class", "nothing"]
    """What the first parameter is given."""
    written_in: type | None = None
    """The class that `cls` inherits the method from, if it does."""
    reads_fields: bool = False
    """Whether the annotated attributes of a plain class are read as a record's fields are."""

    @property
    def is_record(self) -> bool:
        return self.reads_fields or is_record_class(self.cls)


def find_owner(function: Any, first_argument: Any = None) -> Owner | None:
    """The owner of a method, or None for any other function. A first argument only speeds the search."""
    function = inspect.unwrap(function)
    if not is_method(function):
        return None
    class_name, _, name = function.__qualname__.rpartition(".")
    for cls in _candidates(function, class_name, first_argument):
        # A setter, a private method and an overload for dispatch are not found under their own names.
        others = vars(cls).values() if cls.__name__ == class_name.rpartition(".")[2] else ()
        members = (part for member in (vars(cls).get(name), *others) for part in _parts_of(member))
        if (member := next((part for part in members if unwrap_member(part) is function), None)) is not None:
            if isinstance(member, staticmethod) or not inspect.signature(function).parameters:
                return Owner(cls, "nothing")
            return Owner(cls, "class" if isinstance(member, classmethod) else "instance")
    return None


def is_method(function: Any) -> bool:
    """Whether a function was written in a class body."""
    class_name = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(class_name) and not class_name.endswith("<locals>") and inspect.isfunction(function)


def unwrap_member(member: Any) -> Any:
    """The plain function behind a class member, such as a property or a method under `jax.jit`."""
    if isinstance(member := without_wrapper(member), property):
        member = member.fget
    elif isinstance(member, functools.cached_property):
        member = member.func
    return inspect.unwrap(getattr(member, "__func__", member))


def _parts_of(member: Any) -> list[Any]:
    if isinstance(member, property):
        return [member.fget, member.fset, member.fdel]
    if isinstance(member, functools.singledispatchmethod):
        return list(member.dispatcher.registry.values())
    return [member.func] if isinstance(member, functools.partialmethod | functools.partial) else [member]


def _candidates(function: Any, class_name: str, first_argument: Any) -> Iterator[type]:
    yield from (first_argument if isinstance(first_argument, type) else type(first_argument)).__mro__
    root, *rest = class_name.split(".")
    found = functools.reduce(lambda outer, name: getattr(outer, name, None), rest, function.__globals__.get(root))
    if isinstance(found, type):
        yield found
    # A class that was made inside a function, or defined again, cannot be reached by its name.
    pending, seen = [object], set[int]()
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if cls.__name__ == class_name.rpartition(".")[2]:
                    yield cls
