"""Cases in which one list or one variadic differs from the rest, whose number is linear in theirs."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from dsl._checker.case import Case, Choices
from dsl._checker.outcome import Error, Evidence, Kind, Outcome
from dsl._checker.plan.arrays import FREE_RANK, LENGTH
from dsl._checker.report.places import place_of

OPTIONS_APART = 8
CASES_WITHOUT_PROOF = 16
_MOST_CASES = 256
_EXTENTS_SHOWN = 8


class Variations:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._count = evidence, 0

    def cases(self) -> Iterator[Case]:
        for choices, names in _starting_points(case.choices for case in self._evidence.passed):
            paired = {}
            for name in names:
                if (refusal := (yield from self._vary(choices, [name]))) is not None:
                    paired[name] = refusal
            yield from self._vary_in_groups(choices, paired)
            for group in _groups(choices, [name for name in names if name not in paired], lambda name: None):
                if len(group) == 2 and choices.extents[group[0]].family in (LENGTH, FREE_RANK):
                    yield from self._vary_both(choices, group)

    def _check(self, choices: Choices, apart: dict[str, int]) -> Generator[Case, None, Outcome | None]:
        """Gives None for a case that fails, or that is left out."""
        assert choices.vary is not None
        case, may_be_proof = choices.vary(apart), self._evidence.may_be_proof
        if is_loose(case) and not may_be_proof:
            return None
        self._count += 1
        if self._count > (_MOST_CASES if may_be_proof else CASES_WITHOUT_PROOF):
            self._evidence.gaps.append("the signature has too many lists or variadic axes to vary each alone")
            return None
        yield dataclasses.replace(case, validates=True)  # a record may be where two lists are paired
        outcome = self._evidence.cases[-1][-1].outcome
        return None if outcome.failure else outcome

    def _vary_both(self, choices: Choices, pair: list[str]) -> Iterator[Case]:
        """Two extents have only two combinations left, so they get them all."""
        for values in itertools.permutations(choices.extents[pair[0]].others, 2):
            outcome = yield from self._check(choices, dict(zip(pair, values, strict=True)))
            if outcome is not None and outcome.passed:
                self._evidence.cover(f"({', '.join(pair)})", str(values))
            elif outcome is not None and outcome.rejection is not None:
                self._assume_passes(outcome.rejection.error)

    def _vary(self, choices: Choices, names: list[str]) -> Generator[Case, None, Error | None]:
        """Set some extents apart together. If the program refuses each value, give its refusal."""
        refusals: list[Error] = []
        is_refused = True
        for value in choices.extents[names[0]].others:
            outcome = yield from self._check(choices, dict.fromkeys(names, value))
            is_refused &= outcome is not None and not outcome.passed
            if outcome is not None and outcome.passed:
                self._evidence.cover(f"{' and '.join(names)} alone", str(value))
            if outcome is not None and (refusal := outcome.first(Kind.EXCLUDED)):
                refusals.append(refusal.error)
        if is_refused and refusals:
            return refusals[0]
        for error in refusals:
            self._assume_passes(error)
        return None

    def _assume_passes(self, refusal: Error) -> None:
        if refusal.site is not None:
            self._evidence.cover("assumed", f"the check at {place_of(refusal.site)}")

    def _vary_in_groups(self, choices: Choices, paired: dict[str, Error]) -> Iterator[Case]:
        """Extents that cannot differ alone may do so with their partners, as in a model and its gradient."""
        keys: list[Callable[[str], Any]] = [
            lambda name: (paired[name].site, paired[name].callers),
            lambda name: choices.extents[name].path.rpartition(".")[2],
        ]
        left = list(paired)
        for key in keys:
            for group in _groups(choices, left, key):
                family = choices.extents[group[0]].family
                is_whole = len(group) == sum(extent.family == family for extent in choices.extents.values())
                if not is_whole and (yield from self._vary(choices, group)) is None:
                    self._evidence.cover("assumed", " == ".join(group))
                    left = [name for name in left if name not in group]
        for group in _groups(choices, left, lambda name: None):
            self._evidence.cover("assumed", " == ".join(group))
            left = [name for name in left if name not in group]
        for name in left:
            self._assume_passes(paired[name])


def is_loose(case: Case) -> bool:
    """Whether code that we do not see, or an annotation that says too little, may tie the extents that are apart."""
    extents = [case.choices.extents[name] for name in case.choices.apart if name in case.choices.extents]
    is_unnamed = bool(case.loose.unnamed) and any(extent.family == FREE_RANK for extent in extents)
    return is_unnamed or bool(case.guesses) or any(extent.is_loose for extent in extents)


def uneven_extents(choices: Choices) -> dict[str, int]:
    """The extents that are apart, and the first few that they differ from."""
    families = {choices.extents[name].family for name in choices.apart if name in choices.extents}
    rest = [(n, e.value) for n, e in choices.extents.items() if e.family in families and n not in choices.apart]
    return choices.apart | dict([item for item in rest if item[1] >= 0][:_EXTENTS_SHOWN])


def how_to_pair(choices: Choices) -> list[str]:
    family = next((choices.extents[name].family for name in choices.apart if name in choices.extents), None)
    if family == LENGTH:
        return ["lists may differ in length; if these must not, assert it, or pair them by `zip(..., strict=True)`"]
    if family == FREE_RANK:
        return ["each `...` has a rank of its own; if they must agree, name them, as in `*batch`, or assert on `ndim`"]
    return ["axes marked `#` may be missing in front, or of size 1; drop the `#`, or broadcast first"] if family else []


def _groups(choices: Choices, names: list[str], key: Callable[[str], Any]) -> list[list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[choices.extents[name].family, choices.extents[name].others, key(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _starting_points(passed: Iterable[Choices]) -> Iterator[tuple[Choices, list[str]]]:
    """For each extent and each combination of options, the first case that has them. Dtypes stay as they are."""
    combinations: dict[Any, set[Any]] = {}
    for choices in passed:
        options = frozenset(item for item in choices.unusual.items() if item[0] not in choices.minor)
        if options not in combinations and len(options) > 1 and len(combinations) >= OPTIONS_APART:
            continue
        seen, names = combinations.setdefault(options, set()), []
        for name, extent in choices.extents.items():
            has_peer = any(e.family == extent.family and e.path != extent.path for e in choices.extents.values())
            # The lower ranks of `*#b` are new at each rank of `b`.
            key = name, frozenset((extent.value, *extent.others))
            if has_peer and extent.others and key not in seen:
                seen.add(key)
                names.append(name)
        yield choices, names
