"""Giving each file a worker that has imported nothing but what the file itself would import.

Imports take longer than most checks, so a worker that has taken costly steps stays as a template, and is forked for
each file that needs those steps. Where forking is not safe, each file gets a new process.
"""

import collections
import contextlib
import itertools
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsl._cli.caching.inputs import View
from dsl._cli.errors import ImportFailed
from dsl._cli.settings import Settings
from dsl._cli.targets import Place
from dsl._cli.workers.keeper import Keeper
from dsl._cli.workers.process import Lost, OnWait, Process
from dsl._cli.workers.steps import Step, Steps

_SECONDS_WORTH_SHARING = 0.25
_MOST_UNUSED_TEMPLATES, _MOST_IDLE = 8, 2


class Request(NamedTuple):
    file: Path
    place: Place
    settings: Settings
    on_wait: OnWait

    def call(self, process: Process, method: str, *arguments: object) -> Any:
        return process.call(self.settings, self.on_wait, method, *arguments)


class _Prepared(NamedTuple):
    """A worker that has loaded no file yet."""

    process: Process
    steps: frozenset[Step] = frozenset()
    seconds: float = 0
    place: Place | None = None

    @property
    def packages(self) -> set[Step]:
        return {step for step in self.steps if isinstance(step, Path)}

    def suits(self, steps: list[Step], place: Place, view: View) -> bool:
        """Whether it is on the way to these steps. Libraries may change places, but not across a package."""
        packages = self.packages
        reached = itertools.takewhile(lambda step: isinstance(step, str) or step in packages, steps)
        is_on_the_way = self.steps.issubset(reached) and (self.place == place or not packages)
        return is_on_the_way and not self.process.is_stopped and view.confirms(self.process.inputs, place.search)


