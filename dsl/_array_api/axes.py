"""Two operators for which the standard names the class of the error."""

from collections.abc import Sequence

from dsl._core.frames import boundary
from dsl._ops.layout import shaping
from dsl._ops.tensor import Tensor
from typeclasses import ShapeError


class AxisError(ShapeError, IndexError, ValueError):
    """A `ShapeError` that code written for the standard catches too."""


@boundary
def expand_dims(x: Tensor, /, axis: int | Sequence[int] = 0) -> Tensor:
    """`dsl.expand_dims`. An axis out of range is also an `IndexError`."""
    try:
        return shaping.expand_dims(x, axis)
    except ShapeError as error:
        raise AxisError(error.summary, *error.notes, code=error.code) from None


@boundary
def squeeze(x: Tensor, /, axis: int | Sequence[int]) -> Tensor:
    """`dsl.squeeze`. An axis whose size is not 1 is also a `ValueError`."""
    try:
        return shaping.squeeze(x, axis)
    except ShapeError as error:
        raise AxisError(error.summary, *error.notes, code=error.code) from None
