"""The cases of a signature, in the order in which they are checked."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence

from dsl._checker.case import Case
from dsl._checker.outcome import Evidence
from dsl._checker.plan.arrays import LENGTH
from dsl._checker.plan.signatures import HIGHER_RANKS, RANKS, Planner
from dsl._checker.plan.uneven import CASES_WITHOUT_PROOF, OPTIONS_APART, Variations
from dsl._checker.reach import Reach
from dsl._signatures.signature import Signature

_MOST_CASES = 128


def plan_signature(signature: Signature, reach: Reach, evidence: Evidence) -> Iterator[Case]:
    """Which case comes next depends on `evidence`, to which the caller adds the outcomes of each."""
    for ranks in (RANKS, HIGHER_RANKS):
        cases = cases_of(signature, reach, ranks)
        for count, case in enumerate(itertools.islice(cases, _MOST_CASES)):
            if count >= CASES_WITHOUT_PROOF and not evidence.may_be_proof:
                break
            if evidence.may_be_proof or not case.choices.varies_one_alone:
                yield case
        else:
            if next(cases, None) is not None:
                evidence.gaps.append(f"the signature has more than {_MOST_CASES} combinations of dtypes and options")
        if evidence.passed or not any(label.startswith("rank of") for label in case.choices.taken):
            break
    yield from Variations(evidence).cases()


def cases_of(signature: Signature, reach: Reach, ranks: Sequence[int] = RANKS) -> Iterator[Case]:
    """Every case, the usual one first and then those with the fewest unusual choices."""
    first = Planner((), ranks, read=reach.names)
    choices = first.plan_signature(signature).choices
    options = (count for label, count in zip(first.picked, first.counts, strict=True) if label not in choices.minor)
    groups = math.prod(options) > OPTIONS_APART
    pending: collections.deque[tuple[int, ...]] = collections.deque([()])
    while pending:
        picks = pending.popleft()
        planner = Planner(picks, ranks, groups, reach.names)
        choices = planner.plan_signature(signature).choices
        is_mixed = len(choices.unusual) > 1 and choices.varies_one_alone
        if is_mixed or (LENGTH in choices.unusual and not choices.has_usual_dtypes):  # lengths and dtypes vary in turn
            continue
        choices.vary = planner.varied
        yield planner.case
        for position in range(len(picks), len(planner.counts)):
            padded = picks + (0,) * (position - len(picks))
            pending.extend((*padded, pick) for pick in range(1, planner.counts[position]))
