"""Attention in tiles that fit the cache: a few heads, a block of queries and a block of keys at a time.

Each query keeps a running maximum, total and average over the tiles, so no array holds all the scores. The backward
pass computes each tile's weights again. Tiles after the last key that any of their queries sees are skipped.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.halves import widen_half
from dsl._ops.kernels.blocks import Blocks, add_to_item, item, shift_for_exp
from dsl._ops.kernels.primitive import Lowering, Wanted, on_cpu
from dsl._ops.neural.common import expand, widen

QUERIES, KEYS, SCORES = 256, 256, 2**18
"""The most that one tile has of each."""


class _Tiles:
    """The tiles of a call. The heads of all its sequences make one axis, which is cut into groups."""

    def __init__(self, q: jax.Array, k: jax.Array) -> None:
        *batch, queries, heads, _ = q.shape
        self.leading = (*batch, heads)
        self.queries, self.keys = Blocks.of(queries, QUERIES), Blocks.of(k.shape[-3], KEYS)
        self.heads = Blocks.of(math.prod(self.leading), SCORES // (self.queries.width * self.keys.width))

    def cut(self, x: jax.Array, blocks: Blocks) -> jax.Array:
        """From `[*batch seq heads d]` to `[groups blocks heads seq d]`. A shared head is repeated."""
        x = jnp.repeat(jnp.swapaxes(widen_half(x), -2, -3), self.leading[-1] // x.shape[-2], -3)
        return jnp.swapaxes(self.heads.split(blocks.split(lax.collapse(x, 0, -2), 1), 0), 1, 2)

    def uncut(self, x: jax.Array, blocks: Blocks, heads: int) -> jax.Array:
        """The transpose of `cut`."""
        x = blocks.join(self.heads.join(jnp.swapaxes(x, 1, 2), 0), 1)
        return jnp.swapaxes(x.reshape(*self.leading[:-1], heads, -1, *x.shape[1:]).sum(-3), -2, -3)

    def limits(self, mask: Any, lengths: Any, causal: bool) -> jax.Array:
        """For each query, the first key from which on it sees none."""
        queries, keys, rank = self.queries.size, self.keys.size, len(self.leading) + 2
        ends = jnp.full((*self.leading, queries, 1), keys, np.int32)
        if causal:
            ends = ends + expand(jnp.arange(1 - queries, 1, dtype=np.int32)[:, None], rank)
        if lengths is not None:
            ends = jnp.minimum(ends, lengths[..., None, None, None])
        if mask is not None and mask.shape[-1:] == (keys,):
            last = jnp.where(expand(mask, rank), expand(jnp.arange(1, keys + 1, dtype=np.int32), rank), 0)
            ends = jnp.minimum(ends, last.max(-1, keepdims=True))
        return self.cut(jnp.swapaxes(jnp.maximum(ends, 0), -2, -3), self.queries)

    def count_seen(self, limits: jax.Array) -> jax.Array:
        """How many blocks of keys a block of queries needs."""
        return lax.div(limits.max() + (self.keys.width - 1), np.int32(self.keys.width))


class _Stretched:
    """A mask or a bias. It is read a tile at a time, and never broadcast to the shape of the scores."""

    def __init__(self, x: jax.Array, tiles: _Tiles) -> None:
        self._shape = x.shape
        x = expand(x, len(tiles.leading) + 2)
        rows = np.arange(math.prod(x.shape[:-2]), dtype=np.int32).reshape(x.shape[:-2])
        self._rows = tiles.heads.split(jnp.broadcast_to(rows, tiles.leading).ravel(), 0)
        self._queries, self._keys = (
            Blocks(1, 1, 1) if size == 1 else blocks
            for size, blocks in zip(x.shape[-2:], (tiles.queries, tiles.keys), strict=True)
        )
        self.array = self._queries.split(self._keys.split(lax.collapse(x, 0, -2), 2), 1)

    def read(self, group: Any, i: Any, j: Any) -> jax.Array:
        return self.array.at[self._place(group, i, j)].get(mode="clip", wrap_negative_indices=False)

    def add(self, total: jax.Array, group: Any, i: Any, j: Any, tile: jax.Array) -> jax.Array:
        """The transpose of `read`."""
        rows, _, queries, _, keys = total.shape
        term = tile.sum([axis for axis, size in enumerate((rows, queries, keys)) if size == 1], keepdims=True)
        return total.at[self._place(group, i, j)].add(term, mode="clip", wrap_negative_indices=False)

    def restore(self, total: jax.Array) -> jax.Array:
        return self._keys.join(self._queries.join(total, 1), 2).reshape(self._shape)

    def _place(self, group: Any, i: Any, j: Any) -> tuple[Any, ...]:
        return slice(None) if len(self.array) == 1 else item(self._rows, group), i, slice(None), j


class _Scores(NamedTuple):
    mask: _Stretched | None
    bias: _Stretched | None

    @staticmethod
    def of(mask: Any, bias: Any, tiles: _Tiles) -> "_Scores":
        return _Scores(*(None if x is None else _Stretched(x, tiles) for x in (mask, bias)))

    def tile(self, q: jax.Array, k: jax.Array, limits: jax.Array, group: Any, i: Any, j: Any) -> jax.Array:
        scores = q @ k.mT
        visible = lax.broadcasted_iota(np.int32, scores.shape, 2) < limits - j * k.shape[1]
        if self.mask is not None:
            visible &= self.mask.read(group, i, j)
        if self.bias is not None:
            scores += widen(self.bias.read(group, i, j))
        return jnp.where(visible, scores, -np.inf)


def _scan(step: Callable[..., Any], carry: Any, *arrays: jax.Array) -> Any:
    """`lax.scan`, whose step also gets its number."""
    return lax.scan(
        lambda carry, rows: step(carry, *rows), carry, (jnp.arange(len(arrays[0]), dtype=np.int32), *arrays)
    )


def _forward(*arrays: Any, causal: bool) -> Any:
    """The result, and for the backward pass the result before rounding and each query's maximum and total."""
    q, k, v, mask, bias, lengths, scale = arrays
    tiles = _Tiles(q, k)
    scores = _Scores.of(mask, bias, tiles)
    unit = 2.0 ** -tiles.keys.size.bit_length()  # an exact factor, with which no sum of values overflows

    def attend(_: None, group: Any, queries: Any, limits: Any, keys: Any, values: Any) -> Any:
        def attend_block(_: None, i: Any, q: Any, limits: Any) -> Any:
            def absorb(j: Any, running: Any) -> Any:
                old, total, average = running
                logits = scores.tile(q, item(keys, j), limits, group, i, j)
                top = jnp.maximum(old, shift_for_exp(logits, 2, lowest))
                weights, decay = jnp.exp(logits - top), jnp.exp(old - top)
                return top, total * decay + weights.sum(2, keepdims=True), average * decay + weights @ item(values, j)

            zeros, lowest = jnp.zeros_like(q, shape=limits.shape), jnp.finfo(q.dtype).min
            start = zeros + lowest, zeros, jnp.zeros_like(q, shape=(*q.shape[:2], v.shape[-1]))
            top, total, average = lax.fori_loop(np.int32(0), tiles.count_seen(limits), absorb, start)
            total = jnp.where(total == 0, 1, total)
            return None, (average / (total * unit), top, total)

        return _scan(attend_block, None, queries, limits)

    queries, limits = tiles.cut(widen(q) * scale, tiles.queries), tiles.limits(mask, lengths, causal)
    keys, values = tiles.cut(k, tiles.keys), tiles.cut(widen(v) * unit, tiles.keys)
    _, (averages, *saved) = _scan(attend, None, queries, limits, keys, values)
    result = tiles.uncut(averages, tiles.queries, q.shape[-2])
    return result.astype(q.dtype), result, *saved


