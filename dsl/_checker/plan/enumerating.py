"""The cases of a signature, in the order in which they are checked."""

import collections
import math
from collections.abc import Iterator, Sequence

from dsl._checker.case import Case
from dsl._checker.plan.signatures import LENGTH, RANKS, Planner
from dsl._checker.trace.subject import Subject

MAX_CASES = 128
OPTIONS_APART = 8


def cases_of(subject: Subject, ranks: Sequence[int] = RANKS) -> Iterator[Case]:
    """Every case, the usual one first and then those with the fewest unusual choices."""
    read = {name for code in subject.reachable for name in code.co_names}
    apart = Planner((), ranks, read=read)
    apart.plan_call(subject.signature)
    options = (count for label, count in zip(apart.picked, apart.counts, strict=True) if label not in apart.case.minor)
    groups = math.prod(options) > OPTIONS_APART
    pending: collections.deque[tuple[int, ...]] = collections.deque([()])
    while pending:
        picks = pending.popleft()
        planner = Planner(picks, ranks, groups, read)
        planner.plan_call(subject.signature)
        if LENGTH in planner.case.unusual and not planner.case.unusual.keys().isdisjoint(planner.case.of_dtypes):
            continue  # lengths and dtypes vary in turn
        planner.case.vary = planner.varied
        yield planner.case
        for position in range(len(picks), len(planner.counts)):
            padded = picks + (0,) * (position - len(picks))
            pending.extend((*padded, pick) for pick in range(1, planner.counts[position]))
