"""Code that could treat a symbolic size unlike an int without the proof noticing.

Bytecode tells where such code is. It stops a proof only if it runs, and on a value that it could tell apart.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import jax

from dsl._checker.plan.blanks import Blank, use
from dsl._checker.reach import contents
from dsl._compat.bytecode import Step, steps_of
from dsl._compat.frames import Owner, Site, is_unknown, owner_of, traceback_entries
from dsl._compat.raising import needs_values
from dsl._compat.stepping import UNKNOWN, first_argument, operands, silent_tests, stepping
from dsl._core.sizes import is_symbolic
from dsl._core.tensor import TensorBase

_FLOATS = frozenset({"float", "Number", "Real", "floating", "isscalar", "Array", "ndarray", "is_array"})
_OF_DATACLASSES = ("__init__", "__eq__", "__setattr__", "__delattr__")
_NUMBERS = frozenset({"int", "float", "Integral", "Number", "Real", "integer"})
_ASKS_IF_TRACED = "the code asks whether it is being traced"


class Spot(NamedTuple):
    code: CodeType
    position: int
    reason: str
    matters: Callable[[FrameType, int], bool]
    """Asked just before the step runs."""


class Watch:
    """Listens at the blind spots of one function's traces."""

    def __init__(self) -> None:
        self._codes: dict[int, CodeType] = {}
        self._spots: dict[tuple[int, int], set[Spot]] = {}
        """By the identity of their code, and their position."""
        self._met: set[Spot] = set()
        self.started: dict[int, CodeType] = {}
        self.assumed: list[str] = []
        self.cache_key: object = None
        """New whenever spots are added, since a trace from JAX's caches runs no code."""

    def add(self, spots: Iterable[Spot]) -> bool:
        """Gives whether any is new, so that earlier traces tell nothing of it."""
        new = [spot for spot in spots if spot not in self._spots.get((id(spot.code), spot.position), ())]
        for spot in new:
            self._codes[id(spot.code)] = spot.code
            self._spots.setdefault((id(spot.code), spot.position), set()).add(spot)
        self.cache_key = object() if new else self.cache_key
        return bool(new)

    def listening(
        self, home: str, *, at_spots: bool, for_blanks: bool, notes_starts: bool
    ) -> contextlib.AbstractContextManager[None]:
        """The last two follow code that no reading finds, such as a helper that is imported inside a body."""

        def adopts(code: CodeType) -> bool:
            if not is_unknown(code.co_filename, home) or _is_in_an_import():
                return False
            if notes_starts:
                self.started[id(code)] = code
            return for_blanks and bool(_tests_of_blanks(code))

        def hear(frame: FrameType, position: int) -> None:
            if for_blanks and position in _tests_of_blanks(frame.f_code):
                _notice_blank(frame, position)
            if at_spots:
                self._hear(frame, position)

        return stepping(self._codes.values() if at_spots else (), hear, adopts if for_blanks or notes_starts else None)

    def first_met(self, spots: Iterable[Spot]) -> tuple[str, Site] | None:
        spot = next((spot for spot in spots if spot in self._met), None)
        return spot and (spot.reason, Site(spot.code, steps_of(spot.code)[spot.position].offset))

    def _hear(self, frame: FrameType, position: int) -> None:
        for spot in self._spots.get((id(frame.f_code), position), ()):
            if spot in self._met or not spot.matters(frame, position):
                continue
            if (init := _constructor_around(frame)) is None or not _asks_about_tracing(spot):
                self._met.add(spot)
            elif (assumption := f"{init} builds the same from concrete arrays as from traced ones") not in self.assumed:
                self.assumed.append(assumption)


def _is_in_an_import() -> bool:
    """Whether the trace in progress has started one. It gets no argument of ours, and may run a great deal of code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "dsl._checker.trace.tracing":
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _asks_about_tracing(spot: Spot) -> bool:
    error = sys.exception() if spot.matters is _may_catch_our_error else None
    return spot.reason == _ASKS_IF_TRACED or (error is not None and needs_values(error))


def _constructor_around(frame: FrameType | None) -> str | None:
    """Constructors often check the values that they are given, where they can."""
    while frame is not None and owner_of(frame.f_code.co_filename) is not Owner.LANGUAGE:
        if frame.f_code.co_name in ("__init__", "__post_init__"):
            return frame.f_code.co_qualname.rpartition("<locals>.")[2]
        frame = frame.f_back
    return None


def blind_spots(codes: Iterable[CodeType], home: str, given_floats: Collection[CodeType] | None) -> list[Spot]:
    """`home` is the checked function's file.

    If a traced scalar stands for each plain float, `given_floats` is the code that computed with one. Any other code
    of a well-known library tests the types of its own constants.
    """
    spots: list[Spot] = []
    for code in codes:
        is_users = is_unknown(code.co_filename, home)
        has_floats = given_floats is not None and (is_users or code in given_floats)
        spots += (Spot(code, *found) for found in _scan(code, is_users, has_floats))
    return spots


def identity_tests(codes: Iterable[CodeType], home: str) -> Iterator[Spot]:
    """Each `is` that could pick out one of the functions that a callable's stand-in speaks for."""
    for code in (code for code in codes if is_unknown(code.co_filename, home) and not _is_generated(code)):
        for position, (before, step) in enumerate(itertools.pairwise(steps_of(code)), 1):
            if step.kind == "is" and before.kind != "constant":
                yield Spot(code, position, "`is` may tell one callable from another of its type", _always)


