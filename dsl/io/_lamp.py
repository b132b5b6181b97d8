"""lamp's files: the stream layout, and JSON descriptors of paged or packed tensors and of training states."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from dsl._core.sizes import describe
from dsl.io._errors import CheckpointError, counted, quoted
from dsl.io._extents import Extent, ExtentCheckpoint
from dsl.io._files import File, beside
from dsl.io._lamp_stream import LampReader
from dsl.io._types import TensorType, byte_count, checked_shape

# PyTorch's numbers. A comment in lamp gives 16 for bfloat16, but its code writes 15.
_DTYPES = {
    0: np.uint8,
    1: np.int8,
    2: np.int16,
    3: np.int32,
    4: np.int64,
    5: np.float16,
    6: np.float32,
    7: np.float64,
    11: np.bool_,
    15: ml_dtypes.bfloat16,
}
_STATES = ("SimpleLoopState", "SWALoopState", "SimpleThenSWALoopState")
_PAGE = 4096


class LampFile(ExtentCheckpoint):
    """A key is a position, `0`, behind the name of its list if there are several: `optimizer.0`."""

    _format = "lamp file"

    def __init__(self, path: Path, lists: dict[str, list[Extent]], main: str = "") -> None:
        extents = {_key(name, i): extent for name, items in lists.items() for i, extent in enumerate(items)}
        super().__init__(path, extents)
        self._main_list = main
        self.lists = {name: [_key(name, i) for i in range(len(items))] for name, items in lists.items()}


def _key(name: str, position: int) -> str:
    return f"{name}.{position}" if name else str(position)


def open_stream_file(file: File) -> LampFile:
    with file.opened() as stream:
        reader = LampReader(stream)
        reader._name = str(file.path)
        extents = [Extent(tensor, file, offset, byte_count(tensor)) for tensor, offset in reader._scan()]
    return LampFile(file.path, {"": extents})


def is_descriptor(path: Path, document: dict[str, Any]) -> bool:
    if not document:  # a paged list without tensors, if its empty blob lies beside it
        return os.path.isfile(blob := f"{path}.data") and not os.path.getsize(blob)
    return "tensors" in document or {"location", "byteLength"} <= document.keys() or document.get("type") in _STATES


def open_descriptor(path: Path, document: dict[str, Any]) -> LampFile:
    if document.get("type") not in _STATES:
        return LampFile(path, {"": _read_list(path, document, "")})
    lists = {name: _read_list(path, description, name) for name, description in _lists(path, document)}
    return LampFile(path, lists, next(name for name in ("model", "swa.model", "simple.model") if name in lists))


def _lists(path: Path, state: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The tensor lists of a training state, by name."""
    stages = {"": state}
    if state["type"] == "SimpleThenSWALoopState":
        stages = {"simple.": state.get("simple", {})} | ({"swa.": state["swa"]} if state.get("swa") else {})
    for prefix, stage in stages.items():
        if not isinstance(stage, dict) or "model" not in stage or "optimizer" not in stage:
            raise CheckpointError(path, f"the training state lacks `{prefix}model` or `{prefix}optimizer`")
        for name in ("model", "optimizer", "minValidationLossModel", "averagedModels"):
            match stage.get(name):
                case None if name not in ("model", "optimizer"):
                    pass
                case [int(), description] | description:  # the best model comes behind its epoch
                    yield prefix + name, description


def _read_list(path: Path, description: Any, name: str) -> list[Extent]:
    what = f"the list `{name}`" if name else "the list of tensors"
    items = description.get("tensors", []) if isinstance(description, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise CheckpointError(path, f"{what} does not have the form that lamp writes")
    is_packed = "location" in description
    start = _number(path, description, "byteOffset", None) if is_packed else 0
    length = _number(path, description, "byteLength", None) if is_packed else None

    blobs: dict[Path, File] = {}
    extents: dict[str, Extent] = {}
    for position, item in enumerate(items):
        key = _key(name, position)
        code, offset, size = (_number(path, item, field, key) for field in ("dataType", "byteOffset", "byteLength"))
        if code not in _DTYPES:
            raise CheckpointError(path, f"the dataType {code} is not one of {', '.join(map(str, _DTYPES))}", key)
        tensor = TensorType(np.dtype(_DTYPES[code]), checked_shape(item.get("dims", []), path, key))
        if size != byte_count(tensor):
            raise CheckpointError(path, f"{counted(size, 'byte')} cannot hold {describe(tensor)}", key)
        if length is not None and offset + size > length:
            raise CheckpointError(path, f"it ends at byte {offset + size:,} of a list of {length:,}", key)
        if "location" not in (holder := description if is_packed else item):
            raise CheckpointError(path, "neither it nor its list has a `location`", key)
        location = beside(path, holder["location"])
        if location not in blobs:
            blobs[location] = File(location, key)
            blobs[location].refuse_pointer(key)
        blobs[location].require(start + offset, size, key)
        extents[key] = Extent(tensor, blobs[location], start + offset, size)

    if length and not extents:
        raise CheckpointError(path, f"{what} takes {counted(length, 'byte')}, but describes no tensor")
    _check_layout(path, extents, length if start == 0 else None, is_packed)
    return list(extents.values())


def _check_layout(path: Path, extents: dict[str, Extent], length: int | None, is_packed: bool) -> None:
    """With no checksums, overlaps and spare bytes are the only signs of a wrong offset or another file's blob."""
    ends: dict[File, int] = {}
    for key, (_, blob, offset, size) in sorted(extents.items(), key=lambda item: (item[1].offset, item[1].size)):
        if size and offset < ends.get(blob, 0):
            raise CheckpointError(path, "its bytes overlap another tensor's", key)
        ends[blob] = max(ends.get(blob, 0), offset + size)
    for blob, end in ends.items():
        expected = length if is_packed else (end // _PAGE + 1) * _PAGE
        if expected is not None and blob.size > expected:
            reason = f"the file has {counted(blob.size, 'byte')}, but {quoted(path.name)} describes {expected:,}"
            raise CheckpointError(blob.path, f"{reason}; they are from different checkpoints")


def _number(path: Path, fields: dict[str, Any], name: str, key: str | None) -> int:
    value = fields.get(name)
    if type(value) is not int or not 0 <= value < 2**63:
        found = f"is {quoted(repr(value))}, not a count" if name in fields else "is missing"
        raise CheckpointError(path, f"`{name}` {found}", key)
    return value
