"""Checking many files at once, and giving their reports in order."""

import contextlib
import math
import os
import queue
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dsl._checker.report.diagnostics import Report
from dsl._checker.report.render import printable, short_path
from dsl._cli.errors import ImportFailed, UsageError
from dsl._cli.session import OpenFile, Session, near_names
from dsl._cli.targets import Function, Target

_SECONDS_BEFORE_PROGRESS = 2
_TICK_SECONDS = 0.2


class _Cancelled(Exception):
    """The run is ending early."""


class _Job:
    """One file, however many targets name it."""

    def __init__(self, file: OpenFile) -> None:
        self.file = file
        self.targets: list[Target] = []
        self.functions: list[Function] = []
        self.failure: ImportFailed | None = None
        self.doing = short_path(str(file.file))
        self.results: queue.SimpleQueue[Report | BaseException | None] = queue.SimpleQueue()

    def run(self, is_cancelled: threading.Event) -> None:
        try:
            with self.file:
                self._check(is_cancelled)
        except BaseException as error:
            self.results.put(error)
        self.results.put(None)

    def _check(self, is_cancelled: threading.Event) -> None:
        try:
            self.functions = self.file.functions()
        except ImportFailed as error:
            self.failure = error
            return
        for function in self.file.functions(self.targets):
            if is_cancelled.is_set():
                raise _Cancelled
            self.doing = function.name
            self.results.put(self.file.check(function))


class Run:
    def __init__(self, session: Session, named: dict[str, list[Target]]) -> None:
        """`named` has the files of each target's text."""
        self._session, self._named = session, named
        self._is_cancelled = threading.Event()
        self._jobs: dict[Path, _Job] = {}
        for target in (target for targets in named.values() for target in targets):
            if (real := target.file.resolve()) not in self._jobs:
                self._jobs[real] = _Job(session.open(target))
            self._jobs[real].targets.append(target)

    @contextlib.contextmanager
    def started(self, jobs: int, may_fork: bool) -> Iterator[Iterator[Report]]:
        """The reports, as they come. A terminal shows progress in between."""
        pool, pending = self._session.pool, [j for j in self._jobs.values() if not j.file.is_cached(j.targets)]
        if pending and may_fork:
            pool.start_by_forking()
        pool.shares_imports = len(pending) > 1
        pool.expect((job.file.file, job.file.place) for job in pending)
        self._session.on_wait = self._give_up_if_cancelled
        # More jobs than cores would only slow each down, until a body that is right ran out of time.
        threads = ThreadPoolExecutor(min(jobs, usable_cores()))
        try:
            for job in self._jobs.values():
                if job in pending:
                    threads.submit(job.run, self._is_cancelled)
                else:
                    job.run(self._is_cancelled)
            yield self._reports(shows_progress=bool(pending) and sys.stderr.isatty())
        finally:
            self._is_cancelled.set()
            threads.shutdown(cancel_futures=True)

    def problems(self) -> list[UsageError]:
        """The files that could not be imported, and the targets that name no function."""
        found: list[UsageError] = [job.failure for job in self._jobs.values() if job.failure]
        for text, targets in self._named.items():
            jobs = [self._jobs[target.file.resolve()] for target in targets]
            functions = [function for job in jobs for function in job.functions]
            is_named = bool(targets) and targets[0].function is not None and not any(job.failure for job in jobs)
            if is_named and not any(targets[0].selects(function.name) for function in functions):
                near = near_names(targets[0].function, functions)
                found.append(UsageError(f"{text} is no function or class with a tensor annotation{near}"))
        return found

    def whole_files(self) -> list[Path]:
        """Those of which every function was checked."""
        jobs = (job for job in self._jobs.values() if not job.failure)
        return [job.file.file for job in jobs if any(target.function is None for target in job.targets)]

    def _give_up_if_cancelled(self, seconds: float) -> None:
        if self._is_cancelled.is_set():
            raise _Cancelled

    def _reports(self, shows_progress: bool) -> Iterator[Report]:
        from tqdm import tqdm

        total, delay = len(self._jobs), _SECONDS_BEFORE_PROGRESS
        with tqdm(total=total, unit="file", delay=delay, leave=False, disable=not shows_progress, miniters=0) as bar:
            for job in self._jobs.values():
                while True:
                    bar.set_postfix_str(printable(job.doing), refresh=False)
                    bar.update(0)
                    with contextlib.suppress(queue.Empty):
                        if (result := job.results.get(timeout=_TICK_SECONDS)) is None:
                            break
                        if isinstance(result, BaseException):
                            raise result
                        bar.clear()
                        yield result
                bar.update()


def usable_cores() -> int:
    """A container may see many cores and have the time of only a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
