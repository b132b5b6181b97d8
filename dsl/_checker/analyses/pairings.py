"""Where one dimension is spread over two axes, so that each element meets every other."""

from itertools import permutations
from typing import NamedTuple

from dsl._checker.analyses.axes import lineage, origins, repeats_a_size, varying_axes
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COMBINING, ELEMENTWISE, FORMS, REDUCTIONS, SLICES, VIEWS
from dsl._sizes.expressions import Expr


class Pairing(NamedTuple):
    column: Node
    row: Node
    size: Expr
    is_written: bool
    """Whether the user inserted the column's axis of size 1, as they also would to get all pairs."""


def is_square(node: Node) -> bool:
    return len(node.shape) == 2 and repeats_a_size(node)


def as_passed(node: Node, operand: Node) -> tuple[Node, dict[int, int]]:
    """An operand as it was before JAX broadcast it for this node, with its axis for each of the node's that has one."""
    axes = {axis: axis for axis in range(len(operand.shape))}
    while (operand := operand.before({"convert_element_type"})).name == "broadcast_in_dim":
        if not operand.shares_call(node) or (operand.inputs[0].name in REDUCTIONS and _keeps_dims(operand)):
            break
        kept, operand = operand.params["broadcast_dimensions"], operand.inputs[0]
        axes = {axis: kept.index(at) for axis, at in axes.items() if at in kept}
    return operand, axes


def _broadcast(node: Node) -> Pairing | None:
    """Two operands that spread one dimension over two axes, though no axis was written on the row."""
    shape, rank = node.shape, len(node.shape) - (node.name == "concatenate")
    if not repeats_a_size(node) or (node.name != "select_n" and all(x.shape in (shape, ()) for x in node.inputs)):
        return None
    passed = [as_passed(node, operand) for operand in node.inputs]
    for i, j in permutations(range(len(shape)), 2):
        spans = [[k in axes and x.shape[axes[k]] != 1 for k in (i, j)] for x, axes in passed]
        if shape[i] != shape[j] or [True, True] in spans or [True, False] not in spans or [False, True] not in spans:
            continue
        (column, across), (row, down) = passed[spans.index([True, False])], passed[spans.index([False, True])]
        if j in across and not _share_elements(column, row):
            is_written = not _is_incidental(column, across[j], node)
            is_promoted = i not in down and rank - 1 in down and all(axis in across for axis in range(rank))
            if is_promoted or (not is_written and i in down and _is_incidental(row, down[i], node)):
                return Pairing(column, row, shape[i], is_written)
    return None


def _subscript(node: Node) -> Pairing | None:
    """`x[:, labels]`, which reads every row at every index."""
    table, indices = node.inputs
    is_crossed = is_square(node) and node.params["dimension_numbers"].offset_dims == (0,) and indices.is_data
    is_table = len(table.shape) == 2 and table.is_data and not is_square(table) and table.name != "gather"
    return Pairing(table, indices, node.shape[0], True) if is_crossed and is_table else None


def _is_incidental(start: Node, axis: int, meeting: Node) -> bool:
    """Whether an axis of size 1 was left by an annotation, a product, a slice or `keepdims`, and not inserted."""

    def is_unturned(node: Node) -> bool:  # a column is turned into a row on purpose
        return node.name != "transpose" or len(varying_axes(node)) != 1 or "vmap_f" in node.call.names

    def leaves(node: Node, axis: int) -> bool:
        is_inserted = (node.name in VIEWS or node.name == "stack") and not _keeps_dims(node)
        return node.name in ("dot_general", "gather") or not (origins(node)[axis] or is_inserted)

    return any(leaves(x, at) and not x.shares_call(meeting) for x, at in lineage(start, axis, is_unturned))


def _keeps_dims(node: Node) -> bool:
    """Whether a node puts back the axes that a reduction in the same call took away."""
    reductions = (x for x in node.inputs[0].upstream(ELEMENTWISE) if x.name in REDUCTIONS)
    return any(x.call.own_sites == node.call.own_sites for x in reductions)


def _share_elements(first: Node, second: Node) -> bool:
    """Whether both are views of one array, or the margins of one square: nobody pairs those by accident."""
    product = first.graph.sizing.product

    def is_view(node: Node) -> bool:
        is_whole = node.name in SLICES and product(node.shape) == product(node.inputs[0].shape)
        return node.name in FORMS or is_whole or (node.name in REDUCTIONS and is_square(node.inputs[0]))

    return not set(first.upstream(is_view)).isdisjoint(second.upstream(is_view))


pairing_at: Analysis[Pairing] = Analysis(
    {
        COMBINING: _broadcast,
        "concatenate": lambda x: _broadcast(x) if x.kind == "i" and x.feeds(("gather", "scatter")) else None,
        "gather": _subscript,
    }
)
holds_pairs: Analysis[object] = Analysis(
    {ELEMENTWISE | VIEWS: lambda node: pairing_at(node) or any(map(holds_pairs, node.inputs))}, default=pairing_at
)
"""Whether a node is such a meeting, or is computed from one element by element."""
