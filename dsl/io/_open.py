"""`open` and `read_lamp`: from what the caller passes to the reader of its format."""

import builtins
import codecs
import os
import stat
from pathlib import Path
from typing import TypeAlias

from dsl._ops import Tensor
from dsl.io._bundle import BundleReader
from dsl.io._bundle_paths import find_index
from dsl.io._checkpoint import Checkpoint
from dsl.io._equinox import EquinoxLeaves, first_leaf_at
from dsl.io._errors import CheckpointError, near, quoted
from dsl.io._files import File, as_path, describe_failure, list_folder, parse_json
from dsl.io._flax import FlaxFile, is_msgpack
from dsl.io._folders import LAMP_MAGIC, checkpoints_in, is_saved, only_checkpoint
from dsl.io._foreign import FORMATS, is_safetensors, refuse_foreign
from dsl.io._lamp import LampFile, is_descriptor, open_descriptor, open_stream_file
from dsl.io._lamp_stream import LampStream, Stream
from dsl.io._npz import Npz
from dsl.io._orbax import OrbaxFolder
from dsl.io._orbax_folders import OWN_FILES, is_orbax
from dsl.io._safetensors import open_series, open_shards
from dsl.io._shards import index_of_shard, read_weight_map, series
from dsl.io._types import Device, to_tensor

Source: TypeAlias = str | os.PathLike[str] | Stream

_BLOB_SUFFIXES = (".data", ".model", ".optimizer", ".minvalidmodel", ".averagemodel")


def open(path: str | os.PathLike[str]) -> Checkpoint:
    """Open safetensors, npz, or a checkpoint of Orbax, Flax, Equinox, TensorFlow or lamp, as a mapping to tensors.

    `path` is a checkpoint's file or folder, a TensorFlow prefix, or a folder that holds one checkpoint.
    Of a folder with the steps of a training run, the latest is opened.
    """
    path = as_path(path)
    if _is_itself(path):
        return _open_file(File(path))
    if index := find_index(path):
        if index == Path(f"{path}.index") and os.path.isdir(path) and (inside := checkpoints_in(path)):
            choice = f"{quoted(index.name)} or {quoted(Path(path.name, inside[0].name))}"
            raise CheckpointError(path, f"this is both a TensorFlow prefix and a checkpoint's folder; pass {choice}")
        return BundleReader(index)
    if os.path.isdir(path) and is_orbax(path):
        return OrbaxFolder(path)
    if path.name in OWN_FILES and os.path.isfile(path):
        return OrbaxFolder(path.parent)
    if os.path.isdir(path):
        found = only_checkpoint(path)
        if not os.path.lexists(found):
            series(found)  # says which shard is missing
        return open(found)
    if not os.path.lexists(path):
        names = list_folder(path.parent) if os.path.isdir(path.parent) else []
        close = "".join(f"; did you mean {quoted(name)}?" for name in near(path.name, names)[:1])
        raise CheckpointError(path, f"there is no such file, folder or TensorFlow prefix{close}")
    if path.suffix in _BLOB_SUFFIXES and (owner := _owner_of_blob(path)) is not None:
        return owner
    return _open_file(File(path))


def _is_itself(path: Path) -> bool:
    """Whether a file is a checkpoint by its contents, though its name may suggest a part or the prefix of another."""
    if not os.path.isfile(path):
        return False
    head = (file := File(path)).head()
    has_signature = is_safetensors(head) or head.startswith((b"PK\3\4", LAMP_MAGIC))
    # Raw data can start with anything, but a prefix is no file at all.
    return is_saved(file) or (has_signature and os.path.isfile(f"{path}.index"))


def _owner_of_blob(path: Path) -> Checkpoint | None:
    try:
        owner = _open_file(File(path.with_suffix("")))
    except CheckpointError:
        return None
    if isinstance(owner, LampFile) and path in owner._files():
        return owner
    owner.close()
    return None


def _open_file(file: File) -> Checkpoint:
    head = file.head(512)
    if not head:
        raise CheckpointError(file.path, "the file is empty")
    if LAMP_MAGIC.startswith(head[: len(LAMP_MAGIC)]):
        return open_stream_file(file)
    refuse_foreign(file)
    if head.startswith(b"PK") and not is_safetensors(head):
        return Npz(file)
    if is_safetensors(head) or file.path.suffix == ".safetensors":
        return _open_with_other_shards(file.path)
    if (start := first_leaf_at(file)) is not None:
        return EquinoxLeaves(file, start)
    if is_msgpack(file):
        index = index_of_shard(file.path)
        return _open_file(File(index)) if index else FlaxFile(file.path, [file.path])
    if file.path.suffix == ".json" or head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        document = parse_json(file.read_text(), file.path, "the file")
        if "weight_map" in document:
            paths = read_weight_map(file.path, document["weight_map"])
            is_flax = all(path.suffix == ".msgpack" for path in paths.values())
            return FlaxFile(file.path, dict.fromkeys(paths.values())) if is_flax else open_shards(file.path, paths)
        if is_descriptor(file.path, document):
            return open_descriptor(file.path, document)
        raise CheckpointError(file.path, "this JSON is neither a lamp descriptor nor an index of safetensors")
    raise CheckpointError(file.path, f"this is not {FORMATS}; it starts with {head[:12]!r}")


def _open_with_other_shards(path: Path) -> Checkpoint:
    # The other shards lie beside a link, as in Hugging Face's cache, or else beside its target.
    for place in [path, path.resolve()] if path.is_symlink() else [path]:
        if index := index_of_shard(place):
            return _open_file(File(index))
        if len(shards := series(place)) > 1:
            return open_series(path, shards)
    return open_series(path, [path])


def open_source(source: Source) -> Checkpoint:
    """Like `open`, but lamp's stream layout may come from bytes, a stream or a named pipe."""
    if not isinstance(source, str | os.PathLike):
        return LampStream(source)
    source = as_path(source)
    if not (os.path.exists(source) and stat.S_ISFIFO(os.stat(source).st_mode)):
        return open(source)
    try:
        with builtins.open(source, "rb") as pipe:
            return LampStream(pipe)
    except OSError as error:
        raise CheckpointError(source, f"the pipe cannot be read: {describe_failure(error)}") from None


def list_keys(checkpoint: Checkpoint, part: str | None) -> list[str]:
    """The keys of one list of a lamp file, in order."""
    lists = checkpoint.lists if isinstance(checkpoint, LampFile) else {"": list(checkpoint)}
    name = checkpoint._main_list if part is None else part
    if name not in lists:
        known = "one list, without a name" if "" in lists else ", ".join(map(quoted, lists))
        raise CheckpointError(checkpoint._path, f"there is no list {quoted(name)}; it holds {known}")
    return lists[name]


def read_lamp(source: Source, device: Device = None, *, part: str | None = None) -> list[Tensor]:
    """The tensors of a lamp file, in order. The stream layout may also come from bytes or a binary stream.

    A training state gives its model's tensors, or the list that `part` names, such as "optimizer".
    """
    with open_source(source) as checkpoint:
        if not isinstance(checkpoint, LampFile | LampStream):
            raise CheckpointError(checkpoint._path, f"its format is {checkpoint._format}; use `dsl.io.open`")
        return [to_tensor(checkpoint._array(key), device) for key in list_keys(checkpoint, part)]
