"""Guards in compiled code: removing those that are proved, and muting those whose results `vmap` will discard."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from dsl._checker.analyses.bounds import proved_equations
from dsl._compat.jaxprs import callee_of, equations, scan_counts
from dsl._compat.rewriting import bind, interpret, rewrite, run
from dsl._core.guards import are_guards_on, guard_p, with_guards

R = TypeVar("R")
_BRANCHING = frozenset({"cond", "while"})
_CHECKPOINTS = ("checkpoint", "remat2")


def run_with_guards(compute: Callable[[], R]) -> tuple[R, list[Any] | None]:
    """Inside `jax.jit`, trace a body with the guards that it needs.

    Gives its result and, if it needs any guard, more arrays to return: XLA would not check what nothing uses.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return compute(), None
    with with_guards():
        jaxpr, rebuild = _trace(compute)
    if _has_guards(jaxpr):
        proved = proved_equations(jaxpr)
        jaxpr = rewrite(jaxpr, lambda path: _unchecked(path[0]) if tuple(map(id, path)) in proved else path[0])
    if not _has_guards(jaxpr):
        return rebuild(run(jaxpr, [])), None
    checked: list[Any] = []
    return rebuild(_run_if(None, jaxpr, [], checked)), [array.ravel()[:1] for array in checked]


def only_if(is_taken: Callable[[], Any], compute: Callable[[], R]) -> R:
    """Trace a branch, or a turn of a `while`. Under `vmap` it runs for every example, also where it is not taken."""
    if not are_guards_on() or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return compute()
    jaxpr, rebuild = _trace(compute)
    return rebuild(_run_if(is_taken(), jaxpr, []) if _has_guards(jaxpr) else run(jaxpr, []))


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


def _run_if(is_taken: Any, jaxpr: Any, arguments: Sequence[Any], checked: list[Any] | None = None) -> list[Any]:
    """Run a jaxpr whose guards count only if `is_taken`, and inside its own branches only if those are taken."""

    def and_taken(condition: Any) -> Any:
        return condition if is_taken is None else condition & is_taken

    def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if equation.primitive is guard_p and is_taken is not None:
            array, *counted = operands
            return bind(equation, [array, and_taken(counted[0] if counted else jnp.ones(jnp.shape(array), bool))])
        if equation.primitive is guard_p and checked is not None:
            checked.extend(bind(equation, operands))
            return checked[-1:]
        bodies = _bodies(params) if name in ("jit", "scan", *_BRANCHING, *_CHECKPOINTS) else []
        inside = [x.primitive.name for body in bodies for x in equations(body)]
        if guard_p.name not in inside or (is_taken is None and _BRANCHING.isdisjoint((name, *inside))):
            return bind(equation, operands)
        if name == "cond":
            which, *rest = operands
            branches = enumerate(params["branches"])
            runs = [lambda i=i, body=body: _run_if(and_taken(which == i), body, rest) for i, body in branches]
            return list(lax.switch(which, runs))
        if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            return _while(is_taken, and_taken, equation, operands)
        if name in _CHECKPOINTS:
            inner = functools.partial(_run_if, is_taken, callee_of(equation))
            return list(jax.checkpoint(inner, prevent_cse=params["prevent_cse"], policy=params["policy"])(operands))
        if name == "scan":
            return _scan(is_taken, equation, operands)
        return _run_if(is_taken, callee_of(equation), operands) if name == "jit" else bind(equation, operands)

    return interpret(jaxpr, arguments, step)


def _bodies(params: Any) -> list[Any]:
    return [x for x in (*params.values(), *params.get("branches", ())) if hasattr(x, "eqns")]


def _while(is_taken: Any, and_taken: Callable[[Any], Any], equation: Any, operands: list[Any]) -> list[Any]:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    first, second = (len(x) - len(equation.outvars) for x in (test.in_avals, operands))

    def goes_on(carry: list[Any]) -> Any:
        return and_taken(_run_if(is_taken, test, operands[:first] + carry)[0])

    def advance(carry: list[Any]) -> list[Any]:
        return _run_if(goes_on(carry), body, operands[first:second] + carry)

    return lax.while_loop(goes_on, advance, operands[second:])


def _scan(is_taken: Any, equation: Any, operands: list[Any]) -> list[Any]:
    fixed, carried = scan_counts(equation)

    def advance(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _run_if(is_taken, equation.params["jaxpr"], operands[:fixed] + carry + rows)
        return results[:carried], results[carried:]

    # JAX takes a symbolic length only from an array.
    names = ("reverse", "unroll") if operands[fixed + carried :] else ("reverse", "unroll", "length")
    options = {name: equation.params[name] for name in names}
    last, stacked = lax.scan(advance, operands[fixed : fixed + carried], operands[fixed + carried :], **options)
    return [*last, *stacked]
