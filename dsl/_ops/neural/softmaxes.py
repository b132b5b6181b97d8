"""Softmax of rows in which every element may be hidden."""

import jax
import jax.numpy as jnp


def softmax_or_zeros(x: jax.Array, axis: int) -> jax.Array:
    """Softmax in which a row of `-inf` gives zeros, and so does its gradient."""
    weights = jnp.exp(_shift(x, axis))
    return weights / _total(weights, axis)


def log_softmax_or_lowest(x: jax.Array, axis: int) -> jax.Array:
    """Its logarithm: a row of `-inf` stays so."""
    shifted = _shift(x, axis)
    return shifted - jnp.log(_total(jnp.exp(shifted), axis))


def _shift(x: jax.Array, axis: int) -> jax.Array:
    lowest = jnp.finfo(x.dtype).min
    return x - jnp.max(jax.lax.stop_gradient(x), axis, keepdims=True, initial=lowest)


def _total(weights: jax.Array, axis: int) -> jax.Array:
    total = jnp.sum(weights, axis, keepdims=True)
    return jnp.where(total == 0, 1, total)
