"""One way through a function's branches on sizes.

A path follows one set of sizes, its sample. Where a comparison could go the other way at other sizes, it
leaves a space of those sizes behind, to be traced in turn.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Collection
from typing import Any

import jax

from dsl._compat.frames import Site, user_frame
from dsl._compat.symbolic import Relation, native_text
from dsl._core.proof import state
from dsl._sizes.bounds import bounds, implies
from dsl._sizes.expressions import Expr, holds, names_in, parse, substitute
from dsl._sizes.polynomials import expand, simplify
from dsl._sizes.solver import Undecided, solve
from dsl._sizes.space import Space

MAX_BRANCHES = 48
"""On one path. A loop that a size controls has no end of them."""
_BRANCHES_AT_A_SITE = 6
_DEEPEST = 32
_LARGEST_SIZE = 2**31 - 2


class TooManyBranches(BaseException):
    """Stops a trace. Not an `Exception`, so that the traced code cannot swallow it."""


class SymbolicPath:
    def __init__(self, space: Space, sample: dict[str, int], static: Collection[str]) -> None:
        """`static` are the names that stand for plain ints, of which a proof can say nothing."""
        self.space = space
        self.sample = sample
        self.branches: list[Expr] = []
        self.others: list[tuple[Space, dict[str, int]]] = []
        self.gap: tuple[str, Site | None] | None = None
        """Why this trace is no proof."""
        self.minor_gap: tuple[str, Site | None] | None = None
        self.last_claim: Expr | None = None
        """The latest claim that is false here and may hold at other sizes: the cause, if an error follows."""
        self.has_floats = False
        self.deciding_int: str | None = None
        self._static = static
        self._scope, self._names = self._declare()
        self.used: list[Expr] = []
        """The facts that answers in the body have rested on so far."""
        self._grounds: dict[Expr, tuple[Expr, ...]] = {}
        self._facts = dict.fromkeys(space.facts)
        self._known: dict[Expr, tuple[Expr, ...]] = {}
        self._sites: collections.Counter[Site | None] = collections.Counter()
        self._seen: dict[int, tuple[Any, Expr]] = {}
        self._expression = functools.cache(self._read)
        variables = (jax.export.symbolic_shape(variable, scope=self._scope)[0] for variable in self._names)
        # JAX takes every variable to be at least 1.
        least = space.minimums.items()
        self.variables: dict[str, Any] = {
            name: v if n == 1 else v + (n - 1) for (name, n), v in zip(least, variables, strict=True)
        }

    def _declare(self) -> tuple[Any, dict[str, str]]:
        """JAX's scope, and the free name that each of its variables stands for, in order."""
        return jax.export.SymbolicScope(), {f"v{index}": name for index, name in enumerate(self.space.minimums)}

    def sizes(self) -> dict[str, Any]:
        """A symbolic size for every name. Call it while this path is watching."""
        return self.space.complete(self.variables)

    def owns(self, size: Any) -> bool:
        return size.scope is self._scope

    def expression(self, size: Any) -> Expr:
        if type(size) is int:
            return size
        if id(size) not in self._seen:  # holding the size keeps its id from being used again
            self._seen[id(size)] = size, self._expression(native_text(size))
        return self._seen[id(size)][1]

    def is_static(self, name: str) -> bool:
        return name in self._static

    def assumes(self, facts: list[Expr]) -> bool:
        is_assumed = all(fact in self._facts for fact in facts)
        self.used += facts if is_assumed else ()
        return is_assumed

    def grounds_about(self, names: Collection[str]) -> list[Expr]:
        """The facts behind the body's answers so far about these names alone."""
        settled = self._grounds.items()
        return [fact for claim, facts in settled if all(name in names for name in names_in(claim)) for fact in facts]

    def grounds_for_zero(self, size: Any) -> tuple[Expr, ...] | None:
        """The facts behind the answer that a size is 0, or None if the solver could not tell."""
        return self._known.get(self._claim(size, "=="), () if self.expression(size) == 0 else None)

    def _read(self, text: str) -> Expr:
        def free(variable: str) -> Expr:
            name = self._names[variable]
            return name if self.space.minimums[name] == 1 else ("+", name, 1 - self.space.minimums[name])

        if text.count("(") > _DEEPEST:  # JAX's algebra takes exponential time on such sizes
            self.give_up("a size is divided again and again")
            raise TooManyBranches
        return simplify(substitute(parse(re.sub(r"(^|\(|, )- ", r"\g<1>0 - ", text).replace("^", "**")), free))

    def show(self, size: Any) -> str:
        return self.space.show(substitute(self.expression(size), lambda name: 0 if name[0] == "-" else name))

    def is_bounded(self, size: Any, of_arrays: bool) -> bool:
        terms = expand(self.expression(size))
        is_one_name = [(len(product), abs(count)) for product, count in terms.items() if product] == [(1, 1)]
        return abs(terms.get((), 0)) >= _LARGEST_SIZE and (is_one_name or of_arrays)

    def holds_at_sample(self, size: Any, relation: Relation) -> bool:
        claim = self._claim(size, relation)
        answer = holds(claim, self.sample)
        if not answer and _sides_have_names(claim):
            self.last_claim = claim
        return answer

    def proves(self, size: Any, relation: Relation) -> bool:
        claim = self._claim(size, relation)
        if not holds(claim, self.sample):
            return False
        try:
            return self._counterexample(claim, True) is None
        except Undecided:
            return False

    def decide(self, size: Any, relation: Relation) -> bool:
        claim = self._claim(size, relation)
        answer = holds(claim, self.sample)
        try:
            other = self._counterexample(claim, answer)
        except Undecided:
            self.give_up(f"cannot decide whether `{self.show(size)} {relation} 0`")
            return answer
        if other is not None:
            self._branch(claim, answer, other)
        if not answer and _sides_have_names(claim):
            self.last_claim = claim
        return answer

    def give_up(self, reason: str, unless_it_raises: bool = False) -> None:
        gap = (reason, self._site())
        if unless_it_raises:
            self.minor_gap = self.minor_gap or gap
        else:
            self.gap = self.gap or gap

    def note_static(self, expr: Expr) -> bool:
        """Give up if an expression has a plain int in it."""
        for name in names_in(expr) if self._static else ():
            if name in self._static:
                name = name.lstrip("-")
                self.deciding_int = self.deciding_int or name
                self.give_up(
                    f'the int `{name}` affects shapes or branches; if it is a size, write `where="{name} >= 1"`'
                )
                return True
        return False

    def _claim(self, size: Any, relation: Relation) -> Expr:
        return (relation, self.expression(size), 0)

    def _counterexample(self, claim: Expr, answer: bool) -> dict[str, int] | None:
        """Sizes on this path at which a claim does not have this answer."""
        assert isinstance(claim, tuple)
        if type(claim[1]) is int:
            return None
        if claim not in self._known:
            if self.note_static(claim):
                raise Undecided
            grounds = self._near_grounds(claim, answer)
            if grounds is None:
                if (found := self.space.near(self.sample, *self.branches, _stated(claim, not answer))) is not None:
                    return found
                grounds = tuple(self._facts)
            self._known[claim] = grounds
        if state.scope is not None and self._known[claim]:
            self._use(claim)
        return None

    def _use(self, claim: Expr) -> None:
        self._grounds[claim] = self._known[claim]
        self.used += self._known[claim]

    def _near_grounds(self, claim: tuple[Any, ...], answer: bool) -> tuple[Expr, ...] | None:
        """The facts, about a claim's own names alone, that settle it. Most claims need none."""
        low, high = bounds(claim[1], self.space.minimums)
        if high < 0 or (low >= 0 if claim[0] == ">=" else low > 0):
            return ()
        if _stated(claim, answer) in self._facts:
            return (_stated(claim, answer),)
        names = set(names_in(claim))
        facts = tuple(fact for fact in self._facts if names.issuperset(names_in(fact)))
        for fact in facts:
            if implies(fact, _stated(claim, answer), self.space.minimums):  # spares most proofs the import of z3
                return (fact,)
        with contextlib.suppress(Undecided):
            wished = {name: self.sample[name] for name in names_in(claim)}
            if solve((*facts, _stated(claim, not answer)), self.space.minimums, wished) is None:
                return facts
        return None

    def _branch(self, claim: Expr, answer: bool, other: dict[str, int]) -> None:
        site = self._site()
        self._sites[site] += 1
        if len(self.branches) >= MAX_BRANCHES or (site is not None and self._sites[site] > _BRANCHES_AT_A_SITE):
            self.give_up("a loop or a recursion branches on sizes again and again")
            raise TooManyBranches
        space = self.space.assume(*self.branches, _stated(claim, not answer))
        self.others.append((space, other))
        self.branches.append(_stated(claim, answer))
        self._facts[_stated(claim, answer)] = None
        self._known[claim] = (_stated(claim, answer),)
        self._use(claim)

    @staticmethod
    def _site() -> Site | None:
        frame = user_frame() if state.scope is not None else None  # outside the body, it is the checker's caller
        return None if frame is None else Site(frame.f_code, frame.f_lasti)


def _sides_have_names(claim: Expr) -> bool:
    """Whether a claim ties sizes together. One such as `n == 1` is mostly a test for broadcasting."""
    assert isinstance(claim, tuple)
    polynomial = expand(claim[1])
    if any(isinstance(factor, tuple) for product in polynomial for factor in product):  # as in `n % 4 == 0`
        return True
    return len(polynomial) > 1 and not (claim[0] == "==" and len(polynomial) == 2 and polynomial.get(()) in (1, -1))


def _stated(claim: Expr, answer: bool) -> Expr:
    assert isinstance(claim, tuple)
    return claim if answer else ({"==": "!=", ">=": "<"}[claim[0]], *claim[1:])
