"""Where the axes of a node come from."""

from collections.abc import Callable, Iterable

from dsl._checker.analyses.interpreter import table
from dsl._checker.analyses.subscripts import count_of, windows
from dsl._checker.ir.graph import REACH, Loop, Node
from dsl._checker.ir.primitives import ELEMENTWISE, REDUCTIONS, SCATTERS

Axis = tuple[Node, int]
Origins = list[list[Axis]]


def origins(node: Node) -> Origins:
    """For each axis of a node, the axes of its operands that run along it, element for element."""
    found = _RULES[node.name](node) if node.name in _RULES else [[] for _ in node.shape]
    return [[(x, at) for x, at in axes if x.shape[at] == size] for size, axes in zip(node.shape, found, strict=True)]


def lineage(node: Node, axis: int, through: Callable[[Node], bool] = bool) -> list[Axis]:
    """An axis and those that it comes from, nearest first."""
    found = [(node, axis)]
    for x, at in found:
        found += [source for source in origins(x)[at] if source not in found and len(found) < REACH and through(x)]
    return found


def contractions(node: Node) -> Origins:
    """The axes of operands that a node pairs up, and that it lacks itself."""
    if node.name == "dot_general":
        left, right = node.inputs
        return [[(left, a), (right, b)] for a, b in zip(*node.params["dimension_numbers"][0], strict=True)]
    if node.name in SCATTERS:
        _, indices, updates = node.inputs
        picks = _axes_but(updates, node.params["dimension_numbers"].update_window_dims)
        return [[(indices, place), (updates, axis)] for place, axis in enumerate(picks)]
    if node.name == "scan_in" and isinstance(loop := node.scopes[-1], Loop):
        return [[(operand, 0) for operand in loop.scanned]]
    return []


def varying_axes(node: Node) -> set[int]:
    """The axes of a node, apart from those that a broadcast filled with copies."""
    if node.name == "broadcast_in_dim":
        return {node.params["broadcast_dimensions"][axis] for axis in varying_axes(node.inputs[0])}
    return {axis for axis, size in enumerate(node.shape) if size != 1}


def repeats_a_size(node: Node) -> bool:
    return any(size != 1 and node.shape.count(size) > 1 for size in node.shape)


def _axes_but(node: Node, dropped: Iterable[int]) -> list[int]:
    return sorted(set(range(len(node.shape))).difference(dropped))


def _kept(pairs: Callable[[Node, Node], Iterable[tuple[int, int]]]) -> Callable[[Node], Origins]:
    """The rule for a primitive of one array, from pairs of an axis of the result and an axis of that array."""

    def rule(node: Node) -> Origins:
        kept = dict(pairs(node, node.inputs[0]))
        return [[(node.inputs[0], kept[axis])] if axis in kept else [] for axis in range(len(node.shape))]

    return rule


def _aligned(node: Node) -> Origins:
    return [[(x, axis) for x in node.inputs if len(x.shape) == len(node.shape)] for axis in range(len(node.shape))]


def _unsorted(node: Node, operand: Node) -> Iterable[tuple[int, int]]:
    params = node.params
    mixed = params.get("dimensions") or [params.get("axis", params.get("dimension", -1)) % len(node.shape)]
    return ((axis, axis) for axis in _axes_but(operand, mixed))


def _reshaped(node: Node, operand: Node) -> Iterable[tuple[int, int]]:
    product = node.graph.sizing.product
    new, old = ({(product(x.shape[:i]), size): i for i, size in enumerate(x.shape)} for x in (node, operand))
    return [] if node.params.get("dimensions") else [(new[place], old[place]) for place in new if place in old]


def _stacked(node: Node) -> Origins:
    axes = [[(operand, axis) for operand in node.inputs] for axis in range(len(node.shape) - 1)]
    return [*axes[: node.params["axis"]], [], *axes[node.params["axis"] :]]


def _scanned(node: Node) -> Origins:
    row = node.inputs[0]
    scanned = [x for loop in row.scopes[len(node.scopes) :][:1] if isinstance(loop, Loop) for x in loop.scanned]
    return [[(x, 0) for x in scanned], *([(row, axis)] for axis in range(len(row.shape)))]


def _multiplied(node: Node) -> Origins:
    (contracted, batch), (left, right) = node.params["dimension_numbers"], node.inputs
    free = [[(x, axis)] for side, x in enumerate(node.inputs) for axis in _axes_but(x, contracted[side] + batch[side])]
    return [[(left, a), (right, b)] for a, b in zip(*batch, strict=True)] + free


def _convolved(node: Node, _: Node) -> Iterable[tuple[int, int]]:
    return [(node.params["dimension_numbers"].out_spec[0], node.params["dimension_numbers"].lhs_spec[0])]


def _gathered(node: Node) -> Origins:
    (operand, indices), numbers = node.inputs, node.params["dimension_numbers"]
    whole = iter(_axes_but(operand, numbers.collapsed_slice_dims + numbers.operand_batching_dims))
    batched = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    if len(indices.shape) == 2 and indices.name == "concatenate":  # `x[arange(n), labels]` keeps the rows in order
        batched |= dict(enumerate([window.axis for window in windows(node) if count_of(window.start)][:1]))
    picks = ([(indices, at), *([(operand, batched[at])] if at in batched else [])] for at in range(len(indices.shape)))
    return [[(operand, next(whole))] if axis in numbers.offset_dims else next(picks) for axis in range(len(node.shape))]


_RULES: dict[str, Callable[[Node], Origins]] = table(
    {
        ELEMENTWISE: _aligned,
        "slice dynamic_slice pad split tile concatenate dynamic_update_slice carry loop_out branch_out": _aligned,
        SCATTERS: _kept(lambda _, x: enumerate(range(len(x.shape)))),
        "reduce_window_sum reduce_window_max reduce_window_min": _aligned,
        "cumsum cumprod cummax cummin cumlogsumexp sort top_k rev": _kept(_unsorted),
        REDUCTIONS: _kept(lambda node, x: enumerate(_axes_but(x, node.params["axes"]))),
        "squeeze": _kept(lambda node, x: enumerate(_axes_but(x, node.params["dimensions"]))),
        "unstack": _kept(lambda node, x: enumerate(_axes_but(x, [node.params["axis"]]))),
        "scan_in": _kept(lambda _, x: enumerate(_axes_but(x, [0]))),
        "broadcast_in_dim": _kept(lambda node, _: ((b, a) for a, b in enumerate(node.params["broadcast_dimensions"]))),
        "transpose": _kept(lambda node, _: enumerate(node.params["permutation"])),
        "reshape": _kept(_reshaped),
        "conv_general_dilated": _kept(_convolved),
        "stack": _stacked,
        "scan_out": _scanned,
        "dot_general": _multiplied,
        "gather static_gather": _gathered,
    }
)
