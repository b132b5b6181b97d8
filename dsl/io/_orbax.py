"""Orbax's folders. Orbax lists the arrays and says where they are, and TensorStore reads any part of one."""

import collections
import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dsl.io._boxes import Box, whole_box
from dsl.io._encoding import KEY_IMPLEMENTATIONS, decode_keys, key_type
from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import File, beside, list_folder, reporting_damage
from dsl.io._leaves import LeafCheckpoint, named_leaves, needing_extra
from dsl.io._metadata import read_notes
from dsl.io._orbax_folders import STEP_FILE, TREE_FILE, is_finished, is_orbax, read_json
from dsl.io._trees import join
from dsl.io._types import Array, TensorType, checked_shape, readable_dtype

_IN_TENSOR = ".array"  # the step that JAX's path takes into a `Tensor`
_PYTHON_DTYPES = {np.dtype(kind) for kind in (bool, int, float, complex)}


def import_orbax(path: str | Path) -> Any:
    with needing_extra(path, "orbax", "orbax-checkpoint"):
        import orbax.checkpoint
    return orbax.checkpoint


@dataclasses.dataclass
class _Stored:
    spec: dict[str, Any]
    """What TensorStore opens."""
    index: File
    """The `_METADATA` file that lists it. If that changes, another checkpoint has taken this one's place."""
    sharding: Any
    key_implementation: str | None


class OrbaxFolder(LeafCheckpoint):
    _format = "Orbax checkpoint"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if not is_finished(folder):
            raise CheckpointError(folder, "Orbax has not finished saving this checkpoint; use an earlier one")
        self._orbax = import_orbax(folder)
        self._stored: dict[str, _Stored] = {}
        self._in_tensors: set[str] = set()
        with reporting_damage(folder, "the checkpoint"):
            self._context = self._orbax.type_handlers.get_ts_context()
            for name, item in _items(folder.absolute()).items():
                self._add_item(name, item)

    def _add_item(self, name: str, folder: Path) -> None:
        if os.path.isfile(folder / TREE_FILE):
            self._add_tree(name, folder)
        elif os.path.isdir(key := folder / "jax_random_key"):  # `ocp.args.JaxRandomKeySave`
            is_typed = read_json(folder / "jax_random_key_metadata" / "metadata")["typed"]
            usual = str(jax.random.key_impl(jax.random.key(0)))  # Orbax does not note which kind it was
            self._add_tree(name, key, usual if is_typed else None)
        elif os.path.isfile(folder / "metadata"):
            self._add_values(self._orbax.JsonCheckpointHandler().restore(folder), name)
        elif is_orbax(folder) or not list_folder(folder):
            raise CheckpointError(folder, f"the checkpoint is incomplete: it has no {quoted(TREE_FILE)} file")
        else:
            self._declare(name, TensorType("an item with a handler of its own", ()))

    def _add_tree(self, name: str, folder: Path, key_implementation: str | None = None) -> None:
        from etils import epath

        orbax, index, options = self._orbax, File(folder / TREE_FILE), read_json(folder / TREE_FILE)
        metadata = orbax.PyTreeCheckpointHandler().metadata(directory := epath.Path(folder))
        is_ocdbt = options.get("use_ocdbt", orbax.type_handlers.is_ocdbt_checkpoint(directory))
        # Older versions left out the chunks that held only zeros.
        has_all_chunks = options.get("store_array_data_equal_to_fill_value", False)
        is_one_array = name and not is_ocdbt and list(metadata.tree) == ["checkpoint"]  # `ocp.args.ArraySave`
        leaves = list(named_leaves(metadata.tree["checkpoint"] if is_one_array else metadata.tree))
        paths, custom = [path for path, _ in leaves], metadata.custom_metadata
        notes = read_notes(custom if isinstance(custom, dict) else {}, paths, folder)
        self._notes.add_part(name, notes)
        implementations = _key_implementations(folder) | {key: note["encoding"] for key, note in notes.encoded.items()}
        in_tensors = set() if notes.nodes else _in_tensors(paths)
        for path, leaf in leaves:
            key = join(name, path) if path else name
            if path in in_tensors:
                self._in_tensors.add(key := key.removesuffix(_IN_TENSOR))
            if isinstance(leaf, orbax.metadata.StringMetadata):
                self._add_values(read_json(folder / "_strings.json")[leaf.name], key)
            elif isinstance(leaf, orbax.metadata.ArrayMetadata):
                if not is_ocdbt:
                    beside(index.path, leaf.name)
                info = orbax.type_handlers.ParamInfo(
                    name=leaf.name, parent_dir=directory, use_zarr3=metadata.use_zarr3, ts_context=self._context
                )
                spec = orbax.type_handlers.get_json_tspec_read(info, is_ocdbt, None, has_all_chunks)
                implementation = implementations.get(leaf.name, key_implementation)
                self._add_array(key, leaf, _Stored(spec, index, leaf.sharding, implementation))
            else:
                self._add_values(leaf, key)

    def _add_array(self, key: str, leaf: Any, stored: _Stored) -> None:
        tensor = TensorType(readable_dtype(np.dtype(leaf.dtype)), checked_shape(leaf.shape, self._path, key))
        if stored.key_implementation in KEY_IMPLEMENTATIONS:
            dtype, data_shape = key_type(stored.key_implementation)
            tensor = TensorType(dtype, tensor.shape[: -len(data_shape)])
        elif stored.key_implementation:
            tensor = TensorType(f"{stored.key_implementation} key", tensor.shape)
        elif isinstance(leaf, self._orbax.metadata.ScalarMetadata) and tensor.dtype in _PYTHON_DTYPES:
            self._python_scalars.add(key)
        self._declare(key, tensor)
        self._stored[key] = stored

    def _find(self, name: object) -> str | None:
        if isinstance(name, str) and name not in self._keys and name.removesuffix(_IN_TENSOR) in self._in_tensors:
            return super()._find(name.removesuffix(_IN_TENSOR))
        return super()._find(name)

    def _has_our_order(self, key: str, rank: int) -> bool:
        return key in self._in_tensors or super()._has_our_order(key, rank)

    def _saved_sharding(self, key: str) -> jax.sharding.Sharding | None:
        saved = self._stored[key].sharding if key in self._stored else None
        if not isinstance(saved, self._orbax.metadata.NamedShardingMetadata):
            return None
        try:
            sharding = saved.to_jax_sharding()
        except ValueError:  # this program has other devices
            return None
        spec = sharding.spec[: len(self._type(key).shape)]  # the data of a key has one more axis
        return jax.NamedSharding(sharding.mesh, jax.P(*spec)) if sharding.mesh.size > 1 else None

    def _read(self, key: str) -> Array:
        return self._read_part(key, whole_box(self._type(key).shape)) if key in self._stored else super()._read(key)

    def _read_part(self, key: str, box: Box) -> Array:
        import tensorstore

        if key not in self._stored:
            return super()._read_part(key, box)
        stored = self._stored[key]
        with reporting_damage(self._path, "the checkpoint", key), stored.index.opened(key):
            store = tensorstore.open(stored.spec, open=True, read=True, context=self._context).result()
            array: Array = store[box].read().result()
        return decode_keys(array, stored.key_implementation) if stored.key_implementation else array


