"""Writing one file from several processes. Process 0 writes, and all of them gather each tensor for it in turn."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dsl._core.alarms import settle
from dsl.io._encoding import is_key
from dsl.io._errors import CheckpointError, quoted
from dsl.io._fingerprints import fingerprint
from dsl.io._metadata import Notes
from dsl.io._types import keeping_width

_DONE, _FAILED = -1, -2
_MAX_REASON = 1024


def spans_processes(array: Any) -> bool:
    return isinstance(array, jax.Array) and not array.sharding.is_fully_addressable


def is_split(array: Any) -> bool:
    """Whether other processes may hold parts of an array that this one lacks."""
    return spans_processes(array) and not array.sharding.is_fully_replicated


def write_together(
    path: Path, arrays: Mapping[str, Any], notes: Notes, write: Callable[[Callable[[str], Any]], None]
) -> None:
    """Process 0 calls `write` with a function that gives a tensor by name. If that fails, every process raises."""
    settle(arrays)
    require_agreement(path, arrays, notes)
    names = sorted(arrays)
    if jax.process_index() != 0:
        while (number := _announce()) >= 0:
            _gather(arrays[names[number]])
        if number == _FAILED:
            raise CheckpointError(path, f"process 0 could not write it: {_announce_reason()}")
        return

    numbers = {name: number for number, name in enumerate(names)}

    def read(name: str) -> Any:
        if not is_split(arrays[name]):
            return arrays[name]
        _announce(numbers[name])
        return _gather(arrays[name])

    try:
        write(read)
    except jax.errors.JaxRuntimeError:  # another process is gone, and would never answer
        raise
    except Exception as error:
        _announce(_FAILED)
        _announce_reason(getattr(error, "reason", None) or repr(error))
        raise
    _announce(_DONE)


def _announce(number: int = 0) -> int:
    """Process 0's number, in every process."""
    return int(multihost_utils.broadcast_one_to_all(np.int32(number)))


def _announce_reason(reason: str = "") -> str:
    data = np.frombuffer(reason.encode(errors="replace")[:_MAX_REASON].ljust(_MAX_REASON), np.uint8)
    return bytes(multihost_utils.broadcast_one_to_all(data)).decode(errors="replace").rstrip()


def _gather(array: jax.Array) -> Any:
    with keeping_width(array.dtype), jax.set_mesh(None):
        data = jax.random.key_data(array) if is_key(array.dtype) else array
        return multihost_utils.process_allgather(data, tiled=True)


def require_agreement(path: str | Path, arrays: Mapping[str, Any], notes: Notes) -> None:
    """A file holds one value under each name, so a value that only another process has would be lost."""
    types = {name: (str(array.dtype), array.shape, is_split(array)) for name, array in arrays.items()}
    outline = [str(path), json.dumps([types, sorted(notes.static)], sort_keys=True)]
    if (differing := _first_difference(outline)) is not None:
        what = ("another path", "a tree with other names, types or shardings")[differing]
        raise CheckpointError(path, f"another process passed {what}; every process must make the same call")
    local = notes.static | {name: array for name, array in arrays.items() if not spans_processes(array)}
    names = sorted(local)
    if names and (differing := _first_difference([local[name] for name in names])) is not None:
        reason = f"{quoted(names[differing])} differs between the processes, and a file holds only one value for it"
        raise CheckpointError(path, f"{reason}; make it the same in all, or save it to a file of each process's own")


def _first_difference(values: list[Any]) -> int | None:
    digests = np.array([list(hashlib.sha256(fingerprint(value).encode()).digest()) for value in values], np.uint8)
    gathered = multihost_utils.process_allgather(digests)
    return next(map(int, np.flatnonzero((gathered != gathered[0]).any(axis=(0, 2)))), None)
