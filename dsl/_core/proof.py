"""The proof in progress and the typed call in progress, as the code that they run sees them."""

import dataclasses
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any


@dataclasses.dataclass
class Scope:
    """The dimension names of the innermost typed call."""

    function: str
    codes: frozenset[CodeType]
    """The function's code and all code nested in it: the names mean nothing in other functions."""
    sizes: dict[str, Any]
    """A size for each name, and a tuple of sizes for each `*name`."""


class _State(threading.local):
    scope: Scope | None = None
    reuse: Callable[[tuple[object, ...], Any, Callable[[], Any]], Any] | None = None
    """In a proof: given a typed function with its code, its arguments and the call, the result, traced only if new."""
    checking = False
    """Whether the checker is tracing, with symbolic sizes or with witnesses."""
    calls: list[Any] | None = None
    """In a check: where a typed function that would be proved before it runs notes its signature and arguments."""
    trusts = False
    """Whether a trusted function is taken at its word. An export needs its body."""
    is_trying_out = False
    """Whether a callable is being traced to see if it fits its type. Those inside it then need not be."""

    def __reduce__(self) -> str:
        return "state"  # cloudpickle takes a wrapper's globals along


state = _State()

checks_running: list[None] = []
"""An item for each trace of the checker in any thread. A hot path tests this first, as `state` is slow to read."""
