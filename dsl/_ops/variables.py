"""The dtype variables and aliases that operators' signatures are written in."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from typeclasses import (
    Complex,
    Element,
    Floating,
    Inexact,
    Integral,
    Numeric,
    Real,
    bool_,
    f32,
    f64,
    i32,
    i64,
    u32,
    u64,
)

Countable: TypeAlias = Numeric | bool_

# The defaults apply where a NumPy dtype is passed for `type[E]`.
E = TypeVar("E", bound=Element, default=Any)
N = TypeVar("N", bound=Numeric, default=Any)
V = TypeVar("V", bound=Countable, default=Any)
R = TypeVar("R", bound=Real, default=Any)
F = TypeVar("F", bound=Floating, default=Any)
X = TypeVar("X", bound=Inexact, default=Any)
I = TypeVar("I", bound=Integral, default=Any)  # noqa: E741
Wide = TypeVar("Wide", bound=Inexact | i32 | i64 | u32 | u64, default=Any)  # what a sum does not widen
Bits = TypeVar("Bits", bound=Integral | bool_, default=Any)
Ordered = TypeVar("Ordered", bound=Real | bool_, default=Any)
Factorable = TypeVar("Factorable", bound=f32 | f64 | Complex, default=Any)  # XLA factors no 16-bit matrix

Scalar: TypeAlias = bool | int | float | complex | np.generic
NumpyDType: TypeAlias = np.dtype[Any] | type[np.generic] | str
Axis: TypeAlias = int | str
Axes: TypeAlias = int | Sequence[int] | str | None
