"""Checking files, from the cache where it holds and otherwise in workers. Each front end goes through this."""

import contextlib
import dataclasses
import difflib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from dsl._checker.report.diagnostics import Report
from dsl._checker.report.inferred import Inferred
from dsl._cli.caching.inputs import View, digest, files_among
from dsl._cli.caching.installation import fingerprint
from dsl._cli.caching.store import Entry, Store
from dsl._cli.errors import ImportFailed
from dsl._cli.settings import Settings
from dsl._cli.targets import Function, Place, Target
from dsl._cli.workers.pool import Pool, Request
from dsl._cli.workers.process import Lost, OnWait, Process

_NAMES_SHOWN = 8


class Session:
    """It keeps the environment and the `sys.path` that it was made with. Several threads may each check a file."""

    def __init__(self, settings: Settings, folder: Path, uses_cache: bool = True) -> None:
        self.on_wait: OnWait = lambda seconds: None
        self.environment, self.python_path = dict(os.environ), [os.path.abspath(entry) for entry in sys.path]
        self.pool = Pool(self.environment)
        self._uses_cache, self._installation = uses_cache, ""
        self.refresh(settings, folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def refresh(self, settings: Settings, folder: Path) -> None:
        """Look at the machine anew, as from this working folder. No file may be open."""
        self.settings, self.folder = settings, folder
        self.view, self.store = View(self.environment), Store(settings.root) if self._uses_cache else None
        before, self._installation = self._installation, fingerprint((str(folder), *self.python_path), self.environment)
        if before not in ("", self._installation):
            self.pool.close()
            self.pool = Pool(self.environment)
        self.pool.refresh()

    def open(self, target: Target) -> "OpenFile":
        """The whole of the target's file."""
        subject = str(target.file), str(target.root), str(self.folder), self.settings.ignore, self.settings.timeout
        return OpenFile(self, target, digest(repr((self._installation, subject))))

    def warm_up(self) -> None:
        """Import JAX before any file asks for it."""
        place = Place.of(self.folder, self.folder, self.python_path)
        self.pool.keep_spare(Request(self.folder / "__init__.py", place, self.settings, self.on_wait), steps=[])

    def close(self) -> None:
        self.pool.close()


class OpenFile:
    """A file that is being checked. Its worker starts when it is needed, and again after it is lost."""

    def __init__(self, session: Session, target: Target, key: str) -> None:
        self.file, self._session, self._key = target.file, session, key
        entry = session.store and session.store.read(key)
        if not entry or not session.view.confirms(entry.inputs, self._place_of(entry).search):
            entry = Entry(str(target.import_root()))
        self._entry, self.place = entry, self._place_of(entry)
        self._request = Request(self.file, self.place, session.settings, lambda seconds: session.on_wait(seconds))
        self._worker: Process | None = None
        self._unsteady: set[int] = set()
        """The functions whose reports may be the machine's doing, as after a timeout."""
        self._has_run, self._is_consistent = False, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(may_reuse=error is None)

    def is_cached(self, targets: Sequence[Target]) -> bool:
        """Whether all that these targets select is known."""
        if self._entry.functions is None:
            return self._entry.failure is not None
        return all(function.position in self._entry.reports for function in self.functions(targets))

    def functions(self, targets: Sequence[Target] = ()) -> list[Function]:
        """Those that any of the targets selects, or with none, all. It may raise `ImportFailed`."""
        if self._entry.failure is not None:
            raise self._entry.failure
        if self._entry.functions is None:
            self._load()
        assert self._entry.functions is not None
        return [f for f in self._entry.functions if not targets or any(target.selects(f.name) for target in targets)]

    def check(self, function: Function) -> Report:
        if function not in (self._entry.functions or ()):
            return self._skipped(function, "the file changed while it was being checked")
        if function.position not in self._entry.reports:
            try:
                result, is_steady = self._call("check", function)
            except (Lost, ImportFailed) as error:
                result, is_steady = f"the body {error}" if isinstance(error, Lost) else str(error), False
            self._entry.reports[function.position] = self._skipped(function, result) if type(result) is str else result
            self._unsteady.update(() if is_steady else (function.position,))
        return self._entry.reports[function.position]

    def infer(self, function: Function, with_expressions: bool = True) -> list[Inferred]:
        """The types in a function that has been checked, unless tracing it again would hang or crash again."""
        if function.position not in self._entry.inferred and function.position not in self._unsteady:
            with contextlib.suppress(Lost, ImportFailed):
                self._entry.inferred[function.position] = self._call("infer", function, with_expressions)
        return self._entry.inferred.get(function.position, [])

    def files_read(self) -> list[str]:
        return files_among(self._entry.inputs)

    def keep_spare(self) -> None:
        """Have a worker ready for the next time that the file is opened."""
        self._session.pool.keep_spare(self._request)

    def close(self, may_reuse: bool = True) -> None:
        """Let go of the worker, and save what is known."""
        is_reusable = False
        if self._worker is not None and may_reuse:
            with contextlib.suppress(Lost):
                is_reusable = self._request.call(self._worker, "is_reusable")
        self._release(is_reusable)
        entry, session = self._entry, self._session
        is_known = entry.failure.is_repeatable if entry.failure else entry.functions is not None
        if session.store and self._has_run and is_known and self._is_consistent:
            self._has_run = False
            if View(session.environment).confirms(entry.inputs, self.place.search):  # nothing was edited meanwhile
                reports = {position: r for position, r in entry.reports.items() if position not in self._unsteady}
                session.store.write(self._key, dataclasses.replace(entry, reports=reports))

    def _place_of(self, entry: Entry) -> Place:
        return Place.of(Path(entry.root), self._session.folder, self._session.python_path)

    def _skipped(self, function: Function, reason: str) -> Report:
        return Report(function.name, str(self.file), function.line, "skipped", reason)

    def _load(self) -> None:
        try:
            try:
                self._worker = self._session.pool.take(self._request)
                functions = self._ask("load", self.file)
            except Lost as loss:
                raise ImportFailed(self.file, f"it {loss}") from None
        except ImportFailed as error:
            self._release()
            if self._entry.functions is None:
                self._entry.failure = error
            raise
        if self._entry.functions is None:
            self._entry.functions = functions

    def _call(self, method: str, *arguments: object) -> Any:
        if self._worker is None:
            self._load()
        try:
            reply = self._ask(method, *arguments)
            if not self._ask("has_its_options"):
                self._release()
        except Lost:
            self._release()
            raise
        return reply

    def _ask(self, method: str, *arguments: object) -> Any:
        assert self._worker is not None
        try:
            return self._request.call(self._worker, method, *arguments)
        finally:
            self._has_run = True
            for key, value in self._worker.inputs.items():
                self._is_consistent &= self._entry.inputs.setdefault(key, value) == value

    def _release(self, is_reusable: bool = False) -> None:
        if self._worker is not None:
            self._session.pool.give_back(self._worker, is_reusable)
            self._worker = None


def near_names(wanted: str | None, functions: Sequence[Function]) -> str:
    """The end of a message for a target that selects no function: the names that may have been meant."""
    names = list(dict.fromkeys(function.name for function in functions))
    if wanted is None or not names:
        return ""
    spellings = {part: name for name in names for part in (name.rpartition(".")[2], name)}
    spellings |= {owner: owner for name in names if (owner := name.rpartition(".")[0])}
    if near := dict.fromkeys(spellings[part] for part in difflib.get_close_matches(wanted, spellings)):
        return f"; did you mean {' or '.join(near)}?"
    return f"; there are {', '.join(names[:_NAMES_SHOWN])}{', ...' * (len(names) > _NAMES_SHOWN)}"
