"""Results at infinities, NaN and signed zeros, where XLA's differ from those of C and the array API standard."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_CLASSES = (0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan)
"""A float of each class, in the order of `_class_of`."""
_PHASES = {"exp": "imag", "expm1": "imag", "sinh": "imag", "cosh": "imag", "sin": "real", "cos": "real"}
"""The part in which each of these functions is periodic."""
# NumPy's own `expm1` and `log1p` do not follow C either.
_ORACLES: dict[str, Callable[[Any], Any]] = {"expm1": lambda z: np.exp(z) - 1, "log1p": np.log}


def with_limits(name: str, array: jax.Array) -> jax.Array:
    """The function of this name in `jax.numpy`, with C's results for complex numbers that are not finite."""
    return _of_complex(name, array) if array.dtype.kind == "c" else getattr(jnp, name)(array)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _of_complex(name: str, z: jax.Array) -> jax.Array:
    real, imag = z.real, z.imag
    is_limit = ~jnp.isfinite(z)
    if name in _PHASES:  # XLA is right where a finite phase decides the signs; elsewhere the two classes decide
        phase = getattr(z, _PHASES[name])
        is_limit &= jnp.isnan(z) | jnp.isinf(phase) | (phase == 0)
    code = _class_of(real) * len(_CLASSES) + _class_of(imag)
    return jnp.where(is_limit, jnp.take(_table(name, z.dtype), code, mode="clip"), getattr(jnp, name)(z))


def _class_of(x: jax.Array) -> jax.Array:
    magnitude = (x != 0).astype(np.int32) + jnp.isinf(x).astype(np.int32)
    return jnp.where(jnp.isnan(x), len(_CLASSES) - 1, 2 * magnitude + jnp.signbit(x).astype(np.int32))


@functools.cache
def _table(name: str, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    points = np.array([complex(real, imag) for real in _CLASSES for imag in _CLASSES])
    with np.errstate(all="ignore"):
        return np.asarray(_ORACLES.get(name, getattr(np, name))(points), dtype)


@functools.partial(jax.jit, inline=True)
def floored_quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a // b`. A floating zero has the sign of `a / b`."""
    quotient = jnp.floor_divide(a, b)
    return quotient if a.dtype.kind in "iu" else _signed_zeros(quotient, jnp.signbit(a) != jnp.signbit(b))


@functools.partial(jax.jit, inline=True)
def floored_remainder(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a % b`. A floating zero has the sign of `b`."""
    remainder = jnp.remainder(a, b)
    return remainder if a.dtype.kind in "iu" else _signed_zeros(remainder, jnp.signbit(b))


def _signed_zeros(x: jax.Array, is_negative: jax.Array) -> jax.Array:
    # Each difference is +0, and both zeros keep the gradient of `x`.
    held = lax.stop_gradient(x)
    return jnp.where(x == 0, jnp.where(is_negative, -(held - x), x - held), x)
