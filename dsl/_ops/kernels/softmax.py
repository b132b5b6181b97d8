"""Softmax and its kin, without the pass that keeps NaN in a maximum, and with gradients that save little."""

from typing import Any

import jax
import jax.numpy as jnp

from dsl._ops.kernels.blocks import shift_for_exp
from dsl._ops.kernels.primitive import Lowering, Wanted, on_cpu


def _softmax(x: jax.Array, axis: int) -> jax.Array:
    weights = jnp.exp(x - shift_for_exp(x, axis, -jnp.inf))
    return weights * (1 / weights.sum(axis, keepdims=True))


def _pull_back(_: Wanted, x: jax.Array, weights: jax.Array, cotangent: jax.Array, axis: int) -> Any:
    return (weights * (cotangent - (weights * cotangent).sum(axis, keepdims=True)),)


def _cross_entropy(x: jax.Array, index: jax.Array, _: None, axis: int) -> tuple[jax.Array, ...]:
    top = shift_for_exp(x, axis, -jnp.inf)
    total = jnp.exp(x - top).sum(axis, keepdims=True)
    return jnp.log(total) - (jnp.take_along_axis(x, index, axis, mode="clip") - top), top, total


def _pull_back_loss(_: Wanted, x: jax.Array, index: jax.Array, __: None, *rest: Any) -> Any:
    top, total, cotangent, axis = rest
    is_label = jax.lax.broadcasted_iota(index.dtype, x.shape, axis) == index  # one out of range has no cotangent
    return jnp.exp(x - top) * (cotangent / total) - jnp.where(is_label, cotangent, 0), None, None


CROSS_ENTROPY = Lowering(on_cpu, lambda *arguments: _cross_entropy(*arguments)[0], _pull_back_loss, _cross_entropy)
SOFTMAX = Lowering(on_cpu, _softmax, _pull_back, lambda x, axis: (_softmax(x, axis),) * 2)
