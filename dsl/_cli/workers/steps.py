"""What importing a file is sure to import, read from its syntax. Files may share these steps."""

import ast
import functools
import os
import sys
from collections.abc import Iterator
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


def steps_of(file: Path, place: Place) -> list[Step]:
    """Each package around the file follows the libraries that it imports. Last come the file's own libraries."""
    inits = [folder / "__init__.py" for folder in reversed(file.parents) if place.root in folder.parents]
    scan, steps = _Scan(place, file.relative_to(place.root).parts[0].removesuffix(".py")), dict[Step, None]()
    for source in dict.fromkeys(filter(os.path.isfile, (*inits, file))):
        for library in scan.libraries(source, ".".join(source.parent.relative_to(place.root).parts)):
            if library is None:
                break
            steps[library] = None
        if source in inits:
            steps[source] = None
    return list(steps)


class _Scan:
    def __init__(self, place: Place, own: str) -> None:
        self._search, self._own = place.search, own
        self._seen: set[Path] = set()
        self._configuring = set(_CONFIGURING)

    def libraries(self, file: Path, package: str) -> Iterator[str | None]:
        """In the order of their import, through the project's modules. Nothing after a None is sure."""
        if file in self._seen:
            return
        self._seen.add(file)
        for statement in _statements(file, file.stat().st_mtime_ns):
            if isinstance(statement, _Import):
                above = package.split(".")[: package.count(".") + 2 - statement.level] if statement.level else []
                module = ".".join(filter(None, (*above, statement.module)))
                yield from self._imported(module, statement.names)
            elif statement.uses & self._configuring:
                if statement.defines is None:
                    yield None
                self._configuring.add(statement.defines or "")

    def _imported(self, module: str, names: tuple[str, ...]) -> Iterator[str | None]:
        top, *rest = module.split(".")
        if top in sys.stdlib_module_names:
            return
        dotted = [".".join((top, *rest[:count])) for count in range(len(rest) + 1)]
        dotted += [f"{module}.{name}" for name in names if name != "*"]
        if top not in _LOADED and (spec := _find(top, self._search)) is None:
            yield None
        elif top in _LOADED or (top != self._own and spec and not any(map(is_editable, _folders(spec)))):
            yield from dotted
        else:
            for name in dotted:
                if (spec := _find(name, self._search)) and spec.origin and spec.origin.endswith(".py"):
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


@functools.lru_cache(maxsize=4096)
def _statements(file: Path, modified: int) -> list[_Import | _Code]:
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
