"""`outer-product` and `missing-keepdims`: operands that broadcast along the wrong axis."""

from dsl._checker.analyses.axes import repeats_a_size, varying_axes
from dsl._checker.analyses.constants import scalar
from dsl._checker.analyses.masks import mask_of
from dsl._checker.analyses.pairings import Pairing, as_passed, holds_pairs, is_square, pairing_at
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COMBINING, COPIES, ELEMENTWISE, FORMS, ORDERINGS, REDUCTIONS, VIEWS
from dsl._checker.lint.rules import Fault, rule

_IN_PLACE = ELEMENTWISE | VIEWS
_KEEP_DIMS = ("each row gets another row's statistic", "pass `keepdims=True` to the reduction")


@rule("outer-product", COMBINING | {"concatenate"}, spreads=True)
def every_element_meets_every_other(node: Node) -> Fault | None:
    if (pair := pairing_at(node)) is None or not _is_mistake(node, pair):
        return None
    show, shape = node.graph.show, node.shape[:-1] if node.name == "concatenate" else node.shape
    return Fault(
        f"{pair.column} and {pair.row} broadcast to [{show(*shape)}]",
        f"every element along `{show(pair.size)}` meets every other, not just its partner, and a reduction hides it",
        "drop the axis of size 1 with `squeeze`, or write `[None]` on the other operand for all pairs",
    )


@rule("outer-product", "gather", in_libraries=False)
def every_row_is_read_at_every_index(node: Node) -> Fault | None:
    if (pair := pairing_at(node)) is None or not (_is_totalled(node, pair) and _is_only_reduced(node, pair)):
        return None
    notes = ("a reduction hides the extra axis", "for one element from each row, write `x[arange(n), i]`")
    return Fault(f"every row of {pair.column} is read at every index, which gives {node}", *notes)


@rule("outer-product", "scatter")
def every_row_is_written_at_every_index(node: Node) -> Fault | None:
    table, indices, updates = node.inputs
    is_crossed = is_square(updates) and node.params["dimension_numbers"].update_window_dims == (0,)
    if not (is_crossed and not is_square(table) and indices.is_data and _marks_blank(node)):
        return None
    notes = ("all rows come out the same", "for one element in each row, write `x.at[arange(n), i]`")
    return Fault(f"every row of {table} is written at every index", *notes)


def _is_mistake(node: Node, pair: Pairing) -> bool:
    if node.name == "concatenate":  # `x[arange(n), column]`; with two arrays of data, a block of `x` is meant
        is_counted = any(x.name == "iota" for x in pair.row.upstream(node.shares_call))
        return is_counted and (_marks_blank(node.users[0]) or _is_only_reduced(node.users[0], pair))
    if not pair.is_written:
        is_overlap = node.name in ("max", "min") and not _is_totalled(node, pair)  # of each interval with the others
        return (not is_overlap and _is_only_reduced(node, pair)) or _is_separable(node, pair)
    is_accuracy = node.name in ("eq", "ne") and _is_prediction(pair.column) != _is_prediction(pair.row)
    if is_accuracy or node.call.is_in_library:
        return _is_totalled(node, pair) and _is_only_reduced(node, pair)
    return _is_separable(node, pair) and not _has_a_meaning(node, pair)


def _has_a_meaning(node: Node, pair: Pairing) -> bool:
    """Whether a sum over all pairs averages distances between points, counts pairs, or measures one array's spread."""
    is_distance = node.name == "sub" and len(varying_axes(node)) > 2
    is_count = not (pair.column.is_data or pair.row.is_data) or bool(mask_of(pair.column) and mask_of(pair.row))
    return is_distance or is_count or not _roots(pair.column, VIEWS).isdisjoint(_roots(pair.row, VIEWS))


def _roots(start: Node, moves: frozenset[str] = frozenset()) -> set[Node]:
    """The arrays of which a node is a function, element by element, with no other array taking part."""

    def is_unary(node: Node) -> bool:
        return (node.name in ELEMENTWISE or node.name in moves) and sum(bool(x.shape) for x in set(node.inputs)) == 1

    return {node for node in start.upstream(is_unary) if node.shape}


def _is_prediction(node: Node) -> bool:
    maker = node.before(FORMS)
    return maker.name in ("argmax", "round", *ORDERINGS) and maker.inputs[0].kind == "f"


def _marks_blank(node: Node) -> bool:
    """Whether a node writes one constant into an array of another, as in building a one-hot array."""
    return node.name == "scatter" and all(scalar(x) is not None for x in node.inputs[::2])


def _drops(node: Node, pair: Pairing) -> int:
    """How many axes of the pair's size a node reduces."""
    return node.inputs[0].shape.count(pair.size) - node.shape.count(pair.size) if node.name in REDUCTIONS else 0


def _is_totalled(square: Node, pair: Pairing) -> bool:
    return any(_drops(user, pair) > 1 for user, _ in square.downstream(_IN_PLACE))


def _meets_a_matrix(node: Node, square: Node, pair: Pairing) -> bool:
    others = (as_passed(node, x)[0] for x in node.inputs if x is not square and not holds_pairs(x))
    matrices = (x for x in others if x.shape.count(pair.size) >= square.shape.count(pair.size))
    return node.name in ELEMENTWISE and any(x.name != "broadcast_in_dim" for x in matrices)


