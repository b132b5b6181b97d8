"""What runs in the worker's process: it imports the user's files and answers the parent's requests."""

import contextlib
import inspect
import linecache
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import jax

from dsl._checker.inferring import infer
from dsl._checker.report.diagnostics import Report
from dsl._checker.report.inferred import Inferred
from dsl._checker.report.places import definition_of
from dsl._checker.trace import deadline
from dsl._cli.collecting import collect
from dsl._cli.errors import ImportFailed
from dsl._cli.importing import Importer, importing
from dsl._cli.settings import Settings
from dsl._cli.targets import Target
from dsl._signatures.signature import display_name
from dsl._wrappers.checking import check_contract
from dsl._wrappers.contract import Contract

_MOST_ROUNDS = 100
"""JAX keeps every class that was registered and much of what was traced, so a process is not used for ever."""


class Function(NamedTuple):
    target: Target
    name: str
    line: int
    position: int
    """Among those of its file. A function under a transform has the line of the original."""

    def skipped(self, reason: str) -> Report:
        return Report(self.name, str(self.target.file), self.line, "skipped", reason)


class Service:
    settings: Settings
    """Those of the request in hand."""

    def __init__(self, folder: Path) -> None:
        self._importer = Importer(folder)
        self._contracts: dict[Target, dict[Function, Contract]] = {}
        self._rounds = 0
        self._at_start = dict(os.environ), dict(jax.config.values), threading.active_count()

    def functions(self, target: Target) -> list[Function]:
        return list(self._load(target))

    def check(self, function: Function) -> Report:
        if (contract := self._load(function.target).get(function)) is None:
            return function.skipped("the file changed while it was being checked")
        try:
            return check_contract(contract, self.settings.ignore)
        except BaseException as error:  # this process ignores Ctrl-C, so even that is the checked code's doing
            return function.skipped(f"the checker failed with {type(error).__name__}: {error}")

    def infer(self, function: Function) -> list[Inferred]:
        with contextlib.suppress(BaseException):  # the report has said why
            return infer(self._load(function.target)[function].signature())
        return []

    def project_files(self, target: Target) -> set[str]:
        self._load(target)
        return set(self._importer.project_modules().values())

    def forget(self, folder: Path) -> bool:
        """Undo the user's imports and keep the libraries. False if only a new process will do."""
        environment, options, threads = self._at_start
        self._rounds += 1
        self._contracts.clear()
        self._importer.forget()
        self._importer.start_in(folder)
        linecache.clearcache()
        is_same = dict(os.environ).items() >= environment.items() and threading.active_count() <= threads
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        for name, value in options.items():
            if jax.config.values[name] != value:
                try:
                    jax.config.update(name, value)
                except RuntimeError:  # some are fixed once a device has been used
                    return False
        return is_same and self._rounds <= _MOST_ROUNDS

    def _load(self, target: Target) -> dict[Function, Contract]:
        with importing(target.file):
            module = self._importer.load(target)
            if target not in self._contracts:
                self._contracts[target] = {_identify(target, c, n): c for n, c in enumerate(collect(module))}
        return self._contracts[target]


def serve(connection: Connection, parents_end: Connection, folder: Path) -> None:
    parents_end.close()  # so that the parent's death is seen
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # standard output is the report's alone
    sys.stdout = sys.stderr
    # The targets are only checked, so a call at their top level need not wait for a proof, or fail by it.
    os.environ["DSL_CHECK"] = "calls"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave the GPU's memory to the user's programs
    # Bytecode is dated in whole seconds, so it would hide an edit of equal length that is saved at once.
    sys.dont_write_bytecode = True
    service = Service(folder)
    with contextlib.suppress(EOFError, OSError):
        connection.send(None)
        while True:
            service.settings, method, arguments = connection.recv()
            deadline.limit.seconds, deadline.limit.ends_process = service.settings.timeout, True
            try:
                reply = method(service, *arguments)
            except ImportFailed as error:
                reply = error
            connection.send(reply)
    os._exit(0)  # without waiting for the user's threads


def _identify(target: Target, contract: Contract, position: int) -> Function:
    function = inspect.unwrap(contract.function)
    return Function(target, display_name(function), definition_of(function.__code__).line, position)
