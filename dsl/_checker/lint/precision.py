"""`constant-range` and `narrow-count`: values that their dtype cannot hold."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from dsl._checker.analyses.axes import ORDERINGS, VIEWS, count_of, is_form
from dsl._checker.analyses.constants import scalar, unviewed
from dsl._checker.ir.program import Program, Step, Value, downstream
from dsl._checker.lint.finding import Fault
from dsl._checker.lint.masks import mask_origin
from typeclasses._elements import dtype_name

_LARGEST_MARGIN = 0.01


def constant_range(program: Program) -> Iterator[Fault]:
    for step in program.named("convert_element_type"):
        target = step.output
        if _is_narrow_integer(target) or target.dtype == np.float16:
            written = scalar(program, step.inputs[0])
            if written is not None and _changes(written, target) and not _is_bit_pattern(target):
                yield _does_not_fit(step, written, target)
    for step in program.named("add", "sub", "mul", "div", "rem", "max", "eq", "ne", *ORDERINGS):
        operand = step.inputs[1]
        if not (_is_narrow_integer(operand) or operand.dtype == np.float16):
            continue
        # JAX casts a Python scalar before it traces the operator, so only the bytecode has the number as typed.
        held = scalar(program, operand)
        written = step.call.right_literal() if held is not None and step.call.user_frames else None
        if isinstance(written, int | float) and _changes(written, operand) and held == _cast(written, operand):
            # Adding a negative number to an unsigned one wraps twice, to the right result.
            if operand.kind == "f" or written > 0 or step.name not in ("add", "sub", "mul"):
                yield _does_not_fit(step, written, operand)
        elif operand.kind == "f":
            yield from _lost_guard(program, step)
    yield from _infinite_scales(program)
    yield from _lost_margins(program)


def _is_narrow_integer(value: Value) -> bool:
    return value.kind in ("i", "u") and value.dtype.itemsize < 4


def _cast(number: float, like: Value) -> float:
    with np.errstate(all="ignore"):
        return float(np.asarray(number).astype(like.dtype))


def _changes(number: float, like: Value) -> bool:
    """Whether a dtype turns a number into a very different one, rather than rounding it."""
    if not abs(number) < (math.inf if like.kind == "f" else 2**63):
        return False
    held = _cast(number, like)
    return math.isinf(held) or (held == 0 and number != 0) if like.kind == "f" else abs(held - number) >= 1


def _is_bit_pattern(target: Value) -> bool:
    """Whether a constant is a bit pattern, as in `x & ~7`."""
    uses = downstream(target, lambda step, _: step.name in VIEWS)
    return any(step.name in ("and", "or", "xor") for step, _ in uses)


def _does_not_fit(step: Step, written: float, like: Value) -> Fault:
    name, held = dtype_name(like.dtype), _cast(written, like)
    if like.kind != "f":
        repair = "convert the array to a wider dtype first"
    elif held == 0:
        repair = "compute in f32, or use a constant of at least `jnp.finfo(dtype).tiny`"
    else:
        repair = "use `jnp.finfo(dtype).min` or `.max`, or write `inf` if you mean it"
    return Fault(step, "constant-range", f"{written:g} does not fit {name}, and becomes {held:g}", (repair,))


def _lost_guard(program: Program, step: Step) -> Iterator[Fault]:
    """A named constant's value before the cast is gone, but only a lost one explains adding 0 to a divisor."""
    guard = step.inputs[1]
    is_zero = step.name == "add" and unviewed(guard).source is None and scalar(program, guard) == 0
    if is_zero and _needs_non_zero(step.output):
        notes = ("f16 holds nothing below 6e-08", "compute in f32, or use at least `jnp.finfo(dtype).tiny`")
        yield Fault(step, "constant-range", "the constant that guards against zero is itself 0 in f16", notes)


def _infinite_scales(program: Program) -> Iterator[Fault]:
    for step in program.named("mul"):
        for constant, operand in (step.inputs, step.inputs[::-1]):
            held = scalar(program, constant) if constant.kind == "f" else None
            if held is not None and math.isinf(held) and mask_origin(program, operand) and _is_added(step.output):
                message = f"a mask is scaled by a constant that is {held} in {dtype_name(constant.dtype)}"
                notes = ("0 times infinity is NaN", "select with `where(mask, x, jnp.finfo(dtype).min)`")
                yield Fault(step, "constant-range", message, notes)


def _is_added(value: Value) -> bool:
    """Whether a value is used as it is, with nothing to replace its NaNs."""
    uses = downstream(value, lambda step, _: is_form(step))
    return value.is_result or any(step.name in ("add", "sub") for step, _ in uses)


