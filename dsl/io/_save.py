"""`save` and `orbax_args`: a tree of tensors as one safetensors file, or for Orbax to write."""

import collections
import functools
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dsl._core.alarms import settle
from dsl._core.records import field_defaults, is_record_class
from dsl._core.tensor import TensorBase
from dsl._signatures.reading import read_record
from dsl.io._encoding import is_key
from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import as_path
from dsl.io._fingerprints import fingerprint
from dsl.io._metadata import Notes
from dsl.io._orbax import import_orbax
from dsl.io._processes import is_split, require_agreement, spans_processes, write_together
from dsl.io._statics import encode, is_storable
from dsl.io._trees import branch, is_array, is_hollow, is_plain, is_static_scalar, join, steps
from dsl.io._types import STRING, TensorType
from dsl.io._writer import write_safetensors


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a record or any pytree as safetensors, each tensor under its path, such as `blocks.0.weight`.

    The file takes the place of an earlier one only once it is whole. Static fields go in its metadata.
    If a tensor is split across processes, all of them must make this call, and process 0 writes the file.
    """
    path = as_path(path)
    contents = _Contents(path, tree)
    arrays, notes = contents.arrays, contents.notes
    types = {name: TensorType(array.dtype, array.shape) for name, array in arrays.items()}
    write = functools.partial(write_safetensors, path, types, notes=notes)
    if any(map(is_split, arrays.values())):
        write_together(path, arrays, notes, write)
    else:
        write(arrays.__getitem__)


def orbax_args(tree: Any) -> Any:
    """The `args=` with which an Orbax checkpointer or manager saves a tree, static fields included.

    `load` gives the tree back as it does from a file that `save` wrote, and with its shardings.
    """
    label = "orbax_args"
    orbax, contents = import_orbax(label), _Contents(label, tree)
    settle(contents.arrays)
    if jax.process_count() > 1:
        require_agreement(label, contents.arrays, contents.notes)
    arrays = {}
    for name, array in contents.arrays.items():
        if array.dtype == STRING or not array.size:
            reason = "Orbax cannot store an empty tensor, or one of strings; leave it out, or use `dsl.io.save`"
            raise CheckpointError(label, reason, name)
        if is_key(array.dtype):
            contents.notes.encoded[name] = {"encoding": str(jax.random.key_impl(array)), "shape": array.shape}
            array = jax.random.key_data(array)
        # Among several processes, Orbax takes an array that each has for itself only as NumPy's.
        is_local = jax.process_count() > 1 and not spans_processes(array)
        arrays[name] = np.asarray(array) if is_local else array
    return orbax.args.PyTreeSave(arrays, custom_metadata=contents.notes.as_metadata())


class _Contents:
    def __init__(self, path: str | Path, tree: Any) -> None:
        self.arrays: dict[str, Any] = {}
        self.notes = Notes()
        self._path = path
        self._taken: set[tuple[str, ...]] = set()
        if branch(tree) is None and not is_array(tree):
            raise CheckpointError(path, f"a {type(tree).__name__} is no tensor, record or pytree; put it in a dict")
        try:
            self.add("", tree)
        except RecursionError:
            raise CheckpointError(path, "the tree holds itself, or is nested too deeply") from None

    def add(self, name: str, value: Any) -> None:
        level, cls = branch(value), type(value)
        if is_array(value):
            self.arrays[self._claim(name)] = self._array(name, value)
        elif level is None or is_plain(value):
            self._add_static(name, value)
        elif is_record_class(cls):
            self.notes.nodes[name] = {"class": cls.__name__}
            types, defaults = read_record(cls).types, field_defaults(cls)
            for field, child in level.children:
                if is_plain(child) or is_static_scalar(child, types[field]):
                    is_default = field in defaults and child is defaults[field]
                    self._add_static(join(name, field), child, is_field=True, is_default=is_default)
                else:
                    self.add(join(name, field), child)
        else:
            if isinstance(value, dict):
                is_ordered = isinstance(value, collections.OrderedDict)
                self.notes.nodes[name] = {"dict": [encode(key) for key in value], "ordered": is_ordered}
            elif level.hidden is not None:
                self.notes.nodes[name] = {"class": cls.__name__, "fingerprint": fingerprint(level.hidden)}
            else:
                self.notes.nodes[name] = cls.__name__ if cls in (list, tuple) else {"class": cls.__name__}
            for step, child in level.children:
                self.add(join(name, step), child)

    def _add_static(self, name: str, value: Any, is_field: bool = False, is_default: bool = False) -> None:
        # Functions, and the objects that configure a record, are part of the program. Anything else is data.
        for part in _leaves(value):
            if not is_storable(part) and (_hides_tensors(part) or not (is_field or callable(part))):
                reason = f"a {type(part).__name__} at {quoted(name)} is no tensor, record or pytree, and would be lost"
                raise CheckpointError(self._path, f"{reason}; make it a `dsl.tensor`, a `@dsl.record` or plain data")
        self.notes.static[self._claim(name)] = encode(value, is_default)

    def _claim(self, name: str) -> str:
        if (parts := tuple(steps(name))) in self._taken:
            raise CheckpointError(self._path, "two parts of the tree have this name; rename a key", name)
        self._taken.add(parts)
        return name

    def _array(self, name: str, value: Any) -> Any:
        array = value.array if isinstance(value, TensorBase) else value
        if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array | np.ndarray | np.generic):
            raise CheckpointError(self._path, "it has no values yet; save outside `jit` and other transforms", name)
        if isinstance(array, jax.Array):
            if array.is_deleted():
                raise CheckpointError(self._path, "its buffer was donated or deleted; save the updated tree", name)
            return array
        if isinstance(array, np.ma.MaskedArray):
            reason = "it is a masked array, whose mask would be lost; save `x.filled(value)`, or `x.data` and `x.mask`"
            raise CheckpointError(self._path, reason, name)
        array = np.asarray(array)
        if array.dtype.kind not in "OSUT":
            return array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
        array = array.astype(STRING)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise CheckpointError(self._path, "it holds Python objects, which only a pickle could store", name)
        return array


def _leaves(value: Any) -> list[Any]:
    if is_hollow(value):
        return _leaves(value.array)
    level = branch(value)
    return [value] if level is None else [leaf for _, child in level.children for leaf in _leaves(child)]


def _hides_tensors(value: Any) -> bool:
    """Whether an object is another library's tensor, or has tensors in it."""
    if isinstance(value, type):
        return False
    attributes = getattr(value, "__dict__", {})
    return hasattr(value, "__array__") or any(map(is_array, _leaves(list(attributes.values()))))
