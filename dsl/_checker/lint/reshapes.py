"""`scrambled-reshape` and `merge-order`: elements that end up under the wrong index."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from dsl._checker.analyses.axes import COPIES, ELEMENTWISE, REDUCTIONS, contractions, origins
from dsl._checker.analyses.layouts import Layout, Layouts, cuts, factors_of, is_chain, regroups, trace_layouts
from dsl._checker.ir.calls import line_of
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault

_SCRAMBLE = "a reshape keeps the elements in row-major order, so it can only split or merge neighbouring axes"


def element_order(program: Program) -> Iterator[Fault]:
    layouts = trace_layouts(program)
    yield from _scrambled_reshapes(program, layouts)
    yield from _merge_orders(program, layouts)


def _scrambled_reshapes(program: Program, layouts: Layouts) -> Iterator[Fault]:
    reported = set()
    for step in program.named("reshape"):
        before, after = step.inputs[0], step.output
        if not before.is_data or step.params.get("dimensions") or 0 in after.shape:
            continue
        if (after.shape, before.shape) in reported:
            continue  # the way back from a scramble
        if any(not _is_chunking(before, *crossing) for crossing in _crossings(before.shape, after.shape)):
            is_written = "reshape" in step.call.names and not program.is_foreign(step)
            if is_written and step.call.jax_function in ("reshape", "_reshape", "") and not _is_deliberate(step):
                reported.add((before.shape, after.shape))
                message = f"reshaping {program.show(before)} to {program.show_shape(after.shape)} scrambles its axes"
                yield Fault(step, "scrambled-reshape", message, (_SCRAMBLE, _repair(before.shape, after.shape)))
        elif before in layouts and (merged := _split_out_of_order(step, layouts)):
            is_elsewhere = not merged.step.call.is_same(step.call)
            if is_elsewhere and not _is_deliberate(step) and not _is_shuffle(step):
                yield Fault(
                    step,
                    "scrambled-reshape",
                    f"an axis laid out as {_show(program, merged)} is split in another order, "
                    f"into {program.show_shape(after.shape)}",
                    (_origin(program, merged), "split it in the order in which it was merged, then transpose"),
                )


def _crossings(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[int, list[int], list[int]]]:
    """Each run of axes that cannot be cut both ways: the number of elements ahead of it, and its sizes in each."""
    old, new = cuts(before), cuts(after)
    for start, end in pairwise(sorted(old & new)):
        runs = [sorted(cut for cut in side if start <= cut <= end) for side in (old, new)]
        if not is_chain({*runs[0], *runs[1]}):
            first, second = ([b // a for a, b in pairwise(run)] for run in runs)
            yield start, first, second


def _is_chunking(value: Value, start: int, before: list[int], after: list[int]) -> bool:
    """Whether axes are pooled and dealt into equal chunks, as for minibatches or quantised blocks.

    That the chunks divide one of the axes is then only how this witness met the precondition.
    """
    if len(after) != 2 or (start > 1 and start * math.prod(before) == math.prod(value.shape)):
        return False
    return not regroups(before, after) and any(old % new == 0 for old in before for new in after)


def _split_out_of_order(step: Step, layouts: Layouts) -> Layout | None:
    before, after = step.inputs[0], step.output
    merged = [(axis, layout) for axis, layout in enumerate(layouts[before]) if layout]
    for start, old, new in _crossings(factors_of(before, layouts, tentative=True), after.shape):
        for axis, layout in merged:
            is_involved = start <= math.prod(before.shape[:axis]) < start * math.prod(old) or len(merged) == 1
            if is_involved and (old == new[::-1] if layout.is_tentative else regroups(old, new)):
                return layout
    return None


def _is_deliberate(step: Step) -> bool:
    return _is_skew(step) or _is_undone(step) or _undoes_another(step)


def _is_skew(step: Step) -> bool:
    """Whether a reshape shifts each row against the last, as for relative positions, diagonals and circulants."""
    before, after = step.inputs[0], step.output
    forms = upstream(before, lambda source: source.name in COPIES or source.name == "reshape")
    if any(cut and _trims(cut) and cut.inputs[0].made_by("reshape") for cut in (x.made_by("slice") for x in forms)):
        return True
    is_padded = any(form.made_by("pad", "concatenate") for form in forms)
    return len(after.users) == 1 and all(
        user.name == "slice" and (_trims(user) or (is_padded and 1 not in user.output.shape[-2:]))
        for user in after.users
    )


def _trims(cut: Step) -> bool:
    """Whether a slice drops just one row."""
    return sum(cut.inputs[0].shape) - sum(cut.output.shape) == 1 and min(cut.output.shape[-2:]) > 1


def _ignores_order(step: Step) -> bool:
    """Whether a step treats every position alike, apart from the last axis."""
    return step.name in ELEMENTWISE and all(
        x.shape == step.output.shape or math.prod(x.shape[:-1]) == 1 for x in step.inputs
    )


def _is_undone(step: Step) -> bool:
    """Whether the order never matters before it is restored, or before everything is reduced."""
    shape = step.inputs[0].shape

    def goes_on(user: Step, _: Value) -> bool:
        return _ignores_order(user) or (user.name == "reshape" and not restores(user))

    def restores(user: Step) -> bool:
        return user.name == "reshape" and is_chain(cuts(shape) | cuts(user.output.shape)) and not is_same(user)

    def is_same(user: Step) -> bool:
        return is_chain(cuts(step.output.shape) | cuts(user.output.shape)) and user.output.shape != shape

    for user, value in downstream(step.output, goes_on):
        if goes_on(user, value):
            if user.output.is_result and len(user.output.shape) > 1:
                return False
        elif not restores(user) and not (user.name in REDUCTIONS and not user.output.shape):
            return False
    return not step.output.is_result


def _undoes_another(step: Step) -> bool:
    """Whether a reshape goes back to the shape that an earlier one left. Any fault is then the earlier one's."""
    for value in upstream(step.inputs[0], lambda source: source.name in ELEMENTWISE or source.name == "reshape"):
        earlier = value.made_by("reshape")
        if earlier and earlier.inputs[0].shape == step.output.shape and not earlier.params.get("dimensions"):
            return True
    return False


