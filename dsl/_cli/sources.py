"""What a file's syntax tells without running it."""

import ast
import builtins
import re
import sys
import threading
import warnings
from pathlib import Path

_LEADING_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")
_parsing = threading.Lock()


def may_have_tensors(file: Path) -> bool:
    """Importing a file runs it, so one whose annotations name only Python's own types is left alone."""
    nodes = _nodes(file)
    if nodes is None:
        return True  # importing it will report why
    plain, own = set(vars(builtins)), set[str]()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
                is_standard = source.partition(".")[0] in sys.stdlib_module_names
                (plain if is_standard else own).add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            own.add(node.name)
            # The `__init__` of a record is checked against its fields, which it may inherit.
            if node.bases and any(_is_typed_init(member) for member in node.body):
                return True
    annotations = (getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes)
    names = {name for node in annotations if node for name in _LEADING_NAME.findall(ast.unparse(node))}
    return bool(names - (plain - own - {"Self"}))


def relative_depth(file: Path) -> int:
    """How many packages its relative imports need above it."""
    return max((node.level for node in _nodes(file) or () if isinstance(node, ast.ImportFrom)), default=0)


def _is_typed_init(node: ast.stmt) -> bool:
    is_init = isinstance(node, ast.FunctionDef) and node.name == "__init__"
    return is_init and any(isinstance(part, ast.arg) and part.annotation for part in ast.walk(node))


def _nodes(file: Path) -> list[ast.AST] | None:
    """Its statements, with the parameters of its functions. Expressions are most of a file, and take long to walk."""
    nodes: list[ast.AST] = [tree] if (tree := syntax_of(file)) else []
    for node in nodes:
        nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
    return nodes or None


def syntax_of(file: Path) -> ast.Module | None:
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):  # importing it will give them
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
