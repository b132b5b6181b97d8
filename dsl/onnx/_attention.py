"""`Attention` on the core's operator, which is fast on long sequences. Its other forms run as ONNX expands them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import onnx

import dsl
from dsl._core.sizes import is_symbolic
from dsl._ops import Tensor
from dsl.onnx._values import Value, to_device
from typeclasses import TensorTypeError

_UNSUPPORTED_UNLESS = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}
_SUPPORTED = {"is_causal", "scale", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "softmax_precision"}


def attend(inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: int) -> list[Value] | None:
    """None if the core has no such attention, or if the operands do not fit: the expansion then says what is wrong."""
    is_plain = all(name in _SUPPORTED or _UNSUPPORTED_UNLESS.get(name) == value for name, value in attributes.items())
    if (
        not is_plain
        or outputs > 3
        or attributes.get("softmax_precision", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT
    ):
        return None
    tensors = [to_device(x, "Attention") if isinstance(x, Tensor) else None for x in inputs]
    if any(is_symbolic(size) for x in tensors if x is not None for size in x.shape):
        return None
    try:
        results = _attend(attributes, *tensors)
    except TensorTypeError:
        return None
    return results and results[:outputs]


def _attend(
    attributes: Mapping[str, Any],
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    past_keys: Any = None,
    past_values: Any = None,
    lengths: Any = None,
) -> list[Value] | None:
    is_flat, causal = q.ndim == 3, bool(attributes["is_causal"])
    counts = [attributes.get(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    if is_flat and all(counts):
        split = "batch seq (heads d) -> batch heads seq d"
        q, k, v = (dsl.rearrange(x, split, heads=count) for x, count in zip((q, k, v), counts, strict=True))
    elif any(counts):
        return None
    if any(x.ndim != 4 for x in (q, k, v)) or (past_keys is None) != (past_values is None):
        return None
    # ONNX lines up the first query with the first new key, and the core lines up the last ones.
    if (causal and q.shape[2] != k.shape[2]) or (lengths is not None and (causal or past_keys is not None)):
        return None
    if past_keys is not None:
        k, v = dsl.concat([past_keys, k], 2), dsl.concat([past_values, v], 2)
    if mask is not None and mask.shape[-1:] != (k.shape[2],):  # ONNX pads a short mask, where the core would stretch it
        return None
    hiding: dict[str, Any] = {} if mask is None else {"mask" if mask.dtype == jnp.bool_ else "bias": mask}
    by_position = (dsl.moveaxis(x, 1, 2) for x in (q, k, v))
    result = dsl.attention(*by_position, **hiding, causal=causal, scale=attributes.get("scale"), key_lengths=lengths)
    merge = "batch seq (heads d)" if is_flat else "batch heads seq d"
    return [dsl.rearrange(result, f"batch seq heads d -> {merge}"), k, v]
