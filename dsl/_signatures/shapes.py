"""Shape strings, in jaxtyping's syntax, and `where=` conditions."""

import ast
import dataclasses
import functools
import re
import unicodedata

from dsl._sizes.expressions import Expr, conjuncts, is_condition, parse, show
from typeclasses import TensorTypeError


class SignatureError(TensorTypeError):
    """An annotation or a precondition cannot be read."""

    code = "signature"


@dataclasses.dataclass(frozen=True)
class Axis:
    size: Expr | None
    """None for `_` and `...`. A variadic axis has a name that starts with `*`."""
    variadic: bool = False
    broadcasts: bool = False
    formula: str | None = None
    """In place of a size, Python that is more than arithmetic, such as `int(n*0.5)`. It is evaluated in each check."""
    per_leaf: str | None = None
    """The `n` of `?n`, which becomes a size at each leaf of a pytree with a named structure."""
    text: str = dataclasses.field(default="", compare=False, repr=False)
    """The size as it was written."""

    def __str__(self) -> str:
        if self.per_leaf:
            return f"{'#' * self.broadcasts}{'*' * self.variadic}?{self.per_leaf}"
        text = self.formula or (("..." if self.variadic else "_") if self.size is None else show(self.size))
        return f"#{text}" if self.broadcasts else text


BRACES = re.compile(r"\{([^{}]*)\}")
_AXIS = re.compile(r"(?P<marks>(?:[#*_?]|\w+=(?!=))*)(?P<size>.*)")


@functools.lru_cache(maxsize=4096)
def parse_shape(text: str) -> tuple[Axis, ...]:
    return tuple(_parse_axis(token, text) for token in text.split())


def _parse_axis(token: str, shape: str) -> Axis:
    if token == "...":
        return Axis(None, variadic=True)
    match = _AXIS.fullmatch(token)
    assert match is not None
    marks, size = re.sub(r"[^\W_]\w*=", "", match["marks"]), match["size"]
    variadic, broadcasts = "*" in marks, "#" in marks
    if "_" in marks or not size:
        return Axis(None, variadic)
    if "?" in marks:
        return Axis(None, variadic, broadcasts, per_leaf=size)
    if variadic:
        return Axis(f"*{_as_python_reads(size)}", variadic, broadcasts)
    return axis_of(size, broadcasts, shape)


def axis_of(text: str, broadcasts: bool, shape: str) -> Axis:
    try:
        return Axis(parse_size(text, f"the shape {shape!r}"), broadcasts=broadcasts, text=text)
    except SignatureError as error:
        try:
            ast.parse(BRACES.sub("1", text), mode="eval")
        except SyntaxError:
            raise error from None
    return Axis(None, broadcasts=broadcasts, formula=text, text=text)


def parse_size(text: str, context: str) -> Expr:
    try:
        # A keyword, such as `in`, is a fine name on its own.
        return _as_python_reads(text) if text.isidentifier() else _dividing_last(parse(text))
    except ValueError as error:
        raise SignatureError(
            f"cannot read `{text}` in {context}: {error}",
            "an axis is a name, a number, or arithmetic with no spaces, such as `h*d` or `(n+1)//2`",
        ) from None


def _as_python_reads(name: str) -> str:
    """Python takes the micro sign for a mu, in a parameter's name and in a precondition."""
    return unicodedata.normalize("NFKC", name)


def _dividing_last(expr: Expr) -> Expr:
    """`n/2*(n+1)` as `n*(n+1)/2`, since only the whole has to be an integer."""
    above, below = _as_fraction(expr)
    return above if below == 1 else ("/", above, below)


def _as_fraction(expr: Expr) -> tuple[Expr, Expr]:
    def times(a: Expr, b: Expr) -> Expr:
        return b if a == 1 else a if b == 1 else ("*", a, b)

    if not isinstance(expr, tuple) or expr[0] not in ("+", "-", "*", "/"):
        return expr, 1
    (a, b), (c, d) = map(_as_fraction, expr[1:])
    if expr[0] == "/":
        return times(a, d), times(b, c)
    return ((expr[0], a, c) if expr[0] == "*" else (expr[0], times(a, d), times(c, b))), times(b, d)


def parse_conditions(where: str) -> tuple[Expr, ...]:
    example = 'write comparisons of sizes joined by commas, as in `where="d % heads == 0, seq <= max_seq"`'
    if not isinstance(where, str):
        raise SignatureError(f"`where` must be a string, but it is {where!r}", example)
    try:
        conditions = conjuncts(parse(where)) if where.strip() else ()
    except ValueError as error:
        raise SignatureError(f"cannot read the precondition {where!r}: {error}", example) from None
    for condition in conditions:
        if not is_condition(condition):
            raise SignatureError(f"`{show(condition)}` in the precondition {where!r} is not a comparison", example)
    return conditions
