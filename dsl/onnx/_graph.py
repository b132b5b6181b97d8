"""The interpreter: a graph's nodes in order, run on values. Under a trace, that is what builds the XLA program."""

import collections
import functools
import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from dsl._compat.symbolic import active_path
from dsl._core.sizes import is_symbolic
from dsl._ops import Tensor
from dsl._ops.host import NeedsValues
from dsl.onnx._attention import attend
from dsl.onnx._dialect import dialect_schema
from dsl.onnx._errors import ModelError, printable
from dsl.onnx._nodes import Operation, is_supported
from dsl.onnx._protos import domain_of, opsets_of, read_attribute, read_sparse, read_tensor
from dsl.onnx._schemas import NEWEST, OPTIONAL, code_of, find_schema
from dsl.onnx._values import Value
from typeclasses import ShapeError, TensorTypeError


def schema_for(node: onnx.NodeProto, opsets: Mapping[str, int]) -> OpSchema | None:
    """The schema of a node, if it is supported."""
    version = opsets.get(domain_of(node))
    if version is None or not 0 < version <= NEWEST:
        return None
    schema = find_schema(node.op_type, version, domain_of(node))
    if schema is None and not domain_of(node):
        schema = dialect_schema(node.op_type, version)
    return schema if schema is not None and is_supported(schema) else None


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def node_name(node: onnx.NodeProto) -> str:
    """How messages name a node. Many have no name of their own."""
    return repr(node.name) if node.name else f"that gives {node.output[0]!r}" if node.output else "with no name"


class Node:
    """An operation, and the names of the values that it reads and writes."""

    index_sources: tuple[str, ...] = ()
    """The model's inputs that its indices are computed from."""

    def __init__(self, proto: onnx.NodeProto, opsets: Mapping[str, int], *, checked: bool = True) -> None:
        schema = schema_for(proto, opsets)
        if schema is None:
            raise ModelError(f"{printable(proto.op_type)} is not supported (node {node_name(proto)})")
        self.name = node_name(proto) if checked else None
        self.checked = checked
        self.inputs = list(proto.input)
        while len(self.inputs) > schema.min_input and not self.inputs[-1]:
            self.inputs.pop()
        self.outputs = list(proto.output)
        while len(self.outputs) > schema.min_output and not self.outputs[-1] and schema.outputs[-1].option == OPTIONAL:
            self.outputs.pop()
        try:
            attributes = {a.name: _typed_attribute(schema, a) for a in proto.attribute if not _is_unset(schema, a)}
            self.operation = Operation(schema, attributes, len(self.inputs), len(self.outputs))
        except ModelError as error:
            raise self._located(error) from None
        self.graphs = {
            name: Graph(value, opsets, checked=checked)
            for name, value in attributes.items()
            if isinstance(value, onnx.GraphProto)
        }
        self.reads = {name for name in self.inputs if name}.union(*(graph.free for graph in self.graphs.values()))
        self._function = None if self.operation.lowering else _Function(proto, self.operation, opsets)

    def run(self, inputs: Sequence[Value], scope: Mapping[str, Value], bodies: Mapping[str, Any] = {}) -> list[Value]:
        operation = self.operation
        try:
            if self.checked:
                operation.constraints.check_inputs(inputs)
            if self._function is not None:
                results = self._function.run(inputs, scope)
            else:
                graphs = {name: functools.partial(graph.call, scope) for name, graph in self.graphs.items()}
                results = operation.lower(inputs, {**graphs, **bodies})
            if self.checked:
                operation.constraints.check_outputs(results)
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            located = self._located(error)
            if located is error:
                raise
            raise located from None
        return results

    def apply(self, values: dict[str, Value], bodies: Mapping[str, Any] = {}) -> None:
        """Run on the values that it names, and add its results to them."""
        results = self.run([values[name] if name else None for name in self.inputs], values, bodies)
        values.update(zip(self.outputs, results, strict=False))

    def _located(self, error: Exception) -> Exception:
        """The error, with a note of this node. JAX reports shapes that do not fit as plain errors."""
        where = [f"in the node {self.name}"] if self.name else []
        if type(error) is IndexError and self.index_sources:
            inputs = " and ".join(map(repr, self.index_sources))
            where.append(f"its indices come from the input{'s' * (len(self.index_sources) > 1)} {inputs}")
        if isinstance(error, TensorTypeError):
            error.notes = (*error.notes, *where)
        elif type(error) in (ModelError, IndexError, ZeroDivisionError, NeedsValues):
            error.args = ("\n  = ".join((str(error), *where)),)
        elif type(error) in (TypeError, ValueError) and active_path() is None:
            return ShapeError(f"{self.operation.label} cannot take these inputs: {error}", *where)
        return error


