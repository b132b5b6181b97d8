"""Checks of values that are only known when a compiled model runs, such as token ids against a vocabulary.

A compiled model returns masks of the elements that fail, and its caller raises if any is set. Under `dsl.jit` and
our transforms the masks cannot be read, and the core's own guards check the indices and divisors.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl.onnx._values import is_small

Faults = list[Any]


class _State(threading.local):
    faults: Faults | None = None


_state = _State()


def guard(failed: Any, message: Callable[[], str]) -> None:
    """Raise if an element of a mask is set: now if it is known, or else after the compiled program has run."""
    if isinstance(failed, jax.core.Tracer):
        report(failed)
    elif np.any(failed):
        raise IndexError(message())


def report(failed: Any) -> None:
    """Have the compiled program return a mask. Where it is known, the lowering must raise by itself."""
    if _state.faults is not None:
        _state.faults.append(failed)


@contextlib.contextmanager
def collecting() -> Iterator[Faults]:
    """Gather the masks of one traced body, which must return them: they mean nothing outside its trace."""
    outer, _state.faults = _state.faults, []
    try:
        yield _state.faults
    finally:
        _state.faults = outer


def merged(faults: Faults) -> Faults:
    """The same news in a few small masks. Each reduction would cost XLA two more kernels to compile."""
    by_size: dict[int, Faults] = {}
    for mask in faults:
        by_size.setdefault(mask.size, []).append(mask.ravel())
    masks = (functools.reduce(jnp.logical_or, group) for group in by_size.values())
    return [mask if is_small(mask.shape) else mask.any() for mask in masks]


def any_fault(faults: Faults) -> jax.Array:
    return jnp.any(jnp.array([mask.any() for mask in faults], bool))


def enforce(faults: Faults, replay: Callable[[], object]) -> None:
    """Raise if a check failed. `replay` runs the nodes one by one, so that its error has the node and the value."""
    if any(not isinstance(mask, jax.core.Tracer) and np.asarray(mask).any() for mask in faults):
        replay()
        # The replay rounded differently, or drew other numbers.
        raise IndexError("the model computed an index that is out of range, or an integer divisor of 0")
