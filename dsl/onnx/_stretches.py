"""Running a graph whose sizes depend on data: each stretch between two cuts is one compiled program.

A stretch is compiled for the shapes of its inputs and for the static values among them. It never depends on the
elements of other data, so a new length recompiles only the stretches that see that length.
"""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax

from dsl._ops import Tensor
from dsl._ops.host import NeedsValues
from dsl.onnx._compiling import Frozen, can_freeze, freeze, thaw
from dsl.onnx._executable import Recent
from dsl.onnx._graph import Graph, Node
from dsl.onnx._guards import Faults, collecting, enforce, merged
from dsl.onnx._lowerings.randomness import drawing_by_callback
from dsl.onnx._stages import computed_options, runs_on_host, stages, static_values
from dsl.onnx._values import HOST_ONLY, Value, map_tensors, on_host, tensors_in, to_device
from dsl.onnx._weights import Weights

_BUDGET = 30_000
"""The nodes in all the programs that a model keeps. Each takes memory, and some of the mappings that Linux allows."""
_OVERHEAD = 100
"""What a program costs apart from its nodes, in nodes. Even the smallest takes about 1 MB."""
Values = dict[str, Value]


class Staged:
    """A graph as a list of stretches. `constants` are those of its own that no input replaces.

    A branch of an `If` has the graph around it as `outer`.
    """

    def __init__(self, graph: Graph, constants: Mapping[str, Tensor], outer: "Staged | None" = None) -> None:
        self.graph = graph
        known: Values = dict(constants)
        nodes = [node for node in graph.nodes if not _folded(node, known)]
        self.constants = {name: x for name, x in known.items() if can_freeze(x)}
        self._stored = {name: map_tensors(to_device, x) for name, x in known.items() if name not in self.constants}
        self.static: set[str] = static_values(nodes, {*self.constants, *(graph.free & outer.static if outer else ())})
        self.by_structure: dict[Hashable, Stretch] = {}
        self._stretches = self.stretches(stages(nodes, self.static), set(graph.outputs))
        one_call = sum(stretch.cost for stretch in self._stretches)
        self.programs: Recent = outer.programs if outer else Recent(max(_BUDGET, 2 * one_call))

    def stretches(self, groups: Sequence[list[Node]], wanted: set[str]) -> list["Stretch"]:
        found = []
        for nodes in reversed([group for group in groups if group]):
            found.append(Stretch(self, nodes, wanted))
            wanted = wanted.union(found[-1].inputs)
        return found[::-1]

    def run(self, given: Mapping[str, Value], weights: Weights) -> list[Value]:
        values = {**self.constants, **self._stored, **given}
        waiting = self._stretches[::-1]
        while waiting:
            waiting += waiting.pop().run(values, weights)[::-1]
        return [values[name] if name else None for name in self.graph.outputs]


def _folded(node: Node, known: Values) -> bool:
    """Compute a node of small constants once and for all, if that is what it is."""
    lowering = node.operation.lowering
    if lowering is None or not lowering.compiles or node.graphs:
        return False
    if not all(can_freeze(known.get(name)) for name in node.reads):
        return False
    results = node.run([known[name] if name else None for name in node.inputs], known)
    if not all(map(on_host, results)):
        return False
    known.update(zip(node.outputs, results, strict=False))
    return True


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Known:
    """A result that was computed while tracing, and stays on the host."""

    frozen: Frozen


class _Blocked(Exception):
    """The node at this position needs values that are being traced."""


