"""`wrap-around`: arithmetic in a narrow or unsigned integer type that is then read as the true value."""

import enum
import re
from collections.abc import Iterator

import numpy as np

from dsl._checker.analyses.axes import COPIES, MOVES, ORDERINGS, VIEWS, is_form
from dsl._checker.analyses.constants import scalar, unviewed
from dsl._checker.analyses.ranges import Range, exact_range, first_range, limits_of
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault
from typeclasses._elements import dtype_name

_NOUNS = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "neg": "negation",
    "integer_pow": "power",
    "square": "square",
    "dot_general": "matrix product",
    "conv_general_dilated": "convolution",
    "reduce_sum": "sum",
    "reduce_window_sum": "sum",
    "cumsum": "running sum",
}
_SMALL = 16
"""Narrow integers also hold labels, signs and masks, which a constant below this does not push over the edge."""


_OFFSETS = (128, *b" 0Aa")
"""What bytes are shifted by to change their sign, or to turn characters into numbers."""


class Evidence(enum.IntEnum):
    """What is done with a result, from what says least about its author's intent to what says most."""

    NONE = enum.auto()
    ORDERED = enum.auto()  # compared, or widened to another integer
    FLOATED = enum.auto()
    DIVIDED = enum.auto()
    CLIPPED = enum.auto()  # at the very edge of the dtype


def wrap_around(program: Program) -> Iterator[Fault]:
    yield from _lost_shifts(program)
    if not any(_can_wrap(step.output) for step in program.named(*_NOUNS)):
        return
    ranges: dict[Value, Range] = {}
    wrapped: set[Value] = set()
    for step in program.steps:
        if not step.outputs or step.output.kind not in ("i", "u"):
            continue
        limits = limits_of(step.output)
        operands = [ranges.get(x) or first_range(program, x) for x in step.inputs]
        exact = exact_range(step, operands)
        if exact is not None and limits.low <= exact.low and exact.high <= limits.high:
            ranges.update(dict.fromkeys(step.outputs, exact))
        elif exact is not None and step.name in _NOUNS and _can_wrap(step.output) and wrapped.isdisjoint(step.inputs):
            use = _misreading(program, step, operands, exact)
            if (
                (use is not None and not _is_jax_internal(step, use))
                or _is_under_abs(step)
                or _is_brightening(program, step)
            ):
                wrapped.add(step.output)
                name = dtype_name(step.output.dtype)
                yield Fault(
                    step,
                    "wrap-around",
                    f"this {_NOUNS[step.name]} is computed in {name}, and wraps around outside "
                    f"{limits.low} to {limits.high}",
                    (
                        f"it can range from {exact.low} to {exact.high}, and is later read as the true value",
                        "convert the operands to a wider signed or floating dtype first",
                    ),
                )
        if not wrapped.isdisjoint(step.inputs):
            wrapped.update(step.outputs)


def _lost_shifts(program: Program) -> Iterator[Fault]:
    for step in program.named("shift_left"):
        bits, value = scalar(program, step.inputs[1]), step.output
        is_lost = bits is not None and bits >= 8 * value.dtype.itemsize and value.dtype.itemsize < 4
        if is_lost and value.is_data and step.call.names & {"_operator_lshift", "left_shift"}:
            message = f"shifting {program.show(value)} left by {bits} loses all of its bits"
            yield Fault(step, "wrap-around", message, ("the result is 0", "convert it to a wider dtype first"))


def _is_brightening(program: Program, step: Step) -> bool:
    """Whether a whole image of bytes is shifted by a fair amount, and returned."""
    image, shift = step.inputs[0], step.inputs[-1]
    if step.name not in ("add", "sub") or step.output.dtype != np.uint8 or not step.output.is_result:
        return False
    amount = scalar(program, shift)
    is_image = image.source is None and len(image.shape) > 1
    return is_image and amount is not None and amount >= _SMALL and amount not in _OFFSETS


def _is_under_abs(step: Step) -> bool:
    """Whether the user wrote `abs(a - b)`. JAX traces nothing for the `abs` of an unsigned value."""
    if step.name != "sub" or step.output.kind != "u" or not step.call.user_frames or _is_ordered(*step.inputs):
        return False
    before, _, after = step.call.source()
    return re.search(r"\babs(olute)?\($", before[-16:]) is not None and after.startswith(")")


