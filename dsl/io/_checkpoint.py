"""The mapping that every format is read through."""

import abc
import functools
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import jax

from dsl._ops import Tensor
from dsl.io._boxes import Box, whole_box
from dsl.io._errors import CheckpointError, counted, near, printable, quoted
from dsl.io._metadata import Notes
from dsl.io._objects import GRAPH_KEY, ObjectGraph
from dsl.io._types import STRING, Array, TensorType, byte_count, to_tensor


class Checkpoint(Mapping[str, Tensor]):
    """A read-only mapping from key to `Tensor` that reads each tensor when asked, from any thread.

    `dsl.io.open` gives one. In a TensorFlow object checkpoint, an attribute path serves as a key too,
    and so does each name of a tied weight.
    """

    __module__ = "dsl.io"

    _format: str
    _has_checksums = False
    _keeps_order = False
    """Whether the keys come in the order in which they were written."""
    _main_list: str | None = None
    """In a format that lists tensors without names: the part that holds the model's, "" for the whole."""
    _lists_pytree_leaves = False
    """Whether such a list is in the order of `jax.tree.leaves`, with Python's numbers among the tensors."""

    def __init__(self, path: str | Path, keys: Collection[str]) -> None:
        self._path = path
        self._keys = keys
        self._closed = False
        self._notes = Notes()
        self._metadata: dict[str, str] = {}  # what other programs noted
        self._ties: dict[str, str] = {}  # the key for each further name of a shared tensor
        self._python_scalars: set[str] = set()  # the keys of what was saved as a number or a string

    @abc.abstractmethod
    def _type(self, key: str) -> TensorType: ...

    @abc.abstractmethod
    def _read(self, key: str) -> Array:
        """The tensor on the host. Its dtype is known to be a readable one."""

    def _read_part(self, key: str, box: Box) -> Array:
        """A format that cannot seek within a tensor reads it whole."""
        return self._read(key)[box].copy()

    def _saved_sharding(self, key: str) -> jax.sharding.Sharding | None:
        """How the tensor was sharded, if the format tells and this program has the same devices."""
        return None

    def _check_stored(self, key: str) -> None:
        """Raise what reading would, as far as the index and the sizes of the files tell."""

    def _stored_size(self, key: str) -> int:
        return byte_count(self._type(key))

    def _has_our_order(self, key: str, rank: int) -> bool:
        """Whether the file's writer is known to keep a layer's weight of this rank as `dsl.nn` does."""
        if self._main_list is not None:
            return rank == 2  # lamp's linear layers are `[in out]`, but its convolutions are libtorch's
        return bool(self._notes.nodes) or self._metadata.get("format") in ("tf", "flax")

    def _files(self) -> set[Path]:
        """Every file that the checkpoint consists of."""
        return {Path(self._path)}

    def _check_readable(self, key: str) -> None:
        if self._closed:
            raise CheckpointError(self._path, "the checkpoint is closed", key)
        if isinstance(dtype := self._type(key).dtype, str):
            raise CheckpointError(self._path, f"its type, {dtype}, cannot be read as a tensor", key)

    def _array(self, key: str) -> Array:
        self._check_readable(key)
        return self._read(key)

    def _part(self, key: str, box: Box) -> Array:
        self._check_readable(key)
        return self._read(key) if box == whole_box(self._type(key).shape) else self._read_part(key, box)

    @functools.cached_property
    def _graph(self) -> ObjectGraph | None:
        if GRAPH_KEY not in self._keys or self._type(GRAPH_KEY) != (STRING, ()):
            return None
        return ObjectGraph(self._array(GRAPH_KEY).item(), self._path)

    def _find(self, name: object) -> str | None:
        if not isinstance(name, str):
            return None
        key = self._ties.get(name, name) if name in self._keys or self._graph is None else self._graph.key_at(name)
        return key if key in self._keys else None

    def _key(self, name: str) -> str:
        key = self._find(name)
        if key is None:
            close = " or ".join(map(quoted, near(str(name), [*self._keys, *self.paths])))
            found = quoted(name) if isinstance(name, str) else f"{name!r}, and its keys are strings"
            raise KeyError(
                f"{printable(str(self._path))} has no tensor {found}{f'; did you mean {close}?' if close else ''}"
            )
        return key

    @functools.cached_property
    def paths(self) -> Mapping[str, str]:
        """For a TensorFlow object checkpoint, the key of the variable at each attribute path; otherwise empty."""
        paths = self._graph.paths() if self._graph else {}
        return types.MappingProxyType({path: key for path, key in paths.items() if key in self._keys})

    def lookup_dtype_and_shape(self, key: str) -> TensorType:
        """The pair `(dtype, shape)`, from the index alone."""
        return self._type(self._key(key))

    def __getitem__(self, key: str) -> Tensor:
        return to_tensor(self._array(self._key(key)))

    def get(self, key: str, default: Any = None) -> Any:
        # Mapping's own would search for near keys, only to drop the message.
        return self[key] if key in self else default  # noqa: SIM401

    def __contains__(self, key: object) -> bool:
        return self._find(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    # Mapping's comparison would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def close(self) -> None:
        """Let go of the files. Tensors already read stay valid."""
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{self._format} {printable(str(self._path))}: {counted(len(self), 'tensor')}>"
