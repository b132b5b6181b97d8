"""Each `def` in a module's source, whatever became of it when the module ran."""

import __future__

import ast
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from dsl._checker.report.diagnostics import IS_NESTED
from dsl._core.scopes import Names
from dsl._core.syntax import Function, first_line, own_statements, syntax_of
from dsl._signatures.reading import read_type
from dsl._signatures.signature import nested_codes
from dsl._signatures.validating import states_shapes
from dsl._wrappers.contract import Contract

Key: TypeAlias = tuple[str, int]
"""A function's name and its first line, which is that of its first decorator."""

_IS_UNBOUND = (
    "the module has no such function once it is imported: its `if` is false, a later `def` takes its name, "
    "or a decorator drops it; give it a name of its own, at the top level"
)


def key_of(code: CodeType) -> Key:
    return code.co_name, code.co_firstlineno


class Definition(NamedTuple):
    node: Function
    qualified_name: str
    module: ModuleType

    @property
    def key(self) -> Key:
        return self.node.name, first_line(self.node)

    @property
    def is_nested(self) -> bool:
        return "<locals>" in self.qualified_name

    @property
    def is_stub(self) -> bool:
        """Whether it has no body to check, as an overload or a method of a `Protocol` has none."""
        first, *_ = self.node.body[ast.get_docstring(self.node) is not None :] or [ast.Pass()]
        return ast.unparse(first).startswith(("...", "raise NotImplementedError")) or isinstance(first, ast.Pass)

    def has_shapes(self) -> bool:
        """Whether a parameter, the result or a local variable is annotated with a shape."""
        locals_ = (
            ast.unparse(node.annotation) for node in own_statements(self.node) if isinstance(node, ast.AnnAssign)
        )
        if not (texts := [*self._annotations().values(), *locals_]):
            return False
        names = Names(vars(self.module))
        return any(states_shapes(read_type(text, names)) for text in texts)

    def as_contract(self) -> Contract:
        """For one that the module has no object for. A nested function that needs nothing around it is made anew."""
        if not self.is_nested:
            return self._skipped(_IS_UNBOUND)
        is_plain = not self.node.decorator_list and self.qualified_name.rpartition(".")[0].endswith("<locals>")
        code = _codes(syntax_of(self.module.__file__), str(self.module.__file__)).get(self.key) if is_plain else None
        if code is None or code.co_freevars:
            return self._skipped(IS_NESTED)
        function, given = FunctionType(code, vars(self.module)), self.node.args
        function.__annotations__ = self._annotations()
        try:
            function.__defaults__ = tuple(map(ast.literal_eval, given.defaults))
            defaults = zip(given.kwonlyargs, given.kw_defaults, strict=True)
            function.__kwdefaults__ = {name.arg: ast.literal_eval(value) for name, value in defaults if value}
            is_readable = not Contract(function).signature().declared.unresolved
        except (TypeError, ValueError):  # a default or an annotation names a variable of the function around it
            is_readable = False
        return Contract(function) if is_readable else self._skipped(IS_NESTED)

    def _annotations(self) -> dict[str, Any]:
        parameters = (node for node in ast.walk(self.node.args) if isinstance(node, ast.arg))
        written = {**{node.arg: node.annotation for node in parameters}, "return": self.node.returns}
        return {name: ast.unparse(annotation) for name, annotation in written.items() if annotation}

    def _skipped(self, reason: str) -> Contract:
        place: dict[str, Any] = {"co_filename": self.module.__file__, "co_firstlineno": self.node.lineno}
        code = (lambda: None).__code__.replace(co_name=self.node.name, co_qualname=self.qualified_name, **place)
        contract = Contract(FunctionType(code, vars(self.module)))
        contract.skipped = reason
        return contract


def definitions_of(module: ModuleType) -> Iterator[Definition]:
    pending: list[tuple[ast.AST, str]] = [(syntax_of(module.__file__), "")]
    for scope, prefix in pending:
        for node in own_statements(scope):
            if isinstance(node, ast.ClassDef):
                pending.append((node, f"{prefix}{node.name}."))
            elif isinstance(node, Function):
                pending.append((node, f"{prefix}{node.name}.<locals>."))
                yield Definition(node, prefix + node.name, module)


@functools.lru_cache(maxsize=1)
def _codes(syntax: ast.Module, file: str) -> dict[Key, CodeType]:
    whole = compile(syntax, file, "exec", __future__.annotations.compiler_flag, dont_inherit=True)
    return {key_of(code): code for code in nested_codes(whole) if code.co_flags & inspect.CO_NESTED}
