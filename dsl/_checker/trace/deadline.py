"""Stopping a body that does not return, or that fills the memory."""

import contextlib
import dataclasses
import faulthandler
import functools
import os
import signal
import sys
import threading
from collections.abc import Iterator

_EXTRA_BYTES = 2**31


@dataclasses.dataclass
class Limit:
    seconds: float = 20.0
    """For one trace."""
    ends_process: bool = False
    """Whether to exit if the body does not heed the signal. Only a worker that is supervised may set this."""
    expiries: int = 0
    """How often the time has run out. A verdict that this took part in is not cached."""


limit = Limit()


class TimedOut(BaseException):
    """Not an `Exception`, so that the traced code does not swallow it."""


@functools.cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def _is_alarm_in_use() -> bool:
    """Python cannot put back a handler that was installed from C."""
    return bool(signal.getitimer(signal.ITIMER_REAL)[0]) or signal.getsignal(signal.SIGALRM) is None


@contextlib.contextmanager
def deadline(seconds: float | None = None) -> Iterator[None]:
    """Raise `TimedOut` in the block. Only the main thread gets signals, and a timer already set is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not hasattr(signal, "setitimer") or _is_alarm_in_use():
        yield
        return

    expiries: list[int] = []

    def expire(number: int, frame: object) -> None:
        expiries.append(number)
        limit.expiries += 1
        raise TimedOut

    seconds = seconds or limit.seconds
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    if limit.ends_process:
        faulthandler.dump_traceback_later(seconds + 3, exit=True, file=_nowhere())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        if limit.ends_process:
            faulthandler.cancel_dump_traceback_later()
        if expiries and not isinstance(sys.exception(), TimedOut):  # swallowed: what followed is our doing
            raise TimedOut


@contextlib.contextmanager
def memory_limit() -> Iterator[None]:
    """In a worker on Linux, make a body that builds something exponential in a size raise `MemoryError`."""
    if sys.platform != "linux" or not limit.ends_process:
        yield
        return
    import resource

    with open("/proc/self/statm") as file:
        used = int(file.read().split()[5]) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + _EXTRA_BYTES if soft < 0 else soft, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
