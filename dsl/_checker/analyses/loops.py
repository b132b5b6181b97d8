"""Rules for loops and branches. A loop's state is known by invariants: likely ones are tried, and kept if inductive."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import z3

from dsl._checker.analyses.elements import Element, Rule
from dsl._checker.analyses.interpreter import Names
from dsl._checker.analyses.moves import first_that_holds
from dsl._checker.analyses.terms import Term
from dsl._checker.ir.graph import Graph, Loop, Node
from dsl._checker.ir.primitives import FORMS, ORDERINGS, SCATTERS
from dsl._sizes.expressions import Expr


class _State(NamedTuple):
    """An element of a loop's state, after some turns."""

    element: Element
    value: Term
    turn: Term
    beside: Callable[[Node], Term]
    """The same element of another part of the state."""

    @property
    def first(self) -> Term:
        return self.element.of(0)


Invariant: TypeAlias = Callable[[_State], Term]
Invariants: TypeAlias = dict[Node, list[Invariant]]

_MOST_CARRIES = 8
_MOST_SIZES = 5
_SEARCHES = SCATTERS | {"gather", "dynamic_slice", "dynamic_update_slice", "argmax", "argmin"}


def _loop_of(node: Node) -> Loop:
    loop = node.scopes[-1]
    assert isinstance(loop, Loop)
    return loop


def _carry(e: Element) -> Term | None:
    loop = _loop_of(e.node)
    if loop.condition is not None and loop.condition.shape:  # under `vmap`, each example stops at its own turn
        return None
    turn, value = e.turns[loop], e.anything()
    claims = [invariant(_State(e, value, turn, e.of)) for invariant in _invariants(e, loop).get(e.node, ())]
    if loop not in e.node.inputs[1].before(FORMS).scopes:  # such as a flag that is true only at the first turn
        claims.append(
            z3.Implies(turn > 0, value == e.values.at(e.node.inputs[1], e.position, {**e.turns, loop: turn - 1}))
        )
    is_reached = turn >= 0 if loop.length is None else z3.And(turn >= 0, turn <= e.values.axis(loop.length))
    outside = e.values.runs(e.node, e.turns, e.node.scopes[:-1])
    exists = z3.And(is_reached, outside, e.values.inside(e.position, e.node.shape))
    e.values.facts.append(z3.Implies(exists, e.values.all([*claims, z3.Implies(turn == 0, value == e.of(0))])))
    return value


def row_of(e: Element, loop: Loop, turn: Term) -> Term:
    """The row of a turn, or the turn of a row."""
    assert loop.length is not None
    return e.values.axis(loop.length) - 1 - turn if loop.is_reversed else turn


def _scan_in(e: Element) -> Term:
    loop = _loop_of(e.node)
    return e.of(0, [row_of(e, loop, e.turns[loop]), *e.position])


def _inner_loop(node: Node, inner: Node) -> Loop | None:
    """The loop that a `scan_out` or a `loop_out` leaves, unless its operand was made outside it."""
    return _loop_of(inner) if len(inner.scopes) > len(node.scopes) else None


def _scan_out(e: Element) -> Term:
    (row,), (at, *rest) = e.node.inputs, e.position
    loop = _inner_loop(e.node, row)
    return e.values.at(row, rest, {**e.turns, loop: row_of(e, loop, at)} if loop else e.turns)


def _loop_out(e: Element) -> Term | None:
    last, first, *_ = e.node.inputs
    if (loop := _inner_loop(e.node, last)) is None:
        return z3.If(e.unknown("has turned", is_bool=True), e.of(last), e.of(first))
    if loop.condition is not None and loop.condition.shape:
        return None
    if loop.length is not None:
        turns = e.values.axis(loop.length)
    else:
        turns = e.values.unknown(loop, list(e.turns.values()))
        e.know(z3.Or(turns == 0, e.values.runs(last, {**e.turns, loop: turns - 1})))
    return z3.If(turns == 0, e.of(first), e.values.at(last, e.position, {**e.turns, loop: turns - 1}))


def _branch_out(e: Element) -> Term:
    selector, *results = e.node.inputs
    which = e.of(selector, ())
    options = [(which == case, e.of(result)) for case, result in enumerate(results)]
    return first_that_holds([*options, (True, e.anything())])


