"""Running sums."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.kernels.blocks import Blocks, branch_if_all
from dsl._ops.kernels.primitive import Lowering, Wanted

WIDTH = 32
"""The most terms that are added in a row, so that rounding grows with the logarithm of the length."""


def _by_products(x: jax.Array, axis: int, reverse: bool = False) -> Any:
    # A product would carry an infinity or a NaN back to earlier places, as 0 times it.
    return branch_if_all(
        jnp.isfinite(x.sum(axis)),
        lambda: _sum_blocks(x, axis, reverse),
        lambda: lax.cumsum(x, axis, reverse),
    )


def _sum_blocks(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    """Within a block, a product with a triangle of ones. Then the running sum of the blocks before it is added."""
    if x.shape[axis] <= WIDTH:
        return _sum_block(x, axis, reverse)
    blocks = Blocks(x.shape[axis], -(-x.shape[axis] // WIDTH), WIDTH)
    within = _sum_block(blocks.split(x, axis), axis + 1, reverse)
    totals = _sum_blocks(lax.index_in_dim(within, 0 if reverse else -1, axis + 1, False), axis, reverse)
    shift = [((-1, 1, 0) if reverse else (1, -1, 0)) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return blocks.join(within + jnp.expand_dims(lax.pad(totals, np.zeros((), x.dtype), shift), axis + 1), axis)


def _sum_block(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    size, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    lower = np.tri(size, dtype=x.dtype)
    triangle = lower.T if reverse else lower
    if inner == 1:
        return jnp.matmul(x.reshape(-1, size), triangle.T, precision="highest").reshape(x.shape)
    stack = x.reshape(-1, size, inner)
    return jnp.matmul(jnp.broadcast_to(triangle, (len(stack), size, size)), stack, precision="highest").reshape(x.shape)


def _pull_back(_: Wanted, x: jax.Array, cotangent: jax.Array, axis: int) -> Any:
    return (_by_products(cotangent, axis, reverse=True),)


def _by_rows(x: jax.Array, axis: int) -> jax.Array:
    """One addition after another, which for integers is exact."""
    rows = jnp.moveaxis(x, axis, 0)
    _, totals = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(rows[0]), rows)
    return jnp.moveaxis(totals, 0, axis)


BY_PRODUCTS = Lowering("cpu", _by_products, _pull_back)
BY_ROWS = Lowering("cpu", _by_rows)
