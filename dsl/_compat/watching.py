"""Seeing Python functions start and return, without wrapping them."""

import contextlib
import dis
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

Returned = Callable[[Any], None]

_RETURNS = {dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap}
_UNCLAIMED_TOOLS = (3, 4)
"""The ids of `sys.monitoring` that are not set aside for debuggers, coverage, profilers or optimisers."""


class Watcher(Protocol):
    def wants(self, frame: FrameType) -> bool:
        """Whether to watch this frame's code. It is asked once for each code object."""

    def started(self, frame: FrameType) -> Returned | None:
        """What to give the result to, if this call returns and does not raise."""


class Watch:
    """Calls that a watcher makes itself are not seen."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._wanted: dict[int, bool] = {}
        self._codes: list[CodeType] = []
        """Kept alive, so that their ids stay theirs. Equal code may be another module's."""
        self._running: dict[FrameType, Returned] = {}

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        try:
            with self._hooks():
                yield
        finally:
            self._running.clear()

    def _start(self, frame: FrameType) -> bool:
        if (is_wanted := self._wanted.get(id(frame.f_code))) is None:
            self._codes.append(frame.f_code)
            is_wanted = self._wanted[id(frame.f_code)] = self._watcher.wants(frame)
        if is_wanted and (returned := self._watcher.started(frame)) is not None:
            self._running[frame] = returned
        return is_wanted

    if sys.version_info >= (3, 12):

        @contextlib.contextmanager
        def _hooks(self) -> Iterator[None]:
            """Code that is not wanted is switched off at its first call, and then runs at full speed."""
            monitoring, events = sys.monitoring, sys.monitoring.events

            def on_start(code: CodeType, offset: int) -> Any:
                return None if self._start(sys._getframe(1)) else monitoring.DISABLE

            def on_return(code: CodeType, offset: int, result: Any) -> Any:
                if (returned := self._running.pop(sys._getframe(1), None)) is not None:
                    returned(result)
                return monitoring.DISABLE if self._wanted.get(id(code)) is False else None

            tool = next((tool for tool in _UNCLAIMED_TOOLS if monitoring.get_tool(tool) is None), _UNCLAIMED_TOOLS[0])
            monitoring.use_tool_id(tool, "dsl")
            monitoring.register_callback(tool, events.PY_START, on_start)
            monitoring.register_callback(tool, events.PY_RETURN, on_return)
            monitoring.set_events(tool, events.PY_START | events.PY_RETURN)
            try:
                yield
            finally:
                monitoring.set_events(tool, events.NO_EVENTS)
                monitoring.free_tool_id(tool)

    else:

        @contextlib.contextmanager
        def _hooks(self) -> Iterator[None]:
            """A profile function, since coverage and debuggers need the trace function."""
            wanted, running = self._wanted, self._running

            def on_event(frame: FrameType, event: str, result: Any) -> None:
                if event == "call":
                    if wanted.get(id(frame.f_code), True):
                        self._start(frame)
                elif event == "return" and frame in running:
                    returned = running.pop(frame)
                    if frame.f_code.co_code[frame.f_lasti] in _RETURNS:  # the event comes for an exception too
                        returned(result)

            before: Any = sys.getprofile()
            in_threads = threading.getprofile()
            threading.setprofile(on_event)
            sys.setprofile(on_event)
            try:
                yield
            finally:
                sys.setprofile(before if callable(before) else None)
                if hasattr(before, "enable"):  # cProfile's hook is in C, and only it can put that back
                    before.enable()
                threading.setprofile(in_threads)