def _can_wrap(value: Value) -> bool:
    return value.kind == "u" or (value.kind == "i" and value.dtype.itemsize < 4)


def _misreading(program: Program, step: Step, operands: list[Range | None], exact: Range) -> Step | None:
    """A later step that takes a result for the true value, where its wrapping is likely enough to report."""
    is_wide = step.output.dtype.itemsize >= 4
    if step.output.is_random or (is_wide and (step.name not in ("sub", "neg") or exact.low >= 0)):
        return None  # overflow at 32 bits is for hashes
    if (step.name == "sub" and _is_ordered(*step.inputs)) or (step.name == "add" and _is_bounded_sum(step)):
        return None
    needed = _evidence_needed(program, step, operands)
    uses = downstream(step.output, _stays_wrapped)
    return next((user for user, value in uses if _evidence(program, step, user, value) >= needed), None)


def _evidence_needed(program: Program, step: Step, operands: list[Range | None]) -> Evidence:
    """An argument's range is only its dtype's: bytes also hold masks, labels and digits, which stay small."""
    value, first, last = step.output, step.inputs[0], step.inputs[-1]
    constant = next((number for x in step.inputs if (number := scalar(program, x)) is not None), None)
    is_known = all(bounds != limits_of(x) for x, bounds in zip(step.inputs, operands, strict=True) if x.kind != "b")
    if value.dtype.itemsize >= 4 and step.name == "neg":
        return Evidence.ORDERED if any(user.name in ("sort", "top_k") for user in value.users) else Evidence.CLIPPED
    if value.dtype.itemsize >= 4:
        is_likely = constant is None and (_is_pairwise(step) or (is_known and not _share_an_origin(first, last)))
        return Evidence.ORDERED if is_likely else Evidence.CLIPPED
    if is_known:
        return Evidence.ORDERED
    if constant is not None:
        if step.name == "sub" and value.kind == "u" and (first.made_by("mul") or last.made_by("mul")):
            return Evidence.FLOATED  # labels into signs, as in `2 * y - 1`
        if min(abs(constant), abs(limits_of(value).high + 1 - constant)) < _SMALL and step.name != "mul":
            return Evidence.CLIPPED
        if step.name == "mul":
            return Evidence.DIVIDED if abs(constant) >= _SMALL else Evidence.CLIPPED
        return Evidence.FLOATED
    if step.name == "mul" and first is not last:
        return Evidence.CLIPPED
    if step.name not in ("add", "sub", "neg") or (value.kind == "u" and step.name != "add"):
        return Evidence.ORDERED
    if step.name == "neg":
        return Evidence.CLIPPED
    has_zero_point = step.name == "sub" and first.shape != last.shape
    return Evidence.DIVIDED if value.dtype == np.int8 and not has_zero_point else Evidence.FLOATED


def _evidence(program: Program, origin: Step, step: Step, value: Value) -> Evidence:
    """How strongly a use of a result says that its author did not expect it to wrap."""
    if _expects_no_wrap(program, origin, step, value) or _indexes_beyond(program, origin, value):
        return Evidence.CLIPPED
    if step.name == "div" and step.inputs[0] is value:
        return Evidence.DIVIDED
    if step.name == "convert_element_type" and not _is_guarded(step.output):
        if step.output.kind == "f":
            is_scaled = any(user.name == "div" and user.inputs[1].is_data for user in step.output.users)
            return Evidence.DIVIDED if is_scaled else Evidence.FLOATED
        is_wider = step.output.kind in ("i", "u") and step.output.dtype.itemsize > value.dtype.itemsize
        return Evidence.ORDERED if is_wider and not _is_hashed(step.output) else Evidence.NONE
    if step.name in ORDERINGS:
        return Evidence.NONE if step.other(value) in origin.inputs else Evidence.ORDERED  # a test for a carry
    is_ranked = step.name in ("max", "min", "reduce_max", "reduce_min", "argmax", "argmin", "top_k", "sort")
    return Evidence.ORDERED if is_ranked else Evidence.NONE


