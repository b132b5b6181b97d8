"""Keeping 64 bits while `jax_enable_x64` is off.

Scoping the flag around one operator is exact only outside any transform. Under one, the operator
raises `NeedsX64`; our own transforms catch that, and run again with the flag scoped around all of it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from typeclasses import DTypeError

R = TypeVar("R")

WIDE = frozenset(map(np.dtype, (np.int64, np.uint64, np.float64, np.complex128)))

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


class NeedsX64(DTypeError):
    """A 64-bit operation ran under a transform that would narrow it."""

    code = "x64"


def x64_enabled() -> bool:
    return bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]


def has_wide(tree: Any) -> bool:
    return any(getattr(leaf, "dtype", None) in WIDE for leaf in jax.tree.leaves(tree))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_transformed() -> bool:
    """Whether any of JAX's transforms is in progress."""
    return bool(get_opaque_trace_state() != _UNTRANSFORMED)


def exactly(name: str, compute: Callable[[], R], inputs: Any) -> R:
    """Run a 64-bit computation on `inputs` exactly, or raise `NeedsX64`."""
    if x64_enabled():
        return compute()
    if not is_traced(inputs):
        with jax.enable_x64(True):
            result = compute()
        if not is_traced(result):
            return result
    raise NeedsX64(
        f"{name} cannot keep 64 bits under JAX's own transforms while `jax_enable_x64` is off",
        'call `jax.config.update("jax_enable_x64", True)`, or use dsl.jit, dsl.grad and dsl.vmap',
    )


def widening(name: str, compute: Callable[[], R], inputs: Any) -> R:
    """Run one of our transforms, with the flag scoped around it if anything in it has 64 bits."""
    if x64_enabled():
        return compute()
    if not has_wide(inputs):
        try:
            return compute()
        except NeedsX64:
            pass
    return exactly(name, compute, inputs)
