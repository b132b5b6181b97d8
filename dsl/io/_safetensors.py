"""Reading safetensors, in one file or in shards.

The library checks the header. The data is read here, since its NumPy reader lacks the 8-bit floats and gives
buffers that XLA would copy.
"""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors

from dsl.io._boxes import Box
from dsl.io._encoding import DTYPES, declared_type, decode
from dsl.io._errors import CheckpointError, quoted
from dsl.io._extents import Extent, ExtentCheckpoint
from dsl.io._files import Bytes, File, describe_failure
from dsl.io._foreign import refuse_foreign
from dsl.io._metadata import BLOCK, Notes, others_metadata, read_notes, show_crc
from dsl.io._table import extend_crc
from dsl.io._types import Array, TensorType, byte_count, checked_shape

_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
_MISMATCH = "the checksum does not match; the file is damaged, or another program changed it and kept its metadata"


class _Shard(NamedTuple):
    path: Path
    extents: dict[str, Extent]
    metadata: dict[str, str]
    notes: Notes


class Safetensors(ExtentCheckpoint):
    _format = "safetensors"

    def __init__(self, path: Path, shards: Sequence[_Shard]) -> None:
        extents = {key: extent for shard in shards for key, extent in shard.extents.items()}
        super().__init__(path, {key: extents[key] for key in sorted(extents, key=_natural_order)})
        for shard in shards:
            self._notes.add_shard(shard.notes, shard.extents, shard.path)
            self._metadata |= shard.metadata
        self._has_checksums = len(self._notes.crc32c) == len(extents)
        self._declared = {
            key: declared_type(note, extents[key].tensor, extents[key].file.path, key)
            for key, note in self._notes.encoded.items()
        }
        # `safetensors.torch.save_model` stores a shared tensor once, and notes its other names like this.
        self._ties = {
            name: key
            for name, key in self._metadata.items()
            if key in extents and name not in extents and name != "format"
        }

    def _type(self, key: str) -> TensorType:
        return self._declared.get(key) or super()._type(key)

    def _read(self, key: str) -> Array:
        array = super()._read(key)
        if key in self._declared:
            array = decode(array, self._declared[key], self._notes.encoded[key]["encoding"], Path(self._path), key)
        return array

    def _read_part(self, key: str, box: Box) -> Array:
        is_encoded = key in self._declared
        has_one_checksum = key in self._notes.crc32c and key not in self._notes.running_crc32c
        return self._read(key)[box].copy() if is_encoded or has_one_checksum else super()._read_part(key, box)

    def _read_bytes(self, key: str, start: int, stop: int) -> Bytes:
        if key not in self._notes.crc32c:
            return super()._read_bytes(key, start, stop)
        _, file, offset, size = self._extents[key]
        first, last = start - start % BLOCK, min(size, stop + -stop % BLOCK)
        crc = self._notes.crc_up_to(key, first, file.path)

        def add(part: Bytes) -> None:
            nonlocal crc
            crc = extend_crc(crc, part)

        data = file.read(offset + first, last - first, key, add)
        expected = self._notes.crc32c[key] if last == size else show_crc(self._notes.crc_up_to(key, last, file.path))
        if show_crc(crc) != expected:
            raise CheckpointError(file.path, _MISMATCH, key)
        return data[start - first : stop - first]


def _natural_order(key: str) -> list[tuple[int, str]]:
    """Sorts `h.2` before `h.10`."""
    return [(len(part) * (i % 2), part) for i, part in enumerate(re.split(r"([0-9]+)", key))]


def open_series(path: Path, files: Sequence[Path]) -> Safetensors:
    """One file, or numbered ones that have no index."""
    shards, holders = [_read_header(File(file)) for file in files], dict[str, Path]()
    for shard in shards:
        for key in shard.extents:
            if holders.setdefault(key, shard.path) != shard.path:
                reason = f"{quoted(holders[key].name)} has it too, and there is no index; to read one alone, rename it"
                raise CheckpointError(shard.path, reason, key)
    return Safetensors(path, shards)


def open_shards(index: Path, paths: Mapping[str, Path]) -> Safetensors:
    """`paths` has the file of each tensor, as the index gives it."""
    shards: dict[Path, _Shard] = {}
    for key, path in paths.items():
        if path not in shards:
            shards[path] = _read_header(File(path, key))
        if key not in shards[path].extents and shards[path].metadata.get(key) not in paths:
            reason = f"{quoted(index.name)} puts it here, but it is absent; they are from different checkpoints"
            raise CheckpointError(path, reason, key)
    for path, shard in shards.items():
        if unlisted := shard.extents.keys() - paths.keys():
            reason = f"{quoted(index.name)} does not list it; they are from different checkpoints"
            raise CheckpointError(path, reason, min(unlisted))
        for key in [key for key in shard.extents if paths[key] != path]:
            del shard.extents[key]
    return Safetensors(index, list(shards.values()))


def _read_header(file: File) -> _Shard:
    refuse_foreign(file)
    try:
        with safetensors.safe_open(file.path, "numpy") as opened:
            views = ((key, opened.get_slice(key)) for key in opened.offset_keys())
            listed = [(key, view.get_dtype(), view.get_shape()) for key, view in views]
            metadata = opened.metadata() or {}
    except (safetensors.SafetensorError, OSError) as error:
        raise CheckpointError(file.path, f"the file is truncated or damaged: {describe_failure(error)}") from None

    extents = {}
    offset = 8 + int.from_bytes(file.head(8), "little")  # the library saw that the tensors follow without gaps
    for key, code, sizes in listed:
        tensor = TensorType(DTYPES.get(code, f"packed {code}"), checked_shape(sizes, file.path, key))
        if code not in DTYPES and code not in _PACKED_BITS:
            raise CheckpointError(file.path, f"its type, {code}, is unknown", key)
        size = byte_count(tensor) if code in DTYPES else math.prod(sizes) * _PACKED_BITS[code] // 8
        extents[key] = Extent(tensor, file, offset, size)
        offset += size
    return _Shard(file.path, extents, others_metadata(metadata), read_notes(metadata, extents.keys(), file.path))
