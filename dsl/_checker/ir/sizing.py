"""How the sizes in a trace relate to the signature's names."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from dsl._sizes.expressions import Expr, evaluate
from dsl._sizes.polynomials import collapse, expand, without
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space

_LEAST_GENERIC = 5
"""Smaller sizes turn up as constants in programs."""


@dataclasses.dataclass(frozen=True)
class Sizing:
    space: Space
    sample: dict[str, int]
    """A size for every name."""
    size: Callable[[Any], Expr]
    """A size of the trace as an expression in the free names. Equal sizes get equal expressions."""
    is_symbolic: bool
    is_generic: bool
    """Whether equal sizes are one dimension, and a size of 1 is written in the program."""

    @classmethod
    def symbolic(cls, space: Space, sample: Mapping[str, int], expression: Callable[[Any], Expr]) -> "Sizing":
        """For a trace that holds at all sizes of a space."""
        sizes = dict(sample)
        for name, count, (*divisors, quotient) in space.multiples:  # a branch may have added a name to the space
            sizes.setdefault(str(quotient), sizes[name] // (count * math.prod(sizes[str(d)] for d in divisors)))
        resolve = functools.cache(lambda expr: _normal(_cancel(space.resolve(expr))))
        is_generic = {0, 1}.isdisjoint(space.definitions.values())
        return cls(space, sizes, lambda size: resolve(expression(size)), True, is_generic)

    @classmethod
    def concrete(cls, space: Space, sizes: Mapping[str, int], constants: Collection[int]) -> "Sizing":
        """For a trace at these sizes alone. `constants` are the ints that the traced code mentions."""
        free = {size: name for name, size in sizes.items() if name in space.minimums}
        is_distinct = len(free) == len(sizes.keys() & space.minimums) and all(size > 1 for size in sizes.values())
        is_generic = is_distinct and all(size >= _LEAST_GENERIC for size in free)
        name = functools.cache(lambda size: _name(size, free) if is_generic and size not in constants else size)
        return cls(space, dict(sizes), name, False, is_generic)

    def at_sample(self, size: Expr) -> int:
        return int(evaluate(size, self.sample))

    def product(self, sizes: Iterable[Expr]) -> Expr:
        product = _product(sizes)
        return _normal(product) if self.is_symbolic else self.size(self.at_sample(product))

    def quotient(self, size: Expr, divisor: Expr) -> Expr | None:
        """The one size divided by the other, if that leaves no remainder."""
        if self.is_symbolic or divisor == 0:
            return _divide(size, divisor)
        quotient, remainder = divmod(self.at_sample(size), self.at_sample(divisor))
        return None if remainder else self.size(quotient)

    def near(self, wish: Mapping[str, int], *conditions: Expr) -> dict[str, int] | None:
        """Admitted sizes for every name, or None if the solver finds none."""
        with contextlib.suppress(Undecided):
            free = self.space.near(wish, *conditions)
            return None if free is None else self.space.complete(free)
        return None


def _product(sizes: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda a, b: ("*", a, b), (1, *sizes))


@functools.lru_cache(maxsize=4096)
def _normal(size: Expr) -> Expr:
    terms = expand(size)
    return terms.get((), 0) if set(terms) <= {()} else collapse(dict(sorted(terms.items(), key=str)))


def _cancel(size: Expr) -> Expr:
    """Carry out the divisions that leave no remainder, such as JAX writes for the -1 of a reshape."""
    if not isinstance(size, tuple):
        return size
    symbol, a, b = size[0], *map(_cancel, size[1:])
    return (symbol == "//" and _divide(_normal(a), _normal(b))) or (symbol, a, b)


@functools.lru_cache(maxsize=4096)
def _divide(size: Expr, divisor: Expr) -> Expr | None:
    """Long division of polynomials."""
    if size == 0 or divisor == 0:
        return 0 if divisor else None
    top, bottom = (max(expand(side), key=lambda term: (len(term), [*map(str, term)])) for side in (size, divisor))
    count, scale = expand(size)[top], expand(divisor)[bottom]
    if (factors := without(top, bottom)) is None or count % scale:
        return None
    term = _product((count // scale, *factors))
    rest = _divide(_normal(("-", size, ("*", term, divisor))), divisor)
    return None if rest is None else _normal(("+", term, rest))


def _name(size: int, names: Mapping[int, str]) -> Expr:
    """A concrete size as a product of names, or else as the one short sum that gives it."""
    rest, factors = size, list[Expr]()
    for value in sorted(names, reverse=True):
        while rest and rest % value == 0:
            rest //= value
            factors.append(names[value])
    if rest >= _LEAST_GENERIC:
        terms: dict[int, Expr] = {**names, 1: 1, -1: -1}
        sums = [("+", terms[a], terms[b]) for a, b in itertools.combinations(terms, 2) if a + b == size]
        if len(sums) == 1:
            return _normal(sums[0])
    return _normal(_product((rest, *factors)))
