"""Importing the user's files as pytest does."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from dsl._checker.report.render import short_path
from dsl._checker.trace.deadline import TimedOut, deadline, limit
from dsl._cli.errors import ImportFailed
from dsl._cli.targets import Place, is_editable

_TIMEOUTS_FOR_AN_IMPORT = 6
_REPEATABLE = (ImportError, SyntaxError, NameError, AttributeError)


class Importer:
    """Imports one file, and knows which others that has imported just as they would be alone."""

    def __init__(self) -> None:
        self._place: Place | None = None
        self._last: tuple[Path, str] | None = None
        """The last file or package on the way that was not yet imported, and its name."""

    def enter(self, file: Path, place: Place) -> None:
        sys.argv = [str(file)]  # a script must not read our options
        if place != self._place:
            self._place, sys.path[:] = place, place.search
            os.chdir(place.folder)
            importlib.invalidate_caches()

    def load(self, file: Path) -> ModuleType:
        assert self._place is not None
        steps = [path for path in reversed((file, *file.parents)) if self._place.root in path.parents]
        if file.name == "__init__.py" and len(steps) > 1:
            steps.pop()
        prefix = ""
        for path in steps:
            name = prefix + (path.stem if path == file else path.name).replace(".", "_")
            if not (is_free := _leads_to(name, path)):  # it is taken by another module, such as `random`, or has a dot
                name += "_"
                while name in sys.modules and not _leads_to(name, path):
                    name += "_"
            if name not in sys.modules:
                self._last = path, name
            module = importlib.import_module(name) if is_free else sys.modules.get(name) or _import_as(name, path)
            prefix = f"{name}."
        return module

    def has_imported(self, file: Path, place: Place) -> bool:
        """Whether a new process that imported this file would have imported just what this one has."""
        if place != self._place or self._last is None or self._last[0] not in file.parents:
            return False
        inside = (file.parent if file.name == "__init__.py" else file.with_suffix("")).relative_to(self._last[0])
        return source_of(sys.modules.get(".".join((self._last[1], *inside.parts)))) == str(file)

    @property
    def has_others(self) -> bool:
        return self._last is not None and self._last[0].is_dir()


@contextlib.contextmanager
def importing(file: Path) -> Iterator[None]:
    """Turn whatever a file's top level does, hanging and exiting included, into `ImportFailed`."""
    seconds = limit.seconds * _TIMEOUTS_FOR_AN_IMPORT
    try:
        with deadline(seconds):
            yield
    except BaseException as error:
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".removesuffix(": ")
        if isinstance(error, SyntaxError):
            frames.append((error.filename or str(file), error.lineno))
            cause = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            cause = f'it exits with {error.code!r}; put a script\'s work under `if __name__ == "__main__":`'
        elif isinstance(error, TimedOut):
            cause = f"its top level did not finish within {seconds:g} s"
        if "source code string cannot contain null bytes" in cause:
            cause = "Python cannot read a file with null bytes, such as one saved as UTF-16; save it as UTF-8"
        own = [(name, line) for name, line in frames if is_editable(name)]
        if own and own[-1][0] != str(file):
            cause += f" (at {short_path(own[-1][0])}:{own[-1][1]})"
        line = next((line for name, line in reversed(frames) if name == str(file)), None)
        is_skip = type(error).__name__ in ("Skipped", "SkipTest")
        raise ImportFailed(file, cause, line, is_skip or _is_repeatable(error), is_skip) from None


def _is_repeatable(error: BaseException) -> bool:
    """A compiled library that does not load may be mended with no change to any package."""
    is_compiled = isinstance(error, ImportError) and not (error.path or ".py").endswith(".py")
    earlier = error.__context__
    return isinstance(error, _REPEATABLE) and not is_compiled and (earlier is None or _is_repeatable(earlier))


def _leads_to(name: str, path: Path) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    return os.path.realpath(path) in _places_of(spec)


def _import_as(name: str, path: Path) -> ModuleType:
    source = path / "__init__.py" if path.is_dir() else path
    spec = importlib.util.spec_from_file_location(name, source) if source.exists() else None
    if spec is None:
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(path)]
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        if spec.loader is not None:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _places_of(spec: ModuleSpec | None) -> list[str]:
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return list(dict.fromkeys(os.path.realpath(place) for place in places if place))


def source_of(module: object) -> str | None:
    """Read without `getattr`, which would wake a lazy module."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if type(module) is ModuleType else None
    return file if isinstance(file, str) and file.endswith(".py") else None
