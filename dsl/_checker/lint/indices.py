"""`index-range` and `integer-mask`: an index that is outside its axis, or that was meant as a mask."""

from typing import TYPE_CHECKING

import numpy as np

from dsl._checker.analyses.bounds import Bound, bounds_of, is_proved
from dsl._checker.analyses.budget import budget_of
from dsl._checker.analyses.masks import mask_of
from dsl._checker.analyses.subscripts import as_given, windows
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import FORMS, GUARD, INDEXING, SCATTERS, named
from dsl._checker.lint.rules import Fault, rule
from dsl._compat.frames import Owner
from dsl._core.guards import Role

if TYPE_CHECKING:
    from dsl._checker.analyses.overruns import Overrun

_UPDATES = named("set add subtract multiply divide power min max apply")
_SUBSCRIPTS = _UPDATES | named("_getitem __getitem__ get take _take take_along_axis")
_SHOWN_ELEMENTS, _SHOWN_ARGUMENTS = 24, 3


@rule("index-range", INDEXING | {GUARD, "eq"}, at_any_sizes=True)
def index_is_outside_its_axis(node: Node) -> Fault | None:
    graph, budget = node.graph, budget_of(node.graph)
    for bound in (x for x in bounds_of(node) if x.role in (None, Role.INDEX) and _is_unmeant(x)):
        index, undecided = (node.name, bound.axis, *node.call.sites), graph.undecided
        if bound.question in budget.too_hard:
            budget.note_search(index, was_too_hard=True)
        if budget.may_search(index) and not is_proved(bound):
            if fault := _search(bound):
                return fault
            if graph.undecided > undecided:
                budget.too_hard.add(bound.question)
            if bound.array.is_data or bound.array.is_random or graph.undecided > undecided:
                budget.note_search(index, was_too_hard=graph.undecided > undecided)
    return None


def _search(bound: Bound) -> Fault | None:
    from dsl._checker.analyses.hiding import is_hidden
    from dsl._checker.analyses.overruns import overruns

    for found in overruns(bound, needs_bounded_inputs=True):
        if bound.node.name == "eq" and not _is_one_past_the_end(bound, found):
            return None
        if bound.role or not is_hidden(found.run, bound.node, bound.array, found.wrong):
            return _fault(bound, found, *_words(bound, found))
    return None


def breach_of(bound: Bound) -> Fault | None:
    """For the claim of a `dsl.within` that is not proved."""
    from dsl._checker.analyses.overruns import overruns

    found = next(overruns(bound, needs_bounded_inputs=False), None)
    if found is None:
        return None
    demand = bound.node.params["demand"]
    message = f"{demand.before}{found.value}{demand.after.splitlines()[0]}"
    return _fault(bound, found, message, "declare the inputs `dsl.within` their own ranges, or clip these values")


def _is_unmeant(bound: Bound) -> bool:
    """Whether the user chose the index, and gave no sign that it may be out of range."""
    node = bound.node
    if bound.end in (index := as_given(bound.array)).shape and bound.end not in (1, 2) and mask_of(index):
        return False  # `integer-mask` names the cause
    if bound.role is Role.INDEX:
        return True
    if node.call.caller is not Owner.USER or node.call.is_in_library:
        return False
    if node.name == "eq":
        return bound.array.is_data and not _has_sentinel(bound.array, ("select_n", "min", "clamp"))
    return _is_chosen(node, bound.array) and not (node.name in SCATTERS and _has_sentinel(bound.array, ("select_n",)))


def _has_sentinel(index: Node, choices: tuple[str, ...]) -> bool:
    """Whether some elements are set to one constant, as in `where(keep, i, n)` before a write that is to be dropped."""
    parts = index.inputs if index.name == "concatenate" else [index]
    chosen = (part for part in map(as_given, parts) if part.name in choices and "remainder" not in part.call.names)
    return any(not (x := operand.before(FORMS)).shape and not x.is_data for y in chosen for operand in y.inputs[-2:])


def _is_one_past_the_end(bound: Bound, found: "Overrun") -> bool:
    """`one_hot` gives zeros for any other class, which is how padding and what exceeds a capacity are left out."""
    from dsl._checker.analyses.overruns import can_be_beyond

    return found.value > 0 and not can_be_beyond(bound, None, 1)


