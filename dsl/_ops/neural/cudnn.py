"""When cuDNN's fused attention applies, and how a call is put into the form that it takes."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._ops.neural.common import expand
from dsl._ops.neural.fusion import Operands, Options, fused_attention, is_within_limits, run_cudnn
from dsl._ops.neural.scores import visible_keys

# The bias that hides a key. cuDNN gives NaN for `-inf`, and mishandles values near the end of the range.
_HIDDEN = {np.dtype(jnp.float16): -(2.0**15), np.dtype(jnp.bfloat16): -(2.0**41)}
_FAR = 2.0**10
"""A row of the bias whose largest value is this far from zero is moved to zero."""
_ABSORBING = 2.0**25
"""Added to a bias this large, a score is lost in f32."""


class Call(NamedTuple):
    """What the choice of kernel depends on."""

    dtype: np.dtype[Any]
    q: tuple[int, ...]
    k: tuple[int, ...]
    v: tuple[int, ...]
    has_bias: bool
    """Whether there is a mask or a bias."""
    causal: bool
    scale: float


def applies(call: Call, capability: tuple[int, ...] | None) -> bool:
    """Whether cuDNN computes a call, and its gradient, on a GPU of this compute capability."""
    if capability is None or capability < (8, 0) or call.dtype not in _HIDDEN or not 0 < call.scale < math.inf:
        return False
    queries, _, width = call.q[-3:]
    keys = call.k[-3]
    # JAX admits 256 from Hopper on; we count on it only for Hopper.
    widest = 256 if capability[0] == 9 else 128
    if call.k != call.v or 0 in call.q or width % 8 or width > widest:
        return False
    # One query has too few scores for fusion to pay.
    if queries < 2 or keys < 2:
        return False
    has_bias = _needs_bias(call.has_bias, call.causal, queries, keys)
    # With a bias the backward pass needs even lengths, and a trace cannot tell whether one will follow.
    return is_within_limits(call.q, keys, has_bias) and (not has_bias or queries % 2 == keys % 2 == 0)


def _needs_bias(has_bias: bool, causal: bool, queries: int, keys: int) -> bool:
    # cuDNN's causal mask lines up the first query with the first key; ours lines up the last ones.
    return has_bias or (causal and queries != keys)


@functools.cache
def compute_capability() -> tuple[int, ...] | None:
    """The lowest among this machine's NVIDIA GPUs, or None if JAX cannot use cuDNN's attention here."""
    devices = jax.local_devices()
    if devices[0].platform != "gpu" or "cuda" not in devices[0].client.platform_version:
        return None
    sample = jax.ShapeDtypeStruct((1, 64, 1, 64), jnp.bfloat16)
    try:
        # JAX knows which versions of cuDNN serve which GPU, and has no public way to ask but to trace.
        jax.eval_shape(lambda x: run_cudnn(Operands(x, x, x, None, None), Options(1.0, False)), sample)
    except RuntimeError:
        return None
    return min(tuple(map(int, device.compute_capability.split("."))) for device in devices)


def attend(q: Any, k: Any, v: Any, mask: Any, bias: Any, lengths: Any, scale: float, causal: bool) -> jax.Array:
    """Attention with one batch axis and no query that sees nothing, which is what cuDNN defines."""
    *batch, queries, _, _ = q.shape
    keys = k.shape[-3]
    sees_any = None
    if _needs_bias(mask is not None or bias is not None, causal, queries, keys):
        visible = visible_keys(q, k, mask, lengths, causal)
        if bias is not None:
            bias = expand(bias, q.ndim)
            visible = (bias != -jnp.inf) if visible is None else visible & (bias != -jnp.inf)
        assert visible is not None
        sees_any = visible.any(-1, keepdims=True)
        if bias is None:
            mask = visible | ~sees_any
        else:
            mask, (q, bias) = None, _with_moderate_bias(q, bias, visible, sees_any)
        lengths, causal = None, False
    elif lengths is not None:
        # cuDNN need not write the gradients of padding; this makes them zero.
        present = expand(jnp.arange(keys)[:, None, None], k.ndim) < lengths[..., None, None, None]
        k, v = jnp.where(present, k, 0), jnp.where(present, v, 0)
        lengths = jnp.clip(lengths, 1, keys)  # a length of 0 now sees one value, which is zero
    bias, mask = (None if x is None else _for_each_score(x, batch, queries, keys) for x in (bias, mask))
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), Operands(q, k, v, bias, lengths, mask))
    result: jax.Array = fused_attention(flat, Options(scale, causal)).reshape(q.shape)
    return result if sees_any is None else jnp.where(_by_query(sees_any), result, 0)


def _with_moderate_bias(q: Any, bias: Any, visible: Any, sees_any: Any) -> tuple[jax.Array, jax.Array]:
    """Queries and one finite bias that give the same weights, with each row's largest value far above a hidden key's.

    A visible key may have a bias of `finfo.min`, as padding has in Transformers.
    """
    hidden = _HIDDEN[q.dtype]
    wide = jnp.where(visible, bias.astype(np.float32), -jnp.inf)
    top = jnp.where(sees_any, jax.lax.stop_gradient(wide).max(-1, keepdims=True), 0)
    moved = wide - jnp.where(abs(top) < _FAR, 0, top)
    moderate = jnp.where(sees_any, jnp.where(moved < hidden, hidden, moved), 0)
    # Where XLA's kernel would lose the scores, the keys that tie get equal weights here too.
    lost = jnp.where(_by_query(abs(top) >= _ABSORBING), jax.lax.stop_gradient(q), 0)
    return q - lost, moderate.astype(q.dtype)


def _for_each_score(x: jax.Array, batch: list[int], queries: int, keys: int) -> jax.Array:
    """cuDNN stretches a bias or a mask over the heads and over the whole batch, but not over queries or keys."""
    is_shared = math.prod(x.shape[:-3]) == 1
    return jnp.broadcast_to(x, (*(x.shape[:-3] if is_shared else batch), x.shape[-3], queries, keys))


def _by_query(rows: jax.Array) -> jax.Array:
    """From `[*batch heads query 1]`, as the scores lie, to `[*batch query heads 1]`."""
    return jnp.swapaxes(rows, -2, -3)
