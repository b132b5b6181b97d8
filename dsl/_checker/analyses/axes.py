"""Where the axes of a step's result come from."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from dsl._checker.ir.program import Step, Value

Axis = tuple[Value, int]

MAX_CHAIN = 32
"""How far a rule looks back through views. Without a limit, a long chain would be walked from each link."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ORDERINGS = _names("lt le gt ge")
COPIES = _names("convert_element_type copy copy_p stop_gradient name sharding_constraint device_put reduce_precision")
COMBINING = ORDERINGS | _names("add add_any sub mul div rem pow max min atan2 and or xor eq ne select_n clamp complex")
ELEMENTWISE = (
    COPIES
    | COMBINING
    | _names(
        "neg abs sign not exp exp2 expm1 log log1p sqrt rsqrt cbrt square integer_pow logistic tanh sin cos tan "
        "asin acos atan sinh cosh asinh acosh atanh erf erfc erf_inv lgamma digamma floor ceil round is_finite "
        "real imag conj shift_left shift_right_logical shift_right_arithmetic"
    )
)
REDUCTIONS = _names("reduce_sum reduce_max reduce_min reduce_prod reduce_and reduce_or argmax argmin")
VIEWS = _names("broadcast_in_dim reshape squeeze transpose")
"""Steps that keep every element."""
MOVES = VIEWS | _names("slice dynamic_slice rev concatenate stack unstack split tile scan_in scan_out")
"""Steps whose results hold only elements of their operands."""

_ALIGNED = _names("slice dynamic_slice pad split tile concatenate dynamic_update_slice carry join")
_ALONG_ONE_AXIS = _names("cumsum cumprod cummax cummin cumlogsumexp sort top_k")


def is_form(step: Step) -> bool:
    """Whether a step only changes the shape or the dtype."""
    return step.name in VIEWS or step.name in COPIES


def varying_axes(value: Value) -> set[int]:
    """The axes of a value, apart from those that a broadcast filled with copies."""
    spread = value.made_by("broadcast_in_dim")
    if spread is None:
        return {axis for axis, size in enumerate(value.shape) if size > 1}
    return {spread.params["broadcast_dimensions"][axis] for axis in varying_axes(spread.inputs[0])}


def repeats_a_size(value: Value) -> bool:
    shape = value.shape
    return len(set(shape)) < len(shape) and any(size > 1 and shape.count(size) > 1 for size in shape)


def origins(value: Value) -> list[list[Axis]]:
    """For each axis of a value, the axes of its step's operands that run along it, element for element."""
    step, rank = value.source, len(value.shape)
    if step is None:
        return [[] for _ in range(rank)]
    return [
        [(operand, axis) for operand, axis in axes if operand.shape[axis] == size]
        for size, axes in zip(value.shape, _candidates(step, value, rank), strict=True)
    ]


def _candidates(step: Step, value: Value, rank: int) -> Sequence[Sequence[Axis]]:
    name, params = step.name, step.params
    if name in ELEMENTWISE or name in _ALIGNED:
        operands = [operand for operand in step.inputs if len(operand.shape) == rank]
        return [[(operand, axis) for operand in operands] for axis in range(rank)]
    if not step.inputs:
        return [()] * rank
    first = step.inputs[0]
    if name == "dot_general":
        return _product(step)
    if name == "gather":
        return _gather(step)
    if name == "stack":
        stacked: list[list[Axis]] = [[(operand, axis) for operand in step.inputs] for axis in range(rank - 1)]
        stacked.insert(params["axis"], [])
        return stacked
    if name == "scan_in":
        return [[(step.inputs[step.outputs.index(value)], axis + 1)] for axis in range(rank)]
    if name == "scan_out":
        return [[(scanned, 0) for scanned in step.inputs[1:]], *([(first, axis)] for axis in range(rank - 1))]
    kept = _kept_axes(step, first, value) if name != "reshape" or not params.get("dimensions") else {}
    return [[(first, kept[axis])] if axis in kept else () for axis in range(rank)]


