"""Which random key each element of an array is, and what is done with each key.

Equal keys get equal numbers. The graph runs at its sample's sizes, and each loop makes two turns.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._checker.analyses.constants import Array, run_at
from dsl._checker.analyses.interpreter import table
from dsl._checker.ir.graph import Graph, Loop, Node
from dsl._checker.ir.primitives import COPIES, named

KEYED_DRAWS = named("random_bits random_gamma")
_MAX_KEYS = 1 << 14
_RAW_WIDTHS = (2, 4)


class Use(NamedTuple):
    node: Node
    """A draw or a split."""
    turns: tuple[tuple[Loop, int], ...]


class Keys:
    def __init__(self, graph: Graph) -> None:
        self.uses: dict[int, list[Use]] = defaultdict(list)
        """Of each key, in order. What no result needs is left out."""
        self.parents: dict[int, int] = {}
        """The key that each was split from."""
        self._run = run_at(graph)
        self._numbers: dict[Hashable, int] = {}
        self._values: dict[Node, int] = {}
        self._keys: dict[Node, Array] = {}
        self._live = _needed_by(graph.results)
        if draws := [node for node in self._live if node.name in KEYED_DRAWS]:
            wanted = _needed_by([*draws, *(x for x in self._live if _holds_keys(x))])
            self._visit(sorted((x for x in graph.nodes if x in wanted), key=lambda x: x.name != "literal"), ())
        self.returned = {key for node in graph.results if node in self._keys for key in self._keys[node].flat}

    def _visit(self, nodes: Sequence[Node], turns: tuple[tuple[Loop, int], ...]) -> None:
        def next_loop(node: Node) -> Loop | None:
            return next(iter([scope for scope in node.scopes if isinstance(scope, Loop)][len(turns) :]), None)

        for loop, run in itertools.groupby(nodes, next_loop):
            body = list(run)
            if loop is None:
                for node in body:
                    self._evaluate(node, turns)
                continue
            for turn in range(2 if loop.length is None or self._run.size(loop.length) > 1 else 1):
                state = {node: node.inputs[turn] for node in body if node.name == "carry" and node.scopes[-1] is loop}
                self._values |= {carry: self._values[x] for carry, x in state.items()}
                self._keys |= {carry: self._keys[x] for carry, x in state.items() if x in self._keys}
                self._visit([node for node in body if node not in state], (*turns, (loop, turn)))

    def _evaluate(self, node: Node, turns: tuple[tuple[Loop, int], ...]) -> None:
        self._values[node] = self._number(self._identity(node, turns))
        if node.name in KEYED_DRAWS | {"random_split"} and node.inputs[0] in self._keys:
            for key in self._keys[node.inputs[0]].flat:
                self.uses[key].append(Use(node, turns))
        shape = self._run.shape(node)
        if not _holds_keys(node) or not 0 < math.prod(shape) <= _MAX_KEYS:
            return
        keys = None
        if node.name == "scan_in" and node.inputs[0] in self._keys:
            keys = self._keys[node.inputs[0]][-turns[-1][1]]  # the first row, and then the last
        elif node.name in _RULES and node.inputs[0] in self._keys:
            keys = _RULES[node.name](self, node, self._keys[node.inputs[0]])
        if keys is None:
            words = shape[-1] if node.kind else 1
            keys = np.repeat([self._number(self._values[node], i) for i in range(math.prod(shape) // words)], words)
        self._keys[node] = np.reshape(keys, shape)

    def _identity(self, node: Node, turns: tuple[tuple[Loop, int], ...]) -> Hashable:
        """Equal for two nodes only if they hold the same values."""
        if not node.shape and node.kind in ("i", "u") and (constant := self._run.elements(node)) is not None:
            return "constant", constant.item()
        if node.name == "literal":
            return "literal", id(node.literal)
        if node.name in ("argument", "scan_in", "random_clone") or node.name.endswith(("_out", "callback")):
            return node, turns
        if node.equations and node.equations[0].effects:
            return node, turns  # a mutable array may have been written since it was last read
        return node.name, node.output, str(node.params), *(self._values[x] for x in node.inputs)

    def _number(self, *identity: Hashable) -> int:
        return self._numbers.setdefault(identity, len(self._numbers))

    def split(self, node: Node, keys: Array) -> Array:
        count = math.prod(self._run.shape(node)) // keys.size
        children = {(key, i): self._number("split", key, i) for key in keys.flat for i in range(count)}
        self.parents |= {child: key for (key, _), child in children.items()}
        return np.array([children[key, i] for key in keys.flat for i in range(count)])

    def fold_in(self, node: Node, keys: Array) -> Array:
        data = node.inputs[1]
        places = np.arange(math.prod(self._run.shape(data))).reshape(self._run.shape(data))
        return np.array([self._number(key, self._values[data], i) for key, i in np.broadcast(keys, places)])

    def broadcast(self, node: Node, keys: Array) -> Array:
        added = [axis for axis in range(len(node.shape)) if axis not in node.params["broadcast_dimensions"]]
        return np.broadcast_to(np.expand_dims(keys, added), self._run.shape(node))

    def slice(self, node: Node, keys: Array) -> Array:
        starts, strides = node.params["start_indices"], node.params["strides"] or [1] * keys.ndim
        return self._window(keys, map(self._run.size, starts), self._run.shape(node), map(self._run.size, strides))

    def dynamic_slice(self, node: Node, keys: Array) -> Array | None:
        starts = [self._run.elements(x) for x in node.inputs[1:]]
        is_known = len(starts) == keys.ndim and all(start is not None for start in starts)
        return self._window(keys, starts, self._run.shape(node), [1] * keys.ndim) if is_known else None

    def gather(self, node: Node, keys: Array) -> Array | None:
        indices = self._run.elements(node.inputs[1])
        if indices is None or indices.ndim != 1:
            return None
        starts = dict(zip(node.params["dimension_numbers"].start_index_map, indices, strict=True))
        sizes = map(self._run.size, node.params["slice_sizes"])
        return self._window(keys, [starts.get(axis, 0) for axis in range(keys.ndim)], sizes, [1] * keys.ndim)

    def join(self, node: Node, _: Array) -> Array | None:
        if not all(x in self._keys for x in node.inputs):
            return None
        parts = [self._keys[x] for x in node.inputs]
        is_stack = node.name == "stack"
        return np.stack(parts, node.params["axis"]) if is_stack else np.concatenate(parts, node.params["dimension"])

    @staticmethod
    def _window(keys: Array, starts: Any, sizes: Any, strides: Any) -> Array:
        axes = zip(keys.shape, starts, sizes, strides, strict=True)
        rows = [np.clip(start, 0, whole - size) + stride * np.arange(size) for whole, start, size, stride in axes]
        return keys[np.ix_(*rows)]


def keys_of(graph: Graph) -> Keys:
    keys: Keys = graph.facts.get(Keys) or graph.facts.setdefault(Keys, Keys(graph))
    return keys


def _holds_keys(node: Node) -> bool:
    """Both words of a raw key have that key's number."""
    if node.dtype == np.uint32:
        return bool(node.shape) and node.shape[-1] in _RAW_WIDTHS
    return node.dtype is not None and jnp.issubdtype(node.dtype, jax.dtypes.prng_key)


def _needed_by(ends: Sequence[Node]) -> set[Node]:
    found = set(pending := list(ends))
    for node in pending:
        fresh = set(node.inputs) - found
        found |= fresh
        pending += fresh
    return found


_RULES: dict[str, Callable[[Keys, Node, Array], Array | None]] = table(
    {
        COPIES | {"squeeze", "loop_out"}: lambda _, node, keys: keys,
        "reshape": lambda _, node, keys: keys.transpose(node.params["dimensions"] or range(keys.ndim)),
        "transpose": lambda _, node, keys: keys.transpose(node.params["permutation"]),
        "unstack": lambda _, node, keys: keys.take(node.output, node.params["axis"]),
        "random_wrap": lambda _, node, keys: keys[..., 0] if (keys == keys[..., :1]).all() else None,
        "random_unwrap": lambda _, node, keys: np.repeat(keys, node.graph.sizing.at_sample(node.shape[-1])),
        "random_split": Keys.split,
        "random_fold_in": Keys.fold_in,
        "broadcast_in_dim": Keys.broadcast,
        "slice": Keys.slice,
        "dynamic_slice": Keys.dynamic_slice,
        "gather static_gather": Keys.gather,
        "concatenate stack": Keys.join,
    }
)
