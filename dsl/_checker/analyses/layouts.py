"""The order of the factors inside each axis that was made by merging or copying others."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

from dsl._checker.analyses.axes import origins
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.ir.graph import Node, Shape
from dsl._checker.ir.sizing import Sizing
from dsl._sizes.expressions import Expr


class Layout(NamedTuple):
    factors: Shape
    """Slowest first, as in a shape."""
    merge: Node

    def __str__(self) -> str:
        return f"({self.merge.graph.show(*self.factors)})"

    @property
    def is_tentative(self) -> bool:
        """Equal parts laid end to end are often just more features, in no order that matters."""
        return self.merge.name == "concatenate" and len(set(self.merge.inputs)) > 1


def layout_of(node: Node, axis: int) -> Layout | None:
    return (layouts(node) or {}).get(axis)


def factors_of(node: Node, axis: int | None = None, *, tentative: bool = False) -> Shape:
    """A node's shape, or one axis of it, with each merged axis spelled out."""
    factors: list[Expr] = []
    for at in range(len(node.shape)) if axis is None else [axis]:
        layout = layout_of(node, at)
        factors += layout.factors if layout and (tentative or not layout.is_tentative) else [node.shape[at]]
    return tuple(factor for factor in factors if factor != 1)


def regroup(sizing: Sizing, before: Shape, after: Shape) -> list[Shape] | None:
    """The factors of each new axis, if a reshape only splits axes and merges neighbours."""
    pending, groups = [size for size in before if size != 1], []
    for size in after:
        group = []
        while size != 1:
            if pending and (rest := sizing.quotient(size, pending[0])):
                group.append(pending.pop(0))
                size = rest
            elif pending and (rest := sizing.quotient(pending[0], size)):
                group.append(size)
                size, pending[0] = 1, rest
            else:
                return None
        groups.append(tuple(group))
    return groups


def crossings(sizing: Sizing, before: Shape, after: Shape) -> Iterator[tuple[Shape, Shape, Shape]]:
    """Each run of axes that a reshape cannot regroup: the sizes ahead of it, its old sizes and its new ones."""
    before, after = (tuple(size for size in shape if size != 1) for shape in (before, after))
    old, new = ({sizing.product(shape[:i]): i for i in range(len(shape) + 1)} for shape in (before, after))
    for start, end in pairwise(cut for cut in old if cut in new):
        runs = before[old[start] : old[end]], after[new[start] : new[end]]
        if regroup(sizing, *runs) is None:
            yield before[: old[start]], *runs


def is_reordering(sizing: Sizing, factors: Sequence[Expr], sizes: Shape) -> bool:
    """Whether each size is a product of whole factors, in whatever order."""
    left = sorted(factors, key=sizing.at_sample, reverse=True)
    for size in sorted(sizes, key=sizing.at_sample):
        for factor in tuple(left):
            if rest := sizing.quotient(size, factor):
                size = rest
                left.remove(factor)
        if size != 1:
            return False
    return True


def _inherited(node: Node, merged: Sequence[Shape] = ()) -> dict[int, Layout] | None:
    if 0 in node.shape or (node.is_random and not node.is_data):
        return None
    found = {axis: Layout(factors, node) for axis, factors in enumerate(merged) if len(factors) > 1}
    for axis, sources in enumerate(origins(node) if node.name == "scan_out" or any(map(layouts, node.inputs)) else ()):
        if layout := next(filter(None, starmap(layout_of, sources)), None):
            found[axis] = layout
    return found


def _reshaped(node: Node) -> dict[int, Layout] | None:
    operand, order = node.inputs[0], node.params.get("dimensions")
    if set(operand.before({"broadcast_in_dim"}).shape) <= {1}:
        return None  # one number repeated has no order
    before = tuple(operand.shape[axis] for axis in order) if order else factors_of(operand)
    return _inherited(node, regroup(node.graph.sizing, before, node.shape) or ())


def _repeated(node: Node) -> dict[int, Layout] | None:
    first, merged = node.inputs[0], list[Shape]()
    for axis, size in enumerate(node.shape if len({x.shape for x in node.inputs}) == 1 else ()):
        count = node.graph.sizing.quotient(size, first.shape[axis]) or 1
        inner = factors_of(first, axis) if len(set(node.inputs)) == 1 else (first.shape[axis],)
        merged.append(() if count == 1 or inner == (1,) else (count, *inner))
    return _inherited(node, merged)


layouts: Analysis[dict[int, Layout]] = Analysis({"reshape": _reshaped, "tile concatenate": _repeated}, _inherited)
