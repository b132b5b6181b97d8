"""Computing on 16-bit floats without overflow on the way, and with one rounding at the end."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_LARGEST_UNIT = 2.0**100
"""XLA may divide by multiplying with a reciprocal, which must not round to 0."""


def is_half(dtype: Any) -> bool:
    return dtype in (jnp.float16, jnp.bfloat16)


def widen_half(array: jax.Array) -> jax.Array:
    """16-bit floats as f32, and any other array as it is."""
    return array.astype(jnp.float32) if is_half(array.dtype) else array


def measure_rescaled(
    measure: Callable[..., jax.Array], array: jax.Array, axes: tuple[int, ...], keepdims: bool
) -> jax.Array:
    """A norm or a deviation of 16-bit floats, taken in units of the largest: even f32 may not hold their powers."""
    wide = widen_half(array)
    largest = jnp.max(jnp.abs(lax.stop_gradient(wide)), axes, keepdims=True, initial=0)
    unit = jnp.clip(largest, 1 / _LARGEST_UNIT, _LARGEST_UNIT)
    result = (measure(wide / unit, axis=axes, keepdims=True) * unit).astype(array.dtype)
    return result if keepdims else lax.squeeze(result, axes)
