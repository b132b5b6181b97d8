"""Rules for the primitives that move elements: where in its operands each element of the result comes from."""

import functools
import operator
from collections.abc import Callable, Sequence

import z3

from dsl._checker.analyses.elements import Element, Rule
from dsl._checker.analyses.interpreter import Names
from dsl._checker.analyses.terms import Position, Term, Terms, larger, smaller
from dsl._checker.ir.graph import Node
from dsl._sizes.expressions import Expr


def _with(position: Position, axis: int, index: Term) -> list[Term]:
    return [*position[:axis], index, *position[axis + 1 :]]


def _broadcast(terms: Terms, node: Node, position: Position) -> Position:
    axes = zip(node.params["broadcast_dimensions"], node.inputs[0].shape, strict=True)
    return [terms.number(0) if size == 1 else position[axis] for axis, size in axes]


def _reshape(terms: Terms, node: Node, position: Position) -> Position:
    """Each run of axes is matched with the run of the result that has as many elements."""
    shape, product = node.inputs[0].shape, node.graph.sizing.product
    order = (node.name == "reshape" and node.params["dimensions"]) or range(len(shape))
    before = [axis for axis in order if shape[axis] != 1]
    after = [axis for axis, size in enumerate(node.shape) if size != 1]
    source = [terms.number(0)] * len(shape)
    while before and after:
        runs = ((i, j) for i in range(1, len(before)) for j in range(1, len(after)))
        even = (
            (i, j)
            for i, j in runs
            if product(shape[a] for a in before[:i]) == product(node.shape[a] for a in after[:j])
        )
        i, j = next(even, (len(before), len(after)))
        flat = position[after[0]]
        for axis in after[1:j]:
            flat = flat * terms.axis(node.shape[axis]) + position[axis]
        for axis in reversed(before[1:i]):
            flat, source[axis] = flat / terms.axis(shape[axis]), flat % terms.axis(shape[axis])
        source[before[0]] = flat
        before, after = before[i:], after[j:]
    return source


def _slice(terms: Terms, node: Node, position: Position) -> Position:
    axes = zip(position, node.params["start_indices"], node.params["strides"] or [1] * len(position), strict=True)
    return [terms.size(start) + (i if stride == 1 else i * terms.size(stride)) for i, start, stride in axes]


def _rev(terms: Terms, node: Node, position: Position) -> Position:
    flipped = node.params["dimensions"]
    return [terms.axis(node.shape[axis]) - 1 - i if axis in flipped else i for axis, i in enumerate(position)]


def _split(terms: Terms, node: Node, position: Position) -> Position:
    axis = node.params["axis"]
    return _with(position, axis, sum(map(terms.size, node.params["sizes"][: node.output]), position[axis]))


def _unstack(terms: Terms, node: Node, position: Position) -> Position:
    return [*position[: node.params["axis"]], terms.number(node.output), *position[node.params["axis"] :]]


SOURCES: dict[str, Callable[[Terms, Node, Position], Position]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": lambda _, x, position: [position[x.params["permutation"].index(a)] for a in range(len(position))],
    "slice": _slice,
    "rev": _rev,
    "split": _split,
    "unstack": _unstack,
    "tile": lambda terms, x, position: [i % terms.axis(n) for i, n in zip(position, x.inputs[0].shape, strict=True)],
}
"""The position in the first operand that a position of the result is a copy of, whatever the dtype."""


def _concatenate(e: Element) -> Term:
    axis, offset, parts = e.node.params["dimension"], e.values.number(0), []
    for part in e.node.inputs:
        value = e.of(part, _with(e.position, axis, e.position[axis] - offset))
        offset += e.values.axis(part.shape[axis])
        parts.append((e.position[axis] < offset, value))
    return first_that_holds(parts)


def _stack(e: Element) -> Term:
    rest = list(e.position)
    which = rest.pop(e.node.params["axis"])
    return first_that_holds([(which == i, e.of(part, rest)) for i, part in enumerate(e.node.inputs)])


def first_that_holds(options: Sequence[tuple[Term, Term]]) -> Term:
    """The value of the first condition that holds, or else the last value."""
    return functools.reduce(lambda rest, option: z3.If(*option, rest), reversed(options[:-1]), options[-1][1])


def padded(e: Element) -> tuple[Position, Term]:
    """Where an element of a `pad` is in its operand, and whether it is there at all."""
    source, on_grid = [], []
    for i, (before, _, between) in zip(e.position, e.node.params["padding_config"], strict=True):
        offset, step = i - e.values.size(before), e.values.size(between) + 1
        source.append(offset if between == 0 else offset / step)
        on_grid += [] if between == 0 else [offset % step == 0]
    return source, e.values.all((e.values.inside(source, e.node.inputs[0].shape), *on_grid))


