"""`outer-product`: a broadcast that pairs every element with every other, where partners were meant."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from dsl._checker.analyses.axes import (
    COMBINING,
    COPIES,
    ELEMENTWISE,
    MAX_CHAIN,
    ORDERINGS,
    REDUCTIONS,
    VIEWS,
    Axis,
    origins,
    repeats_a_size,
)
from dsl._checker.analyses.constants import unviewed
from dsl._checker.ir.calls import line_of
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault
from dsl._checker.lint.masks import mask_origin

_MAX_SEARCH = 64


class Pair(NamedTuple):
    column: Value
    row: Value
    size: int
    is_written: bool
    """Whether the user inserted the column's axis of size 1, as they also would to get all pairs."""


def outer_product(program: Program) -> Iterator[Fault]:
    suspects = []
    tainted: set[Value] = set()
    for step in program.steps:
        if _combines(step) and repeats_a_size(step.output) and (pair := _accident(step)):
            suspects.append((step, pair))
            tainted.add(step.output)
        elif tainted and _keeps_places(step) and not tainted.isdisjoint(step.inputs):
            tainted.add(step.output)
    spoiled: set[Value] = set()  # one mistake goes on to meet other operands, and is reported once
    for step, pair in suspects:
        if step.output not in spoiled and _is_mistake(program, step, pair, tainted):
            uses = downstream(step.output, lambda user, _: _keeps_places(user))
            spoiled.update(output for user, _ in uses for output in user.outputs)
            yield _fault(program, step, pair)
    yield from _crossed_subscripts(program, tainted)
    yield from _crossed_writes(program)


def _combines(step: Step) -> bool:
    """Whether a step broadcasts operands together: arithmetic does, and so does a subscript with several arrays."""
    if step.name == "concatenate":
        return step.output.kind == "i" and any(user.name in ("gather", "scatter") for user in step.output.users)
    return step.name in COMBINING


def _keeps_places(step: Step) -> bool:
    return step.name in ELEMENTWISE or step.name in VIEWS


def _is_mistake(program: Program, step: Step, pair: Pair, tainted: set[Value]) -> bool:
    if step.name == "concatenate":
        counts = upstream(pair.row, lambda source: source.call.is_same(step.call))
        # `x[arange(n), column]`. With two arrays of data, a block of `x` is more likely meant.
        subscript = step.output.users[0]
        is_hidden = _marks_blank(subscript) or _is_only_reduced(subscript.output, pair, tainted)
        return is_hidden and any(x.made_by("iota") for x in counts)
    if not pair.is_written:
        # The corners of boxes are cut out as columns, and then met with all the others'.
        is_overlap = step.name in ("max", "min") and not _is_totalled(step.output, pair)
        return (not is_overlap and _is_only_reduced(step.output, pair, tainted)) or _is_separable(step, pair, tainted)
    is_accuracy = step.name in ("eq", "ne") and sum(map(_is_prediction, (pair.column, pair.row))) == 1
    if is_accuracy or program.is_foreign(step):
        return _is_totalled(step.output, pair) and _is_only_reduced(step.output, pair, tainted)
    return _is_separable(step, pair, tainted) and not _has_a_meaning(program, step, pair)


def _has_a_meaning(program: Program, step: Step, pair: Pair) -> bool:
    """Whether a sum over all pairs counts them, measures one array's spread, or averages distances between points."""
    if step.name == "sub" and sum(size > 1 for size in step.output.shape) > 2:
        return True
    if not (pair.column.is_data or pair.row.is_data):
        return True
    if mask_origin(program, pair.column) and mask_origin(program, pair.row):
        return True

    def is_unary(source: Step) -> bool:
        return _keeps_places(source) and sum(bool(x.shape) for x in source.inputs) == 1

    column, row = ({x for x in upstream(start, is_unary) if x.shape} for start in (pair.column, pair.row))
    return not column.isdisjoint(row)


def _is_prediction(value: Value) -> bool:
    forms = upstream(value, lambda step: step.name in VIEWS or step.name in COPIES)
    makers = filter(None, (form.made_by("argmax", "round", *ORDERINGS) for form in forms))
    return any(maker.inputs[0].kind == "f" for maker in makers)


def _marks_blank(step: Step) -> bool:
    """Whether a step writes one constant into an array of another, as in building a one-hot array."""
    return step.name == "scatter" and all(not unviewed(x).shape and not x.is_data for x in step.inputs[::2])