def _is_unset(schema: OpSchema, attribute: onnx.AttributeProto) -> bool:
    """Exporters write an empty value, such as `auto_pad=""`, for none at all. A name in `__` is a tool's own note."""
    declared = schema.attributes.get(attribute.name)
    if declared is None:
        return attribute.name.startswith("__")
    if attribute.type == onnx.AttributeProto.STRING:
        return not attribute.s and declared.default_value.s in (b"NOTSET", b"none")
    is_empty = attribute.type == onnx.AttributeProto.INTS and not attribute.ints
    return is_empty and attribute.name == "axes" and not (declared.required or declared.default_value.type)


def _typed_attribute(schema: OpSchema, attribute: onnx.AttributeProto) -> Any:
    declared: Any = schema.attributes.get(attribute.name)
    if declared is not None and int(declared.type) != attribute.type:
        found = onnx.AttributeProto.AttributeType.Name(attribute.type)
        raise ModelError(f"{schema.name} needs {declared.type.name} for {attribute.name!r}, but it is {found}")
    return read_attribute(attribute)


class Graph:
    """A graph, checked and sorted. `free` holds the names that it takes from enclosing graphs."""

    def __init__(self, proto: onnx.GraphProto, opsets: Mapping[str, int], *, checked: bool = True) -> None:
        self.constants = {tensor.name: Tensor(read_tensor(tensor)) for tensor in proto.initializer}
        self.constants |= {sparse.values.name: Tensor(read_sparse(sparse)) for sparse in proto.sparse_initializer}
        self.inputs = [value.name for value in proto.input if value.name not in self.constants]
        self.outputs = [value.name for value in proto.output]
        nodes = [Node(node, opsets, checked=checked) for node in proto.node]
        written = collections.Counter(
            [*self.inputs, *self.constants, *(n for node in nodes for n in node.outputs if n)]
        )
        for name, count in written.items():
            if count > 1:
                raise ModelError(f"the graph defines the value {name!r} {count} times")
        self.free: set[str] = {*self.outputs, *(name for node in nodes for name in node.reads)} - written.keys() - {""}
        self.nodes = _needed(_in_order(nodes), self.outputs)
        last_reader = {name: node for node in self.nodes for name in node.reads if name not in self.outputs}
        self._spent = {node: [name for name in node.reads if last_reader.get(name) is node] for node in self.nodes}

    def run(
        self, inputs: Sequence[Value], scope: Mapping[str, Value], weights: Mapping[str, Value] = {}
    ) -> list[Value]:
        """Evaluate the graph. `weights` stand in for its constants."""
        if len(inputs) != len(self.inputs):
            raise ModelError(f"the graph takes {len(self.inputs)} inputs, but got {len(inputs)}")
        values: dict[str, Value] = {name: scope[name] for name in self.free}
        values |= {**self.constants, **weights, **dict(zip(self.inputs, inputs, strict=True))}
        for node in self.nodes:
            node.apply(values)
            for name in self._spent[node]:
                del values[name]  # outside `jit`, this frees the memory
        return [values[name] if name else None for name in self.outputs]

    def call(self, scope: Mapping[str, Value], *inputs: Value) -> list[Value]:
        return self.run(inputs, scope)


