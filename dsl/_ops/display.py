"""How a tensor prints: its type, then its values."""

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.alarms import settle
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase

_MOST_ELEMENTS_IN_FULL = 200


def has_values(x: TensorBase) -> bool:
    """Whether the elements can be read here and now."""
    array = x.array
    if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array | np.ndarray | np.generic):
        return False
    if isinstance(array, jax.Array) and (array.is_deleted() or not array.is_fully_addressable):
        return False
    return not (array.dtype == jax.dtypes.float0 or jnp.issubdtype(array.dtype, jax.dtypes.extended))


def show(x: TensorBase) -> str:
    array = x.array
    if isinstance(array, TensorBase) or not (hasattr(array, "shape") and hasattr(array, "dtype")):
        return f"Tensor({array!r})"  # JAX and Equinox put any object in a leaf's place
    if not has_values(x):
        is_deleted = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and array.is_deleted()
        return describe(x) + " (deleted)" * is_deleted
    settle(array)
    return describe(x) + (" " if array.ndim < 2 or not array.size else "\n") + _values(np.asarray(array), describe(x))


def _values(values: np.ndarray, type_: str) -> str:
    if values.dtype.kind not in "biufcO" or (values.dtype.kind == "f" and values.dtype.itemsize == 1):
        values = values.astype(np.float32 if jnp.issubdtype(values.dtype, jnp.floating) else np.int8)
    prefix = type_ + " " if values.ndim < 2 else ""
    return np.array2string(values, threshold=_MOST_ELEMENTS_IN_FULL, prefix=prefix)
