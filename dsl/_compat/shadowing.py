"""Standing in for a builtin such as `float` in one module, but only where this thread's code calls it.

`isinstance(x, float)`, `dtype=float` and an annotation must still find the builtin. So the stand-in is stored among the
module's globals under a key that looks at who asks, and that equals the name only for the instruction of a call.
"""

import contextlib
import dis
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from dsl._compat.bytecode import steps_from, steps_of


class _CalledName(str):
    def __init__(self, name: str) -> None:
        self._thread = threading.get_ident()

    def __eq__(self, other: object) -> bool:
        is_name = type(other) is str and str.__eq__(self, other) and threading.get_ident() == self._thread
        return is_name and _loads_a_callee(sys._getframe(1))

    def __hash__(self) -> int:
        return str.__hash__(self)


def _loads_a_callee(frame: FrameType) -> bool:
    """As in `int(n)`, where the low bit of the instruction's argument is set, or in `map(int, shape)`."""
    code, offset = frame.f_code, frame.f_lasti
    operation, argument = code.co_code[offset : offset + 2]
    if dis.opname[operation] != "LOAD_GLOBAL":
        return False
    following = steps_from(code, offset)
    before = steps_of(code)[-len(following) - 1 :][0]
    is_mapped = before.kind in ("global", "attribute") and before.argument in ("map", "tree_map")
    return (is_mapped or bool(argument & 1)) and following[1].kind != "attribute"


@contextlib.contextmanager
def shadowing(names: dict[str, Any], builtins: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """`names` are a module's globals. A name that the module defines itself is left alone."""
    entries = {_CalledName(name): stand_in for name, stand_in in builtins.items() if name not in names}
    names.update(entries)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for key in entries:
            del names[key]
