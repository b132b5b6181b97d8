"""A key for the part of a graph that a question reads. Each layer of a model, and each of its dtypes, asks alike."""

import contextlib
from collections.abc import Callable, Hashable

import numpy as np

from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import GUARD

_MOST_NODES = 400
_MOST_ELEMENTS = 1024


def outline(start: Node, is_opened: Callable[[Node], bool], facts: Callable[[Node], Hashable]) -> Hashable | None:
    """Equal for two nodes only if they are made alike, back to the nodes that are not opened, with the same `facts`.

    Floating dtypes count as one. A part that is large, or in a loop or a branch, has no outline.
    """
    found, places, parts = [start], {start: 0}, list[Hashable]()
    with contextlib.suppress(TypeError, RuntimeError):  # a captured array may be traced or deleted
        for node in found:
            if node.scopes or len(found) > _MOST_NODES:
                return None
            parts.append((node.shape, "f" if node.kind == "f" else node.dtype, facts(node)))
            if node is start or is_opened(node):
                found += (fresh := [x for x in dict.fromkeys(node.inputs) if x not in places])
                places.update({x: place for place, x in enumerate(fresh, len(places))})
                parts.append((node.name, node.output, _settings(node), tuple(places[x] for x in node.inputs)))
        hash(key := tuple(parts))
        return key
    return None


def _settings(node: Node) -> Hashable:
    if node.name == "literal":
        if np.size(node.literal) > _MOST_ELEMENTS:
            return node
        return tuple(np.asarray(node.literal).astype(node.dtype).ravel().tolist())
    if node.name == GUARD:
        return node.params["low"], node.params["end"], node.params["demand"].role, node.params["demand"].also
    return tuple((name, param) for name, param in node.params.items() if not isinstance(param, np.dtype))
