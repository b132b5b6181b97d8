"""Poisson and binomial counts.

JAX's samplers subtract large logarithms in f32, which distorts the variance by 2% at a mean of 1e6 and by 60% at 1e9.
Means of 10 and more therefore use Hörmann's transformed rejection (1993), in offsets from the mean.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.creation import Shape, result_dtype
from dsl._ops.declare import operator
from dsl._ops.drawing.arguments import check_key, drawn_shape, read_parameter, require_values, working
from dsl._ops.tensor import Tensor
from typeclasses import Floating, f32, i32

_SMALL_MEAN = 10.0
"""The rejection method holds from here up."""
_LARGEST_MEAN = 2e9
"""Its draws still fit i32."""


@operator
def poisson(key: jax.Array, lam: Tensor[Floating] | float, shape: Shape | None = None) -> Tensor[i32]:
    """Poisson counts with the mean `lam`, from 0 to 2e9. A traced mean outside that range gives -1."""
    check_key("poisson", key)
    shape = drawn_shape("poisson", shape, lam)
    mean = _read_float("poisson", "lam", lam, shape)
    require_values("poisson", "lam", lam, mean, "from 0 to 2e9", _is_mean)
    return Tensor(_poisson(key, jnp.broadcast_to(mean, shape).astype(np.float32)))


@operator
def binomial(
    key: jax.Array, n: Tensor[i32] | int, p: Tensor[Floating] | float, shape: Shape | None = None
) -> Tensor[i32]:
    """The successes among `n` trials that each succeed with probability `p`. A traced one out of range gives -1."""
    check_key("binomial", key)
    shape = drawn_shape("binomial", shape, n, p)
    trials, chance = read_parameter("binomial", "n", n, shape, i32.dtype), _read_float("binomial", "p", p, shape)
    require_values("binomial", "n", n, trials, "0 or more", lambda n: n >= 0)
    require_values("binomial", "p", p, chance, "from 0 to 1", lambda p: (p >= 0) & (p <= 1))
    chance = jnp.broadcast_to(chance, shape)
    rarer = jnp.minimum(chance, 1 - chance).astype(np.float32)
    return Tensor(_binomial(key, jnp.broadcast_to(trials, shape), rarer, chance > 0.5))


def _read_float(name: str, label: str, value: Any, shape: tuple[int, ...]) -> Any:
    dtype = working(result_dtype(name, None, f32, value=value))
    return read_parameter(name, label, value, shape, dtype).astype(dtype)


def _is_mean(mean: Any) -> Any:
    return (mean >= 0) & (mean <= _LARGEST_MEAN)


@jax.jit
def _poisson(key: jax.Array, given: jax.Array) -> jax.Array:
    given = lax.stop_gradient(given)
    is_large = _is_mean(given) & (given >= _SMALL_MEAN)
    small_key, large_key = jax.random.split(key)
    small = _arrivals(small_key, jnp.where(_is_mean(given) & ~is_large, given, 0))
    mean = jnp.where(is_large, given, _SMALL_MEAN)
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    height = 1.1239 + 1.1328 / (b - 3.4)
    large = _by_rejection(large_key, mean, 0.43, -0.059 + 0.02483 * b, b, height, lambda d: _log_poisson(mean, d))
    return jnp.where(_is_mean(given), jnp.where(is_large, large, small), -1)


def _arrivals(key: jax.Array, mean: jax.Array) -> jax.Array:
    """How many exponential waits fit into `mean`. Unlike `jax.random.poisson`, it takes every kind of key."""

    def wait(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        key, left, count = state
        key, now = jax.random.split(key)
        left = left - jax.random.exponential(now, mean.shape, np.float32)
        return key, left, count + (left > 0).astype(np.int32)

    return lax.while_loop(lambda state: (state[1] > 0).any(), wait, (key, mean, jnp.zeros_like(mean, np.int32)))[2]


@jax.jit
def _binomial(key: jax.Array, trials: jax.Array, rarer: jax.Array, is_flipped: jax.Array) -> jax.Array:
    """`rarer` is the probability of the rarer outcome, which is failure where `is_flipped`."""
    is_valid = (trials >= 0) & (rarer >= 0)
    n, p = jnp.where(is_valid, trials, 0).astype(np.float32), jnp.where(is_valid, lax.stop_gradient(rarer), 0)
    is_large = n * p >= _SMALL_MEAN
    small_key, large_key = jax.random.split(key)
    small = jax.random.binomial(small_key, jnp.where(is_large, 0, n), p, dtype=np.float32).astype(np.int32)
    n, p = jnp.where(is_large, n, 2 * _SMALL_MEAN), jnp.where(is_large, p, 0.5)
    mean, spread = n * p, jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * spread

    def log_mass(offset: jax.Array) -> jax.Array:
        # Up to a factor, the successes and the failures are two Poisson counts.
        return _log_poisson(mean, offset) + _log_poisson(n - mean, -offset)

    peak = log_mass(jnp.floor(mean % 1 + p) - mean % 1)
    a, height = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * spread
    large = _by_rejection(large_key, mean, 0.5, a, b, height, lambda offset: log_mass(offset) - peak)
    count = jnp.where(is_large, large, small)
    return jnp.where(is_valid, jnp.where(is_flipped, trials - count, count), -1)


def _by_rejection(
    key: jax.Array,
    mean: jax.Array,
    shift: float,
    a: jax.Array,
    b: jax.Array,
    height: jax.Array,
    log_mass: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    """Propose counts under a hat of the shape `a`, `b` and `height`, until each element has kept one."""
    whole = jnp.floor(mean)

    def propose(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        key, kept, is_done = state
        key, now = jax.random.split(key)
        u, v = jax.random.uniform(now, (2, *mean.shape), np.float32)
        margin = 0.5 - jnp.abs(u - 0.5)
        steps = jnp.floor((2 * a / margin + b) * (u - 0.5) + (mean - whole) + shift)
        is_kept = jnp.log((1 - v) * height / (a / margin**2 + b)) < log_mass(steps - (mean - whole))
        return key, jnp.where(is_done, kept, steps), is_done | (is_kept & (margin > 0))

    start = key, jnp.zeros_like(mean), jnp.zeros_like(mean, bool)
    steps = lax.while_loop(lambda state: ~state[2].all(), propose, start)[1]
    return whole.astype(np.int32) + steps.astype(np.int32)


def _log_poisson(mean: jax.Array, offset: jax.Array) -> jax.Array:
    """The log-probability of the count `mean + offset`, by Stirling's series, in which nothing large cancels."""
    count = jnp.round(mean + offset)
    series = 1 / (12 * count) - 1 / (360 * count**3) + 1 / (1260 * count**5)
    inside = offset - count * jnp.log1p(offset / mean) - jnp.log(2 * math.pi * count) / 2 - series
    return jnp.where(count > 0, inside, jnp.where(count == 0, -mean, -math.inf))
