"""The source of a file, for the annotations that leave no trace in its bytecode. No verdict rests on its layout."""

import ast
import functools
import inspect
import linecache
import re
import tokenize
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

_NAME = "<syntax>"
_SILENCE = ("ignore", None, Warning, re.compile(_NAME), 0)


def syntax_of(file: str | None) -> ast.Module:
    """It is empty if there is no source."""
    return _parsed("".join(linecache.getlines(file)) if file else "")


def syntax_of_function(code: CodeType) -> ast.Module:
    """One function's alone, at its own lines and columns. What is around it need not be Python, as in a notebook."""
    return _parsed_block("".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]), code.co_firstlineno)


@functools.lru_cache(maxsize=32)
def _parsed_block(rest: str, line: int) -> ast.Module:
    try:
        block = "".join(inspect.getblock(rest.splitlines(keepends=True)))
    except (tokenize.TokenError, SyntaxError):
        block = ""
    opening = "if True:\n" if block[:1].isspace() else ""
    return _parsed("\n" * (line - 1 - bool(opening)) + opening + block)


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    # Importing the file gave its warnings. `catch_warnings` would silence other threads too.
    filters: Any = warnings.filters
    filters.insert(0, _SILENCE)
    try:
        return ast.parse(source, _NAME)
    except (SyntaxError, ValueError):  # the file was edited after it was imported, or is a cell with magics
        return ast.Module([], [])
    finally:
        filters.remove(_SILENCE)


def first_line(function: Function) -> int:
    """That of its first decorator, which is what its code has."""
    return min(part.lineno for part in (function, *function.decorator_list))


def own_statements(scope: ast.AST) -> Iterator[ast.AST]:
    """The statements of a scope, short of those inside the functions and the classes that it defines."""
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, ast.expr):
            yield node
            yield from () if isinstance(node, Function | ast.ClassDef) else own_statements(node)