def _is_only_reduced(square: Node, pair: Pairing) -> bool:
    """Whether nothing treats an array as the matrix that it is, and a reduction hides its extra axis."""

    def is_harmless(node: Node) -> bool:
        is_stacked = node.name in ("stack", "concatenate") and all(map(holds_pairs, node.inputs))
        return is_stacked or node.name in REDUCTIONS or (node.name in _IN_PLACE and node.name != "transpose")

    def keeps_pairs(node: Node) -> bool:
        return node.shape.count(pair.size) >= square.shape.count(pair.size)

    def is_flattened(node: Node) -> bool:  # on its way into a norm or a median
        is_flat = node.name == "reshape" and len(node.shape) == 1 and node.users and not pair.is_written
        return bool(is_flat) and (all(x.name == "dot_general" for x in node.users) or "median" in node.call.names)

    uses = list(square.downstream(lambda node: is_harmless(node) and keeps_pairs(node)))
    if any(x.is_result or (user.is_result and keeps_pairs(user)) or not is_harmless(user) for user, x in uses):
        return False
    is_reduced = any((user.name in REDUCTIONS and not keeps_pairs(user)) or is_flattened(user) for user, _ in uses)
    return is_reduced and not any(_meets_a_matrix(user, x, pair) for user, x in uses)


def _is_separable(square: Node, pair: Pairing) -> bool:
    """Whether the matrix only goes through a polynomial, and is then summed away.

    The same sum follows from a few sums over each vector, so nobody builds the matrix for it on purpose.
    """

    def is_polynomial(node: Node) -> bool:
        return (
            node.name in ("add", "sub", "mul", "neg", "square")
            or (node.name in COPIES and node.kind == "f")
            or (node.name == "integer_pow" and node.params["y"] == 2)
            or (node.name == "div" and (node is square or not holds_pairs(node.inputs[1])))
            or (node.name == "reduce_sum" and not pair.is_written and not _drops(node, pair))
        )

    def is_sum(node: Node) -> bool:
        is_residual = square.name == "sub" and not pair.is_written
        return (node.name == "reduce_sum" and _drops(node, pair) > 1) or (node.name == "dot_general" and is_residual)

    uses = list(square.downstream(is_polynomial)) if is_polynomial(square) else []
    ends = [user for user, _ in uses if user.is_result or not is_polynomial(user)]
    is_kept = any(x.is_result or _meets_a_matrix(user, x, pair) for user, x in uses)
    return bool(ends) and all(map(is_sum, ends)) and not is_kept


@rule("missing-keepdims", "sub div mul")
def statistic_of_rows_meets_columns(node: Node) -> Fault | None:
    whole, spread = node.inputs[:: -1 if node.name == "mul" and node.inputs[0].name == "broadcast_in_dim" else 1]
    if spread.name != "broadcast_in_dim" or not repeats_a_size(whole):
        return None
    statistic, placed = spread.inputs[0], spread.params["broadcast_dimensions"]
    is_reciprocal = not statistic.inputs[0].shape if statistic.name == "div" else statistic.params.get("y") == -1
    if not placed or placed[0] == 0 or (node.name == "mul" and not is_reciprocal):
        return None
    for total in statistic.upstream(ELEMENTWISE):
        if total.name in REDUCTIONS and total.inputs[0].shape == whole.shape and total.shape == statistic.shape:
            axes = total.params["axes"]
            is_misplaced = not set(axes).isdisjoint(placed) and _roots(whole) & _roots(total.inputs[0])
            if is_misplaced and spread.shares_call(node) and _is_only_spread(total, spread):
                message = f"{whole} is reduced along axis {axes[0]}, and the result is broadcast back along "
                return Fault(message + "another axis of the same size", *_KEEP_DIMS)
    return None


def _is_only_spread(total: Node, spread: Node) -> bool:
    """Whether a statistic is not also placed on the right axis, as it is in a symmetric normalisation."""
    uses = total.downstream(lambda user: user.name in ELEMENTWISE and user.shape == total.shape)
    views = (user for user, _ in uses if user.name in VIEWS and user is not spread)
    return not total.shares_call(spread) and all(map(total.shares_call, views))


@rule("missing-keepdims", "add sub mul div")
def norms_of_rows_meet_columns(node: Node) -> Fault | None:
    """A statistic of each row of `a` that meets `a @ b.T` along the axis of `b`."""
    row = next((x for x in node.inputs if x.name == "broadcast_in_dim" and x.shape[:1] == (1,)), None)
    if row is None or not is_square(node) or not row.shares_call(node):
        return None
    sums = [x.inputs[0] for x in row.inputs[0].upstream(ELEMENTWISE) if x.name == "reduce_sum" and x.shape]
    for product in node.other(row).upstream(ELEMENTWISE):
        if product.name == "dot_general" and all(len(x.shape) == 2 for x in (product, *product.inputs)):
            left, right = (_roots(x, frozenset({"transpose"})) for x in product.inputs)
            if left.isdisjoint(right) and any(left & _roots(x) and not repeats_a_size(x) for x in sums):
                return Fault(f"a statistic of the rows of {product} is broadcast along its columns", *_KEEP_DIMS)
    return None
