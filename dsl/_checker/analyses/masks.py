"""Which arrays spell a boolean array as 0 and 1, or as 1 and 0."""

from dsl._checker.analyses.constants import scalar
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, PICKS


def _itself(node: Node) -> Node | None:
    return node if node.kind == "b" and node.shape else None


def _copied(node: Node) -> Node | None:
    return _itself(node) if node.kind == "b" and node.inputs[0].kind != "b" else mask_of(node.inputs[0])


def _selected(node: Node) -> Node | None:
    return _itself(node) or (mask_of(node.inputs[0]) if set(map(scalar, node.inputs[1:])) == {0, 1} else None)


mask_of: Analysis[Node] = Analysis(
    {
        PICKS | COPIES: _copied,
        "not": lambda node: mask_of(node.inputs[0]) if node.kind == "b" else None,
        "sub": lambda node: mask_of(node.inputs[1]) if scalar(node.inputs[0]) == 1 else None,
        "mul": lambda node: next((mask_of(node.other(x)) for x in node.inputs if scalar(x) == 1), None),
        "select_n": _selected,
    },
    default=_itself,
)
