"""From a checkpoint to the devices: one tensor of the result, or only the parts that this process holds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.precision import as_body, widening
from dsl._ops import Tensor
from dsl.io._boxes import Box, bounding_box, box_shape, relative, requested_box, tiles, whole_box
from dsl.io._checkpoint import Checkpoint
from dsl.io._encoding import is_key
from dsl.io._errors import printable
from dsl.io._layouts import Layout, of_last_axes
from dsl.io._names import Entry
from dsl.io._plan import Slot
from dsl.io._types import STRING, TensorType, keeping_width, to_device, to_tensor
from typeclasses import DTypeError
from typeclasses._blocks import Site
from typeclasses._elements import dtype_name
from typeclasses._fitting import fit_array


def read_slot(checkpoint: Checkpoint, slot: Slot, tensor: TensorType, layout: Layout) -> Any:
    """The value of a slot, whose type after `rename`, `layout` and `cast` is `tensor`."""
    read = functools.partial(_read_box, checkpoint, slot, tensor, layout)
    if slot.kind == "numpy":
        return np.asarray(read(whole_box(tensor.shape)))
    sharding = slot.device
    if isinstance(sharding, jax.sharding.Sharding) and not sharding.is_fully_addressable and tensor.dtype != STRING:
        array = _from_own_shards(read, tensor, sharding)
    else:
        array = to_device(read(whole_box(tensor.shape)), slot.device)
    return Tensor(array) if slot.kind == "tensor" else array


def _from_own_shards(read: Callable[[Box], Any], tensor: TensorType, sharding: jax.sharding.Sharding) -> jax.Array:
    indices = sharding.addressable_devices_indices_map(tensor.shape)
    boxes = {device: requested_box(index or (), tensor.shape) for device, index in indices.items()}
    shards = {}
    with jax.set_mesh(None):  # under the caller's mesh, a transform would run in every process
        for outer in _to_read(list(boxes.values())):
            part = read(outer)
            for device, box in boxes.items():
                if bounding_box([box, outer]) == outer:
                    shards[device] = to_device(part[relative(box, outer)], device)
    with keeping_width(tensor.dtype):
        return jax.make_array_from_single_device_arrays(
            tensor.shape, sharding, list(shards.values()), dtype=tensor.dtype
        )


def _to_read(boxes: list[Box]) -> list[Box]:
    """Shards that lie side by side are read as one, and a replica only once."""
    distinct = list({str(box): box for box in boxes}.values())
    return [outer] if distinct and tiles(distinct, outer := bounding_box(distinct)) else distinct


def _read_box(checkpoint: Checkpoint, slot: Slot, tensor: TensorType, layout: Layout, box: Box) -> Any:
    assert slot.entry is not None
    axes = tuple(range(rank := len(box)))
    order = of_last_axes(slot.torch_order, rank) if layout == "torch" and slot.torch_order else axes
    stored = [box[order.index(axis)] for axis in axes]
    if slot.entry.piece:
        axis = slot.first_own_axis(rank)
        start = slot.entry.piece[0] * tensor.shape[order.index(axis)]
        stored[axis] = slice(start + stored[axis].start, start + stored[axis].stop)
    array = _read_entry(checkpoint, slot.entry, tuple(stored))
    if order != axes:
        array = np.asarray(array).transpose(order)
    if array.dtype == tensor.dtype:
        return array
    try:
        return fit_array(np.asarray(array), tensor.dtype, functools.partial(Site, "x", array.shape))
    except DTypeError as error:
        summary = f"{checkpoint._path}: {slot.entry} cannot be cast to {dtype_name(tensor.dtype)}"
        raise DTypeError(printable(summary), error.summary, code="checkpoint") from None


def _read_entry(checkpoint: Checkpoint, entry: Entry, box: Box) -> Any:
    if entry.layers:
        return _read_stack(checkpoint, entry, box)
    if (transform := entry.transform) is None:
        return checkpoint._part(entry.key, box)
    whole = to_tensor(checkpoint._array(entry.key))  # any element may go into any part of the result
    array = widening("rename", lambda: as_body(transform)(whole), whole).array
    if box == whole_box(array.shape):
        return array
    return array[box] if is_key(array.dtype) else np.asarray(array)[box].copy()


def _read_stack(checkpoint: Checkpoint, entry: Entry, box: Box) -> Any:
    layers = (_read_entry(checkpoint, layer, box[1:]) for layer in entry.layers[box[0]])
    first = next(layers)
    if is_key(first.dtype):
        return jnp.stack([first, *layers])
    stack = np.empty(box_shape(box), first.dtype)
    stack[0, ...] = first
    for position, layer in enumerate(layers, 1):
        stack[position, ...] = layer
    return stack
