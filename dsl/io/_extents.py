"""Checkpoints whose tensors are plain runs of little-endian bytes."""

import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsl.io._boxes import Box, box_shape
from dsl.io._checkpoint import Checkpoint
from dsl.io._files import Bytes, File
from dsl.io._types import Array, TensorType, from_bytes

_LONGEST_ROW = 1 << 20  # a shorter one is read whole, since seeking within it would save little
_LONGEST_RUN = 1 << 24


class Extent(NamedTuple):
    tensor: TensorType
    file: File
    offset: int
    size: int


class ExtentCheckpoint(Checkpoint):
    def __init__(self, path: Path, extents: dict[str, Extent]) -> None:
        super().__init__(path, extents)
        self._extents = extents

    def _files(self) -> set[Path]:
        return super()._files() | {extent.file.path for extent in self._extents.values()}

    def _type(self, key: str) -> TensorType:
        return self._extents[key].tensor

    def _stored_size(self, key: str) -> int:
        return self._extents[key].size

    def _read(self, key: str) -> Array:
        extent = self._extents[key]
        return from_bytes(self._read_bytes(key, 0, extent.size), extent.tensor)

    def _read_part(self, key: str, box: Box) -> Array:
        dtype, shape = self._extents[key].tensor
        part = np.empty(box_shape(box), dtype)
        if not part.size:
            return part
        strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
        axis = next(axis for axis, stride in enumerate(strides) if stride <= _LONGEST_ROW)
        rows, step = box[axis], _LONGEST_RUN // strides[axis]
        for index, row in itertools.product(np.ndindex(part.shape[:axis]), range(rows.start, rows.stop, step)):
            corner = [*(outer.start + i for outer, i in zip(box, index, strict=False)), row]
            start, count = sum(map(math.prod, zip(corner, strides, strict=False))), min(step, rows.stop - row)
            data = self._read_bytes(key, start, start + count * strides[axis])
            run = from_bytes(data, TensorType(dtype, (count, *shape[axis + 1 :])))
            part[index][row - rows.start :][:count] = run[:, *box[axis + 1 :]]
        return part

    def _read_bytes(self, key: str, start: int, stop: int) -> Bytes:
        extent = self._extents[key]
        return extent.file.read(extent.offset + start, stop - start, key)
