"""An analysis is one pass over a graph, with a table of one small rule for each primitive."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import named

T = TypeVar("T")
Names = str | frozenset[str]
Rule = Callable[[Node], T | None]


def tolerating() -> contextlib.suppress:
    """A primitive that a newer JAX has changed may cost a warning or a proof, but never gives a wrong verdict."""
    return contextlib.suppress(*(() if os.environ.get("DSL_STRICT_RULES") else (Exception,)))


def table(rows: Mapping[Names, T]) -> dict[str, T]:
    """A row for each primitive, from rows for several. Later rows win."""
    return {name: row for names, row in rows.items() for name in named(names)}


class Analysis(Generic[T]):
    """Call it for the fact about a node, or None. A rule calls it in turn for the facts about the node's inputs."""

    def __init__(self, rules: Mapping[Names, Rule[T]], default: Rule[T] | None = None) -> None:
        self._rules, self._default = table(rules), default

    def __call__(self, node: Node) -> T | None:
        facts: dict[Node, T | None] | None = node.graph.facts.get(self)
        if facts is None:
            facts = node.graph.facts[self] = {}
            for each in node.graph.nodes:
                if rule := self._rules.get(each.name, self._default):
                    facts[each] = rule(each)
        return facts.get(node)
