"""`softmax-axis`: a softmax that normalises the wrong axis."""

from collections.abc import Iterator
from typing import NamedTuple

from dsl._checker.analyses.axes import (
    COPIES,
    ELEMENTWISE,
    MOVES,
    Axis,
    contractions,
    is_form,
    origins,
    varying_axes,
)
from dsl._checker.analyses.constants import scalar, unviewed
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault

HUGE = 1e4
"""A score that is this far down gets no weight."""

_MAX_SEARCH = 32
_BATCH_NAMES = ("b", "bs", "bsz", "batch", "batch_size")


class Softmax(NamedTuple):
    scores: Value
    axis: int
    exp: Step
    weights: Value | None
    """None for a `log_softmax` or a `logsumexp`."""


def softmax_axis(program: Program) -> Iterator[Fault]:
    for softmax in softmaxes(program):
        yield from _softmax_axis(program, softmax)


def softmaxes(program: Program) -> Iterator[Softmax]:
    """Each exponential that is summed along one axis, and divided by that sum or passed to a logarithm."""
    for exp in program.named("exp"):
        uses = downstream(exp.output, lambda step, _: step.name in COPIES or step.name == "select_n")
        total = next((step for step, _ in uses if step.name == "reduce_sum" and len(step.params["axes"]) == 1), None)
        if total is None:
            continue
        after = downstream(total.output, lambda step, _: is_form(step) or step.name in ("select_n", "abs"))
        end = next((step for step, _ in after if step.name == "log" or _divides(step, exp.output)), None)
        if end is None:
            continue
        scores = exp.inputs[0]
        if shift := scores.made_by("sub"):
            parts = upstream(shift.inputs[1], lambda step: is_form(step) or step.name in ("max", "select_n"))
            if any(part.made_by("reduce_max") for part in parts):
                scores = shift.inputs[0]
        yield Softmax(scores, total.params["axes"][0], exp, end.output if end.name == "div" else None)


def _divides(step: Step, numerator: Value) -> bool:
    return step.name == "div" and numerator in upstream(step.inputs[0], lambda source: source.name in COPIES)


def _softmax_axis(program: Program, softmax: Softmax) -> Iterator[Fault]:
    scores, axis = softmax.scores, softmax.axis
    if scores.shape[axis] == 1:
        if max(scores.shape) > 1 and _is_declared_unit(scores, axis):
            message = f"the softmax of {program.show(scores)} runs along axis {axis}, which has size 1"
            notes = ("every weight is 1, whatever the scores", "name the axis to normalise, or use a sigmoid")
            yield Fault(softmax.exp, "softmax-axis", message, notes)
        return
    if softmax.weights is None:
        yield from _labels_across(program, softmax)
        return
    if softmax.weights.is_result:
        return
    yield from _pooled_across_batch(program, softmax, softmax.weights)
    wrong = []
    for product, weights, normalised in _uses(softmax.weights, axis):
        if product.name != "dot_general":
            continue
        summed = [at for pair in contractions(product) for x, at in pair if x is weights]
        if normalised in summed:
            return
        if len(summed) == 1 and _is_attention(program, softmax, product, weights, normalised, summed[0]):
            wrong.append((weights, normalised, summed[0]))
    for weights, normalised, summed_axis in wrong[:1]:
        yield Fault(
            softmax.exp,
            "softmax-axis",
            f"the weights {program.show(weights)} sum to 1 along axis {normalised}, "
            f"but mix the values along axis {summed_axis}",
            ("the result is not a weighted average", "take the softmax along the axis of the keys"),
        )


def _is_declared_unit(value: Value, axis: int) -> bool:
    """Whether an axis of size 1 is an argument's, rather than the first step of a sequence that grows."""
    queue: list[Axis] = [(value, axis)]
    for value, axis in queue:
        if value.source is None:
            return value.is_data and axis == len(value.shape) - 1
        if len(queue) < _MAX_SEARCH:
            queue += origins(value)[axis]
    return False


