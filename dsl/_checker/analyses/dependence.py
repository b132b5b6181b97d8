"""Which elements may differ between two runs whose arguments differ at one position of a dimension.

Most arrays keep the dimension in order: an element differs only if its own position along some axis is one that the
changed position may reach. That is a `Mark`, and it passes from node to node without the solver. Where an operation
loses it, as the scores of attention do, the solver follows the reads back to marked arrays, and may find it again.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import z3

from dsl._checker.analyses.elements import Element
from dsl._checker.analyses.fills import constants, is_filled, recipes
from dsl._checker.analyses.integers import Integers
from dsl._checker.analyses.loops import row_of
from dsl._checker.analyses.outlines import outline
from dsl._checker.analyses.reads import COPYING, POINTWISE, Read, reads
from dsl._checker.analyses.terms import Position, Term
from dsl._checker.ir.graph import Graph, Loop, Node
from dsl._checker.ir.primitives import REDUCTIONS, VIEWS
from dsl._sizes.expressions import Expr

_STEPS = 1500
_DEPTH = 60
"""Past so many elements in one question, or so far from the first, any element may differ."""
_PATIENCE = 400
"""In elements, of all the questions that found no proof."""
_CHECKPOINT = 16
"""A chain of copies is put to the solver when it is this long, so that no question has to reach far."""
_NOT_MIXING = POINTWISE | COPYING
_BY_SHAPES_ALONE = POINTWISE | VIEWS | REDUCTIONS | {"dot_general", "unstack"}
"""What these read does not depend on the values of their operands."""

T = TypeVar("T")


class Mark(NamedTuple):
    """An axis that runs through the dimension's positions, with this many elements for each."""

    axis: int
    stride: Expr = 1


Marks: TypeAlias = frozenset[Mark | Loop]
"""A loop is a mark if its turns are the positions."""


