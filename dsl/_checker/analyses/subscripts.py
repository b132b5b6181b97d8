"""Which axes a node indexes, and with what."""

from typing import NamedTuple

from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import FORMS, SCATTERS
from dsl._sizes.expressions import Expr


class Window(NamedTuple):
    """The elements that are read or written along one axis of a node's first operand."""

    axis: int
    start: Node
    width: Expr


def windows(node: Node) -> list[Window]:
    if node.name.startswith("dynamic_"):
        widths = node.shape if node.name == "dynamic_slice" else node.inputs[1].shape
        return list(map(Window, range(len(widths)), node.inputs[len(node.inputs) - len(widths) :], widths))
    numbers, indices, is_write = node.params["dimension_numbers"], node.inputs[1], node.name in SCATTERS
    axes = numbers.scatter_dims_to_operand_dims if is_write else numbers.start_index_map
    starts = indices.inputs if indices.name == "concatenate" and len(axes) > 1 else [indices]
    widths = tuple(1 if is_write else node.params["slice_sizes"][axis] for axis in axes)
    return list(map(Window, axes, starts, widths)) if len(starts) == len(axes) else []


def as_given(index: Node) -> Node:
    """An index as it was before JAX reshaped it, cast it and wrapped its negative values around."""

    def is_preparation(node: Node) -> bool:
        if node.name != "select_n" or len(node.inputs) != 3:
            return node.name in FORMS and node.inputs[0].kind in ("i", "u")
        _, plain, shifted = node.inputs
        is_shift = shifted.name in ("add", "sub") and not shifted.inputs[1].is_data
        return is_shift and plain in shifted.inputs[0].upstream({"convert_element_type"})

    while is_preparation(index):
        index = index.inputs[index.name == "select_n"]
    return index


def count_of(index: Node) -> Node | None:
    """The `iota` that an index counts along with, as `arange` makes it."""
    index = as_given(index)
    while index.name in ("add", "mul") and not index.is_data and not all(x.shape for x in index.inputs):
        index = as_given(max(index.inputs, key=lambda x: len(x.shape)))
    return index if index.name == "iota" else None
