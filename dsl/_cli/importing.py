"""Importing the user's files as pytest does, with no collision between folders."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from dsl._checker.report.render import short_path
from dsl._checker.trace.deadline import TimedOut, deadline, limit
from dsl._cli.errors import ImportFailed
from dsl._cli.sources import relative_depth
from dsl._cli.targets import Target
from dsl._compat.frames import Owner, is_installed, owner_of

_TIMEOUTS_FOR_AN_IMPORT = 6


class Importer:
    """Each folder that files are imported from has its own `sys.path`, and sees only the modules that it leads to."""

    def __init__(self, folder: Path) -> None:
        self._python_path, self._ours = list(sys.path), frozenset(sys.modules)
        self.start_in(folder)

    def start_in(self, folder: Path) -> None:
        """Import as from this working folder."""
        self._folder = folder
        sys.path[:] = self._base_path = list(dict.fromkeys((str(folder), *self._python_path)))
        importlib.invalidate_caches()
        self._root: Path | None = None
        self._paths: dict[Path | None, list[str]] = {}
        self._shelved: dict[tuple[str, ...], dict[str, ModuleType]] = {}
        self._loaded: dict[tuple[Path, Path | None], tuple[Path, ModuleType]] = {}

    def load(self, target: Target) -> ModuleType:
        key = target.file, target.root
        sys.argv = [str(target.file)]  # a script must not read our options
        if key not in self._loaded:
            root = target.root or _root_of(target.file)
            os.chdir(self._folder)
            self._enter(root)
            self._loaded[key] = root, _import(target.file, root)
        root, module = self._loaded[key]
        self._enter(root)
        return module

    def project_modules(self) -> dict[str, str]:
        """The file of each imported module that the user may be editing."""
        modules = {name: module for name, module in list(sys.modules.items()) if name not in self._ours}
        files = {name: _source_of(module) for name, module in modules.items()}
        return {name: file for name, file in files.items() if file and is_editable(file)}

    def forget(self) -> None:
        """Drop the user's modules, so that they are read again."""
        edited = self.project_modules()
        packages = {name.partition(".")[0] for name in edited} - self._ours
        for name in list(sys.modules):
            if name in edited or name.partition(".")[0] in packages:
                module = sys.modules.pop(name)
                if name in edited:
                    vars(module).clear()  # JAX keeps registered classes, and through them any data at the top level

    def _enter(self, root: Path) -> None:
        if root == self._root:
            return
        is_library = is_installed(f"{root}{os.sep}") and str(root) in self._base_path
        old = self._paths[self._root] = list(sys.path)
        new = self._paths.get(root) or (self._base_path if is_library else [str(root), *self._base_path])
        names = {name.partition(".")[0] for name in list(sys.modules)} - self._ours
        for top in names | {key[0] for key in self._shelved}:
            before, after = (top, *_places(top, old)), (top, *_places(top, new))
            if before != after:
                family = [name for name in list(sys.modules) if name.partition(".")[0] == top]
                self._shelved[before] = {name: sys.modules.pop(name) for name in family}
                sys.modules.update(self._shelved.pop(after, {}))
        self._shelved = {key: modules for key, modules in self._shelved.items() if modules}
        self._root, sys.path[:] = root, new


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
        from_library = frames[-1] not in own and not isinstance(error, TimedOut | ModuleNotFoundError)
        raise ImportFailed(file, cause, line, from_library, type(error).__name__ in ("Skipped", "SkipTest")) from None


def _root_of(file: Path) -> Path:
    """The folder above the file's outermost package. A folder that a relative import needs counts as a package."""
    folders = list(file.parents)
    needed = min(relative_depth(file), len(folders) - 1)
    return next((folder for folder in folders[needed:] if not _is_package(folder)), folders[-1])


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _import(file: Path, root: Path) -> ModuleType:
    steps = [path for path in reversed((file, *file.parents)) if root in path.parents]
    if file.name == "__init__.py" and len(steps) > 1:
        steps.pop()
    prefix = ""
    for path in steps:
        name = prefix + (path.stem if path == file else path.name).replace(".", "_")
        if _leads_to(name, path):
            module = importlib.import_module(name)
        else:  # the name is taken by another module, such as `random`, or has a dot
            name += "_"
            while name in sys.modules and not _leads_to(name, path):
                name += "_"
            module = sys.modules.get(name) or _import_as(name, path)
        prefix = f"{name}."
    return module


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


def _places(top: str, path: list[str]) -> list[str]:
    """Where a top-level name would be imported from."""
    return _places_of(PathFinder.find_spec(top, path))


def _places_of(spec: ModuleSpec | None) -> list[str]:
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    return list(dict.fromkeys(os.path.realpath(place) for place in places if place))


def _source_of(module: object) -> str | None:
    """Read without `getattr`, which would wake a lazy module."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if type(module) is ModuleType else None
    return file if isinstance(file, str) and file.endswith(".py") else None


def is_editable(file: str) -> bool:
    return owner_of(file) is Owner.USER and not is_installed(file)
