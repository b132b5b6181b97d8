"""Reordering a convolution's weight once, on the host, so that no compiled program has to."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import jax
import numpy as np

Recipe: TypeAlias = tuple[tuple[Callable[..., Any], tuple[int, ...]], ...]
"""NumPy functions to apply in turn, each with its second argument."""

_STEPS: dict[str, tuple[Callable[..., Any], str]] = {
    "reshape": (np.reshape, "new_sizes"),
    "rev": (np.flip, "dimensions"),
    "transpose": (np.transpose, "permutation"),
}


def is_on_one_cpu(array: Any) -> bool:
    return isinstance(array, jax.Array) and [device.platform for device in array.devices()] == ["cpu"]


def reordered_weights(jaxpr: Any, weights: Collection[int]) -> dict[Any, tuple[int, Recipe]]:
    """The variables that only reorder one of these arguments, each with that argument's position and its recipe."""
    sources: dict[int, tuple[int, Recipe]] = {id(jaxpr.invars[position]): (position, ()) for position in weights}
    found: dict[Any, tuple[int, Recipe]] = {}
    for equation in jaxpr.eqns:
        step = _step(equation)
        if step is not None and id(equation.invars[0]) in sources:
            position, recipe = sources[id(equation.invars[0])]
            sources[id(equation.outvars[0])] = position, (*recipe, step)
        else:
            found |= {v: sources[id(v)] for v in equation.invars if id(v) in sources and _moves(sources[id(v)][1])}
    return found


def _step(equation: Any) -> tuple[Callable[..., Any], tuple[int, ...]] | None:
    name = equation.primitive.name
    if name not in _STEPS or (name == "reshape" and equation.params["dimensions"] is not None):
        return None
    function, parameter = _STEPS[name]
    return function, tuple(equation.params[parameter])


def _moves(recipe: Recipe) -> bool:
    return any(function is not np.reshape for function, _ in recipe)


def reordered(array: jax.Array, recipe: Recipe) -> Any:
    data = np.asarray(array)
    for function, argument in recipe:
        data = function(data, argument)
    return jax.device_put(data, array.sharding if array.committed else None)
