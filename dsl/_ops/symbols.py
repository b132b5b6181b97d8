"""Python's binary operators on tensors, which leave an operand of another library to that library."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dsl._core.frames import hide_internals
from dsl._core.sizes import is_symbolic
from dsl._core.tensor import TensorBase

_NUMBERS = (TensorBase, int, float, complex)


def binary_method(operator: Callable[[Any, Any], Any], counterpart: str, is_reflected: bool = False) -> Any:
    """`counterpart` is the method that Python tries on the other operand if this one returns NotImplemented."""

    def method(self: Any, other: Any, /) -> Any:
        try:
            if isinstance(other, _NUMBERS) or not _is_foreign(other, counterpart):
                return operator(other, self) if is_reflected else operator(self, other)
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            hide_internals(error)
            raise
        return NotImplemented

    method.__doc__ = operator.__doc__
    return method


def _is_foreign(other: Any, counterpart: str) -> bool:
    """False for a near miss, which the operator's own error explains: an array, a list, or a layer that is not called.

    Left to Python, an array would compute by its own rules, and `[1, 2] * tensor(3)` would repeat the list.
    """
    cls = type(other)
    if is_symbolic(other) or hasattr(cls, "__array__") or hasattr(cls, "__dlpack__"):
        return False
    is_near = other is None or callable(other) or dataclasses.is_dataclass(cls) or isinstance(other, Sequence | Mapping)
    return not is_near or inspect.isfunction(getattr(cls, counterpart, None))
