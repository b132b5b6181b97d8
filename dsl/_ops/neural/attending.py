"""`attention`: its preconditions and its plain kernel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe, is_symbolic, show_shape, surely_equal
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.neural import cudnn
from dsl._ops.neural.common import accumulator, flag, kernel, real_option, require_fit, same_shape
from dsl._ops.neural.scores import average_values, scores, visible_keys
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, I
from typeclasses import ShapeError, bool_


@operator
def attention(
    q: Tensor[F],
    k: Tensor[F],
    v: Tensor[F],
    *,
    mask: Tensor[bool_] | None = None,
    bias: Tensor[F] | None = None,
    causal: bool = False,
    scale: float | None = None,
    key_lengths: Tensor[I] | None = None,
) -> Tensor[F]:
    """`softmax(q . k * scale + bias) . v`, for each head. `scale` defaults to `d ** -0.5`.

    - `q` is `[*batch, query, heads, d]`, and the result is `[*batch, query, heads, e]`.
    - `k` is `[*batch, key, kv_heads, d]` and `v` is `[*batch, key, kv_heads, e]`. Each of their heads
      serves a run of `heads // kv_heads` neighbouring query heads.
    - `mask` (True where a query sees a key) and `bias` broadcast to `[*batch, heads, query, key]`.
    - `causal` hides later keys. The last query lines up with the last key, as a key-value cache needs.
    - `key_lengths` is `[*batch]`, and hides the keys from that position on.

    A query that sees no key gives zeros. The softmax of 16-bit inputs is computed in f32. Hidden values must be
    finite: a NaN among them may reach the result.

    On a CPU, long sequences are computed in blocks, in memory that grows with the length and not with its square.
    On one NVIDIA GPU, or on each inside `shard_map`, f16 and bf16 inputs take cuDNN's fused kernel where it
    applies. It has first derivatives in reverse mode only: convert to f32 for `jvp` or second derivatives.

    >>> q = k = dsl.tensor([[[0.0]], [[0.0]]])
    >>> attention(q, k, dsl.tensor([[[2.0]], [[4.0]]]), causal=True).tolist()
    [[[2.0]], [[3.0]]]
    """
    _check_operands(q, k, v)
    *batch, queries, heads, width = q.shape
    for role, tensor in (("mask", mask), ("bias", bias)):
        if tensor is not None:
            require_fit("attention", role, tensor, (*batch, heads, queries, k.shape[-3]), "[*batch heads query key]")
    if key_lengths is not None and not same_shape(key_lengths.shape, batch):
        raise ShapeError(
            f"attention needs key_lengths to be {show_shape(batch)}, but it is {describe(key_lengths)}",
            f"q is {describe(q)}, and key_lengths has one length for each sequence",
        )
    causal = flag("attention", "causal", causal)
    factor = _default_scale(width, q.dtype) if scale is None else real_option("attention", scale, accumulator(q.dtype))
    arrays = [None if tensor is None else tensor.array for tensor in (q, k, v, mask, bias, key_lengths)]
    if choice.attends_in_cudnn(q, k, v, mask is not None or bias is not None, causal, factor):
        return Tensor(_fused(*arrays, float(factor), causal))
    return Tensor(_portable(*arrays, factor, causal, not surely_equal(heads, k.shape[-2])))


def _check_operands(q: Any, k: Any, v: Any) -> None:
    def fault(summary: str, code: str) -> ShapeError:
        types = f"q is {describe(q)}, k is {describe(k)} and v is {describe(v)}"
        return ShapeError(f"attention {summary}", types, "each is [*batch, seq, heads, dim]", code=code)

    qs, ks, vs = q.shape, k.shape, v.shape
    if not 3 <= len(qs) == len(ks) == len(vs):
        raise fault("needs q, k and v of one rank, with axes for the sequence, the heads and the features", "rank")
    if not (same_shape(qs[:-3], ks[:-3]) and same_shape(qs[:-3], vs[:-3])):
        raise fault("needs the same batch axes in q, k and v", "shape")
    if qs[-1] != ks[-1]:
        raise fault(f"cannot contract q's `{qs[-1]}` with k's `{ks[-1]}`", "contraction")
    if ks[-3] != vs[-3]:
        raise fault(f"has `{ks[-3]}` keys but `{vs[-3]}` values", "contraction")
    if ks[-2] != vs[-2]:
        raise fault(f"has `{ks[-2]}` heads in k but `{vs[-2]}` in v", "shape")
    if not surely_equal(qs[-2], ks[-2]) and (ks[-2] == 0 or qs[-2] % ks[-2] != 0):
        raise fault(f"cannot share k's `{ks[-2]}` heads evenly among q's `{qs[-2]}`", "divisibility")


def _default_scale(width: int, dtype: np.dtype[Any]) -> Any:
    if is_symbolic(width):
        return jax.lax.rsqrt(jnp.maximum(jnp.asarray(width), 1).astype(accumulator(dtype)))
    return max(width, 1) ** -0.5


def _as_int32(key_lengths: jax.Array | None) -> jax.Array | None:
    if key_lengths is None:
        return None
    if jnp.iinfo(key_lengths.dtype).max > np.iinfo(np.int32).max:
        key_lengths = jnp.clip(key_lengths, 0, np.iinfo(np.int32).max)
    return key_lengths.astype(np.int32)


@kernel(7, 8)
def _portable(
    q: Any, k: Any, v: Any, mask: Any, bias: Any, lengths: Any, scale: Any, causal: bool, grouped: bool
) -> Any:
    return _attend(q, k, v, mask, bias, _as_int32(lengths), scale, _Options(causal, grouped))


class _Options(NamedTuple):
    causal: bool
    grouped: bool


@lowered_by(choice.attention)
def _attend(q: Any, k: Any, v: Any, mask: Any, bias: Any, lengths: Any, scale: Any, options: _Options) -> Any:
    visible = visible_keys(q, k, mask, lengths, options.causal)
    return average_values(scores(q, k, bias, visible, scale, options.grouped), v, options.grouped)


@kernel(6, 7)
def _fused(q: Any, k: Any, v: Any, mask: Any, bias: Any, lengths: Any, scale: float, causal: bool) -> Any:
    return cudnn.attend(q, k, v, mask, bias, _as_int32(lengths), scale, causal)
