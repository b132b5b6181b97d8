"""In a worker: noting each file, module and environment variable at the moment that the checked code reads it."""

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from dsl._cli.caching.inputs import Inputs, Search, View
from dsl._cli.targets import is_editable

_ENVIRON: Any = type(os.environ)
_STARTS_A_PROGRAM = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn"})
_EVENTS = _STARTS_A_PROGRAM | {"open", "os.listdir", "os.scandir", "socket.connect", "sqlite3.connect"}
_QUESTIONS: dict[str, dict[Any, tuple[str, ...]]] = {
    "exists": {
        os.path: ("exists", "lexists", "isfile", "isdir"),
        Path: ("exists", "is_file", "is_dir"),
        os: ("access",),
    },
    "size": {os.path: ("getsize",), Path: ("stat",), os: ("stat",)},
    "link": {os: ("readlink",)},
}
"""By the kind of input that they read. Python raises no audit event for these."""
_SUPPORTS = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
_DEVICES = ("/dev/", "/proc/", "/sys/")
_LOOKS_FOR_MODULES = ("importlib", "_frozen_importlib", "dsl._compat.", View.__module__)


class Recorder:
    def __init__(self, environment: dict[str, str]) -> None:
        """`environment` is the command's. By now, importing JAX has added to this process's own."""
        self._environment = environment
        self._view = View(self._environment)
        self._search: Search = tuple(map(os.path.abspath, sys.path))
        self._own: tuple[str, ...] = ()
        self._seen: set[str] = set()
        self._fresh: Inputs = {}

    def start(self) -> None:
        """For the rest of the process's life."""
        note, note_import, find_spec = self.note, self._note_import, PathFinder.find_spec
        is_the_users_call = self._is_the_users_call

        class Environment(_ENVIRON):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):
                    note("variable", name)
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                if is_the_users_call():  # a library that looks through it as it is imported, as tqdm does, is not
                    note("environment", "")
                return super().__iter__()

        # In place of a finder of our own, since hooks such as jaxtyping's come first and call this themselves.
        def noting(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
            note_import(name, path)
            spec = find_spec(name, path, target)
            if spec and spec.origin and self.follows(spec.origin):  # an extension is read without `open`
                note("file", spec.origin)
            return spec

        os.environ.__class__ = Environment
        PathFinder.find_spec = staticmethod(noting)  # type: ignore[method-assign, assignment]
        for kind, owners in _QUESTIONS.items():
            for owner, name in ((owner, name) for owner, names in owners.items() for name in names):
                setattr(owner, name, self._noting(kind, getattr(owner, name)))
        sys.addaudithook(lambda event, arguments: self._audit(event, arguments) if event in _EVENTS else None)

    def enter(self, search: Search, own: str) -> None:
        """`own` is the checked file or its package, which is followed even if it is installed."""
        self._view, self._search, self._own = View(self._environment), search, (own,)

    def take(self) -> Inputs:
        """What was read since the last call."""
        fresh, self._fresh = self._fresh, {}
        return fresh

    def note(self, kind: str, subject: str) -> None:
        if (key := f"{kind}:{subject}") not in self._seen:
            self._seen.add(key)
            value = self._view.value(key, self._search)
            self._fresh[key] = value or ""

    def follows(self, path: str | None) -> bool:
        """Whether a file or a folder is the user's. The installation's fingerprint stands for the others."""
        if path is None or (path.startswith(_DEVICES) and not path.startswith("/dev/shm/")):
            return False
        return path.startswith(self._own) or is_editable(path + os.sep)

    def environment_now(self) -> dict[str, str]:
        """Without depending on it."""
        return {name: _ENVIRON.__getitem__(os.environ, name) for name in _ENVIRON.__iter__(os.environ)}

    def _is_the_users_call(self) -> bool:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if self.follows(frame.f_code.co_filename):
                return True
            if frame.f_code.co_name == "<module>":
                break
        return False

    def _noting(self, kind: str, ask: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(ask)
        def noting(*args: Any, **kwargs: Any) -> Any:
            # Python calls `stat` for many ends of its own, to which a file's size is nothing.
            is_meant = ask.__name__ != "stat" or self.follows(sys._getframe(1).f_code.co_filename)
            if (
                is_meant
                and args
                and isinstance(args[0], str | os.PathLike)
                and self.follows(path := _absolute(args[0]))
            ):
                self.note(kind, path)
            return ask(*args, **kwargs)

        if inspect.isfunction(ask):
            return noting
        unbound = staticmethod(noting)  # as a builtin is, if a class holds it
        for functions in (functions for functions in _SUPPORTS if ask in functions):
            functions.add(unbound)
        return unbound

    def _note_import(self, name: str, path: Sequence[str] | None) -> None:
        if path is None:
            self.note("import", name)
        for folder in (os.path.abspath(folder) for folder in path or sys.path if isinstance(folder, str)):
            if (path is not None or folder not in self._search) and self.follows(folder):
                self.note("module", os.path.join(folder, name.rpartition(".")[2]))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect":
            self.note("network", "")
        elif event in _STARTS_A_PROGRAM:
            if self._is_the_users_call():  # a library may ask about the machine as it is imported
                self.note("program", "")
        elif isinstance(arguments[0], int):  # a descriptor
            return
        elif event == "sqlite3.connect":
            for suffix in ("", "-wal"):
                self._note_file(_absolute(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0] + suffix))
        elif event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
                self._note_file(_absolute(arguments[0]))
        elif self.follows(folder := _absolute(arguments[0])) and not _looks_for_modules(sys._getframe(2)):
            self.note("folder", folder)

    def _note_file(self, path: str) -> None:
        source = path
        if path.endswith(".pyc"):
            with contextlib.suppress(ValueError):  # it is not in a `__pycache__`
                source = importlib.util.source_from_cache(path)
        if self.follows(source):
            self.note("file", source)
            # Python dates bytecode in whole seconds, so it would miss an edit of equal length that was saved at once.
            if source != path and os.stat(source).st_ctime_ns >= os.stat(path).st_mtime_ns:
                raise FileNotFoundError(path)


def _looks_for_modules(lister: FrameType) -> bool:
    """Whether Python or the checker lists a folder, as against the checked code. What they find is noted otherwise."""
    for frame, _ in traceback.walk_stack(lister):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_LOOKS_FOR_MODULES) and not module.startswith("importlib.resources"):
            return True
        if module.partition(".")[0] not in sys.stdlib_module_names:
            break
    return False


def _absolute(path: Any) -> str:
    try:
        return os.path.abspath(os.fsdecode(path or "."))
    except OSError:  # the working folder is gone
        return os.devnull
