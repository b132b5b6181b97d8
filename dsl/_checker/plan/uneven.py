"""Cases in which one list or one variadic differs from the rest, whose number is linear in theirs."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dsl._checker.case import Case
from dsl._checker.plan.enumerating import OPTIONS_APART
from dsl._checker.plan.signatures import FREE_RANK, LENGTH
from dsl._checker.report.places import place_of
from dsl._checker.trace.exploring import Outcome
from dsl._checker.trace.failures import Failure, Kind

_ASSUMED = "assumed"


@dataclasses.dataclass
class Variations:
    check: Callable[[Case], Outcome | None]
    """Gives None for a case that it leaves out."""
    cover: Callable[[str, str], None]

    def run(self, passed: Iterable[Case]) -> None:
        for case, names in _starting_points(passed):
            refusals = {name: self._vary(case, [name]) for name in names}
            paired = {name: refusal for name, refusal in refusals.items() if refusal is not None}
            self._vary_in_groups(case, paired)
            for group in _groups(case, [name for name in names if name not in paired], lambda name: None):
                if len(group) == 2 and case.extents[group[0]].family in (LENGTH, FREE_RANK):
                    self._vary_both(case, group)

    def _vary_both(self, case: Case, pair: list[str]) -> None:
        """Two extents have only two combinations left, so they get them all."""
        assert case.vary is not None
        for values in itertools.permutations(case.extents[pair[0]].others, 2):
            outcome = self.check(case.vary(dict(zip(pair, values, strict=True))))
            if outcome is not None and outcome.passed:
                self.cover(f"({', '.join(pair)})", str(values))
            elif outcome is not None and outcome.rejection is not None:
                self._assume_passes(outcome.rejection.failure)

    def _vary(self, case: Case, names: list[str]) -> Failure | None:
        """Set some extents apart together. If the program refuses each value, give its refusal."""
        assert case.vary is not None
        values = case.extents[names[0]].others
        refusals: list[Failure] = []
        is_refused = True
        for value in values:
            outcome = self.check(case.vary(dict.fromkeys(names, value)))
            is_refused &= outcome is not None and not outcome.passed
            if outcome is not None and outcome.passed:
                self.cover(f"{' and '.join(names)} alone", str(value))
            if (
                outcome
                and outcome.rejection
                and (not outcome.passed or outcome.rejection.failure.kind is Kind.EXCLUDED)
            ):
                refusals.append(outcome.rejection.failure)
        if is_refused and refusals:
            return refusals[0]
        for refusal in refusals:
            self._assume_passes(refusal)
        return None

    def _assume_passes(self, refusal: Failure) -> None:
        if refusal.site is not None:
            self.cover(_ASSUMED, f"the check at {place_of(refusal.site)}")

    def _vary_in_groups(self, case: Case, paired: dict[str, Failure]) -> None:
        """Extents that cannot differ alone may do so with their partners, as in a model and its gradient."""
        keys: list[Callable[[str], Any]] = [
            lambda name: (paired[name].site, paired[name].callers),
            lambda name: case.extents[name].path.rpartition(".")[2],
        ]
        left = list(paired)
        for key in keys:
            for group in _groups(case, left, key):
                family = case.extents[group[0]].family
                is_whole = len(group) == sum(extent.family == family for extent in case.extents.values())
                if not is_whole and self._vary(case, group) is None:
                    self.cover(_ASSUMED, " == ".join(group))
                    left = [name for name in left if name not in group]
        for group in _groups(case, left, lambda name: None):
            self.cover(_ASSUMED, " == ".join(group))
            left = [name for name in left if name not in group]
        for name in left:
            self._assume_passes(paired[name])


def _groups(case: Case, names: list[str], key: Callable[[str], Any]) -> list[list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[case.extents[name].family, case.extents[name].others, key(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _starting_points(passed: Iterable[Case]) -> Iterator[tuple[Case, list[str]]]:
    """For each extent and each combination of options, the first case that has them. Dtypes stay as they are."""
    combinations: dict[Any, set[Any]] = {}
    for case in passed:
        options = frozenset(item for item in case.unusual.items() if item[0] not in case.minor)
        if options not in combinations and len(options) > 1 and len(combinations) >= OPTIONS_APART:
            continue
        seen, names = combinations.setdefault(options, set()), []
        for name, extent in case.extents.items():
            has_peer = any(e.family == extent.family and e.path != extent.path for e in case.extents.values())
            # The lower ranks of `*#b` are new at each rank of `b`.
            key = name, frozenset((extent.value, *extent.others))
            if has_peer and extent.others and key not in seen:
                seen.add(key)
                names.append(name)
        yield case, names
