"""Where a leak begins. Both inputs of a replay run side by side, one primitive at a time.

An array is in order if its changed elements lie at positions that the changed input may reach. A mask can restore
order, as it does to the scores of causal attention. So the leak begins after the last arrays that are in order.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from dsl._checker.ir.primitives import ELEMENTWISE, MOVES, named
from dsl._checker.promises.replaying import Replay, as_numpy
from dsl._compat.jaxprs import callee_of, opened, scan_counts
from dsl._compat.rewriting import bind

_CARRIERS = ELEMENTWISE | MOVES | named("pad gather dynamic_update_slice")


@dataclasses.dataclass(eq=False)
class _Pair:
    """One array in the two runs."""

    first: Any
    second: Any
    step: int = 0
    equations: tuple[Any, ...] = ()
    inputs: Sequence["_Pair"] = ()

    @property
    def changed(self) -> Any:
        if self.first is self.second:
            return np.False_
        a, b = as_numpy(self.first), as_numpy(self.second)
        return (a != b) & ((a == a) | (b == b))


def first_mixing(replay: Replay) -> tuple[Any, ...]:
    """The equation at which positions first mix, and then those that hold it."""
    arguments = [_Pair(a, b) for a, b in zip(replay.first, replay.second, strict=True)]
    result = _Runs().call(replay.traced.jaxpr, arguments, ())[replay.output]
    length, found, seen = replay.sizes[replay.claim.dimension], [result], {result}
    for pair in found:
        fresh = [x for x in dict.fromkeys(pair.inputs) if x not in seen]
        seen.update(fresh)
        found += [x for x in fresh if x.equations and not _is_in_order(x.changed, length, replay)]

    def is_at_fault(pair: _Pair) -> bool:
        """Padding or slicing an axis only prepares for what follows."""
        return pair is result or length in pair.first.shape or pair.equations[0].primitive.name not in _CARRIERS

    return min(filter(is_at_fault, found), key=lambda pair: pair.step).equations


def _is_in_order(changed: Any, length: int, replay: Replay) -> bool:
    def may_change(position: Any) -> Any:
        return replay.claim.promise.may_reach(replay.source, position)

    places = np.argwhere(changed)
    if may_change(places[:, [size == length for size in changed.shape]]).any(axis=1).all():
        return True
    # A reshape may have merged the axis with others, or split it.
    strides = (stride for stride in range(1, changed.size // length + 1) if changed.size % (stride * length) == 0)
    return any(may_change(np.flatnonzero(changed) // stride % length).all() for stride in strides)


class _Runs:
    def __init__(self) -> None:
        self._steps: Iterator[int] = itertools.count(1)

    def call(self, closed: Any, arguments: Sequence[_Pair], around: tuple[Any, ...]) -> list[_Pair]:
        jaxpr = opened(closed)
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        known |= {name: _Pair(x, x) for name, x in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)}

        def look_up(atoms: Sequence[Any]) -> list[_Pair]:
            return [_Pair(x.val, x.val) if isinstance(x, Literal) else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self._apply((equation, *around), look_up(equation.invars)), strict=True))
        return look_up(jaxpr.outvars)

    def _apply(self, equations: tuple[Any, ...], inputs: list[_Pair]) -> list[_Pair]:
        primitive, params = equations[0].primitive, equations[0].params
        if (callee := callee_of(equations[0])) is not None:
            return self.call(callee, inputs, equations)
        if primitive.name == "cond" and not inputs[0].changed.any():
            return self.call(params["branches"][int(inputs[0].first)], inputs[1:], equations)
        is_scan = primitive.name == "scan" and params["length"]
        if is_scan and not any(x.changed.any() for x in inputs[sum(scan_counts(equations[0])) :]):
            return self._scan(equations, inputs)  # it runs over something else, such as layers
        first = second = bind(equations[0], [x.first for x in inputs])
        if any(x.first is not x.second for x in inputs):
            second = bind(equations[0], [x.second for x in inputs])
        return [_Pair(a, b, next(self._steps), equations, inputs) for a, b in zip(first, second, strict=True)]

    def _scan(self, equations: tuple[Any, ...], inputs: list[_Pair]) -> list[_Pair]:
        (fixed, carried), params = scan_counts(equations[0]), equations[0].params
        state, written = inputs[fixed : fixed + carried], {}
        for index in range(params["length"])[:: -1 if params["reverse"] else 1]:
            rows = [_Pair(row := x.first[index], row) for x in inputs[fixed + carried :]]
            results = self.call(params["jaxpr"], [*inputs[:fixed], *state, *rows], equations)
            state, written[index] = results[:carried], results[carried:]
        columns = zip(*(written[index] for index in sorted(written)), strict=True)
        stacks = ((jnp.stack([x.first for x in xs]), jnp.stack([x.second for x in xs]), xs) for xs in columns)
        return [*state, *(_Pair(a, b, next(self._steps), equations, xs) for a, b, xs in stacks)]
