"""Who made a step: the user's frames, the functions they called, and what their bytecode says."""

import bisect
import dis
import functools
import linecache
import os
from collections.abc import Iterator
from types import CodeType
from typing import Any, Protocol

from dsl._compat.frames import Owner, Site, is_installed, is_own, owner_of

_WRAPPERS = frozenset(
    {"op", "meth", "prop", "__call__", "wrapper", "reraise_with_filtered_traceback", "cache_miss", "_run_python_pjit"}
)
_PLUMBING = ("pjit.py", "core.py", "partial_eval.py", "batching.py", "ad.py", "source_info_util.py")


class Frames(Protocol):
    """The stack at which a step was traced."""

    def stack(self) -> Iterator[Site | str]:
        """The frames, innermost first, with the name of each jitted function in its place."""

    def is_derivative(self) -> bool:
        """Whether the step belongs to a backward pass, which nobody wrote."""


class Call:
    def __init__(self, frames: Frames) -> None:
        users: list[Site] = []
        self.names: set[str] = set()
        """The functions between the innermost frame of the user's and the primitive."""
        self.jax_function = ""
        """The function of JAX that was called from outside JAX. It is empty if JAX inlined it."""
        self.caller: Owner | None = None
        """Whose code called JAX."""
        for frame in frames.stack():
            if isinstance(frame, str):
                name, owner = frame, Owner.JAX
            else:
                name, owner = frame.code.co_name, owner_of(frame.code.co_filename)
                if self.caller is None and owner in (Owner.USER, Owner.LANGUAGE):
                    self.caller = owner
                if owner is Owner.USER:
                    users.append(frame)
                    continue
            if not users:
                self.names.add(name)
            if self.caller is None and owner is Owner.JAX and not _is_wrapper(name, frame):
                self.jax_function = name
        self.user_frames = tuple(users)

    @property
    def own_frames(self) -> tuple[Site, ...]:
        """The user's frames, without those of the libraries that they called."""
        own = tuple(frame for frame in self.user_frames if not is_installed(frame.code.co_filename))
        return own or self.user_frames

    def site(self, home: str) -> Site | None:
        """The innermost frame in the user's own code, or in the library that is being checked."""
        return next((frame for frame in self.user_frames if is_own(frame.code.co_filename, home)), None)

    def is_same(self, other: "Call") -> bool:
        """Whether both steps come from one instruction of the user's."""
        return self.user_frames == other.user_frames

    def may_pass(self, *keywords: str) -> bool:
        """Whether the user's call has one of these keyword arguments, or `**kwargs` that could."""
        code, recent = self._recent_instructions(3)
        for instruction in recent:
            if instruction.opname == "CALL_FUNCTION_EX":
                return True
            if instruction.opname in ("KW_NAMES", "LOAD_CONST"):
                names = code.co_consts[instruction.arg or 0]
                if isinstance(names, tuple) and any(keyword in names for keyword in keywords):
                    return True
        return False

    def right_literal(self) -> Any:
        """The literal to the right of the user's operator as it was typed, before JAX cast it; or None."""
        _, recent = self._recent_instructions(2)
        if len(recent) == 2 and recent[1].opname in ("BINARY_OP", "COMPARE_OP"):
            return recent[0].argval if recent[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None
        return None

    def source(self) -> tuple[str, str, str]:
        """The text of the user's expression, between what precedes and follows it. Empty unless it is on one line."""
        code, recent = self._recent_instructions(1)
        line, last, start, end = (recent[0].positions if recent else None) or (None,) * 4
        if line is None or line != last or start is None:
            return "", "", ""
        text = linecache.getline(code.co_filename, line).encode()  # columns count bytes
        before, own, after = (part.decode(errors="replace") for part in (text[:start], text[start:end], text[end:]))
        return before, own, after

    def _recent_instructions(self, count: int) -> tuple[CodeType, list[dis.Instruction]]:
        return self.user_frames[0].code, _up_to(self.user_frames[0], count)


def line_of(site: Site) -> int | None:
    return next((last.positions.lineno for last in _up_to(site, 1) if last.positions), None)


def _is_wrapper(name: str, frame: Site | str) -> bool:
    return name in _WRAPPERS or (not isinstance(frame, str) and os.path.basename(frame.code.co_filename) in _PLUMBING)


class _Same:
    """A code object as a key by identity, since hashing one reads all of it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.code is self.code


@functools.lru_cache(maxsize=64)
def _instructions(key: _Same) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(key.code) if instruction.opname != "EXTENDED_ARG"]


def _up_to(site: Site, count: int) -> list[dis.Instruction]:
    """The last instructions that ran, ending with the site's own."""
    instructions = _instructions(_Same(site.code))
    end = bisect.bisect_right(instructions, site.lasti, key=lambda instruction: instruction.offset)
    return instructions[max(end - count, 0) : end]
