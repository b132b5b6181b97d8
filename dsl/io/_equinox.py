"""The files of `eqx.tree_serialise_leaves`: one `.npy` array for each leaf of a pytree, with no names.

Equinox's own reader needs the model, so NumPy, with which Equinox writes, reads the headers.
"""

import ml_dtypes
import numpy as np

from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError
from dsl.io._files import File, reporting_damage
from dsl.io._npy import NPY_MAGIC, SINGLE_ARRAY, NpyHeader
from dsl.io._types import Array, TensorType, byte_count

_MAX_FIRST_LINE = 1 << 16


def first_leaf_at(file: File) -> int | None:
    """Where the arrays start, if the file has any. Equinox's manual puts a line of JSON in front of them."""
    head = file.head(len(NPY_MAGIC))
    if not head.startswith(b"{"):
        return 0 if head == NPY_MAGIC else None
    line, _, rest = file.head(_MAX_FIRST_LINE).partition(b"\n")
    return len(line) + 1 if rest.startswith(NPY_MAGIC) else None


class EquinoxLeaves(Checkpoint):
    _format = "Equinox's leaves"
    _main_list = ""
    _lists_pytree_leaves = True

    def __init__(self, file: File, start: int) -> None:
        self._file = file
        self._leaves: dict[str, tuple[NpyHeader, int]] = {}
        super().__init__(file.path, self._leaves)
        with file.opened() as stream:
            while stream.seek(start) < file.size:
                key = str(len(self._leaves))
                with reporting_damage(file.path, "the file", key):
                    header = _with_bfloat16(NpyHeader.read(stream, file.path, key))
                if header.stored.dtype.hasobject:
                    raise CheckpointError(file.path, "it holds pickled objects, and loading those can run code", key)
                offset, size = stream.tell(), byte_count(header.stored)
                file.require(offset, size, key)
                self._leaves[key], start = (header, offset), offset + size
        if len(self) == 1 and file.path.suffix.lower() == ".npy":
            raise CheckpointError(file.path, SINGLE_ARRAY)

    def _has_our_order(self, key: str, rank: int) -> bool:
        return False  # Equinox's layers have PyTorch's

    def _type(self, key: str) -> TensorType:
        return self._leaves[key][0].tensor

    def _stored_size(self, key: str) -> int:
        return byte_count(self._leaves[key][0].stored)

    def _read(self, key: str) -> Array:
        header, offset = self._leaves[key]
        return header.array(self._file.read(offset, byte_count(header.stored), key))


def _with_bfloat16(header: NpyHeader) -> NpyHeader:
    """NumPy writes bf16 as two bytes of no type, and `jnp.load` reads any such array as bf16."""
    if header.stored.dtype != np.dtype("V2"):
        return header
    return header._replace(stored=TensorType(np.dtype(ml_dtypes.bfloat16), header.stored.shape))
