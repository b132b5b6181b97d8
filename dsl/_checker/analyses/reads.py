"""The elements of its operands that one element of a node is computed from.

A rule may name too many, but never too few. A primitive without a rule reads every element of every operand.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import z3

from dsl._checker.analyses.elements import Element, Turns
from dsl._checker.analyses.interpreter import table
from dsl._checker.analyses.loops import row_of
from dsl._checker.analyses.moves import SOURCES, corner, fitted, gathered, padded
from dsl._checker.analyses.terms import Position, Term
from dsl._checker.ir.graph import Loop, Node
from dsl._checker.ir.primitives import ELEMENTWISE, GUARD, REDUCTIONS, SCATTERS, named
from dsl._sizes.expressions import Expr

POINTWISE = (ELEMENTWISE - {"device_put"}) | named(
    "nextafter population_count clz igamma igammac polygamma zeta bessel_i0e bessel_i1e regularized_incomplete_beta "
    "pvary reshard random_seed random_fold_in random_clone"
)
COPYING = frozenset(SOURCES) | named(
    "concatenate stack pad dynamic_slice dynamic_update_slice gather static_gather scan_in device_put"
)
"""Each element is a copy of the one among its reads that `is_copied`, and whose condition holds."""
_ABSORBING = {
    "mul": (0, 0),
    "dot_general": (0, 0),
    "conv_general_dilated": (0, 0),
    "div": (0, None),
    "and": (0, 0),
    "add": (float("-inf"),) * 2,
    "add_any": (float("-inf"),) * 2,
    "sub": (float("-inf"), float("inf")),
}
"""For each of two operands, the value at which the other does not matter, if that one is finite."""


class Read(NamedTuple):
    node: Node
    position: Position
    when: Term | None = None
    hidden_by: "tuple[Read, float] | None" = None
    """Another read, and the value of it at which this one does not matter."""
    turns: Turns = {}  # noqa: RUF012
    """Of the loops that are around the operand and not around the node."""
    is_copied: bool = True


def reads(e: Element) -> list[Read]:
    found = list(_RULES.get(e.node.name, _everything)(e))
    for own, value in enumerate(absorbing(e.node)):
        if value is not None:
            found[1 - own] = found[1 - own]._replace(hidden_by=(found[own], value))
    return found


def absorbing(node: Node) -> tuple[float | None, ...]:
    if node.name in ("or", "div") and node.kind != "f":  # an integer 0 / 0 is not 0
        return (1, 1) if node.kind == "b" else ()
    return _ABSORBING.get(node.name, ()) if node.kind == "f" or node.name not in ("add", "add_any", "sub") else ()


def _at(e: Element, operand: Node, known: Mapping[int, Term], label: object = "") -> list[Term]:
    """Some position in an operand, of which only these axes are known."""
    free = [axis for axis in range(len(operand.shape)) if axis not in known]
    return e.somewhere(operand, free, [known[axis] for axis in sorted(known)], ("read", operand, label))


def _everything(e: Element) -> Iterator[Read]:
    return (Read(x, _at(e, x, {})) for x in e.node.inputs)


def _aligned(e: Element, operand: Node) -> list[Term]:
    return [e.values.number(0) if size == 1 else i for i, size in zip(e.position, operand.shape, strict=False)]


def _pointwise(e: Element) -> Iterable[Read]:
    return (Read(x, _aligned(e, x)) for x in e.node.inputs)


def _select(e: Element) -> Iterable[Read]:
    which, *cases = _pointwise(e)
    if which.node.kind != "b" or len(cases) != 2:
        return [which, *cases]
    return [which, cases[0]._replace(hidden_by=(which, 1)), cases[1]._replace(hidden_by=(which, 0))]


def _handed_on(e: Element) -> Iterable[Read]:
    return [Read(e.node.inputs[e.node.output], e.position)]


def _concatenate(e: Element) -> Iterator[Read]:
    axis, position = e.node.params["dimension"], list(e.position)
    for part in e.node.inputs:
        yield Read(part, list(position), e.values.inside([position[axis]], [part.shape[axis]]))
        position[axis] -= e.values.axis(part.shape[axis])


def _stack(e: Element) -> Iterator[Read]:
    rest = list(e.position)
    which = rest.pop(e.node.params["axis"])
    return (Read(part, rest, which == index) for index, part in enumerate(e.node.inputs))


def _pad(e: Element) -> Iterable[Read]:
    source, is_kept = padded(e)
    return [Read(e.node.inputs[0], source, is_kept), Read(e.node.inputs[1], (), z3.Not(is_kept))]


def _starts(e: Element, skipped: int) -> Iterator[Read]:
    return (Read(x, _at(e, x, {}), is_copied=False) for x in e.node.inputs[skipped:])


def _whole_or_shifted(e: Element, shift: Callable[[Term, Term], Term], window: Node) -> list[Term]:
    """A window as long as its axis starts at 0, whatever the index."""
    axes = zip(e.position, corner(e, window.shape), window.shape, e.node.inputs[0].shape, strict=True)
    return [i if width == size else shift(i, start) for i, start, width, size in axes]


def _dynamic_slice(e: Element) -> Iterable[Read]:
    return [Read(e.node.inputs[0], _whole_or_shifted(e, operator.add, e.node)), *_starts(e, 1)]


def _dynamic_update_slice(e: Element) -> Iterable[Read]:
    old, update = e.node.inputs[:2]
    source = _whole_or_shifted(e, operator.sub, update)
    is_new = e.values.inside(source, update.shape)
    return [Read(old, e.position, z3.Not(is_new)), Read(update, source, is_new), *_starts(e, 2)]


def _gather(e: Element) -> Iterable[Read]:
    (operand, indices), (source, fits) = e.node.inputs, gathered(e)
    batch = [i for axis, i in enumerate(e.position) if axis not in e.node.params["dimension_numbers"].offset_dims]
    when = fits if e.node.params["mode"].name == "FILL_OR_DROP" else None
    return [Read(operand, source, when), Read(indices, _at(e, indices, dict(enumerate(batch))), is_copied=False)]


def _scatter(e: Element) -> Iterator[Read]:
    """An update matters if it lands here. A column of its index matters if the columns before it lead here."""
    (operand, indices, updates), numbers = e.node.inputs[:3], e.node.params["dimension_numbers"]
    dropped, indexed = (
        (*numbers.inserted_window_dims, *numbers.operand_batching_dims),
        numbers.scatter_dims_to_operand_dims,
    )
    kept = [axis for axis in range(len(operand.shape)) if axis not in dropped]
    window = dict(zip(kept, numbers.update_window_dims, strict=True))
    picks = [axis for axis in range(len(updates.shape)) if axis not in numbers.update_window_dims]
    known = {window[axis]: e.position[axis] for axis in kept if axis not in indexed}
    for axis, paired in zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True):
        known[picks[paired]] = e.position[axis]
    source, lands = _at(e, updates, known), list[Term]()
    is_set_once = e.node.name == "scatter" and e.node.params["update_jaxpr"] is None and not picks
    widths = [updates.shape[window[axis]] if axis in window else 1 for axis in range(len(operand.shape))]
    yield Read(operand, e.position, z3.Not(_is_overwritten(e, widths)) if is_set_once else None)
    for column, axis in enumerate(indexed):
        place = [*(source[pick] for pick in picks), e.values.number(column)]
        yield Read(indices, place, e.values.all(lands))
        width, offset = (updates.shape[window[axis]], source[window[axis]]) if axis in window else (1, 0)
        start = e.of(indices, place)
        is_dropped = e.node.params["mode"].name == "FILL_OR_DROP"
        moved = start if is_dropped else fitted(e, start, operand.shape[axis], width)
        lands.append(z3.Or(moved + offset == e.position[axis], start + offset == e.position[axis]))
    yield Read(updates, source, e.values.all(lands))


def _is_overwritten(e: Element, widths: Sequence[Expr]) -> Term:
    """By the one window of a scatter, as in `x.at[:, 0].set(0)`."""
    columns, conditions = e.node.params["dimension_numbers"].scatter_dims_to_operand_dims, []
    for axis, (at, width, size) in enumerate(zip(e.position, widths, e.node.shape, strict=True)):
        start = e.of(1, [e.values.number(columns.index(axis))]) if axis in columns else e.values.number(0)
        conditions += [start == fitted(e, start, size, width), e.values.inside([at - start], [width])]
    return e.values.all(conditions)


def _reduce(e: Element) -> Iterable[Read]:
    axes = e.node.params["dimensions" if e.node.name == "reduce" else "axes"]
    return (Read(x, e.somewhere(x, axes, e.position, "read") if x.shape else ()) for x in e.node.inputs)


def _lines(axes: Callable[[Node], Iterable[int]]) -> Callable[[Element], Iterable[Read]]:
    """For a primitive that mixes some axes, and treats each position of the others by itself."""

    def rule(e: Element) -> Iterable[Read]:
        mixed = {axis % len(e.position) for axis in axes(e.node)}
        return (Read(x, _at(e, x, {a: i for a, i in enumerate(e.position) if a not in mixed})) for x in e.node.inputs)

    return rule


def _batched(rank: Callable[[Node], int]) -> Callable[[Element], Iterable[Read]]:
    """For a primitive whose operands and results all begin with the same batch axes."""
    return lambda e: (Read(x, _at(e, x, dict(enumerate(e.position[: rank(e.node)])))) for x in e.node.inputs)


def _key_rank(node: Node) -> int:
    """Under `vmap`, generators other than Threefry draw everything from the first key."""
    return len(node.inputs[0].shape) if "fry" in str(node.inputs[0].dtype) else 0


def _running(e: Element) -> Iterable[Read]:
    (operand,), axis = e.node.inputs, e.node.params["axis"]
    source = _at(e, operand, {a: i for a, i in enumerate(e.position) if a != axis})
    is_before = source[axis] >= e.position[axis] if e.node.params["reverse"] else source[axis] <= e.position[axis]
    return [Read(operand, source, is_before)]


def _dot(e: Element) -> Iterator[Read]:
    (contracted, batch), left = e.node.params["dimension_numbers"], e.node.inputs[0]
    summed, rest = _at(e, left, {}), iter(e.position[len(batch[0]) :])
    for side, operand in enumerate(e.node.inputs[:2]):
        known = dict(zip(batch[side], e.position, strict=False))
        known |= {axis: summed[paired] for axis, paired in zip(contracted[side], contracted[0], strict=True)}
        yield Read(operand, [known[axis] if axis in known else next(rest) for axis in range(len(operand.shape))])


def _under_window(e: Element, axis: int, at: Term, tap: Term, geometry: Iterable[int]) -> tuple[Term, Term]:
    """Where in the first operand a tap of a window lies, and whether that is an element and not padding."""
    stride, before, spacing, dilation = map(e.values.size, geometry)
    spread = z3.simplify(at * stride + tap * dilation - before)
    index = z3.simplify(spread / spacing)
    return index, z3.And(spread % spacing == 0, e.values.inside([index], [e.node.inputs[0].shape[axis]]))


def _convolve(e: Element) -> Iterable[Read]:
    (image, kernel), params = e.node.inputs, e.node.params
    (batch, _, *spatial), (feature, _, *taps), out = params["dimension_numbers"]
    tap = _at(e, kernel, {feature: e.position[out[1]]})
    known, conditions = {batch: e.position[out[0]]} if params["batch_group_count"] == 1 else {}, []
    befores = (before for before, _ in params["padding"])
    geometry = zip(params["window_strides"], befores, params["lhs_dilation"], params["rhs_dilation"], strict=True)
    for axis, own, at, steps in zip(spatial, taps, out[2:], geometry, strict=True):
        known[axis], is_element = _under_window(e, axis, e.position[at], tap[own], steps)
        conditions.append(is_element)
    is_element = e.values.all(conditions)
    return [Read(image, _at(e, image, known), is_element), Read(kernel, tap, is_element)]


def _pool(e: Element) -> Iterable[Read]:
    params, source, conditions = e.node.params, [], []
    befores = (before for before, _ in params["padding"])
    geometry = zip(params["window_strides"], befores, params["base_dilation"], params["window_dilation"], strict=True)
    for axis, (at, width, steps) in enumerate(zip(e.position, params["window_dimensions"], geometry, strict=True)):
        tap = e.values.number(0) if width == 1 else e.unknown(("tap", axis))
        index, is_element = _under_window(e, axis, at, tap, steps)
        source.append(index)
        conditions += [is_element, e.values.inside([tap], [width])]
    return (Read(x, source, e.values.all(conditions)) if x.shape else Read(x, ()) for x in e.node.inputs)


def _left_loop(e: Element, operand: Node) -> Loop | None:
    """The loop that an operand is in, and the node is not."""
    return next((scope for scope in operand.scopes[len(e.node.scopes) :] if isinstance(scope, Loop)), None)


def _scan_in(e: Element) -> Iterable[Read]:
    *_, loop = e.turns
    return [Read(e.node.inputs[0], [row_of(e, loop, e.turns[loop]), *e.position])]


def _scan_out(e: Element) -> Iterable[Read]:
    (row,), (at, *rest) = e.node.inputs, e.position
    return [Read(row, rest, turns={loop: row_of(e, loop, at)} if (loop := _left_loop(e, row)) else {})]


def _loop_out(e: Element) -> Iterator[Read]:
    """Under `vmap`, the condition of a `while` has the first axes of its state."""
    for operand in e.node.inputs:
        loop, turn = _left_loop(e, operand), e.unknown("last turn")
        yield Read(operand, e.position[: len(operand.shape)], turns={loop: turn} if loop else {})


def _branch_out(e: Element) -> Iterable[Read]:
    selector, *results = e.node.inputs
    return [Read(selector, ()), *(Read(x, e.position) for x in results)]


_RULES: dict[str, Callable[[Element], Iterable[Read]]] = table(
    {
        POINTWISE: _pointwise,
        "select_n": _select,
        f"{GUARD} device_put optimization_barrier": _handed_on,
        frozenset(SOURCES): lambda e: [Read(e.node.inputs[0], SOURCES[e.node.name](e.values, e.node, e.position))],
        "concatenate": _concatenate,
        "stack": _stack,
        "pad": _pad,
        "dynamic_slice": _dynamic_slice,
        "dynamic_update_slice": _dynamic_update_slice,
        "gather static_gather": _gather,
        SCATTERS: _scatter,
        REDUCTIONS | {"reduce", "reduce_xor"}: _reduce,
        "cumsum cumprod cummax cummin cumlogsumexp": _running,
        "sort": _lines(lambda node: [node.params["dimension"]]),
        "top_k": _lines(lambda node: [node.params.get("axis", -1)]),
        "fft": _lines(lambda node: range(-len(node.params["fft_lengths"]), 0)),
        "cholesky triangular_solve lu qr eigh svd": _batched(lambda node: len(node.inputs[0].shape) - 2),
        "bitcast_convert_type random_wrap random_unwrap": _batched(
            lambda node: min(len(node.shape), len(node.inputs[0].shape))
        ),
        "random_bits random_split": _batched(_key_rank),
        "dot_general": _dot,
        "conv_general_dilated": _convolve,
        "reduce_window reduce_window_sum reduce_window_max reduce_window_min": _pool,
        "scan_in": _scan_in,
        "scan_out": _scan_out,
        "loop_out": _loop_out,
        "branch_out": _branch_out,
    }
)
