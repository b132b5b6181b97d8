"""Writing safetensors atomically, one tensor at a time. The library's writer needs them all in memory."""

import contextlib
import dataclasses
import filecmp
import json
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from dsl._core.alarms import settle
from dsl._core.sizes import describe
from dsl.io._encoding import CODES, encode_strings, is_key, stored_as
from dsl.io._errors import CheckpointError
from dsl.io._files import describe_failure
from dsl.io._metadata import BLOCK, Notes, show_crc
from dsl.io._table import extend_crc
from dsl.io._types import STRING, TensorType, byte_count

_MAX_HEADER = 100_000_000  # beyond it, the library refuses to read
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def write_safetensors(
    path: Path,
    tensors: Mapping[str, TensorType],
    read: Callable[[str], Any],
    notes: Notes,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write tensors of known types, calling `read` once for each."""
    stored, encoded, strings = {}, {}, {}
    for key, tensor in tensors.items():
        if key == "__metadata__" or key.encode(errors="replace").decode() != key:
            raise CheckpointError(path, "safetensors cannot hold this name", key)
        encoding: str | None
        if tensor.dtype == STRING:  # the header needs their size, which only reading tells
            strings[key] = data = encode_strings(read(key))
            stored[key], encoding = TensorType(data.dtype, data.shape), "string"
        elif form := stored_as(tensor):
            stored[key], encoding = form
        else:
            raise CheckpointError(path, f"safetensors cannot hold {describe(tensor)}", key)
        if encoding:
            encoded[key] = {"encoding": encoding, "shape": tensor.shape}

    order = sorted(stored, key=lambda key: -stored[key].dtype.itemsize)  # so that every tensor is aligned
    stored = {key: stored[key] for key in order}
    blanks = dict.fromkeys(order, show_crc(0))
    running = {key: blanks[key] * ((size - 1) // BLOCK) for key in order if (size := byte_count(stored[key])) > BLOCK}
    notes = dataclasses.replace(notes, encoded=encoded, crc32c=blanks, running_crc32c=running)
    size = len(_header(stored, {**notes.as_metadata(), **(metadata or {})}))
    if size > _MAX_HEADER:
        raise CheckpointError(path, f"the header would take {size:,} bytes; the limit is {_MAX_HEADER:,}")

    with _replacing(path) as stream:
        stream.seek(8 + size)  # the header holds the checksums, so it is written last
        for key in order:
            *earlier, notes.crc32c[key] = _write(stream, _bytes_of(strings.pop(key) if key in strings else read(key)))
            if earlier:
                running[key] = "".join(earlier)
        stream.seek(0)
        stream.write(size.to_bytes(8, "little") + _header(stored, {**notes.as_metadata(), **(metadata or {})}))


def _header(tensors: Mapping[str, TensorType], metadata: Mapping[str, str]) -> bytes:
    header: dict[str, Any] = {"__metadata__": metadata}
    offset = 0
    for key, tensor in tensors.items():
        span = [offset, offset := offset + byte_count(tensor)]
        header[key] = {"dtype": CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    return text + b" " * (-len(text) % 8)


def _write(stream: BinaryIO, data: memoryview) -> list[str]:
    """Write some bytes, and give their checksum so far after each block."""
    crc, crcs = 0, []
    for start in range(0, len(data) or 1, BLOCK):
        crc = extend_crc(crc, block := data[start : start + BLOCK])
        stream.write(block)
        crcs.append(show_crc(crc))
    return crcs


def _bytes_of(array: Any) -> memoryview:
    settle(array)
    host = np.asarray(jax.random.key_data(array) if is_key(array.dtype) else array)
    native = np.ascontiguousarray(host, host.dtype if host.dtype.isnative else host.dtype.newbyteorder("="))
    return native.reshape(-1).view(np.uint8).data


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` once all of them are on disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise CheckpointError(path, "this is a folder or a device; name a file, such as `model.safetensors`")
    # Renaming needs no right to the file itself, and root has every right, so the mode is asked too.
    if os.path.exists(path) and not (os.access(path, os.W_OK) and path.stat().st_mode & _WRITABLE):
        raise CheckpointError(path, "the file is read-only; make it writable, or choose another name")
    target = Path(os.path.realpath(path))  # a link stays, and leads to the new contents
    if os.path.islink(target):
        raise CheckpointError(path, "this symbolic link points to itself")
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        # Each process may save a replicated tree, and the quickest may be reading the file by now.
        if jax.process_count() == 1 or not (target.exists() and filecmp.cmp(temporary, target, shallow=False)):
            temporary.replace(target)
    except OSError as error:
        reason = f"writing failed: {describe_failure(error)}; any earlier file is untouched"
        raise CheckpointError(path, reason) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
