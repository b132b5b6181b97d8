"""Holding the arrays of a call to their `dsl.within`."""

from typing import Any, TypeVar

import jax
import numpy as np

from dsl._core.guards import Demand, Role, are_guards_on, check_now, guard
from dsl._core.proof import state
from dsl._core.sizes import describe, is_symbolic
from dsl._core.tensor import TensorBase
from dsl._signatures.binding import Binder
from dsl._signatures.shapes import SignatureError
from dsl._sizes.expressions import evaluate, names_in
from typeclasses import DTypeError

T = TypeVar("T")


def hold_to_bounds(function: str, binder: Binder, tree: T, role: Role = Role.CLAIM) -> T:
    """Check the values that a binder has met since it was last asked. Gives `tree` with a guard on each traced one."""
    bounded, binder.bounded = binder.bounded, []
    guarded: dict[int, Any] = {}
    for within, value, path in bounded:
        for name in (name for name in names_in(("-", within.end, within.low)) if name not in binder.sizes):
            repair = f"use a dimension of a shape, or a parameter `{name}: int`"
            raise SignatureError(f"`{path}` of {function} is {within}, but nothing gives `{name}` a size", repair)
        array = value.array if isinstance(value, TensorBase) else value
        if np.result_type(getattr(array, "dtype", array)).kind not in "iu":
            summary = f"{function} declares `{path}` {within}, which is for integers, but it is {describe(value)}"
            raise DTypeError(summary, 'annotate it as `Int[Tensor, "..."]`', code="argument-dtype")
        low, end = (evaluate(bound, binder.sizes) for bound in (within.low, within.end))
        verb = "returns" if path.startswith("result") else "got"
        where = f" in `{path}`, which is declared {within}\n  = its elements must be in {low} <= i < {end}"
        demand = Demand(role, f"{function} {verb} ", where, within.also)
        if isinstance(array, jax.core.Tracer) or state.checking:
            guarded[id(array)] = guard(guarded.get(id(array), array), low, end, demand)
        elif getattr(array, "is_fully_addressable", True) and not (is_symbolic(low) or is_symbolic(end)):
            check_now(np.asarray(array), low=low, end=end, demand=demand)
    return _replaced(tree, guarded) if guarded and are_guards_on() else tree


def _replaced(tree: Any, arrays: dict[int, Any]) -> Any:
    """What holds none of the arrays stays the same object."""
    if id(tree) in arrays:
        return arrays[id(tree)] if isinstance(tree, jax.Array) else tree
    if not any(id(leaf) in arrays for leaf in jax.tree.leaves(tree)):
        return tree
    if type(tree) is dict:  # JAX would sort its keys
        return {name: _replaced(value, arrays) for name, value in tree.items()}
    children, structure = jax.tree.flatten(tree, lambda node: node is not tree)
    return jax.tree.unflatten(structure, [_replaced(child, arrays) for child in children])
