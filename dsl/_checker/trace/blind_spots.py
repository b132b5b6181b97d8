"""Code that could treat a symbolic size unlike an int without the proof noticing."""

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from types import CodeType

from dsl._compat.bytecode import Step, steps_of
from dsl._compat.frames import Site, is_unknown

_FLOATS = frozenset({"float", "Number", "Real", "floating", "isscalar", "Array", "ndarray", "is_array"})
_OF_DATACLASSES = ("__init__", "__eq__", "__setattr__", "__delattr__")
_NUMBERS = frozenset({"int", "float", "Integral", "Number", "Real", "integer"})


def blind_spot(
    codes: Iterable[CodeType], home: str, given_floats: Collection[CodeType] | None
) -> tuple[str, Site] | None:
    """`home` is the checked function's file.

    If a traced scalar stands for each plain float, `given_floats` is the code that computed with one. Any other code
    of a well-known library tests the types of its own constants.
    """
    for code in codes:
        is_users = is_unknown(code.co_filename, home)
        has_floats = given_floats is not None and (is_users or code in given_floats)
        if (found := _scan(code, is_users, has_floats)) is not None:
            return found[0], Site(code, found[1])
    return None


def identity_test(codes: Iterable[CodeType], home: str) -> tuple[str, Site] | None:
    """An `is` that could pick out one of the functions that a callable's stand-in speaks for."""
    for code in (code for code in codes if is_unknown(code.co_filename, home) and not _is_generated(code)):
        for before, step in itertools.pairwise(steps_of(code)):
            if step.kind == "is" and before.kind != "constant":
                return "`is` may tell one callable from another of its type", Site(code, step.offset)
    return None


def _is_generated(code: CodeType) -> bool:
    """A dataclass's methods ask only about classes and defaults."""
    return code.co_filename == "<string>" and code.co_name in _OF_DATACLASSES


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType, is_users: bool, has_floats: bool) -> tuple[str, int] | None:
    if _is_generated(code):
        return None
    steps = steps_of(code)
    # A record's check of its fields may pass over a float that is traced: it computes no result.
    tested_types = _FLOATS - {"Array"} if code.co_name == "__post_init__" else _FLOATS
    for index, (kind, argument, offset, _) in enumerate(steps):
        name = argument if kind in ("global", "attribute") else None
        is_bare_except = kind == "handler" and steps[index + 1].kind == "drop"
        if is_users and (kind == "except" or is_bare_except or name == "suppress"):
            return "an `except` may hide what happens at other sizes", offset
        may_matter = is_users or not _NUMBERS.isdisjoint(code.co_names)
        if (kind, name) == ("global", "type") and may_matter and not _is_harmless_type(code, steps[index + 1 :]):
            return "`type` would tell a symbolic size from an int; use `isinstance`", offset
        may_be_data = kind == "is" and ("shape" in code.co_names or steps[index - 1].kind in ("local", "[]"))
        if may_be_data and is_users and not _is_named_object(steps[:index]):
            return "`is` would tell apart sizes or arrays that a call may share; use `==` for sizes", offset
        if is_users and name in ("Tracer", "is_concrete"):
            return "the code asks whether it is being traced", offset
        if is_users and name in ("is_symbolic_dim", "is_constant_dim"):
            return "the code asks whether a size is symbolic", offset
        is_type_test = name in ("isinstance", "isscalar", "is_array") or kind == "match"
        if has_floats and is_type_test and not tested_types.isdisjoint(code.co_names):
            return "a test for a number's type would not take an unknown float for a float", offset
    return None


def _is_harmless_type(code: CodeType, after: Sequence[Step]) -> bool:
    """`type(self)`, `type(x).__name__`, `f"{type(x)}"` or `type[T]`."""
    if len(after) < 3:
        return False
    operand, call, use = after[:3]
    is_method = code.co_qualname.split(".")[-2:-1] not in ([], ["<locals>"])
    is_self = is_method and operand[:2] == ("local", code.co_varnames[0] if code.co_argcount else None)
    is_named = use.kind == "attribute" and use.argument.startswith("__")
    is_named |= use.kind.startswith(("FORMAT_", "CONVERT_VALUE"))
    return call.kind == "[]" or (call.kind == "call" and (is_self or is_named))


def _is_named_object(before: Sequence[Step]) -> bool:
    """Whether the operand that was loaded last is `None`, a sentinel, or a global's member such as `Mode.FAST`."""
    root = next(step for step in reversed(before) if step.kind != "attribute")
    is_of_pytest = root.kind == "local" and not root.argument.isidentifier()
    return root.kind in ("constant", "global") or is_of_pytest or before[-1].argument == "__class__"
