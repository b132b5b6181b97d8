"""Checks of values that are only known when a compiled model runs, such as token ids against a vocabulary.

A compiled model returns a flag for each check, and its caller raises for the first that is set. Under `dsl.jit` and
our transforms the flags cannot be read, and the core's own guards check the indices and divisors.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

Faults = list[tuple[Any, tuple[type[Exception], str]]]


class _State(threading.local):
    faults: Faults | None = None


_state = _State()


def guard(failed: Any, message: Callable[[], str], error: type[Exception] = IndexError) -> None:
    """Raise if a flag is set: now if it is known, or else after the compiled program has run."""
    if not isinstance(failed, jax.core.Tracer):
        if failed:
            raise error(message())
    elif _state.faults is not None:
        _state.faults.append((failed, (error, message())))


@contextlib.contextmanager
def collecting() -> Iterator[Faults]:
    """Gather the flags of one traced body, which must return them: they mean nothing outside its trace."""
    outer, _state.faults = _state.faults, []
    try:
        yield _state.faults
    finally:
        _state.faults = outer


def any_fault(faults: Faults) -> jax.Array:
    return jnp.any(jnp.array([failed for failed, _ in faults], bool))
