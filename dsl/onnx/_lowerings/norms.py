"""Normalisation. Statistics of 16-bit inputs are computed in f32."""

import numpy as np
from jax import lax

import dsl
from dsl._ops import Tensor
from dsl._ops.axes import position, resolve_axes
from dsl.onnx._errors import ModelError
from dsl.onnx._lowerings.common import channels_first, channels_last, fitted, per_channel, widened
from dsl.onnx._schemas import dtype_of
from dsl.onnx._table import lowering, one_of, require


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """The input in the precision that statistics are asked for, or in its own if that is higher."""
    return x.astype(np.float64) if dtype_of(stash_type) == np.float64 else widened(x)


@lowering("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> tuple[Tensor, ...]:
    name = "LayerNormalization"
    axes, wide = range(position(name, x, axis), x.ndim), _stashed(x, stash_type)
    result = dsl.layer_norm(wide, axis=axes, eps=epsilon).astype(scale.dtype) * fitted(name, "Scale", scale, x)
    if bias is not None:
        result = result + fitted(name, "B", bias, x)
    if outputs == 1:
        return (result,)
    statistics = dsl.mean(wide, axes, keepdims=True), dsl.rsqrt(dsl.var(wide, axes, keepdims=True) + epsilon)
    return result, *(statistic.astype(dtype_of(stash_type)) for statistic in statistics)


@lowering("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    axes = range(position("RMSNormalization", x, axis), x.ndim)
    result = dsl.rms_norm(_stashed(x, stash_type), axis=axes, eps=epsilon).astype(x.dtype).astype(scale.dtype)
    return result * fitted("RMSNormalization", "scale", scale, x)


@lowering("SimplifiedLayerNormalization")
def simplified_norm(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> tuple[Tensor, ...]:
    name = "SimplifiedLayerNormalization"
    axes, wide = range(position(name, x, axis), x.ndim), _stashed(x, stash_type)
    result = dsl.rms_norm(wide, axis=axes, eps=epsilon) * fitted(name, "Scale", scale, x).astype(wide.dtype)
    if outputs == 1:
        return (result.astype(scale.dtype),)
    inverse = dsl.rsqrt(dsl.mean(dsl.square(wide), axes, keepdims=True) + epsilon)
    return result.astype(scale.dtype), inverse.astype(dtype_of(stash_type))


@lowering("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, version: int, stash_type: int = 1
) -> Tensor:
    require(x.ndim >= 2, "GroupNormalization needs batch and channel axes", x)
    if version < 21:
        fits = scale.shape == bias.shape == (num_groups,) and num_groups >= 1
        require(fits, f"GroupNormalization-18 needs a scale and a bias for each of {num_groups} groups", scale, bias)
        scale, bias = (dsl.repeat(part, x.shape[1] // num_groups, 0) for part in (scale, bias))
    wide = channels_last(_stashed(x, stash_type))
    scale, bias = scale.astype(wide.dtype), bias.astype(wide.dtype)
    result = dsl.group_norm(wide, num_groups, scale, bias, spatial_axes=x.ndim - 2, eps=epsilon)
    return channels_first(result).astype(x.dtype)


@lowering("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    name, wide = "InstanceNormalization", widened(x)
    scale, bias = per_channel(name, "scale", scale, wide), per_channel(name, "bias", bias, wide)
    return (dsl.layer_norm(wide, axis=range(2, x.ndim), eps=epsilon) * scale + bias).astype(x.dtype)


@lowering("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    if outputs > 1 and not training_mode:
        raise ModelError("BatchNormalization gives its statistics only with training_mode, from opset 14")
    wide = widened(x[:, None] if x.ndim == 1 else x)
    named = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    gain, offset, centre, spread = (per_channel("BatchNormalization", *item, wide) for item in named.items())
    running = []
    if training_mode:
        axes = (0, *range(2, wide.ndim))
        current = dsl.mean(wide, axes, keepdims=True), dsl.var(wide, axes, keepdims=True)
        for old, new in zip((centre, spread), current, strict=True):
            running.append((old * momentum + new * (1 - momentum)).reshape(mean.shape).astype(mean.dtype))
        centre, spread = current
    result = (wide - centre) * (gain * dsl.rsqrt(spread + epsilon)) + offset
    return result.reshape(x.shape).astype(x.dtype), *running


@lowering("MeanVarianceNormalization")
def standardize(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    wide, over = widened(x), resolve_axes("MeanVarianceNormalization", x, axes or None)
    centred = wide - dsl.mean(wide, over, keepdims=True)
    return (centred / (dsl.std(wide, over, keepdims=True) + epsilon)).astype(x.dtype)


@lowering("LpNormalization")
def unit_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    one_of("p", p, 1, 2)
    norm = dsl.vector_norm(widened(x), axis, keepdims=True, ord=p)
    return (widened(x) / dsl.where(norm == 0, 1, norm)).astype(x.dtype)


@lowering("LRN")
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    require(x.ndim >= 2 and size >= 1, "LRN needs a channel axis and a size of 1 or more", x)
    wide, rest = widened(x), x.ndim - 2
    padding = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * rest]
    zero = np.zeros((), wide.dtype)
    total = lax.reduce_window(dsl.square(wide).array, zero, lax.add, (1, size, *[1] * rest), (1,) * x.ndim, padding)
    return (wide / (Tensor(total) * (alpha / size) + bias) ** float(beta)).astype(x.dtype)