def _is_shuffle(step: Step) -> bool:
    """Whether an axis is split, transposed and merged again, as in a channel shuffle or a butterfly."""
    shape = step.inputs[0].shape
    turned = (user.output for user in step.output.users if user.name == "transpose")
    return any(user.name == "reshape" and user.output.shape == shape for value in turned for user in value.users)


def _repair(before: tuple[int, ...], after: tuple[int, ...]) -> str:
    if sorted(before) == sorted(after):
        left = list(range(len(before)))
        order = [left.pop([before[axis] for axis in left].index(size)) for size in after]
        return f"to reorder the axes, transpose them by {tuple(order)}"
    return "split the axes where they are, transpose the parts into the new order, and only then merge them"


def _merge_orders(program: Program, layouts: Layouts) -> Iterator[Fault]:
    spoiled: set[Value] = set()  # one mistake meets many operands on its way, and is reported once
    for step in program.steps:
        if spoiled and not spoiled.isdisjoint(step.inputs):
            spoiled.update(step.outputs)
        elif len(step.inputs) > 1 and sum(x in layouts for x in step.inputs) > 1 and (pair := _clash(step, layouts)):
            first, second = pair
            if first.step.call.is_same(step.call) and second.step.call.is_same(step.call):
                continue
            spoiled.update(step.outputs)
            yield Fault(
                step,
                "merge-order",
                f"an axis laid out as {_show(program, first)} meets one laid out as {_show(program, second)}",
                (
                    _origin(program, first),
                    _origin(program, second),
                    "`repeat` keeps each element's copies together and `tile` copies the whole axis: "
                    "use the other, or transpose before merging",
                ),
            )


def _clash(step: Step, layouts: Layouts) -> tuple[Layout, Layout] | None:
    for axes in (origins(step.output) if step.name != "scan_in" else []) + contractions(step):
        met = [layout for x, axis in axes if x in layouts and (layout := layouts[x][axis])]
        for first, second in pairwise(met):
            a, b = first.factors, second.factors
            if is_chain(cuts(a) | cuts(b)):
                continue
            if a == b[::-1] if first.is_tentative or second.is_tentative else regroups(a, b) or regroups(b, a):
                return first, second
    return None


def _show(program: Program, layout: Layout) -> str:
    return f"({' '.join(map(program.name_size, layout.factors))})"


def _origin(program: Program, layout: Layout) -> str:
    call = layout.step.call
    site = call.site(program.home)
    verb = next((name for name in ("tile", "repeat", "rearrange") if name in call.names), layout.step.name)
    line = f" on line {line_of(site)}" if site else ""
    return f"{_show(program, layout)} comes from the `{verb}`{line}"
