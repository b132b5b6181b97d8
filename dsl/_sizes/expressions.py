"""Arithmetic and conditions on sizes, as plain trees: `h*d` is `("*", "h", "d")`.

One tree serves shapes, preconditions and the prover, and evaluates over ints, symbolic sizes or
solver terms.
"""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from dsl._sizes.arithmetic import max_size, min_size

Expr: TypeAlias = int | str | tuple[Any, ...]
Algebra: TypeAlias = Mapping[str, Callable[..., Any]]

SIZES: Algebra = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    # jaxtyping compares `n/2` as a float, so it matches no size when `n` is odd.
    "/": lambda a, b: a // b if a % b == 0 else -1,
    "**": operator.pow,
    "max": max_size,
    "min": min_size,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
}

_SYMBOLS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.Div: "/", ast.Pow: "**"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "and", ast.Or: "or"},
}
_FUNCTIONS = {"max": "max", "min": "min", "floordiv": "//", "mod": "%"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PRECEDENCE = {"or": 1, "and": 2, "not": 3, **dict.fromkeys(_COMPARISONS, 4), "+": 5, "-": 5, "**": 7}


@functools.lru_cache(maxsize=8192)
def parse(text: str) -> Expr:
    """Read Python syntax; commas join conditions. Raises `ValueError` for anything but sizes.

    In jaxtyping's braces, `{self.d}` is the name `d`, and what is not arithmetic, such as
    `{len(xs)}`, is a name of its own, braces included.
    """
    try:
        return _convert(ast.parse(" ".join(text.split()), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(error.msg) from None


def _convert(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(int(value)) if not isinstance(value, bool):
            return value
        case ast.Name(name) | ast.Attribute(ast.Name("self"), name):
            return name
        case ast.Attribute(base, name) if isinstance(path := _convert(base), str):
            return f"{path}.{name}"
        case ast.UnaryOp(ast.USub(), operand):
            return ("-", 0, _convert(operand))
        case ast.UnaryOp(ast.Not(), operand):
            return ("not", _convert(operand))
        case ast.BinOp(left, op, right) if type(op) in _SYMBOLS:
            return (_SYMBOLS[type(op)], _convert(left), _convert(right))
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _FUNCTIONS:
            return _fold(_FUNCTIONS[name], [*map(_convert, arguments)])
        case ast.BoolOp(op, values):
            return _fold(_SYMBOLS[type(op)], [*map(_convert, values)])
        case ast.Tuple([_, *_] as values):
            return _fold("and", [*map(_convert, values)])
        case ast.Compare(left, [ast.In()], [ast.Tuple([_, *_] as options) | ast.List([_, *_] as options)]):
            return _fold("or", [("==", _convert(left), _convert(option)) for option in options])
        case ast.Compare(left, ops, rights) if all(type(op) in _SYMBOLS for op in ops):
            terms = [*map(_convert, [left, *rights])]
            return _fold("and", [(_SYMBOLS[type(op)], *terms[i : i + 2]) for i, op in enumerate(ops)])
        case ast.Set([inner]):
            try:
                return _convert(inner)
            except ValueError:
                return ast.unparse(node)
    raise ValueError(f"`{ast.unparse(node)}` is not arithmetic on sizes")


def _fold(symbol: str, terms: list[Expr]) -> Expr:
    return functools.reduce(lambda a, b: (symbol, a, b), terms)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, tuple) and condition[0] == "and":
        return (*conjuncts(condition[1]), *conjuncts(condition[2]))
    return (condition,)


def is_condition(expr: Expr) -> bool:
    if not isinstance(expr, tuple):
        return False
    return all(map(is_condition, expr[1:])) if expr[0] in ("and", "or", "not") else expr[0] in _COMPARISONS


@functools.lru_cache(maxsize=8192)
def names_in(expr: Expr) -> tuple[str, ...]:
    """The names of an expression, in order of appearance."""
    if isinstance(expr, tuple):
        return tuple(dict.fromkeys(name for operand in expr[1:] for name in names_in(operand)))
    return (expr,) if isinstance(expr, str) else ()


def substitute(expr: Expr, replace: Callable[[str], Expr]) -> Expr:
    if isinstance(expr, tuple):
        return (expr[0], *(substitute(operand, replace) for operand in expr[1:]))
    return replace(expr) if isinstance(expr, str) else expr


def evaluate(expr: Expr, values: Mapping[str, Any], algebra: Algebra = SIZES) -> Any:
    if not isinstance(expr, tuple):
        return values[expr] if isinstance(expr, str) else expr
    operands = (evaluate(operand, values, algebra) for operand in expr[1:])
    if expr[0] in algebra:
        return algebra[expr[0]](*operands)
    return all(operands) if expr[0] == "and" else any(operands)


def holds(condition: Expr, values: Mapping[str, Any]) -> bool:
    """Whether a condition is true. One that divides by zero is not."""
    try:
        return bool(evaluate(condition, values))
    except ZeroDivisionError:
        return False


def show(expr: Expr, outer: int = 0) -> str:
    """An expression as it is written in a shape (`2*d+1`), or a condition as in `where`."""
    if not isinstance(expr, tuple):
        # A name that the prover made for a quotient is spelled as that quotient.
        return f"({expr})" if outer > 5 and "//" in str(expr) else str(expr)
    symbol, *operands = expr
    if symbol in ("max", "min"):
        return f"{symbol}({','.join(map(show, operands))})"
    level = _PRECEDENCE.get(symbol, 6)
    if symbol == "not":
        text = f"not {show(operands[0], level)}"
    elif (symbol, operands[0]) == ("-", 0):
        text = f"-{show(operands[1], 7)}"
    else:
        text = (f" {symbol} " if level <= 4 else symbol).join((show(operands[0], level), show(operands[1], level + 1)))
    return f"({text})" if level < outer else text
