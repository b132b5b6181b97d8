"""What Python's own operators cannot do on both ints and symbolic sizes."""

from typing import Any

import jax


def is_symbolic(size: object) -> bool:
    return type(size) is not int and bool(jax.export.is_symbolic_dim(size))  # type: ignore[arg-type]


def max_size(a: Any, b: Any) -> int:
    """The larger size, without a branch in a proof."""
    return a.max(b) if is_symbolic(a) else b.max(a) if is_symbolic(b) else max(a, b)  # type: ignore[no-any-return]


def min_size(a: Any, b: Any) -> int:
    """The smaller size, without a branch in a proof."""
    return a.min(b) if is_symbolic(a) else b.min(a) if is_symbolic(b) else min(a, b)  # type: ignore[no-any-return]
