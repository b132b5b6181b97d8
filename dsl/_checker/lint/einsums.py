"""`einsum-index`: an index that is summed out of one operand, where it should have paired two."""

from collections.abc import Iterator

from dsl._checker.analyses.axes import is_form
from dsl._checker.ir.program import Program, Step, Value, downstream
from dsl._checker.lint.finding import Fault


def einsum_index(program: Program) -> Iterator[Fault]:
    # JAX sums such an index before the product, and takes a diagonal as a masked sum.
    for total in program.named("reduce_sum"):
        uses = downstream(total.output, lambda step, _: is_form(step) or step.name == "reduce_sum", limit=8)
        product, summed = next(((step, x) for step, x in uses if step.name == "dot_general"), (None, None))
        if product is None or summed is None or not _is_inside(total, product) or program.is_foreign(total):
            continue
        own, other = _operand(total.inputs[0], product), _operand(product.other(summed), product)
        sizes = [total.inputs[0].shape[axis] for axis in total.params["axes"]]
        size = next((size for size in sizes if size > 1 and size in other.shape), None)
        if size is None:
            continue
        name = program.name_size(size)
        if total.inputs[0].made_by("select_n") and own is not total.inputs[0]:
            message = f"a repeated index keeps only the diagonal of {program.show(own)}"
            repair = f"give the two `{name}` axes different letters, or call `diagonal` first if you mean it"
        elif not (
            (_is_normalised(own) and total.params["axes"] == (len(own.shape) - 1,))
            or product.other(summed).shape.count(size) < other.shape.count(size)
        ):
            continue  # a marginal of a square, whose other axis is paired
        else:
            message = f"`{name}` is summed out of {program.show(own)} alone, though {program.show(other)} has it too"
            repair = "use one letter for both axes, or call `sum` first if you mean it"
        yield Fault(total, "einsum-index", message, ("the two operands are not contracted along it", repair))


def _is_normalised(value: Value) -> bool:
    """Whether a value is the result of a softmax, whose sum is just 1."""
    quotient = value.made_by("div")
    return quotient is not None and quotient.inputs[0].made_by("exp") is not None


def _is_inside(step: Step, product: Step) -> bool:
    return step.call.is_same(product.call) and not step.call.names.isdisjoint({"einsum", "_einsum"})


def _operand(value: Value, product: Step) -> Value:
    """An operand as it was passed to the einsum."""
    while (step := value.source) is not None and step.name != "dot_general" and step.inputs:
        if not _is_inside(step, product):
            break
        value = step.inputs[-1]
    return value
