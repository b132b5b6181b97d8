"""The insides of a jaxpr: its nested jaxprs, and the stack at which each equation was traced."""

from collections.abc import Iterator
from typing import Any

from dsl._compat.frames import Owner, Site, owner_of

_CALLS: tuple[str, ...] = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call")
_CALLS += ("checkpoint", "remat2", "dsl_kernel")  # the last means its plain kernel, whichever lowering runs


def opened(closed: Any) -> Any:
    """A jaxpr without its constants."""
    return getattr(closed, "jaxpr", closed)


def equations(closed: Any) -> Iterator[Any]:
    """The equations of a trace, at any depth. Sizes may be symbolic."""
    pending, seen = [opened(closed)], set()
    for jaxpr in pending:
        for equation in jaxpr.eqns:
            yield equation
            for param in equation.params.values():
                for inner in param if isinstance(param, tuple) else (param,):
                    if hasattr(inner, "eqns") and id(inner) not in seen:
                        seen.add(id(inner))
                        pending.append(opened(inner))


def has_hidden_state(closed: Any) -> bool:
    """Whether a value may pass from one equation to another other than as an operand."""
    leaves = (e for e in equations(closed) if e.effects and e.primitive.name not in (*_CALLS, "scan", "while", "cond"))
    return any(not equation.primitive.name.startswith("debug_") for equation in leaves)


def callee_of(equation: Any) -> Any:
    """The jaxpr that an equation does no more than call, or None."""
    params = equation.params if equation.primitive.name in _CALLS else {}
    return params.get("jaxpr", params.get("call_jaxpr"))


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many carried. JAX's versions spell this differently."""
    body = opened(equation.params["jaxpr"])
    whole, carried = (
        sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))
        for outer, inner in ((equation.invars, body.invars), (equation.outvars, body.outvars))
    )
    return whole - carried, carried


def frames_of(equation: Any) -> Iterator[Site]:
    """The frames inside the trace that made an equation. Traces are cached, so the rest may be an earlier caller's."""
    traceback = equation.source_info.traceback
    if traceback is not None:
        for code, lasti in zip(*traceback.raw_frames(), strict=True):
            if code.co_name.startswith("trace_to_jaxpr") and owner_of(code.co_filename) is Owner.JAX:
                return
            yield Site(code, lasti)


def searched_axis(equation: Any) -> int | None:
    """The axis of the first operand, if an equation is `searchsorted`, which JAX 0.12 keeps whole in a trace."""
    cls = type(equation.params.get("_prim"))
    is_search = cls.__name__ == "SearchSorted" and cls.__module__.startswith("jax.")
    return int(equation.params["_prim"].dimension) if is_search else None
