"""The solver's terms for sizes and for what is not known, and the questions that can be put to it.

Importing Z3 is slow, so import this module, and those that use it, only where there is a question to ask.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import z3

from dsl._checker.ir.graph import Graph
from dsl._sizes.expressions import SIZES, Algebra, Expr, evaluate, names_in

Term: TypeAlias = Any
Position: TypeAlias = Sequence[Term]

LARGEST_SIZE = 2**31 - 1
"""Proofs assume that the size of an axis fits an i32."""
_EFFORT = 400_000
"""In the solver's own steps, so that an answer does not depend on the machine's load."""
_BACKSTOP_MS = 60_000
"""For the few loops of Z3 that count no steps."""


def smaller(a: Term, b: Term) -> Term:
    return z3.If(a <= b, a, b)


def larger(a: Term, b: Term) -> Term:
    return z3.If(a >= b, a, b)


class Terms:
    """Terms about one graph, and the facts that hold of them in every run. Make one for each question."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.context = graph.facts.get(Terms) or graph.facts.setdefault(Terms, z3.Context())
        self.facts: list[Term] = []
        self.names: dict[str, Term] = {}
        """The free dimensions that have been mentioned."""
        self.model: Any = None
        """What the latest question that could be met was met by."""
        self._sizes: dict[Expr, Term] = {}
        self._axes: set[Expr] = set()
        self._functions: dict[object, Any] = {}
        self._count = itertools.count()
        self._unstated = list(graph.sizing.space.facts) if graph.sizing.is_symbolic else []

    def number(self, value: int | Term) -> Term:
        return z3.IntVal(value, self.context) if isinstance(value, int) else value

    def all(self, conditions: Iterable[Term]) -> Term:
        return z3.And(*conditions, self.context)

    def any(self, conditions: Iterable[Term]) -> Term:
        return z3.Or(*conditions, self.context)

    def variable(self) -> Term:
        return z3.Int(f"i{next(self._count)}", self.context)

    def unknown(self, key: object, arguments: Position, is_bool: bool = False) -> Term:
        """Some function of the arguments: the same one for the same key."""
        if key not in self._functions:
            whole = z3.IntSort(self.context)
            result = z3.BoolSort(self.context) if is_bool else whole
            self._functions[key] = z3.Function(f"f{next(self._count)}", *[whole] * len(arguments), result)
        return self._functions[key](*arguments)

    def size(self, size: Expr) -> Term:
        if size not in self._sizes:
            sizing = self.graph.sizing
            self._sizes[size] = self.number(self._evaluate(size) if sizing.is_symbolic else sizing.at_sample(size))
        return self._sizes[size]

    def axis(self, size: Expr) -> Term:
        """The size of an axis of some array in the graph."""
        term = self.size(size)
        if size not in self._axes and not z3.is_int_value(term):
            self._axes.add(size)
            self.facts.append(term <= LARGEST_SIZE)
        return term

    def inside(self, position: Position, shape: Sequence[Expr]) -> Term:
        return self.all(z3.And(i >= 0, i < self.axis(size)) for i, size in zip(position, shape, strict=True))

    def can(self, *conditions: Term) -> bool | None:
        """Whether the conditions can hold together, for all that is known. None if the solver cannot tell."""
        while tied := [fact for fact in self._unstated if not self.names.keys().isdisjoint(names_in(fact))]:
            self._unstated = [fact for fact in self._unstated if fact not in tied]
            self.facts += [self._evaluate(fact) for fact in tied]
        solver = z3.SimpleSolver(ctx=self.context)
        solver.set(rlimit=_EFFORT, timeout=_BACKSTOP_MS, ctrl_c=False)
        solver.add(self.all((*self.facts, *conditions)))
        answer = solver.check()
        if answer == z3.sat:
            self.model = solver.model()
        self.graph.undecided += answer == z3.unknown
        return None if answer == z3.unknown else bool(answer == z3.sat)

    def proves(self, claim: Term, *given: Term) -> bool:
        return self.can(*given, z3.Not(claim)) is False

    def value(self, term: Term) -> int:
        """A term's value in the latest model."""
        found = self.model.eval(term, model_completion=True)
        return int(z3.is_true(found) if z3.is_bool(found) else found.as_long())

    def _evaluate(self, expr: Expr) -> Term:
        for name in names_in(expr):
            if name not in self.names:
                self.names[name] = term = self.variable()
                self.facts += [term >= self.graph.sizing.space.minimums.get(name, 0), term <= LARGEST_SIZE]
        return evaluate(expr, self.names, self._algebra())

    def _algebra(self) -> Algebra:
        def floor_divide(a: Term, b: Term) -> Term:
            a, b = self.number(a), self.number(b)
            return z3.If(b > 0, a / b, -a / -b)  # Z3 rounds down only for a positive divisor

        def remainder(a: Term, b: Term) -> Term:
            a, b = self.number(a), self.number(b)
            if z3.is_int_value(z3.simplify(b)):
                return a - b * floor_divide(a, b)
            # A roll takes a small number modulo a size, and the solver is slow to see how little that does.
            near = z3.If(z3.And(-b <= a, a < 0), a + b, a - b * floor_divide(a, b))
            return z3.If(z3.And(a >= 0, a < b), a, near)

        def power(base: Term, exponent: Term) -> Term:
            if isinstance(exponent, int) and 0 < exponent <= 8:
                return z3.Product([self.number(base)] * exponent)
            return self.unknown("**", [self.number(base), self.number(exponent)])

        return {
            **SIZES,
            "//": floor_divide,
            "%": remainder,
            "/": lambda a, b: z3.If(b * floor_divide(a, b) == a, floor_divide(a, b), -1),
            "**": power,
            "max": lambda a, b: larger(self.number(a), b),
            "min": lambda a, b: smaller(self.number(a), b),
            "and": lambda *both: self.all(both),
            "or": lambda *either: self.any(either),
            "not": lambda a: z3.Not(a, self.context),
        }
