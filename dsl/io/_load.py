"""`load`: a checkpoint into a record class or a template."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar, overload

import jax

from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl.io._errors import CheckpointError, quoted
from dsl.io._faults import Faults
from dsl.io._layouts import Layout
from dsl.io._likes import templates_for
from dsl.io._matching import Matching
from dsl.io._names import Names
from dsl.io._open import Source, open_source
from dsl.io._plan import ABSENT, Plan, Slot
from dsl.io._positions import in_file_order
from dsl.io._reading import read_slot
from dsl.io._renaming import Rename
from dsl.io._statics import Given
from dsl.io._trees import as_annotation, is_array, is_plain
from dsl.io._types import STRING, Device, TensorType
from typeclasses import ShapeError
from typeclasses._elements import element_of

R = TypeVar("R")


@overload
def load(
    path: Source,
    like: type[R],
    *,
    rename: Rename = ...,
    layout: Layout = ...,
    cast: Any = ...,
    device: Device = ...,
    static: Mapping[str, Any] | None = ...,
    part: str | None = ...,
) -> R: ...
@overload
def load(
    path: Source,
    like: dict[Any, Any] | list[Any] | tuple[Any, ...],  # these may hold classes, which come back as records
    *,
    rename: Rename = ...,
    layout: Layout = ...,
    cast: Any = ...,
    device: Device = ...,
    static: Mapping[str, Any] | None = ...,
    part: str | None = ...,
) -> Any: ...
@overload
def load(
    path: Source,
    like: R,
    *,
    rename: Rename = ...,
    layout: Layout = ...,
    cast: Any = ...,
    device: Device = ...,
    static: Mapping[str, Any] | None = ...,
    part: str | None = ...,
) -> R: ...
def load(
    path: Source,
    like: Any,
    *,
    rename: Rename = None,
    layout: Layout = None,
    cast: Any = False,
    device: Device = None,
    static: Mapping[str, Any] | None = None,
    part: str | None = None,
) -> Any:
    """Fill a record class, or a pytree template, from a checkpoint: by name, or by position if the file has no names.

    Before any data is read, one `ShapeError` or `DTypeError` lists all that does not fit.

    - `rename` takes each name in the file to its field's, to `(name, transform)`, to a list of those, or to None,
      which drops it. It is a function, or a dict whose keys are whole names or their leading parts.
      `(name, index)` is a place in a stack. In a key, `*` is a number: `{"h.*": "blocks"}` stacks `h.0`, `h.1`, ...
    - `layout="torch"` gives `dsl.nn`'s layers PyTorch's names and order of axes, after `rename`. "dsl" takes the
      weights as stored. With neither, a weight from PyTorch that would fit in both orders is refused.
    - `cast` is True for the declared dtypes, or a dtype for all tensors of its kind, such as all floats.
    - `device` is a device, a sharding, a pytree of them like the result, or a function that gives one of those
      from the result with a `jax.ShapeDtypeStruct` for each array. Each process reads only its own shards.
    - `static` gives static fields that the file lacks, by the last parts of their path, or all of it as ".step".
    - `part` reads only what lies below one name, or one list of a lamp training state.
    """
    if is_plain(like, lambda value: is_array(value) or as_annotation(value)) and not isinstance(like, dict | list):
        raise TypeError(f"`like` must be a record class, or a tree that holds tensors, but it is {like!r:.100}")
    if layout not in ("torch", "dsl", None):
        raise ValueError(f'`layout` must be "torch", "dsl" or None, but it is {layout!r:.100}')
    cast = bool(cast) if cast is None or isinstance(cast, bool) else element_of(cast).dtype
    with open_source(path) as checkpoint:
        title = like.__name__ if isinstance(like, type) else "the template"
        templates: dict[str, Any] = {}
        try:
            while True:  # again for each step of `dsl.like`
                faults = Faults(f"{checkpoint._path} does not fit {title}")
                contents, given = Names(checkpoint, rename, part), Given(static or {})
                plan = _plan(like, contents, given, layout, templates)
                types = Matching(plan, contents, given, cast, faults).types
                if not plan.likes or len(types) < len(plan.slots) or any(s.value is ABSENT for s in plan.settings):
                    break
                templates |= templates_for(plan, types)
        except RecursionError:
            raise CheckpointError(checkpoint._path, "its names or its metadata are nested too deeply") from None
        faults.raise_any()
        _place(plan, types, device, faults)
        faults.raise_any()
        for slot in plan.slots:
            assert slot.entry is not None
            for entry in slot.entry.stored():
                checkpoint._check_stored(entry.key)
            if device is None and slot.device is None and _is_as_stored(slot, layout):
                slot.device = checkpoint._saved_sharding(slot.entry.key)
        for slot in plan.slots:
            slot.value = read_slot(checkpoint, slot, types[slot], layout)
        return plan.build()


def _is_as_stored(slot: Slot, layout: Layout) -> bool:
    assert slot.entry is not None
    return slot.entry.is_as_stored and not (layout == "torch" and slot.torch_order)


def _plan(like: Any, contents: Names, given: Given, layout: Layout, templates: Mapping[str, Any]) -> Plan:
    plan = Plan(like, contents, given, layout, templates)
    repair = "pass an instance as `like`; `jax.eval_shape` makes one without data"
    if len(plan.lists) > 1:
        lists = " and ".join(map(quoted, plan.lists))
        summary = f"this file has no names, so it cannot give the lengths of both {lists}"
        raise ShapeError(summary, repair, code="checkpoint")
    if plan.lists and contents.checkpoint._lists_pytree_leaves:
        summary = "this file does not count its leaves, so if it were cut short it would load as a shorter list"
        raise ShapeError(summary, f"{repair}; or give a tuple type of fixed length", code="checkpoint")
    if not plan.lists:
        return plan
    fixed = len(in_file_order(Plan(like, contents, given, layout, templates, length=0), contents))
    length = math.ceil((len(contents.entries) - fixed) / max(1, len(in_file_order(plan, contents)) - fixed))
    return Plan(like, contents, given, layout, templates, max(0, length))


def _place(plan: Plan, types: Mapping[Slot, TensorType], device: Device, faults: Faults) -> None:
    """Give each slot its device, and see that each sharding divides its tensor."""
    if isinstance(device, jax.Device | jax.sharding.Sharding):
        for slot in plan.slots:
            slot.device = device
    elif device is not None:
        slots = {}
        for slot in plan.slots:
            abstract = jax.ShapeDtypeStruct(types[slot].shape, types[slot].dtype)
            slots[id(abstract)] = slot
            slot.value = Tensor(abstract) if slot.kind == "tensor" else abstract

        def assign(place: Any, subtree: Any) -> None:
            for slot in filter(None, (slots.get(id(leaf)) for leaf in jax.tree.leaves(subtree))):
                if not isinstance(place, jax.Device | jax.sharding.Sharding | None):
                    raise TypeError(f"`device` gives {place!r} for {quoted(slot.name)}, not a device or a sharding")
                slot.device = place

        result = plan.build()
        # A record of shardings is callable if the model is.
        is_function = callable(device) and jax.tree_util.all_leaves([device])
        jax.tree.map(assign, device(result) if is_function else device, result, is_leaf=lambda node: node is None)
    for slot in plan.slots:
        if isinstance(slot.device, jax.sharding.Sharding) and slot.kind != "numpy" and types[slot].dtype != STRING:
            try:
                slot.device.shard_shape(types[slot].shape)
            except (ValueError, IndexError, AssertionError):  # JAX asserts that the rank suffices
                spec = getattr(slot.device, "spec", slot.device)
                over = f" over {dict(mesh.shape)}" if (mesh := getattr(slot.device, "mesh", None)) else ""
                faults.add(
                    "misshapen", f"{slot.entry} is {describe(types[slot])}, which {spec} cannot split evenly{over}"
                )
