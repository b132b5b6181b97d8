"""Softmax and its kin, without the pass that keeps NaN in a maximum, and with gradients that save little."""

from typing import Any

import jax
import jax.numpy as jnp

from dsl._ops.kernels.blocks import shift_for_exp
from dsl._ops.kernels.primitive import Lowering, Wanted


def _softmax(x: jax.Array, axis: int) -> jax.Array:
    weights = jnp.exp(x - shift_for_exp(x, axis, -jnp.inf))
    return weights * (1 / weights.sum(axis, keepdims=True))


def _pull_back(_: Wanted, x: jax.Array, weights: jax.Array, cotangent: jax.Array, axis: int) -> Any:
    return (weights * (cotangent - (weights * cotangent).sum(axis, keepdims=True)),)


SOFTMAX = Lowering("cpu", _softmax, _pull_back, lambda x, axis: (_softmax(x, axis),) * 2)
