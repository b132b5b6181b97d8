"""From what people pass for an Orbax checkpoint to its folder. Orbax need not be installed for this."""

import os
import re
from pathlib import Path
from typing import Any

from dsl.io._errors import CheckpointError
from dsl.io._files import File, list_folder, parse_json

TREE_FILE = "_METADATA"
STEP_FILE = "_CHECKPOINT_METADATA"
OWN_FILES = (STEP_FILE, TREE_FILE, "manifest.ocdbt", "_sharding")

_TEMPORARY = ".orbax-checkpoint-tmp"
_STEP = re.compile(r"(.+_)?([0-9]+)")


def is_orbax(folder: Path) -> bool:
    return _TEMPORARY in folder.name or any(os.path.isfile(folder / name) for name in OWN_FILES)


def is_finished(folder: Path) -> bool:
    """Orbax ends a save by renaming the folder or, where it cannot rename, by adding a file. It notes the time too."""
    if _TEMPORARY in folder.name:
        return False
    if os.path.isfile(folder / "commit_success.txt") or not os.path.isfile(folder / STEP_FILE):
        return True
    return read_json(folder / STEP_FILE).get("commit_timestamp_nsecs") is not None


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(File(path).read_text(), path, "the file")


def orbax_checkpoints_in(folder: Path) -> list[Path]:
    """The checkpoints in a folder. Of a manager's steps, such as `100` or `run_100`, only the latest finished one."""
    inside = [folder / name for name in list_folder(folder) if os.path.isdir(folder / name)]
    found = [path for path in inside if is_orbax(path) or (_STEP.fullmatch(path.name) and _has_items(path))]
    latest: dict[object, Path] = {}
    for path in sorted(filter(is_finished, found), key=_step):
        latest[match[1] if (match := _STEP.fullmatch(path.name)) else path] = path
    if found and not latest:
        raise CheckpointError(folder, "Orbax has not finished saving any checkpoint here")
    return list(latest.values())


def _has_items(step: Path) -> bool:
    """Older steps have no file of their own."""
    return os.access(step, os.R_OK) and any(is_orbax(step / name) for name in list_folder(step))


def _step(path: Path) -> int:
    return int(match[2]) if (match := _STEP.fullmatch(path.name)) else 0