class Stretch:
    """Nodes that run as one program. `wanted` has the names that are read after it."""

    def __init__(self, owner: Staged, nodes: list[Node], wanted: set[str]) -> None:
        self._owner, self._nodes, self._wanted = owner, nodes, wanted
        written = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        reads = dict.fromkeys(name for node in nodes for name in _reads_in_order(node))
        self.inputs = [name for name in reads if name not in written and name not in owner.constants]
        self._outputs = [name for name in written if name in wanted]
        self._spent = [name for name in self.inputs if name not in wanted]
        self._options = computed_options(nodes[0], owner.static)
        self._compiles = not runs_on_host(nodes[0], owner.static)
        self._parts: list[Stretch] = []
        self.cost = len(nodes) + _OVERHEAD

    def run(self, values: Values, weights: Weights) -> list["Stretch"]:
        """Add its results to `values`, or else give the shorter stretches that are to run in its place."""
        if self._parts:
            return self._parts
        if self._compiles and not _has_strings([values[name] for name in self.inputs]):
            try:
                values.update(zip(self._outputs, self._call(values, weights), strict=True))
            except _Blocked as blocked:
                return self._cut(*blocked.args)
        else:
            values.update(self._interpret(values, weights))
        for name in self._spent:
            del values[name]
        return []

    def _cut(self, position: int) -> list["Stretch"]:
        nodes = self._nodes
        if len(nodes) == 1:
            self._compiles = False
            self._owner.static.difference_update(self._outputs)  # it may draw them at random
            return [self]
        groups = nodes[:position], [nodes[position]], nodes[position + 1 :]
        self._parts = self._owner.stretches(groups, self._wanted)
        return self._parts

    def _interpret(self, values: Values, weights: Weights) -> Values:
        scope = dict(values)
        for node in self._nodes:
            branches = self._branches if node.operation.name == "If" and len(self._nodes) == 1 else {}
            node.apply(scope, {n: functools.partial(_run_branch, plan, scope, weights) for n, plan in branches.items()})
        return {name: scope[name] for name in self._outputs}

    @functools.cached_property
    def _branches(self) -> dict[str, Callable[[], Staged]]:
        """Each is planned when it is first taken, since planning computes its constants."""
        return {
            name: functools.cache(functools.partial(Staged, graph, graph.constants, self._owner))
            for name, graph in self._nodes[0].graphs.items()
        }

    def _call(self, values: Values, weights: Weights) -> list[Value]:
        inputs = {name: values[name] for name in self.inputs}
        frozen = tuple(freeze(x) if self._is_key(name, x) else None for name, x in inputs.items())
        arguments = [x if key is None else None for x, key in zip(inputs.values(), frozen, strict=True)]
        leaves, structure = jax.tree.flatten(arguments)
        kernels = {place: weights.kernels[id(x)] for place, x in enumerate(leaves) if id(x) in weights.kernels}
        key = self._twin, frozen, structure, *map(jax.typeof, leaves), *kernels
        executable = self._owner.programs.get(key, functools.partial(self._trace, frozen, structure), self.cost)
        results, faults = executable(leaves, weights, kernels)
        enforce(faults, lambda: self._interpret(values, weights))
        return [thaw(x.frozen) if isinstance(x, _Known) else x for x in results]

    def _is_key(self, name: str, value: Value) -> bool:
        return (name in self._options or (name in self._owner.static and on_host(value))) and can_freeze(value)

    @functools.cached_property
    def _twin(self) -> "Stretch":
        """The first stretch that computes the same, so that a block which the model repeats is compiled once."""
        return self._owner.by_structure.setdefault(self._structure(), self)

    def _trace(self, frozen: tuple[Frozen | None, ...], structure: Any, *leaves: Any) -> tuple[list[Any], Faults]:
        arguments = jax.tree.unflatten(structure, leaves)
        inputs = (x if key is None else thaw(key) for x, key in zip(arguments, frozen, strict=True))
        scope = self._owner.constants | dict(zip(self.inputs, inputs, strict=True))
        with collecting() as faults, drawing_by_callback():
            for position, node in enumerate(self._nodes):
                try:
                    node.apply(scope)
                except NeedsValues:
                    raise _Blocked(position) from None
                except (TypeError, ValueError, IndexError, ZeroDivisionError):
                    if not node.graphs:
                        raise
                    raise _Blocked(position) from None  # a trace enters even a body that these values never run
                if _has_strings([scope.get(name) for name in node.outputs]):
                    raise _Blocked(position)
        return [_returned(scope[name]) for name in self._outputs], merged(faults)

    def _structure(self) -> Hashable:
        """What the stretch computes, without the names of its values."""
        if any(node.graphs for node in self._nodes):
            return self
        written = [name for node in self._nodes for name in node.outputs if name]
        places = {name: place for place, name in enumerate(["", *self.inputs, *written])}
        steps = (
            (
                node.operation.label,
                pickle.dumps(node.operation.attributes),
                tuple(places[name] if name in places else freeze(self._owner.constants[name]) for name in node.inputs),
                tuple(places[name] for name in node.outputs),
            )
            for node in self._nodes
        )
        return *steps, tuple(places[name] for name in self._outputs)


def _returned(value: Value) -> Any:
    return _Known(freeze(value)) if on_host(value) and can_freeze(value) else map_tensors(to_device, value)


def _reads_in_order(node: Node) -> list[str]:
    return [*filter(None, node.inputs), *sorted(node.reads.difference(node.inputs))]


def _has_strings(values: Sequence[Value]) -> bool:
    return any(x.dtype in HOST_ONLY for x in tensors_in(values))


def _run_branch(plan: Callable[[], Staged], scope: Values, weights: Weights) -> list[Value]:
    staged = plan()
    return staged.run({name: scope[name] for name in staged.graph.free}, weights)
