"""How tensors are laid out in safetensors, those of the types that it lacks included.

Such a tensor is stored under a type that other programs can read, and our metadata says what it was.
"""

import itertools
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from dsl.io._errors import CheckpointError, quoted
from dsl.io._types import NARROW, STRING, Array, TensorType, checked_shape, from_strings

DTYPES: dict[str, np.dtype[Any]] = {
    code: np.dtype(dtype)
    for code, dtype in {
        "BOOL": np.bool_,
        "I8": np.int8,
        "I16": np.int16,
        "I32": np.int32,
        "I64": np.int64,
        "U8": np.uint8,
        "U16": np.uint16,
        "U32": np.uint32,
        "U64": np.uint64,
        "F16": np.float16,
        "BF16": ml_dtypes.bfloat16,
        "F32": np.float32,
        "F64": np.float64,
        "C64": np.complex64,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
        "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
        "F8_E5M2": ml_dtypes.float8_e5m2,
        "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
        "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    }.items()
}
CODES = {dtype: code for code, dtype in DTYPES.items()}

_U8, _U32, _F64 = DTYPES["U8"], DTYPES["U32"], DTYPES["F64"]
_C128 = np.dtype(np.complex128)
KEY_IMPLEMENTATIONS = ("threefry2x32", "rbg", "unsafe_rbg")


def is_key(dtype: Any) -> bool:
    """Whether a dtype is that of JAX's random keys."""
    return not isinstance(dtype, str | np.dtype) and jnp.issubdtype(dtype, jax.dtypes.prng_key)


def key_type(implementation: str) -> tuple[Any, tuple[int, ...]]:
    """The dtype of such keys, and the shape of one key's data."""
    key = jax.eval_shape(lambda: jax.random.key(0, impl=implementation))
    return key.dtype, jax.eval_shape(jax.random.key_data, key).shape


def stored_as(tensor: TensorType) -> tuple[TensorType, str | None] | None:
    """The stored type of a tensor that holds no strings, and the name of its encoding. None if there is none."""
    dtype, shape = tensor
    if dtype in CODES:
        return tensor, None
    if is_key(dtype):
        for implementation in KEY_IMPLEMENTATIONS:
            key_dtype, data_shape = key_type(implementation)
            if key_dtype == dtype:
                return TensorType(_U32, shape + data_shape), implementation
    elif dtype == _C128:
        return TensorType(_F64, (*shape, 2)), _C128.name
    elif dtype.name in NARROW:
        return TensorType(_U8, shape), dtype.name
    return None


def encode_strings(array: Array) -> Array:
    """For each string its length as u64, doubled, plus one if it is text; then all their bytes."""
    items = [(s.encode(errors="surrogatepass"), 1) if isinstance(s, str) else (s, 0) for s in array.flat]
    lengths = np.array([2 * len(data) + is_text for data, is_text in items], "<u8")
    return np.frombuffer(lengths.tobytes() + b"".join(data for data, _ in items), _U8)


def declared_type(note: Any, stored: TensorType, file: Path, key: str) -> TensorType:
    """The type that our metadata gives a tensor, which must be one that is stored like this."""
    match note:
        case {"encoding": str(encoding), "shape": sizes}:
            shape = checked_shape(sizes, file, key)
        case _:
            raise CheckpointError(file, "the metadata on its encoding is damaged", key)
    if encoding == "string":
        if stored.dtype == _U8 and len(stored.shape) == 1 and 8 * math.prod(shape) <= stored.shape[0]:
            return TensorType(STRING, shape)
    else:
        dtype = key_type(encoding)[0] if encoding in KEY_IMPLEMENTATIONS else NARROW.get(encoding, _C128)
        if stored_as(TensorType(dtype, shape)) == (stored, encoding):
            return TensorType(dtype, shape)
    raise CheckpointError(file, f"it is not stored as the encoding {quoted(encoding)} requires", key)


def decode_keys(data: Array, implementation: str) -> Any:
    return jax.random.wrap_key_data(jnp.asarray(data), impl=implementation)


def decode(array: Array, tensor: TensorType, encoding: str, file: Path, key: str) -> Any:
    if encoding in KEY_IMPLEMENTATIONS:
        return decode_keys(array, encoding)
    if encoding != "string":
        return array.reshape(-1).view(tensor.dtype).reshape(tensor.shape)
    start = 8 * math.prod(tensor.shape)
    lengths = array[:start].view("<u8").tolist()
    edges = list(itertools.accumulate((length // 2 for length in lengths), initial=start))
    if edges[-1] != len(array):
        raise CheckpointError(file, "the lengths of its strings are damaged", key)
    data = array.tobytes()
    items = (data[a:b] for a, b in itertools.pairwise(edges))
    try:
        strings = [s.decode(errors="surrogatepass") if n % 2 else s for s, n in zip(items, lengths, strict=True)]
    except UnicodeDecodeError:
        raise CheckpointError(file, "the text of its strings is damaged", key) from None
    return from_strings(strings, tensor.shape)
