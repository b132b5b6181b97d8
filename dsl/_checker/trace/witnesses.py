"""Concrete sizes: those to try where a proof cannot go, smaller ones for a counterexample, and their names."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import CodeType

from dsl._sizes.expressions import Expr
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space, primes

Sizes = dict[str, int]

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


def witnesses(space: Space, constants: Collection[int]) -> Iterator[Sizes]:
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
        yield dict(zip(names, distinct[1::2] + distinct[::2], strict=True))
        yield even
        for name in names[:_NAMES_IN_TURN]:
            yield from (small | {name: 1}, even | {name: 3}, small | {name: 4 * len(names) + 29})
        yield from (dict.fromkeys(names, size) for size in (0, 1, 2, 8))
        yield from (dict.fromkeys(names, 2 * constant + 1) for constant in near[:2])
        for size in (constant + step for constant in near for step in (0, 1, -1)):
            yield dict.fromkeys(names, size)
            yield from (small | {name: size} for name in names[:_NAMES_IN_TURN] if size in near or size - 1 in near)

    return admitted(space, wishes())


def constants_of(codes: Iterable[CodeType], namespace: Mapping[str, object]) -> set[int]:
    """The ints that some code mentions, as literals or as globals."""
    values = [value for code in codes for value in (*code.co_consts, *map(namespace.get, code.co_names))]
    values += [item for value in values if type(value) in (tuple, frozenset) for item in value]  # type: ignore[attr-defined]
    return {abs(value) for value in values if type(value) is int}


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


def is_generic(space: Space, sizes: Sizes) -> bool:
    """Whether equal sizes in a trace can be taken for one dimension, and a size of 1 for a written one."""
    free = [sizes[name] for name in space.minimums]
    return len(set(free)) == len(free) and all(size >= 5 for size in free) and all(s > 1 for s in sizes.values())


class Namer:
    """Spells a concrete size in the signature's names, given generic sizes."""

    def __init__(self, space: Space, sizes: Sizes, constants: Collection[int]) -> None:
        self._space = space
        self._sizes = {name: sizes[name] for name in space.minimums}
        self._constants = constants

    def __call__(self, size: int) -> str:
        expr = self._product(size)
        if size in self._constants or size < 5:
            return str(size)
        if expr is None or (isinstance(expr, tuple) and self._rest(size)[0] > 4):
            expr = self._sums.get(size, expr)
        return str(size) if expr is None else self._space.show(expr)

    def in_text(self, text: str) -> str:
        return re.sub(r"(?<![\w.])\d+(?![\w.]*\w)", lambda match: self(int(match[0])), text)

    def _rest(self, size: int) -> tuple[int, list[str]]:
        factors = []
        for name, value in sorted(self._sizes.items(), key=lambda item: -item[1]):
            while value > 1 and size > 0 and size % value == 0:
                size //= value
                factors.append(name)
        return size, factors

    def _product(self, size: int) -> Expr | None:
        rest, factors = self._rest(size)
        return functools.reduce(lambda a, b: ("*", a, b), factors, rest) if factors else None  # type: ignore[arg-type, return-value]

    @functools.cached_property
    def _sums(self) -> dict[int, Expr | None]:
        """The sizes that just one short sum gives."""
        found: dict[int, Expr | None] = {}
        items = list(self._sizes.items())[:_NAMES_IN_TURN]
        sums = [(value + step, ("+", name, step)) for name, value in items for step in (1, -1)]
        pairs = [(m + n, ("+", a, b)) for (a, m), (b, n) in itertools.combinations(items, 2)]
        for size, expr in (*sums, *pairs):
            found[size] = None if size in found else expr
        return found
