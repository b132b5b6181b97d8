"""The command's end of one worker. A worker that exits, crashes or hangs does not end the run."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import dsl
from dsl._cli.caching.inputs import Inputs
from dsl._cli.errors import ImportFailed
from dsl._cli.settings import Settings
from dsl._cli.workers.keeper import end_group

OnWait = Callable[[float], object]
"""Called now and then with how long a request has run. If it raises, the worker is ended."""

_TICK_SECONDS = 0.2
_LEAST_PATIENCE_SECONDS = 60
_TIMEOUTS_OF_PATIENCE = 30
"""The worker stops a trace by itself. This bounds a whole request, in case the checked code has disarmed that."""
_starting = threading.Lock()


class Lost(Exception):
    """The process is gone. The text says how, as a predicate."""


class Process:
    def __init__(self, connection: Connection, pid: int, status: Callable[[bool], int | None]) -> None:
        """`status` gives the exit status, or None while it runs. With True it ends the process first."""
        self.pid, self.is_stopped = pid, False
        self.template: Process | None = None
        """The worker that it is a fork of."""
        self.inputs: Inputs = {}
        """All that it has read."""
        self._connection, self._status = connection, status
        self._lock = threading.RLock()

    @staticmethod
    def start(environment: Mapping[str, str], by_forking: bool) -> "Process":
        """Forking saves starting Python, but is safe only before any thread has started."""
        context: Any = multiprocessing.get_context("fork" if by_forking else "spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_main, args=(theirs, ours, dict(environment)))
        with _starting:
            present = dict(os.environ)  # a test may have changed it
            _set_environment(environment)
            try:
                process.start()
            finally:
                _set_environment(present)
        theirs.close()

        def status(ends: bool) -> int | None:
            if ends:
                process.kill()
                process.join()
            return process.exitcode  # type: ignore[no-any-return]

        return Process(ours, process.pid, status)

    def fork(self, settings: Settings) -> "Process":
        """A copy of the worker as it is."""
        ours, theirs = multiprocessing.Pipe()
        with self._lock, theirs:
            if self.is_stopped:
                raise Lost("was ended")
            with contextlib.suppress(OSError):
                self._connection.send((settings, "fork", ()))
                reduction.send_handle(self._connection, theirs.fileno(), self.pid)
            pid = self._reply(settings, None)

        def status(ends: bool) -> int | None:
            with contextlib.suppress(Lost):
                return self.call(settings, None, "status_of", pid, ends)  # type: ignore[no-any-return]
            return None

        copy = Process(ours, pid, status)
        copy.template, copy.inputs = self, dict(self.inputs)
        return copy

    def call(self, settings: Settings, on_wait: OnWait | None, method: str, *arguments: object) -> Any:
        """Call a method of the worker's `Service`."""
        with self._lock:
            if self.is_stopped:
                raise Lost("was ended")
            with contextlib.suppress(OSError):  # waiting will find that it has died
                self._connection.send((settings, method, arguments))
            return self._reply(settings, on_wait)

    def stop(self) -> None:
        if not self.is_stopped:
            self.is_stopped = True
            end_group(self.pid)
            self._status(True)
            self._connection.close()

    def _reply(self, settings: Settings, on_wait: OnWait | None) -> Any:
        try:
            reply, inputs = self._receive(settings.timeout, on_wait)
        except BaseException:
            self.stop()
            raise
        self.inputs |= inputs
        if isinstance(reply, ImportFailed):
            raise reply
        return reply

    def _receive(self, timeout: float, on_wait: OnWait | None) -> Any:
        start, patience = time.monotonic(), max(timeout * _TIMEOUTS_OF_PATIENCE, _LEAST_PATIENCE_SECONDS)
        with contextlib.suppress(EOFError, OSError):
            # A child of the worker may hold the pipe open, so its end is no sure sign of the worker's.
            while not self._connection.poll(_TICK_SECONDS) and self._status(False) is None:
                if on_wait is not None:
                    on_wait(time.monotonic() - start)
                if time.monotonic() - start > patience:
                    raise Lost(f"did not return within {patience:g} s")
            if self._connection.poll():
                return self._connection.recv()
        ended = time.monotonic()
        while (status := self._status(False)) is None and time.monotonic() - ended < _TICK_SECONDS * 5:
            time.sleep(0.01)
        raise Lost(_cause_of_death(status, ended - start > timeout))


def _main(connection: Connection, parents_end: Connection, environment: dict[str, str]) -> None:
    parents_end.close()  # so that the parent's death is seen
    if sys.platform != "win32":
        os.setpgid(0, 0)
        for number in (signal.SIGTTIN, signal.SIGTTOU):  # a terminal would stop a group that is not in the foreground
            signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # standard output is the report's alone
    sys.stdout = sys.stderr
    multiprocessing.set_start_method(None, force=True)  # how we were started is not the checked code's choice
    dsl._load_names()
    from dsl._cli.workers.serving import serve

    serve(connection, environment)


def _set_environment(wanted: Mapping[str, str]) -> None:
    if os.environ != wanted:
        os.environ.clear()
        os.environ.update(wanted)


def _cause_of_death(status: int | None, is_late: bool) -> str:
    if status is not None and status < 0:
        return f"crashed the process ({signal.strsignal(-status)})"
    if status == 1 and is_late:  # the watchdog's status
        return "did not return, and could not be interrupted"
    return "cut the checker off from its process" if status is None else f"ended the process with status {status}"
