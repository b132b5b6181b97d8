"""Naming the files that cannot be read for what they are, with a way to get at their weights."""

import codecs
import contextlib
import zipfile

from dsl.io._errors import CheckpointError
from dsl.io._files import File

FORMATS = "safetensors, an npz archive, or a checkpoint of Orbax, Flax, Equinox, TensorFlow or lamp"

_PICKLE = "this is a pickle, as PyTorch writes, and loading one can run any code; export it as safetensors"
_FROM_KERAS = "load it in Keras, and write its weights with `np.savez`"
_SIGNATURES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    (b"\x89HDF",): f"this is an HDF5 file, as Keras writes; {_FROM_KERAS}",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "this is UTF-16 text; save it as UTF-8",
    (b"GGUF",): "this is a GGUF file, which cannot be read",
    (b"\x1f\x8b",): "this is a gzip file; unpack it first",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "this is a web page, saved in place of the file that it links to",
    (b"version https://git-lfs",): "this is a Git LFS pointer, not the data; run `git lfs pull`",
}


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def foreign_format(file: File) -> str | None:
    """What a file is, if it is of a known format that cannot be read."""
    head, suffix = file.head(), file.path.suffix.lower()
    if is_safetensors(head):  # before the shorter signatures, any of which a header's length can spell
        return None
    for signatures, reason in _SIGNATURES.items():
        if head.startswith(signatures):
            return reason
    if head.startswith(b"PK"):
        return _foreign_archive(file)
    if head[4:8] == b"TFL3":
        return "this is a TensorFlow Lite model, which cannot be read"
    if head.startswith(b"\x08") and suffix == ".onnx":
        return "this is an ONNX model; use `dsl.onnx.load`"
    if file.path.name.endswith(".weights.json"):
        return f"this is the index of a Keras model's shards; {_FROM_KERAS}"
    return None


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
