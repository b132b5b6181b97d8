"""How much one check may spend on looking for an index out of range, in all of its graphs."""

import collections
import dataclasses

from dsl._checker.ir.graph import Graph

_SEARCHES_OF_AN_INDEX = 6


@dataclasses.dataclass
class Budget:
    replays: int = 40
    """How many more may use JAX, which compiles each primitive."""
    searches: collections.Counter[object] = dataclasses.field(default_factory=collections.Counter)
    too_hard: set[object] = dataclasses.field(default_factory=set)
    """The questions that the solver could not decide."""

    def may_search(self, index: object) -> bool:
        return self.searches[index] < _SEARCHES_OF_AN_INDEX

    def note_search(self, index: object, *, was_too_hard: bool) -> None:
        """What is too hard for the solver in one case will be so in the next."""
        self.searches[index] += _SEARCHES_OF_AN_INDEX if was_too_hard else 1


def budget_of(graph: Graph) -> Budget:
    return graph.facts.setdefault(Budget, Budget())  # type: ignore[no-any-return]
