"""From what the user names to Python files, without running any of them."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from dsl._cli.errors import UsageError
from dsl._cli.settings import Settings
from dsl._cli.sources import may_have_tensors, relative_depth
from dsl._compat.installed import PACKAGE, is_installed

_OUTPUTS = frozenset({"__pycache__", "node_modules", "site-packages", "build", "dist"})
_SCRIPTS = frozenset({"setup.py", "__main__.py"})
_NOT_EDITABLE = (os.path.dirname(os.__file__) + os.sep, f"{Path(PACKAGE).with_name('typeclasses')}{os.sep}", "<frozen ")


class Target(NamedTuple):
    file: Path
    function: str | None = None
    """Only this function, or the methods of this class."""
    root: Path | None = None
    """The folder to import from, if the user gave a module's name."""

    def selects(self, name: str) -> bool:
        return self.function is None or f".{self.function}." in f".{name}."

    def import_root(self) -> Path:
        """The folder above the file's outermost package. A folder that a relative import needs counts as a package."""
        if self.root is not None:
            return self.root
        folders = list(self.file.parents)
        needed = min(relative_depth(self.file), len(folders) - 1)
        return next((folder for folder in folders[needed:] if not _is_package(folder)), folders[-1])


class Function(NamedTuple):
    name: str
    line: int
    position: int
    """Among those of its file. A function under a transform has the line of the original."""


class Place(NamedTuple):
    """Where a file is imported from."""

    root: Path
    folder: Path
    """The working folder."""
    search: tuple[str, ...]
    """What `sys.path` is."""

    @staticmethod
    def of(root: Path, folder: Path, python_path: Sequence[str]) -> "Place":
        search = [str(folder), *(os.path.abspath(folder / entry) for entry in python_path)]
        is_library = is_installed(f"{root}{os.sep}") and str(root) in search
        return Place(root, folder, tuple(dict.fromkeys(search if is_library else (str(root), *search))))


def is_editable(file: str) -> bool:
    """Whether a file is neither Python's nor an installed library's."""
    return not (is_installed(file) or file.startswith(_NOT_EDITABLE))


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def find_targets(text: str, settings: Settings, base: Path) -> list[Target]:
    """The files of `FILE`, `FOLDER` or `package.module`, each with an optional `:FUNCTION`."""
    target = locate(text, base)
    if target.file.is_dir():
        return [target._replace(file=file) for file in _sources(target.file, settings)]
    return [target]


def locate(text: str, base: Path) -> Target:
    """The file or the folder that a target's text names."""
    name, function = text, None
    if not os.path.exists(base / text) and ":" in text:
        name, _, function = text.rpartition(":")
        name = name.removesuffix(":")
    if not name:
        raise UsageError(f"the target {text!r} names no file, folder or module")
    path, root = Path(os.path.abspath(base / name)), None
    if not os.path.exists(path) and all(part.isidentifier() for part in name.split(".")):
        path, root = _find_module(name, base) or (path, None)
    if not os.path.exists(path):
        raise UsageError(f"there is no file, folder or module {name}")
    if path.suffix != ".py" and not path.is_dir():
        raise UsageError(f"{name} is not a Python file")
    return Target(path, function, root)


def _find_module(module: str, base: Path) -> tuple[Path, Path] | None:
    top, *rest = module.split(".")
    spec = PathFinder.find_spec(top, [str(base)])
    if spec is None or spec.origin is None:
        spec = (importlib.util.find_spec(top) if top != "__main__" else None) or spec
    places = [] if spec is None else spec.submodule_search_locations or [spec.origin or ""]
    for place in map(Path, places):
        for path in (place.joinpath(*rest), place.joinpath(*rest).with_suffix(".py") if rest else place):
            if path.is_absolute() and os.path.exists(path):
                return path, place.parent
    return None


def configured_targets(settings: Settings) -> list[Target]:
    return [target for text in settings.targets for target in find_targets(text, settings, settings.root)]


def is_wanted(path: Path, settings: Settings) -> bool:
    """Whether to look at a file or a folder that the user did not name."""
    if path.name.startswith(".") or settings.excludes(path):
        return False
    if os.path.isdir(path):
        is_output = path.name in _OUTPUTS and not os.path.exists(path / "__init__.py")
        return not (is_output or os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta"))
    return path.suffix == ".py" and path.name not in _SCRIPTS and os.path.isfile(path) and may_have_tensors(path)


def _sources(folder: Path, settings: Settings) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read the folder {error.filename}: {error.strerror}")

    # Links are followed last, so that a file is named by its own path if the walk comes to that too.
    starts, seen = [folder], set[str]()
    for start in starts:
        for parent, folders, files in os.walk(start, onerror=refuse):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            inside = [Path(parent, name) for name in sorted(folders) if is_wanted(Path(parent, name), settings)]
            links = (path for path in inside if path.is_symlink())
            starts += [link for link in links if not folder.resolve().is_relative_to(link.resolve())]  # not back up
            folders[:] = [path.name for path in inside]
            yield from (Path(parent, name) for name in sorted(files) if is_wanted(Path(parent, name), settings))
