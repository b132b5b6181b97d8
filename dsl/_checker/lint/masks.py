"""`integer-not` and `boolean-sum`: masks that are taken for numbers, and numbers taken for masks."""

from collections.abc import Iterator

from dsl._checker.analyses.axes import COPIES, MOVES, VIEWS, is_form
from dsl._checker.analyses.constants import scalar
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault

_MAX_SEARCH = 24
_CONVERT_FIRST = "convert the operands to integers first"


def mask_origin(program: Program, value: Value) -> Value | None:
    """The boolean array that a value spells as 0 and 1, or as 1 and 0."""
    for _ in range(_MAX_SEARCH):
        step = value.source
        if step is None:
            break
        is_move = step.name in MOVES and (len(step.inputs) == 1 or step.name == "dynamic_slice")
        if is_move or step.name in COPIES or (step.name == "not" and value.kind == "b"):
            if value.kind == "b" and step.inputs[0].kind != "b":
                break
            value = step.inputs[0]
        elif value.kind == "b":
            break
        elif step.name == "sub" and scalar(program, step.inputs[0]) == 1:
            value = step.inputs[1]
        elif step.name == "mul" and (ones := [x for x in step.inputs if scalar(program, x) == 1]):
            value = step.other(ones[0])
        elif step.name == "select_n" and {scalar(program, case) for case in step.inputs[1:]} == {0, 1}:
            value = step.inputs[0]
        else:
            break
    return value if value.kind == "b" and value.shape else None


def integer_not(program: Program) -> Iterator[Fault]:
    for step in program.named("not"):
        operand = step.inputs[0]
        if operand.kind == "b":
            continue
        is_mask = mask_origin(program, operand) is not None
        for user, value in downstream(step.output, lambda user, _: user.name in VIEWS):
            is_cast = user.name == "convert_element_type"
            as_truth = (is_cast and user.output.kind == "b") or (
                user.name == "ne" and scalar(program, user.other(value)) == 0
            )
            # Inverting an unsigned image is ordinary, and so is testing whether all of its bits are set.
            as_number = (is_cast and user.output.kind == "f") or user.name in ("mul", "reduce_sum")
            if (as_truth or as_number) and (is_mask or operand.kind == "i") and not program.is_foreign(step):
                if step.call.jax_function in ("", "invert", "bitwise_not", "bitwise_invert", "_operator_invert"):
                    yield Fault(
                        step,
                        "integer-not",
                        f"`~` flips every bit of {program.show(operand)}, and the result is used as a mask",
                        ("~0 and ~1 are both non-zero, so both count as true", "write `mask == 0`"),
                    )
                break


def boolean_sum(program: Program) -> Iterator[Fault]:
    for step in program.named("or", "dot_general", "ne"):
        if step.output.kind != "b" or step.inputs[0].kind != "b":
            continue
        uses = [(user, x) for user, x in downstream(step.output, lambda user, _: is_form(user)) if x.kind != "b"]
        is_counted = any(_expects_count(program, user, value) for user, value in uses)
        if step.name == "ne":
            if is_counted and "diff" in step.call.names:
                message = f"a difference of booleans stays {program.show(step.output)}, but is used as a number"
                yield Fault(step, "boolean-sum", message, ("False - True is True, not -1", _CONVERT_FIRST))
            continue
        if step.name == "or" and step.call.names.isdisjoint({"_operator_add", "_operator_radd"}):
            # `jnp.add` and `jnp.logical_or` leave the same frames, and a mask may well be scaled.
            is_counted = any(user.name != "div" and _expects_count(program, user, value) for user, value in uses)
        elif step.name == "dot_general":
            is_counted = is_counted or any(_is_shared_out(program, value) for _, value in uses)
        if is_counted:
            message = f"a sum of booleans stays {program.show(step.output)}, but is used as a count"
            yield Fault(step, "boolean-sum", message, ("True + True is True, not 2", _CONVERT_FIRST))


def _expects_count(program: Program, step: Step, value: Value) -> bool:
    """Whether a step makes sense only if the value can be other than 0 or 1."""
    if len(step.inputs) != 2 or step.inputs[0] is not value:
        return False
    bound = scalar(program, step.inputs[1])
    if bound is None:
        return False
    if step.name in ("eq", "ne", "lt", "ge") and (bound > 1 or bound < 0 or (bound == 0 and step.name == "lt")):
        return True
    return (step.name in ("gt", "le") and bound >= 1) or (step.name == "div" and bound > 1)


def _is_shared_out(program: Program, value: Value) -> bool:
    """Whether a value is divided by other counts, as an intersection is by a union, and not by its own sum."""

    def scales(step: Step, operand: Value) -> bool:
        return is_form(step) or (step.name == "mul" and scalar(program, step.other(operand)) is not None)

    for step, operand in downstream(value, scales, limit=8):
        if step.name == "div" and step.inputs[0] is operand:
            parts = upstream(step.inputs[1], lambda source: is_form(source) or source.name in ("add", "sub"))
            totals = [total.inputs[0] for part in parts if (total := part.made_by("reduce_sum"))]
            if any(mask_origin(program, total) not in (None, mask_origin(program, value)) for total in totals):
                return True
    return False
