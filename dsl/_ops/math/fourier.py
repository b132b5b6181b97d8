"""Discrete Fourier transforms, their frequencies, and the shifts that centre them."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from typing_extensions import TypeVar

from dsl._core.sizes import describe, is_symbolic, surely_equal
from dsl._ops.axes import countable, resolve_axes, resolve_axis
from dsl._ops.creation import read_size, read_value, result_dtype
from dsl._ops.declare import operator, repair
from dsl._ops.layout.arguments import read_int, read_ints
from dsl._ops.layout.moving import roll
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, Axis, E, F, NumpyDType
from typeclasses import Complex, Floating, ShapeError, c64, c128, f32, f64

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Lengths: TypeAlias = Sequence[int] | None
C = TypeVar("C", bound=Complex, default=Any)

_MOST_AXES = 3
"""XLA transforms no more at once."""
_REAL_SIGNAL = "for a real signal, use `dsl.fft.{}`, or convert it with `.astype(dsl.c64)`"
_COMPLEX_SIGNAL = "for a complex signal, use `dsl.fft.{}`"


@operator
@repair(Floating, _REAL_SIGNAL.format("rfft"))
def fft(x: Tensor[C], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[C]:
    """The discrete Fourier transform along `axis`, which is first cut or padded with zeros to the length `n`.

    `norm` says which direction divides by `n`. With "ortho", both divide by its square root.

    >>> dsl.fft.fft(dsl.tensor([1, 1, 1, 1], dsl.c64)).tolist()
    [(4+0j), 0j, 0j, 0j]
    """
    return _transform("fft", lax.FftType.FFT, x, _one_axis("fft", x, n, axis), norm)


@operator
def ifft(x: Tensor[C], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[C]:
    """The inverse of `fft`."""
    return _transform("ifft", lax.FftType.IFFT, x, _one_axis("ifft", x, n, axis), norm)


@operator
@repair(Floating, _REAL_SIGNAL.format("rfftn"))
def fftn(x: Tensor[C], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[C]:
    """`fft` along each of `axes`, or along all. `s` has a length for each, where -1 keeps the axis whole."""
    return _transform("fftn", lax.FftType.FFT, x, _many_axes("fftn", x, s, axes), norm)


@operator
def ifftn(x: Tensor[C], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[C]:
    """The inverse of `fftn`."""
    return _transform("ifftn", lax.FftType.IFFT, x, _many_axes("ifftn", x, s, axes), norm)


@overload
def rfft(x: Tensor[f32], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[c64]: ...
@overload
def rfft(x: Tensor[f64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[c128]: ...
@operator
@repair(Complex, _COMPLEX_SIGNAL.format("fft"))
def rfft(x: Tensor[f32 | f64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[Any]:
    """`fft` of a real signal: only the `n//2 + 1` frequencies that are not negative.

    >>> dsl.fft.rfft(dsl.ones((2, 7))).shape
    (2, 4)
    """
    return _transform("rfft", lax.FftType.RFFT, x, _one_axis("rfft", x, n, axis), norm)


@overload
def irfft(x: Tensor[c64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[f32]: ...
@overload
def irfft(x: Tensor[c128], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[f64]: ...
@operator
def irfft(x: Tensor[Complex], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[Any]:
    """The inverse of `rfft`: a real signal of length `n`. Pass `n`, or `m` frequencies give the even length `2*m-2`."""
    return _transform("irfft", lax.FftType.IRFFT, x, _one_axis("irfft", x, n, axis), norm)


@overload
def rfftn(x: Tensor[f32], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[c64]: ...
@overload
def rfftn(x: Tensor[f64], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[c128]: ...
@operator
@repair(Complex, _COMPLEX_SIGNAL.format("fftn"))
def rfftn(x: Tensor[f32 | f64], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[Any]:
    """`fftn` of a real signal. The last of `axes` is halved, as in `rfft`."""
    return _transform("rfftn", lax.FftType.RFFT, x, _many_axes("rfftn", x, s, axes), norm)


@overload
def irfftn(x: Tensor[c64], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[f32]: ...
@overload
def irfftn(x: Tensor[c128], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[f64]: ...
@operator
def irfftn(x: Tensor[Complex], /, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> Tensor[Any]:
    """The inverse of `rfftn`: a real signal with the lengths `s`. Without them, the last is even, as in `irfft`."""
    return _transform("irfftn", lax.FftType.IRFFT, x, _many_axes("irfftn", x, s, axes), norm)


@overload
def hfft(x: Tensor[c64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[f32]: ...
@overload
def hfft(x: Tensor[c128], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[f64]: ...
@operator
def hfft(x: Tensor[Complex], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[Any]:
    """The real spectrum, of length `n`, of a signal with Hermitian symmetry, given its first half."""
    lengths = _one_axis("hfft", x, n, axis)
    return _transform("hfft", lax.FftType.IRFFT, Tensor(jnp.conj(x.array)), lengths, _opposite("hfft", norm))


@overload
def ihfft(x: Tensor[f32], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[c64]: ...
@overload
def ihfft(x: Tensor[f64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[c128]: ...
@operator
def ihfft(x: Tensor[f32 | f64], /, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> Tensor[Any]:
    """The inverse of `hfft`."""
    lengths = _one_axis("ihfft", x, n, axis)
    return Tensor(jnp.conj(_transform("ihfft", lax.FftType.RFFT, x, lengths, _opposite("ihfft", norm)).array))


@overload
def fftfreq(n: int, /, d: float = 1.0, *, dtype: None = None) -> Tensor[f32]: ...
@overload
def fftfreq(n: int, /, d: Tensor[F] | float = 1.0, *, dtype: type[F] | NumpyDType | None = None) -> Tensor[F]: ...
@operator
def fftfreq(n: int, /, d: Tensor[F] | float = 1.0, *, dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """The frequency of each element of the `fft` of `n` samples that lie `d` apart, f32 by default.

    >>> dsl.fft.fftfreq(4, d=0.25).tolist()
    [0.0, 1.0, -2.0, -1.0]
    """
    n = _read_count("fftfreq", n)
    steps, count = lax.iota(np.int32, n), jnp.asarray(n, np.int32)
    return _frequencies("fftfreq", jnp.where(steps < count - steps, steps, steps - count), n, d, dtype)


@overload
def rfftfreq(n: int, /, d: float = 1.0, *, dtype: None = None) -> Tensor[f32]: ...
@overload
def rfftfreq(n: int, /, d: Tensor[F] | float = 1.0, *, dtype: type[F] | NumpyDType | None = None) -> Tensor[F]: ...
@operator
def rfftfreq(n: int, /, d: Tensor[F] | float = 1.0, *, dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """The `n//2 + 1` frequencies of the `rfft` of `n` samples that lie `d` apart, f32 by default."""
    n = _read_count("rfftfreq", n)
    return _frequencies("rfftfreq", lax.iota(np.int32, n // 2 + 1), n, d, dtype)


@operator
def fftshift(x: Tensor[E], /, axes: Axes = None) -> Tensor[E]:
    """Roll frequency zero to the middle of each of `axes`, or of all."""
    along = resolve_axes("fftshift", x, axes)
    return roll(x, [x.shape[axis] // 2 for axis in along], along)


@operator
def ifftshift(x: Tensor[E], /, axes: Axes = None) -> Tensor[E]:
    """The inverse of `fftshift`."""
    along = resolve_axes("ifftshift", x, axes)
    return roll(x, [-(x.shape[axis] // 2) for axis in along], along)


def _one_axis(name: str, x: Tensor, n: int | None, axis: Axis) -> dict[int, int | None]:
    return {resolve_axis(name, x, axis): None if n is None else read_int(name, "n", n)}


def _many_axes(name: str, x: Tensor, s: Lengths, axes: Axes) -> dict[int, int | None]:
    along = resolve_axes(name, x, axes)
    if s is None:
        return dict.fromkeys(along)
    lengths = read_ints(name, "each length", s)
    if len(lengths) != len(along):
        raise ShapeError(
            f"{name} needs a length for each of {len(along)} axes of {describe(x)}, but got {len(lengths)}",
            "to transform only some axes, pass `axes=`",
            code="rank",
        )
    return {axis: x.shape[axis] if n == -1 else n for axis, n in zip(along, lengths, strict=True)}


def _opposite(name: str, norm: Norm) -> Norm:
    _require_norm(name, norm)
    return "forward" if norm == "backward" else "backward" if norm == "forward" else norm


def _require_norm(name: str, norm: Norm) -> None:
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f"{name} needs norm to be 'backward', 'ortho' or 'forward', but got {norm!r}")


def _transform(name: str, kind: lax.FftType, x: Tensor, given: dict[int, int | None], norm: Norm) -> Tensor[Any]:
    """`given` has the length of the signal along each axis, or None. A real transform halves the last of them."""
    _require_norm(name, norm)
    if not given:
        if kind in (lax.FftType.FFT, lax.FftType.IFFT):
            return x
        raise ShapeError(f"{name} needs at least one axis to transform, but got none of {describe(x)}", code="axis")
    array, axes, lengths = x.array, list(given), []
    for axis, length in given.items():
        size, is_halved = x.shape[axis], kind == lax.FftType.IRFFT and axis == axes[-1]
        if length is None:
            length = 2 * (size - 1) if is_halved else size
        if length < 1:
            notes = ["pass the length of the signal"] if is_halved and given[axis] is None else []
            summary = f"{name} needs a length of 1 or more, but it is `{length}` along axis {axis} of {describe(x)}"
            raise ShapeError(summary, *notes, code="empty")
        array = _resized(name, array, axis, length // 2 + 1 if is_halved else length)
        lengths.append(length)
    return Tensor(_scaled(_along(kind, array, axes, lengths), kind, math.prod(lengths), norm))


def _resized(name: str, array: jax.Array, axis: int, size: int) -> jax.Array:
    if surely_equal(array.shape[axis], size):
        return array
    countable(name, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
    edges = [(0, size - have if one == axis else 0, 0) for one, have in enumerate(array.shape)]
    return lax.pad(array, np.zeros((), array.dtype), edges)  # a negative width cuts


def _along(kind: lax.FftType, array: jax.Array, axes: list[int], lengths: list[int]) -> jax.Array:
    if len(axes) > _MOST_AXES:
        # Only the last group is real, so it goes first on the way there and last on the way back.
        first, last = (axes[:-_MOST_AXES], lengths[:-_MOST_AXES]), (axes[-_MOST_AXES:], lengths[-_MOST_AXES:])
        if kind in (lax.FftType.FFT, lax.FftType.RFFT):
            return _along(lax.FftType.FFT, _along(kind, array, *last), *first)
        return _along(kind, _along(lax.FftType.IFFT, array, *first), *last)
    trailing = range(-len(axes), 0)
    return jnp.moveaxis(lax.fft(jnp.moveaxis(array, axes, trailing), kind, tuple(lengths)), trailing, axes)


def _scaled(array: jax.Array, kind: lax.FftType, count: int, norm: Norm) -> jax.Array:
    """XLA's own scaling is "backward"."""
    if norm == "backward":
        return array
    total = jnp.asarray(count, jnp.finfo(array.dtype).dtype)
    factor = (jnp.sqrt(total) if norm == "ortho" else total).astype(array.dtype)
    return array / factor if kind in (lax.FftType.FFT, lax.FftType.RFFT) else array * factor


def _read_count(name: str, n: int) -> int:
    n = read_size(name, "n", n)
    if n < 1:
        raise ShapeError(f"{name} needs at least one sample, but n is `{n}`", code="empty")
    return n


def _frequencies(name: str, cycles: jax.Array, n: int, d: Any, dtype: Any) -> Tensor[Any]:
    result = result_dtype(name, dtype, f32, d=d)
    work = jnp.promote_types(result, np.float32)
    if not is_symbolic(d) and isinstance(d, int | float) and d == 0:
        raise ValueError(f"{name} needs a spacing d other than 0")
    span = jnp.asarray(read_value(name, "d", d, work)).astype(work) * jnp.asarray(n, work)
    return Tensor((cycles.astype(work) / span).astype(result))
