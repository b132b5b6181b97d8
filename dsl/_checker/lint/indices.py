"""`index-range` and `integer-mask`: an index that is outside its axis, or that was meant as a mask."""

from collections.abc import Iterator

from dsl._checker.analyses.constants import Run, run_at, scalar
from dsl._checker.analyses.masks import mask_of
from dsl._checker.analyses.subscripts import INDEXING, Window, as_given, windows
from dsl._checker.ir.graph import Node, Shape
from dsl._checker.ir.primitives import ELEMENTWISE, FORMS, SCATTERS, SLICES, named
from dsl._checker.lint.rules import Fault, rule
from dsl._compat.frames import Owner

_UPDATES = named("set add subtract multiply divide power min max apply")
_SUBSCRIPTS = _UPDATES | named("_getitem __getitem__ get take _take take_along_axis")


@rule("index-range", INDEXING, at_any_sizes=True, in_libraries=False)
def index_is_outside_its_axis(node: Node) -> Fault | None:
    """The sizes alone decide the index, so it is computed at a few that the signature admits."""
    for window in (window for window in windows(node) if not window.start.is_data):
        for run in _trials(node, window):
            size, width = run.shape(node.inputs[0])[window.axis], run.size(window.width)
            if (starts := run.elements(window.start)) is None or not starts.size or not width:
                continue
            low, high = int(starts.min()), int(starts.max())
            if (low < 0 or high + width > size) and _is_unguarded(node, window) and run.reaches(node):
                # JAX has already added the size to a negative index.
                return _out_of_range(node, window, run, high if high + width > size else low - size)
    return None


def _trials(node: Node, window: Window) -> Iterator[Run]:
    """Runs at the sample, with its sizes in the other order, at the least sizes, and beyond a fixed axis."""
    sizing, size = node.graph.sizing, node.inputs[0].shape[window.axis]
    free = {name: sizing.sample[name] for name in sizing.space.minimums}
    wishes = [dict(zip(free, reversed(free.values()), strict=True)), dict.fromkeys(free, 1), dict.fromkeys(free, 2)]
    wishes += [dict.fromkeys(free, size + 1)] if isinstance(size, int) else []
    others = filter(None, map(sizing.near, wishes)) if sizing.is_symbolic else ()
    turns = (0, -1) if node.scopes and node.name not in SCATTERS else (0,)  # a loop's last write is often left to drop
    return (run_at(node.graph, sizes, turn) for sizes in (None, *others) for turn in turns)


def _out_of_range(node: Node, window: Window, run: Run, index: int) -> Fault:
    operand, width = node.inputs[0], run.size(window.width)
    name, size = node.graph.show(operand.shape[window.axis]), run.shape(operand)[window.axis]
    place = f"axis {window.axis} of {operand}" + ("" if name == str(size) else f" when {name} = {size}")
    if node.call.jax_function.startswith("dynamic_") and width > 1:
        notes = ("JAX moves the start until the window fits", "pad the array first, or shorten the last window")
        return Fault(f"a window of {width} that starts at {index} does not fit {place}", *notes, sizes=run.sizes)
    repair = "the last element is at -1; `[:n]` takes the first n" if index == size else "correct the index"
    if node.call.caller is Owner.LANGUAGE:
        effect = "this raises an IndexError, and goes unnoticed once compiled"
    else:
        read = "reads NaN, or an extreme integer" if _fills(node) else "uses the nearest element instead"
        effect = "JAX drops the write" if node.name in SCATTERS else f"JAX {read}"
        repair += "; assert the size that you need, or pass `mode=` if this is meant"
    return Fault(f"index {index} is out of range for {place}", effect, repair, sizes=run.sizes)


