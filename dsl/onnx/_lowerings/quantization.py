"""Linear quantization, and the products of quantized integers."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

import dsl
from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl.onnx._lowerings.casting import convert
from dsl.onnx._lowerings.common import aligned, fitted, is_float, only, per_channel
from dsl.onnx._lowerings.convolution import kernel_window
from dsl.onnx._lowerings.products import matmul
from dsl.onnx._lowerings.windows import patches
from dsl.onnx._schemas import dtype_of
from dsl.onnx._table import lowering, require
from typeclasses import DTypeError
from typeclasses._elements import dtype_name

_F32 = np.dtype(np.float32)


def _spread(operator: str, parameter: Tensor, x: Tensor, axis: int | None, block_size: int) -> Tensor:
    """A scale or a zero point, for the whole tensor, for each slice or for each block, made to broadcast to `x`."""
    if axis is None or (not block_size and parameter.ndim <= 1 and parameter.size == 1):
        return only(operator, "its scale and zero point", parameter)
    axis = position(operator, x, axis)
    if not block_size:
        require(
            parameter.shape == (x.shape[axis],), f"{operator} needs a scale for each slice of axis {axis}", parameter, x
        )
        return dsl.expand_dims(parameter, [other for other in range(x.ndim) if other != axis])
    blocks = (*x.shape[:axis], (x.shape[axis] + block_size - 1) // block_size, *x.shape[axis + 1 :])
    require(parameter.shape == blocks, f"{operator} needs a scale for each block of {block_size}", parameter, x)
    return dsl.repeat(parameter, block_size, axis)[(*[slice(None)] * axis, slice(x.shape[axis]))]


def _saturated(scaled: Tensor, zero: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    """Round half to even, move by the zero point, and hold within an integer dtype."""
    limits, rounded = jnp.iinfo(dtype), dsl.round(scaled)
    moved = rounded if zero is None else rounded + zero.astype(rounded.dtype)
    return convert(dsl.clip(moved, int(limits.min), int(limits.max)), dtype)


@lowering("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    version: int,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise DTypeError(f"QuantizeLinear gives {dtype_name(dtype)}, but its zero point is {describe(zero)}")
    working = dtype_of(precision) if precision else scale.dtype
    working = working if is_float(working) and working.itemsize > 1 else _F32
    divisor = _spread("QuantizeLinear", convert(scale, working), x, axis, block_size)
    scaled = (x.astype(working) / divisor).astype(np.promote_types(working, _F32))
    offset = None if zero is None else _spread("QuantizeLinear", convert(zero, scaled.dtype), x, axis, block_size)
    if not is_float(dtype):
        return _saturated(scaled, offset, dtype)
    return convert(scaled if offset is None else scaled + offset, dtype, saturate, version=version)


@lowering("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int | None = None,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    result = convert(x, _F32)
    if zero is not None:
        result = result - _spread("DequantizeLinear", convert(zero, _F32), x, axis, block_size)
    result = result * _spread("DequantizeLinear", convert(scale, _F32), x, axis, block_size)
    return result.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@lowering("DynamicQuantizeLinear")
def quantize_to_range(x: Tensor) -> tuple[Tensor, ...]:
    low, high = (Tensor(extreme(x.array, initial=0)) for extreme in (jnp.min, jnp.max))
    scale = dsl.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, None, np.dtype(np.uint8))
    return _saturated(x / scale, zero, zero.dtype), scale, zero


def _by_row(operator: str, parameter: Tensor, a: Tensor) -> Tensor:
    return fitted(
        operator, "a scale or zero point", parameter[:, None] if parameter.ndim == 1 and a.ndim > 1 else parameter, a
    )


@lowering("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a, b = a.astype(dsl.i32), b.astype(dsl.i32)
    if a_zero is not None:
        a = a - _by_row("MatMulInteger", a_zero.astype(dsl.i32), a)
    if b_zero is not None:
        b = b - fitted("MatMulInteger", "b_zero_point", b_zero.astype(dsl.i32), b)
    return matmul(a, b)


@lowering("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    name = "QLinearMatMul"
    if is_float(a.dtype) or is_float(b.dtype):
        a, b, a_zero, b_zero = (convert(part, _F32) for part in (a, b, a_zero, b_zero))
        product = matmul(a - _by_row(name, a_zero, a), b - fitted(name, "b_zero_point", b_zero, b))
    else:
        product = integer_matmul(a, b, a_zero, b_zero).astype(_F32)
    rows, columns = aligned(
        _by_row(name, a_scale.astype(_F32), product), fitted(name, "b_scale", b_scale.astype(_F32), product)
    )
    scaled = product * (rows * columns / _by_row(name, scale.astype(_F32), product))
    offset = _by_row(name, convert(zero, _F32), product)
    return convert(scaled + offset, zero.dtype) if is_float(zero.dtype) else _saturated(scaled, offset, zero.dtype)


@lowering("ConvInteger", provable=False)
def integer_conv(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, *, group: int, **geometry: Any
) -> Tensor:
    window = kernel_window("ConvInteger", x, w, **geometry)
    fits = group >= 1 and x.shape[1] == w.shape[1] * group and w.shape[0] % group == 0
    require(fits, f"ConvInteger needs {group} equal groups of channels in the input and the kernel", x, w)
    x, w = x.astype(dsl.i32), w.astype(dsl.i32)
    if x_zero is not None:
        x = x - only("ConvInteger", "x_zero_point", x_zero.astype(dsl.i32))
    if w_zero is not None:
        w = w - _spread("ConvInteger", w_zero.astype(dsl.i32), w, 0, 0)
    # A product of patches: on a GPU, XLA refuses to convolve i32, and a convolution of floats may round.
    seen = patches("ConvInteger", x, window)
    batch, places, taps = x.shape[0], seen.shape[x.ndim :], math.prod(w.shape[1:])
    columns = seen.array.reshape(batch, group, taps, math.prod(places))
    total = jnp.einsum("got,bgtp->bgop", w.array.reshape(group, w.shape[0] // group, taps), columns)
    return Tensor(total.reshape(batch, w.shape[0], *places))


@lowering("QLinearConv", provable=False)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    name, total = "QLinearConv", integer_conv(x, w, x_zero, w_zero, **geometry)
    if bias is not None:
        total = total + per_channel(name, "bias", bias, total)
    factor = only(name, "x_scale", x_scale) * _spread(name, w_scale, total, 1, 0) / only(name, "y_scale", scale)
    return _saturated(total.astype(_F32) * factor, only(name, "y_zero_point", zero), zero.dtype)
