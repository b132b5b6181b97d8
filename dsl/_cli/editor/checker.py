"""Which open file to check next, and checking it a function at a time."""

import asyncio
import collections
import contextlib
import dataclasses
import itertools
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from dsl._checker.report.diagnostics import Diagnostic
from dsl._cli.editor.findings import Document, Finding, Key
from dsl._cli.editor.text import Lines, split_lines
from dsl._cli.errors import ImportFailed, UsageError
from dsl._cli.session import OpenFile, Session
from dsl._cli.settings import Settings, read_settings
from dsl._cli.targets import Function, Target, is_editable, is_wanted, locate

T = TypeVar("T")

_GRACE_SECONDS = 2
"""How long a request may run once a save has outdated it. A short one leaves a result for the cache."""


class Editor(Protocol):
    def publish(self, document: Document) -> None: ...
    def busy_with(self, document: Document) -> contextlib.AbstractAsyncContextManager[None]: ...


class _Outdated(Exception):
    """A file was saved while it was being checked, or the server is ending."""


class Checker:
    def __init__(self, editor: Editor, folder: Path) -> None:
        self.documents: dict[str, Document] = {}
        self._editor, self._folder = editor, folder
        self._pending: list[str] = []
        self._wake = asyncio.Event()
        self._is_outdated = self._is_ending = False
        self._last: OpenFile | None = None
        self._session = Session(Settings(folder), folder)
        self._session.on_wait = self._give_up_if_unwanted

    def open(self, document: Document) -> None:
        self.documents[document.uri] = document
        self._put_first(document.uri)

    def saved(self, path: Path) -> None:
        """Check the file again, and after it the open files that it bears on."""
        path = path.resolve()
        for uri, document in self.documents.items():
            if document.path.resolve() == path:
                self._put_first(uri)
            elif document.failure or path in document.imports or path.name == "pyproject.toml":
                self._pending.append(uri)
        self._is_outdated = True
        self._wake.set()

    async def run(self) -> None:
        try:
            await asyncio.to_thread(self._session.warm_up)
            while await self._wake.wait():
                self._wake.clear()
                while self._pending:
                    await self._check_next()
        finally:
            self._is_ending = True

    def stop(self) -> None:
        self._session.close()

    def _put_first(self, uri: str) -> None:
        self._pending.insert(0, uri)
        self._wake.set()

    def _give_up_if_unwanted(self, seconds: float) -> None:
        if self._is_ending or (self._is_outdated and seconds > _GRACE_SECONDS):
            raise _Outdated

    async def _ask(self, request: Callable[..., T], *arguments: Any) -> T:
        if self._is_outdated:
            raise _Outdated
        return await asyncio.to_thread(request, *arguments)

    async def _check_next(self) -> None:
        uri, self._is_outdated = self._pending[0], False
        self._pending = [other for other in self._pending if other != uri]
        if (document := self.documents.get(uri)) is None:
            return
        self._last = None
        async with self._editor.busy_with(document):
            checked, document.published = _read(document.path), None
            try:
                await self._check(document, checked)
            except _Outdated:
                self._pending.append(uri)
            except ImportFailed as error:
                message = f"cannot import this file: {error.cause}"
                document.failure = Diagnostic("error", "import", "", error.line or 1, message), checked
            except UsageError as error:
                document.failure = Diagnostic("error", "settings", "", 1, str(error)), checked
            self._editor.publish(document)
        if self._last is not None and not self._pending:
            with contextlib.suppress(_Outdated):
                await self._ask(self._last.keep_spare)

    async def _check(self, document: Document, checked: Lines) -> None:
        settings = read_settings(document.path.parent)
        if not _is_in_scope(document.path, settings):
            document.findings, document.failure = {}, None
            return
        is_loose = not (settings.root / "pyproject.toml").exists() and document.path.is_relative_to(self._folder)
        if is_loose:
            settings = dataclasses.replace(settings, root=self._folder)
        await self._ask(self._session.refresh, settings, settings.root)
        file = self._last = await self._ask(self._session.open, Target(document.path))
        try:
            await self._check_functions(document, file, checked)
        except Exception:  # but not a cancellation, after which a thread may still be at the file
            await asyncio.to_thread(file.close, may_reuse=False)
            raise
        await asyncio.to_thread(file.close, may_reuse=False)
        document.imports = frozenset(Path(name).resolve() for name in file.files_read())

    async def _check_functions(self, document: Document, file: OpenFile, checked: Lines) -> None:
        work = _by_key(await self._ask(file.functions), checked)
        order, document.findings = _plan(document.findings, {key: source for key, (_, source) in work.items()})
        document.failure = None
        for key in order:
            function, source = work[key]
            document.findings[key] = Finding(await self._ask(file.check, function), checked, source)
            self._editor.publish(document)
        for key in order:
            document.findings[key].inferred = await self._ask(file.infer, work[key][0])


def _plan(old: dict[Key, Finding], sources: dict[Key, Lines]) -> tuple[list[Key], dict[Key, Finding]]:
    """The order to check in, and the findings to go on showing meanwhile.

    What was edited comes first and what was wrong next, since those are what the user is waiting for.
    """
    same = {key: finding for key, finding in old.items() if sources.get(key) == finding.source}
    edited = [finding for key, finding in old.items() if key not in same]
    order = sorted(sources, key=lambda key: (key in same, key in same and not same[key].report.diagnostics))
    return order, {
        key: finding
        for key, finding in same.items()
        if not any(other.holds(diagnostic) for diagnostic in finding.report.diagnostics for other in edited)
    }


def _is_in_scope(file: Path, settings: Settings) -> bool:
    """Whether `dsl check` would come to this file. Others are not run merely because they were opened."""
    places = [locate(text, settings.root).file.resolve() for text in settings.targets]
    is_listed = not places or any(map(file.resolve().is_relative_to, places))
    return is_listed and is_editable(str(file)) and is_wanted(file, settings)


def _read(file: Path) -> Lines:
    try:
        with tokenize.open(file) as reader:
            return split_lines(reader.read())
    except (OSError, SyntaxError, ValueError):  # importing it will say why
        return ()


def _by_key(functions: list[Function], checked: Lines) -> dict[Key, tuple[Function, Lines]]:
    """Each function, with the lines up to the next, under a key that edits elsewhere do not change."""
    counts = collections.defaultdict[str, "itertools.count[int]"](itertools.count)
    ends = dict(itertools.pairwise(sorted({len(checked) + 1, *(function.line for function in functions)})))
    return {(f.name, next(counts[f.name])): (f, checked[f.line - 1 : ends.get(f.line, 0) - 1]) for f in functions}
