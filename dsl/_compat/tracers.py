"""How a traced scalar was computed, read from JAX's private links between tracers while the trace is in progress."""

from typing import Any, NamedTuple

import jax
from jax.extend.core import find_top_trace


class Origin(NamedTuple):
    primitive: Any
    params: dict[str, Any]
    operands: list[Any]


def origin_of(tracer: Any) -> Origin | None:
    """None for an input, a constant, or one of several results."""
    parent = getattr(tracer, "parent", None)
    return Origin(parent.primitive, parent.params, parent.in_tracers) if parent and len(parent.outvars) == 1 else None


def is_computed(tracer: Any) -> bool:
    return getattr(tracer, "parent", None) is not None


def constant_in(tracer: Any) -> Any:
    """The value of a tracer that only wraps a constant, or None."""
    value = tracer.get_const() if hasattr(tracer, "get_const") else None
    return None if isinstance(value, jax.core.Tracer) else value


def current_trace() -> object:
    return find_top_trace(())


def trace_of(tracer: Any) -> object:
    return tracer._trace
