"""JAX keeps the trace of a jitted function at each shape for as long as the function lives, with no limit.

The functions of `jax.numpy` live for ever, so a process that keeps meeting new shapes keeps growing.
`jax.clear_caches` would stop that, but it would also drop the user's compiled programs.
"""

from typing import Any

from jax._src.interpreters import partial_eval

_LIBRARIES = ("jax._src.", "dsl._ops.")


def forget_library_traces() -> None:
    """Drop the traces of JAX's functions and of our kernels. Programs that are compiled already stay so."""
    cache: Any = partial_eval.trace_to_jaxpr
    for reference in {key[0] for key in cache.cache_keys()}:
        function = reference()
        if (getattr(function, "__module__", None) or "").startswith(_LIBRARIES):
            cache.evict_weakref(function)