@rule("index-range", INDEXING - {"dynamic_update_slice"}, in_libraries=False)
def positions_are_for_another_axis(node: Node) -> Fault | None:
    operand = node.inputs[0]
    for window in (w for w in windows(node) if w.width == 1 and (w.start.is_data or w.start.is_random)):
        size = operand.shape[window.axis]
        for run in _trials(node, window) if size != 1 else ():
            extent, searched = _extent(window.start, run)
            axes = operand.shape + (searched if size in searched else ())
            longer = [axis for axis in axes if not isinstance(axis, int) and run.size(axis) == extent > run.size(size)]
            if longer and _is_unguarded(node, window) and run.reaches(node):
                message = f"positions along `{node.graph.show(longer[0])}` index axis {window.axis} of {operand}"
                effect = "they are out of range whenever that axis is the shorter"
                return Fault(message, effect, "check which axis they were made for", sizes=run.sizes)
    return None


def _extent(index: Node, run: Run) -> tuple[float, Shape]:
    """How many values an index runs over by construction, or 0, and the shape that was searched for it."""
    match index := as_given(index):
        case Node(name="argmax" | "argmin", inputs=[x]) | Node(name="top_k", output=1, inputs=[x]):
            return run.shape(x)[index.params.get("axes", [index.params.get("axis", -1)])[0]], x.shape
        case Node(name="sort") if (x := index.inputs[index.output]).name == "iota":
            return run.shape(x)[x.params["dimension"]], x.shape
        case Node(name="slice" | "static_gather", inputs=[x, *_]):
            return _extent(x, run)
        case Node(name="add", inputs=[zero, x]) if scalar(zero) == 0:
            return _extent(x, run)
        case Node(name="rem", inputs=[_, modulus]):
            return run.scalar(modulus) or 0, ()
        case Node(name="min"):
            return max(run.scalar(x) or 0 for x in index.inputs) + 1, ()
    return 0, ()


@rule("integer-mask", SCATTERS | {"gather"}, in_libraries=False)
def mask_is_used_as_positions(node: Node) -> Fault | None:
    for window in windows(node):
        index, size = as_given(window.start), node.inputs[0].shape[window.axis]
        if size not in (1, 2) and size in index.shape and mask_of(index) and _is_written(node, window):
            notes = ("integers are positions, so only elements 0 and 1 are touched", "select with `where(mask, a, b)`")
            return Fault(f"a mask that was converted to {index} indexes {node.inputs[0]}", *notes)
    return None


def _fills(node: Node) -> bool:
    return "FILL" in str(node.params.get("mode"))


def _is_written(node: Node, window: Window) -> bool:
    """Whether the user wrote the indexing, and did not say what should happen out of range."""
    call = node.call
    if call.caller is Owner.LANGUAGE:  # operators that index for their own ends clip
        return _fills(node) and not call.names.isdisjoint(_SUBSCRIPTS)
    if call.caller is not Owner.USER or call.may_pass("mode", "fill_value"):
        return False
    if call.jax_function:
        return call.jax_function in _SUBSCRIPTS or call.jax_function.startswith("dynamic_")
    # `take_along_axis` leaves no frame, but it is the one that gathers at indices that the user made.
    given = (x for x in window.start.upstream(node.shares_call) if not x.shares_call(node))
    return node.name == "gather" and any(x.shape for x in given)


def _is_unguarded(node: Node, window: Window) -> bool:
    """Whether nothing masks or overwrites what was read, as code does at the edge of a stencil."""
    is_counted = any(x.name in ("carry", "scan_in") for x in window.start.upstream(bool))
    is_many = node.name == "gather"

    def guards(user: Node, read: Node) -> bool:
        if user.name in ("mul", "and"):
            return not user.other(read).is_data and any(x.kind == "b" for x in user.other(read).upstream(FORMS))
        if user.name == "select_n":
            return is_many or is_counted or not user.inputs[0].is_data
        if user.name in ("carry", "branch_out"):
            return read.before(FORMS) is node  # fetched for a turn that never comes
        return is_many and (user.name == "scatter" or user.name in SLICES) and user.inputs[0] is read

    is_write = node.name in SCATTERS or node.name == "dynamic_update_slice"
    uses = () if is_write else node.downstream(FORMS | ELEMENTWISE if is_counted else FORMS)
    return _is_written(node, window) and not any(guards(*use) for use in uses)
