"""Each exponential that is summed along one axis, and divided by that sum or passed to a logarithm."""

from collections.abc import Iterator
from typing import NamedTuple

from dsl._checker.analyses.axes import origins
from dsl._checker.analyses.constants import scalar
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import COPIES, FORMS

_NO_WEIGHT = 100
"""`exp(-100)` is below the least normal f32."""


class Softmax(NamedTuple):
    scores: Node
    axis: int
    weights: Node | None
    """None for a `log_softmax` or a `logsumexp`."""


def hides_scores(node: Node, sign: int = -1) -> bool:
    """Whether a node is a constant that leaves a score no weight when it is added, or with `sign=1` subtracted."""
    return sign * (scalar(node) or 0) >= _NO_WEIGHT


def uses_of(weights: Node, axis: int) -> Iterator[tuple[Node, Node, int]]:
    """The nodes that take some weights, with the weights as they arrive and the place that an axis of theirs has."""
    axes = {weights: axis}

    def follow(node: Node) -> bool:
        is_scaled = node.name in ("mul", "div") and any(not x.shape or x.is_random > x.is_data for x in node.inputs)
        if node.name in FORMS or node.name in ("select_n", "neg") or is_scaled:
            axes.update((node, at) for at, sources in enumerate(origins(node)) for x, i in sources if axes.get(x) == i)
        return node in axes

    return ((user, operand, axes[operand]) for user, operand in weights.downstream(follow))


def _softmax(exp: Node) -> Softmax | None:
    sums = (user for user, _ in exp.downstream(COPIES | {"select_n"}) if user.name == "reduce_sum")
    for total in (total for total in sums if len(total.params["axes"]) == 1):
        for end, _ in total.downstream(FORMS | {"select_n", "abs"}):
            if end.name == "log" or (end.name == "div" and end.inputs[0].before(COPIES) is exp):
                scores = exp.inputs[0]
                shift = scores.inputs[1].upstream(FORMS | {"max", "select_n"}) if scores.name == "sub" else []
                scores = scores.inputs[0] if any(part.name == "reduce_max" for part in shift) else scores
                return Softmax(scores, total.params["axes"][0], end if end.name == "div" else None)
    return None


softmax_of: Analysis[Softmax] = Analysis({"exp": _softmax})
