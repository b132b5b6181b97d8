"""What importing a file is sure to import, read from its syntax. Files may share these steps."""

import ast
import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from dsl._cli.caching.inputs import Search
from dsl._cli.sources import syntax_of
from dsl._cli.targets import Place, is_editable

Step = str | Path
"""A dotted name in a library, or the `__init__.py` of a package that holds the file."""

_CONFIGURING = frozenset({"environ", "putenv", "load_dotenv", "sys", "install_import_hook", "exec", "config.update"})
"""Code that uses one of these may change what a library does when it is imported."""
_LOADED = frozenset({"dsl", "typeclasses"})


class _Import(NamedTuple):
    level: int
    module: str
    names: tuple[str, ...]


class _Code(NamedTuple):
    """Any other statement at the top level."""

    uses: frozenset[str]
    defines: str | None


class Steps:
    """Reads each file once, so one is made anew when files may have changed."""

    def __init__(self) -> None:
        self._find, self._statements = functools.cache(_find), functools.cache(_statements)
        self._scans: dict[tuple[tuple[Path, ...], Place], _Scan] = {}

    def of(self, file: Path, place: Place) -> list[Step]:
        """Each package around the file follows the libraries that it imports. Last come the file's own libraries."""
        inits = (folder / "__init__.py" for folder in reversed(file.parents) if place.root in folder.parents)
        return list(self._scan(tuple(dict.fromkeys(filter(os.path.isfile, (*inits, file)))), place).steps)

    def _scan(self, sources: tuple[Path, ...], place: Place) -> "_Scan":
        if not sources:
            return _Scan(self._find, self._statements, place.search)
        if (sources, place) not in self._scans:
            self._scans[sources, place] = self._scan(sources[:-1], place).then(sources[-1], place.root)
        return self._scans[sources, place]


@dataclasses.dataclass
class _Scan:
    _find: Callable[[str, Search], ModuleSpec | None]
    _statements: Callable[[Path], list[_Import | _Code]]
    _search: Search
    _own: str = ""
    """The top-level name of the file or its package, which is no library even if it is installed."""
    _seen: frozenset[Path] = frozenset()
    _configuring: frozenset[str] = _CONFIGURING
    steps: tuple[Step, ...] = ()

    def then(self, source: Path, root: Path) -> "_Scan":
        """After importing one more file."""
        parts = source.relative_to(root).parts
        scan = dataclasses.replace(self, _own=parts[0].removesuffix(".py"))
        libraries = filter(None, itertools.takewhile(bool, scan.libraries(source, ".".join(parts[:-1]))))
        package = [source] if source.name == "__init__.py" and len(parts) > 1 else []
        scan.steps = tuple(dict.fromkeys((*self.steps, *libraries, *package)))
        return scan

    def libraries(self, file: Path, package: str) -> Iterator[str | None]:
        """In the order of their import, through the project's modules. Nothing after a None is sure."""
        if file in self._seen:
            return
        self._seen |= {file}
        for statement in self._statements(file):
            if isinstance(statement, _Import):
                above = package.split(".")[: package.count(".") + 2 - statement.level] if statement.level else []
                module = ".".join(filter(None, (*above, statement.module)))
                yield from self._imported(module, statement.names)
            elif statement.uses & self._configuring:
                if statement.defines is None:
                    yield None
                self._configuring |= {statement.defines or ""}

    def _imported(self, module: str, names: tuple[str, ...]) -> Iterator[str | None]:
        top, *rest = module.split(".")
        if top in sys.stdlib_module_names:
            return
        dotted = [".".join((top, *rest[:count])) for count in range(len(rest) + 1)]
        dotted += [f"{module}.{name}" for name in names if name != "*"]
        if top not in _LOADED and (spec := self._find(top, self._search)) is None:
            yield None
        elif top in _LOADED or (top != self._own and spec and not any(map(is_editable, _folders(spec)))):
            yield from dotted
        else:
            for name in dotted:
                if (spec := self._find(name, self._search)) and spec.origin and spec.origin.endswith(".py"):
                    package = name if spec.submodule_search_locations else name.rpartition(".")[0]
                    yield from self.libraries(Path(spec.origin), package)


def _find(name: str, search: Search) -> ModuleSpec | None:
    spec = None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, search)) is None:
            return None
        # A namespace package's own list would look for it again in `sys.path`.
        folders = [os.path.join(folder, part) for folder in search]
        is_namespace = spec.origin is None
        search = tuple(filter(os.path.isdir, folders) if is_namespace else spec.submodule_search_locations or ())
        spec.submodule_search_locations = list(search)
    return spec


def _folders(spec: ModuleSpec) -> list[str]:
    return [spec.origin] if spec.origin else [folder + os.sep for folder in spec.submodule_search_locations or ()]


def _statements(file: Path) -> list[_Import | _Code]:
    found: list[_Import | _Code] = []
    for node in tree.body if (tree := syntax_of(file)) else ():
        if isinstance(node, ast.Import):
            found += [_Import(0, alias.name, ()) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found.append(_Import(node.level, node.module or "", tuple(alias.name for alias in node.names)))
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            found.append(_Code(frozenset(_words(node)), node.name if is_definition else None))  # type: ignore[attr-defined]
    return found


def _words(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            owner = getattr(node.value, "attr", None) or getattr(node.value, "id", None)
            yield "config.update" if (owner, node.attr) == ("config", "update") else node.attr
