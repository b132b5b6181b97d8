"""Arrays of integers and of booleans, as functions from a position to a term of the solver.

    values = Integers(graph)
    i, j = position = values.position(mask)
    values.proves(z3.Not(values.at(mask, position)), values.inside(position, mask.shape), j > i)

The terms admit every real run, and more: floats are not followed, and the result of a primitive with no rule, or of
arithmetic that overflows, may be anything. So a proof holds at all sizes, but an example has to be replayed.
"""

from collections.abc import Sequence

import z3

from dsl._checker.analyses.arithmetic import ARITHMETIC
from dsl._checker.analyses.elements import Element, Turns
from dsl._checker.analyses.interpreter import table
from dsl._checker.analyses.loops import CONTROL_FLOW
from dsl._checker.analyses.moves import MOVES
from dsl._checker.analyses.terms import Position, Term, Terms
from dsl._checker.ir.graph import Branch, Graph, Loop, Node
from dsl._sizes.expressions import Expr

_RULES = table(ARITHMETIC | MOVES | CONTROL_FLOW)
_STEPS = 1500
_DEPTH = 90
"""Beyond so many elements, or so far from the one that was asked for, an element may be anything."""


class Integers(Terms):
    def __init__(self, graph: Graph, *, has_limits: bool = True, depth: int = 0) -> None:
        """Without `has_limits`, integers have any size and never overflow. That proves nothing of a real run."""
        super().__init__(graph)
        self.has_limits = has_limits
        self.elements: dict[object, tuple[Element, Term]] = {}
        """Those that have been asked for."""
        self._turns: dict[Loop, Term] = {}
        self._depth = depth

    def afresh(self) -> "Integers":
        """For another question."""
        return Integers(self.graph, has_limits=self.has_limits, depth=self._depth // 2)

    def position(self, node: Node) -> list[Term]:
        """Variables for any position. `inside` is the condition that it is one of the node's."""
        return [self.number(0) if size == 1 else self.variable() for size in node.shape]

    def turns(self, node: Node, given: Turns | None = None) -> Turns:
        """The turn of each loop around a node. By default it is a variable, the same one each time."""
        loops = [scope for scope in node.scopes if isinstance(scope, Loop)]
        self._turns |= {loop: self.variable() for loop in loops if loop not in self._turns}
        return {loop: (given or {}).get(loop, self._turns[loop]) for loop in loops}

    def at(self, node: Node, position: Position, turns: Turns | None = None) -> Term:
        """An element of an array of integers or of booleans, as a term of that sort."""
        element = Element(self, node, [self.number(i) for i in position], self.turns(node, turns))
        key = (node, *(term.get_id() for term in (*element.turns.values(), *element.position)))
        if key not in self.elements:
            is_affordable = len(self.elements) < _STEPS and self._depth < _DEPTH
            rule = _RULES.get(node.name) if is_affordable else None
            self._depth += 1
            term = rule(element) if rule else None
            self._depth -= 1
            self.elements[key] = element, element.anything() if term is None else term
        return self.elements[key][1]

    def keeps_to(self, value: Term, low: Expr, end: Expr, also: int | None) -> Term:
        inside = z3.And(value >= self.size(low), value < self.size(end))
        return inside if also is None else z3.Or(inside, value == also)

    def runs(self, node: Node, turns: Turns | None = None, scopes: Sequence[Loop | Branch] | None = None) -> Term:
        """What holds whenever a node is computed: its branches are taken, and its loops have not ended."""
        turns, conditions = self.turns(node, turns), []
        for scope in node.scopes if scopes is None else scopes:
            if isinstance(scope, Branch):
                conditions.append(self.at(scope.selector, (), turns) == scope.case)
            elif scope.length is not None:
                conditions.append(self.inside([turns[scope]], [scope.length]))
            elif scope.condition is None or scope.condition.shape or node in scope.test:
                conditions.append(turns[scope] >= 0)
            else:
                conditions.append(z3.And(turns[scope] >= 0, self.at(scope.condition, (), turns)))
        return self.all(conditions)
