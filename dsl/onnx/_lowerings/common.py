"""What the families share: ONNX's broadcasting, and arithmetic in a wider dtype."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import dsl
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl._ops.layout.arguments import require_fits
from dsl.onnx._table import require


def aligned(*tensors: Tensor) -> list[Tensor]:
    """Tensors raised to one rank, where the core broadcasts as NumPy and ONNX do."""
    rank = max(x.ndim for x in tensors)
    return [x if x.ndim in (0, rank) else dsl.expand_dims(x, range(rank - x.ndim)) for x in tensors]


def fitted(operator: str, name: str, x: Tensor, target: Tensor) -> Tensor:
    """An operand that may stretch to the shape of `target`, but not enlarge it."""
    require_fits(operator, name, x, target.shape)
    return aligned(x, target)[0]


def distinct_axes(operator: str, x: Tensor, axes: list[int]) -> tuple[int, ...]:
    """Positions from the front, where an axis that is listed twice counts once."""
    return tuple(dict.fromkeys(position(operator, x, axis) for axis in axes))


def per_channel(operator: str, name: str, vector: Tensor, x: Tensor) -> Tensor:
    """A vector laid along axis 1 of `x`, in the dtype of `x`."""
    fits = x.ndim > 1 and vector.ndim == 1 and vector.shape[0] == x.shape[1]
    require(fits, f"{operator} needs one {name} for each channel, which is axis 1", vector, x)
    return dsl.expand_dims(vector.astype(x.dtype), [0, *range(2, x.ndim)])


def only(operator: str, name: str, x: Tensor) -> Tensor:
    """The one element of a tensor, with no axes."""
    require(all(size == 1 for size in x.shape), f"{operator} needs one element for {name}", x)
    return x.reshape(())


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def widened(x: Tensor) -> Tensor:
    """A tensor in a floating dtype that is safe to sum in: f32 for narrow floats, and f64 for wide integers."""
    if is_float(x.dtype):
        return x if x.dtype.itemsize >= 4 else x.astype(np.float32)
    return x.astype(np.float32 if x.dtype.itemsize < 4 else np.float64)


def constant(value: Any, like: Tensor) -> Tensor:
    """An attribute in the dtype of a tensor. Unlike a scalar operand of the core, it may overflow to infinity."""
    with np.errstate(over="ignore"):
        return Tensor(jnp.asarray(np.asarray(value).astype(like.dtype)))


def channels_last(x: Tensor) -> Tensor:
    return dsl.moveaxis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return dsl.moveaxis(x, -1, 1)
