"""A run of part of a graph on small data, to confirm what the solver suspects."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from dsl._checker.analyses.constants import RULES, Array, Run, Unknown
from dsl._checker.ir.graph import Branch, Loop, Node
from dsl._checker.ir.primitives import CONTROL, COPIES, GUARD, STAND_IN
from dsl._compat.rewriting import bind
from dsl._core.guards import Role, breaches
from dsl._sizes.arithmetic import is_symbolic

_MAX_ELEMENTS = 1 << 20
_STEPS = 50_000
_JAX_STEP = 25
"""What a primitive costs that NumPy cannot stand in for."""
_FOREIGN = ("callback", "ffi_call", "pallas_call", "custom_")


def _running_sum(run: Run, node: Node) -> Array:
    axis = node.params["axis"]
    flipped = (axis,) if node.params["reverse"] else ()
    return np.flip(np.flip(run[node.inputs[0]], flipped).cumsum(axis), flipped)


_OF_INTEGERS: dict[str, Callable[[Run, Node], Any]] = {
    "reduce_sum": lambda run, node: run[node.inputs[0]].sum(tuple(node.params["axes"])),
    "cumsum": _running_sum,
}
"""On floats NumPy may round otherwise than XLA."""


class Replay(Run):
    """The arrays outside all loops, or those of one turn of one. Asking for an array may raise `Unknown`."""

    def __init__(self, sizes: dict[str, int], fill: Callable[["Replay", Node], Any]) -> None:
        """`fill` makes an argument."""
        super().__init__(sizes, None)
        self.root, self.parent, self.loop, self.count = self, self, None, 0
        self.arguments: dict[Node, Any] = {}
        """Those that have been needed."""
        self.has_used_jax = False
        self._fill, self._steps = fill, 0
        self._arrays: dict[Node, Any] = {}
        self._turns: dict[Loop, list[Replay]] = {}

    root: "Replay"
    parent: "Replay"
    loop: Loop | None

    def __getitem__(self, node: Node) -> Array:
        pending = [node]
        while pending:
            last = pending[-1]
            owner, operands = self._owner(last), () if last.name in CONTROL else last.inputs
            if last in owner._arrays:
                pending.pop()
            elif missing := [x for x in operands if x not in owner._owner(x)._arrays]:
                pending += missing
            else:
                owner._arrays[last] = owner._compute(last)
        return self._owner(node)._arrays[node]  # type: ignore[no-any-return]

    def occasions(self, scopes: Sequence[Loop | Branch]) -> Iterator["Replay"]:
        """Each time that a node in these scopes runs."""
        if not scopes:
            yield self
        elif isinstance(scope := scopes[0], Loop):
            for turn in self.turns_of(scope):
                yield from turn.occasions(scopes[1:])
        elif self[scope.selector] == scope.case:
            yield from self.occasions(scopes[1:])

    def turns_of(self, loop: Loop) -> Iterator["Replay"]:
        count = 0
        while self.has_turn(loop, count):
            yield self._turn(loop, count)
            count += 1

    def has_turn(self, loop: Loop, count: int) -> bool:
        if loop.length is not None:
            return count < self.size(loop.length)
        if loop.condition is None or loop.condition.shape:
            raise Unknown
        return bool(self._turn(loop, count)[loop.condition])

    def apply(self, node: Node, operands: Sequence[Any]) -> Any:
        """Have JAX run a node's primitive."""
        equation, self.root.has_used_jax = node.equations[0], True
        self._spend(_JAX_STEP)
        if equation.effects or any(word in node.name for word in _FOREIGN):
            raise Unknown
        is_wide = any(x.kind and x.dtype.itemsize == 8 for x in (node, *node.inputs))
        params = {name: self._concrete(node, param) for name, param in equation.params.items()}
        try:
            with jax.core.eval_context(), jax.enable_x64(True) if is_wide else contextlib.nullcontext():
                result = bind(equation, operands, params)[node.output]
                return np.asarray(result) if node.kind else result
        except Exception as error:  # such as a primitive that runs only under a transform
            raise Unknown from error

    def _concrete(self, node: Node, param: Any) -> Any:
        if type(param) is tuple:
            return tuple(self._concrete(node, part) for part in param)
        return self.size(node.graph.sizing.size(param)) if is_symbolic(param) else param

    def _spend(self, steps: int) -> None:
        self.root._steps += steps
        if self.root._steps > _STEPS:
            raise Unknown

    def _owner(self, node: Node) -> "Replay":
        owner = self
        while owner.loop is not None and owner.loop not in node.scopes:
            owner = owner.parent
        return owner

    def _turn(self, loop: Loop, count: int) -> "Replay":
        turns = self._turns.setdefault(loop, [])
        while len(turns) <= count:
            self._spend(1)
            turns.append(turn := Replay(self.sizes, self._fill))
            turn.root, turn.parent, turn.loop, turn.count = self.root, self, loop, len(turns) - 1
        return turns[count]

    def _compute(self, node: Node) -> Any:
        self._spend(1)
        if math.prod(self.shape(node)) > _MAX_ELEMENTS or (node.name, node.params.get("name")) == ("name", STAND_IN):
            raise Unknown
        if node.name == "argument":
            return self.arguments.setdefault(node, self._fill(self, node))
        if node.name == GUARD:
            return self._guard(node)
        if node.name in CONTROL:
            return self._control(node)
        if node.name == "literal" and not node.kind:
            return node.literal
        operands = [self[x] for x in node.inputs]
        if node.name == "cumsum" and "choice" in node.call.names and not (operands[0] >= 0).all():
            raise Unknown  # no caller gives `choice` such probabilities
        # NumPy and XLA differ on a float that no integer can hold, and on a division by zero.
        is_cast = node.name in COPIES and node.kind in ("i", "u") and node.inputs[0].kind in ("f", "c")
        is_whole = all(x.kind in ("i", "u") for x in (node, *node.inputs))
        rule = RULES.get(node.name) or (_OF_INTEGERS.get(node.name) if is_whole else None)
        if rule is None or not node.kind or is_cast or (node.name in ("div", "rem") and not operands[1].all()):
            return self.apply(node, operands)
        with np.errstate(all="ignore"):
            return np.asarray(rule(self, node)).astype(node.dtype)

    def _guard(self, node: Node) -> Array:
        array, demand = self[node.inputs[0]], node.params["demand"]
        if demand.role is not Role.MEANT and wrong_elements(self, node).any():
            raise Unknown  # the run has stopped
        return array

    def _control(self, node: Node) -> Any:
        first, *rest = node.inputs
        if node.name == "branch_out":
            return self[rest[int(self[first])]]
        if node.name in ("carry", "scan_in"):
            assert self.loop is not None
            if node.name == "scan_in":
                return self[first][~self.count if self.loop.is_reversed else self.count]
            turns = self.parent._turns[self.loop]
            known = next((n for n in reversed(range(self.count)) if node in turns[n]._arrays), -1)
            for turn in turns[known + 1 : self.count]:  # in order, or each would recurse into the one before
                turn[node]
            return turns[self.count - 1][rest[0]] if self.count else self[first]
        if len(first.scopes) <= len(node.scopes) or not isinstance(loop := first.scopes[-1], Loop):
            if node.name == "loop_out" and first is rest[0]:
                return self[first]
            raise Unknown
        rows = [turn[first] for turn in self.turns_of(loop)]
        if node.name == "loop_out":
            return rows[-1] if rows else self[rest[0]]
        if not node.kind:
            raise Unknown
        return np.array(rows[:: -1 if loop.is_reversed else 1], node.dtype).reshape(self.shape(node))


def wrong_elements(run: Replay, guard: Node) -> Array:
    """A mask of the elements that set a guard off."""
    params = guard.params
    wrong = breaches(run[guard.inputs[0]], run.size(params["low"]), run.size(params["end"]), params["demand"])
    return np.asarray(wrong & run[guard.inputs[1]] if guard.inputs[1:] else wrong)