def _kept_axes(step: Step, operand: Value, value: Value) -> dict[int, int]:
    """The operand's axis for each axis of the result that has one."""
    name, params, axes = step.name, step.params, range(len(operand.shape))
    if name == "broadcast_in_dim":
        return dict(zip(params["broadcast_dimensions"], axes, strict=True))
    if name == "transpose":
        return dict(enumerate(params["permutation"]))
    if name in REDUCTIONS or name in ("squeeze", "unstack"):
        dropped = params.get("axes", params.get("dimensions", (params.get("axis"),)))
        return dict(enumerate(axis for axis in axes if axis not in dropped))
    if name == "reshape":
        places = {place: axis for axis, place in enumerate(_places(operand.shape))}
        return {axis: places[place] for axis, place in enumerate(_places(value.shape)) if place in places}
    if name == "conv_general_dilated":
        numbers = params["dimension_numbers"]
        return {numbers.out_spec[0]: numbers.lhs_spec[0]}
    if name in _ALONG_ONE_AXIS:
        return {axis: axis for axis in axes if axis != params.get("axis", params.get("dimension", axes[-1]))}
    if name == "rev":
        return {axis: axis for axis in axes if axis not in params["dimensions"]}
    if name.startswith(("scatter", "reduce_window")):
        return {axis: axis for axis in axes}
    return {}


def _places(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(zip(accumulate(shape, mul), shape, strict=True))


def _product(step: Step) -> list[list[Axis]]:
    contracted, batch = step.params["dimension_numbers"]
    left, right = step.inputs
    axes: list[list[Axis]] = [[(left, a), (right, b)] for a, b in zip(*batch, strict=True)]
    for side, operand in enumerate(step.inputs):
        used = (*contracted[side], *batch[side])
        axes += [[(operand, axis)] for axis in range(len(operand.shape)) if axis not in used]
    return axes


def _gather(step: Step) -> list[list[Axis]]:
    operand, indices = step.inputs
    numbers = step.params["dimension_numbers"]
    gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windows = (axis for axis in range(len(operand.shape)) if axis not in gone)
    batched = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    columns = joined.inputs if (joined := indices.made_by("concatenate")) else []
    if len(indices.shape) == 2 and len(columns) == len(numbers.start_index_map):
        # `x[arange(n), labels]` keeps the rows in their order.
        counted = zip(numbers.start_index_map, columns, strict=True)
        batched |= dict(enumerate([axis for axis, column in counted if count_of(column)][:1]))
    picks = (
        [(indices, axis), (operand, batched[axis])] if axis in batched else [(indices, axis)]
        for axis in range(len(indices.shape))
    )
    rank = len(step.output.shape)
    return [[(operand, next(windows))] if axis in numbers.offset_dims else next(picks) for axis in range(rank)]


def as_given(index: Value) -> Value:
    """An index as it was before JAX reshaped it, cast it and wrapped its negative values around."""
    for _ in range(MAX_CHAIN):
        if (step := index.source) is None:
            break
        if is_form(step) and step.inputs[0].kind in ("i", "u"):
            index = step.inputs[0]
        elif step.name == "select_n" and len(step.inputs) == 3 and _is_shifted(step.inputs[2], step.inputs[1]):
            index = step.inputs[1]
        else:
            break
    return index


def count_of(index: Value) -> Step | None:
    """The `iota` that an index counts along with, as `arange` makes it."""
    for _ in range(3):
        index = as_given(index)
        step = index.made_by("add", "mul")
        if step is None or all(x.shape for x in step.inputs) or index.is_data:
            break
        index = max(step.inputs, key=lambda x: len(x.shape))
    return index.made_by("iota")


def _is_shifted(value: Value, start: Value) -> bool:
    shift = value.made_by("add", "sub")
    if shift is None or shift.inputs[1].is_data:
        return False
    cast = shift.inputs[0].made_by("convert_element_type")
    return start is shift.inputs[0] or (cast is not None and start is cast.inputs[0])


def contractions(step: Step) -> list[list[Axis]]:
    """The axes of operands that a step pairs up, and that its result lacks."""
    if step.name == "dot_general":
        left, right = step.inputs
        return [[(left, a), (right, b)] for a, b in zip(*step.params["dimension_numbers"][0], strict=True)]
    if step.name.startswith("scatter"):
        _, indices, updates = step.inputs
        windows = step.params["dimension_numbers"].update_window_dims
        picks = (axis for axis in range(len(updates.shape)) if axis not in windows)
        return [[(indices, place), (updates, axis)] for place, axis in enumerate(picks)]
    if step.name == "scan_in":
        return [[(operand, 0) for operand in step.inputs]]
    return []
