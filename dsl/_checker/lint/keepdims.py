"""`missing-keepdims`: a statistic of each row that is applied to each column."""

from collections.abc import Iterator

from dsl._checker.analyses.axes import ELEMENTWISE, REDUCTIONS, VIEWS, repeats_a_size
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault

_ARITHMETIC = ("add", "sub", "mul", "div")


def missing_keepdims(program: Program) -> Iterator[Fault]:
    for step in program.named("sub", "div", "mul"):
        whole, summary = step.inputs[::-1] if step.name == "mul" and _is_promoted(step.inputs[0]) else step.inputs
        promotion = summary.made_by("broadcast_in_dim")
        if promotion is None or not repeats_a_size(whole):
            continue
        reduced = promotion.inputs[0]
        placed = tuple(promotion.params["broadcast_dimensions"])
        if not placed or placed[0] == 0 or (step.name == "mul" and not _is_reciprocal(reduced)):
            continue
        for value in upstream(reduced, lambda source: source.name in ELEMENTWISE, limit=24):
            reduction = value.made_by(*REDUCTIONS)
            if reduction is None or reduction.inputs[0].shape != whole.shape or value.shape != reduced.shape:
                continue
            kept = tuple(axis for axis in range(len(whole.shape)) if axis not in reduction.params["axes"])
            if kept != placed and _is_normalising(step, promotion, reduction):
                yield Fault(
                    step,
                    "missing-keepdims",
                    f"{program.show(whole)} is reduced along axis {reduction.params['axes'][0]}, "
                    "and the result is broadcast back along another axis of the same size",
                    ("each row gets another row's statistic", "pass `keepdims=True` to the reduction"),
                )
                break


def _is_promoted(value: Value) -> bool:
    return value.made_by("broadcast_in_dim") is not None


def _is_reciprocal(value: Value) -> bool:
    quotient, power = value.made_by("div"), value.made_by("integer_pow")
    return (quotient is not None and not quotient.inputs[0].shape) or (power is not None and power.params["y"] == -1)


def _is_normalising(step: Step, promotion: Step, reduction: Step) -> bool:
    """Whether an array meets its own statistic implicitly, and the statistic is not also placed on the right axis."""
    whole = step.other(promotion.output)
    if set(upstream(whole, _is_unary)).isdisjoint(upstream(reduction.inputs[0], _is_unary)):
        return False
    if not promotion.call.is_same(step.call) or reduction.call.is_same(step.call):
        return False
    shape = reduction.output.shape
    uses = downstream(reduction.output, lambda user, _: user.name in ELEMENTWISE and user.output.shape == shape)
    return all(user is promotion or user.name not in VIEWS or user.call.is_same(reduction.call) for user, _ in uses)


def misplaced_norms(program: Program) -> Iterator[Fault]:
    """A statistic of each row of `a` that meets `a @ b.T` along the axis of `b`."""
    for product in program.named("dot_general"):
        square = product.output
        if any(len(x.shape) != 2 for x in (square, *product.inputs)) or not repeats_a_size(square):
            continue
        left, right = ({x for x in upstream(side, _is_turned_or_unary) if x.shape} for side in product.inputs)
        if not left.isdisjoint(right):
            continue  # the product may be symmetric
        for step, value in downstream(square, lambda step, _: step.name in ELEMENTWISE, limit=8):
            promotion = step.other(value).made_by("broadcast_in_dim") if step.name in _ARITHMETIC else None
            if promotion is None or promotion.output.shape != (1, square.shape[1]):
                continue
            parts = upstream(promotion.inputs[0], lambda source: source.name in ELEMENTWISE, limit=16)
            totals = (total for part in parts if part.shape and (total := part.made_by("reduce_sum")))
            if any(_is_of(total, left) for total in totals) and promotion.call.is_same(step.call):
                yield Fault(
                    step,
                    "missing-keepdims",
                    f"a statistic of the rows of {program.show(square)} is broadcast along its columns",
                    ("each row gets another row's statistic", "pass `keepdims=True` to the reduction"),
                )


def _is_of(total: Step, forms: set[Value]) -> bool:
    """Whether a reduction sums a function of one matrix alone."""
    return not repeats_a_size(total.inputs[0]) and not forms.isdisjoint(upstream(total.inputs[0], _is_unary))


def _is_turned_or_unary(step: Step) -> bool:
    return step.name == "transpose" or _is_unary(step)


def _is_unary(step: Step) -> bool:
    return step.name in ELEMENTWISE and sum(bool(x.shape) for x in set(step.inputs)) == 1
