"""Whether what a stray index read or wrote goes any further, or is masked, cut off or overwritten."""

import functools

import numpy as np

from dsl._checker.analyses.constants import Array, Unknown
from dsl._checker.analyses.replay import Replay
from dsl._checker.ir.graph import Loop, Node, arguments_of
from dsl._checker.ir.primitives import ELEMENTWISE, FORMS, SCATTERS, SLICES, VIEWS

_MOVES = VIEWS | SLICES | {"rev", "concatenate", "stack", "pad", "scatter", "dynamic_update_slice"}


def is_hidden(run: Replay, node: Node, index: Node, wrong: Array) -> bool:
    """`wrong` marks the elements of the index that are out of range."""
    try:
        spoiled = {node: _spoiled_by(run, node, wrong)}
        for user in node.graph.nodes if spoiled[node].any() else ():
            if user.name == "carry" or spoiled.keys().isdisjoint(user.inputs):
                continue
            if (marks := _follow(run, user, spoiled, index)) is None:
                return False
            if marks.any():
                spoiled[user] = marks
        return not any(marks.any() and _is_seen(run, x) for x, marks in spoiled.items())
    except Unknown:
        return True


def _spoiled_by(run: Replay, node: Node, wrong: Array) -> Array:
    if node.name in ("scatter_add", "scatter_sub"):  # it loses nothing by dropping a zero
        windows = node.params["dimension_numbers"].update_window_dims
        updates = node.inputs[2]
        is_masked = any(x.name == "select_n" or x.kind == "b" for x in updates.upstream(ELEMENTWISE | FORMS))
        return np.full(run.shape(node), not is_masked or (run[updates].any(windows) & wrong).any())
    if node.name in SCATTERS or node.name.startswith("dynamic_"):
        return np.ones(run.shape(node), bool)
    spread = wrong if node.name == "eq" else np.expand_dims(wrong, node.params["dimension_numbers"].offset_dims)
    return np.broadcast_to(spread, run.shape(node))


def _is_last_turn(run: Replay) -> bool:
    return run.loop is not None and not run.parent.has_turn(run.loop, run.count + 1)


def _is_seen(run: Replay, node: Node) -> bool:
    is_carried = any(user.name == "carry" for user in node.users)
    return node.is_result or ((is_carried or not node.users) and not _is_last_turn(run))


def _follow(run: Replay, user: Node, spoiled: dict[Node, Array], index: Node) -> Array | None:
    """The elements of a node that its spoiled operands reach, or None if they are used in some other way."""

    def marks(operand: Node) -> Array:
        return spoiled.get(operand, np.zeros(run.shape(operand), bool))

    nothing = np.zeros(run.shape(user), bool)
    if user.name == "loop_out":  # a loop may fetch for a turn that never comes
        return None if _is_last_turn(run) and (user.users or user.is_result) else nothing
    if next((x for x in reversed(user.scopes) if isinstance(x, Loop)), None) is not run.loop:
        return None
    if user.name == "select_n" and (which := user.inputs[0]) not in spoiled:
        cases = [*map(marks, user.inputs[1:])]
        return nothing if _is_the_callers(which, index) else np.choose(run[which].astype(int), cases, mode="clip")
    reached = functools.reduce(np.logical_or, map(marks, user.inputs), nothing) if user.name in ELEMENTWISE else None
    if reached is not None and (user.name in ("mul", "and") or (user.name, user.kind) == ("or", "b")):
        for mask in (x for x in user.inputs if x not in spoiled and _is_a_mask(x)):
            lets_through = run[mask] == 0 if user.name == "or" else run[mask] != 0
            return nothing if _is_the_callers(mask, index) else reached & lets_through
    if user.name == "branch_out" and user.inputs[0] not in spoiled:
        return marks(user.inputs[1 + int(run[user.inputs[0]])])
    places = {"static_gather": [1], "scatter": [1], "dynamic_update_slice": range(2, len(user.inputs))}
    positions = [user.inputs[place] for place in places.get(user.name, ())]
    if user.name in _MOVES and user.kind and spoiled.keys().isdisjoint(positions):
        operands = [run[x] if x in positions else marks(x).astype(user.dtype) for x in user.inputs]
        return np.asarray(run.apply(user, operands) != 0)
    if reached is None and _is_last_turn(run):  # it may only prepare the state of a turn that never comes
        return ~nothing
    return reached


def _is_a_mask(node: Node) -> bool:
    """Booleans, which may have been converted, or turned round as in `1 - done`."""
    return any(x.kind == "b" for x in node.upstream(FORMS | {"sub"}))


def _is_the_callers(mask: Node, index: Node) -> bool:
    """Whether a mask is made from an argument that the index is not, so that a caller may keep the two in step."""
    return not {*arguments_of(mask)} <= {*arguments_of(index)}
