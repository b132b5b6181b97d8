"""Reading a jaxpr into a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.extend.core import ClosedJaxpr, Literal

from dsl._checker.ir.graph import Branch, Graph, Loop, Node, dependents
from dsl._checker.ir.primitives import DRAWS
from dsl._checker.ir.sizing import Sizing
from dsl._compat.jaxprs import callee_of, opened, scan_counts
from dsl._core.exports import unguarded_p
from dsl._core.guards import Role, guard_p

_MAX_NODES = 200_000
"""A function that is traced once is opened at each call, so nested calls could multiply without this limit."""


def flatten(jaxpr: ClosedJaxpr, sizing: Sizing, home: str) -> Graph:
    graph = Graph(sizing, home)
    reader = _Reader(graph)
    arguments = [reader.add("argument", [], variable) for variable in jaxpr.jaxpr.invars]
    graph.results = reader.read(jaxpr, arguments)
    for node in graph.results:
        node.is_result = True
    for node in dependents((argument for argument in arguments if argument.kind), DRAWS):
        node.is_data = True
    for node in dependents(node for node in graph.nodes if node.name in DRAWS):
        node.is_random = True
    for node in graph.nodes:
        is_static = node.name == "gather" and not (node.inputs[1].is_data or node.inputs[1].is_random)
        if is_static and node.params["unique_indices"] and node.params["indices_are_sorted"]:
            node.name = "static_gather"
    return graph


class _Reader(NamedTuple):
    graph: Graph
    equations: tuple[Any, ...] = ()
    scopes: tuple[Loop | Branch, ...] = ()

    def add(self, name: str, inputs: Sequence[Node], variable: Any, output: int = 0, literal: Any = None) -> Node:
        shape = tuple(map(self.graph.sizing.size, getattr(variable.aval, "shape", ())))
        dtype = getattr(variable.aval, "dtype", None)
        node = Node(self.graph, name, list(inputs), shape, dtype, self.equations, self.scopes, output, literal)
        for operand in dict.fromkeys(inputs):
            operand.users.append(node)
        self.graph.nodes.append(node)
        return node

    def read(self, closed: Any, arguments: Sequence[Node]) -> list[Node]:
        jaxpr, outside = opened(closed), _Reader(self.graph)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[variable] = outside.add("literal", [], variable, literal=constant)

        def look_up(atoms: Sequence[Any]) -> list[Node]:
            return [outside.add("literal", [], x, literal=x.val) if isinstance(x, Literal) else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            inner = _Reader(self.graph, (equation, *self.equations), self.scopes)
            known.update(zip(equation.outvars, inner.apply(equation, look_up(equation.invars)), strict=True))
            if equation.primitive is guard_p and equation.params["demand"].role is Role.PREMISE:
                variables = (x for x in equation.invars if not isinstance(x, Literal))
                known.update(dict.fromkeys(variables, known[equation.outvars[0]]))  # it holds of every later use
        return look_up(jaxpr.outvars)

    def apply(self, equation: Any, inputs: list[Node]) -> list[Node]:
        name = equation.primitive.name.replace("-", "_")
        if equation.primitive is unguarded_p:
            return inputs[:1]
        if len(self.graph.nodes) < _MAX_NODES:
            if (callee := callee_of(equation)) is not None:
                return self.read(callee, inputs)
            if name in _CONTROL_FLOW:
                return _CONTROL_FLOW[name](self, equation, inputs)
        is_scaled_count = name in ("add", "mul") and inputs[1].name == "iota" and inputs[0].name == "literal"
        if is_scaled_count and not inputs[0].shape and inputs[0].literal == (name == "mul"):
            return inputs[1:]  # at symbolic sizes, `arange(n)` is `0 + 1 * iota`
        return [self.add(name, inputs, variable, output) for output, variable in enumerate(equation.outvars)]

    def inside(self, scope: Loop | Branch) -> "_Reader":
        return self._replace(scopes=(*self.scopes, scope))

    def turn(self, body: Any, fixed: list[Node], initial: list[Node], rows: list[Node]) -> tuple[list[Node], ...]:
        """A loop's state before a turn, and the results of that turn. What the body only hands on is no state."""
        variables = zip(initial, opened(body).invars[len(fixed) :], opened(body).outvars, strict=False)
        state = [x if before is after else self.add("carry", [x], before) for x, before, after in variables]
        results = self.read(body, fixed + state + rows)
        for carry, first, following in zip(state, initial, results, strict=False):
            if carry is not first:
                carry.inputs.append(following)
                following.users.append(carry)
        return state, results


def _scan(reader: _Reader, equation: Any, inputs: list[Node]) -> list[Node]:
    (fixed, carried), body = scan_counts(equation), equation.params["jaxpr"]
    initial, scanned = inputs[fixed : fixed + carried], inputs[fixed + carried :]
    length = reader.graph.sizing.size(equation.params["length"])
    inner = reader.inside(Loop(length, None, equation.params["reverse"], scanned))
    rows = [inner.add("scan_in", [x], v) for x, v in zip(scanned, opened(body).invars[fixed + carried :], strict=True)]
    _, results = inner.turn(body, inputs[:fixed], initial, rows)
    return [
        reader.add("loop_out", [last, initial[i]], v) if i < carried else reader.add("scan_out", [last], v)
        for i, (last, v) in enumerate(zip(results, equation.outvars, strict=True))
    ]


def _while(reader: _Reader, equation: Any, inputs: list[Node]) -> list[Node]:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    carried = len(equation.outvars)
    first, second = len(opened(test).invars) - carried, len(inputs) - carried
    inner = reader.inside(loop := Loop())
    state, results = inner.turn(body, inputs[first:second], inputs[second:], [])
    start = len(reader.graph.nodes)
    (loop.condition,) = condition = inner.read(test, inputs[:first] + state)
    loop.test = set(reader.graph.nodes[start:])
    outputs = zip(results, inputs[second:], equation.outvars, strict=True)
    return [reader.add("loop_out", [last, initial, *condition], variable) for last, initial, variable in outputs]


def _cond(reader: _Reader, equation: Any, inputs: list[Node]) -> list[Node]:
    selector, *operands = inputs
    branches = enumerate(equation.params["branches"])
    results = [reader.inside(Branch(selector, case)).read(branch, operands) for case, branch in branches]
    outputs = zip(equation.outvars, *results, strict=True)
    return [reader.add("branch_out", [selector, *options], variable) for variable, *options in outputs]


_CONTROL_FLOW = {"scan": _scan, "while": _while, "cond": _cond}