def _crossed_subscripts(program: Program, tainted: set[Value]) -> Iterator[Fault]:
    """`x[:, labels]` for `x[arange(n), labels]`."""
    for step in program.named("gather"):
        (table, indices), picked = step.inputs, step.output
        if len(table.shape) == 2 and _is_square(picked) and indices.is_data and table.is_data:
            pair = Pair(table, indices, picked.shape[0], True)
            if step.params["dimension_numbers"].offset_dims != (0,) or _is_square(table) or table.made_by("gather"):
                continue
            if _is_totalled(picked, pair) and _is_only_reduced(picked, pair, tainted) and not program.is_foreign(step):
                yield Fault(
                    step,
                    "outer-product",
                    f"every row of {program.show(table)} is read at every index, which gives {program.show(picked)}",
                    ("a reduction hides the extra axis", "for one element from each row, write `x[arange(n), i]`"),
                )


def _crossed_writes(program: Program) -> Iterator[Fault]:
    """`zeros.at[:, labels].set(1)`, whose rows all come out the same."""
    for step in program.named("scatter"):
        table, indices, updates = step.inputs
        is_crossed = _is_square(updates) and step.params["dimension_numbers"].update_window_dims == (0,)
        if is_crossed and not _is_square(table) and indices.is_data and _marks_blank(step):
            message = f"every row of {program.show(table)} is written at every index"
            notes = ("all rows come out the same", "for one element in each row, write `x.at[arange(n), i]`")
            yield Fault(step, "outer-product", message, notes)


def _fault(program: Program, step: Step, pair: Pair) -> Fault:
    shape = step.output.shape[:-1] if step.name == "concatenate" else step.output.shape
    name = program.name_size(pair.size)
    return Fault(
        step,
        "outer-product",
        f"{program.show(pair.column)} and {program.show(pair.row)} broadcast to {program.show_shape(shape)}",
        (
            f"every element along `{name}` meets every other, not just its partner, and a reduction hides it",
            "drop the axis of size 1 with `squeeze`, or write `[None]` on the other operand for all pairs",
        ),
    )


def _is_square(value: Value) -> bool:
    return len(value.shape) == 2 and repeats_a_size(value)


def _as_passed(step: Step, operand: Value) -> tuple[Value, list[int | None]]:
    """An operand as it was before JAX broadcast it for this step, with its axis for each axis of the result."""
    axes: list[int | None] = list(range(len(operand.shape))) or [None] * len(step.output.shape)
    for _ in range(MAX_CHAIN):
        if not operand.shape or (source := operand.source) is None:
            break
        if source.name == "broadcast_in_dim" and source.call.is_same(step.call):
            if any(inner.source and inner.source.name in REDUCTIONS for inner in source.inputs) and _keeps_dims(source):
                break
            kept = {outer: inner for inner, outer in enumerate(source.params["broadcast_dimensions"])}
            axes = [None if axis is None else kept.get(axis) for axis in axes]
        elif source.name != "convert_element_type":
            break
        operand = source.inputs[0]
    return operand, axes


def _accident(step: Step) -> Pair | None:
    """Two operands that spread one dimension over two axes, though no axis was written on the row."""
    shape = step.output.shape
    if step.name != "select_n" and all(operand.shape in (shape, ()) for operand in step.inputs):
        return None
    passed = [_as_passed(step, operand) for operand in step.inputs]
    for i, j in permutations(range(len(shape)), 2):
        if shape[i] != shape[j] or shape[i] == 1:
            continue
        spans = [[axes[k] is not None and x.shape[axes[k] or 0] > 1 for k in (i, j)] for x, axes in passed]
        if [True, True] in spans or [True, False] not in spans or [False, True] not in spans:
            continue
        (column, across), (row, down) = passed[spans.index([True, False])], passed[spans.index([False, True])]
        unit, other_unit = across[j], down[i]
        if unit is None or _share_elements(column, row):
            continue
        is_written = not _is_incidental(column, unit, step)
        last = len(shape) - (step.name == "concatenate")
        if other_unit is None and None not in across[:last] and down[last - 1] is not None:
            return Pair(column, row, shape[i], is_written)
        if not is_written and other_unit is not None and _is_incidental(row, other_unit, step):
            return Pair(column, row, shape[i], False)
    return None


def _is_incidental(value: Value, axis: int, meeting: Step) -> bool:
    """Whether an axis of size 1 was left by an annotation, a product, a slice or `keepdims`, and not inserted."""
    queue = [(value, axis)]
    seen: set[Axis] = set()
    for value, axis in queue:
        step = value.source
        if step is None:
            return True
        if (value, axis) in seen or len(seen) > _MAX_SEARCH:
            continue
        seen.add((value, axis))
        is_vector = len(value.shape) - value.shape.count(1) == 1
        if step.name == "transpose" and is_vector and "vmap_f" not in step.call.names:
            continue  # a column turned into a row on purpose
        sources = origins(value)[axis]
        if step.name in ("dot_general", "gather") or not (sources or step.name in VIEWS or step.name == "stack"):
            if not step.call.is_same(meeting.call):
                return True
        elif not sources and _keeps_dims(step) and not step.call.is_same(meeting.call):
            return True
        queue += sources
    return False


