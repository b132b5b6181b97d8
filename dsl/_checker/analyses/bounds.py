"""The ranges that a graph's integers have to keep to, and whether they are proved to."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from dsl._checker.analyses.interpreter import tolerating
from dsl._checker.analyses.ranges import limits_of
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.graph import Graph, Node, dependents
from dsl._checker.ir.primitives import GUARD, INDEXING, PICKS, SCATTERS
from dsl._checker.ir.sizing import Sizing
from dsl._checker.ir.sources import is_one_hot
from dsl._compat.frames import Owner
from dsl._core.guards import Role
from dsl._sizes.arithmetic import is_symbolic
from dsl._sizes.bounds import bounds as extremes
from dsl._sizes.expressions import Expr
from dsl._sizes.polynomials import simplify
from dsl._sizes.space import Space

if TYPE_CHECKING:
    from dsl._checker.analyses.integers import Integers
    from dsl._checker.analyses.terms import Term

_PROOFS_OF_A_PROGRAM = 200


class Bound(NamedTuple):
    """Each element of `array` has to be in `low <= i < end` whenever `node` runs."""

    node: Node
    array: Node
    low: Expr
    end: Expr
    axis: int | None = None
    """The axis of the node's first operand that it indexes."""
    column: int | None = None
    """Where on its last axis `array` has the starts for that axis."""

    @property
    def role(self) -> Role | None:
        """None for an index in plain JAX."""
        return self.node.params["demand"].role if self.node.name == GUARD else None

    @property
    def also(self) -> int | None:
        return self.node.params["demand"].also if self.node.name == GUARD else None

    @property
    def question(self) -> object:
        """The same for two guards that ask the same of one array, as when it is written at and then read at."""
        if self.role is None:
            return self
        return *self.node.inputs, self.low, self.end, self.role, self.also, self.node.scopes


def bounds_of(node: Node) -> list[Bound]:
    if node.name == GUARD:
        return [Bound(node, node.inputs[0], node.params["low"], node.params["end"])]
    if node.name == "eq":
        return list(_of_one_hot(node))
    if node.name not in INDEXING:
        return []
    shape = node.inputs[0].shape
    if node.name.startswith("dynamic_"):
        widths = node.shape if node.name == "dynamic_slice" else node.inputs[1].shape
        starts = [(axis, start, None) for axis, start in enumerate(node.inputs[len(node.inputs) - len(widths) :])]
    else:
        numbers, is_write = node.params["dimension_numbers"], node.name in SCATTERS
        widths = _written_widths(node) if is_write else node.params["slice_sizes"]
        axes = numbers.scatter_dims_to_operand_dims if is_write else numbers.start_index_map
        starts = [(axis, node.inputs[1], column) for column, axis in enumerate(axes)]  # type: ignore[misc]
    return [Bound(node, x, 0, simplify(("+", ("-", shape[a], widths[a]), 1)), a, column) for a, x, column in starts]


def _written_widths(node: Node) -> tuple[Expr, ...]:
    numbers = node.params["dimension_numbers"]
    widths = (node.inputs[2].shape[axis] for axis in numbers.update_window_dims)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    return tuple(1 if axis in single else next(widths) for axis in range(len(node.shape)))


def _of_one_hot(node: Node) -> Iterator[Bound]:
    """`jax.nn.one_hot` compares each class with all of them."""
    if is_one_hot(node.equations):
        classes, every = node.inputs[0], node.inputs[1].before(PICKS)
        if every.name == "iota" and classes.kind in ("i", "u"):
            yield Bound(node, classes, 0, every.shape[every.params["dimension"]])


def is_proved(bound: Bound) -> bool:
    known: dict[object, bool] = bound.node.graph.facts.setdefault(is_proved, {})
    if bound.question not in known:
        known[bound.question] = _prove(bound)
    return known[bound.question]


def is_computed(bound: Bound) -> bool:
    """Whether an index is more than a number that is written in the program, or a size."""
    varying = ("argument", "iota", "carry", "scan_in")
    made_from = bound.array.upstream(bool)
    is_listed = any(x.name in varying or (x.name == "literal" and x.shape) for x in made_from)
    return bound.array.is_data or bound.array.is_random or is_listed


def _prove(bound: Bound) -> bool:
    source = bound.array.before(PICKS)
    if _is_evident(bound, source):
        return True
    is_an_input = source.name == "argument" or (source.name == "literal" and not _is_known(source.literal))
    if is_an_input and not bound.node.scopes and len(bound.node.inputs) == 1:
        return False
    from dsl._checker.analyses.integers import Integers

    values = Integers(bound.node.graph)
    value, counts = element_of(bound, values)
    return values.proves(
        values.keeps_to(value, bound.low, bound.end, bound.also) != (bound.role is Role.DIVISOR), counts
    )


