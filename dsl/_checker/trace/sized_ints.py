"""A plain `int` that the body uses as a size, as in `jnp.ones(count)`: a proof for every positive value."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from dsl._checker.case import Case
from dsl._checker.outcome import Attempt, Kind, Outcome
from dsl._checker.trace.exploring import explore
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._checker.trace.witnesses import admitted


def attempt(subject: Subject, case: Case) -> Attempt:
    """Explore a case. If only plain ints stand in the way of a proof, and they are sizes, the attempt is that proof."""
    first = latest = Attempt(case, explore(subject, case))
    while (name := latest.outcome.deciding_int) and not latest.outcome.failure and _may_be_size(latest.case, name):
        sized = _with_size(latest.case, name)
        latest = Attempt(sized, explore(subject, sized))
    is_proof = latest is not first and latest.outcome.passed and latest.outcome.is_proof
    return latest if is_proof and all(_is_size(subject, *latest, name) for name in latest.case.sized) else first


def _may_be_size(case: Case, name: str) -> bool:
    return name not in case.names and (case.ints[name] or 0) >= 0


def _with_size(case: Case, name: str) -> Case:
    least = 0 if case.ints[name] == 0 else 1

    def others(numbers: dict[str, Any]) -> dict[str, Any]:
        return {other: value for other, value in numbers.items() if other != name}

    return dataclasses.replace(
        case,
        names=case.names | {name: least},
        ints=others(case.ints),
        numbers=others(case.numbers),
        sized=(*case.sized, name),
        assumed=[*case.assumed, f"{name} >= {least}"],
    )


def _is_size(subject: Subject, case: Case, outcome: Outcome, name: str) -> bool:
    """Whether an int is the length of an axis, or lower values are refused. None of those may give a wrong shape."""

    def errors() -> Iterator[Any]:
        for sizes in admitted(space := case.space(), [dict.fromkeys(space.minimums, 3)]):
            yield from filter(None, (trace(subject, case, sizes | {name: low}).error for low in (0, -1)))

    below = list(errors())
    is_refused = any(error.kind is not Kind.FAULT for error in below)
    return (name in outcome.lengths or is_refused) and all(error.code != "result-shape" for error in below)