def _in_order(nodes: list[Node]) -> list[Node]:
    """The nodes, each after those that it reads from, and otherwise as the file lists them."""
    writer = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    waits_for = [{writer[name] for name in node.reads if name in writer} for node in nodes]
    readers = collections.defaultdict(list)
    for index, sources in enumerate(waits_for):
        for source in sources:
            readers[source].append(index)
    ready = [index for index, sources in enumerate(waits_for) if not sources]
    order = []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for index in readers[done]:
            waits_for[index].remove(done)
            if not waits_for[index]:
                heapq.heappush(ready, index)
    if len(order) < len(nodes):
        index, seen = next(index for index, sources in enumerate(waits_for) if sources), set()
        while index not in seen:
            seen.add(index)
            index = min(waits_for[index])
        raise ModelError(f"the graph has a cycle: the node {nodes[index].name} depends on its own output")
    return order


def _needed(nodes: list[Node], outputs: Sequence[str]) -> list[Node]:
    wanted, kept = set(outputs) - {""}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted |= node.reads
            kept.append(node)
    return kept[::-1]


class _Function:
    """An operator that its schema defines in terms of others. The definition may depend on the inputs' types."""

    def __init__(self, proto: onnx.NodeProto, operation: Operation, opsets: Mapping[str, int]) -> None:
        self.operation, schema = operation, operation.schema
        self.opsets = opsets
        self.arity = len(proto.input)
        self.node = onnx.NodeProto()
        self.node.CopyFrom(proto)
        given = {attribute.name for attribute in proto.attribute}
        self.attributes = {attribute.name: attribute for attribute in self.node.attribute}
        self.attributes |= {
            name: a.default_value for name, a in schema.attributes.items() if a.default_value.type and name not in given
        }
        self.expansions: dict[tuple[bytes, ...], Graph] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"expansions": {}}

    def run(self, inputs: Sequence[Value], scope: Mapping[str, Value]) -> list[Value]:
        is_attention = self.operation.name == "Attention"
        results = attend(inputs, self.operation.attributes, self.operation.outputs or 1) if is_attention else None
        return results or self._expand(inputs).run(inputs[: self.arity], scope)

    def _expand(self, inputs: Sequence[Value]) -> Graph:
        types = tuple(_type_of(value).SerializeToString() for value in inputs)
        if types not in self.expansions:
            self.expansions[types] = self._inline(self._body(types), len(inputs))
        return self.expansions[types]

    def _body(self, types: tuple[bytes, ...]) -> onnx.FunctionProto:
        schema: Any = self.operation.schema
        wanted = self.opsets[schema.domain]
        versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
        version = max((v for v in versions if v <= wanted), default=min(versions))
        if not schema.has_context_dependent_function:
            return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        padded = [*types, *[b""] * (self.arity - len(types))]
        body = schema.get_context_dependent_function_with_opset_version(version, self.node.SerializeToString(), padded)
        if not body:
            raise ModelError(f"ONNX does not define {schema.name} for these attributes and input types")
        return onnx.FunctionProto.FromString(body)

    def _inline(self, body: onnx.FunctionProto, arity: int) -> Graph:
        graph = onnx.GraphProto(node=body.node)
        graph.input.extend(onnx.ValueInfoProto(name=name) for name in body.input[:arity])
        wanted = (name if used else "" for name, used in zip(body.output, self.node.output, strict=False))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
        absent = set(body.input[arity:])
        for node in all_nodes(graph):
            node.input[:] = ["" if name in absent else name for name in node.input]
            for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
                name, value = attribute.name, self.attributes.get(attribute.ref_attr_name)
                if value is None:
                    node.attribute.remove(attribute)
                else:
                    attribute.CopyFrom(value)
                    attribute.name = name
        return Graph(graph, {**self.opsets, **opsets_of(body)}, checked=False)


def _type_of(value: Value) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    sizes = [None if is_symbolic(size) else size for size in value.shape]
    return onnx.helper.make_tensor_type_proto(code_of(value.dtype), sizes)
