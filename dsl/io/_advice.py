"""Repairs for a tensor that has the right elements in another arrangement."""

import itertools
from collections.abc import Mapping
from typing import Any

from dsl._core.sizes import show_shape
from dsl._signatures.binding import Binder
from dsl._sizes.expressions import names_in
from dsl.io._layouts import Order, Shape, changes, effect_of, permuted
from dsl.io._plan import Slot
from dsl.io._types import TensorType
from typeclasses._fitting import DEFAULTS, Kind

TRANSPOSED = "it fits if transposed"

_MAX_RANK = 5  # of a tensor whose every order is tried
_MAX_LISTED = 6


def dimensions_of(slot: Slot) -> set[str]:
    axes = slot.names.resolve_axes(slot.declared.axes)
    return {name for axis in axes if axis.size and not axis.variadic for name in names_in(axis.size)}


def fits(slot: Slot, shape: Shape, sizes: Mapping[str, Any]) -> bool:
    """Whether a slot takes this shape, given the sizes that are known."""
    if slot.example:
        return shape == slot.example.shape
    binder = Binder()
    for name in dimensions_of(slot) & sizes.keys():
        binder.bind_size(name, sizes[name], name)
    binder.bind_array(slot.declared, TensorType(DEFAULTS[Kind.FLOAT], shape), slot.name, slot.names)
    binder.settle()
    return all(fault.kind == "dtype" for fault in binder.faults)


def fitting_orders(slot: Slot, shape: Shape, sizes: Mapping[str, Any]) -> list[Order]:
    """The transpositions that change a tensor and make it fit, one for each different result."""
    if not 2 <= len(shape) <= _MAX_RANK:
        return []
    orders: dict[object, Order] = {}
    for order in (_of_convolution(len(shape)), *itertools.permutations(range(len(shape)))):
        if changes(order, shape) and fits(slot, permuted(shape, order), sizes):
            orders.setdefault(effect_of(order, shape), order)
    return sorted(orders.values())


def rearranging(slot: Slot, shape: Shape, sizes: Mapping[str, Any]) -> list[str]:
    """The lines that say how to make a tensor of this shape fit, if rearranging it would do."""
    orders = fitting_orders(slot, shape, sizes)
    if len(orders) == 1:
        return [f"{TRANSPOSED}: {_repair(slot, 'x.T' if len(shape) == 2 else f'x.transpose({orders[0]})')}"]
    if orders:
        listed = ", ".join(map(str, orders[:_MAX_LISTED])) + (", ..." if len(orders) > _MAX_LISTED else "")
        lines = [f"{TRANSPOSED} in any of {len(orders)} orders, and its shape cannot tell which is right: {listed}"]
        usual = _of_convolution(len(shape))
        if all(order[-2:] == usual[-2:] for order in orders) and usual in orders:  # only the window is in doubt
            source = "if it is `[out in *window]`, as PyTorch's kernels are, and should be `[*window in out]`"
            return [*lines, f"{source}, {_repair(slot, f'x.transpose({usual})')}"]
        return [*lines, f"look up the order in which it was saved, and {_repair(slot, 'x.transpose(order)')}"]
    squeezed = tuple(size for size in shape if size != 1)
    if squeezed != shape and fits(slot, squeezed, sizes):
        return [f"it fits as {show_shape(squeezed)}, without its axes of size 1: {_repair(slot, 'x.squash()')}"]
    return []


def from_equinox(slot: Slot) -> list[str]:
    """The fault and its repair, if a slot takes `[in out *window]` from PyTorch, as a transposed convolution does."""
    assert slot.entry is not None
    window = tuple(range(2, len(slot.torch_order or ())))
    if not window or slot.torch_order != (*window, 0, 1) or any(entry.transform for entry in slot.entry.stored()):
        return []
    return [
        f"{slot.entry} is from Equinox, whose transposed convolutions swap PyTorch's channels and reverse its window",
        _repair(slot, f"dsl.flip(x, {window}).transpose({(1, 0, *window)})"),
    ]


def _of_convolution(rank: int) -> Order:
    return (*range(2, rank), 1, 0)


def _repair(slot: Slot, change: str) -> str:
    assert slot.entry is not None
    if slot.entry.layers:
        return "in `rename`, add a transform that does so; it gets one layer at a time, without the stack's first axis"
    if slot.entry.transform:
        return f"end its transform with `{change.removeprefix('x')}`, or remove the transform"
    return f'map it to `("{slot.entry.name}", lambda x: {change})` in `rename`'
