"""What the checker needs to know of a class in order to make an instance."""

import collections
import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Collection
from typing import Any

import jax

from dsl._checker.case import InitFailed
from dsl._compat.bytecode import stored_attributes
from dsl._compat.frames import library_of
from dsl._compat.raising import needs_values
from dsl._compat.symbolic import SizeAsNumber
from dsl._core.records import assemble
from dsl._signatures.owners import unwrap_member

_STAND_INS = 6
_CONSTRUCTORS = ("__init__", "__post_init__", "__setstate__")
_MARKS_OF_ABSTRACT = ("_is_protocol", "__abstractvars__", "__abstractclassvars__")
"""The last two are Equinox's."""


def has_python_init(cls: Any) -> bool:
    """Whether someone wrote the class's `__init__`, as against a dataclass generating it."""
    init = inspect.unwrap(cls.__init__) if isinstance(cls, type) and not typing.is_typeddict(cls) else None  # type: ignore[misc]
    return inspect.isfunction(init) and init.__code__.co_filename != "<string>" and init.__name__ == "__init__"


def is_abstract(cls: Any) -> bool:
    return inspect.isabstract(cls) or any(getattr(cls, mark, False) for mark in _MARKS_OF_ABSTRACT)


def stand_ins(cls: type, method: str) -> list[type]:
    """Concrete classes from an abstract one's package that leave a method as it is, the simplest to make first."""
    family, package = _family(cls), cls.__module__.partition(".")[0]
    near = (sub for sub in family if sub.__module__.partition(".")[0] == package and not is_abstract(sub))
    kept = inspect.getattr_static(cls, method, None)
    fitting = (sub for sub in near if inspect.getattr_static(sub, method, None) is kept)
    return sorted(fitting, key=_required_arguments)[:_STAND_INS]


def overriding_subclass(cls: type, names: Collection[str]) -> type | None:
    """A subclass that has its own version of a member with one of these names, or of `__call__`."""
    members = [name for name in ("__call__", *names) if name == "__call__" or not name.startswith("__")]
    return next((sub for sub in _family(cls)[1:] if any(n in vars(sub) and n in dir(cls) for n in members)), None)


def later_stores(cls: type) -> dict[str, list[str]]:
    """For each attribute that is set after construction, the methods that do so."""
    found: dict[str, list[str]] = {}
    members = (item for base in cls.__mro__ for item in vars(base).items() if item[0] not in _CONSTRUCTORS)
    for method, function in ((name, unwrap_member(member)) for name, member in members):
        if inspect.isfunction(function) and not library_of(function.__code__.co_filename):
            for name in stored_attributes(function.__code__):
                found.setdefault(name, []).append(method)
    return found


def filling_in(instance: Any, attributes: dict[str, Any]) -> Any:
    """Set those of some attributes that are missing, None or empty."""
    for name, value in attributes.items():
        held = inspect.getattr_static(instance, name, None)
        if held is None or (type(held) in (list, dict, set, collections.deque) and not held):
            with contextlib.suppress(AttributeError):  # its class has slots
                object.__setattr__(instance, name, value)
    return instance


def _family(cls: type) -> list[type]:
    family = [cls]
    for member in family:
        subclasses: list[type] = type.__subclasses__(member)
        family += [sub for sub in subclasses if sub not in family]
    return family


def _required_arguments(cls: Any) -> int:
    parameters = inspect.signature(cls.__init__).parameters.values()
    return sum(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def has_validator(cls: type) -> bool:
    return hasattr(cls, "__post_init__") or hasattr(cls, "__check_init__")


def instance_of(cls: type, fields: dict[str, Any], validates: bool) -> Any:
    """A record with these fields. With `validates`, its class may refuse them, or derive some from the others."""
    instance = assemble(cls, fields)
    if not validates or not dataclasses.is_dataclass(cls) or not has_validator(cls):
        return instance
    try:
        # A field's type is what its converter gives, so a value of that type must not pass through it again.
        has_converters = any("converter" in field.metadata for field in dataclasses.fields(cls))
        if not has_python_init(cls) and (hasattr(cls, "__post_init__") or not has_converters):
            return cls(**{field.name: fields[field.name] for field in dataclasses.fields(cls) if field.init})
        for base in (base for base in cls.__mro__ if "__check_init__" in vars(base)):  # Equinox runs them all
            vars(base)["__check_init__"](instance)
    except Exception as error:
        if not needs_values(error):
            raise InitFailed(f"{cls.__name__} raised {type(error).__name__}: {error}") from error
    return instance


def construct(cls: type, /, **arguments: Any) -> Any:
    try:
        return cls(**arguments)
    except (SizeAsNumber, jax.errors.InconclusiveDimensionOperation):
        raise  # the class has refused nothing
    except Exception as error:
        raise InitFailed(f"{cls.__name__}.__init__ raised {type(error).__name__}: {error}") from error
