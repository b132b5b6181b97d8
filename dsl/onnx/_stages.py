"""Where to cut a graph whose sizes depend on data, so that what lies between the cuts can be compiled.

A value is *static* if it follows from constants and shapes, and so is known while tracing. A node is a cut if it needs
the elements of a value that is not static, as `NonZero` does, or `Range` for a limit that the model computes.
"""

import collections
from collections.abc import Iterable, Sequence

from dsl.onnx._graph import Node

READ_ONLY_SHAPES = frozenset({"SequenceLength", "Shape", "Size"})


def static_values(nodes: Sequence[Node], constants: Iterable[str]) -> set[str]:
    static = set(constants)
    for node in nodes:
        if node.operation.name in READ_ONLY_SHAPES or (node.reads <= static and not draws(node)):
            static.update(node.outputs)
    return static


def draws(node: Node) -> bool:
    lowering = node.operation.lowering
    return lowering is not None and not lowering.compiles and "seed" not in node.operation.attributes


def runs_on_host(node: Node, static: set[str]) -> bool:
    """Whether a node needs all the elements of a value that is not static."""
    lowering = node.operation.lowering
    return lowering is not None and any(
        name and lowering.is_data(position) and name not in static for position, name in enumerate(node.inputs)
    )


def computed_options(node: Node, static: set[str]) -> set[str]:
    """A node's shapes, axes and counts that are not static. `If` and `Loop` can often do without their values."""
    lowering = node.operation.lowering
    if lowering is None or node.graphs:
        return set()
    return {name for position, name in enumerate(node.inputs) if name and lowering.is_option(position)} - static


def stages(nodes: Sequence[Node], static: set[str]) -> list[list[Node]]:
    """The nodes in groups, in an order in which they can run. A cut is a group of its own.

    Every other node joins the first group that has its inputs, which makes the groups as few as can be.
    """
    between: dict[int, list[Node]] = collections.defaultdict(list)
    cuts: dict[int, list[list[Node]]] = collections.defaultdict(list)
    ready: dict[str, int] = {}
    for node in nodes:
        stage = max((ready.get(name, 0) for name in node.reads), default=0)
        if runs_on_host(node, static) or computed_options(node, static):
            cuts[stage].append([node])
            stage += 1
        else:
            between[stage].append(node)
        ready.update(dict.fromkeys(node.outputs, stage))
    return [group for stage in sorted({*between, *cuts}) for group in (between[stage], *cuts[stage]) if group]
