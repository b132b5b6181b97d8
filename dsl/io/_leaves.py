"""Checkpoints that another library reads for us, as nested dicts and lists."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError
from dsl.io._statics import encode
from dsl.io._trees import join
from dsl.io._types import STRING, Array, TensorType, readable_dtype


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """An empty container inside the tree counts as a leaf, or nothing would tell that it was there."""
    if not isinstance(tree, dict | list | tuple) or (name and not tree):
        yield name, tree
        return
    for step, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from named_leaves(child, join(name, step))


@contextlib.contextmanager
def needing_extra(path: str | Path, extra: str, package: str) -> Iterator[None]:
    """Around the import of a format's own library."""
    try:
        yield
    except ImportError as error:
        reason = f"this format needs {package}, which does not import ({error})"
        raise CheckpointError(path, f'{reason}; in the folder of tensor-dsl, run `pip install ".[{extra}]"`') from error


class LeafCheckpoint(Checkpoint):
    """A Python number or string is a tensor of rank 0, and None or an empty container is a static value."""

    def __init__(self, path: Path) -> None:
        self._types: dict[str, TensorType] = {}
        self._values: dict[str, Array] = {}
        super().__init__(path, self._types)

    def _declare(self, key: str, tensor: TensorType) -> None:
        if key in self._types:
            raise CheckpointError(self._path, "two parts of the tree have this name", key)
        self._types[key] = tensor

    def _add_values(self, tree: Any, name: str = "") -> None:
        for key, leaf in named_leaves(tree, name):
            if leaf is None or (type(leaf) is int and leaf.bit_length() > 63):
                self._notes.static[key] = leaf
            elif isinstance(leaf, dict | list | tuple):
                self._notes.static[key] = encode({} if isinstance(leaf, dict) else [])
            elif isinstance(leaf, np.ndarray | np.generic | int | float | complex | str | bytes):
                is_text = isinstance(leaf, str | bytes)
                self._values[key] = array = np.asarray(leaf, STRING if is_text else None)
                self._declare(key, TensorType(STRING if is_text else readable_dtype(array.dtype), array.shape))
                if not isinstance(leaf, np.ndarray | np.generic):
                    self._python_scalars.add(key)
            else:
                self._declare(key, TensorType(type(leaf).__name__, ()))

    def _type(self, key: str) -> TensorType:
        return self._types[key]

    def _read(self, key: str) -> Array:
        return self._values[key].astype(self._types[key].dtype)  # a copy, which the caller may change

    def close(self) -> None:
        super().close()
        self._values.clear()