class Pool:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.shares_imports = True
        self._environment, self._view, self._plans = environment, View(environment), Steps()
        self._can_fork = sys.platform == "linux"
        self._keeper: Keeper | None = None
        self._running: list[Process] = []
        self._root: Process | None = None
        self._templates: list[_Prepared] = []
        self._spares: list[_Prepared] = []
        self._idle: list[Process] = []
        """They have imported a package that imports its own files, so those need no other."""
        self._demand = collections.Counter[Step]()
        self._threaded: set[Step] = set()
        self._failed: set[Step] = set()
        self._lock, self._starting = threading.RLock(), threading.Lock()
        self._preparing = collections.defaultdict[Step | None, threading.Lock](threading.Lock)

    def start_by_forking(self) -> None:
        """Only for a process that has started no thread."""
        if self._can_fork and not self._running:
            self._root = self._adopt(Process.start(self._environment, by_forking=True))

    def expect(self, files: Iterable[tuple[Path, Place]]) -> None:
        """Libraries that many of these files import will be imported first, so that more is shared."""
        for file, place in files if self._can_fork and self.shares_imports else ():
            self._demand.update(self._plans.of(file, place))

    def take(self, request: Request) -> Process:
        """A worker that is ready to load the file, or `Lost`."""
        return self._take_idle(request) or self._prepare(request).process

    def give_back(self, process: Process, is_reusable: bool) -> None:
        if is_reusable:
            with self._lock:
                self._idle.append(process)
        else:
            self._stop(process)

    def keep_spare(self, request: Request, steps: list[Step] | None = None) -> None:
        """Import ahead of time JAX, and those of a file's libraries that no template can hold."""
        steps = self._steps(request) if steps is None else steps
        libraries = list(itertools.takewhile(lambda step: isinstance(step, str), steps))
        if not (self._can_fork and self._templates) or self._threaded.intersection(libraries):
            with contextlib.suppress(Lost):
                spare = self._prepare(request, libraries)
                for step in libraries:
                    if not spare.process.is_stopped:
                        spare, _ = self._preload(spare, [step], request)
                if spare.steps or not self._can_fork:
                    self._spares.append(spare)
                else:
                    self._stop(spare.process)

    def refresh(self) -> None:
        """Let go of the workers that have read what has changed since."""
        self._view, self._plans = View(self._environment), Steps()
        self._failed = {step for step in self._failed if isinstance(step, str)}
        while self._idle:
            self._stop(self._idle.pop())
        stale = [t for t in self._templates if t.place and not self._view.confirms(t.process.inputs, t.place.search)]
        self._templates = [template for template in self._templates if template not in stale]
        for template in reversed(stale):
            self._stop(template.process)

    def close(self) -> None:
        while self._running:
            self._stop(self._running[-1])  # a template must outlive its forks, to collect them
        if self._keeper is not None:
            self._keeper.close()
            self._keeper = None

    def _take_idle(self, request: Request) -> Process | None:
        with self._lock:
            for process in self._idle:
                with contextlib.suppress(Lost):
                    if request.call(process, "has_imported", request.file, request.place):
                        self._idle.remove(process)
                        return process
            stale = self._idle.pop(0) if len(self._idle) > _MOST_IDLE else None
        if stale is not None:
            self._stop(stale)
        return None

    def _steps(self, request: Request) -> list[Step]:
        steps = self._plans.of(request.file, request.place) if self.shares_imports else []
        return list(itertools.takewhile(lambda step: step not in self._failed, steps))

    def _prepare(self, request: Request, steps: list[Step] | None = None) -> _Prepared:
        steps = self._steps(request) if steps is None else steps
        while self._spares:
            if (spare := self._spares.pop()).suits(steps, request.place, self._view):
                return self._entered(spare, request)
            self._stop(spare.process)
        # One at a time in a package, or each job would import its libraries.
        with self._preparing[next((step for step in steps if isinstance(step, Path)), None)]:
            prepared = self._through_templates(request, steps) if self._can_fork else None
        return prepared or self._entered(_Prepared(self._spawn()), request)

    def _through_templates(self, request: Request, wanted: list[Step]) -> _Prepared | None:
        with self._starting:
            if not self._templates or self._templates[0].process.is_stopped:
                root, self._root = _Prepared(self._root or self._spawn()), None
                self._can_fork = _patient(request).call(root.process, "start", self.shares_imports)
                if not self._can_fork:
                    return self._entered(root, request)
                self._templates.insert(0, root)
        for _ in range(len(wanted) + 1):  # each round settles a step
            steps = self._shareable(wanted)
            if (prepared := self._fork(steps, request)) is None:
                return None
            if rest := [step for step in steps if step not in prepared.steps]:
                prepared, is_template = self._preload(prepared, rest, request)
                if is_template and prepared.suits(steps, request.place, self._view):
                    self._keep(prepared)
                    continue
                if prepared.process.is_stopped:
                    continue
            return prepared
        return None

    def _shareable(self, steps: list[Step]) -> list[Step]:
        """Without those that start threads or fail, and with the most wanted libraries first."""
        kept: list[Step] = []
        for step in steps:
            if step in self._failed or (isinstance(step, Path) and step in self._threaded):
                break
            if not any(f"{step}.".startswith(f"{other}.") for other in tuple(self._threaded)):
                kept.append(step)
        runs = [list(run) for _, run in itertools.groupby(kept, key=lambda step: isinstance(step, str))]
        for libraries in (run for run in runs if isinstance(run[0], str)):
            libraries.sort(key=lambda step: (-self._demand[step], step))
        return list(itertools.chain(*runs))

    def _preload(self, prepared: _Prepared, steps: list[Step], request: Request) -> tuple[_Prepared, bool]:
        """Take steps until they are worth sharing, which the second result tells. A worker that one spoils is ended."""
        taken, seconds = set(prepared.steps), 0.0
        for step in steps:
            asking = request if isinstance(step, Path) else _patient(request)
            try:
                cost, can_fork = asking.call(prepared.process, "preload", step)
            except (Lost, ImportFailed):
                self._failed.add(step)  # the file will meet it again, and say where
                self._stop(prepared.process)
                return prepared, False
            if cost is not None:
                taken.add(step)
                seconds += cost
            if not can_fork:
                self._threaded.add(step)
            if not can_fork or seconds > _SECONDS_WORTH_SHARING:
                break
        is_template = can_fork and seconds > _SECONDS_WORTH_SHARING
        return _Prepared(prepared.process, frozenset(taken), prepared.seconds + seconds, request.place), is_template

    def _fork(self, steps: list[Step], request: Request) -> _Prepared | None:
        """The template that has come furthest on the way."""
        with self._lock:
            suitable = [template for template in self._templates if template.suits(steps, request.place, self._view)]
            if not suitable:
                return None
            template = max(suitable, key=lambda template: template.seconds)
            process = self._adopt(template.process.fork(request.settings))
        return self._entered(template._replace(process=process), request)

    def _keep(self, template: _Prepared) -> None:
        with self._lock:
            in_use = {process.template for process in self._running}
            unused = [other for other in self._templates[1:] if other.process not in in_use]
            if len(unused) >= _MOST_UNUSED_TEMPLATES:
                self._templates.remove(unused[0])
                self._stop(unused[0].process)
            self._templates.append(template)

    def _entered(self, prepared: _Prepared, request: Request) -> _Prepared:
        _patient(request).call(prepared.process, "enter", request.file, request.place)
        return prepared

    def _spawn(self) -> Process:
        return self._adopt(Process.start(self._environment, by_forking=False))

    def _adopt(self, process: Process) -> Process:
        with self._lock:
            self._running.append(process)
            self._keeper = self._keeper or Keeper()
            self._keeper.tell(process.pid)
        return process

    def _stop(self, process: Process) -> None:
        process.stop()
        with self._lock:
            if process in self._running and self._keeper is not None:
                self._running.remove(process)
                self._keeper.tell(process.pid)


def _patient(request: Request) -> Request:
    """For work that the next request would only have to do again, such as importing a library."""
    return request._replace(on_wait=lambda seconds: request.on_wait(0))
