"""One array in NumPy's `.npy` format, of which `.npz` archives and Equinox's files consist."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsl.io._files import Bytes
from dsl.io._types import Array, TensorType, checked_shape, from_bytes, readable_dtype

NPY_MAGIC = np.lib.format.MAGIC_PREFIX
SINGLE_ARRAY = "this is a single `.npy` array, which has no name; use `dsl.tensor(np.load(path))`"


class NpyHeader(NamedTuple):
    stored: TensorType
    is_fortran: bool

    @classmethod
    def read(cls, stream: Any, file: str | Path, key: str) -> "NpyHeader":
        """Leaves the stream at the start of the data."""
        npy: Any = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        return cls(TensorType(dtype, checked_shape(shape, file, key)), is_fortran)

    @property
    def tensor(self) -> TensorType:
        return TensorType(readable_dtype(self.stored.dtype), self.stored.shape)

    def array(self, data: Bytes) -> Array:
        dtype, shape = self.stored
        array = from_bytes(data, TensorType(dtype, shape[::-1] if self.is_fortran else shape))
        return (array.T if self.is_fortran else array).astype(self.tensor.dtype, copy=False)
