"""The keys, shapes and parameters that draws are given."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.precision import is_traced
from dsl._core.sizes import describe, show_shape, surely_equal
from dsl._ops.creation import Shape, read_shape, read_value, result_dtype
from dsl._ops.operands import broadcast_shape
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, ShapeError, f32


def check_key(name: str, key: Any) -> None:
    shape = None
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            shape = key.shape
        elif key.dtype == np.uint32 and key.ndim and any(surely_equal(key.shape[-1], words) for words in (2, 4)):
            shape = key.shape[:-1]
    if shape is None:
        repair = f"make one with `dsl.random.key({key if type(key) is int else 'seed'})`, and pass it first"
        raise DTypeError(f"{name} needs a random key, but got {describe(key)}", repair, code="key")
    if shape:
        summary = f"{name} needs one key, but got a batch of keys of shape {show_shape(shape)}"
        raise ShapeError(summary, "take one, as in `keys[0]`, or `vmap` over them", code="key")


def working(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Drawn directly, 16-bit floats would take few distinct values and have no tails."""
    return dtype if dtype.itemsize >= 4 else f32.dtype


def draw(name: str, sample: Callable[..., jax.Array], key: jax.Array, shape: Shape, dtype: Any) -> Tensor[Any]:
    check_key(name, key)
    result = result_dtype(name, dtype, f32)
    return Tensor(sample(key, read_shape(name, shape), working(result)).astype(result))


def require_fit(name: str, label: str, inner: tuple[int, ...], shape: tuple[int, ...]) -> None:
    pairs = zip(inner[::-1], shape[::-1], strict=False)
    if len(inner) > len(shape) or any(not surely_equal(a, 1) and a != b and a != 1 for a, b in pairs):
        raise ShapeError(
            f"{name} cannot broadcast {label}, {show_shape(inner)}, to the shape {show_shape(shape)}",
            f"pass a `shape` that ends in {show_shape(inner)}",
            code="broadcast",
        )


def read_parameter(name: str, label: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    if not isinstance(value, Tensor):
        return read_value(name, label, value, dtype)
    require_fit(name, label, value.shape, shape)
    return lax.expand_dims(value.array, range(len(shape) - value.ndim))


def drawn_shape(name: str, shape: Shape | None, *parameters: Any) -> tuple[int, ...]:
    """`shape`, or else the one that the parameters broadcast to."""
    if shape is not None:
        return read_shape(name, shape)
    tensors = [value for value in parameters if isinstance(value, Tensor)]
    return broadcast_shape(name, *tensors) if tensors else ()


def require_values(name: str, label: str, given: Any, array: Any, wanted: str, holds: Callable[[Any], Any]) -> None:
    """Hold a parameter to its range, if its values are known."""
    if not is_traced(array) and not holds(np.asarray(array)).all():
        found = f"{describe(given)} has other values" if isinstance(given, Tensor) else f"it is {given}"
        raise ValueError(f"{name} needs {label} to be {wanted}, but {found}")
