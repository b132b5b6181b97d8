"""`index-range` and `integer-mask`: an index that is outside its axis, or that was meant as a mask."""

from collections.abc import Iterator

from dsl._checker.analyses.axes import COPIES, ELEMENTWISE, VIEWS, as_given, is_form
from dsl._checker.analyses.constants import fold, fold_in_loop, scalar
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault
from dsl._checker.lint.masks import mask_origin
from dsl._compat.frames import Owner

_SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
_MAX_DEPTH = 4
_SUBSCRIPTS = frozenset({"_getitem", "get", "take", "_take", "take_along_axis", "set", "add", "subtract", "multiply"})
_SUBSCRIPTS |= {"divide", "power", "min", "max", "apply"}
_TENSOR_SUBSCRIPTS = _SUBSCRIPTS | {"__getitem__"}


def index_range(program: Program) -> Iterator[Fault]:
    for step in program.named("dynamic_slice", "dynamic_update_slice", "gather", *_SCATTERS):
        for axis, starts, width in _windows(step):
            size, elements = step.inputs[0].shape[axis], fold(program, starts)
            if elements is None and step.name not in _SCATTERS:  # a loop's last write is often left to be dropped
                elements = fold_in_loop(program, starts)
            if elements is None or not elements.size or step.may_not_run:
                continue
            low, high = int(elements.min()), int(elements.max())
            if (low < 0 or high + width > size) and _is_users_own(program, step, starts) and not _is_mended(step):
                # JAX has already added the size to a negative index.
                yield _fault(program, step, axis, high if high + width > size else low - size, width)
                break


def wrong_axis(program: Program) -> Iterator[Fault]:
    """Positions along one axis of an array that index another, shorter one."""
    for step in program.named("dynamic_slice", "gather", *_SCATTERS):
        operand = step.inputs[0]
        for axis, starts, width in _windows(step):
            size = operand.shape[axis]
            if width != 1 or step.may_not_run or not (starts.is_data or starts.is_random) or size == 1:
                continue
            extent, searched = _extent(program, starts) or (0, ())
            is_swapped = extent > size and (extent in operand.shape or size in searched)
            if (
                is_swapped
                and program.is_dimension(extent)
                and _is_users_own(program, step, starts)
                and not _is_mended(step)
            ):
                yield Fault(
                    step,
                    "index-range",
                    f"positions along `{program.name_size(extent)}` index axis {axis} of {program.show(operand)}",
                    ("they are out of range whenever that axis is the shorter", "check which axis they were made for"),
                )
                break


def _extent(program: Program, index: Value, depth: int = 0) -> tuple[int, tuple[int, ...]] | None:
    """The size of the axis that an index runs over by construction, and the shape that was searched for it."""
    index = as_given(index)
    step = index.source
    if step is None or depth > _MAX_DEPTH:
        return None
    if step.name in ("argmax", "argmin") or (step.name == "top_k" and index is step.outputs[1]):
        shape = step.inputs[0].shape
        return shape[step.params.get("axes", [step.params.get("axis", -1)])[0]], shape
    if step.name == "sort" and (iota := step.inputs[step.outputs.index(index)].made_by("iota")):
        return iota.output.shape[iota.params["dimension"]], iota.output.shape
    if step.name == "slice" or (step.name == "add" and scalar(program, step.inputs[0]) == 0):
        return _extent(program, step.inputs[-1], depth + 1)
    bounds = [int(bound) for x in step.inputs if (bound := scalar(program, x)) is not None and x.kind in ("i", "u")]
    if len(bounds) == 1 and (step.name == "min" or (step.name == "rem" and not step.inputs[1].is_data)):
        return bounds[0] + (step.name == "min"), ()
    return None


def integer_mask(program: Program) -> Iterator[Fault]:
    for step in program.named("gather", *_SCATTERS):
        for axis, starts, _ in _windows(step):
            index, size = as_given(starts), step.inputs[0].shape[axis]
            if (
                size > 2
                and size in index.shape
                and mask_origin(program, index)
                and _is_users_own(program, step, starts)
            ):
                yield Fault(
                    step,
                    "integer-mask",
                    f"a mask that was converted to {program.show(index)} indexes {program.show(step.inputs[0])}",
                    ("integers are positions, so only elements 0 and 1 are touched", "select with `where(mask, a, b)`"),
                )


