"""Finding the one checkpoint that a folder holds."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from dsl.io._equinox import first_leaf_at
from dsl.io._errors import CheckpointError, listed, quoted
from dsl.io._files import File, list_folder
from dsl.io._flax import is_msgpack
from dsl.io._foreign import foreign_format
from dsl.io._npy import SINGLE_ARRAY
from dsl.io._orbax_folders import orbax_checkpoints_in
from dsl.io._shards import first_of_series, index_of_shard, indexes_in
from dsl.io._table import is_table

LAMP_MAGIC = b"LAMP__"

_LAMP_DESCRIPTOR = re.compile(rb'"(byteOffset|\w*LoopState)"')
_TENSORFLOW_DATA = re.compile(r"(.+)\.data-\d{5,}-of-\d{5,}")


def checkpoints_in(folder: Path) -> list[Path]:
    """One file for each checkpoint."""
    found, indexed = [], set()
    for index, shards in indexes_in(folder).items():
        if isinstance(shards, CheckpointError):
            raise shards
        if not any(map(_is_other_frameworks, shards)):
            found.append(next(iter(shards)) if len(shards) == 1 and all(map(os.path.isfile, shards)) else index)
            indexed |= shards
    others = (_checkpoint_of(folder / name) for name in list_folder(folder) if folder / name not in indexed)
    return list(dict.fromkeys([*found, *filter(None, others)]))


def _is_other_frameworks(shard: Path) -> bool:
    """Hubs offer such shards beside those of safetensors, and a download may hold only their index."""
    if shard.suffix in (".bin", ".pt", ".pth", ".h5"):
        return not os.path.isfile(shard) or bool(_described(shard))
    return shard.suffix == ".msgpack"


def _files_in(folder: Path, is_wanted: Callable[[File], bool]) -> list[Path]:
    found = []
    for path in filter(os.path.isfile, (folder / name for name in list_folder(folder))):
        with contextlib.suppress(CheckpointError):
            if is_wanted(File(path)):
                found.append(index_of_shard(path) or path)
    return list(dict.fromkeys(found))


def _is_equinox(file: File) -> bool:
    return file.path.suffix.lower() != ".npy" and first_leaf_at(file) is not None


def only_checkpoint(folder: Path) -> Path:
    usual = checkpoints_in(folder)
    flax = [] if usual else _files_in(folder, is_msgpack)  # hubs offer the same weights in both forms
    found = [*usual, *orbax_checkpoints_in(folder), *flax, *_files_in(folder, _is_equinox)]
    if len(found) == 1:
        return found[0]
    if found:
        choice = listed([path.name.removesuffix(".index") for path in found])
        raise CheckpointError(folder, f"the folder holds {len(found)} checkpoints; pass one of {choice}")
    names = list_folder(folder)
    for name in names:
        if os.path.isfile(folder / name):
            File(folder / name).refuse_pointer()
    for name in names:
        if reason := _described(folder / name):
            raise CheckpointError(folder, f"the folder holds no checkpoint that can be read; {quoted(name)}: {reason}")
    contents = f"none of {listed(names)} is one" if names else "it is empty"
    raise CheckpointError(folder, f"the folder holds no checkpoint: {contents}")


def _described(path: Path) -> str | None:
    with contextlib.suppress(CheckpointError):
        file = File(path)
        return SINGLE_ARRAY if path.suffix.lower() == ".npy" and first_leaf_at(file) == 0 else foreign_format(file)
    return None


def _checkpoint_of(path: Path) -> Path | None:
    """The file that stands for the checkpoint to which `path` belongs."""
    if os.path.isdir(path):
        return None
    if data := _TENSORFLOW_DATA.fullmatch(path.name):
        return path.with_name(f"{data[1]}.index")
    if path.name.endswith((".index", ".npz", ".safetensors")):
        return first_of_series(path)
    try:
        file = File(path)
        head = file.head(512)
        is_descriptor = b"{" in head[:64] and _LAMP_DESCRIPTOR.search(head)
        return path if head.startswith(LAMP_MAGIC) or is_descriptor or is_table(file) or is_saved(file) else None
    except CheckpointError:
        return None  # an unreadable neighbour is no reason to refuse the checkpoint


def is_saved(file: File) -> bool:
    """Whether `save` wrote a file, whatever it is called."""
    return file.head()[4:].startswith(b'\0\0\0\0{"__metadata__":{"tensor-dsl":')
