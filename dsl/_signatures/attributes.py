"""Plain classes whose annotations describe an instance as well as a dataclass's fields do."""

import abc
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from dsl._compat.bytecode import steps_of
from dsl._core.records import field_names, is_record_class
from dsl._signatures.owners import unwrap_member
from dsl._signatures.reading import holds_arrays
from dsl._signatures.types import RecordType

_INDIRECT = frozenset({"setattr", "vars", "__dict__", "__setattr__"})


def has_annotated_state(cls: Any) -> bool:
    """Whether a plain class has arrays among its annotated attributes, and its methods set no other."""
    is_plain = type(cls) in (type, abc.ABCMeta) and cls.__setattr__ is object.__setattr__
    if not is_plain or cls.__new__ is not object.__new__ or is_record_class(cls):
        return False
    fields = field_names(cls)
    if any(
        isinstance(inspect.getattr_static(cls, name, None), property | functools.cached_property) for name in fields
    ):
        return False
    return holds_arrays(RecordType(cls)) and all(name in fields for name in _stored_attributes(cls))


def _stored_attributes(cls: type) -> Iterator[str | None]:
    """None stands for one whose name is computed."""
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    members += [member.fset for member in members if isinstance(member, property)]
    for code in (f.__code__ for f in map(unwrap_member, members) if inspect.isfunction(f) and f.__code__.co_argcount):
        yield from [None] if _INDIRECT.intersection(code.co_names) else ()
        for first, second in itertools.pairwise(steps_of(code)):
            if first[:2] == ("local", code.co_varnames[0]) and second.kind == "store":
                yield second.argument
