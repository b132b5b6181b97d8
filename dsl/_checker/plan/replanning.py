"""After a trace: is there another plan that would tell more? A failure that stays under it is not a guess's."""

import dataclasses

from dsl._checker.case import Case
from dsl._checker.outcome import Attempts, Kind
from dsl._checker.plan import holding, loose, mapped, numbers
from dsl._checker.reach import Reach
from dsl._signatures.decorators import Decorators


def replan(attempts: Attempts, reach: Reach, decorators: Decorators) -> Case | None:
    case, outcome = attempts[-1]
    if attempts[0].case.private != case.private:
        return None
    if case.is_bare and case.traced:
        return numbers.trace_a_float(attempts)
    failure, fault = outcome.failure, outcome.fault
    if failure and failure.is_of_overloads(case):
        return None
    if failure and (inside := mapped.map_axis(case, failure)):
        return inside
    if outcome.is_sampled:
        return _resample(attempts) or _undecorate(attempts, decorators)
    if (held := holding.hold(case, outcome, reach)) is not None:
        return held
    if failure and case.has_validators and not case.validates:
        return dataclasses.replace(case, validates=True)
    if failure and not failure.error.needs_values and (agreeing := loose.make_agree(case, failure)):
        return agreeing
    return (
        numbers.renumber([attempt for attempt in attempts if attempt.case.is_bare == case.is_bare])
        or numbers.trace_a_float(attempts)
        or _undecorate(attempts, decorators)
        or (holding.release(case, fault) if fault else None)
    )


def _resample(attempts: Attempts) -> Case | None:
    """Once more with other numbers, if those may be why nothing passed."""
    case, outcome = attempts[-1]
    if outcome.passed or outcome.first(Kind.UNTRACEABLE, Kind.OTHER) or len(attempts) > 1 or not case.guessed_numbers:
        return None
    return dataclasses.replace(case, is_pinned=True, numbers=numbers.values_for_numbers(case)[2])


def _undecorate(attempts: Attempts, decorators: Decorators) -> Case | None:
    """The annotations may describe the function under its decorators, and not what they make of it."""
    case, outcome = attempts[-1]
    if case.is_bare or not decorators.may_change_it:
        return None
    has_failed = not outcome.failure.error.needs_values if outcome.failure else not outcome.passed
    is_in_the_way = decorators.only_check and (outcome.gap or case.gap != attempts[0].case.gap)
    return dataclasses.replace(attempts[0].case, is_bare=True) if has_failed or is_in_the_way else None
