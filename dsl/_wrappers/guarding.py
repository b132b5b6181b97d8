"""Removing from compiled code the guards that are proved."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import lax

from dsl._checker.analyses.bounds import proved_equations
from dsl._compat.jaxprs import equations
from dsl._compat.rewriting import bind, interpret, rewrite, run
from dsl._core.guards import guard_p, with_guards
from dsl._wrappers import muting  # noqa: F401

R = TypeVar("R")


def run_with_guards(compute: Callable[[], R]) -> tuple[R, list[Any] | None]:
    """Inside `jax.jit`, trace a body with the guards that it needs.

    Gives its result and, if it needs any guard, more arrays to return: XLA would not check what nothing uses.
    """
    with with_guards():
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return compute(), None
        jaxpr, rebuild = _trace(compute)
    if _has_guards(jaxpr):
        proved = proved_equations(jaxpr)
        jaxpr = rewrite(jaxpr, lambda path: _unchecked(path[0]) if tuple(map(id, path)) in proved else path[0])
    if not _has_guards(jaxpr):
        return rebuild(run(jaxpr, [])), None
    checked: list[Any] = []

    def step(equation: Any, operands: list[Any]) -> list[Any]:
        results = bind(equation, operands)
        checked.extend(results if equation.primitive is guard_p else ())
        return results

    return rebuild(interpret(jaxpr, [], step)), [array.ravel()[:1] for array in checked]


def _trace(compute: Callable[[], R]) -> tuple[Any, Callable[[Sequence[Any]], R]]:
    trees = []

    def flat() -> list[Any]:
        leaves, tree = jax.tree.flatten(compute())
        trees.append(tree)
        return leaves

    flat.__wrapped__ = compute  # type: ignore[attr-defined]  # JAX names it in errors
    return jax.make_jaxpr(flat)(), lambda leaves: jax.tree.unflatten(trees[0], leaves)


def _has_guards(jaxpr: Any) -> bool:
    return any(equation.primitive is guard_p for equation in equations(jaxpr))


def _unchecked(equation: Any) -> Any:
    if equation.primitive is guard_p:
        return None
    return equation.replace(params=equation.params | {"mode": lax.GatherScatterMode.PROMISE_IN_BOUNDS})