def _indexes_beyond(program: Program, origin: Step, value: Value) -> bool:
    """Whether a product goes on to index an axis that is longer than its dtype can count, as a pair of labels does."""
    if origin.name != "mul" or value.dtype.itemsize >= 4:
        return False
    is_open = any((stride := scalar(program, x)) and program.is_dimension(int(stride)) for x in origin.inputs)
    for user, index in downstream(value, lambda user, _: user.name in ("max", "select_n") or is_form(user), limit=12):
        if user.name.startswith(("gather", "scatter")) and user.inputs[1] is index:
            return is_open or user.inputs[0].shape[0] > limits_of(value).high + 1
    return False


def _is_guarded(value: Value) -> bool:
    return bool(value.users) and all(user.name == "select_n" for user in value.users)


def _is_bounded_sum(step: Step) -> bool:
    """Whether each term is masked, or one is held to the room that the other leaves."""

    def is_masked(term: Value) -> bool:
        source = term.made_by("mul", "select_n")
        return source is not None and (source.name == "select_n" or all(x.is_data for x in source.inputs))

    first, second = step.inputs
    for term, room in ((first, second), (second, first)):
        if room.made_by("min") and term in upstream(room, lambda source: source.name in ("min", "sub")):
            return True
    return is_masked(first) and is_masked(second)


def _stays_wrapped(step: Step, value: Value) -> bool:
    if step.name == "select_n":
        return False  # a guard
    is_kept = step.name in MOVES or step.name in _NOUNS or step.name in COPIES or step.name in ("abs", "pad", "join")
    return is_kept and step.output.dtype == value.dtype


def _expects_no_wrap(program: Program, origin: Step, step: Step, value: Value) -> bool:
    """Whether a step clips or tests at the very edge of the dtype, which does nothing once the value has wrapped."""
    if step.name not in ("max", "min", "clamp", "lt", "gt", "ge", "le"):
        return False
    limits = limits_of(value)
    bounds = {scalar(program, x) for x in step.inputs if x is not value}
    at_top = limits.high in bounds and step.name in ("min", "clamp", "gt", "le") and origin.name != "sub"
    at_bottom = limits.low in bounds and step.name in ("max", "clamp", "lt", "ge")
    if at_bottom and origin.name not in ("sub", "neg") and value.kind == "u":
        # `clip` applies its lower bound first.
        return any(_expects_no_wrap(program, origin, user, step.output) for user in step.output.users)
    return at_top or at_bottom


def _is_hashed(value: Value) -> bool:
    """Whether only the bits of a widened value go on to matter."""
    uses = downstream(value, lambda step, _: step.name in MOVES or step.name in ("add", "mul", "reduce_sum"))
    return any(
        step.name in ("and", "xor", "rem", "shift_left")
        or (step.name == "convert_element_type" and step.output.dtype.itemsize == 1)
        for step, _ in uses
    )


def _is_ordered(larger: Value, smaller: Value) -> bool:
    """Whether one value is at least the other by construction, as in `x - x.min()` or `x - x % 8`."""
    raising = ("max", "reduce_max", "reduce_window_max", "cummax", "cumsum", "or", *VIEWS)
    lowering = ("min", "reduce_min", "reduce_window_min", "cummin", "rem", "and", "div", "shift_right_logical", *VIEWS)

    def lowers(step: Step) -> bool:
        rounds_down = step.name == "mul" and any(x.made_by("div", "shift_right_logical") for x in step.inputs)
        return step.name in lowering or rounds_down or (step.name == "select_n" and "remainder" in step.call.names)

    above = upstream(larger, lambda step: step.name in raising)
    if set(above).isdisjoint(upstream(smaller, lowers)):
        return _share_an_origin(larger, smaller, "sort", "cumsum", "cummax")
    return unviewed(larger) is not unviewed(smaller)


def _share_an_origin(first: Value, second: Value, *makers: str) -> bool:
    """Whether both are parts of one array, made by one of `makers` if any are given."""
    parts = [set(upstream(x, lambda step: step.name in MOVES or step.name == "gather")) for x in (first, second)]
    return any(not makers or x.made_by(*makers) for x in parts[0] & parts[1])


def _is_pairwise(step: Step) -> bool:
    return step.name == "sub" and all(x.shape and x.shape != step.output.shape for x in step.inputs)


def _is_jax_internal(step: Step, use: Step) -> bool:
    """Whether one library call both wraps and reads the value, as floor division does, so that it knows."""
    return step.call.is_same(use.call) and step.name != "dot_general"
