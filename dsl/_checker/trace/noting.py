"""Seeing the values inside a function's expressions, which Python shows to no debugger."""

import ast
import contextlib
import functools
import linecache
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from dsl._checker.report.places import column_of
from dsl._signatures.signature import nested_codes

_NOTE = "\0the function that notes a value"
"""A constant, since a name would change the function's globals or its closure."""


class Spot(NamedTuple):
    line: int
    start: int
    end: int
    name: str


@contextlib.contextmanager
def noting(function: FunctionType, note: Callable[[Spot, Any], object]) -> Iterator[None]:
    """Meanwhile, the function hands over each parameter, each variable or attribute that it reads, and each result."""
    original = function.__code__
    codes, spots = _compiled(original.co_filename, "".join(linecache.getlines(original.co_filename)))
    same = [c for c in codes if (c.co_qualname, c.co_freevars) == (original.co_qualname, original.co_freevars)]

    def hand_over(index: int, value: Any) -> Any:
        note(spots[index], value)
        return value

    if same:
        nearest = min(same, key=lambda code: abs(code.co_firstlineno - original.co_firstlineno))
        function.__code__ = _calling(nearest, hand_over)
    try:
        yield
    finally:
        function.__code__ = original


def _calling(code: CodeType, note: Callable[[int, Any], Any]) -> CodeType:
    inner = (_calling(each, note) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_consts=tuple(note if isinstance(each, str) and each == _NOTE else each for each in inner))


@functools.lru_cache(maxsize=4)
def _compiled(file: str, source: str) -> tuple[list[CodeType], list[Spot]]:
    rewriter = _Rewriter(file)
    try:
        with warnings.catch_warnings(action="ignore"):  # Python doubts that a constant can be called
            tree = ast.fix_missing_locations(rewriter.visit(ast.parse(source)))
            return list(nested_codes(compile(tree, file, "exec", dont_inherit=True))), rewriter.spots
    except (SyntaxError, RecursionError):  # the file was edited after it was imported, or is a cell with magics
        return [], []


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file
        self.spots: list[Spot] = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):  # it looks like an expression, but must stay as it is
            return node
        if isinstance(node, ast.Call):
            # A call is shown at the name that is called, or else at its closing parenthesis.
            is_named = isinstance(node.func, ast.Name | ast.Attribute)
            spot = self._spot(node.func if is_named else node, f"{ast.unparse(node.func)}(...)")
            return self._noted(spot, self.generic_visit(node))
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            return self._noted(self._spot(node, ast.unparse(node)), self.generic_visit(node))
        self.generic_visit(node)
        if isinstance(node, ast.FunctionDef):
            for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
                start, name = column_of(self._file, parameter.lineno, parameter.col_offset), parameter.arg
                value = ast.copy_location(ast.Name(name, ast.Load()), parameter)
                call = self._noted(Spot(parameter.lineno, start, start + len(name), name), value)
                node.body.insert(0, ast.copy_location(ast.Expr(call), parameter))
        return node

    def _spot(self, node: ast.expr, name: str) -> Spot:
        """The last word of an expression."""
        line, word = node.end_lineno or node.lineno, getattr(node, "attr", None) or getattr(node, "id", ")")
        end = column_of(self._file, line, node.end_col_offset or 0)
        return Spot(line, end - len(word), end, name)

    def _noted(self, spot: Spot, value: Any) -> ast.Call:
        self.spots.append(spot)
        return ast.copy_location(ast.Call(ast.Constant(_NOTE), [ast.Constant(len(self.spots) - 1), value], []), value)
