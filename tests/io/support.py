"""The samples, and small writers for files that no framework would produce."""

import hashlib
import json
import shutil
import struct
from pathlib import Path

import google_crc32c
import jax
import numpy as np

SAMPLES = Path(__file__).parent / "samples"
TF_CASES = sorted(path.name for path in (SAMPLES / "tf").iterdir())
LAMP_CASES = sorted(path.name for path in (SAMPLES / "lamp").iterdir())
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"


def expected(case):
    return json.loads((SAMPLES / case / "expected.json").read_text(encoding="utf-8"))


def main_file(case, folder=None):
    """The sample's prefix or file, in `folder` if it was copied there."""
    record = expected(case)
    return (folder or SAMPLES / case) / (record.get("prefix") or record["file"])


def copy_of(case, tmp_path):
    return Path(
        shutil.copytree(SAMPLES / case, tmp_path / "copy", ignore=shutil.ignore_patterns("expected.*", "walk.*"))
    )


def summary(tensor):
    """A tensor as `expected.json` describes it."""
    array = np.asarray(tensor)
    if array.dtype == object:
        return {"dtype": "string", "shape": list(array.shape), "hex": [item.hex() for item in array.flat]}
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


def readable_tensors(case):
    entries = expected(case)["tensors"]
    if isinstance(entries, list):
        return {str(position): entry for position, entry in enumerate(entries)}
    return {
        key: {field: value for field, value in entry.items() if field not in ("slices", "quantized")}
        for key, entry in entries.items()
        if entry["dtype"] != "variant"
    }


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def entry(shape, data=b"", *, dtype=1, offset=0, size=None, shard=0, slices=()):
    dims = b"".join(field(2, field(1, size)) for size in shape)
    boxes = (field(7, b"".join(field(1, field(1, a) + field(2, n)) for a, n in box)) for box in slices)
    place = field(3, shard) + field(4, offset) + field(5, len(data) if size is None else size)
    return field(1, dtype) + field(2, dims) + place + b"\x35" + checksum(data) + b"".join(boxes)


def block(entries):
    body = b"".join(b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries)
    return body + struct.pack("<II", 0, 1)


def table(blocks, compression=0):
    data, handles = b"", []

    def add(contents, kind):
        nonlocal data
        handle = varint(len(data)) + varint(len(contents))
        data += contents + bytes([kind]) + checksum(contents + bytes([kind]))
        return handle

    for number, contents in enumerate(blocks):
        handles.append((b"\xff" + number.to_bytes(4, "big"), add(contents, compression)))
    footer = add(block([]), 0) + add(block(handles), 0)
    return data + footer.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def write_bundle(folder, entries, data=b"", header=b"\x08\x01\x1a\x02\x08\x01"):
    rows = [(b"", header), *sorted(entries.items())]
    (folder / "model.index").write_bytes(table([block(rows[i : i + 500]) for i in range(0, len(rows), 500)]))
    (folder / "model.data-00000-of-00001").write_bytes(data)
    return folder / "model"


def write_arrays(folder, arrays):
    """A bundle of float32 arrays."""
    entries, offset = {}, 0
    for key, array in arrays.items():
        entries[key.encode(errors="surrogateescape")] = entry(array.shape, array.tobytes(), offset=offset)
        offset += array.nbytes
    return write_bundle(folder, entries, b"".join(array.tobytes() for array in arrays.values()))


def lamp_record(array=None, **header):
    if array is not None:
        datatype = {"float32": "float", "float64": "double", "int64": "long"}[array.dtype.name]
        header = {"datatype": datatype, "shape": array.shape, "v": 1} | header
    text = json.dumps(header).encode()
    return b"LAMP__\1\0" + struct.pack("<i", len(text)) + text + (b"" if array is None else array.tobytes())


def values(*shape, dtype=np.float32, start=0):
    return np.arange(start, start + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def assert_same(actual, expected):
    """Two trees have one structure, and their leaves the same kinds, types and bits."""

    def exactly(leaf):
        if not hasattr(leaf, "dtype"):
            return type(leaf), leaf
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()
        return isinstance(leaf, jax.Array), leaf.dtype, leaf.shape, data

    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert list(map(exactly, jax.tree.leaves(actual))) == list(map(exactly, jax.tree.leaves(expected)))


class Trickle:
    """A stream that cannot seek and gives a few bytes at a time."""

    def __init__(self, data):
        self.data, self.position = data, 0

    def read(self, size):
        chunk = self.data[self.position : self.position + min(size, 1 + self.position % 5)]
        self.position += len(chunk)
        return chunk
