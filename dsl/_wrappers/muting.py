"""Under `vmap` every branch and every turn of a `while` runs for every example. Guards count only where it is kept."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dsl._compat.batching import tell_discarded_code, while_if
from dsl._compat.frames import Owner, owner_of
from dsl._compat.jaxprs import callee_of, equations, opened, scan_counts
from dsl._compat.rewriting import bind, interpret
from dsl._core.guards import are_guards_on, guard_p
from dsl._core.proof import state

_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")


def _may_guard(jaxpr: Any) -> bool:
    return any(equation.primitive is guard_p or _may_guard_later(equation) for equation in equations(jaxpr))


def _may_guard_later(equation: Any) -> bool:
    """A rule for a derivative is traced only when it is needed, so nothing tells yet whether it indexes."""
    if equation.primitive.name not in _WITH_RULES or state.checking or not are_guards_on():
        return False
    return owner_of(opened(callee_of(equation)).debug_info.func_filename or "") is not Owner.JAX


def _run_if(is_kept: Any, jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
    """Run a jaxpr whose guards count only if `is_kept`."""

    def step(equation: Any, operands: list[Any]) -> Sequence[Any]:
        if equation.primitive is guard_p:
            array, *counted = operands
            return bind(equation, [array, is_kept & (counted[0] if counted else jnp.ones(jnp.shape(array), bool))])
        rule, params = _RULES.get(equation.primitive.name), equation.params
        bodies = (x for x in (*params.values(), *params.get("branches", ())) if hasattr(x, "eqns"))
        if rule is not None and (_may_guard_later(equation) or any(map(_may_guard, bodies))):
            return rule(is_kept, equation, operands)
        return bind(equation, operands)

    return interpret(jaxpr, arguments, step)


def _compute_if(is_kept: Any, compute: Callable[[], Any]) -> Any:
    jaxpr, types = jax.make_jaxpr(compute, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(types), _run_if(is_kept, jaxpr, []))


def _call(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    return _run_if(is_kept, callee_of(equation), operands)


def _checkpoint(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    options = {name: equation.params[name] for name in ("prevent_cse", "policy")}
    return list(jax.checkpoint(functools.partial(_call, is_kept, equation), **options)(operands))


def _cond(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    which, *rest = operands
    return list(lax.switch(which, [functools.partial(_run_if, is_kept, x, rest) for x in equation.params["branches"]]))


def _scan(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    fixed, carried = scan_counts(equation)

    def advance(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _run_if(is_kept, equation.params["jaxpr"], operands[:fixed] + carry + rows)
        return results[:carried], results[carried:]

    # JAX takes a symbolic length only from an array.
    names = ("reverse", "unroll") if operands[fixed + carried :] else ("reverse", "unroll", "length")
    options = {name: equation.params[name] for name in names}
    last, stacked = lax.scan(advance, operands[fixed : fixed + carried], operands[fixed + carried :], **options)
    return [*last, *stacked]


def _custom_jvp(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    @jax.custom_jvp
    def call(is_kept: Any, operands: list[Any]) -> list[Any]:
        return _call(is_kept, equation, operands)

    @call.defjvp
    def derive(primals: Any, tangents: Any) -> Any:
        return _compute_if(primals[0], lambda: jax.jvp(functools.partial(bind, equation), primals[1:], tangents[1:]))

    return call(is_kept, operands)


def _custom_vjp(is_kept: Any, equation: Any, operands: list[Any]) -> list[Any]:
    @jax.custom_vjp
    def call(is_kept: Any, fixed: list[Any], rest: list[Any]) -> list[Any]:
        return _call(is_kept, equation, fixed + rest)

    def forward(is_kept: Any, fixed: list[Any], rest: list[Any]) -> Any:
        results, pullback = _compute_if(is_kept, lambda: jax.vjp(lambda rest: bind(equation, fixed + rest), rest))
        return results, (is_kept, pullback)

    def backward(kept: Any, cotangents: list[Any]) -> Any:
        is_kept, pullback = kept
        return None, None, *_compute_if(is_kept, lambda: pullback(cotangents))

    call.defvjp(forward, backward)
    return call(is_kept, operands[: (count := equation.params["num_consts"])], operands[count:])


_RULES: dict[str, Callable[[Any, Any, list[Any]], list[Any]]] = {
    **dict.fromkeys(("jit", "closed_call"), _call),
    **dict.fromkeys(("checkpoint", "remat2"), _checkpoint),
    "cond": _cond,
    "scan": _scan,
    "while": functools.partial(while_if, run_if=_run_if),
    "custom_jvp_call": _custom_jvp,
    "custom_vjp_call": _custom_vjp,
}

tell_discarded_code(_may_guard, _run_if)