def _keeps_dims(step: Step) -> bool:
    """Whether a step puts back the axes that a reduction in the same call took away."""
    made = upstream(step.inputs[0], lambda source: source.name in ELEMENTWISE, limit=8)
    site = step.call.own_frames
    return any(x.source and x.source.name in REDUCTIONS and x.source.call.own_frames == site for x in made)


def _share_elements(first: Value, second: Value) -> bool:
    """Whether both are views of one array, or the margins of one square: nobody pairs those by accident."""

    def is_view(step: Step) -> bool:
        return step.name in VIEWS or step.name in COPIES or (step.name in REDUCTIONS and _is_square(step.inputs[0]))

    return not set(upstream(first, is_view)).isdisjoint(upstream(second, is_view))


def _is_only_reduced(square: Value, pair: Pair, tainted: set[Value]) -> bool:
    """Whether nothing treats a value as the matrix that it is, and a reduction hides its extra axis."""

    def keeps_square(step: Step, _: Value) -> bool:
        is_kept = _keeps_places(step) or step.name in REDUCTIONS or is_stacked(step)
        return is_kept and is_square(step.output)

    def is_stacked(step: Step) -> bool:
        return step.name in ("stack", "concatenate") and all(x in tainted for x in step.inputs)

    def is_square(value: Value) -> bool:
        return value.shape.count(pair.size) >= square.shape.count(pair.size)

    is_reduced = False
    for step, value in downstream(square, keeps_square):
        if value.is_result or (keeps_square(step, value) and step.output.is_result and is_square(step.output)):
            return False
        if step.name in REDUCTIONS or (step.name == "reshape" and _is_flattened(step, pair)):
            is_reduced |= not is_square(step.output)
        elif step.name in ELEMENTWISE:
            if _meets_a_matrix(step, value, pair, tainted):
                return False
        elif step.name == "transpose" or not (step.name in VIEWS or is_stacked(step)):
            return False
    return is_reduced


def _meets_a_matrix(step: Step, value: Value, pair: Pair, tainted: set[Value]) -> bool:
    others = (_as_passed(step, x)[0] for x in step.inputs if x is not value and x not in tainted)
    count = value.shape.count(pair.size)
    return any(other.shape.count(pair.size) >= count and not other.made_by("broadcast_in_dim") for other in others)


def _is_flattened(step: Step, pair: Pair) -> bool:
    """Whether a reshape is the first step of a median or of a norm."""
    flat = step.output
    if pair.is_written or len(flat.shape) != 1 or flat.is_result or not flat.users:
        return False
    return "median" in step.call.names or all(user.name == "dot_general" for user in flat.users)


def _is_totalled(square: Value, pair: Pair) -> bool:
    """Whether one reduction takes away both axes."""
    uses = downstream(square, lambda step, _: _keeps_places(step))
    return any(_drops(step, pair) > 1 for step, _ in uses)


def _drops(step: Step, pair: Pair) -> int:
    """How many axes of the pair's size a step reduces."""
    is_reduction = step.name in REDUCTIONS
    return step.inputs[0].shape.count(pair.size) - step.output.shape.count(pair.size) if is_reduction else 0


def _is_from_another_line(value: Value, meeting: Step) -> bool:
    sites = [frame for step in (value.source, meeting) if step for frame in step.call.user_frames[:1]]
    return len({(site.code.co_filename, line_of(site)) for site in sites}) == 2


def _is_separable(meeting: Step, pair: Pair, tainted: set[Value]) -> bool:
    """Whether the matrix only goes through a polynomial, and is then summed away.

    The same sum follows from a few sums over each vector, so nobody builds the matrix for it on purpose.
    """

    def is_polynomial(step: Step, value: Value) -> bool:
        if step.name == "div":
            return step.inputs[1] is not value
        if step.name == "reduce_sum":
            return not pair.is_written and not _drops(step, pair)
        is_power = step.name == "square" or (step.name == "integer_pow" and step.params["y"] == 2)
        if step.name == "abs":  # not a polynomial, but all pairs of distances are written in one expression
            return pair.is_written and _is_from_another_line(pair.column, meeting)
        is_copy = step.name in COPIES and step.output.kind == "f"
        return is_power or is_copy or step.name in ("add", "sub", "mul", "neg")

    if meeting.name not in ("add", "sub", "mul", "div"):
        return False
    is_residual, is_summed = meeting.name == "sub" and not pair.is_written, False
    for step, value in downstream(meeting.output, is_polynomial):
        if value.is_result or (step.name in ELEMENTWISE and _meets_a_matrix(step, value, pair, tainted)):
            return False
        if is_polynomial(step, value):
            if step.output.is_result:
                return False
        elif (step.name == "reduce_sum" and _drops(step, pair) > 1) or (step.name == "dot_general" and is_residual):
            is_summed = True
        else:
            return False
    return is_summed
