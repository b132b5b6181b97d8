"""Running sums."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.kernels.blocks import Blocks, all_of
from dsl._ops.kernels.primitive import Function, Lowering, Wanted, on_cpu

WIDTH = 16
"""The most terms that are added in a row, so that rounding grows with the logarithm of the length."""


def _by_products(x: jax.Array, axis: int, reverse: bool = False) -> jax.Array:
    shape = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    # A product would carry an infinity, an overflow or a NaN back to earlier places, as 0 times it.
    limit = float(jnp.finfo(x.dtype).max) / (2 * shape[1])

    def in_two_parts() -> Any:
        """Small terms are added as in the other branch, so a large one changes no bit of a sum that it is not in."""
        lines = x.reshape(shape)
        is_small = jnp.abs(lines) < limit
        large = _in_blocks(jnp.where(is_small, 0, lines), lambda blocks, back: lax.cumsum(blocks, 1, back), reverse)
        return _in_blocks(jnp.where(is_small, lines, 0), _times_triangle, reverse) + large

    are_small = all_of(jnp.abs(x).sum(axis) < limit)
    sums = lax.cond(are_small, lambda: _in_blocks(x.reshape(shape), _times_triangle, reverse), in_two_parts)
    return _uncut(sums, shape).reshape(x.shape)


def _in_blocks(lines: jax.Array, accumulate: Function, reverse: bool) -> Any:
    """The running sums of `[outer length inner]`, as `_cut` lays them out: within a block, plus those before it."""
    within = accumulate(_cut(lines), reverse)
    totals = within[:, 0 if reverse else -1].reshape(len(lines), -1, lines.shape[2])
    if totals.shape[1] == 1:
        return within
    totals = _uncut(_in_blocks(totals, accumulate, reverse), totals.shape)
    before = lax.pad(totals, np.zeros((), lines.dtype), [(0, 0, 0), (-1, 1, 0) if reverse else (1, -1, 0), (0, 0, 0)])
    return within + before.reshape(len(within), 1, *within.shape[2:])


def _times_triangle(blocks: jax.Array, reverse: bool) -> jax.Array:
    lower = np.tri(WIDTH, dtype=blocks.dtype)
    triangle = lower.T if reverse else lower
    if blocks.ndim == 2:
        return jnp.matmul(blocks, triangle.T, precision="highest")
    return jnp.matmul(jnp.broadcast_to(triangle, (len(blocks), WIDTH, WIDTH)), blocks, precision="highest")


def _cut(lines: jax.Array) -> jax.Array:
    """`[blocks WIDTH inner]`, with no last axis of size 1: XLA adds in place only if no reshape follows the product."""
    _, length, inner = lines.shape
    blocks = Blocks(length, -(-length // WIDTH), WIDTH).split(lines, 1)
    return blocks.reshape((-1, WIDTH) if inner == 1 else (-1, WIDTH, inner))


def _uncut(blocks: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return blocks.reshape(shape[0], -1, shape[2])[:, : shape[1]]


def _pull_back(_: Wanted, x: jax.Array, cotangent: jax.Array, axis: int) -> Any:
    return (_by_products(cotangent, axis, reverse=True),)


def _by_rows(x: jax.Array, axis: int) -> jax.Array:
    """One addition after another, which for integers is exact."""
    rows = jnp.moveaxis(x, axis, 0)
    _, totals = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(rows[0]), rows)
    return jnp.moveaxis(totals, 0, axis)


BY_PRODUCTS = Lowering(on_cpu, _by_products, _pull_back)
BY_ROWS = Lowering(on_cpu, _by_rows)