def _words(bound: Bound, found: "Overrun") -> tuple[str, ...]:
    node, run, index = bound.node, found.run, found.value
    if bound.role:
        demand = node.params["demand"]
        repair = "correct the index, state the sizes that it needs in `where`, or pass `mode=` if this is meant"
        return f"{demand.before}{index}{demand.after.splitlines()[0]}", "this raises an IndexError", repair
    if bound.axis is None:
        message = f"class {index} is out of range for a one-hot encoding of `{node.graph.show(bound.end)}` classes"
        return message, "JAX gives it a row of zeros", "classes count from 0; correct the class, or add one"
    operand = node.inputs[0]
    name, size = node.graph.show(operand.shape[bound.axis]), run.shape(operand)[bound.axis]
    place = f"axis {bound.axis} of {operand}" + ("" if name == str(size) else f" when {name} = {size}")
    index -= size if index < 0 else 0  # JAX has already added the size to a negative index
    if (width := size - run.size(bound.end) + 1) > 1:
        notes = ("JAX moves the start until the window fits", "pad the array first, or shorten the last window")
        return f"a window of {width} that starts at {index} does not fit {place}", *notes
    read = "reads NaN, or an extreme integer" if _fills(node) else "uses the nearest element instead"
    repair = "the last element is at -1; `[:n]` takes the first n" if index == size else "correct the index"
    repair += "; assert the size that you need, or pass `mode=` if this is meant"
    effect = "JAX drops the write" if node.name in SCATTERS else f"JAX {read}"
    return f"index {index} is out of range for {place}", effect, repair


def _fault(bound: Bound, found: "Overrun", message: str, *notes: str) -> Fault:
    shown = []
    for argument, array in [*found.run.root.arguments.items()][:_SHOWN_ARGUMENTS]:
        if argument.kind:
            text = np.array2string(array, separator=", ", threshold=_SHOWN_ELEMENTS, precision=3)
            shown.append(f"{argument.graph.labels.get(argument, argument)} = {' '.join(text.split())}")
    turn = [f"in turn {found.run.count} of the loop"] if found.run.loop else []
    values = [", ".join((*turn, *(["with " + ", ".join(shown)] if shown else [])))] if turn or shown else []
    fault = Fault(message, *values, *notes, sizes=found.run.sizes)
    fault.dimensions, fault.is_foreseen = found.dimensions, _is_foreseen(bound)
    return fault


def _is_foreseen(bound: Bound) -> bool:
    """Whether the same index has a `mode=` elsewhere, for an axis as long: its author knows that it can overrun."""

    def source(other: Bound) -> Node:
        is_joined = other.array.name == "concatenate" and other.column is not None
        return as_given(other.array.inputs[other.column or 0] if is_joined else other.array)

    others = (other for node in bound.node.graph.nodes if node is not bound.node for other in bounds_of(node))
    alike = (other for other in others if other.end == bound.end and source(other) is source(bound))
    return any(
        x.role is Role.MEANT or (x.node.call.caller is Owner.USER and x.node.call.may_pass("mode")) for x in alike
    )


@rule("integer-mask", SCATTERS | {"gather"}, in_libraries=False)
def mask_is_used_as_positions(node: Node) -> Fault | None:
    for window in windows(node):
        index, size = as_given(window.start), node.inputs[0].shape[window.axis]
        if size not in (1, 2) and size in index.shape and mask_of(index) and _is_chosen(node, window.start):
            notes = ("integers are positions, so only elements 0 and 1 are touched", "select with `where(mask, a, b)`")
            return Fault(f"a mask that was converted to {index} indexes {node.inputs[0]}", *notes)
    return None


def _fills(node: Node) -> bool:
    return "FILL" in str(node.params.get("mode"))


def _is_chosen(node: Node, index: Node) -> bool:
    """Whether the user wrote the indexing, and did not say what should happen out of range."""
    call = node.call
    if call.caller is Owner.LANGUAGE:  # operators that index for their own ends clip
        return _fills(node) and not call.names.isdisjoint(_SUBSCRIPTS)
    if call.caller is not Owner.USER or call.may_pass("mode", "fill_value"):
        return False
    if call.jax_function:
        return call.jax_function in _SUBSCRIPTS or call.jax_function.startswith("dynamic_")
    # `take_along_axis` leaves no frame, but it is the one that gathers at indices that the user made.
    given = (x for x in index.upstream(node.shares_call) if not x.shares_call(node))
    return node.name == "gather" and any(x.shape for x in given)
