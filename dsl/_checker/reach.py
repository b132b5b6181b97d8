"""The code and the values that a function can reach: through its globals, its closure and its arguments' classes."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from dsl._compat.bytecode import steps_of, stored_globals
from dsl._compat.frames import is_unknown
from dsl._signatures.decorators import TRUSTED, is_ours
from dsl._signatures.owners import unwrap_member
from dsl._signatures.signature import Signature, nested_codes

_TABLE_ITEMS = 64
_MOST_CODES = 5000
_MOST_OBJECTS, _ITEMS_ENTERED = 20_000, 1024


@dataclasses.dataclass
class Reach:
    codes: list[CodeType] = dataclasses.field(default_factory=list)
    """Those of JAX and of well-known libraries are left out."""
    names: set[str] = dataclasses.field(default_factory=set)
    """The globals and the attributes that the code mentions."""
    constants: set[int] = dataclasses.field(default_factory=set)
    """The ints that it mentions, as literals, globals or defaults, without their signs."""
    values: list[Any] = dataclasses.field(default_factory=list)
    """What else its globals and closures hold."""
    cells: list[CellType] = dataclasses.field(default_factory=list)
    stored_globals: list[tuple[dict[str, Any], str]] = dataclasses.field(default_factory=list)
    """The globals that the code assigns to, each as a namespace and a name."""
    caches: list[Any] = dataclasses.field(default_factory=list)
    """The `functools.cache` wrappers."""
    has_imports: bool = False
    """Whether the code imports as it runs, and so reaches more than can be read."""

    @property
    def is_whole(self) -> bool:
        return len(self.codes) < _MOST_CODES


def reach_of(signature: Signature, more: Iterable[Any] = ()) -> Reach:
    """`more` has other functions and classes that the function is given."""
    reach, home = Reach(), signature.body.__code__.co_filename
    holders: list[Any] = []
    seen: dict[int, Any] = {}
    pending = [signature.body, signature.function, *signature.classes, *signature.throughs, *more]
    while pending and reach.is_whole:
        for value in pending:  # grows as it is read
            if id(value) in seen or not reach.is_whole:
                continue
            seen[id(value)] = value
            if is_ours(value) and getattr(value, TRUSTED, False):
                continue
            if isinstance(value, type | ModuleType):
                holders.append(value)
            elif not _is_member(value) or not (functions := _functions_in(value)):
                reach.values.append(value)
                pending += _code_in(value)
            else:
                pending += [value.__self__] if inspect.ismethod(value) else []
                reach.caches += [value] if hasattr(value, "cache_clear") and hasattr(value, "cache_info") else []
                for function in (f for f in functions if is_unknown(f.__code__.co_filename, home)):
                    pending += _read(function, reach)
        wanted = reach.names | {"__call__", "__init__", "__post_init__", "__getitem__"}
        members = (member for holder in holders for name, member in _members(holder, home) if name in wanted)
        pending = [member for member in members if id(member) not in seen]
    return reach


def contents(values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Some values and all that they hold, each with the container of its own parts or None."""
    pending, seen = list(values), set[int]()
    for value in itertools.islice(pending, _MOST_OBJECTS):  # grows as it is read
        if id(value) not in seen and not isinstance(value, type | ModuleType):
            seen.add(id(value))
            yield value, (parts := _parts_of(value))
            pending += itertools.islice(parts.values() if isinstance(parts, Mapping) else parts or (), _ITEMS_ENTERED)


def _parts_of(value: Any) -> Any:
    if isinstance(value, dict | list | set | tuple | collections.deque):
        return value
    if isinstance(value, CellType):
        with contextlib.suppress(ValueError):  # not assigned yet
            return [value.cell_contents]
    if type(value).__module__ not in ("threading", "queue", "logging"):  # these have their own locks
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(value, "__dict__")  # past a `__getattr__`, which may compute anything
    if dataclasses.is_dataclass(type(value)):  # it has slots
        return tuple(getattr(value, field.name, None) for field in dataclasses.fields(value))
    return value if isinstance(value, Mapping) else None


def _read(function: FunctionType, reach: Reach) -> Iterator[Any]:
    """Note a function's code, and give the values that it holds."""
    codes = list(nested_codes(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    # pytest gives the helpers of the assertions that it rewrites names that are no identifiers.
    used = [function.__globals__[name] for name in names if name in function.__globals__ and name.isidentifier()]
    used += (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    written = [step.argument for code in codes for step in steps_of(code) if step.kind == "constant"] + used
    written += [item for value in written if type(value) in (tuple, frozenset) for item in value]
    stored = (name for code in codes for name in stored_globals(code) if name in function.__globals__)
    reach.stored_globals += [(function.__globals__, name) for name in stored]
    reach.has_imports |= any(step.kind == "IMPORT_NAME" for code in codes for step in steps_of(code))
    reach.codes += codes
    reach.names.update(names)
    reach.constants.update(abs(value) for value in written if type(value) is int)
    yield from (value for value in used if type(value) is not int)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents
            reach.cells.append(cell)


def _is_member(value: Any) -> bool:
    return callable(value) or isinstance(value, property | functools.cached_property | classmethod)


def _functions_in(member: Any) -> list[FunctionType]:
    """A decorator's wrapper, and the function behind it."""
    return [f for f in {id(f): f for f in (member, unwrap_member(member))}.values() if isinstance(f, FunctionType)]


def _code_in(value: Any) -> Iterable[Any]:
    if isinstance(value, functools.partial):
        return [value.func]
    if type(value) in (dict, list, tuple):
        return filter(callable, itertools.islice(value.values() if type(value) is dict else value, _TABLE_ITEMS))
    return [type(value)]


def _members(holder: type | ModuleType, home: str) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, type):
        for base in inspect.getmro(holder):
            yield from vars(base).items() if base.__module__ != "builtins" else ()
    elif (file := vars(holder).get("__file__")) and is_unknown(file, home):
        yield from vars(holder).items()