class Dependence:
    def __init__(
        self,
        graph: Graph,
        may_reach: Callable[[Any, Any], Any],
        sources: Mapping[Node, Sequence[int]],
        known: dict[Hashable, Any],
        is_refuted: Callable[[], bool],
    ) -> None:
        """`sources` has the arguments that differ, each with its axes of the dimension. Graphs may share `known`.

        `is_refuted` is asked once the proof goes badly: after a leak, each question has to reach further back.
        """
        self._is_refuted, self._wasted = functools.cache(is_refuted), 0
        self.graph, self.may_reach, self.sources = graph, may_reach, sources
        (self.length,) = {node.shape[axis] for node, axes in sources.items() for axis in axes}
        self.marks: dict[Node, Marks] = {x: frozenset(map(Mark, a) if len(a) == 1 else ()) for x, a in sources.items()}
        """Of each node that may differ."""
        self.answers: dict[object, tuple[Term, bool]] = {}
        space = graph.sizing.space
        unusual = (item for item in space.minimums.items() if item[1] != 1)  # a longer list only has more names
        self._known = known.setdefault((may_reach, self.length, *unusual, *space.facts), {})
        self._distances: dict[Node, int] = {}
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        if self.length != 1:
            self._visit([node for node in graph.nodes if node.inputs], 0)

    def keeps_order(self, node: Node, axes: Sequence[int]) -> bool:
        """Whether an element differs only if the changed position may reach its own, along one of these axes."""
        if node not in self.marks or self.length == 1 or any(Mark(axis) in self.marks[node] for axis in axes):
            return True
        return all(node.shape[axis] == self.length for axis in axes) and self._holds(node, [*map(Mark, axes)])

    def first_disorder(self, result: Node) -> Node:
        """For messages: where the marks were lost on the way to a result."""
        found, seen = [result], {result}
        for node in found:
            fresh = [x for x in node.inputs if x in self.marks and x.inputs and not self.marks[x] and x not in seen]
            seen.update(fresh)
            found += fresh
        mixing = [x for x in found if x.name not in _NOT_MIXING and x.shape.count(self.length) < 2]
        return min(mixing or found, key=self._order.__getitem__)

    def _visit(self, nodes: Sequence[Node], depth: int) -> None:
        for loop, run in itertools.groupby(nodes, lambda node: next(iter(_loops(node)[depth:]), None)):
            body = list(run)
            if loop is None:
                for node in body:
                    if node.name != "carry" and any(x in self.marks for x in node.inputs):
                        self.marks[node] = self._find_marks(node)
                continue
            carries = [node for node in body if node.name == "carry" and node.scopes[-1] is loop]
            self._weaken(carries, 0)
            self._visit(body, depth + 1)
            while self._weaken(carries, 1):
                self._weaken(carries, 0)
                self._visit(body, depth + 1)

    def _weaken(self, carries: Sequence[Node], operand: int) -> bool:
        """A loop's state is given every mark, and loses those that its first or its next value lacks."""
        before = [self.marks.get(carry) for carry in carries]
        for carry in (carry for carry in carries if carry.inputs[operand] in self.marks):
            if carry not in self.marks:
                self.marks[carry] = frozenset((*self._candidates(carry), *_loops(carry)))
            else:
                self.marks[carry] = self._kept(carry, operand)
            self.marks[carry] = self._kept(carry, 0) if carry.inputs[0] in self.marks else self.marks[carry]
        return before != [self.marks.get(carry) for carry in carries]

    def _kept(self, carry: Node, operand: int) -> Marks:
        value, loop = carry.inputs[operand], _loops(carry)[-1]

        def is_kept(mark: Mark | Loop) -> bool:
            if mark is not loop and mark in self.marks[value]:
                return True
            question = _Question(self)
            e = question.element(carry)
            after = e._replace(turns={**e.turns, loop: e.turns[loop] + 1 if operand else e.values.number(0)})
            source = question.follow(e, Read(value, e.position))
            return question.proves(question.is_reached(after, mark), e if operand else source, question.differs(source))

        return frozenset(filter(is_kept, _in_order(self.marks[carry], carry)))

    def _find_marks(self, node: Node) -> Marks:
        operands = [x for x in node.inputs if x in self.marks]
        marks = self._inherited(node, operands) if all(self.marks[x] for x in operands) else frozenset()
        distance = 1 + max(self._distances.get(x, 0) for x in operands)
        is_of_pairs = not isinstance(self.length, int) and node.shape.count(self.length) > 1
        is_worth_asking = (node.name not in _NOT_MIXING and not is_of_pairs) or distance % _CHECKPOINT == 0
        if not marks and is_worth_asking:
            marks = frozenset(mark for mark in self._candidates(node) if self._holds(node, [mark]))
        self._distances[node] = 0 if marks else distance
        return marks

    def _inherited(self, node: Node, operands: Sequence[Node]) -> Marks:
        turns: Marks = frozenset(x for x in _loops(node) if all(x in self.marks[operand] for operand in operands))
        if node.name in POINTWISE and all(x.shape == node.shape for x in operands):
            return frozenset.intersection(*(self.marks[x] for x in operands))
        needs_values = node.name not in _BY_SHAPES_ALONE
        key = outline(node, lambda x: needs_values and x.kind in ("b", "i", "u"), self._marks_of(node))
        return turns | self._recall(key, "reads", lambda: self._through_reads(node))

    def _marks_of(self, start: Node) -> Callable[[Node], Hashable]:
        return lambda x: (None if x is start else self.marks.get(x), tuple(self.sources.get(x, ())))

    def _recall(self, key: Hashable | None, question: Hashable, answer: Callable[[], T]) -> T:
        if key is None:
            return answer()
        if (key, question) not in self._known:
            self._known[key, question] = answer()
        return self._known[key, question]  # type: ignore[no-any-return]

    def is_vague(self, node: Node) -> bool:
        """Whether its marks say too little, as of a matrix of pairs that a mask may cut, or of joined indices."""
        is_coarse = node.shape.count(self.length) > 1 or (node.name == "concatenate" and node.kind == "i")
        return node in self.marks and node.name != "carry" and (is_coarse or not self.marks[node])

    def _through_reads(self, node: Node) -> Marks:
        if node.name == "reshape" and not node.params["dimensions"]:
            return frozenset(self._reshaped(node))
        e = _Question(self).element(node)
        return frozenset.intersection(*(self._passed(e, x) for x in reads(e) if x.node in self.marks))

    def _passed(self, e: Element, read: Read) -> Marks:
        """The marks of an operand whose index in a read is the very index, or the turn, of the element that reads."""
        own: list[tuple[Term, int | Loop]] = [(i, axis) for axis, i in enumerate(e.position)]
        own += [(_position(e, loop, turn), loop) for loop, turn in e.turns.items()]
        found = set[Mark | Loop]()
        for mark in self.marks[read.node]:
            if isinstance(mark, Mark):
                index, stride, size = read.position[mark.axis], mark.stride, read.node.shape[mark.axis]
            else:
                index, stride, size = _position(e, mark, {**e.turns, **read.turns}[mark]), 1, self.length
            index = z3.simplify(index)
            for place in (place for term, place in own if index.eq(z3.simplify(term))):
                if isinstance(place, int) and e.node.shape[place] == size:
                    found.add(Mark(place, stride))
                elif isinstance(place, Loop) and size == self.length:
                    found.add(place)
        return frozenset(found)

    def _reshaped(self, node: Node) -> Iterator[Mark]:
        """A reshape keeps the distance in memory from one position to the next."""
        operand, sizing = node.inputs[0], self.graph.sizing
        for mark in (mark for mark in self.marks[operand] if isinstance(mark, Mark)):
            distance = sizing.product((mark.stride, *operand.shape[mark.axis + 1 :]))
            for axis, size in enumerate(node.shape):
                stride = sizing.quotient(distance, sizing.product(node.shape[axis + 1 :]))
                if stride and sizing.quotient(size, sizing.product((stride, self.length))):
                    yield Mark(axis, stride)

    def _candidates(self, node: Node) -> list[Mark]:
        return [Mark(axis) for axis, size in enumerate(node.shape) if size == self.length]

    def _holds(self, node: Node, marks: Sequence[Mark]) -> bool:
        def ask() -> bool:
            question, is_a_start = _Question(self), node in self.sources or node.name == "carry"
            e = question.element(node)
            differs = question.differs(e) if is_a_start else question.reads_a_change(e)
            holds = question.proves(e.values.any(question.is_reached(e, mark) for mark in marks), e, differs)
            self._wasted += 0 if holds else question.size
            return holds

        def is_read_through(x: Node) -> bool:
            return x.kind in ("b", "i", "u") or bool(recipes(x)) or self.is_vague(x)

        if self._wasted > _PATIENCE and self._is_refuted():
            return False
        marks_of = self._marks_of(node)
        return self._recall(
            outline(node, is_read_through, lambda x: (marks_of(x), str(recipes(x) or ""))), (*marks,), ask
        )


