"""`key-reuse`: random numbers that look independent, and are not."""

import functools
from collections.abc import Iterator

from dsl._checker.analyses.keys import KEYED_DRAWS, Use, keys_of
from dsl._checker.analyses.occasions import may_both_count
from dsl._checker.ir.graph import Branch, Graph, Node, dependents
from dsl._checker.ir.primitives import COPIES
from dsl._checker.lint.rules import Fault, rule
from dsl._checker.report.places import place_of

_SPLIT = "give each draw a key of its own, as in `key, subkey = split(key)`"
_EARLIER_USES = 8
"""How many of a key's uses each is compared with."""


@rule("key-reuse", KEYED_DRAWS | {"random_split"}, at_any_sizes=True)
def key_is_used_twice(node: Node) -> Fault | None:
    if (pair := _repeated_uses(node.graph).get(node)) is None:
        return None
    first, second = pair
    if first == second:
        return Fault("this draws from several copies of one key", "make the keys with `split(key, count)`")
    if first.node is second.node:
        repair = "carry the key and split it at each turn, scan over `split(key, count)`, or use `fold_in(key, step)`"
        return Fault("every turn of the loop draws from the same key, and so gets the same numbers", repair)
    here, there = _parting_lines(second.node, first.node)
    if here is there is None:
        return Fault("this line draws from the same key each time that it runs", _SPLIT)
    verbs = ["split" if x.name == "random_split" else "drawn from" for x in (node, first.node)]
    calls = [f"the second use is in the call at {here}"] if here not in (None, _line(node)) else []
    message = f"the key that is {verbs[0]} here was already {verbs[1]} at {there or _line(first.node)}"
    return Fault(message, *calls, "the numbers that come of the two are not independent", _SPLIT)


@rule("key-reuse", KEYED_DRAWS, at_any_sizes=True)
def used_key_is_returned(draw: Node) -> Fault | None:
    if (was_split := _draws_from_returned(draw.graph).get(draw)) is None:
        return None
    key = "a key that is split for this draw" if was_split else "the key of this draw"
    repair = "write `key, subkey = split(key)`, draw from `subkey`, and return the new `key`"
    return Fault(f"{key} is also returned, so the caller would use it again", repair)


@rule("key-reuse", KEYED_DRAWS, at_any_sizes=True)
def key_is_not_mapped(draw: Node) -> Fault | None:
    key = draw.inputs[0]
    if draw.call.vmaps <= len(key.shape) or any(x.name == "random_clone" for x in key.upstream(bool)):
        return None
    if _is_a_table_of_choices(draw):
        return None
    repair = "map over `split(key, count)` too; if they should share the numbers, draw them outside `vmap`"
    return Fault("`vmap` does not map this draw's key, so every mapped element gets the same numbers", repair)


def _repeated_uses(graph: Graph) -> dict[Node, tuple[Use, Use]]:
    if _repeated_uses not in graph.facts:
        clash = functools.cache(_clash)
        pairs = [
            (first, second)
            for uses in keys_of(graph).uses.values()
            for index, second in enumerate(uses)
            for first in uses[: min(index, _EARLIER_USES)]
            if clash(first, second)
        ]
        graph.facts[_repeated_uses] = {second.node: (first, second) for first, second in reversed(pairs)}
    return graph.facts[_repeated_uses]  # type: ignore[no-any-return]


def _draws_from_returned(graph: Graph) -> dict[Node, bool]:
    """Each draw whose key is returned, and whether it is only the key that it was split from."""
    keys = keys_of(graph)

    def lineage(key: int | None) -> Iterator[int]:
        while key is not None:
            yield key
            key = keys.parents.get(key)

    if _draws_from_returned not in graph.facts:
        spent = [key for key in keys.uses if keys.returned and not keys.returned.isdisjoint(lineage(key))]
        graph.facts[_draws_from_returned] = {x.node: key not in keys.returned for key in spent for x in keys.uses[key]}
    return graph.facts[_draws_from_returned]  # type: ignore[no-any-return]


def _clash(first: Use, second: Use) -> bool:
    a, b = first.node, second.node
    if a.name == b.name == "random_split":  # it gives the same keys again, and their own uses tell
        return False
    is_one_turn = all(dict(second.turns).get(loop, turn) == turn for loop, turn in first.turns)
    if is_one_turn and any(_branches(b).get(selector, case) != case for selector, case in _branches(a).items()):
        return False
    if a.call.is_derivative or b.call.is_derivative:  # the backward pass repeats the forward pass's draws
        return False
    if a.call.own_sites == b.call.own_sites and a.call.frames != b.call.frames:  # two parts of one library call
        return False
    are_shuffles = all("permutation" in x.call.names for x in (a, b)) and a.shape == b.shape
    if are_shuffles and is_one_turn and a.call.own_sites[:1] != b.call.own_sites[:1]:  # inputs and labels alike
        return False
    is_value_and_gradient = a.call.is_differentiated != b.call.is_differentiated
    if (is_value_and_gradient and a.call.own_sites[:1] == b.call.own_sites[:1]) or _are_options(a, b):
        return False
    return may_both_count(a, dict(first.turns), b, dict(second.turns))


def _branches(node: Node) -> dict[Node, int]:
    return {scope.selector.before(COPIES): scope.case for scope in node.scopes if isinstance(scope, Branch)}


def _are_options(a: Node, b: Node) -> bool:
    """Whether two draws meet only where a `where` keeps one of them."""
    left, right = dependents([a]), dependents([b])
    both = left & right
    meetings = [node for node in both if both.isdisjoint(node.inputs)]
    is_choice = all(x.name == "select_n" and x.inputs[0] not in left and x.inputs[0] not in right for x in meetings)
    return bool(meetings) and is_choice and not any(x.is_result for x in left ^ right)


def _is_a_table_of_choices(draw: Node) -> bool:
    """Whether there is a sample for each state, and another sample picks one of them, as in a parallel Markov chain."""
    drawn = dependents([draw])
    lookups = (node.inputs for node in drawn if node.name in ("gather", "dynamic_slice"))
    return any(table in drawn and table.kind == "i" and not drawn.isdisjoint(index) for table, *index in lookups)


def _parting_lines(a: Node, b: Node) -> tuple[str | None, str | None]:
    """The outermost of the user's calls in which two nodes differ."""
    pairs = zip(reversed(a.call.own_sites), reversed(b.call.own_sites), strict=False)
    return next(((str(place_of(x)), str(place_of(y))) for x, y in pairs if x != y), (None, None))


def _line(node: Node) -> str:
    return "".join(str(place_of(site)) for site in node.call.own_sites[:1])