@functools.lru_cache(maxsize=4096)
def _tests_of_blanks(code: CodeType) -> frozenset[int]:
    """The positions of the uses that a blank cannot notice by itself."""
    steps = enumerate(steps_of(code))
    asks = (i for i, s in steps if s.kind == "is" or (s.kind == "global" and s.argument in ("type", "callable")))
    return frozenset(() if _is_generated(code) else (*asks, *silent_tests(code)))


def _notice_blank(frame: FrameType, position: int) -> None:
    kind = steps_of(frame.f_code)[position].kind
    asked = [first_argument(frame, position)] if kind == "global" else operands(frame, position, 1 + (kind == "is"))
    if any(value is UNKNOWN for value in asked):  # it may be anything that the frame can reach
        asked = [value for value, _ in contents(frame.f_locals.values())]
        cells = (cell for value in asked if type(value) is FunctionType for cell in value.__closure__ or ())
        asked += [value for value, _ in contents(cells)]
    for blank in (value for value in asked if type(value) is Blank):
        use(blank)


def _is_generated(code: CodeType) -> bool:
    """A dataclass's methods ask only about classes and defaults."""
    return code.co_filename == "<string>" and code.co_name in _OF_DATACLASSES


@functools.lru_cache(maxsize=4096)
def _scan(code: CodeType, is_users: bool, has_floats: bool) -> tuple[tuple[int, str, Any], ...]:
    """Equal code shares the answer, so it must not hold the code."""
    return () if _is_generated(code) else tuple(_find(code, is_users, has_floats))


def _find(code: CodeType, is_users: bool, has_floats: bool) -> Iterator[tuple[int, str, Any]]:
    steps = steps_of(code)
    # A record's check of its fields may pass over a float that is traced: it computes no result.
    tested_types = _FLOATS - {"Array"} if code.co_name == "__post_init__" else _FLOATS
    for index, (kind, argument, _, _) in enumerate(steps):
        name = argument if kind in ("global", "attribute") else None
        is_bare_except = kind == "drop" and steps[index - 1].kind == "handler"
        may_suppress = kind == "WITH_EXCEPT_START" and "suppress" in code.co_names
        if is_users and (kind == "except" or is_bare_except or may_suppress):
            yield index, "an `except` may hide what happens at other sizes", _may_catch_our_error
        may_matter = is_users or not _NUMBERS.isdisjoint(code.co_names)
        if (kind, name) == ("global", "type") and may_matter and not _is_harmless_type(code, steps[index + 1 :]):
            yield index, "`type` would tell a symbolic size from an int; use `isinstance`", _asks_about_a_symbol
        may_be_data = kind == "is" and ("shape" in code.co_names or steps[index - 1].kind in ("local", "[]"))
        if may_be_data and is_users and not _is_named_object(steps[:index]):
            yield index, "`is` would tell apart sizes or arrays that a call may share; use `==` for sizes", _may_be_one
        if is_users and name in ("Tracer", "is_concrete"):
            yield index, _ASKS_IF_TRACED, _always
        if is_users and name in ("is_symbolic_dim", "is_constant_dim"):
            yield index, "the code asks whether a size is symbolic", _always
        if has_floats and not tested_types.isdisjoint(code.co_names):
            reason = "a test for a number's type would not take an unknown float for a float"
            if name in ("isinstance", "isscalar", "is_array") or kind == "match":
                yield index, reason, _always if kind == "match" else _asks_about_a_float


def _always(frame: FrameType, position: int) -> bool:
    return True


def _may_catch_our_error(frame: FrameType, position: int) -> bool:
    """A real call would lack the same module, or the same attribute of an ordinary object."""
    error = sys.exception()
    if isinstance(error, AttributeError) and error.name is not None:
        return _is_stand_in(error.obj)
    is_pythons_own = error is not None and len(traceback_entries(error)) == 1
    if is_pythons_own and all(step.kind != "attribute" for step in steps_of(frame.f_code)):  # it has only its locals
        return any(_is_stand_in(value) for value, _ in contents(frame.f_locals.values()))
    return not isinstance(error, ImportError | StopIteration)


def _asks_about_a_symbol(frame: FrameType, position: int) -> bool:
    return _is_stand_in(first_argument(frame, position))


def _asks_about_a_float(frame: FrameType, position: int) -> bool:
    value = first_argument(frame, position)
    return value is UNKNOWN or (issubclass(type(value), jax.core.Tracer) and not value.shape)


def _may_be_one(frame: FrameType, position: int) -> bool:
    """Whether two objects that a trace has apart could be one in a call, or the reverse."""
    first, second = operands(frame, position, 2)
    if any(value is UNKNOWN or is_symbolic(value) for value in (first, second)):
        return True
    return (first is not second and type(first) is type(second)) or (_is_stand_in(first) and _is_stand_in(second))


def _is_stand_in(value: Any) -> bool:
    """Whether a real call may have a value of another class in its place."""
    is_ours = str(type(value).__module__).startswith("dsl._checker.")
    return value is UNKNOWN or is_ours or is_symbolic(value) or issubclass(type(value), jax.core.Tracer | TensorBase)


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
