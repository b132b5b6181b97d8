"""`scrambled-reshape`, `merge-order` and `einsum-index`: elements that end up under the wrong index."""

from itertools import pairwise

from dsl._checker.analyses.axes import contractions, origins
from dsl._checker.analyses.layouts import Layout, crossings, factors_of, is_reordering, layout_of, layouts, regroup
from dsl._checker.analyses.softmaxes import softmax_of
from dsl._checker.ir.graph import Node, Shape
from dsl._checker.ir.primitives import COMBINING, COPIES, ELEMENTWISE, FORMS, REDUCTIONS, SCATTERS, SLICES, named
from dsl._checker.lint.rules import Fault, rule
from dsl._checker.report.places import place_of

_ROW_MAJOR = "a reshape keeps the elements in row-major order, so it can only split or merge neighbouring axes"
_PAIRING = named("concatenate stack dot_general gather dynamic_update_slice scan_in carry loop_out branch_out")


@rule("scrambled-reshape", "reshape", in_libraries=False)
def reshape_stands_for_a_transpose(node: Node) -> Fault | None:
    before = node.inputs[0]
    is_written = _scrambles(node) and "reshape" in node.call.names  # and not by a function such as `kron`
    if not is_written or node.call.jax_function not in ("reshape", "_reshape", "") or _is_deliberate(node):
        return None
    repair = "split the axes where they are, transpose the parts into the new order, and only then merge them"
    if sorted(before.shape, key=str) == sorted(node.shape, key=str):
        left = list(range(len(node.shape)))
        order = tuple(left.pop([before.shape[axis] for axis in left].index(size)) for size in node.shape)
        repair = f"to reorder the axes, transpose them by {order}"
    return Fault(f"reshaping {before} to [{node.graph.show(*node.shape)}] scrambles its axes", _ROW_MAJOR, repair)


@rule("scrambled-reshape", "reshape")
def axis_is_split_in_another_order(node: Node) -> Fault | None:
    before, sizing = node.inputs[0], node.graph.sizing
    merged = layouts(before)
    if not merged or not before.is_data or node.params.get("dimensions") or _scrambles(node):
        return None
    for ahead, old, new in crossings(sizing, factors_of(before, tentative=True), node.shape):
        starts = [sizing.product(ahead + old[:i]) for i in range(len(old))]
        for axis, layout in sorted(merged.items()):
            is_involved = sizing.product(before.shape[:axis]) in starts or len(merged) == 1
            is_swapped = old == new[::-1] if layout.is_tentative else is_reordering(sizing, old, new)
            if is_involved and is_swapped and not (layout.merge.shares_call(node) or _is_deliberate(node)):
                shape = node.graph.show(*node.shape)
                message = f"an axis laid out as {layout} is split in another order, into [{shape}]"
                return Fault(message, _origin(layout), "split it in the order in which it was merged, then transpose")
    return None


def _scrambles(node: Node) -> bool:
    before, sizing = node.inputs[0], node.graph.sizing

    def is_chunking(ahead: Shape, old: Shape, new: Shape) -> bool:
        """Whether axes are pooled and dealt into equal chunks, as for minibatches or quantised blocks."""
        is_inner = ahead and sizing.product(ahead + old) == sizing.product(node.shape)
        is_divided = any(sizing.quotient(a, b) for a in old for b in new)
        return len(new) == 2 and not is_inner and is_divided and not is_reordering(sizing, old, new)

    is_plain = before.is_data and not node.params.get("dimensions") and 0 not in node.shape
    return is_plain and not all(is_chunking(*run) for run in crossings(sizing, before.shape, node.shape))


def _is_deliberate(node: Node) -> bool:
    shape = node.inputs[0].shape
    earlier = (x for x in node.inputs[0].upstream(bool) if x.name == "reshape" and not x.params.get("dimensions"))
    is_way_back = any(x.inputs[0].shape == node.shape and (x.shape == shape or _scrambles(x)) for x in earlier)
    turned = (user for turn in node.users if turn.name == "transpose" for user in turn.users)
    is_shuffle = not _scrambles(node) and any(user.name == "reshape" and user.shape == shape for user in turned)
    return is_way_back or is_shuffle or _is_skew(node) or _is_undone(node)


