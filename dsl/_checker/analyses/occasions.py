"""Whether two nodes can both count in one run: their branches are taken, and no `where` drops all that they give."""

from collections.abc import Mapping

from dsl._checker.ir.graph import Branch, Loop, Node
from dsl._checker.ir.primitives import CONTROL, VIEWS


def may_both_count(a: Node, a_turns: Mapping[Loop, int], b: Node, b_turns: Mapping[Loop, int]) -> bool:
    """The numbers only order the turns of a loop: equal ones stand for the same turn, whichever it is."""
    gates = {node: _gates(node) for node in (a, b)}
    if not any(gates.values()) and not any(isinstance(scope, Branch) for scope in (*a.scopes, *b.scopes)):
        return True
    from dsl._checker.analyses.integers import Integers  # it imports Z3, which is slow

    values = Integers(a.graph)
    variables = {item: values.variable() for item in dict.fromkeys((*a_turns.items(), *b_turns.items()))}
    conditions = [
        x < y for (loop, i), x in variables.items() for (same, j), y in variables.items() if same is loop and i < j
    ]
    for node, numbers in ((a, a_turns), (b, b_turns)):
        turns = {loop: variables[loop, number] for loop, number in numbers.items()}
        chosen = [values.at(which, [0] * len(which.shape), turns) == is_true for which, is_true in gates[node]]
        conditions += [values.runs(node, turns), *([values.any(chosen)] if chosen else [])]
    return values.can(*conditions) is True


def _gates(node: Node) -> list[tuple[Node, bool]]:
    """The flags of the `where`s that all its uses go through, each with the value that keeps it; or else none."""
    found, seen, gates = [node], {node}, list[tuple[Node, bool]]()
    for each in found:
        if each.is_result or each.name in CONTROL or each.scopes != node.scopes:
            return []
        for user in each.users:
            flag = user.inputs[0].before(VIEWS)
            is_gate = user.name == "select_n" and flag.kind == "b" and set(flag.shape) <= {1}
            if is_gate and each is not user.inputs[0] and user.scopes == node.scopes:
                gates += [(flag, bool(case)) for case, option in enumerate(user.inputs[1:]) if option is each]
            elif user not in seen:
                seen.add(user)
                found.append(user)
    return gates
