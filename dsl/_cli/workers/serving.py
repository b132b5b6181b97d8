"""What runs in a worker's process: it imports one of the user's files and answers the command's requests."""

import contextlib
import gc
import importlib
import inspect
import os
import pkgutil
import signal
import sys
import time
import warnings
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import jax

from dsl._checker import analyses
from dsl._checker.inferring import infer
from dsl._checker.report.diagnostics import Report
from dsl._checker.report.inferred import Inferred
from dsl._checker.report.places import definition_of
from dsl._checker.trace import deadline
from dsl._cli.caching.recording import Recorder
from dsl._cli.collecting import collect
from dsl._cli.errors import ImportFailed
from dsl._cli.importing import Importer, importing, source_of
from dsl._cli.settings import Settings
from dsl._cli.targets import Function, Place
from dsl._cli.workers.marks import held_by
from dsl._cli.workers.steps import Step
from dsl._signatures.signature import display_name
from dsl._wrappers.checking import check_contract
from dsl._wrappers.contract import Contract


class Service:
    settings: Settings
    """Those of the request in hand."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.recorder, self._importer = Recorder(environment), Importer()
        self._file = Path()
        self._contracts: dict[Function, Contract] = {}
        self._statuses: dict[int, int] = {}
        self._options: dict[str, Any] = {}
        self._as_imported: tuple[dict[str, str], list[Any]] | None = None

    def start(self, warms_up: bool) -> bool:
        """Whether this process can serve as a template."""
        for module in pkgutil.iter_modules(analyses.__path__) if warms_up else ():  # each fork would, with Z3
            importlib.import_module(f"{analyses.__name__}.{module.name}")
        return _can_fork()

    def enter(self, file: Path, place: Place) -> None:
        self._file = file
        self._importer.enter(file, place)
        self.recorder.enter(place.search, str(place.root / file.relative_to(place.root).parts[0]))
        for folder in file.parents:  # these decide what the root is
            self.recorder.note("file", str(folder / "__init__.py"))
            if folder == place.root:
                break

    def preload(self, step: Step) -> tuple[float | None, bool]:
        """The processor time of a step, or None if it imported nothing, and whether forking is still safe."""
        start, count, options = time.process_time(), len(sys.modules), dict(jax.config.values)
        with importing(self._file):
            if isinstance(step, Path):
                self._importer.load(step)
            else:
                package, _, name = step.rpartition(".")
                __import__(package or name, fromlist=[name] if package else [])
        if isinstance(step, str) and not options.items() <= jax.config.values.items():
            raise ImportFailed(self._file, f"{step} sets an option of JAX, so it must be imported in its turn")
        return (None, True) if len(sys.modules) == count else (time.process_time() - start, _can_fork())

    def status_of(self, pid: int, ends: bool) -> int | None:
        """The exit status of a fork of this process, or None while it runs. With `ends`, it is ended and forgotten."""
        if pid not in self._statuses:
            if ends:
                os.kill(pid, signal.SIGKILL)
            found, status = os.waitpid(pid, 0 if ends else os.WNOHANG)
            if found:
                self._statuses[pid] = os.waitstatus_to_exitcode(status)
        return self._statuses.pop(pid) if ends else self._statuses.get(pid)

    def load(self, file: Path) -> list[Function]:
        sys.argv = [str(file)]
        self.recorder.note("file", str(file))
        with importing(file):
            module = self._importer.load(file)
            self._options, self._as_imported = dict(jax.config.values), self._as_imported or self._state()
            self._contracts = {_identify(contract, n): contract for n, contract in enumerate(collect(module))}
        return list(self._contracts)

    def check(self, function: Function) -> tuple[Report | str, bool]:
        """The report or why there is none, and whether another run would surely give the same."""
        if (contract := self._contracts.get(function)) is None:
            return "the file changed while it was being checked", False
        expiries = deadline.limit.expiries
        try:
            report = check_contract(contract, self.settings.ignore)
        except BaseException as error:  # this process ignores Ctrl-C, so even that is the checked code's doing
            is_repeatable = not isinstance(error, MemoryError | OSError | deadline.TimedOut)
            return f"the checker failed with {type(error).__name__}: {error}", is_repeatable
        return report, deadline.limit.expiries == expiries

    def infer(self, function: Function, with_expressions: bool) -> list[Inferred]:
        found: list[Inferred] = []
        with contextlib.suppress(BaseException):  # the report has said why
            signature = self._contracts[function].signature()
            found += infer(signature)
            found += infer(signature, of_expressions=True) if with_expressions else ()
        return found

    def has_its_options(self) -> bool:
        """Whether no body has changed an option of JAX, which would bear on the functions after it."""
        return bool(self._options.items() <= jax.config.values.items())

    def is_reusable(self) -> bool:
        """Whether it may have imported other files too, and the checks have left no mark that those could see."""
        if not (self._importer.has_others and self._as_imported and self.has_its_options()):
            return False
        (environment, held), (first_environment, first_held) = self._state(), self._as_imported
        return environment == first_environment and [*map(id, held)] == [*map(id, first_held)]

    def has_imported(self, file: Path, place: Place) -> bool:
        return self._importer.has_imported(file, place)

    def _state(self) -> tuple[dict[str, str], list[Any]]:
        """The environment, and the objects that the user's modules hold."""
        modules = list(sys.modules.values()) if self._importer.has_others else []
        return self.recorder.environment_now(), held_by([x for x in modules if self.recorder.follows(source_of(x))])


def serve(connection: Connection, environment: dict[str, str]) -> None:
    service = Service(environment)
    # The targets are only checked, so a call at their top level need not wait for a proof, or fail by it.
    os.environ["DSL_CHECK"] = "calls"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave the GPU's memory to the user's programs
    sys.dont_write_bytecode = True
    gc.set_threshold(50_000, 20, 100)  # JAX's caches keep most of a trace's objects, so frequent sweeps free little
    service.recorder.start()
    with contextlib.suppress(EOFError, OSError):
        while True:
            service.settings, method, arguments = connection.recv()
            deadline.limit.seconds, deadline.limit.ends_process = service.settings.timeout, True
            if method == "fork":
                connection = _fork(connection)
                continue
            try:
                reply = getattr(service, method)(*arguments)
            except ImportFailed as error:
                reply = error
            connection.send((reply, service.recorder.take()))
    os._exit(0)  # without waiting for the user's threads


def _fork(connection: Connection) -> Connection:
    """The connection on which each of the two processes goes on."""
    childs = Connection(reduction.recv_handle(connection))
    gc.freeze()  # or each fork would copy all its memory in order to collect it
    if pid := os.fork():
        childs.close()
        connection.send((pid, {}))
        return connection
    os.setpgid(0, 0)
    connection.close()
    return childs


def _can_fork() -> bool:
    """A fork has no threads but the caller's, so it would hang on a pool such as XLA's, once JAX has made an array."""
    if sys.platform != "linux":
        return False
    if _count_threads() > 1:  # OpenBLAS puts its threads away when it sees a fork
        with warnings.catch_warnings(action="ignore"):
            os.waitpid(os.fork() or os._exit(0), 0)
    return _count_threads() == 1


def _count_threads() -> int:
    return len(os.listdir("/proc/self/task"))


def _identify(contract: Contract, position: int) -> Function:
    function = inspect.unwrap(contract.function)
    return Function(display_name(function), definition_of(function.__code__).line, position)
