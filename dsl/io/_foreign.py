"""Naming the files that cannot be read for what they are, with a way to get at their weights."""

import contextlib
import io
import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dsl.io._errors import CheckpointError
from dsl.io._files import File

FORMATS = "a TensorFlow checkpoint, a lamp file, safetensors or an npz archive"

_PICKLE = "this is a pickle, as PyTorch writes, and loading one can run any code; export it as safetensors"
_FROM_KERAS = "load it in Keras, and write its weights with `np.savez`"
_EQUINOX = (
    "these are an Equinox model's leaves, one `.npy` array after another; "
    "read them with `eqx.tree_deserialise_leaves`, and pass the model to `dsl.io.save`"
)
_FLAX = "this is Flax's msgpack; read it with `flax.serialization.msgpack_restore`, and pass that to `dsl.io.save`"
_ORBAX = "this is an Orbax checkpoint; restore it with Orbax, and pass the tree to `dsl.io.save`"
_NPY = b"\x93NUMPY"
_SIGNATURES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    (b"\x89HDF",): f"this is an HDF5 file, as Keras writes; {_FROM_KERAS}",
    (b"GGUF",): f"this is a GGUF file, not {FORMATS}",
    (b"\x1f\x8b",): "this is a gzip file; unpack it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "this is a web page, saved in place of the file that it links to",
    (b"version https://git-lfs",): "this is a Git LFS pointer, not the data; run `git lfs pull`",
}
_ORBAX_FILES = ("_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt")


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def foreign_format(file: File) -> str | None:
    """What a file is, if it is of a known format that cannot be read."""
    head, suffix = file.head(4096), file.path.suffix.lower()
    if is_safetensors(head):  # before the shorter signatures, any of which a header's length can spell
        return None
    for signatures, reason in _SIGNATURES.items():
        if head.startswith(signatures):
            return reason
    if head.startswith(b"PK"):
        return _foreign_archive(file)
    if head.startswith(_NPY) and suffix != ".eqx" and not _has_second_array(file, head):
        return "this is a single `.npy` array, which has no name; use `dsl.tensor(np.load(path))`"
    if head.startswith(_NPY) or b"}\n" + _NPY in head:  # Equinox's manual puts a line of JSON in front
        return _EQUINOX
    if head[4:8] == b"TFL3":
        return f"this is a TensorFlow Lite model, not {FORMATS}"
    if head.startswith(b"\x08") and suffix == ".onnx":
        return "this is an ONNX model; use `dsl.onnx.load`"
    if suffix == ".msgpack" or (head[1:2] and 0x81 <= head[0] <= 0x8F and 0xA1 <= head[1] <= 0xBF):
        return _FLAX  # a small map whose first key is text
    if file.path.name.endswith(".weights.json"):
        return f"this is the index of a Keras model's shards; {_FROM_KERAS}"
    return _ORBAX if file.path.name in _ORBAX_FILES else None


def foreign_folder(folder: Path) -> str | None:
    return _ORBAX if any(os.path.isfile(folder / name) for name in _ORBAX_FILES) else None


def refuse_foreign(file: File) -> None:
    if reason := foreign_format(file):
        raise CheckpointError(file.path, reason)


def _foreign_archive(file: File) -> str | None:
    names: list[str] = []
    # A damaged archive is for the reader of npz to report. zipfile raises many kinds.
    with file.opened() as stream, contextlib.suppress(Exception):
        names = zipfile.ZipFile(stream).namelist()
    if any(name.endswith(".pkl") for name in names):
        return _PICKLE
    if "config.json" in names and any(name.startswith("model.weights") for name in names):
        return f"this is a Keras model; {_FROM_KERAS}"
    if names and not any(name.endswith(".npy") for name in names):
        return "this is a zip archive without `.npy` arrays; unpack it first"
    return None


def _has_second_array(file: File, head: bytes) -> bool:
    stream = io.BytesIO(head)
    try:
        shape, _, dtype = read_npy_header(stream)
        return file.read(stream.tell() + math.prod(shape) * dtype.itemsize, len(_NPY)).tobytes() == _NPY
    except Exception:  # NumPy's parser raises many kinds
        return False


def read_npy_header(stream: Any) -> Any:
    """The shape, whether the order is Fortran's, and the dtype."""
    npy: Any = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0)(stream)
