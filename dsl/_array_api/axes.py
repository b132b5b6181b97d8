"""The functions for which the standard names the class of the error."""

import functools
from collections.abc import Callable
from typing import Any

from dsl._core.frames import boundary
from dsl._ops.layout import shaping
from typeclasses import ShapeError


class AxisError(ShapeError, IndexError, ValueError):
    """A `ShapeError` that code written for the standard catches too."""


def _with_standard_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except ShapeError as error:
            raise AxisError(error.summary, *error.notes, code=error.code) from None

    return boundary(call)


broadcast_shapes = _with_standard_errors(shaping.broadcast_shapes)
expand_dims = _with_standard_errors(shaping.expand_dims)
squeeze = _with_standard_errors(shaping.squeeze)
