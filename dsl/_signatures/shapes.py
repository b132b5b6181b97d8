"""Shape strings, in jaxtyping's syntax, and `where=` conditions."""

import dataclasses
import functools
import re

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

    def __str__(self) -> str:
        text = ("..." if self.variadic else "_") if self.size is None else show(self.size)
        return f"#{text}" if self.broadcasts else text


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
    # `?n` differs from one leaf of a pytree to the next, so it ties nothing that we check.
    if "_" in marks or "?" in marks or not size:
        return Axis(None, variadic)
    if variadic:
        return Axis(f"*{size}", variadic, broadcasts)
    return Axis(parse_size(size, f"the shape {shape!r}"), broadcasts=broadcasts)


def parse_size(text: str, context: str) -> Expr:
    try:
        # A keyword, such as `in`, is a fine name on its own.
        return text if text.isidentifier() else parse(text)
    except ValueError as error:
        raise SignatureError(
            f"cannot read `{text}` in {context}: {error}",
            "an axis is a name, a number, or arithmetic with no spaces, such as `h*d` or `(n+1)//2`",
        ) from None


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
