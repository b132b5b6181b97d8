"""Checking in a process of its own, so that a body that exits, crashes or hangs does not end the run."""

import contextlib
import difflib
import multiprocessing
import re
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Self

from dsl._checker.report.diagnostics import Report
from dsl._checker.report.inferred import Inferred
from dsl._cli.errors import ImportFailed
from dsl._cli.serving import Function, Service, serve
from dsl._cli.settings import Settings
from dsl._cli.targets import Target

_IS_FATAL = re.compile("the body (did not return|crashed|ended|cut)")
_TICK_SECONDS = 0.2
_LEAST_PATIENCE_SECONDS = 60
_TIMEOUTS_OF_PATIENCE = 30
"""The worker stops a trace by itself. This bounds a whole request, in case the checked code has disarmed that."""
_NAMES_SHOWN = 8


class _Lost(Exception):
    """The process is gone. The text says how, as a predicate."""


class Worker:
    """The parent's end. The process starts on first use, and again after it is lost."""

    def __init__(self, settings: Settings, may_fork: bool = False) -> None:
        self.settings = settings
        self.on_wait: Callable[[float], object] = lambda seconds: None
        """Called now and then with how long a request has run. If it raises, the process is ended."""
        # Forking saves importing JAX again, but is safe only before any thread has started.
        self._context: Any = multiprocessing.get_context("fork" if may_fork and sys.platform == "linux" else "spawn")
        self._running: tuple[BaseProcess, Connection] | None = None
        self._folder = Path.cwd()
        self._has_imported = self._is_reused = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def functions(self, target: Target) -> list[Function]:
        """Import a target, or raise `ImportFailed`."""
        self._has_imported = True
        try:
            found: list[Function] = self._call(Service.functions, target)
        except _Lost as loss:
            raise ImportFailed(target.file, f"it {loss}") from None
        except ImportFailed as error:
            if not (error.from_library and self._is_reused):
                raise
            self.stop()  # the library may remember the last import, which is no fault of the file's
            return self.functions(target)
        return [function for function in found if target.selects(function.name)]

    def near_names(self, targets: list[Target]) -> str:
        """The end of a message for targets that select no function: the names that may have been meant."""
        wanted = targets[0].function if targets else None
        if wanted is None:
            return ""
        names = [function.name for target in targets for function in self.functions(target._replace(function=None))]
        spellings = {part: name for name in names for part in (name.rpartition(".")[2], name)}
        spellings |= {owner: owner for name in names if (owner := name.rpartition(".")[0])}
        near = dict.fromkeys(spellings[part] for part in difflib.get_close_matches(wanted, spellings))
        if near:
            return f"; did you mean {' or '.join(near)}?"
        shown = list(dict.fromkeys(names))
        return f"; there are {', '.join(shown[:_NAMES_SHOWN])}{', ...' * (len(shown) > _NAMES_SHOWN)}" if shown else ""

    def check(self, function: Function) -> Report:
        try:
            report: Report = self._call(Service.check, function)
        except _Lost as loss:
            return function.skipped(f"the body {loss}")
        except ImportFailed as error:
            return function.skipped(str(error))
        return report

    def infer(self, function: Function, report: Report) -> list[Inferred]:
        """The types of the assignments, unless the report shows that tracing again would hang or crash again."""
        with contextlib.suppress(_Lost, ImportFailed):
            if not _IS_FATAL.match(report.reason or ""):
                return list(self._call(Service.infer, function))
        return []

    def project_files(self, target: Target) -> frozenset[str]:
        """The user's files that importing and checking a target has read."""
        with contextlib.suppress(_Lost, ImportFailed):
            return frozenset(self._call(Service.project_files, target))
        return frozenset()

    def refresh(self, folder: Path) -> None:
        """Have a warm process ready that will read the user's files anew, as from this working folder."""
        self._folder, self._is_reused = folder, self._has_imported
        with contextlib.suppress(_Lost):
            if not self._call(Service.forget, folder):
                self.stop()

    def stop(self) -> None:
        running, self._running = self._running, None
        self._has_imported = self._is_reused = False
        if running is not None:
            running[0].kill()
            running[0].join()
            running[1].close()

    def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            process, connection = self._running or self._start()
            with contextlib.suppress(OSError):  # waiting will find that it has died
                connection.send((self.settings, method, arguments))
            reply = self._receive(process, connection, self.on_wait)
        except BaseException:
            self.stop()
            raise
        if isinstance(reply, ImportFailed):
            raise reply
        return reply

    def _start(self) -> tuple[BaseProcess, Connection]:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=serve, args=(theirs, ours, self._folder))
        process.start()
        theirs.close()
        self._running = process, ours
        self._receive(process, ours, lambda seconds: self.on_wait(0))
        return process, ours

    def _receive(self, process: BaseProcess, connection: Connection, on_wait: Callable[[float], object]) -> Any:
        start, patience = time.monotonic(), max(self.settings.timeout * _TIMEOUTS_OF_PATIENCE, _LEAST_PATIENCE_SECONDS)
        with contextlib.suppress(EOFError, OSError):
            # A child of the worker may hold the pipe open, so its end is no sure sign of the worker's.
            while not connection.poll(_TICK_SECONDS) and process.is_alive():
                on_wait(time.monotonic() - start)
                if time.monotonic() - start > patience:
                    raise _Lost(f"did not return within {patience:g} s")
            if connection.poll():
                return connection.recv()
        process.join(_TICK_SECONDS * 5)
        raise _Lost(_cause_of_death(process.exitcode, time.monotonic() - start > self.settings.timeout))


def _cause_of_death(status: int | None, is_late: bool) -> str:
    if status is not None and status < 0:
        return f"crashed the process ({signal.strsignal(-status)})"
    if status == 1 and is_late:  # the watchdog's status
        return "did not return, and could not be interrupted"
    return "cut the checker off from its process" if status is None else f"ended the process with status {status}"