def _labels_across(program: Program, softmax: Softmax) -> Iterator[Fault]:
    """A log-softmax that runs along the examples, while each example's label picks a class on another axis."""
    shifted = softmax.exp.inputs[0]
    for logs in (user.output for user in shifted.users if user.name == "sub" and user.inputs[0] is shifted):
        uses = _uses(logs, softmax.axis)
        picks = [(axis, x, at) for step, x, at in uses if (axis := _class_axis(step, x)) is not None]
        if picks and all(x.shape[axis] != x.shape[at] for axis, x, at in picks):
            axis, value, at = picks[0]
            yield Fault(
                softmax.exp,
                "softmax-axis",
                f"the log-softmax of {program.show(value)} runs along axis {at}, but labels pick along axis {axis}",
                ("the examples compete with each other, not the classes", "take it along the axis of the classes"),
            )


def _class_axis(step: Step, logs: Value) -> int | None:
    """The axis along which a step picks one element for each example, by labels that are data."""
    if step.name == "gather" and step.inputs[0] is logs:
        numbers, indices = step.params["dimension_numbers"], step.inputs[1]
        columns = joined.inputs if (joined := indices.made_by("concatenate")) else [indices]
        picked = [axis for axis, x in zip(numbers.start_index_map, columns, strict=False) if x.is_data]
        return picked[0] if len(picked) == 1 and not numbers.offset_dims else None
    if step.name == "mul" and (test := upstream(step.other(logs), lambda x: x.name in COPIES)[-1].made_by("eq")):
        counts = [x for x in test.inputs if not x.is_data and unviewed(x).made_by("iota")]
        axes = varying_axes(counts[0]) if len(counts) == 1 and test.output.shape == logs.shape else set()
        return axes.pop() if len(axes) == 1 else None
    return None


def _pooled_across_batch(program: Program, softmax: Softmax, weights: Value) -> Iterator[Fault]:
    """Weights that sum to 1 across the batch, and pool something else.

    Capsules and clusters are normalised one way and summed another on purpose, so only the name tells.
    """
    name = program.name_size(weights.shape[softmax.axis])
    if name.lower() not in _BATCH_NAMES:
        return
    summed = []
    for step, value, at in _uses(weights, softmax.axis):
        if step.name == "dot_general":
            summed.append(at in [axis for pair in contractions(step) for x, axis in pair if x is value])
        elif step.name == "mul" and step.other(value).is_data:
            for total in (user for user in step.output.users if user.name == "reduce_sum"):
                summed.append(at in total.params["axes"] or any(x.name == "reduce_sum" for x in total.output.users))
    if summed and not any(summed) and sum(size > 1 for size in weights.shape) > 1:
        message = f"the weights {program.show(weights)} sum to 1 along `{name}`, but pool another axis"
        notes = ("each example's result depends on the others", "take the softmax along the axis that is pooled")
        yield Fault(softmax.exp, "softmax-axis", message, notes)


def _uses(weights: Value, axis: int) -> Iterator[tuple[Step, Value, int]]:
    """The steps that take the weights, with the weights as they arrive and their normalised axis."""
    axes = {weights: axis}

    def follow(step: Step, value: Value) -> bool:
        other = step.other(value)
        is_scaled = step.name in ("mul", "div") and (not other.shape or (other.is_random and not other.is_data))
        if not (is_form(step) or step.name in ("select_n", "neg") or is_scaled):
            return False
        found = [at for at, sources in enumerate(origins(step.output)) if (value, axes[value]) in sources]
        if found:
            axes[step.output] = found[0]
        return bool(found)

    for step, value in downstream(weights, follow):
        yield step, value, axes[value]


def _is_attention(
    program: Program, softmax: Softmax, product: Step, weights: Value, normalised: int, summed: int
) -> bool:
    """Whether query-key scores weigh values, so that nothing else explains the choice of axis.

    A softmax across slots or clusters has another size than the inputs, and a Markov chain's matrix meets a
    distribution's last axis.
    """
    terms = upstream(softmax.scores, lambda step: step.name in ELEMENTWISE or step.name in MOVES)
    is_masked = any((scalar(program, term) or 0) <= -HUGE for term in terms)
    if not is_masked and not any(term.made_by("dot_general") and weights.shape[summed] in term.shape for term in terms):
        return False
    side = product.inputs.index(weights)
    contracted, batch = product.params["dimension_numbers"]
    values = product.inputs[1 - side]
    if len(values.shape) < len(batch[side]) + 2 or len(weights.shape) < len(batch[side]) + 2:
        return False
    if normalised in batch[side]:
        return True
    is_chain = not batch[side] and contracted[1 - side][0] == len(values.shape) - 1
    return weights.shape[normalised] == weights.shape[summed] and not is_chain
