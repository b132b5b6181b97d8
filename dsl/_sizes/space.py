"""The sizes that a signature and some branches admit.

Where it can, a fact is built into the names: `d % h == 0` makes `d` stand for `h` times a new name, and
`n == m` makes `n` stand for `m`. JAX's own algebra then sees `d // h * h` as `d`.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping

from dsl._sizes import solver
from dsl._sizes.bounds import bounds
from dsl._sizes.expressions import Expr, conjuncts, evaluate, is_condition, names_in, show, substitute
from dsl._sizes.polynomials import Product, collapse, expand, simplify, without


def primes() -> Iterator[int]:
    """Primes from 11 on: the smaller ones turn up as constants in programs."""
    return (n for n in itertools.count(11, 2) if all(n % d for d in range(3, int(n**0.5) + 1, 2)))


@dataclasses.dataclass(frozen=True)
class Space:
    minimums: Mapping[str, int]
    """The free names, with the least size of each."""
    definitions: Mapping[str, Expr] = dataclasses.field(default_factory=dict)
    """The other names, in terms of the free ones."""
    facts: tuple[Expr, ...] = ()
    """Conditions on the free names."""
    multiples: tuple[tuple[str, int, Product], ...] = ()
    """Each name that became a product, so that the product can be shown as that name."""

    def resolve(self, expr: Expr) -> Expr:
        """An expression or a condition in the free names."""
        if isinstance(expr, tuple) and is_condition(expr):
            return (expr[0], *map(self.resolve, expr[1:]))
        return simplify(substitute(expr, lambda name: self.definitions.get(name, name)))

    def assume(self, *conditions: Expr) -> "Space":
        space = self
        for condition in conditions:
            for fact in conjuncts(condition):
                space = space._assume(space.resolve(fact))
        return space

    def _assume(self, fact: Expr) -> "Space":
        if isinstance(fact, tuple) and fact[0] == "==":
            difference = expand(("-", fact[1], fact[2]))
            if not difference:
                return self
            match list(difference):
                case [(("%", str(name), divisor),)] if (space := self._as_multiple(name, divisor)) is not None:
                    return space
            for name in reversed(list(self.minimums)):
                rest = {product: count for product, count in difference.items() if product != (name,)}
                if difference.get((name,)) in (1, -1) and name not in names_in(collapse(rest)):
                    value = simplify(("*", -difference[name,], collapse(rest)))
                    return self._define(name, value)._assume((">=", value, self.minimums[name]))
        if self._is_evident(fact) or fact in self.facts:
            return self
        return dataclasses.replace(self, facts=(*self.facts, fact))

    def _is_evident(self, fact: Expr) -> bool:
        if not (isinstance(fact, tuple) and fact[0] == ">="):
            return False
        return bounds(simplify(("-", fact[1], fact[2])), self.minimums)[0] >= 0

    def _as_multiple(self, name: str, divisor: Expr) -> "Space | None":
        terms = list(expand(divisor).items())
        if len(terms) != 1 or name in names_in(divisor):
            return None
        ((factors, count),) = terms
        if count < 1 or not all(isinstance(factor, str) and self.minimums[factor] >= 1 for factor in factors):
            return None
        quotient = show(("//", name, divisor))
        minimums = {(quotient if other == name else other): least for other, least in self.minimums.items()}
        multiples = (*self.multiples, (name, count, (*factors, quotient)))
        return dataclasses.replace(self, minimums=minimums, multiples=multiples)._define(name, ("*", divisor, quotient))

    def _define(self, name: str, value: Expr) -> "Space":
        step = Space({}, {name: simplify(value)})
        definitions = {other: step.resolve(expr) for other, expr in self.definitions.items()} | dict(step.definitions)
        minimums = {other: least for other, least in self.minimums.items() if other != name}
        return Space(minimums, definitions, (), self.multiples).assume(*self.facts)

    def declared(self, expr: Expr) -> Expr:
        """An expression without the names that were made for quotients."""
        if self.multiples and isinstance(expr, tuple) and is_condition(expr):
            return (expr[0], *map(self.declared, expr[1:]))
        expr = self._in_signature_names(expr) if self.multiples else expr  # `d`, and not `d // h * h`
        for name, count, (*factors, quotient) in reversed(self.multiples):
            spelled = {quotient: ("//", name, collapse({tuple(factors): count}))}
            expr = substitute(expr, lambda free: spelled.get(free, free))  # noqa: B023
        return expr

    def complete(self, free: Mapping[str, int]) -> dict[str, int]:
        """The size of every name, given the free ones."""
        return {**free, **{name: evaluate(expr, free) for name, expr in self.definitions.items()}}

    def near(self, wished: Mapping[str, int], *more: Expr) -> dict[str, int] | None:
        """Admitted sizes for the free names, or None if there are none. May raise `solver.Undecided`."""
        sizes = {name: max(wished.get(name, 1), least) for name, least in self.minimums.items()}
        return solver.solve((*self.facts, *more), self.minimums, sizes)

    @functools.cached_property
    def generic(self) -> dict[str, int] | None:
        """Admitted sizes that are as unlike each other as can be."""
        return self.near(dict(zip(self.minimums, primes(), strict=False)))

    def show(self, expr: Expr) -> str:
        """A size in the names of the signature."""
        return show(self._in_signature_names(expr))

    def _in_signature_names(self, expr: Expr) -> Expr:
        terms = {}
        for product, count in expand(expr).items():
            product = tuple(
                (f[0], *map(self._in_signature_names, f[1:])) if isinstance(f, tuple) else f for f in product
            )
            for name, multiple, factors in reversed(self.multiples):
                while count % multiple == 0 and (rest := without(product, factors)) is not None:
                    product, count = (*rest, name), count // multiple
            terms[product] = count
        return collapse(terms, [*self.minimums, *self.definitions])
