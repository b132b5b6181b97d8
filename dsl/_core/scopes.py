"""The names that a string annotation can use, with those that its module has only under `if TYPE_CHECKING:`."""

import __future__

import ast
import builtins
import contextlib
import contextvars
import copy
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from dsl._core.syntax import syntax_of

_DEFERRED = "__dsl_deferred__"
"""The global in which a module keeps each such name's value, or the error that it gave."""
_HARMLESS = sys.stdlib_module_names | {"dsl", "jax", "jaxtyping", "numpy", "typeclasses", "typing_extensions"}

_is_defining = contextvars.ContextVar("is_defining", default=False)


class Names(dict[str, Any]):
    """Globals for `eval`. A statement under `if TYPE_CHECKING:` runs only once a name that it binds is needed."""

    def __init__(self, module: dict[str, Any], *more: Mapping[str, Any]) -> None:
        super().__init__(module)
        self._module = module
        for names in more:
            self.update(names)

    @staticmethod
    def of(definition: Any, *more: Mapping[str, Any]) -> "Names":
        """Those of the module that a class, an alias or a `TypeVar` was written in."""
        return Names(getattr(sys.modules.get(definition.__module__), "__dict__", {}), *more)

    def __missing__(self, name: str) -> Any:
        known = self._module.get(_DEFERRED, {})
        if name not in known:
            statements = [] if hasattr(builtins, name) else _statements_for(name, self._module)
            if not statements or ((is_early := _is_too_early()) and not all(map(_is_harmless, statements))):
                raise KeyError(name)
            known = self._module.setdefault(_DEFERRED, {})
            known[name] = KeyError(name)  # in case it is defined by itself
            try:
                known[name] = self._run(statements, name)
            except (Exception, SystemExit) as error:
                known[name] = error.with_traceback(None) if isinstance(error, Exception) else ImportError(name)
                if is_early:
                    raise known.pop(name) from None
        if isinstance(known[name], Exception):
            raise known[name].with_traceback(None)
        return known[name]

    def _run(self, statements: list[ast.stmt], name: str) -> Any:
        scope, flags = Names(self._module), __future__.annotations.compiler_flag
        exec(compile(ast.Module(statements, []), self._module["__file__"], "exec", flags), scope)
        return scope[name]


def lazy_attribute(definition: Any, attribute: str) -> Any:
    """The value of a `type` statement or the bound in `def f[T: ...]`, which Python evaluates in the bare module."""
    try:
        return getattr(definition, attribute)
    except NameError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        module, name = frame.f_globals, str(error.name)
        try:
            value = Names(module)[name]
        except KeyError:
            raise error from None
        if name in module:
            raise
    module[name] = value
    try:
        return lazy_attribute(definition, attribute)
    finally:
        module.pop(name, None)


@contextlib.contextmanager
def defining() -> Iterator[None]:
    """While a module is being imported, its deferred imports may be circular, which is why it defers them."""
    token = _is_defining.set(True)
    try:
        yield
    finally:
        _is_defining.reset(token)


def _is_too_early() -> bool:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return _is_defining.get() or any(file.startswith("<frozen importlib") for file in files)


def _statements_for(name: str, module: Mapping[str, Any]) -> list[ast.stmt]:
    deferred = [statement for node in syntax_of(module.get("__file__")).body for statement in _deferred_in(node)]
    for wanted in (name, "*"):
        if found := [part for statement in deferred if (part := _binding(wanted, statement))]:
            return found
    return []


def _deferred_in(node: ast.stmt) -> list[ast.stmt]:
    match node:
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING"), block):
            return block
        case ast.If(ast.UnaryOp(ast.Not(), ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING")), _, block):
            return block
    return []


def _binding(name: str, statement: ast.stmt) -> ast.stmt | None:
    """The part of a statement that binds a name, if any does."""
    match statement:
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            kept = [alias for alias in aliases if (alias.asname or alias.name.partition(".")[0]) == name]
            narrowed = copy.copy(statement)
            narrowed.names = kept
            return narrowed if kept else None
        case ast.ClassDef(defined) | ast.FunctionDef(defined):
            return statement if defined == name else None
        case ast.If() | ast.Try():
            inner = (node for node in ast.walk(statement) if isinstance(node, ast.stmt) and node is not statement)
            return statement if any(_binding(name, node) for node in inner) else None
    stored = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store)
    return statement if name in stored else None


def _is_harmless(statement: ast.stmt) -> bool:
    """Whether it imports nothing of the user's."""
    nodes = list(ast.walk(statement))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]
    return all(module.partition(".")[0] in _HARMLESS for module in modules)