def _in_tensors(paths: list[str]) -> set[str]:
    """The paths whose last step is `array` and has no sibling, as that of a `Tensor` has none."""
    below = collections.Counter(path[:end] for path in paths for end, letter in enumerate(path) if letter == ".")
    return {path for path in paths if path.endswith(_IN_TENSOR) and below[path.removesuffix(_IN_TENSOR)] == 1}


def _items(folder: Path) -> dict[str, Path]:
    """The folder of each item, under the name that its tensors start with."""
    if os.path.isfile(folder / TREE_FILE):
        return {"": folder}
    handlers = read_json(folder / STEP_FILE).get("item_handlers") if os.path.isfile(folder / STEP_FILE) else None
    names = list(handlers or (name for name in list_folder(folder) if os.path.isdir(folder / name)))
    if isinstance(handlers, str) or not names or os.path.isfile(folder / "manifest.ocdbt"):
        return {"": folder}
    items = {name: beside(folder / STEP_FILE, name) for name in names}
    if "metrics" in items and not any(os.path.isfile(items["metrics"] / file) for file in (TREE_FILE, "metadata")):
        del items["metrics"]  # the manager's own, from which it chooses the steps to keep
    # These are Orbax's names for an item to which the user gave none. They changed with its `v1` interface.
    unnamed = ("default", "state", "pytree") if ".v1." in str(handlers) else ("default",)
    return {"" if len(items) == 1 and name in unnamed else name: item for name, item in items.items()}


def _key_implementations(folder: Path) -> dict[str, str]:
    """Which arrays are random keys. The metadata that Orbax returns shows them as u32."""
    if not os.path.isdir(folder / "array_metadatas"):
        return {}
    arrays = (each["array_metadata"] for each in read_json(folder / "array_metadatas/process_0")["array_metadatas"])
    noted = {array["param_name"]: (array.get("ext_metadata") or {}).get("random_key_impl") for array in arrays}
    return {name: implementation for name, implementation in noted.items() if implementation}
