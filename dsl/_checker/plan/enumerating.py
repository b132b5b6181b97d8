"""The cases of a signature, in the order in which they are checked."""

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from dsl._checker.case import Case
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
        cases, earlier = cases_of(signature, reach, ranks, blanks), len(evidence.cases)
        for case in itertools.islice(cases, _MOST_CASES):
            # Cases that rest on a guess can show little, once one has run.
            is_spent = evidence.effort >= (_EFFORT_ON_GUESSES if case.guesses and evidence.passed else _MOST_EFFORT)
            most = _FEW_CASES if is_spent else CASES_WITHOUT_PROOF
            if len(evidence.cases) - earlier >= most and not evidence.may_be_proof:
                break
            fitting = next((c.choices.guessed for *_, (c, outcome) in evidence.cases if outcome.passed), None)
            has_other_guesses = fitting not in (None, case.choices.guessed)
            if not has_other_guesses and (evidence.may_be_proof or not case.choices.serves_only_a_proof):
                yield case
        else:
            if next(cases, None) is not None:
                evidence.gaps.append(f"the signature has more than {_MOST_CASES} combinations of dtypes and options")
        if evidence.passed or not any(label.startswith("rank of") for label in case.choices.taken):
            break
    if evidence.may_be_proof or evidence.effort < _MOST_EFFORT:
        yield from Variations(evidence).cases()


def cases_of(
    signature: Signature, reach: Reach, ranks: Sequence[int] = RANKS, blanks: Blanks | None = None
) -> Iterator[Case]:
    """Every case, the usual one first and then those with the fewest unusual choices."""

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
    pending: collections.deque[tuple[int, ...]] = collections.deque([()])
    while pending:
        picks = pending.popleft()
        planner = planned(picks, groups) if picks or groups else first
        choices = planner.case.choices
        is_mixed = len(choices.unusual) > 1 and choices.varies_one_alone
        if is_mixed or (LENGTH in choices.unusual and not choices.has_usual_dtypes):  # lengths and dtypes vary in turn
            continue
        choices.vary = planner.varied
        yield planner.case
        for position in range(len(picks), len(planner.counts)):
            padded = picks + (0,) * (position - len(picks))
            pending.extend((*padded, pick) for pick in range(1, planner.counts[position]))
