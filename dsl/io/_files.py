"""Reading bytes from files that nobody has vouched for."""

import contextlib
import functools
import itertools
import json
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import FileIO
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsl.io._errors import CheckpointError, counted, quoted

Bytes = NDArray[np.uint8]

_ALIGNMENT = 64  # XLA on the CPU adopts a buffer aligned like this, and copies any other
_LARGE = 4 << 20
_CHUNK = 1 << 19  # small enough to be in the cache still when its checksum is taken
_BYTES_PER_THREAD = 1 << 20
_THREADS = min(8, os.cpu_count() or 1)
_MAX_TEXT = 100 << 20  # safetensors' own limit for a header
_LFS = b"version https://git-lfs"


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork inherits a pool without its threads."""
    return ThreadPoolExecutor(max(1, _THREADS - 1), "dsl.io")


def as_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def allocate(size: int) -> Bytes:
    if size >= _LARGE:
        # NumPy would ask for huge pages, which a virtual machine is slower to supply than small ones.
        try:
            return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
        except OSError:
            raise MemoryError from None
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    return spare[start : start + size]


class File:
    """A regular file, read by position from any number of threads.

    It is opened anew for each read, so that a thousand shards hold no descriptors, and must stay the same file.
    """

    def __init__(self, path: Path, key: str | None = None) -> None:
        self.path = path
        self._absolute = path.absolute()
        try:
            status = self._absolute.stat()
        except FileNotFoundError:
            raise CheckpointError(path, "the file is missing", key) from None
        except (OSError, ValueError) as error:
            raise CheckpointError(path, f"the file cannot be opened: {describe_failure(error)}", key) from None
        if not stat.S_ISREG(status.st_mode):  # opening a pipe could wait for ever
            raise CheckpointError(path, "this is not a regular file", key)
        self.size = status.st_size
        self._identity = _identity(status)

    @contextlib.contextmanager
    def opened(self, key: str | None = None) -> Iterator[FileIO]:
        try:
            with FileIO(self._absolute) as stream:
                if _identity(os.fstat(stream.fileno())) != self._identity:
                    raise CheckpointError(self.path, "the file has changed since it was opened; open it again", key)
                yield stream
        except OSError as error:
            raise CheckpointError(self.path, f"the file cannot be read: {describe_failure(error)}", key) from None

    def head(self, size: int = 64) -> bytes:
        return self.read(0, min(size, self.size)).tobytes()

    def refuse_pointer(self, key: str | None = None) -> None:
        if self.size < 1024 and self.head().startswith(_LFS):
            raise CheckpointError(self.path, "this is a Git LFS pointer, not the data; run `git lfs pull`", key)

    def require(self, offset: int, size: int, key: str | None = None) -> None:
        if offset < 0 or size < 0:
            raise CheckpointError(self.path, f"an offset or size is negative ({offset}, {size})", key)
        if offset + size > self.size:
            reason = f"the file has {counted(self.size, 'byte')}, but the data should end at byte {offset + size:,}"
            raise CheckpointError(self.path, f"{reason}; it is truncated, or from another checkpoint", key)

    def read(
        self, offset: int, size: int, key: str | None = None, each: Callable[[Bytes], object] | None = None
    ) -> Bytes:
        """`size` bytes in an aligned buffer. `each` sees its parts in order, while later ones are still arriving."""
        self.require(offset, size, key)
        try:
            buffer = allocate(size)
        except MemoryError:
            raise CheckpointError(self.path, f"{counted(size, 'byte')} do not fit in memory", key) from None

        def fill(start: int, stop: int, *, each: Callable[[Bytes], object] | None = None) -> Bytes:
            with self.opened(key) as stream:
                stream.seek(offset + start)
                position = start
                while position < stop:
                    count = stream.readinto(buffer[position : min(stop, position + _CHUNK)].data)
                    if not count:
                        raise CheckpointError(self.path, "the file was truncated while it was being read", key)
                    if each:
                        each(buffer[position : position + count])
                    position += count
            return buffer[start:stop]

        # Most of the time goes to the kernel mapping fresh pages, which threads do side by side.
        threads = max(1, min(_THREADS, size // _BYTES_PER_THREAD))
        first, *rest = itertools.pairwise(size * i // threads for i in range(threads + 1))
        later = []
        with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
            later = [_pool(os.getpid()).submit(fill, *span) for span in rest]
        fill(*first, each=each)
        for number, span in enumerate(rest):
            if not later or later[number].cancel():  # the other threads are busy
                fill(*span, each=each)
            else:
                part = later[number].result()
                if each:
                    each(part)
        return buffer

    def read_text(self) -> bytes:
        """All of a file that describes tensors and holds none."""
        self.refuse_pointer()
        if self.size > _MAX_TEXT:
            raise CheckpointError(self.path, f"a description of tensors may take {_MAX_TEXT >> 20} MiB at most")
        return self.read(0, self.size).tobytes()


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def describe_failure(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


@contextlib.contextmanager
def reporting_damage(file: str | Path, what: str, key: str | None = None) -> Iterator[None]:
    """Around another library's reader, which may raise any kind of error at a bad file."""
    try:
        yield
    except CheckpointError:
        raise
    except MemoryError:
        raise CheckpointError(file, "it does not fit in memory", key) from None
    except Exception as error:
        cause = re.split(r" \[(?:source locations|tensorstore_spec)", describe_failure(error))[0][:500]
        raise CheckpointError(file, f"{what} is truncated or damaged: {cause}", key) from None


def list_folder(folder: Path) -> list[str]:
    """The names in a folder, without hidden ones such as the `._*` companions that macOS adds."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise CheckpointError(folder, f"the folder cannot be read: {describe_failure(error)}") from None


def beside(file: Path, name: object) -> Path:
    """The path that `file` names, which must lie in its folder.

    Links are followed: they are the folder's owner's doing, and Hugging Face's cache consists of them.
    """
    if not isinstance(name, str) or not name or "\0" in name:
        raise CheckpointError(file, f"{quoted(name)} is not a file name")
    relative = PureWindowsPath(name)  # reads both kinds of slash, and drives
    if relative.anchor or ".." in relative.parts:
        raise CheckpointError(file, f"it names {quoted(name)}, which leads outside its folder")
    return file.parent.joinpath(*relative.parts)


def parse_json(text: bytes | str, file: str | Path, what: str, key: str | None = None) -> dict[str, Any]:
    try:
        parsed = json.loads(text if isinstance(text, str) else text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CheckpointError(file, f"{what} is not valid JSON: {error}", key) from None
    if not isinstance(parsed, dict):
        raise CheckpointError(file, f"{what} is not a JSON object", key)
    return parsed
