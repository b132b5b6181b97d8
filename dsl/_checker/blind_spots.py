"""Code that could treat a symbolic size unlike an int without the proof noticing."""

import dis
import functools
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dsl._checker.report.places import place_of
from dsl._compat.frames import Owner, Site, is_installed, is_own, owner_of
from dsl._signatures.owners import unwrap_member
from dsl._signatures.signature import nested_codes

_FLOATS = re.compile(r"\b(float|Number|Real|floating|isscalar)\b")
_NUMBERS = re.compile(r"\b(int|float|Integral|Number|Real|integer)\b")
_HARMLESS_TYPE = re.compile(r"type\(self\)|type\(\w+\)\.__|type\[")


def blind_spot(codes: Iterable[CodeType], home: str, has_floats: bool) -> tuple[str, Site] | None:
    """`home` is the checked function's file. With `has_floats`, a traced scalar stands for each plain float."""
    spots = (_scan(code, is_own(code.co_filename, home), has_floats) for code in codes)
    return next(filter(None, spots), None)


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType, is_users: bool, has_floats: bool) -> tuple[str, Site] | None:
    if code.co_filename == "<string>" and code.co_name in ("__setattr__", "__delattr__"):
        return None  # a frozen dataclass's, which asks only for the type of `self`
    instructions = list(dis.get_instructions(code))
    names = " ".join(code.co_names)
    for before, instruction in itertools.pairwise(instructions):
        site, name = Site(code, instruction.offset), instruction.argval if instruction.opcode in dis.hasname else None
        is_bare_except = (before.opname, instruction.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        is_handler = instruction.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH") or is_bare_except or name == "suppress"
        # Other libraries' handlers mostly add context and raise again.
        if is_users and is_handler:
            return "an `except` may hide what happens at other sizes", site
        is_type = name == "type" and instruction.opname == "LOAD_GLOBAL"
        if is_type and (_NUMBERS.search(names) or is_users) and not _HARMLESS_TYPE.search(_line(site)):
            return "`type` would tell a symbolic size from an int; use `isinstance`", site
        if instruction.opname == "IS_OP" and before.opname != "LOAD_CONST" and ".shape[" in _line(site):
            return "`is` would tell equal symbolic sizes apart; use `==`", site
        if is_users and name in ("is_symbolic_dim", "is_constant_dim"):
            return "the code asks whether a size is symbolic", site
        is_type_test = name in ("isinstance", "isscalar") or instruction.opname == "MATCH_CLASS"
        if has_floats and is_type_test and _FLOATS.search(names):
            return "a test for a number's type would not take an unknown float for a float", site
    return None


def _line(site: Site) -> str:
    return "".join(place_of(site).lines)


def reachable_codes(function: Any, classes: Iterable[type], caches: list[Any] | None = None) -> list[CodeType]:
    """The user's code that a function may call: through its globals, its closure, and methods of these classes.

    The `functools.cache` wrappers on the way are added to `caches`.
    """
    codes: list[CodeType] = []
    names = {"__call__", "__init__", "__post_init__", "__getitem__"}
    holders: dict[int, Any] = {id(cls): cls for cls in classes}
    seen: set[int] = set()
    pending = [function]
    while pending:
        for value in pending:  # grows as it is read
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, type | ModuleType):
                holders[id(value)] = value
            elif isinstance(value, functools.partial):
                pending.append(value.func)
            elif type(value) in (dict, list, tuple):  # a table of functions
                pending += filter(callable, itertools.islice(value.values() if type(value) is dict else value, 64))
            elif (inner := _users_function(value, function)) is not None:
                if caches is not None and hasattr(value, "cache_clear") and hasattr(value, "cache_info"):
                    caches.append(value)
                nested = list(nested_codes(inner.__code__))
                used = {name for code in nested for name in code.co_names}
                codes += nested
                names |= used
                pending += [inner.__globals__[name] for name in sorted(used) if name in inner.__globals__]
                pending += (*_closure(inner), *(inner.__defaults__ or ()))
        members = (member for holder in holders.values() for name, member in _members(holder) if name in names)
        pending = [member for member in members if id(member) not in seen]
    return codes


def _users_function(value: Any, root: Any) -> FunctionType | None:
    is_member = callable(value) or isinstance(value, property | functools.cached_property | classmethod)
    function = unwrap_member(value) if is_member else None
    if not isinstance(function, FunctionType):
        return None
    return function if is_own(function.__code__.co_filename, root.__code__.co_filename) else None


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _members(holder: type | ModuleType) -> Iterator[tuple[str, Any]]:
    if isinstance(holder, type):
        for base in inspect.getmro(holder):
            yield from vars(base).items()
    elif (file := vars(holder).get("__file__")) and owner_of(file) is Owner.USER and not is_installed(file):
        yield from vars(holder).items()
