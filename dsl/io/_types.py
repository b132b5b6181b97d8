"""What an index says of a tensor, and the way from its bytes to a device."""

import contextlib
import math
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from dsl._core.precision import WIDE
from dsl._ops import Tensor
from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import Bytes
from typeclasses._elements import ELEMENTS

Array: TypeAlias = NDArray[Any]
Device: TypeAlias = Any
"""A `jax.Device`, a `jax.sharding.Sharding`, or None for the default device."""

STRING = np.dtype(object)
MAX_RANK = 64  # NumPy's
NARROW = {
    dtype.name: dtype
    for kind in vars(ml_dtypes).values()
    if isinstance(kind, type) and issubclass(kind, np.generic) and (dtype := np.dtype(kind)).itemsize == 1
}
"""The dtypes of 8 bits or fewer that JAX adds to NumPy's."""

_READABLE = {*(element.dtype for element in ELEMENTS), *NARROW.values()} - {STRING}


class TensorType(NamedTuple):
    """A tensor's type. `dtype` is a NumPy dtype, or the format's own word for a type that has none."""

    dtype: Any
    shape: tuple[int, ...]


def checked_shape(sizes: object, file: str | Path, key: str | None) -> tuple[int, ...]:
    if not isinstance(sizes, list | tuple) or not all(type(size) is int and size >= 0 for size in sizes):
        raise CheckpointError(file, f"the shape {quoted(sizes)} is not a list of sizes", key)
    if len(sizes) > MAX_RANK:
        raise CheckpointError(file, f"the shape has {len(sizes)} axes, and the limit is {MAX_RANK}", key)
    # Beside an axis of size 0 the others take no bytes, so the file's size does not bound them.
    if math.prod(size or 1 for size in sizes) >= 2**59:
        raise CheckpointError(file, f"the shape {quoted(list(sizes))} is too large to address", key)
    return tuple(sizes)


def readable_dtype(dtype: np.dtype[Any]) -> Any:
    """The dtype that a NumPy array has as a tensor, or the words for one that no tensor can have."""
    if dtype.kind in "SU" and dtype.itemsize:
        return STRING
    if dtype.hasobject:
        return "pickled objects"
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    return np.dtype(native.name) if native in _READABLE else f"NumPy's {dtype}"


def byte_count(tensor: TensorType) -> int:
    return math.prod(tensor.shape) * int(tensor.dtype.itemsize)


def from_bytes(data: Bytes, tensor: TensorType) -> Array:
    """View little-endian bytes as a tensor's elements."""
    if tensor.dtype == np.bool_:
        np.minimum(data, 1, out=data)  # XLA's logic is undefined on any other byte
    return np.ndarray(tensor.shape, tensor.dtype, data)


def from_strings(items: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, STRING, len(items)).reshape(shape)


def keeping_width(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """A scope in which JAX does not narrow this dtype to 32 bits."""
    return jax.enable_x64(True) if dtype in WIDE else contextlib.nullcontext()


def to_device(array: Any, device: Device = None) -> Any:
    if array.dtype == STRING:
        return array
    with keeping_width(array.dtype):
        return jax.device_put(array, device)


def to_tensor(array: Any, device: Device = None) -> Tensor:
    return Tensor(to_device(array, device))
