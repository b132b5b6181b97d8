"""One element of an array of integers or booleans, as the rule for its primitive sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import z3

from dsl._checker.analyses.ranges import limits_of
from dsl._checker.analyses.terms import Position, Term
from dsl._checker.ir.graph import Loop, Node

if TYPE_CHECKING:
    from dsl._checker.analyses.integers import Integers

Turns: TypeAlias = Mapping[Loop, Term]
"""How many turns each loop around a node has made."""


class Element(NamedTuple):
    values: "Integers"
    node: Node
    position: Position
    turns: Turns

    def of(self, operand: int | Node, position: Position | None = None) -> Term:
        """An element of an operand: by default the one that an elementwise primitive reads."""
        node = self.node.inputs[operand] if isinstance(operand, int) else operand
        if position is None:
            axes = zip(self.position, node.shape, strict=False)
            position = [self.values.number(0) if size == 1 else i for i, size in axes]
        return self.values.at(node, position, self.turns)

    def unknown(self, label: object, is_bool: bool = False) -> Term:
        """Something that this element decides, and of which nothing else is known."""
        return self.values.unknown((self.node, label), [*self.turns.values(), *self.position], is_bool)

    def anything(self) -> Term:
        """Any value of the dtype."""
        value = self.unknown("value", self.node.kind == "b")
        if self.node.kind != "b" and self.values.has_limits:
            low, high = limits_of(self.node)
            self.values.facts.append(z3.And(value >= low, value <= high))
        return value

    def wrapped(self, exact: Term) -> Term:
        """The result of arithmetic. If it overflows, it may be anything."""
        if not self.values.has_limits:
            return exact
        low, high = limits_of(self.node)
        return z3.If(z3.And(exact >= low, exact <= high), exact, self.anything())

    def know(self, fact: Term) -> None:
        """State a fact of this element, which is true only if there is such an element."""
        exists = z3.And(self.values.inside(self.position, self.node.shape), self.values.runs(self.node, self.turns))
        self.values.facts.append(z3.Implies(exists, fact))

    def somewhere(self, operand: Node, axes: Sequence[int], rest: Position, label: object = "") -> list[Term]:
        """Some position in an operand, which is `rest` on its other axes."""
        others, position = iter(rest), []
        for axis, size in enumerate(operand.shape):
            position.append(self.unknown((label, axis)) if axis in axes else next(others))
            if axis in axes:
                end = self.values.axis(size)
                self.values.facts.append(z3.Implies(end > 0, z3.And(position[-1] >= 0, position[-1] < end)))
        return position


Rule: TypeAlias = Callable[[Element], Term | None]
"""None says that the element may be anything."""
