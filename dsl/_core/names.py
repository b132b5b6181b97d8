"""Names in patterns, held to the signature of the function that they are written in."""

from typing import Any

from dsl._compat.frames import user_frame
from dsl._core.proof import Scope, state
from dsl._core.sizes import describe, show_shape
from typeclasses import ShapeError


def enclosing_scope() -> Scope | None:
    """The innermost typed call, if the user's current line is written inside that function."""
    scope = state.scope
    if scope is None:
        return None
    frame = user_frame()
    return scope if frame is not None and frame.f_code in scope.codes else None


def check_pattern_names(operator: str, operand: Any, named: dict[str, Any]) -> None:
    """In a proof, require each name that the signature also uses to be that very dimension.

    `named` has the size of `operand` at each name of the pattern, or a tuple of sizes for a `*name`.
    """
    scope = enclosing_scope() if state.checking else None
    if scope is None:
        return
    for name, size in named.items():
        if name in scope.sizes and scope.sizes[name] != size:
            found = show_shape(size) if isinstance(size, tuple) else size
            raise ShapeError(
                f"{operator}'s pattern calls an axis `{name}`, but that axis is `{found}`",
                f"the operand is {describe(operand)}, and `{name}` is a dimension of {scope.function}",
                "list the axes in the operand's order, or use a name that the signature does not",
                code="pattern-name",
            )
