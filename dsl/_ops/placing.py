"""Putting a NumPy array on the default device."""

import collections
from typing import Any

import jax
import numpy as np

from dsl._core.precision import is_transformed

_ALIGNMENT = 64
"""On a CPU, XLA takes over a buffer with this alignment and copies any other."""
_SMALL_BYTES = 2**16
_USES_BEFORE_COMPILING = 50
"""A compiled call places a small array for a third of the cost of `device_put`, and by now has repaid its making."""
_TYPES_KEPT = 256

_uses: collections.Counter[tuple[Any, ...]] = collections.Counter()
_compiled_put = jax.jit(lambda array: array)


def placed(array: np.ndarray[Any, Any], dtype: np.dtype[Any]) -> Any:
    """A copy, since JAX would share an aligned array's memory with its owner, who may go on to change it."""
    if array.nbytes <= _SMALL_BYTES and _is_frequent(array.shape, dtype) and _is_plain_call():
        # These guards are of computations, and `device_put` is none.
        with jax.transfer_guard_host_to_device("allow"), jax.debug_nans(False), jax.debug_infs(False):
            return _compiled_put(np.array(array, dtype, order="C"))
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    copy[...] = array
    return jax.device_put(copy)


def _is_frequent(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    if len(_uses) > _TYPES_KEPT:
        _uses.clear()
    _uses[shape, dtype] += 1
    return dtype.isbuiltin == 1 and _uses[shape, dtype] > _USES_BEFORE_COMPILING


def _is_plain_call() -> bool:
    is_disabled = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    return not (is_transformed() or is_disabled) and jax.sharding.get_abstract_mesh().empty
