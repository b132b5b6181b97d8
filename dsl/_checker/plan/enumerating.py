"""The cases of a signature, in the order in which they are checked."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from dsl._checker.case import Case, Choices
from dsl._checker.outcome import Evidence
from dsl._checker.plan.arrays import LENGTH
from dsl._checker.plan.blanks import Blanks, LeftBlank
from dsl._checker.plan.signatures import HIGHER_RANKS, RANKS, Planner
from dsl._checker.plan.uneven import CASES_WITHOUT_PROOF, OPTIONS_APART, Variations
from dsl._checker.reach import Reach
from dsl._signatures.signature import Signature

_MOST_CASES = 128
_FEW_CASES = 3
_MOST_EFFORT, _EFFORT_ON_GUESSES = 2, 0.2


def plan_signature(
    signature: Signature, reach: Reach, evidence: Evidence, blanks: Blanks | None = None
) -> Iterator[Case]:
    """Which case comes next depends on `evidence`, to which the caller adds the outcomes of each."""
    for ranks in (RANKS, HIGHER_RANKS):
        cases = cases_of(signature, reach, ranks, blanks, functools.partial(_is_worth_varying, evidence))
        for count, case in enumerate(itertools.islice(cases, _MOST_CASES), 1):
            yield case
            # Cases that rest on a guess can show little, once one has run.
            is_spent = evidence.effort >= (_EFFORT_ON_GUESSES if case.guesses and evidence.passed else _MOST_EFFORT)
            few = _FEW_CASES * (1 if evidence.passed else 2)
            if count >= (few if is_spent else CASES_WITHOUT_PROOF) and not evidence.may_be_proof:
                break
        else:
            if next(cases, None) is not None:
                evidence.gaps.append(f"the signature has more than {_MOST_CASES} combinations of dtypes and options")
        if evidence.passed or not any(label.startswith("rank of") for label in case.choices.taken):
            break
    if evidence.may_be_proof or evidence.effort < _MOST_EFFORT:
        yield from Variations(evidence).cases()


def _is_worth_varying(evidence: Evidence, choices: Choices, label: str) -> bool:
    if label in choices.alone or label in choices.of_defaults:  # a failure with another option would be no fault
        return evidence.may_be_proof
    fitting = next((case.choices.guessed for *_, (case, outcome) in evidence.cases if outcome.passed), None)
    if fitting is None:
        return not (choices.fallbacks and label in choices.minor) or label.startswith("rank of")
    return label not in choices.fallbacks and choices.guessed == fitting


def cases_of(
    signature: Signature,
    reach: Reach,
    ranks: Sequence[int] = RANKS,
    blanks: Blanks | None = None,
    is_wanted: Callable[[Choices, str], bool] = lambda choices, label: True,
) -> Iterator[Case]:
    """Every case, the usual one first and then those with the fewest unusual choices.

    `is_wanted` is asked, when its turn has come, about a case that differs from an earlier one at one label.
    """

    def planned(picks: tuple[int, ...], groups: bool) -> Planner:
        while True:
            with contextlib.suppress(LeftBlank):
                planner = Planner(picks, ranks, groups, reach.names, blanks)
                planner.plan_signature(signature)
                return planner

    first = planned((), groups=False)
    choices = first.case.choices
    options = (count for label, count in zip(first.picked, first.counts, strict=True) if label not in choices.minor)
    groups = math.prod(options) > OPTIONS_APART
    pending = collections.deque[tuple[tuple[int, ...], Choices, str]]([((), choices, "")])
    while pending:
        picks, parent, varied = pending.popleft()
        if picks and (parent.varies_one_alone or not is_wanted(parent, varied)):
            continue
        planner = planned(picks, groups) if picks or groups else first
        choices = planner.case.choices
        if LENGTH in choices.unusual and not choices.has_usual_dtypes:  # lengths and dtypes vary in turn
            continue
        choices.vary = planner.varied
        yield planner.case
        later = list(enumerate(planner.picked))[len(picks) :]
        for position, label in sorted(later, key=lambda item: item[1] not in choices.fallbacks):
            padded = picks + (0,) * (position - len(picks))
            if not (choices.unusual and label in choices.alone):
                pending.extend(((*padded, pick), choices, label) for pick in range(1, planner.counts[position]))
