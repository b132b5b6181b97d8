"""Hearing of each instruction of chosen code before it runs, and reading the operands that it is about to get."""

import collections
import contextlib
import dis
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, TypeAlias

from dsl._compat.bytecode import steps_of
from dsl._compat.frames import Owner, owner_of

Listener: TypeAlias = Callable[[FrameType, int], None]
"""Gets a frame, and the position in `steps_of` of the instruction that it runs next."""
Choice: TypeAlias = Callable[[CodeType], bool]

UNKNOWN: Any = object()
"""An operand that only running code could give, such as the result of a call."""

_READS_A_FIELD = (MemberDescriptorType, type(collections.namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_monitoring: Any = getattr(sys, "monitoring", None)
_USER = Owner.USER
"""Looking up a member of an enum is slow, and this one is needed at every call."""
_lock = threading.Lock()
_followers: list["_Follower"] = []


class _Follower:
    def __init__(self, codes: Iterable[CodeType], listener: Listener, adopts: Choice | None) -> None:
        self.thread, self.listener, self.adopts = threading.get_ident(), listener, adopts
        self.codes = {id(code): code for code in codes}
        """By identity: a cell that is run again, or another module, may have equal code."""


def stepping(
    codes: Iterable[CodeType], listener: Listener, adopts: Choice | None = None
) -> contextlib.AbstractContextManager[None]:
    """Follow this thread through some code. `adopts` is asked about any other code of the user's, as it starts."""
    follower = _Follower(codes, listener, adopts)
    if not (follower.codes or adopts):
        return contextlib.nullcontext()
    return (_monitored if _monitoring else _traced)(follower)


@contextlib.contextmanager
def _monitored(follower: _Follower) -> Iterator[None]:
    def listen_to_starts() -> None:
        _monitoring.set_events(_tool(), _monitoring.events.PY_START if any(f.adopts for f in _followers) else 0)

    with _lock:
        _followers.append(follower)
        listen_to_starts()
        for code in follower.codes.values():
            _monitoring.set_local_events(_tool(), code, _monitoring.events.INSTRUCTION)
    try:
        yield
    finally:
        with _lock:
            _followers.remove(follower)
            listen_to_starts()
            for key, code in follower.codes.items():
                if all(key not in other.codes for other in _followers):
                    _monitoring.set_local_events(_tool(), code, 0)


@functools.cache
def _tool() -> int:
    def tell(code: CodeType, offset: int) -> None:
        for follower in _followers.copy():
            if follower.thread == threading.get_ident() and id(code) in follower.codes:
                follower.listener(sys._getframe(1), _position(code, offset))

    def start(code: CodeType, offset: int) -> Any:
        if owner_of(code.co_filename) is not _USER:
            return _monitoring.DISABLE
        for follower in _followers.copy():
            is_new = follower.thread == threading.get_ident() and id(code) not in follower.codes
            if is_new and follower.adopts and follower.adopts(code):
                follower.codes[id(code)] = code
                _monitoring.set_local_events(tool, code, _monitoring.events.INSTRUCTION)
        return None

    tool = next(tool for tool in (4, 3, 2, 5, 1, 0) if _monitoring.get_tool(tool) is None)  # the unreserved first
    _monitoring.use_tool_id(tool, "dsl")
    _monitoring.register_callback(tool, _monitoring.events.INSTRUCTION, tell)
    _monitoring.register_callback(tool, _monitoring.events.PY_START, start)
    return tool


@contextlib.contextmanager
def _traced(follower: _Follower) -> Iterator[None]:
    """Python 3.11 has no `sys.monitoring`."""
    codes, adopts = follower.codes, follower.adopts

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        if id(code := frame.f_code) not in codes:
            if not (adopts and owner_of(code.co_filename) is _USER and adopts(code)):
                return None
            codes[id(code)] = code
        frame.f_trace_opcodes = True
        return step

    def step(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "opcode":
            follower.listener(frame, _position(frame.f_code, frame.f_lasti))
        return step

    outer = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(outer)


def _position(code: CodeType, offset: int) -> int:
    """An `EXTENDED_ARG` is heard in place of its instruction. Any other that is no step has the position -1."""
    while code.co_code[offset] == dis.EXTENDED_ARG:
        offset += 2
    return _positions(code).get(offset, -1)


@functools.lru_cache(maxsize=4096)
def _positions(code: CodeType) -> dict[int, int]:
    return {step.offset: position for position, step in enumerate(steps_of(code))}


def silent_tests(code: CodeType) -> list[int]:
    """The positions of the steps that test a value and call none of its methods: `if x is None`, `case [a, b]`."""
    names = (dis.opname[code.co_code[step.offset]] for step in steps_of(code))
    return [i for i, name in enumerate(names) if name.endswith(("_NONE", "MATCH_SEQUENCE", "MATCH_MAPPING"))]


def operands(frame: FrameType, position: int, count: int) -> list[Any]:
    """The values that the step which a frame runs next will take from the stack."""
    start, values = _read_back(frame, position, count)
    return values if _is_straight(frame.f_code, start, position) else [UNKNOWN] * count


def first_argument(frame: FrameType, position: int) -> Any:
    """What the function that a frame loads next will be called with."""
    steps = steps_of(frame.f_code)
    call = next((i for i in range(position, len(steps)) if steps[i].kind == "call"), None)
    if call is None or not steps[call].argument:
        return UNKNOWN
    start, values = _read_back(frame, call, steps[call].argument)
    return values[0] if start == position + 1 and _is_straight(frame.f_code, position, call) else UNKNOWN


def _is_straight(code: CodeType, first: int, last: int) -> bool:
    """Whether the only way to one step is from an earlier one, and not by a jump, as in `(a if c else b)`."""
    steps = steps_of(code)
    return first >= 0 and not any(steps[first].offset < to <= steps[last].offset for to in _jump_targets(code))


@functools.lru_cache(maxsize=4096)
def _jump_targets(code: CodeType) -> list[int]:
    return [instruction.offset for instruction in dis.get_instructions(code) if instruction.is_jump_target]


def _read_back(frame: FrameType, end: int, count: int) -> tuple[int, list[Any]]:
    """The last operands before a step, and where their steps start: at -1, if that cannot be told."""
    values: list[Any] = []
    for _ in range(count):
        end, value = _operand(frame, end) if end > 0 else (-1, UNKNOWN)
        values.insert(0, value)
    return end, values


def _operand(frame: FrameType, end: int) -> tuple[int, Any]:
    kind, argument, *_ = steps_of(frame.f_code)[end - 1]
    match kind:
        case "constant":
            return end - 1, argument
        case "local":
            return end - 1, frame.f_locals.get(argument, UNKNOWN)
        case "global":
            return end - 1, frame.f_globals.get(argument, frame.f_builtins.get(argument, UNKNOWN))
        case "attribute":
            start, [holder] = _read_back(frame, end - 1, 1)
            return start, _field(holder, argument)
        case "[]":
            start, [holder, key] = _read_back(frame, end - 1, 2)
            with contextlib.suppress(LookupError, TypeError):
                if type(holder) in (tuple, list, dict) and type(key) in (int, str):
                    return start, holder[key]
            return start, UNKNOWN
        case "BUILD_TUPLE" | "|":
            return _read_back(frame, end - 1, argument or 2)[0], UNKNOWN
    return -1, UNKNOWN


def _field(holder: Any, name: str) -> Any:
    """An attribute that is stored, and not computed."""
    found = UNKNOWN if holder is UNKNOWN else inspect.getattr_static(holder, name, UNKNOWN)
    if type(found) in _READS_A_FIELD:
        with contextlib.suppress(AttributeError, TypeError):
            return found.__get__(holder)
    return UNKNOWN if hasattr(type(found), "__get__") else found
