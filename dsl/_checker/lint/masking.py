"""`additive-mask` and `mask-axis`: a mask in front of a softmax that masks nothing out."""

from collections.abc import Iterator

from dsl._checker.analyses.axes import COPIES, ELEMENTWISE, VIEWS, is_form, varying_axes
from dsl._checker.analyses.constants import scalar, unviewed
from dsl._checker.ir.program import Program, Step, Value, downstream, upstream
from dsl._checker.lint.finding import Fault
from dsl._checker.lint.masks import mask_origin
from dsl._checker.lint.softmax import HUGE, Softmax, softmaxes

_MASKING = ("add", "sub", "mul", "div", "select_n")


def idle_masks(program: Program) -> Iterator[Fault]:
    for softmax in softmaxes(program):
        yield from _additive_mask(program, softmax)
        yield from _mask_axis(program, softmax)
    yield from _bias_as_condition(program)


def _additive_mask(program: Program, softmax: Softmax) -> Iterator[Fault]:
    def rescales(step: Step) -> bool:
        is_scaled = step.name in ("mul", "div") and any(scalar(program, x) is not None for x in step.inputs)
        return is_form(step) or (is_scaled and not any(mask_origin(program, x) for x in step.inputs))

    # A product that is only one term of the scores is a bias, or has the real mask added to it.
    terms = upstream(softmax.scores, lambda step: rescales(step) or step.name in ("add", "sub"))
    sums = [term.made_by("add", "sub") for term in terms]
    for step in filter(None, sums + [whole.made_by("mul") for whole in upstream(softmax.scores, rescales)]):
        for mask, scores in (step.inputs, step.inputs[::-1]):
            origin = mask_origin(program, mask) if scores.is_data and scores.shape else None
            if origin is None and step.name == "add" and scores.is_data and scores.shape:
                origin = _integer_argument(mask)
            if origin is None or mask_origin(program, scores) or _is_not_for_masking(origin, scores):
                continue
            if step.name == "mul" and _is_used_elsewhere(origin, step):
                continue
            verb = "multiplied into" if step.name == "mul" else "added to" if step.name == "add" else "taken from"
            effect = "a score of 0 still gets weight" if step.name == "mul" else "a score that moves by 1 keeps weight"
            yield Fault(
                step,
                "additive-mask",
                f"a mask of 0 and 1 is {verb} the scores of a softmax",
                (f"{effect}, so nothing is masked out", "select with `where(mask, scores, -inf)`"),
            )


def _integer_argument(value: Value) -> Value | None:
    """The integers, just as they were passed, that JAX promoted to make a value. Tokenizers give masks that way."""
    forms = upstream(value, is_form)
    argument = forms[-1]
    if argument.source is None and argument.is_data and argument.shape and argument.kind in ("i", "u"):
        return argument
    return None


def _is_not_for_masking(origin: Value, scores: Value) -> bool:
    """Whether a 0/1 array is dropout, a one-hot margin, or a test of the scores themselves."""
    if origin.is_random:
        return True
    test = origin.source
    if test is None:
        return False
    compared = [form for x in test.inputs for form in upstream(x, lambda step: is_form(step) or step.name == "add")]
    return unviewed(scores) in compared or (test.name == "eq" and any(x.made_by("iota") for x in compared))


def _is_used_elsewhere(origin: Value, product: Step) -> bool:
    """Whether the mask is also used by another line, which may do the real masking."""

    def is_mask(step: Step, _: Value) -> bool:
        return is_form(step) or (step.name in ELEMENTWISE and step.output.kind == "b")

    def leads_to_product(step: Step) -> bool:
        return any(step.output in upstream(x, lambda source: True, limit=12) for x in product.inputs)

    uses = (step for step, value in downstream(origin, is_mask) if not is_mask(step, value))
    return any(not step.call.is_same(product.call) and not leads_to_product(step) for step in uses)


def _mask_axis(program: Program, softmax: Softmax) -> Iterator[Fault]:
    """A padding mask that lies along the queries, where the keys have the same size and no mask of their own."""
    scores, axis = softmax.scores, softmax.axis
    size = scores.shape[axis]
    if size == 1 or scores.shape.count(size) < 2:
        return

    def is_term(step: Step) -> bool:
        return step.output.shape == scores.shape and (step.name in COPIES or step.name in _MASKING)

    masks = []
    for step in filter(None, (term.made_by(*_MASKING) for term in upstream(scores, is_term))):
        if step.output.shape == scores.shape:
            masks += [(step, varying_axes(mask)) for mask in _pushed_down_by(program, step)]
            if step.name in ("add", "sub") and all(x.is_data and axis in varying_axes(x) for x in step.inputs):
                return  # a bias may hold the keys' mask
    if masks and all(axis not in axes for _, axes in masks):
        step, axes = masks[0]
        if others := [other for other in sorted(axes) if scores.shape[other] == size]:
            yield Fault(
                step,
                "mask-axis",
                f"the mask lies along axis {others[-1]} of {program.show(scores)}, "
                f"but the softmax runs along axis {axis}",
                (
                    "it lowers whole rows alike, so no key is masked out",
                    "put the mask's own axis where the keys are, as in `mask[:, None, :]`",
                ),
            )


def _pushed_down_by(program: Program, step: Step) -> list[Value]:
    """The operands with which a step sends some scores far down."""

    def has_huge_operand(step: Step) -> bool:
        return any(abs(scalar(program, x) or 0) >= HUGE for x in step.inputs)

    def is_bias(value: Value) -> bool:
        maker = upstream(value, is_form)[-1].made_by("mul", "select_n")
        return maker is not None and has_huge_operand(maker) and sum(x.is_data for x in maker.inputs) <= 1

    if step.name == "select_n":
        return step.inputs[:1] if has_huge_operand(step) else []
    return list(filter(is_bias, step.inputs)) if step.name in ("add", "sub") else []


def _bias_as_condition(program: Program) -> Iterator[Fault]:
    """An additive mask, which is 0 where a position is kept, taken as the condition that keeps it."""
    for step in program.named("ne", "convert_element_type"):
        bias = step.inputs[0]
        if step.output.kind != "b" or bias.kind != "f":
            continue
        maker = upstream(bias, is_form)[-1].made_by("select_n", "mul")
        is_bias = maker is not None and any((scalar(program, x) or 0) <= -HUGE for x in maker.inputs)
        if is_bias and _drops_where_false(program, step.output) and step.call.jax_function == "where":
            yield Fault(
                step,
                "additive-mask",
                f"an additive mask, {program.show(bias)}, is used as a condition",
                ("it is 0, and so false, just where a position should be kept", "add it to the scores"),
            )


def _drops_where_false(program: Program, condition: Value) -> bool:
    uses = downstream(condition, lambda step, _: step.name in VIEWS)
    return any(step.name == "select_n" and (scalar(program, step.inputs[1]) or 0) <= -HUGE for step, _ in uses)
