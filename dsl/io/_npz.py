"""NumPy's `.npz` archives, without pickle."""

import io
import zipfile
from typing import NamedTuple

from dsl._core.sizes import describe
from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError, counted, quoted
from dsl.io._files import File, allocate, reporting_damage
from dsl.io._npy import NpyHeader
from dsl.io._types import Array, TensorType, byte_count

_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # the most that one stored byte can become
_CHUNK = 1 << 20


class _Member(NamedTuple):
    info: zipfile.ZipInfo
    header: NpyHeader
    offset: int


class _Cursor(io.RawIOBase):
    """A file whose position is this process's own. That of a descriptor is shared with every fork."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("an offset is negative")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        with self._file.opened() as stream:
            stream.seek(self._position)
            data = stream.read(min(size, self._file.size))
        self._position += len(data)
        return data


class Npz(Checkpoint):
    _format = "npz archive"
    _has_checksums = True
    _keeps_order = True

    def __init__(self, file: File) -> None:
        self._members: dict[str, _Member] = {}
        super().__init__(file.path, self._members)
        with reporting_damage(file.path, "the archive"):
            self._archive = zipfile.ZipFile(_Cursor(file))
        try:
            self._read_index(file)
        except BaseException:
            self.close()
            raise

    def _read_index(self, file: File) -> None:
        infos = self._archive.infolist()
        # zipfile ignores this count, so damage to its directory can hide members.
        count = file.read(file.size - len(self._archive.comment) - 12, 2).view("<u2").item()
        is_complete = count == min(len(infos), 0xFFFF) and bool(infos) == file.head().startswith(b"PK\3\4")
        if not is_complete or sum(info.compress_size for info in infos) > file.size:
            raise CheckpointError(self._path, "the archive's directory is damaged")
        for info in infos:
            key = info.filename.removesuffix(".npy")
            if key == info.filename or key in self._members:
                fault = "is not a `.npy` array" if key == info.filename else "occurs twice"
                raise CheckpointError(self._path, f"the archive's member {quoted(info.filename)} {fault}")
            if info.file_size > info.compress_size * _GROWTH.get(info.compress_type, 0):
                raise CheckpointError(self._path, "its size or its compression is not one that NumPy writes", key)
            with reporting_damage(self._path, "the archive", key), self._archive.open(info) as stream:
                self._members[key] = member = _Member(info, NpyHeader.read(stream, self._path, key), stream.tell())
            stored = member.header.stored
            if not stored.dtype.hasobject and (size := info.file_size - member.offset) != byte_count(stored):
                raise CheckpointError(self._path, f"{counted(size, 'byte')} cannot hold {describe(stored)}", key)

    def _type(self, key: str) -> TensorType:
        return self._members[key].header.tensor

    def _stored_size(self, key: str) -> int:
        return self._members[key].info.file_size - self._members[key].offset

    def _read(self, key: str) -> Array:
        info, header, offset = self._members[key]
        with reporting_damage(self._path, "the archive", key), self._archive.open(info) as stream:
            stream.read(offset)
            buffer = allocate(info.file_size - offset)
            for start in range(0, len(buffer), _CHUNK):  # zipfile verifies the checksum with the last one
                buffer.data[start : start + _CHUNK] = stream.read(_CHUNK)
            return header.array(buffer)

    def close(self) -> None:
        super().close()
        self._archive.close()
