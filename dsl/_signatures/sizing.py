"""The arithmetic of binding sizes to names."""

from typing import Any

from dsl._core.sizes import surely_equal
from dsl._sizes.expressions import Expr


def merge(old: Any, old_stretches: bool, new: Any, new_stretches: bool) -> Any:
    """The size or the sizes that two uses of a name agree on, or None."""
    if isinstance(old, tuple):
        missing = len(new) - len(old)
        if (missing > 0 and not old_stretches) or (missing < 0 and not new_stretches):
            return None
        pairs = zip((1,) * missing + old, (1,) * -missing + new, strict=True)
        merged = tuple(merge(a, old_stretches, b, new_stretches) for a, b in pairs)
        return None if any(size is None for size in merged) else merged
    if old_stretches and surely_equal(old, 1):
        return new
    if (new_stretches and surely_equal(new, 1)) or old == new or (new_stretches and new == 1):
        return old
    return new if old_stretches and old == 1 else None


def degree(expr: Expr, name: str) -> int:
    """The degree of an expression in a name, where anything but a polynomial counts as more than linear."""
    if not isinstance(expr, tuple):
        return int(expr == name)
    degrees = [degree(operand, name) for operand in expr[1:]]
    return max(degrees) if expr[0] in ("+", "-") else sum(degrees) if expr[0] == "*" else 2 * max(degrees)
