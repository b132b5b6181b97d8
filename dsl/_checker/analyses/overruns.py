"""Sizes and data at which an integer leaves its range: the solver suggests them, and a replay confirms them."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from dsl._checker.analyses.bounds import Bound, element_of
from dsl._checker.analyses.budget import budget_of
from dsl._checker.analyses.constants import Array, Unknown
from dsl._checker.analyses.integers import Integers
from dsl._checker.analyses.ranges import limits_of
from dsl._checker.analyses.replay import Replay, wrong_elements
from dsl._checker.analyses.terms import Term
from dsl._checker.ir.graph import Graph, Node, arguments_of
from dsl._checker.ir.primitives import GUARD
from dsl._core.guards import Role

_FAR = 2**40
_SIZES = ((2, 4), (0, 4), (0, 64), (0, 2**16))
"""Where to look for sizes, in turn."""
_SMALL = 64
_MOST_INPUTS = 3


def _ramp(shape: list[int]) -> Array:
    return np.linspace(0, 1, math.prod(shape)).reshape(shape)


_FLOATS: tuple[Callable[[np.random.Generator, list[int]], Array], ...] = (
    lambda _, shape: _ramp(shape),
    lambda _, shape: -_ramp(shape),
    lambda random, shape: random.normal(size=shape).round(1),
    lambda random, shape: random.normal(0, 100, shape).round(),
    lambda _, shape: np.zeros(shape),
    lambda random, shape: random.uniform(size=shape).round(2),
)


class Overrun(NamedTuple):
    run: Replay
    """The turn in which it happens."""
    wrong: Array
    """A mask of the elements that are out of range."""
    value: int
    dimensions: frozenset[str]
    """Those that it may depend on."""


def overruns(bound: Bound, *, needs_bounded_inputs: bool) -> Iterator[Overrun]:
    """With `needs_bounded_inputs`, an index that is as large as some input cares to make it is no evidence."""
    for is_high in (True, False):
        for values, sizes in _suspects(bound, is_high):
            if needs_bounded_inputs and _depends_on_data(bound) and can_be_beyond(bound, sizes, _FAR, is_high):
                yield from _saturated(bound, sizes) if is_high else ()
                break
            yield from _replays(bound, values, sizes, is_high)


def can_be_beyond(bound: Bound, sizes: dict[str, int] | None, margin: int, is_high: bool = True) -> bool:
    """Whether an element may be this far past the first value that is out of range, if no dtype limits the inputs."""
    values = Integers(bound.node.graph, has_limits=False)
    value, counts = element_of(bound, values)
    beyond = value >= values.size(bound.end) + margin if is_high else value < values.size(bound.low) - margin
    fixed = [term == sizes[name] for name, term in values.names.items()] if sizes else []
    return values.can(counts, beyond, *fixed) is not False


def _depends_on_data(bound: Bound) -> bool:
    return any(x.is_data for x in (bound.array, *bound.node.conditions))


def _suspects(bound: Bound, is_high: bool) -> Iterator[tuple[Integers, dict[str, int]]]:
    """Sizes at which the solver can break a bound, the smallest first. Its model then has values for the inputs."""
    graph, values = bound.node.graph, Integers(bound.node.graph)
    value, counts = element_of(bound, values)
    wanted = [counts, value >= values.size(bound.end) if is_high else value < values.size(bound.low)]
    wanted += [] if bound.also is None else [value != bound.also]
    dimensions = list(values.names.values())
    wanted += [values.size(x.params["low"]) < values.size(x.params["end"]) for x in _premises(graph).values()]
    is_hard, undecided = graph.undecided > 0, graph.undecided
    if not is_hard and values.can(*wanted) is False:
        return
    inputs = [term for e, term in values.elements.values() if e.node.name == "argument" and e.node.kind != "b"]

    def solve(*wishes: Term) -> dict[str, int] | None:
        wanted_here = [*wanted, *wishes]
        if not (values.can(*wanted_here, *(abs(x) <= _SMALL for x in inputs)) or (inputs and values.can(*wanted_here))):
            return None
        found = {name: values.value(term) for name, term in values.names.items()}
        wish = dict.fromkeys(graph.sizing.sample, 2) | found
        return graph.sizing.near(wish, *(("==", *item) for item in found.items())) if graph.sizing.is_symbolic else None

    if not graph.sizing.is_symbolic:
        solve()
        yield values, graph.sizing.sample
        return
    for least, most in _SIZES[:1] if is_hard else _SIZES:
        if (sizes := solve(*(values.all((x >= least, x <= most)) for x in values.names.values()))) is not None:
            yield values, sizes
            break
    if sizes is None and graph.undecided > undecided:
        sample = {name: graph.sizing.sample[name] for name in graph.sizing.space.minimums}
        wishes = sample, dict(zip(sample, reversed(sample.values()), strict=True))
        yield from ((values, sizes) for sizes in map(graph.sizing.near, wishes) if sizes)
    # What the solver does not follow, such as a float, may need more room to go wrong.
    if (
        dimensions
        and not graph.undecided
        and (sizes := solve(*(values.all((x >= 5, x <= _SMALL)) for x in dimensions))) is not None
    ):
        yield values, sizes


def _premises(graph: Graph) -> dict[Node, Node]:
    """The guard of each argument that has one."""
    return {x.inputs[0]: x for x in graph.nodes if x.name == GUARD and x.params["demand"].role is Role.PREMISE}


def _replays(bound: Bound, values: Integers, sizes: dict[str, int], is_high: bool) -> Iterator[Overrun]:
    budget = budget_of(bound.node.graph)
    for trial in range(len(_FLOATS)) if budget.replays > 0 else ():
        run = Replay(sizes, _filler(values, trial))
        with contextlib.suppress(Unknown, RecursionError):
            for turn in run.occasions(bound.node.scopes):
                array = turn[bound.array] if bound.column is None else turn[bound.array][..., bound.column]
                wrong = array >= run.size(bound.end) if is_high else array < run.size(bound.low)
                wrong = wrong & wrong_elements(turn, bound.node) if bound.node.name == GUARD else wrong
                if wrong.any():
                    value = array[wrong].max() if is_high else array[wrong].min()
                    yield Overrun(turn, np.asarray(wrong), int(value), frozenset(values.names))
        budget.replays -= run.has_used_jax
        if not run.arguments:
            return


def _saturated(bound: Bound, sizes: dict[str, int]) -> Iterator[Overrun]:
    """An index from floats that stops just past the end however large they are, as the last bin of a histogram does."""
    inputs, budget = arguments_of(bound.array), budget_of(bound.node.graph)
    if (
        bound.node.scopes
        or not 0 < len(inputs) <= min(_MOST_INPUTS, budget.replays)
        or any(x.kind != "f" for x in inputs)
    ):
        return
    found = None
    with contextlib.suppress(Unknown, RecursionError):
        for largest in (None, *inputs):

            def fill(run: Replay, node: Node, largest: Node | None = largest) -> Array:
                if node.kind != "f":
                    raise Unknown
                scale = 30_000 if node is largest else 30
                return np.asarray((1 - 2 * _ramp(run.shape(node))) * scale, node.dtype)

            run = Replay(sizes, fill)
            array = run[bound.array] if bound.column is None else run[bound.array][..., bound.column]
            budget.replays -= run.has_used_jax
            if ((array < run.size(bound.low)) | (array > (end := run.size(bound.end)))).any():
                return
            wrong = (array == end) & (wrong_elements(run, bound.node) if bound.node.name == GUARD else True)
            found = found or (Overrun(run, np.asarray(wrong), end, frozenset(sizes)) if wrong.any() else None)
        yield from [found] if found else []


def _filler(values: Integers, trial: int) -> Callable[[Replay, Node], Any]:
    random, premises = np.random.default_rng(trial), _premises(values.graph)

    def fill(run: Replay, node: Node) -> Any:
        shape = run.shape(node)
        if not node.kind:
            if not jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):  # type: ignore[attr-defined]
                raise Unknown
            with jax.core.eval_context():
                return jax.random.split(jax.random.key(trial, dtype=node.dtype), tuple(shape))
        if node.kind in ("f", "c"):
            return np.asarray(_FLOATS[trial](random, shape)).astype(node.dtype)
        low, high = limits_of(node)
        if (premise := premises.get(node)) is not None:
            low, high = max(low, run.size(premise.params["low"])), min(high, run.size(premise.params["end"]) - 1)
        if low > high:
            raise Unknown
        if node.kind == "b" and trial < 2:
            return np.full(shape, trial == 0)
        array = random.integers(max(low, min(0, high)), min(high, max(low, 0) + _SMALL), shape, node.dtype, True)
        return _as_in_model(values, node, np.array(array)) if trial < 4 else array

    return fill


def _as_in_model(values: Integers, node: Node, array: Array) -> Array:
    """The elements that the solver chose, and the first of them everywhere else."""
    asked = [(e.position, term) for e, term in values.elements.values() if e.node is node and values.model]
    chosen = [(tuple(map(values.value, position)), values.value(term)) for position, term in asked]
    chosen = [(at, value) for at, value in chosen if all(0 <= i < n for i, n in zip(at, array.shape, strict=True))]
    for at, value in [(..., value) for _, value in chosen[:1]] + chosen:
        array[at] = value
    return array