def _lost_margins(program: Program) -> Iterator[Fault]:
    """`clip(p, eps, 1 - eps)` where `1 - eps` rounds to 1, followed by `log(1 - p)`."""
    for step in program.named("min"):
        top = next((x for x in step.inputs if x.kind == "f" and scalar(program, x) == 1), None)
        floor = step.other(top).made_by("max") if top else None
        if floor is None or not any(0 < (scalar(program, x) or 0) < _LARGEST_MARGIN for x in floor.inputs):
            continue
        if any(_needs_less_than_one(program, user) for user in step.output.users):
            yield Fault(
                step,
                "constant-range",
                f"the upper bound of this clip is exactly 1 in {dtype_name(step.output.dtype)}",
                ("so `1 - p` can still be 0", "keep a margin of at least `jnp.finfo(dtype).eps`, or use logits"),
            )


def _needs_less_than_one(program: Program, step: Step) -> bool:
    if step.name == "neg":
        return any(user.name == "log1p" for user in step.output.users)
    return step.name == "sub" and scalar(program, step.inputs[0]) == 1 and _needs_non_zero(step.output)


def _needs_non_zero(value: Value) -> bool:
    uses = downstream(value, lambda step, _: step.name in VIEWS or step.name == "sqrt")
    return any(step.name in ("rsqrt", "log") or (step.name == "div" and step.inputs[1] is x) for step, x in uses)


def narrow_count(program: Program) -> Iterator[Fault]:
    for step in program.named("iota", "cumsum", "convert_element_type"):
        limit = _exact_up_to(step.output)
        size = _counted(program, step) if limit is not None else None
        if limit is None or size is None or not (size > limit + 1 or program.is_dimension(size)):
            continue
        if program.is_foreign(step) or _is_ramp(step.output):
            continue
        yield Fault(
            step,
            "narrow-count",
            f"positions along `{program.name_size(size)}` are counted in {dtype_name(step.output.dtype)}, "
            f"which is exact only up to {limit}",
            ("beyond that, different positions get the same value", "count in i32 or f32, and convert the result"),
        )


def narrow_angle(program: Program) -> Iterator[Fault]:
    """Positions or time steps that are passed as integers, and rounded on their way into a sine or an index."""
    for step in program.named("convert_element_type"):
        whole, rounded = step.inputs[0], step.output
        limit = _exact_up_to(rounded)
        if limit is None or rounded.kind != "f" or whole.kind not in ("i", "u") or whole.dtype.itemsize < 2:
            continue
        if unviewed(whole).source is not None or not whole.is_data:
            continue
        uses = downstream(rounded, lambda user, _: is_form(user) or user.name in ("mul", "div", "dot_general"))
        is_angle = any(user.name in ("sin", "cos") for user, _ in uses)
        is_restored = any(is_form(x) and x.output.kind == "i" for x, _ in downstream(rounded, lambda x, _: is_form(x)))
        if (is_angle or is_restored) and not program.is_foreign(step):
            yield Fault(
                step,
                "narrow-count",
                f"{program.show(whole)} is converted to {dtype_name(rounded.dtype)}, which is exact only up to {limit}",
                ("beyond that, different integers get the same value", "compute in i32 or f32, and convert the result"),
            )


def _exact_up_to(value: Value) -> int | None:
    if value.kind == "f" and value.dtype.itemsize <= 2:
        return int(2 ** (jnp.finfo(value.dtype).nmant + 1))
    return int(jnp.iinfo(value.dtype).max) if value.kind in ("i", "u") and value.dtype.itemsize == 1 else None


def _counted(program: Program, step: Step) -> int | None:
    """The size of the axis whose positions a step's result holds."""
    if step.name == "cumsum":
        return step.output.shape[step.params["axis"]] if mask_origin(program, step.inputs[0]) else None
    if step.output.is_data or not step.output.shape:
        return None
    iota = step if step.name == "iota" else count_of(step.inputs[0])
    return iota.output.shape[iota.params["dimension"]] if iota and "arange" in iota.call.names else None


def _is_ramp(count: Value) -> bool:
    """Whether a count is only scaled, as for frequencies and grids, where rounding is an ordinary relative error."""
    uses = downstream(count, lambda step, _: step.name in VIEWS or step.name in ("neg", "add", "sub"))
    return (
        all(
            step.name in VIEWS
            or step.name in ("neg", "add", "sub")
            or (step.name in ("mul", "div", "pow") and math.prod(step.other(value).shape) == 1)
            for step, value in uses
        )
        and any(not user.output.is_result for user in count.users)
        and count.kind == "f"
    )
