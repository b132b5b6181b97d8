"""Checkpoints whose tensors are plain runs of little-endian bytes."""

from pathlib import Path
from typing import NamedTuple

from dsl.io._checkpoint import Checkpoint
from dsl.io._files import File
from dsl.io._types import Array, TensorType, from_bytes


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
        tensor, file, offset, size = self._extents[key]
        return from_bytes(file.read(offset, size, key), tensor)
