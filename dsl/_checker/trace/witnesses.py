"""Concrete sizes: those to try where a proof cannot go, those that matter to a failure, and smaller ones for it."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from dsl._checker.case import Call, Case, Sizes
from dsl._sizes.expressions import Expr, evaluate
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space, primes

_EVEN_SIZE = 12
_NAMES_IN_TURN = 12
_CONSTANTS = 6
_SHRINKING_STEPS = 40
_LARGEST_CONSTANT = 4096
"""A loop over a larger size would take too long to trace."""


def admitted(space: Space, wishes: Iterable[Mapping[str, int]]) -> Iterator[Sizes]:
    """For each wish, the nearest sizes that the space admits, for all of its names. None comes twice."""
    seen = []
    for wish in wishes:
        with contextlib.suppress(Undecided):
            free = space.near(wish)
            if free is not None and free not in seen:
                seen.append(free)
                yield space.complete(free)


def witnesses(space: Space, constants: Collection[int], call: Call | None) -> Iterator[Sizes]:
    """Distinct primes in several orders, the least sizes, even ones, and each name in turn small, large or odd."""
    names = list(space.minimums)
    distinct = list(itertools.islice(primes(), len(names)))
    generic = dict(zip(names, distinct, strict=True))
    even = {name: 2 * (index + 2) for index, name in enumerate(names)}
    small = {name: index + 2 for index, name in enumerate(names)}
    near = sorted((c for c in constants if 2 < c <= _LARGEST_CONSTANT), reverse=True)[:_CONSTANTS]

    def wishes() -> Iterator[Sizes]:
        yield generic
        yield dict(zip(names, reversed(distinct), strict=True))
        yield even
        yield from [_free_sizes(space, call)] if call else ()
        yield from (dict.fromkeys(names, 2 * constant + 1) for constant in near[:2])
        yield dict.fromkeys(names, 1)
        yield dict(zip(names, distinct[1::2] + distinct[::2], strict=True))
        for name in names[:_NAMES_IN_TURN]:
            yield from (small | {name: 1}, even | {name: 3}, small | {name: 4 * len(names) + 29})
        yield from (dict.fromkeys(names, size) for size in (0, 2, 8))
        for size in (constant + step for constant in near for step in (0, 1, -1)):
            yield dict.fromkeys(names, size)
            yield from (small | {name: size} for name in names[:_NAMES_IN_TURN] if size in near or size - 1 in near)

    return admitted(space, wishes())


def find_claim(case: Case, failing: Sizes, fails: Callable[[Sizes], bool], likely: Collection[int]) -> Expr | None:
    """What sizes must satisfy to get past a failure that gave no claim, found by changing each in turn.

    Those that are among the `likely` sizes are changed first.
    """
    space = case.space()
    start = _free_sizes(space, case.call) if case.call else dict.fromkeys(space.minimums, _EVEN_SIZE)
    passing = next(admitted(space, [start]), None)
    if passing is None or fails(passing):
        return None

    def fails_with(changes: Sizes) -> bool:
        return any(map(fails, admitted(space, [passing | changes])))

    ordered = sorted(space.minimums, key=lambda name: failing[name] not in likely)[:_NAMES_IN_TURN]
    others = (name for name in ordered if failing[name] != passing[name] and fails_with({name: failing[name]}))
    if (first := next(others, None)) is None:
        return None
    partners = (other for other in others if not fails_with(dict.fromkeys((first, other), failing[first])))
    return space.declared(("==", ("-", first, next(partners, passing[first])), 0))


def _free_sizes(space: Space, call: Call) -> Sizes:
    return {name: evaluate(space.declared(name), call.sizes) for name in space.minimums}


def shrink(space: Space, sizes: Sizes, first: Collection[str], fails: Callable[[Sizes], bool]) -> Sizes:
    """Small sizes that fail as these do. The names in `first` are kept apart, so that a reader can tell them."""
    free = {name: sizes.get(name, 1) for name in space.minimums}
    apart = {name: index + 2 for index, name in enumerate(name for name in free if name in first)}
    for candidate in admitted(space, [{name: min(size, apart.get(name, 2)) for name, size in free.items()}]):
        if candidate == sizes or fails(candidate):
            return candidate
    steps = 0
    for name in sorted(free, key=lambda name: name in first):
        smaller = [size for size in (2, 3, 4, 5, free[name] // 2) if 1 < size < free[name]]
        for size in smaller:
            with contextlib.suppress(Undecided):
                wish = free | {name: size}
                if steps < _SHRINKING_STEPS and space.near(wish) == wish:
                    steps += 1
                    if fails(space.complete(wish)):
                        free, sizes = wish, space.complete(wish)
                        break
    return sizes