def _is_skew(node: Node) -> bool:
    """Whether a reshape shifts each row against the last, as for relative positions, diagonals and circulants."""

    def drops_a_row(cut: Node) -> bool:
        lost = [sum(map(node.graph.sizing.at_sample, x.shape)) for x in (cut, *cut.inputs[:1])]
        return cut.name in SLICES and lost[1] - lost[0] == 1 and 1 not in cut.shape[-2:]

    before = node.inputs[0].before(COPIES | {"reshape"})
    if drops_a_row(before) and before.inputs[0].name == "reshape":
        return True
    is_padded = before.name in ("pad", "concatenate")
    cuts = node.users if len(node.users) == 1 else []
    return any(drops_a_row(cut) or (is_padded and cut.name in SLICES and 1 not in cut.shape[-2:]) for cut in cuts)


def _is_undone(node: Node) -> bool:
    """Whether the order never matters before it is restored, or before everything is reduced."""
    old, sizing = node.inputs[0].shape, node.graph.sizing

    def ends(user: Node) -> bool:
        if user.name != "reshape":
            return user.name in REDUCTIONS and not user.shape
        is_new_order = regroup(sizing, node.shape, user.shape) is not None
        return user.shape == old or (regroup(sizing, old, user.shape) is not None and not is_new_order)

    def goes_on(user: Node) -> bool:
        is_alike = all(x.shape == user.shape or set(x.shape[:-1]) <= {1} for x in user.inputs)
        is_shown = user.is_result and len(user.shape) > 1
        return not is_shown and ((user.name in ELEMENTWISE and is_alike) or (user.name == "reshape" and not ends(user)))

    return not node.is_result and all(goes_on(user) or ends(user) for user, _ in node.downstream(goes_on))


@rule("merge-order", COMBINING | SCATTERS | _PAIRING, spreads=True)
def merged_axes_meet_in_different_orders(node: Node) -> Fault | None:
    sizing = node.graph.sizing
    for axes in origins(node) + contractions(node) if any(map(layouts, node.inputs)) else ():
        for first, second in pairwise(layout for axis in axes if (layout := layout_of(*axis))):
            a, b = first.factors, second.factors
            is_sure = not (first.is_tentative or second.is_tentative)
            is_swapped = a == b[::-1] or (is_sure and (is_reordering(sizing, a, b) or is_reordering(sizing, b, a)))
            if is_swapped and not regroup(sizing, a, b) and not all(map(node.shares_call, (first.merge, second.merge))):
                message = f"an axis laid out as {first} meets one laid out as {second}"
                repair = "`repeat` keeps each element's copies together and `tile` copies the whole axis: "
                repair += "use the other, or transpose before merging"
                return Fault(message, _origin(first), _origin(second), repair)
    return None


def _origin(layout: Layout) -> str:
    call = layout.merge.call
    verb = next((name for name in ("tile", "repeat", "rearrange") if name in call.names), layout.merge.name)
    return f"{layout} comes from the `{verb}`" + "".join(f" on line {place_of(s).line}" for s in call.own_sites[:1])


@rule("einsum-index", "reduce_sum", in_libraries=False)
def einsum_index_pairs_nothing(total: Node) -> Fault | None:
    """JAX sums such an index before the product, and takes a diagonal as a masked sum."""
    uses = [use for use in total.downstream(FORMS | {"reduce_sum"}) if use[0].name == "dot_general"]
    if not uses or not total.shares_call(uses[0][0]) or total.call.names.isdisjoint({"einsum", "_einsum"}):
        return None
    terms, partner = total.inputs[0], uses[0][0].other(uses[0][1])
    own, other = _einsum_operand(terms, total), _einsum_operand(partner, total)
    for size in (terms.shape[axis] for axis in total.params["axes"] if terms.shape[axis] in set(other.shape) - {1}):
        name, effect = total.graph.show(size), "the two operands are not contracted along it"
        if terms.name == "select_n" and own is not terms:
            repair = f"give the two `{name}` axes different letters, or call `diagonal` first if you mean it"
            return Fault(f"a repeated index keeps only the diagonal of {own}", effect, repair)
        softmax = softmax_of(own.inputs[0]) if own.name == "div" else None
        sums_to_one = softmax is not None and total.params["axes"] == (softmax.axis,)
        if sums_to_one or partner.shape.count(size) < other.shape.count(size):  # not just a marginal of a square
            repair = "use one letter for both axes, or call `sum` first if you mean it"
            return Fault(f"`{name}` is summed out of {own} alone, though {other} has it too", effect, repair)
    return None


def _einsum_operand(node: Node, inside: Node) -> Node:
    while node.inputs and node.name != "dot_general" and node.shares_call(inside):
        node = node.inputs[-1]
    return node