class _Question:
    """The terms of one question. Integers are those of the first run."""

    def __init__(self, dependence: Dependence) -> None:
        self._of, self._values = dependence, Integers(dependence.graph)
        self._changed = self._values.variable()
        self._answers: dict[object, tuple[Element, Term]] = {}
        self._depth = 0

    @property
    def size(self) -> int:
        return len(self._answers)

    def element(self, node: Node) -> Element:
        return Element(self._values, node, self._values.position(node), self._values.turns(node))

    def follow(self, e: Element, read: Read) -> Element:
        return Element(self._values, read.node, read.position, self._values.turns(read.node, {**e.turns, **read.turns}))

    def proves(self, claim: Term, e: Element, differs: Term) -> bool:
        values = self._values
        exists = values.inside([self._changed, *e.position], [self._of.length, *e.node.shape])
        doubt = values.all((exists, values.runs(e.node, e.turns, _loops(e.node)), differs, z3.Not(claim)))
        whole = values.all((doubt, *values.facts))  # kept with its answer, so that its id is not used again
        key = whole.get_id(), *values.names, *_ids([*values.names.values()])
        if key not in self._of.answers:
            self._of.answers[key] = whole, values.can(doubt) is False
        return self._of.answers[key][1]

    def is_reached(self, e: Element, mark: Mark | Loop) -> Term:
        if isinstance(mark, Loop):
            position = _position(e, mark, e.turns[mark])
        elif e.node.shape[mark.axis] == self._of.length:
            position = e.position[mark.axis]
        else:
            position = e.position[mark.axis] / self._values.size(mark.stride) % self._values.axis(self._of.length)
        return self._of.may_reach(self._changed, position)

    def differs(self, e: Element) -> Term:
        """A condition that holds if an element differs between the runs."""
        marks = self._of.marks.get(e.node)
        if marks is None:
            return self._values.any(())
        if e.node in self._of.sources:
            return self._values.any(e.position[axis] == self._changed for axis in self._of.sources[e.node])
        conditions = [self.is_reached(e, mark) for mark in _in_order(marks, e.node)]
        if self._of.is_vague(e.node):
            conditions.append(self._remembered(e, None, lambda: self.reads_a_change(e), otherwise=True))
        return self._values.all(conditions)

    def reads_a_change(self, e: Element) -> Term:
        options = []
        for read in (read for read in reads(e) if read.node in self._of.marks):
            conditions = [self.differs(self.follow(e, read)), *([] if read.when is None else [read.when])]
            if read.hidden_by is not None and read.hidden_by[1] in constants(read.hidden_by[0].node):
                is_hidden = self._is(e, *read.hidden_by)
                conditions.append(z3.Or(z3.Not(is_hidden), self.differs(self.follow(e, read.hidden_by[0]))))
            options.append(self._values.all(conditions))
        return self._values.any(options)

    def _is(self, reader: Element, read: Read, value: float) -> Term:
        e = self.follow(reader, read)
        return self._remembered(e, value, lambda: is_filled(e, value, self._is), otherwise=False)

    def _remembered(self, e: Element, label: object, compute: Callable[[], Term], otherwise: bool) -> Term:
        key = (e.node, label, *_ids([*e.turns.values(), *e.position]))
        if key not in self._answers:
            if len(self._answers) > _STEPS or self._depth > _DEPTH:
                return z3.BoolVal(otherwise, self._values.context)
            self._depth += 1
            self._answers[key] = e, compute()  # holding the element keeps the ids of its terms from being used again
            self._depth -= 1
        return self._answers[key][1]


def _position(e: Element, loop: Loop, turn: Term) -> Term:
    return turn if loop.length is None else row_of(e, loop, turn)


def _ids(terms: Position) -> list[int]:
    return [term.get_id() for term in terms]


def _loops(node: Node) -> list[Loop]:
    return [scope for scope in node.scopes if isinstance(scope, Loop)]


def _in_order(marks: Marks, node: Node) -> list[Mark | Loop]:
    """A set's order depends on addresses, and the order of terms decides how many steps the solver takes."""
    return [*sorted((x for x in marks if isinstance(x, Mark)), key=str), *(x for x in _loops(node) if x in marks)]
