"""Plain ints and floats: unknown in a proof, and given values where that fails."""

from typing import Any

from dsl._checker.case import Case, Guess
from dsl._checker.trace.exploring import Explorer, Outcome
from dsl._checker.trace.subject import Subject
from dsl._sizes.solver import constants_in

_INTS = (3, 2, 1, 0, -1)
_FLOATS = (0.5, 0.25, 0.75, 1.0, 2.0)


def check_case(subject: Subject, case: Case) -> tuple[Explorer, Outcome]:
    """Prove a case for all values of its plain numbers, or else test it at some."""
    thorough = len(case.unusual) <= 1 and case.minor.isdisjoint(case.unusual) and not case.apart
    options = values_for_numbers(case)
    general = Explorer(subject, case, options[0], pinned=False, thorough=thorough)
    unpinned = general.explore()
    if not options[0] or unpinned.fault or unpinned.is_proof:
        return general, unpinned
    tried: list[tuple[Explorer, Outcome]] = []
    for numbers in options:
        explorer = Explorer(subject, case, numbers, pinned=True, thorough=thorough)
        outcome = explorer.explore()
        outcome.obstacle = unpinned.obstacle or outcome.obstacle
        is_hopeless = outcome.blocker is not None and outcome.blocker.failure.needs_values
        if len(options) == 1 or is_hopeless or (outcome.passed and not outcome.fault and not outcome.blocker):
            if tried and (failed := tried[0][1].fault):
                failing = f"fails at {_show(options[0])} ({failed.failure})"
                outcome.obstacle = f"it was tested at {_show(numbers)}, and {failing}"
            return explorer, outcome
        tried.append((explorer, outcome))
        # The values are our own guesses, so a fault counts only if it reads the same at each positive one.
        texts = {outcome.fault and str(outcome.fault.symbolic or outcome.fault.failure) for _, outcome in tried}
        if len(tried) == 3 and len(texts) == 1 and outcome.fault is not None:
            return tried[0]
    explorer, outcome = tried[0]
    # Or if no value passes, and no size in the signature is fixed so that only one particular value could.
    is_alike = all(o.fault and outcome.fault and o.fault.failure.is_like(outcome.fault.failure) for _, o in tried[:3])
    is_fixed = any(constant > 3 for shape, _ in case.arrays for size in shape for constant in constants_in(size))
    if outcome.fault is not None and (is_fixed or not is_alike or len(case.ints) > 1):
        guessed = ", ".join(f"`{name}`" for name, default in (case.ints | case.floats).items() if default is None)
        advice = f"no value that was tried for {guessed} fits all sizes; name a size in a shape or `where`"
        case.guesses.insert(0, Guess(advice))
        outcome.blocker, outcome.fault = outcome.fault, None
    return explorer, outcome


def _show(numbers: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in numbers.items())


def values_for_numbers(case: Case) -> list[dict[str, Any]]:
    """Values for the plain ints and floats: their defaults, or else a few guesses."""
    defaults = case.ints | case.floats
    if None not in defaults.values():
        return [defaults]
    guessed = [name for name, default in case.ints.items() if default is None]
    options = [
        {name: (whole if name in case.ints else real) if value is None else value for name, value in defaults.items()}
        for whole, real in zip(_INTS, _FLOATS, strict=True)
    ]
    options[0] |= {name: _INTS[0] + 2 * index for index, name in enumerate(guessed)}  # as `start` and `stop` differ
    return options
