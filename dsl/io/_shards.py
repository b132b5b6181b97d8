"""Which files of safetensors make up one checkpoint."""

import contextlib
import os
import re
from pathlib import Path

from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import File, beside, list_folder, parse_json

_INDEX = re.compile(r"(.*[._-])?index(\..+)?\.json")  # diffusers writes `….index.fp16.json`
_NUMBERED = re.compile(r"(.*\D)?(\d+)([-_]of[-_](\d{1,6})(?:\D.*)?\.safetensors)")


def read_weight_map(index: Path, weight_map: object) -> dict[str, Path]:
    """The file of each tensor."""
    if not isinstance(weight_map, dict) or not weight_map:
        raise CheckpointError(index, "`weight_map` does not map tensors to files")
    paths: dict[str, Path] = {}
    for name in weight_map.values():
        if not isinstance(name, str) or name not in paths:
            paths[name] = beside(index, name)
    return {key: paths[name] for key, name in weight_map.items()}


def indexes_in(folder: Path) -> dict[Path, set[Path] | CheckpointError]:
    """Each index in a folder, with the shards that it lists or the reason why it cannot be read."""
    found: dict[Path, set[Path] | CheckpointError] = {}
    for path in (folder / name for name in list_folder(folder) if _INDEX.fullmatch(name)):
        try:
            document = parse_json(File(path).read_text(), path, "the file")
            if "weight_map" in document or ".safetensors." in path.name:
                found[path] = set(read_weight_map(path, document.get("weight_map")).values())
        except CheckpointError as error:
            if ".safetensors." in path.name:
                found[path] = error
    return found


def index_of_shard(path: Path) -> Path | None:
    """The index beside a file that lists it among others."""
    try:
        indexes = indexes_in(path.parent)
    except CheckpointError:
        return None  # a folder may let its files be read, and not be listed
    listing = {i: shards for i, shards in indexes.items() if isinstance(shards, set) and path in shards}
    if len({frozenset(shards) for shards in listing.values()}) > 1:
        names = " or ".join(quoted(index.name) for index in listing)
        raise CheckpointError(path, f"this is a shard of several checkpoints; pass {names}")
    for index, shards in listing.items():
        return index if len(shards) > 1 else None
    for index, error in indexes.items():
        if isinstance(error, CheckpointError) and _mentions(index, path.name):
            raise error
    return None


def _mentions(index: Path, name: str) -> bool:
    with contextlib.suppress(CheckpointError):
        return b'"' + os.fsencode(name) + b'"' in File(index).read_text()
    return False


def first_of_series(path: Path) -> Path:
    """The file that stands for all those numbered like this one."""
    match = _numbering(path)
    return _numbered(path, match, 1) if match else path


def series(path: Path) -> list[Path]:
    """All the shards that a name such as `model-00001-of-00003.safetensors` promises."""
    if not (match := _numbering(path)):
        return [path]
    start = 0 if os.path.lexists(_numbered(path, match, 0)) else 1
    shards = []
    for number in range(start, int(match[4]) + 1):
        shards.append(shard := _numbered(path, match, number))
        if not os.path.exists(shard):
            reason = "this shard is missing, and so is the index; to read another shard alone, rename it"
            raise CheckpointError(shard, reason)
    return shards


def _numbering(path: Path) -> re.Match[str] | None:
    """Shards are numbered with zeros in front. `fold-1-of-5` and `epoch-03-of-10` are whole checkpoints."""
    match = _NUMBERED.fullmatch(path.name)
    return match if match and len(match[2]) >= 4 and int(match[2]) <= int(match[4]) else None


def _numbered(path: Path, match: re.Match[str], number: int) -> Path:
    return path.with_name(f"{match[1] or ''}{number:0{len(match[2])}}{match[3]}")
