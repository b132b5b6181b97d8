"""Reading a model's file, and the files that hold its external data."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from dsl.onnx._errors import ModelError, printable
from dsl.onnx._graph import all_nodes


def read_proto(path: Path) -> onnx.ModelProto:
    """The model in a file, without its external data."""
    if path.is_dir():
        inside = ", ".join(sorted(printable(file.name) for file in path.glob("*.onnx"))[:5])
        raise ModelError("it is a folder" + (f"; name a model in it: {inside}" if inside else ""))
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise ModelError("it is not an ONNX model: those hold at most 2 GiB, and keep the rest in external files")
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(error.strerror) from None
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("it is a Git LFS pointer, and not the model: run `git lfs pull`")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        # A model begins with its IR version, field 1.
        cause = "it is truncated or damaged" if data[:1] == b"\x08" else "it is not an ONNX model"
        raise ModelError(cause) from None
    if not proto.HasField("graph"):
        raise ModelError("it is empty" if not data else "it has no graph, so it is truncated or is not an ONNX model")
    _require_text(proto)
    return proto


def _require_text(message: Any) -> None:
    """Protobuf hands over a name that is not UTF-8 as bytes, without complaint."""
    for field in message.DESCRIPTOR.fields:
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            value = getattr(message, field.name)
            is_single = isinstance(value, str | bytes | Message)
            for item in ([value] if message.HasField(field.name) else []) if is_single else value:
                if isinstance(item, bytes):
                    raise ModelError(f"it is damaged: the {field.name} {item[:60]!r} is not text")
                if isinstance(item, Message):
                    _require_text(item)


def inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the calls of its own functions replaced by their bodies."""
    if not proto.opset_import:
        raise ModelError("it names no opset, so it is truncated or incomplete")
    if not proto.functions:
        return proto
    try:
        return onnx.inliner.inline_local_functions(proto)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"its functions cannot be expanded: {printable(str(error))}") from None


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in all_nodes(graph) for attribute in node.attribute]
    graphs = [graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))]
    yield from (tensor for one in graphs for tensor in one.initializer)
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))


def _external(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in stored_tensors(proto.graph) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def check_external_data(proto: onnx.ModelProto, path: Path) -> None:
    for tensor in _external(proto):
        _locate(tensor, path)


def load_external_data(proto: onnx.ModelProto, path: Path) -> None:
    for tensor in _external(proto):
        file, start, length = _locate(tensor, path)
        with file.open("rb") as stream:
            stream.seek(start)
            tensor.raw_data = stream.read(length)
        tensor.data_location = onnx.TensorProto.DEFAULT


def _locate(tensor: onnx.TensorProto, model: Path) -> tuple[Path, int, int]:
    """The file that holds a tensor's data, and where in it."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"the data of tensor {tensor.name!r} is in {location!r}, which"
    try:
        file = model.parent / location
        # A model hub's cache makes the model and its data links into one store, so that folder counts too.
        folders = model.parent.resolve(), model.resolve().parent
        climbs = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if climbs or not any(file.resolve().is_relative_to(folder) for folder in folders):
            raise ModelError(f"{subject} is outside the model's folder")
        if not file.is_file():
            raise ModelError(f"{subject} is missing: keep it beside the model")
        size, start = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - start))
        if not 0 <= start <= start + length <= size:
            raise ModelError(f"{subject} is truncated: it has {size:,} bytes, and not {length:,} from byte {start:,}")
        file.open("rb").close()
        return file, start, length
    except ModelError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{subject} cannot be read: {printable(str(error))}") from None
