"""The order of the factors inside each axis that was made by merging or copying others."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from dsl._checker.analyses.axes import origins
from dsl._checker.ir.program import Program, Step, Value


class Layout(NamedTuple):
    factors: tuple[int, ...]
    """Slowest first, as in a shape."""
    step: Step
    """The step that merged them."""

    @property
    def is_tentative(self) -> bool:
        """Equal parts laid end to end are often just more features, in no order that matters."""
        return self.step.name == "concatenate" and len(set(self.step.inputs)) > 1


Layouts = dict[Value, list[Layout | None]]


def cuts(sizes: Iterable[int]) -> set[int]:
    """The running products: where a row-major array is cut into these sizes."""
    return {1, *accumulate(sizes, mul)}


def is_chain(products: set[int]) -> bool:
    """Whether these cuts can all be made at once, which is when each divides the next."""
    return all(larger % smaller == 0 for smaller, larger in pairwise(sorted(products)))


def regroups(factors: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether each size is a product of whole factors, in whatever order."""
    left = Counter(factors)
    for size in sorted(sizes):
        for factor in sorted(left.elements(), reverse=True):
            if size % factor == 0:
                size //= factor
                left[factor] -= 1
        if size != 1:
            return False
    return True


def factors_of(value: Value, layouts: Layouts, *, tentative: bool = False) -> list[int]:
    """A value's shape, with each merged axis spelled out."""
    factors: list[int] = []
    for size, layout in zip(value.shape, layouts.get(value) or [None] * len(value.shape), strict=True):
        factors += layout.factors if layout and (tentative or not layout.is_tentative) else (size,)
    return [factor for factor in factors if factor != 1]


def trace_layouts(program: Program) -> Layouts:
    """The layouts of every value that has a merged axis."""
    layouts: Layouts = {}
    for step in program.steps:
        if step.name not in ("reshape", "tile", "concatenate") and layouts.keys().isdisjoint(step.inputs):
            continue
        for value in step.outputs:
            if 0 in value.shape or (value.is_random and not value.is_data):
                continue
            found = [
                next((layout for x, axis in axes if x in layouts and (layout := layouts[x][axis])), None)
                for axes in origins(value)
            ]
            for axis, factors in _merges(step, layouts).items():
                if found[axis] is None and len(factors) > 1:
                    found[axis] = Layout(factors, step)
            if any(found):
                layouts[value] = found
    return layouts


def _merges(step: Step, layouts: Layouts) -> dict[int, tuple[int, ...]]:
    """The factors of the axes that a step makes."""
    operand = step.inputs[0]

    def copied(count: int, axis: int) -> tuple[int, ...]:
        inner = layouts[operand][axis] if operand in layouts else None
        is_known = inner is not None and not inner.is_tentative and len(set(step.inputs)) == 1
        factors = inner.factors if inner and is_known else (operand.shape[axis],)
        return tuple(factor for factor in (count, *factors) if factor != 1)

    if step.name == "tile":
        return {axis: copied(count, axis) for axis, count in enumerate(step.params["reps"]) if count > 1}
    if step.name == "concatenate" and len({x.shape for x in step.inputs}) == 1:
        return {step.params["dimension"]: copied(len(step.inputs), step.params["dimension"])}
    if step.name != "reshape" or is_uniform(operand):
        return {}
    shape = step.output.shape
    order = step.params.get("dimensions")
    products = cuts([operand.shape[axis] for axis in order] if order else factors_of(operand, layouts)) | cuts(shape)
    if not is_chain(products):
        return {}
    ordered, merges = sorted(products), {}
    for axis, size in enumerate(shape):
        start = math.prod(shape[:axis])
        merges[axis] = tuple(b // a for a, b in pairwise(ordered) if start <= a < start * size)
    return merges


def is_uniform(value: Value) -> bool:
    """Whether a value is one number repeated, so that order means nothing."""
    source = value.made_by("broadcast_in_dim")
    return source is not None and math.prod(source.inputs[0].shape) == 1