def _backward(wants_bias: bool, *arrays: Any, causal: bool) -> Any:
    q, k, v, mask, bias, lengths, scale, result, tops, totals, cotangent = arrays
    tiles = _Tiles(q, k)
    scores = _Scores.of(mask, bias, tiles)

    def pull(d_bias: Any, group: Any, keys: Any, values: Any, *by_query: Any) -> Any:
        def pull_block(sums: Any, i: Any, q: Any, limits: Any, top: Any, total: Any, slope: Any, mean: Any) -> Any:
            def pull_tile(j: Any, sums: Any) -> Any:
                d_q, d_k, d_v, d_bias = sums
                weights = jnp.exp(scores.tile(q, item(keys, j), limits, group, i, j) - top)
                d_scores = weights * (slope @ item(values, j).mT - mean)
                if scores.bias is not None and wants_bias:
                    d_bias = scores.bias.add(d_bias, group, i, j, d_scores)
                d_k, d_v = add_to_item(d_k, j, q_t @ d_scores), add_to_item(d_v, j, slope_t @ weights)
                return d_q + d_scores @ item(keys, j), d_k, d_v, d_bias

            # The weights are left undivided by their total. XLA's fast product takes no transposed left operand,
            # so the small operands are transposed, and with them the gradients of keys and values.
            slope, mean = slope / total, mean / total
            q_t, slope_t = q.mT, slope.mT
            d_q, *sums = lax.fori_loop(np.int32(0), tiles.count_seen(limits), pull_tile, (jnp.zeros_like(q), *sums))
            return tuple(sums), d_q

        (d_k, d_v, d_bias), d_q = _scan(
            pull_block, (jnp.zeros_like(keys.mT), jnp.zeros_like(values.mT), d_bias), *by_query
        )
        return d_bias, (d_q, d_k.mT, d_v.mT)

    keys, values = tiles.cut(k, tiles.keys), tiles.cut(v, tiles.keys)
    mean = (widen(cotangent) * result).sum(-1, keepdims=True)
    queries, slopes, means = (tiles.cut(x, tiles.queries) for x in (widen(q) * scale, cotangent, mean))
    d_bias = jnp.zeros(scores.bias.array.shape, result.dtype) if scores.bias is not None and wants_bias else None
    by_query = queries, tiles.limits(mask, lengths, causal), tops, totals, slopes, means
    d_bias, (d_q, d_k, d_v) = _scan(pull, d_bias, keys, values, *by_query)
    d_q = tiles.uncut(d_q, tiles.queries, q.shape[-2])
    d_k, d_v = (tiles.uncut(x, tiles.keys, k.shape[-2]).astype(k.dtype) for x in (d_k, d_v))
    if scores.bias is not None and wants_bias:
        d_bias = scores.bias.restore(d_bias).astype(bias.dtype)
    return (d_q * scale).astype(q.dtype), d_k, d_v, None, d_bias, None, (d_q * widen(q)).sum().astype(scale.dtype)


def _in_turn(function: Callable[..., Any], *arguments: Any) -> Any:
    """Under `vmap` the examples take turns, so that a tile stays small."""
    *arrays, options = arguments
    return jax.custom_batching.sequential_vmap(functools.partial(function, causal=options.causal))(*arrays)


def _pull_back(wanted: Wanted, *arguments: Any) -> Any:
    return _in_turn(functools.partial(_backward, wanted[4]), *arguments)


def _result(*arrays: Any, causal: bool) -> Any:
    return _forward(*arrays, causal=causal)[0]


IN_TILES = Lowering(on_cpu, functools.partial(_in_turn, _result), _pull_back, functools.partial(_in_turn, _forward))