def _windows(step: Step) -> Iterator[tuple[int, Value, int]]:
    """Each indexed axis of the operand, with the start indices on it and the number of elements from each."""
    if step.name == "dynamic_slice":
        yield from zip(range(len(step.inputs) - 1), step.inputs[1:], step.params["slice_sizes"], strict=True)
    elif step.name == "dynamic_update_slice":
        yield from zip(range(len(step.inputs) - 2), step.inputs[2:], step.inputs[1].shape, strict=True)
    else:
        numbers, indices = step.params["dimension_numbers"], step.inputs[1]
        is_read = step.name == "gather"
        axes = numbers.start_index_map if is_read else numbers.scatter_dims_to_operand_dims
        joined = indices.made_by("concatenate") if len(axes) > 1 else None
        columns = joined.inputs if joined else [indices]
        if len(columns) == len(axes):
            for axis, column in zip(axes, columns, strict=True):
                yield axis, column, step.params["slice_sizes"][axis] if is_read else 1


def _is_users_own(program: Program, step: Step, starts: Value) -> bool:
    """Whether the user wrote the indexing, and did not say what should happen out of range."""
    call = step.call
    if call.caller is Owner.LANGUAGE:  # operators that index for their own ends clip
        is_open = "FILL" in str(step.params.get("mode"))
        return is_open and not call.names.isdisjoint(_TENSOR_SUBSCRIPTS) and not program.is_foreign(step)
    if call.caller is not Owner.USER or program.is_foreign(step) or call.may_pass("mode", "fill_value"):
        return False
    if call.jax_function:
        return call.jax_function in _SUBSCRIPTS or call.jax_function.startswith("dynamic_")
    # `take_along_axis` leaves no frame, but it is the one that gathers at indices that the user made.
    inputs = upstream(starts, lambda source: source.call.is_same(call))
    return step.name == "gather" and any(x.shape and not (x.source and x.source.call.is_same(call)) for x in inputs)


def _is_mended(step: Step) -> bool:
    """Whether what was read goes on to be masked or overwritten, as at the edge of a stencil."""
    if step.name not in ("gather", "dynamic_slice"):
        return False
    is_in_loop = any(
        x.made_by("carry", "scan_in") for start in step.inputs[1:] for x in upstream(start, lambda _: True)
    )
    for user, value in downstream(
        step.output, lambda user, _: is_form(user) or (is_in_loop and user.name in ELEMENTWISE)
    ):
        if user.name == "select_n" and (step.name == "gather" or not user.inputs[0].is_data or is_in_loop):
            return True
        if user.name == "join" and upstream(value, is_form)[-1] is step.output:
            return True  # fetched for a next turn that never comes
        if user.name in ("mul", "and") and _is_fixed_mask(user.other(value)):
            return True
        if step.name == "gather" and user.name in ("scatter", "slice") and user.inputs[0] is value:
            return True
    return False


def _is_fixed_mask(value: Value) -> bool:
    forms = upstream(value, lambda step: step.name in VIEWS or step.name in COPIES)
    return not value.is_data and any(form.kind == "b" for form in forms)


def _fault(program: Program, step: Step, axis: int, index: int, width: int) -> Fault:
    operand = step.inputs[0]
    size = operand.shape[axis]
    name = program.name_size(size)
    place = f"axis {axis} of {program.show(operand)}" + ("" if name == str(size) else f" when {name} = {size}")
    if step.call.jax_function.startswith("dynamic_") and width > 1:
        message = f"a window of {width} that starts at {index} does not fit {place}"
        notes = ("JAX moves the start until the window fits", "pad the array first, or shorten the last window")
    else:
        message = f"index {index} is out of range for {place}"
        if step.name in _SCATTERS:
            effect = "JAX drops the write"
        elif "FILL" in str(step.params.get("mode")):
            effect = "JAX reads NaN, or an extreme integer"
        else:
            effect = "JAX uses the nearest element instead"
        repair = "the last element is at -1; `[:n]` takes the first n" if index == size else "correct the index"
        if step.call.caller is Owner.LANGUAGE:
            notes = ("this raises an IndexError, and goes unnoticed once compiled", repair)
        else:
            notes = (effect, f"{repair}; assert the size that you need, or pass `mode=` if this is meant")
    return Fault(step, "index-range", message, notes)
