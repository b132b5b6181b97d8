"""A model without its weights: its signature, and the ways to run its graph."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import onnx

from dsl._core.precision import flag_on_if_widened, is_traced, is_transformed, x64_enabled
from dsl._ops import Tensor
from dsl._ops.host import NeedsValues
from dsl.onnx._compiling import Frozen, can_freeze, cpu_options, freeze, thaw
from dsl.onnx._errors import ModelError, needs_values
from dsl.onnx._graph import Graph
from dsl.onnx._guards import Faults, collecting, enforce, merged
from dsl.onnx._host import is_shape_arithmetic
from dsl.onnx._inputs import Inputs
from dsl.onnx._lowerings.common import is_float
from dsl.onnx._protos import opsets_of
from dsl.onnx._short import plan, turned
from dsl.onnx._stages import READ_ONLY_SHAPES, draws, runs_on_host, static_values
from dsl.onnx._stretches import Staged
from dsl.onnx._support import require_supported
from dsl.onnx._types import dimension_names, read_type, untied
from dsl.onnx._values import (
    HOST_ONLY,
    Value,
    is_small,
    is_tracing,
    map_tensors,
    result_of,
    tensors_in,
    to_device,
    to_host,
)
from dsl.onnx._weights import Weights

Values = Mapping[str, Value]
_Frozen = tuple[tuple[str, Frozen], ...]


class Program:
    def __init__(self, proto: onnx.ModelProto, name: str, untie: Iterable[str] = ()) -> None:
        require_supported(proto)
        self.name = name
        self.graph = graph = Graph(proto.graph, opsets_of(proto))
        for missing in sorted(graph.free):
            raise ModelError(f"the graph reads the value {missing!r}, which nothing defines")
        names = untied(dimension_names(proto.graph), untie)
        self.inputs = Inputs(name, proto.graph.input, names)
        self.outputs = {value.name: read_type(value.name, value.type, names) for value in proto.graph.output}
        _note_index_sources(graph)
        self._options = _options(graph)
        fixed = self._options.union(
            *(node.inputs[3:] for node in graph.nodes if node.operation.name == "BatchNormalization")
        )
        self.weight_names = [
            name
            for name, x in graph.constants.items()
            if is_float(x.dtype) and x.dtype.itemsize > 1 and x.ndim and name not in fixed
        ]
        self._stored: dict[str, Tensor] = {}
        self._start_compiling()

    def __getstate__(self) -> dict[str, Any]:
        compiled = ("_is_cut", "_staged", "_plans", "_compiled", "_turned", "_nested")
        return {name: value for name, value in vars(self).items() if name not in compiled}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_compiling()

    def _start_compiling(self) -> None:
        static = static_values(self.graph.nodes, self.graph.constants)
        self._is_cut = any(draws(node) or runs_on_host(node, static) for node in self.graph.nodes)
        """Whether the graph is known not to compile as one program."""
        self._staged: dict[frozenset[str], Staged] = {}
        self._plans: dict[Any, dict[str, bool]] = {}
        # XLA's own products are the faster for many rows, and YNNPACK's for few.
        self._compiled = jax.jit(self._trace, static_argnums=0, compiler_options=cpu_options("CONVOLUTION"))
        self._turned = jax.jit(self._trace_turned, static_argnums=0, compiler_options=cpu_options("CONVOLUTION", "DOT"))
        self._nested = jax.jit(self._trace, static_argnums=0)  # JAX takes options only outside all transforms

    def place_constants(self) -> dict[str, Tensor]:
        """Move the large constants to the device, and hand over those that are weights."""
        constants, weights = self.graph.constants, set(self.weight_names)
        with jax.enable_x64(True):
            moved = {
                name: to_device(constants.pop(name))
                for name, x in list(constants.items())
                if name in weights or not (is_small(x.shape) or x.dtype in HOST_ONLY)
            }
        self._stored = {name: x for name, x in moved.items() if name not in weights}
        return {name: moved[name] for name in self.weight_names}

    def __call__(self, weights: Weights, inputs: Values) -> dict[str, Any]:
        inputs = self.inputs.checked(inputs, self.graph.inputs)
        values = {**self._stored, **weights.tensors, **inputs}
        traced = weights.are_traced or is_traced(inputs)
        with flag_on_if_widened():
            # A recording transform compiles the graph itself. With the flag off, each operator must check that it may.
            if is_tracing() or (traced and not x64_enabled()):
                return self._interpret(values)
        leaves, structure = jax.tree.flatten(inputs)
        key = structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        with jax.enable_x64(True):
            if not self._is_cut and not any(leaf.dtype in HOST_ONLY for leaf in leaves):
                try:
                    return self._run_compiled(values, None if traced else weights, inputs, key)
                except NeedsValues:
                    self._is_cut |= not traced
            return self._interpret(values) if traced or is_transformed() else self._run_staged(values, weights)

    def _evaluate(self, values: Values) -> list[Value]:
        values = _listed(values)
        return self.graph.run([values[name] for name in self.graph.inputs], {}, values)

    def _interpret(self, values: Values) -> dict[str, Any]:
        hosted = {name: map_tensors(to_host, values[name]) for name in self._options & values.keys()}
        return self._named(self._evaluate({**values, **hosted}))

    def _run_staged(self, values: Values, weights: Weights) -> dict[str, Any]:
        replaced = frozenset(self.graph.constants.keys() & values.keys())
        if replaced not in self._staged:
            constants = {name: x for name, x in self.graph.constants.items() if name not in replaced}
            self._staged[replaced] = Staged(self.graph, constants)
        return self._named(self._staged[replaced].run(_listed(values), weights))

    def _named(self, results: list[Value]) -> dict[str, Any]:
        return {name: map_tensors(result_of, value) for name, value in zip(self.graph.outputs, results, strict=True)}

    def _run_compiled(self, values: Values, weights: Weights | None, inputs: Values, key: Any) -> dict[str, Any]:
        """Run as one program, which is specialised to the values of the inputs that are shapes, axes and the like.

        `weights` is None under a transform.
        """
        options = {n: freeze(values[n]) for n in sorted(self._options & values.keys()) if can_freeze(values[n])}
        frozen, rest = tuple(options.items()), {name: x for name, x in values.items() if name not in options}
        if weights is None:
            results, faults = self._nested(frozen, rest)
        else:
            chosen = self._plan(key, frozen, rest, weights.matrices.difference(inputs))
            copies = {name: weights.transposed(name) if is_copied else None for name, is_copied in chosen.items()}
            results, faults = self._turned(frozen, rest, copies) if copies else self._compiled(frozen, rest)
        enforce(faults, lambda: self._interpret(values))
        return dict(zip(self.graph.outputs, results, strict=True))

    def _plan(self, key: Any, frozen: _Frozen, values: Values, names: frozenset[str]) -> dict[str, bool]:
        if not names:
            return {}
        if (key, frozen, names) not in self._plans:
            self._plans[key, frozen, names] = plan(self._nested.trace(frozen, values).jaxpr, values, names)
        return self._plans[key, frozen, names]

    def _trace_turned(self, frozen: _Frozen, values: Values, copies: Mapping[str, Any]) -> Any:
        return turned(self._nested.trace(frozen, values), values, copies)

    def _trace(self, frozen: _Frozen, values: Values) -> tuple[list[Value], Faults]:
        options = {name: thaw(key) for name, key in frozen}
        with collecting() as faults:
            results = self._evaluate({**values, **options})
        if any(x.dtype in HOST_ONLY for x in tensors_in(results)):
            raise needs_values("the model gives strings")
        return [map_tensors(to_device, value) for value in results], merged(faults)


def _listed(values: Values) -> Values:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _note_index_sources(graph: Graph) -> None:
    """Tell each node that takes indices which inputs they are computed from, for its error."""
    sources = {name: {name} for name in graph.inputs}

    def behind(names: Iterable[str]) -> set[str]:
        return {source for name in names for source in sources.get(name, ())}

    for node in graph.nodes:
        if (lowering := node.operation.lowering) is not None:
            indices = behind(name for position, name in enumerate(node.inputs) if lowering.is_index(position))
            node.index_sources = tuple(sorted(indices))
        if node.operation.name not in READ_ONLY_SHAPES:
            sources.update(dict.fromkeys(filter(None, node.outputs), behind(node.reads)))


def _options(graph: Graph) -> set[str]:
    """The values that must be known while tracing: shapes, axes and counts, and what they are computed from."""
    needed: set[str] = set()
    for node in reversed(graph.nodes):
        lowering = node.operation.lowering
        if is_shape_arithmetic(node.operation.name) and not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
        elif lowering is not None:
            needed.update(name for position, name in enumerate(node.inputs) if lowering.is_option(position))
        for inner in node.graphs.values():
            needed |= _options(inner) & inner.free
    return needed