def _pad(e: Element) -> Term:
    source, is_kept = padded(e)
    return z3.If(is_kept, e.of(0, source), e.of(1, ()))


def fitted(e: Element, start: Term, size: Expr, width: Expr) -> Term:
    """XLA moves a window until it fits."""
    return larger(smaller(start, e.values.axis(size) - e.values.size(width)), e.values.number(0))


def corner(e: Element, widths: Sequence[Expr]) -> list[Term]:
    starts = e.node.inputs[len(e.node.inputs) - len(widths) :]
    axes = zip(starts, e.node.inputs[0].shape, widths, strict=True)
    return [fitted(e, e.of(start, ()), size, width) for start, size, width in axes]


def _dynamic_update_slice(e: Element) -> Term:
    update = e.node.inputs[1]
    within = list(map(operator.sub, e.position, corner(e, update.shape)))
    return z3.If(e.values.inside(within, update.shape), e.of(update, within), e.of(0))


def gathered(e: Element) -> tuple[Position, Term]:
    """Where an element of a `gather` is in its operand, and whether its index was in range."""
    operand, numbers, widths = e.node.inputs[0], e.node.params["dimension_numbers"], e.node.params["slice_sizes"]
    batch = [i for axis, i in enumerate(e.position) if axis not in numbers.offset_dims]
    offsets = (e.position[axis] for axis in numbers.offset_dims)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    source = [e.values.number(0) if axis in dropped else next(offsets) for axis in range(len(operand.shape))]
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        source[axis] = batch[paired]
    fits = []
    for column, axis in enumerate(numbers.start_index_map):
        start = e.of(1, [*batch, e.values.number(column)])
        moved = fitted(e, start, operand.shape[axis], widths[axis])
        source[axis] += moved
        fits.append(start == moved)
    return source, e.values.all(fits)


def _gather(e: Element) -> Term:
    operand, (source, fits) = e.node.inputs[0], gathered(e)
    if e.node.params["mode"].name == "CLIP":
        return e.of(operand, source)
    fill = e.node.params["fill_value"] if e.node.params["mode"].name == "FILL_OR_DROP" else None
    is_number = type(fill) is int and e.node.kind != "b"
    return z3.If(fits, e.of(operand, source), e.wrapped(e.values.number(fill)) if is_number else e.anything())


def _scatter(e: Element) -> Term | None:
    """The old element, or any of the updates."""
    if e.node.name == "scatter" and e.node.params["update_jaxpr"] is not None:  # `x.at[i].apply(f)`
        return None
    updates = e.node.inputs[2]
    written = e.of(updates, e.somewhere(updates, range(len(updates.shape)), ()))
    return z3.If(e.unknown("is written", is_bool=True), written, e.of(0))


def _along(axis_name: str, operand: Callable[[Node], int]) -> Rule:
    """For a primitive that picks each element from its own line of an operand."""

    def rule(e: Element) -> Term:
        axis, source = e.node.params.get(axis_name, -1) % len(e.position), e.node.inputs[operand(e.node)]
        return e.of(source, e.somewhere(source, [axis], [i for a, i in enumerate(e.position) if a != axis]))

    return rule


def _top_k(e: Element) -> Term:
    if e.node.output == 0:
        return _along("axis", lambda _: 0)(e)
    index, size = e.anything(), e.node.inputs[0].shape[e.node.params.get("axis", -1)]
    e.know(e.values.inside([index], [size]))
    return index


def _extreme(e: Element) -> Term:
    """Some element of what is reduced, if there is one."""
    operand, axes = e.node.inputs[0], e.node.params["axes"]
    has_elements = e.values.all(e.values.axis(operand.shape[axis]) > 0 for axis in axes)
    return z3.If(has_elements, e.of(operand, e.somewhere(operand, axes, e.position)), e.anything())


MOVES: dict[Names, Rule] = {
    frozenset(SOURCES): lambda e: e.of(0, SOURCES[e.node.name](e.values, e.node, e.position)),
    "concatenate": _concatenate,
    "stack": _stack,
    "pad": _pad,
    "dynamic_slice": lambda e: e.of(0, list(map(operator.add, e.position, corner(e, e.node.shape)))),
    "dynamic_update_slice": _dynamic_update_slice,
    "gather static_gather": _gather,
    "scatter scatter_min scatter_max": _scatter,
    "sort": _along("dimension", lambda node: node.output),
    "cummax cummin": _along("axis", lambda _: 0),
    "top_k": _top_k,
    "reduce_max reduce_min": _extreme,
}
