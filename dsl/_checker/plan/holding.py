"""The dimensions of a call that an untyped value fixes, as an optimiser's state fixes a model's."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any

from dsl._checker.case import Case
from dsl._checker.outcome import Failure, Kind, Outcome
from dsl._checker.reach import Reach, contents
from dsl._sizes.expressions import Expr, names_in
from dsl._sizes.polynomials import expand
from dsl._sizes.solver import constants_in

_OF_MAPPED_AXES = {"all_gather", "all_to_all", "axis_size", "psum_scatter", "device_count", "local_device_count"}
"""These bring in a size from outside the call."""


def hold(case: Case, outcome: Outcome, reach: Reach) -> Case | None:
    """Keep dimensions at the call's sizes, if a failure at other sizes may be an untyped value's doing."""
    failures = [f for f in outcome.failures if f.error.kind not in (Kind.EXCLUDED, Kind.UNTRACEABLE)]
    failures = [f for f in failures if not (f.symbolic and f.symbolic.swaps_axes)]
    if case.call is None or not failures:
        return None
    untyped = case.call.untyped_sizes | _sizes_in(reach.values)
    written = {constant + step for constant in reach.constants for step in (0, 1, -1)}
    written |= {case.call.sizes[name] for name in case.private}
    free = [name for name in case.names if name not in case.fixed]
    of_callables = [
        name for name in free if name in case.call.of_callables or name.rpartition("[")[0] in case.call.of_callables
    ]
    if of_callables and any(_is_in_callable(failure, case.call.code) for failure in failures):
        involved = {
            n for failure in failures for claim in failure.branches or [failure.claim or 0] for n in names_in(claim)
        }
        return dataclasses.replace(
            case, held=(*case.held, *([n for n in of_callables if n in involved] or of_callables))
        )
    for failure in failures if untyped or case.call.untyped or reach.names & _OF_MAPPED_AXES else ():
        names = _fixed_by(failure, free, untyped, written)
        # A comparison with 1 is mostly a test for broadcasting, so a path does not take it for a cause.
        names = names or [name for name in free if case.call.sizes[name] == 1 and 1 in untyped]
        if held := [name for name in free if name in names]:
            return dataclasses.replace(case, held=(*case.held, *held))
    return None


def _is_in_callable(failure: Failure, given: list[Any]) -> bool:
    """Whether a function among the arguments failed, or returned what its type does not admit."""
    codes = [getattr(inspect.unwrap(function), "__code__", None) for function in given if inspect.isroutine(function)]
    error = failure.error
    return error.code.startswith("callable-") or any(s and s.code in codes for s in (error.site, *error.callers))


def _fixed_by(failure: Failure, free: list[str], untyped: set[int], written: set[int]) -> list[str]:
    def is_fixed(claim: Expr) -> bool:
        constants = {abs(constant) for constant in constants_in(claim)} - {0, 1}
        match claim:
            case ("==", ("-", str(), int()), 0) if failure.symbolic is None:  # all we know is that one size passes
                return True
        return bool(constants & untyped or constants - written)

    if failure.symbolic is None and failure.claim is None:
        return free
    claims = (*failure.branches, *filter(None, [failure.claim]))
    return [name for claim in claims if is_fixed(claim) for name in _names_that_matter(claim)]


def _names_that_matter(claim: Any) -> set[str]:
    """Not a factor of every term, such as the batch on both sides of a reshape."""
    terms = list(expand(claim[1]))
    common = {factor for factor in terms[0] if all(factor in term for term in terms)} if terms[1:] else set()
    return {name for term in terms for factor in term if factor not in common for name in names_in(factor)}


def _sizes_in(values: Iterable[Any]) -> set[int]:
    sizes = set[int]()
    for value, _ in contents(values):
        if type(value) is int:
            sizes.add(abs(value))
        elif hasattr(type(value), "shape") and isinstance(value.shape, tuple):
            sizes.update(size for size in value.shape if type(size) is int)
    return sizes


def release(case: Case, failure: Failure) -> Case | None:
    """A fault of a call reads better with names for its private dimensions than with their sizes."""
    is_about_them = failure.claim is not None and not set(case.fixed.values()).isdisjoint(constants_in(failure.claim))
    return dataclasses.replace(case, private=()) if case.private and is_about_them else None
