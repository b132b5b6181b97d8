"""Ints that only a trace shows the use of.

A plain one that is a size, as in `jnp.ones(count)`, is proved for every positive value. One for an `__init__` that is a
number of layers gets one value, so that the sizes can stay symbolic.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from dsl._checker.case import Case
from dsl._checker.outcome import Attempt, Kind, Outcome
from dsl._checker.plan.numbers import assumed_of
from dsl._checker.trace.exploring import explore
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._checker.trace.witnesses import admitted

_LAYERS = 3
"""A first one, a last one and one between."""


def attempt(subject: Subject, case: Case) -> Attempt:
    """Explore a case. If only plain ints stand in the way of a proof, and they are sizes, the attempt is that proof."""
    first = latest = _with_counts(subject, case)
    while (name := latest.outcome.deciding_int) and not latest.outcome.failure and _may_be_size(latest.case, name):
        sized = _with_size(latest.case, name)
        latest = Attempt(sized, explore(subject, sized))
    first.outcome.gap = latest.outcome.gap or first.outcome.gap
    is_proof = latest is not first and latest.outcome.passed and latest.outcome.is_proof
    return latest if is_proof and all(_is_size(subject, *latest, name) for name in latest.case.sized) else first


def _with_counts(subject: Subject, case: Case) -> Attempt:
    outcome = explore(subject, case)
    if (name := outcome.count) is None:
        return Attempt(case, outcome)
    case = dataclasses.replace(case, counts=(*case.counts, name))
    gap = f"`{name}` bounds a loop, and was checked only at {_LAYERS}"
    few = dataclasses.replace(case, facts=[*case.facts, ("==", name, _LAYERS)], gaps=[gap, *case.gaps])
    found = _with_counts(subject, few)
    return found if found.outcome.passed or found.outcome.failure or found.outcome.gap else _with_counts(subject, case)


def _may_be_size(case: Case, name: str) -> bool:
    return name not in case.names and (case.ints[name] or 0) >= 0


def _with_size(case: Case, name: str) -> Case:
    least = 0 if case.ints[name] == 0 else 1
    kept = [assumption for assumption in case.assumed if assumption not in assumed_of(case.numbers)]

    def others(numbers: dict[str, Any]) -> dict[str, Any]:
        return {other: value for other, value in numbers.items() if other != name}

    return dataclasses.replace(
        case,
        names=case.names | {name: least},
        ints=others(case.ints),
        numbers=others(case.numbers),
        sized=(*case.sized, name),
        assumed=[*kept, *assumed_of(others(case.numbers)), f"{name} >= {least}"],
    )


def _is_size(subject: Subject, case: Case, outcome: Outcome, name: str) -> bool:
    """Whether an int is the length of an axis, or lower values are refused. None of those may give a wrong shape."""

    def errors() -> Iterator[Any]:
        for sizes in admitted(space := case.space(), [dict.fromkeys(space.minimums, 3)]):
            yield from filter(None, (trace(subject, case, sizes | {name: low}).error for low in (0, -1)))

    below = list(errors())
    is_refused = any(error.kind is not Kind.FAULT for error in below)
    return (name in outcome.lengths or is_refused) and all(error.code != "result-shape" for error in below)
