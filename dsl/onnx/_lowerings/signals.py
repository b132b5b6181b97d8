"""Fourier transforms. ONNX keeps a complex number as a last axis of two."""

import jax
import jax.numpy as jnp
import numpy as np

import dsl
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl.onnx._lowerings.common import widened
from dsl.onnx._schemas import dtype_of
from dsl.onnx._table import Float, Int, lowering, require
from dsl.onnx._values import host


def _numbers(operator: str, x: Tensor) -> jax.Array:
    require(x.ndim >= 2 and x.shape[-1] in (1, 2), f"{operator} needs a last axis of 1 for real or 2 for complex", x)
    parts = widened(x).array
    return parts[..., 0] if x.shape[-1] == 1 else jax.lax.complex(parts[..., 0], parts[..., 1])


def _parts(numbers: jax.Array, like: Tensor) -> Tensor:
    parts = [numbers.real, numbers.imag] if numbers.dtype.kind == "c" else [numbers]
    return Tensor(jnp.stack(parts, -1)).astype(like.dtype)


def _two_sided(signal: jax.Array, length: int | None = None, axis: int = -1) -> jax.Array:
    """A real signal's spectrum is its first half, mirrored: half the work, and exactly symmetric."""
    if signal.dtype.kind == "c":
        return jnp.fft.fft(signal, length, axis)
    half = jnp.fft.rfft(signal, length, axis)
    mirrored = jax.lax.slice_in_dim(half, 1, ((length or signal.shape[axis]) + 1) // 2, axis=axis)
    return jnp.concatenate([half, jnp.flip(mirrored, axis).conj()], axis)


@lowering("DFT", provable=False)
def fourier(x: Tensor, length: Int | None = None, axis: Int | None = None, *, inverse: int, onesided: int) -> Tensor:
    numbers, axis = _numbers("DFT", x), position("DFT", x, -2 if axis is None else axis)
    require(axis < x.ndim - 1, "DFT cannot transform the last axis, which holds the parts of a number", x)
    require(length is None or length >= 1, f"DFT needs a length of 1 or more, but it is {length}")
    require(not onesided or x.shape[-1] == 1 + bool(inverse), "a one-sided DFT takes real numbers to complex ones", x)
    transform = ((_two_sided, jnp.fft.ifft), (jnp.fft.rfft, jnp.fft.irfft))[bool(onesided)][bool(inverse)]
    return _parts(transform(numbers, length, axis), x)


@lowering("STFT", provable=False)
def short_time_fourier(
    x: Tensor, step: Int, window: Tensor | None = None, length: Int | None = None, *, onesided: int
) -> Tensor:
    require(x.ndim in (2, 3), "STFT needs [batch samples parts] or [batch samples]", x)
    x = x[..., None] if x.ndim == 2 else x  # PyTorch exports a real signal without the last axis
    signal = Tensor(_numbers("STFT", x))
    length = length if length is not None else x.shape[1] if window is None else window.size
    require(step >= 1 and 1 <= length <= x.shape[1], f"STFT needs room for frames of {length} every {step}", x)
    require(not onesided or x.shape[-1] == 1, "a one-sided STFT needs a real signal", x)
    starts = dsl.arange((x.shape[1] - length) // step + 1) * step
    frames = dsl.take(signal, starts[:, None] + dsl.arange(length)[None], 1)
    if window is not None:
        require(window.shape == (length,), f"STFT needs a window of {length}", window)
        frames = frames * window.astype(frames.dtype)
    return _parts((jnp.fft.rfft if onesided else _two_sided)(frames.array), x)


@lowering("MelWeightMatrix", provable=False)
def mel_weights(bands: Int, length: Int, rate: Int, low: Float, high: Float, *, output_datatype: int) -> Tensor:
    fits = bands >= 0 and length >= 1 and 0 <= low <= high <= rate / 2 and rate > 0
    require(fits, "MelWeightMatrix needs edges in order, from 0 to half the sample rate")
    lowest, highest = 2595 * np.log10(1 + np.array([low, high]) / 700)
    hertz = 700 * (10 ** (np.linspace(lowest, highest, bands + 2, endpoint=False) / 2595) - 1)
    edges, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    return host(np.where(bins == peak, 1, np.where(bins < peak, rising, falling).clip(0)), dtype_of(output_datatype))