def _invariants(e: Element, loop: Loop) -> Invariants:
    known: dict[Loop, Invariants] = e.node.graph.facts.setdefault((_invariants, e.values.has_limits), {})
    for scope in e.node.scopes:  # outermost first, so that none rests on an inner one that is still on trial
        if isinstance(scope, Loop) and scope not in known:
            carries = [x for x in e.node.graph.nodes if x.name == "carry" and x.scopes[-1] is scope]
            whole = [x for x in carries if x.kind in ("i", "u")][:_MOST_CARRIES]
            known[scope] = {carry: list(_candidates(carry, whole)) for carry in whole}
            try:
                for is_first in (True, False) if whole else ():
                    while _drop_false(e, scope, known[scope], is_first):
                        for inner in _loops_in(e.node.graph, scope):
                            known.pop(inner, None)
            except BaseException:  # a later question must not take the candidates for proved
                known.update({each: {} for each in (scope, *_loops_in(e.node.graph, scope))})
                raise
    return known[loop]


def _loops_in(graph: Graph, loop: Loop) -> set[Loop]:
    return {_loop_of(x) for x in graph.nodes if x.name == "carry" and loop in x.scopes[:-1]}


def _drop_false(e: Element, loop: Loop, invariants: Invariants, is_first: bool) -> bool:
    """Drop the candidates that fail at the start, or after a turn before which all held. Gives whether any did."""
    values, some = e.values.afresh(), next(iter(invariants))
    turns, claims = values.turns(some), dict[tuple[Node, Invariant], Term]()
    for carry, candidates in invariants.items():
        element = Element(values, carry, values.position(carry), turns)
        state, exists = _state(element, is_first), values.inside(element.position, carry.shape)
        claims |= {(carry, claim): z3.Implies(exists, claim(state)) for claim in candidates}
    runs = values.runs(some, turns, some.scopes[:-1] if is_first else some.scopes)
    can_fail = values.can(runs, z3.Not(values.all(claims.values()))) if claims else False
    false = [key for key, claim in claims.items() if can_fail and not values.value(claim)]
    for carry, claim in () if can_fail is False else false or claims:
        invariants[carry].remove(claim)
    return can_fail is not False


def _state(e: Element, is_first: bool) -> _State:
    """At the start, or after one more turn."""
    turn, which = (e.values.number(0), 0) if is_first else (e.turns[_loop_of(e.node)] + 1, 1)
    return _State(e, e.of(which), turn, lambda other: e.of(other.inputs[which]))


def _candidates(carry: Node, carries: list[Node]) -> Iterator[Invariant]:
    loop, following = _loop_of(carry), carry.inputs[1].before(FORMS)
    yield lambda s: s.value >= 0
    yield lambda s: s.value >= s.first
    yield lambda s: s.value <= s.first
    yield lambda s: s.value <= s.first + s.turn
    yield lambda s: s.value >= s.first - s.turn
    operands = [x.before(FORMS) for x in following.inputs]
    if following.name in ("add", "sub") and not carry.shape and carry in operands:
        step = next((x for x in operands if loop not in x.scopes and x.kind in ("i", "u") and not x.shape), None)
        if step is not None:
            sign = 1 if following.name == "add" else -1
            yield lambda s: s.value == s.first + sign * s.turn * s.element.of(step)
    alike = [x for x in carries if x.shape == carry.shape]
    for other in alike[alike.index(carry) + 1 :]:
        yield from _in_order_with(other)
    tested = loop.condition.inputs if loop.condition is not None and loop.condition.name in ORDERINGS else []
    for end in (*(x.inputs[0] for x in alike if x is not carry), *tested):
        if loop not in end.scopes and end.kind in ("i", "u") and end.shape in ((), carry.shape):
            yield _at_most(end)
    searched = (x.inputs[0] for x in carry.graph.nodes if x.name in _SEARCHES and loop in x.scopes)
    for size in [*dict.fromkeys(size for x in searched for size in x.shape if size != 1)][:_MOST_SIZES]:
        yield from _up_to(size)


def _in_order_with(other: Node) -> list[Invariant]:
    return [lambda s: s.value <= s.beside(other), lambda s: s.value >= s.beside(other)]


def _at_most(end: Node) -> Invariant:
    return lambda s: s.value <= s.element.of(end)


def _up_to(size: Expr) -> list[Invariant]:
    return [lambda s: s.value < s.element.values.axis(size), lambda s: s.value <= s.element.values.axis(size)]


CONTROL_FLOW: dict[Names, Rule] = {
    "carry": _carry,
    "scan_in": _scan_in,
    "scan_out": _scan_out,
    "loop_out": _loop_out,
    "branch_out": _branch_out,
}
