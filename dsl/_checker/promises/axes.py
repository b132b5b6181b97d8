"""The axes of a case's arguments and results that a promise is about."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from dsl._checker.case import Case
from dsl._checker.ir.graph import Graph, Node
from dsl._checker.outcome import Declaration
from dsl._signatures.promises import Promise
from dsl._sizes.expressions import Expr, names_in, show

Ends: TypeAlias = list[tuple[Node, list[int]]]


class Claim(NamedTuple):
    """A promise about one dimension. `*batch` makes a claim for each of its axes."""

    promise: Promise
    dimension: str

    def axes(self, shape: Sequence[Expr | None]) -> list[int]:
        return [axis for axis, size in enumerate(shape) if size == self.dimension]

    def ends(self, graph: Graph, case: Case, results: Sequence[Declaration]) -> tuple[dict[Node, list[int]], Ends]:
        """The arguments and the results that have the dimension. Where no type names an axis, its size tells."""
        sources = [(node, self.axes(shape)) for node, (shape, _) in zip(graph.nodes, case.arrays, strict=False)]
        targets = [(node, self.axes(x.shape)) for node, x in zip(graph.results, results, strict=False)]
        length, declared = next(node.shape[axes[0]] for node, axes in sources if axes), dict(targets)

        def by_size(nodes: Iterable[Node]) -> Ends:
            return [(node, [axis for axis, size in enumerate(node.shape) if size == length]) for node in nodes]

        sources += by_size(node for node in graph.nodes if node.name == "pure_callback" and not node.inputs)
        unnamed = (node for node, x in zip(graph.results, results, strict=False) if None in x.shape)
        targets += by_size((*unnamed, *(node for node in graph.results if node not in declared)))
        return {node: axes for node, axes in sources if axes}, [(node, axes) for node, axes in targets if axes]

    def is_idle(self, case: Case, results: Sequence[Declaration]) -> bool:
        """Whether the arguments or the results lack the dimension, so that there is nothing to hold them to."""
        return not (any(self.axes(shape) for shape, _ in case.arrays) and any(self.axes(x.shape) for x in results))

    def unclear_axis(self, case: Case, results: Sequence[Declaration]) -> str | None:
        """An axis such as `seq+1`, whose elements belong to the dimension's positions in a way that no type says."""
        shapes: Iterable[Sequence[Expr | None]] = (*(shape for shape, _ in case.arrays), *(x.shape for x in results))
        sizes = (size for shape in shapes for size in shape if isinstance(size, tuple))
        return next((show(size) for size in sizes if self.dimension in names_in(size)), None)


def claims(promises: Iterable[Promise], case: Case) -> list[Claim]:
    return [Claim(promise, name) for promise in promises for name in case.names if promise.covers(name)]
