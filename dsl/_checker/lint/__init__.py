"""Warnings: rules that find code that runs but is very likely wrong, in a trace at concrete sizes."""

import contextlib
from collections.abc import Callable, Iterable

from jax.extend.core import ClosedJaxpr

from dsl._checker.ir import walk
from dsl._checker.ir.calls import line_of
from dsl._checker.ir.program import Program
from dsl._checker.ir.sizing import Sizing
from dsl._checker.lint import (
    broadcasts,
    einsums,
    indices,
    keepdims,
    masking,
    masks,
    precision,
    reshapes,
    softmax,
    truncation,
    wrapping,
)
from dsl._checker.lint.finding import Fault, Finding

__all__ = ["Finding", "find_warnings"]

Rule = Callable[[Program], Iterable[Fault]]

_AT_ANY_SIZES: tuple[Rule, ...] = (indices.index_range,)
_AT_GENERIC_SIZES: tuple[Rule, ...] = (
    broadcasts.outer_product,
    keepdims.missing_keepdims,
    keepdims.misplaced_norms,
    reshapes.element_order,
    softmax.softmax_axis,
    masking.idle_masks,
    einsums.einsum_index,
    indices.wrong_axis,
    indices.integer_mask,
    masks.integer_not,
    masks.boolean_sum,
    wrapping.wrap_around,
    precision.constant_range,
    precision.narrow_count,
    precision.narrow_angle,
    truncation.lossy_write,
    truncation.lossy_fill,
    truncation.lossy_cast,
    truncation.integer_division,
)

# A primitive that a newer JAX has changed may cost a warning, but never the verdict.
_TOLERATED: tuple[type[Exception], ...] = (Exception,)


def find_warnings(jaxpr: ClosedJaxpr, sizing: Sizing, home: str) -> list[Finding]:
    """The warnings for a trace at concrete sizes, at most one of a code for each line.

    `home` is the file of the checked function.
    """
    findings: dict[tuple[str, str, int | None], Finding] = {}
    with contextlib.suppress(*_TOLERATED):
        program = Program(walk.flatten(jaxpr), lambda size: sizing.space.show(sizing.expression(size)), home)
        for rule in _AT_ANY_SIZES + (_AT_GENERIC_SIZES if sizing.is_generic else ()):
            with contextlib.suppress(*_TOLERATED):
                for step, code, message, notes in rule(program):
                    site = step.call.site(home)
                    if site is not None and not step.frames.is_derivative():
                        place = (code, site.code.co_filename, line_of(site))
                        findings.setdefault(place, Finding(code, message, notes, site, sizing.sample))
    return list(findings.values())
