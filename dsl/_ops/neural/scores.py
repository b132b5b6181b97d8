"""Attention in plain XLA operations: the form that runs everywhere and that proofs trace."""

from typing import Any

import jax
import jax.numpy as jnp

from dsl._ops.neural.common import accumulator, expand, widen
from dsl._ops.neural.softmaxes import softmax_or_zeros


def visible_keys(q: jax.Array, k: jax.Array, mask: Any, key_lengths: Any, causal: bool) -> jax.Array | None:
    """Which keys each query sees, in a shape that broadcasts to the scores. None if it sees them all."""
    queries, keys = q.shape[-3], k.shape[-3]
    parts = [] if mask is None else [expand(mask, q.ndim)]
    if causal:
        last_visible = jnp.arange(queries)[:, None] + jnp.asarray(keys - queries)
        parts.append(expand(jnp.arange(keys)[None, :] <= last_visible, q.ndim))
    if key_lengths is not None:
        parts.append(expand(jnp.arange(keys), q.ndim) < key_lengths[..., None, None, None])
    visible = None
    for part in parts:
        visible = part if visible is None else visible & part
    return visible


def scores(q: jax.Array, k: jax.Array, bias: Any, visible: Any, scale: Any, grouped: bool) -> jax.Array:
    """`[*batch, heads, query, key]`, in f32 for 16-bit inputs, with `-inf` for a hidden key."""
    wide = accumulator(q.dtype)
    if grouped:
        *batch, queries, heads, _ = q.shape
        products = jnp.einsum("...qhgd,...khd->...hgqk", _group(q, -2, k), k, preferred_element_type=wide)
        products = jax.lax.reshape(products, (*batch, heads, queries, k.shape[-3]))
    else:
        products = jnp.einsum("...qhd,...khd->...hqk", q, k, preferred_element_type=wide)
    result = products * scale
    if bias is not None:
        result = result + expand(widen(bias), q.ndim)
    return result if visible is None else jnp.where(visible, result, -jnp.inf)


def average_values(logits: jax.Array, v: jax.Array, grouped: bool) -> jax.Array:
    """`[*batch, query, heads, e]`: the values, weighted by the softmax of the scores."""
    weights = softmax_or_zeros(logits, -1).astype(v.dtype)
    if not grouped:
        return jnp.einsum("...hqk,...khe->...qhe", weights, v)
    *batch, heads, queries, _ = logits.shape
    averages = jnp.einsum("...hgqk,...khe->...qhge", _group(weights, -3, v), v)
    return jax.lax.reshape(averages, (*batch, queries, heads, v.shape[-1]))


def _group(x: jax.Array, axis: int, shared: jax.Array) -> jax.Array:
    """Split the heads of `x` into one run for each head of `shared`."""
    groups = shared.shape[-2]
    return jax.lax.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
