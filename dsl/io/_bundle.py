"""`BundleReader`: TensorFlow's V2 checkpoints."""

import bisect
import collections
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl.io._boxes import (
    Box,
    box_shape,
    overlap,
    piece_key,
    relative,
    requested_box,
    show_box,
    stored_box,
    tiles,
    whole_box,
)
from dsl.io._bundle_data import DTYPES, read_stored
from dsl.io._bundle_paths import find_index
from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError, counted
from dsl.io._files import File, allocate, as_path, list_folder
from dsl.io._folders import only_checkpoint
from dsl.io._messages import parse, to_text
from dsl.io._table import read_table
from dsl.io._types import STRING, Array, TensorType, byte_count, checked_shape, to_tensor

_VERSION = 1


class _Piece(NamedTuple):
    box: Box
    entry: Any
    shard: File


class BundleReader(Checkpoint):
    """A TensorFlow checkpoint as a read-only mapping from key to `Tensor`, with the methods of TensorFlow's class.

    `path` is the prefix, one of the checkpoint's files, or a folder. Opening reads only the index. Every read
    verifies its checksum. Lookups are safe from several threads and never move the cursor.
    """

    __module__ = "dsl.io"

    _format = "TensorFlow bundle"
    _has_checksums = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        index = _index_of(as_path(path))
        self._prefix = str(index.absolute()).removesuffix(".index")
        self._table = {to_text(key): value for key, value in read_table(File(index)).items()}
        self._order = list(self._table)
        self._cursor = 0
        self._shards: dict[int, File] = {}
        super().__init__(index, dict.fromkeys(key for key in self._table if key and key[0] != "\0"))
        self._metadata = {"format": "tf"}  # as safetensors has it, so that a converted file tells its layout too

        if "" not in self._table:
            raise CheckpointError(index, "the index has no header")
        self._header = header = parse("Header", self._table[""], index)
        version = header.version
        if version.producer < 0 or version.min_consumer > _VERSION or _VERSION in version.bad_consumers:
            raise CheckpointError(index, f"format version {version.producer} cannot be read, only {_VERSION}")
        if header.num_shards < 1 or header.endianness not in (0, 1):
            raise CheckpointError(index, "the index's header is not that of a checkpoint")

    def contains(self, key: str | bytes) -> bool:
        """Whether the index has this very key. Unlike `in`, it counts the header and the keys of pieces."""
        return _as_text(key) in self._table

    def lookup(self, key: str | bytes) -> Tensor:
        """The whole tensor, joined if it is partitioned."""
        return to_tensor(self._array(self._raw_key(key)))

    def lookup_dtype_and_shape(self, key: str | bytes) -> TensorType:
        """The pair `(dtype, shape)`, from the index alone. A variant's dtype is the string "variant"."""
        return self._type(self._raw_key(key))

    def lookup_tensor_shape(self, key: str | bytes) -> tuple[int, ...]:
        return self.lookup_dtype_and_shape(key).shape

    def lookup_tensor_slices(self, key: str | bytes) -> list[tuple[slice, ...]]:
        """The boxes in which a partitioned tensor is stored, in stored order; none for a plain tensor."""
        key = self._raw_key(key)
        return self._boxes(key, self._entry(key))

    def lookup_slice(self, key: str | bytes, box: slice | Sequence[slice]) -> Tensor:
        """A box of a tensor, such as `np.s_[0:2, :]`. Only the stored pieces that it touches are read."""
        key = self._raw_key(key)
        self._check_readable(key)
        return to_tensor(self._read_part(key, requested_box(box, self._type(key).shape)))

    def seek(self, key: str | bytes) -> None:
        """Move the cursor to the first entry whose key is not below `key`. The header's key is empty."""
        self._cursor = bisect.bisect_left(self._order, _as_bytes(key), key=_as_bytes)

    def valid(self) -> bool:
        """Whether the cursor is on an entry."""
        return self._cursor < len(self._order)

    def next(self) -> None:
        self._current()
        self._cursor += 1

    def key(self) -> bytes:
        return _as_bytes(self._current())

    def value(self) -> bytes:
        """The serialized description of the entry under the cursor, not its data."""
        return self._table[self._current()]

    def read_current(self) -> Tensor:
        """The tensor, or the piece of one, under the cursor."""
        return self.lookup(self._current())

    def status(self) -> str:
        """Either "OK", or the first fault that shows without reading data, such as a missing or short shard."""
        if self._closed:
            return str(CheckpointError(self._path, "the checkpoint is closed"))
        try:
            for key in self:
                self._check_stored(key)
        except CheckpointError as error:
            return str(error)
        return "OK"

    def debug_string(self) -> bytes:
        """TensorFlow's listing, a line for each stored tensor or piece. The keys of pieces are not text."""
        lines = []
        for key in self._order[1:]:
            entry = self._entry(key)
            if not entry.slices:
                name = DTYPES[entry.dtype][0] if entry.dtype in DTYPES else f"dtype {entry.dtype}"
                lines.append(f"{key} ({name}) [{','.join(map(str, self._type_of(key, entry).shape))}]\n")
        return _as_bytes("".join(lines))

    def _files(self) -> set[Path]:
        folder, name = os.path.split(self._prefix)
        return super()._files() | {Path(folder, n) for n in list_folder(Path(folder)) if n.startswith(f"{name}.data-")}

    def _current(self) -> str:
        if not self.valid():
            raise IndexError("the cursor is past the last entry; check `valid()`, or `seek` again")
        return self._order[self._cursor]

    def _raw_key(self, key: str | bytes) -> str:
        text = _as_text(key)
        if text == "":
            raise KeyError("the empty key holds the checkpoint's header, not a tensor")
        return text if text in self._table else self._key(text)

    def _entry(self, key: str) -> Any:
        return parse("Entry", self._table[key], self._path, key)

    def _type(self, key: str) -> TensorType:
        return self._type_of(key, self._entry(key))

    def _type_of(self, key: str, entry: Any) -> TensorType:
        sizes = "unknown" if entry.shape.unknown_rank else [dim.size for dim in entry.shape.dim]
        dtype = DTYPES[entry.dtype][1] if entry.dtype in DTYPES else f"dtype {entry.dtype}"
        return TensorType(dtype, checked_shape(sizes, self._path, key))

    def _boxes(self, key: str, entry: Any) -> list[Box]:
        shape = self._type_of(key, entry).shape
        boxes = [stored_box(piece.extent, shape) for piece in entry.slices]
        if None in boxes:
            raise CheckpointError(self._path, "one of its slices lies outside its shape", key)
        return [box for box in boxes if box is not None]

    def _stored_size(self, key: str) -> int:
        entry = self._entry(key)
        keys = (to_text(piece_key(_as_bytes(key), piece.extent)) for piece in entry.slices)
        return int(entry.size + sum(self._entry(piece).size for piece in keys if piece in self._table))

    def _check_stored(self, key: str) -> None:
        self._pieces(key, None)

    def _pieces(self, key: str, wanted: Box | None) -> list[_Piece]:
        """The stored pieces that make up a box, each known to lie within its shard."""
        entry = self._entry(key)
        tensor = self._type_of(key, entry)
        whole = tuple(slice(0, size) for size in tensor.shape)
        if not entry.slices:
            return [_Piece(whole, entry, self._shard_holding(key, entry, tensor))]

        wanted = whole if wanted is None else wanted
        pieces, parts = [], []
        claimed = collections.Counter[File]()
        for box, stored in zip(self._boxes(key, entry), entry.slices, strict=True):
            if (part := overlap(box, wanted)) is None:
                continue
            name = to_text(piece_key(_as_bytes(key), stored.extent))
            if name not in self._table:
                raise CheckpointError(self._path, f"its slice {show_box(box)} is not in the index", key)
            piece = self._entry(name)
            if piece.dtype != entry.dtype or self._type_of(key, piece).shape != box_shape(box):
                raise CheckpointError(self._path, f"its slice {show_box(box)} is stored with another type", key)
            shard = self._shard_holding(key, piece, TensorType(tensor.dtype, box_shape(box)))
            claimed[shard] += piece.size
            shard.require(0, claimed[shard], key)  # pieces that share bytes could ask for any amount of memory
            pieces.append(_Piece(box, piece, shard))
            parts.append(part)
        if not tiles(parts, wanted):
            raise CheckpointError(self._path, f"its stored slices do not cover {show_box(wanted)} exactly once", key)
        return pieces

    def _shard_holding(self, key: str, entry: Any, tensor: TensorType) -> File:
        if isinstance(tensor.dtype, str):
            fits = entry.size >= math.prod(tensor.shape)
        elif tensor.dtype == STRING:
            fits = entry.size >= math.prod(tensor.shape) + 4
        else:
            fits = entry.size == byte_count(tensor)
        if not fits:
            raise CheckpointError(self._path, f"{counted(entry.size, 'byte')} cannot hold {describe(tensor)}", key)
        number, count = entry.shard_id, self._header.num_shards
        if not 0 <= number < count:
            raise CheckpointError(self._path, f"the index puts it in shard {number}, but there are only {count}", key)
        if number not in self._shards:
            shard = File(Path(f"{self._prefix}.data-{number:05}-of-{count:05}"), key)
            shard.refuse_pointer(key)
            self._shards.setdefault(number, shard)
        self._shards[number].require(entry.offset, entry.size, key)
        return self._shards[number]

    def _read(self, key: str) -> Array:
        return self._read_part(key, whole_box(self._type(key).shape))

    def _read_part(self, key: str, wanted: Box) -> Array:
        dtype = self._type(key).dtype
        pieces = self._pieces(key, wanted)

        def read(piece: _Piece) -> Array:
            tensor = TensorType(dtype, box_shape(piece.box))
            return read_stored(piece.shard, piece.entry, tensor, key, big_endian=self._header.endianness == 1)

        if len(pieces) == 1 and pieces[0].box == wanted:
            return read(pieces[0])
        joined = _empty(TensorType(dtype, box_shape(wanted)))
        for piece in pieces:
            if (part := overlap(piece.box, wanted)) is not None:
                joined[relative(part, wanted)] = read(piece)[relative(part, piece.box)]
        return joined


def _index_of(path: Path) -> Path:
    index = find_index(path)
    if index is None and os.path.isdir(path):
        path = only_checkpoint(path)
        index = find_index(path)
    if index is None and os.path.exists(path):
        File(path).refuse_pointer()
        raise CheckpointError(path, "this is not part of a TensorFlow checkpoint; `dsl.io.open` reads other formats")
    return index or Path(f"{path}.index")


def _empty(tensor: TensorType) -> Array:
    if tensor.dtype == STRING:
        return np.empty(tensor.shape, STRING)
    return np.ndarray(tensor.shape, tensor.dtype, allocate(byte_count(tensor)))


def _as_text(key: str | bytes) -> str:
    return to_text(key) if isinstance(key, bytes) else key


def _as_bytes(key: str | bytes) -> bytes:
    return key if isinstance(key, bytes) else key.encode(errors="surrogateescape")
