"""Sizes: Python ints when a program runs, and JAX's symbolic dimensions in a proof.

Both are annotated `int`, and both take `+ - * // %` and comparisons. In a proof, a comparison that
could go either way makes the checker follow both ways, so a precondition is an ordinary `if` that
raises. The helpers here ask about sizes without branching.
"""

from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np

from dsl._compat.symbolic import active_path
from dsl._sizes.arithmetic import is_symbolic as is_symbolic
from dsl._sizes.arithmetic import max_size as max_size
from dsl._sizes.arithmetic import min_size as min_size
from typeclasses._elements import dtype_name


def is_size(value: object) -> TypeGuard[int]:
    """Whether a value is an integer, concrete or symbolic, and not a bool."""
    return type(value) is int or isinstance(value, np.integer) or is_symbolic(value)


def surely_equal(a: int, b: int) -> bool:
    """Whether two sizes are equal in every case. False says nothing, so use it only for shortcuts."""
    path = active_path()
    if path is None or not (is_symbolic(a) or is_symbolic(b)):
        return bool(a == b)
    return path.proves(a - b, "==")


def show_shape(shape: Iterable[int]) -> str:
    """`[batch 3 d//2]`: in a proof, a size prints in the names of the user's signature."""
    return f"[{' '.join(map(str, shape))}]"


def describe(value: Any) -> str:
    """The type of a tensor or an array as messages show it, `f32[batch d]`, or else the class's name."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return dtype_name(value.dtype) + show_shape(value.shape)
    return "None" if value is None else "int" if is_symbolic(value) else type(value).__name__