def element_of(bound: Bound, values: "Integers") -> tuple["Term", "Term"]:
    """Any element that a bound is of, and the condition that there is one."""
    position, node = values.position(bound.array), bound.node
    if bound.column is not None:
        position[-1] = values.number(bound.column)
    if bound.axis is not None:
        values.axis(node.inputs[0].shape[bound.axis])
    masks = [values.at(mask, position) for mask in node.inputs[1:]] if node.name == GUARD else []
    counts = values.all((values.inside(position, bound.array.shape), values.runs(node), *masks))
    if bound.role in (Role.INDEX, Role.MEANT):
        values.axis(bound.end)
    return values.at(bound.array, position), counts


def _is_known(literal: Any) -> bool:
    return not hasattr(literal, "to_concrete_value")


def _is_evident(bound: Bound, source: Node) -> bool:
    """Spares the usual cases the import of the solver."""
    sizing = bound.node.graph.sizing
    low: Expr = limits_of(source).low
    end: Expr = limits_of(source).high + 1
    if source.name == GUARD and source.params["demand"].role not in (Role.MEANT, Role.DIVISOR):
        if source.params["demand"].also in (None, bound.also):
            low, end = source.params["low"], source.params["end"]
    elif source.name == "literal" and _is_known(source.literal) and not source.shape:
        low, end = int(source.literal), int(source.literal) + 1
    elif source.name in ("iota", "argmax", "argmin") and source.dtype.itemsize >= 4:
        low, end = 0, source.shape[source.params["dimension"]] if source.name == "iota" else _searched(source)

    def is_at_most(a: Expr, b: Expr) -> bool:
        spare = simplify(("-", b, a))
        return (extremes(spare, sizing.space.minimums)[0] if sizing.is_symbolic else sizing.at_sample(spare)) >= 0

    return (
        is_at_most(1, low) if bound.role is Role.DIVISOR else is_at_most(bound.low, low) and is_at_most(end, bound.end)
    )


def _searched(node: Node) -> Expr:
    return node.inputs[0].shape[int(node.params["axes"][0])]


class _IsSymbolic(Exception):
    pass


def proved_equations(jaxpr: Any) -> set[tuple[int, ...]]:
    """The guards that no data can set off, and the reads of `x[i]` behind them: each as the ids of `Node.equations`."""

    def size(size: Any) -> int:
        if is_symbolic(size):
            raise _IsSymbolic
        return int(size)

    with contextlib.suppress(_IsSymbolic), tolerating():
        graph = flatten(jaxpr, Sizing(Space({}), {}, size, False, False), "")
        proved = set(_proved_nodes(graph))
        # Two branches of a `cond` may be one jaxpr, and then an equation is several nodes.
        unproved = (node for node in graph.nodes if node.name in (GUARD, "gather") and node not in proved)
        return set(map(_ids, proved)).difference(map(_ids, unproved))
    return set()


def _ids(node: Node) -> tuple[int, ...]:
    return tuple(map(id, node.equations))


def _proved_nodes(graph: Graph) -> list[Node]:
    guards = [node for node in graph.nodes if node.name == GUARD][:_PROOFS_OF_A_PROGRAM]
    kept = {_ids(x) for x in graph.nodes if x.name == GUARD and not (x in guards and is_proved(*bounds_of(x)))}
    proved = [node for node in guards if _ids(node) not in kept]
    reads = {user: None for guard in proved for user, _ in guard.downstream(lambda x: x.name != "gather")}
    # An export drops the guards that remain, so a read whose proof may rest on one must go on filling.
    checked = dependents(x for x in graph.nodes if x.name == GUARD and x not in proved) if reads else set()
    for read in (read for read in reads if read.name == "gather" and "FILL" in read.params["mode"].name):
        if not checked.isdisjoint((read.inputs[1], *read.conditions)):
            continue
        if read.call.caller is Owner.LANGUAGE and _is_subscript(read):
            found = [x for x in read.inputs[1].upstream(lambda x: x.name != GUARD) if x.name == GUARD]
            proved += [read] if found and all(x in proved and len(x.inputs) == 1 for x in found) else []
    return proved


def _is_subscript(read: Node) -> bool:
    """`take` and its kin fill in JAX too, and are calls of their own."""
    return "get" in read.call.names
