"""NumPy's `.npz` archives, without pickle."""

import contextlib
import io
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dsl._core.sizes import describe
from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError, counted, quoted
from dsl.io._files import File, allocate, describe_failure
from dsl.io._foreign import read_npy_header
from dsl.io._types import STRING, Array, TensorType, byte_count, checked_shape, from_bytes
from typeclasses._elements import ELEMENTS

_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # the most that one stored byte can become
_READABLE = {element.dtype for element in ELEMENTS} - {STRING}
_CHUNK = 1 << 20


class _Member(NamedTuple):
    info: zipfile.ZipInfo
    stored: TensorType
    is_fortran: bool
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
        with self._guarded(None):
            self._archive = zipfile.ZipFile(_Cursor(file))
        try:
            self._read_index(file)
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def _guarded(self, key: str | None) -> Iterator[None]:
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:  # zipfile, zlib and NumPy raise a dozen kinds between them
            reason = f"the archive is truncated or damaged: {describe_failure(error)}"
            raise CheckpointError(self._path, reason, key) from None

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
            with self._guarded(key), self._archive.open(info) as stream:
                shape, is_fortran, dtype = read_npy_header(stream)
                stored = TensorType(dtype, checked_shape(shape, self._path, key))
                self._members[key] = member = _Member(info, stored, is_fortran, stream.tell())
            if not dtype.hasobject and (size := info.file_size - member.offset) != byte_count(stored):
                raise CheckpointError(self._path, f"{counted(size, 'byte')} cannot hold {describe(stored)}", key)

    def _type(self, key: str) -> TensorType:
        dtype, shape = self._members[key].stored
        if dtype.kind in "SU" and dtype.itemsize:
            return TensorType(STRING, shape)
        if dtype.hasobject:
            return TensorType("pickled objects", shape)
        native = dtype.newbyteorder("=")
        return TensorType(np.dtype(native.name) if native in _READABLE else f"NumPy's {dtype}", shape)

    def _stored_size(self, key: str) -> int:
        return self._members[key].info.file_size - self._members[key].offset

    def _read(self, key: str) -> Array:
        info, (dtype, shape), is_fortran, offset = self._members[key]
        with self._guarded(key), self._archive.open(info) as stream:
            stream.read(offset)
            buffer = allocate(info.file_size - offset)
            for start in range(0, len(buffer), _CHUNK):  # zipfile verifies the checksum with the last one
                buffer.data[start : start + _CHUNK] = stream.read(_CHUNK)
            array = from_bytes(buffer, TensorType(dtype, shape[::-1] if is_fortran else shape))
            return (array.T if is_fortran else array).astype(self._type(key).dtype, copy=False)

    def close(self) -> None:
        super().close()
        self._archive.close()
