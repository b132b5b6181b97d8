"""PyTorch's names and axis orders, as layers declare them.

A record class may have two attributes:

- `torch_names` takes PyTorch's name for a part of the layer to the field's path, to several paths among which the
  tensor is split evenly along its first axis, or to None, which drops it.
- `torch_shapes` gives a field's shape in PyTorch: the axes of its annotation, in another order.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from dsl._signatures.reading import read_record
from dsl._signatures.shapes import parse_shape
from dsl._signatures.types import ArrayType, parts

Layout: TypeAlias = Literal["torch", "dsl"] | None
Order: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]


def torch_names(cls: type) -> dict[str, tuple[str, ...]]:
    declared: Mapping[str, str | tuple[str, ...] | None] = getattr(cls, "torch_names", {})
    return {old: (new,) if isinstance(new, str) else tuple(new or ()) for old, new in declared.items()}


def torch_orders(cls: type) -> dict[str, Order]:
    """For each field that PyTorch keeps in another order, the transposition that gives ours."""
    orders = {}
    for field, shape in getattr(cls, "torch_shapes", {}).items():
        theirs, declared = parse_shape(shape), read_record(cls).types.get(field)
        ours = next((part.axes for part in parts(declared) if isinstance(part, ArrayType)), None) if declared else None
        if ours is None or sorted(map(str, ours)) != sorted(map(str, theirs)) or any(axis.variadic for axis in ours):
            has = "is no tensor field" if ours is None else f'is "{" ".join(map(str, ours))}"'
            raise TypeError(
                f'`{cls.__name__}.torch_shapes` gives "{shape}" for `{field}`, which {has}; '
                "it must list the same axes in PyTorch's order, and none may be variadic"
            )
        order: list[int] = []
        for axis in ours:  # axes of one name keep their order
            order.append(next(i for i, other in enumerate(theirs) if other == axis and i not in order))
        orders[field] = tuple(order)
    return orders


def of_last_axes(order: Order, rank: int) -> Order:
    """A layer's transposition, for a tensor that may have more axes in front, as a stack of layers has."""
    spare = rank - len(order)
    return (*range(spare), *(spare + axis for axis in order)) if spare >= 0 else tuple(range(rank))


def permuted(shape: Shape, order: Order) -> Shape:
    return tuple(shape[axis] for axis in order)


def effect_of(order: Order, shape: Shape) -> tuple[Shape, Order]:
    """Equal for two transpositions that give the same tensor, as those that only swap axes of size 1 do."""
    return permuted(shape, order), tuple(axis for axis in order if shape[axis] != 1)


def changes(order: Order, shape: Shape) -> bool:
    return effect_of(order, shape) != effect_of(tuple(range(len(shape))), shape)
