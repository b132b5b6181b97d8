"""Plain ints and floats: unknown in a proof, and given values where that fails."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from dsl._checker.case import Case
from dsl._checker.outcome import Attempt, Attempts, Failure
from dsl._sizes.solver import constants_in

_GUESSES = ((3, 0.5), (2, 0.25), (1, 0.75), (0, 1.0), (-1, 2.0))
_POSITIVE_GUESSES = 3


def values_for_numbers(case: Case) -> list[dict[str, Any]]:
    """Their defaults, or else a few guesses. The numbers of the first one ascend, as `start` and `stop` do."""
    defaults, guessed = case.ints | case.floats, case.guessed_numbers
    options = [defaults | {name: whole if name in case.ints else real for name in guessed} for whole, real in _GUESSES]
    options[0] |= {name: 3 + 2 * index for index, name in enumerate(n for n in guessed if n in case.ints)}
    options[0] |= {name: 1 - 0.5 ** (index + 1) for index, name in enumerate(n for n in guessed if n in case.floats)}
    return options if guessed else options[:1]


def assumed_of(numbers: Iterable[str]) -> list[str]:
    names = dict.fromkeys(name.rpartition(".")[2] for name in numbers)
    return [f"operators accept the value of {', '.join(names)}"] if names else []


def renumber(attempts: Attempts) -> Case | None:
    """Give the numbers values if the proof could not leave them unknown, or other values if these did not pass."""
    case, outcome = attempts[-1]
    failure = outcome.failure
    if case.has_unknown_numbers:
        if outcome.is_proof or (failure and not rests_on_numbers(case, failure)):
            return None
        return dataclasses.replace(case, is_pinned=True, gaps=[*filter(None, [outcome.gap]), *case.gaps])
    is_done = failure.error.needs_values if failure else outcome.passed
    if not case.guessed_numbers or is_done or _fails_on_the_same_sizes(tried := guesses_tried(attempts)):
        return None
    others = values_for_numbers(case)[len(tried) :]
    return dataclasses.replace(case, numbers=others[0]) if others else None


def rests_on_numbers(case: Case, failure: Failure) -> bool:
    """Whether a guessed number took part. It did not in a failure that the proof met while it was unknown."""
    return bool(case.guessed_numbers) and (case.is_pinned or failure.symbolic is None)


def guesses_tried(attempts: Attempts) -> list[Attempt]:
    """The last attempt at each set of values."""
    return list({(*attempt.case.numbers.values(),): attempt for attempt in attempts if attempt.case.is_pinned}.values())


def fails_at_any_value(tried: list[Attempt]) -> bool:
    """Whether a fault is the program's, though the numbers were guessed."""
    if _fails_on_the_same_sizes(tried):
        return True
    if not _fails_alike(tried) or not all(outcome.fault for _, outcome in tried):
        return False
    # A fixed size, an unusual rank or a second int may leave just one value right, which we did not guess.
    case = tried[0].case
    is_fixed = any(constant > 3 for shape, _ in case.arrays for size in shape for constant in constants_in(size))
    has_second_int = len(case.ints) > 1 and None in case.ints.values()
    return not is_fixed and not has_second_int and case.choices.varies_only_options


def _fails_alike(tried: list[Attempt]) -> bool:
    faults = [outcome.fault for _, outcome in tried[:_POSITIVE_GUESSES]]
    first = faults[0] if len(faults) == _POSITIVE_GUESSES else None
    return first is not None and all(fault and first.error.is_like(fault.error) for fault in faults)


def _fails_on_the_same_sizes(tried: list[Attempt]) -> bool:
    claims = {outcome.fault and outcome.fault.claim for _, outcome in tried[:_POSITIVE_GUESSES]}
    return _fails_alike(tried) and len(claims) == 1 and None not in claims


def trace_a_float(attempts: Attempts) -> Case | None:
    """If a compiled function fails, find out whether it needs the value of a float, and of which."""
    case, outcome = attempts[-1]
    if not case.jit_floats or case.guesses:
        return None
    if not case.is_bare:
        failure, first = outcome.failure, attempts[0].case
        if failure is None or (failure.symbolic and not failure.error.needs_values):
            return None
        return dataclasses.replace(case, is_bare=True, is_pinned=True, numbers=first.numbers, traced=())
    left = case.jit_floats[case.jit_floats.index(case.traced[0]) + 1 :] if case.traced else case.jit_floats
    return dataclasses.replace(case, traced=(left[0],)) if left and outcome.passed and not outcome.failure else None
