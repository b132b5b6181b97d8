"""Functions of whole matrices: spectra, norms, ranks and powers."""

import functools
import math
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.sizes import describe, is_size, is_symbolic, max_size
from dsl._ops.axes import require_elements
from dsl._ops.creation import read_value
from dsl._ops.declare import operator
from dsl._ops.halves import is_half, widen_half
from dsl._ops.layout.arguments import require_fits
from dsl._ops.math.linalg import diagonal, require_matrices, require_square, vector_norm
from dsl._ops.math.totals import sum, total_dtype
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, Factorable, N, NumpyDType, Wide
from typeclasses import Complex, DTypeError, Floating, Inexact, Numeric, c64, c128, f32, f64, i32

Order: TypeAlias = float | Literal["fro", "nuc"]

_MOST_SQUARINGS = 32
"""A gradient needs a loop of fixed length."""
_PADE = {np.dtype(np.float32): (7, 3.9), np.dtype(np.float64): (13, 5.3)}
"""The degree of the approximant of `expm`, and the 1-norm up to which it is exact to rounding (Higham, 2005)."""


class Eig(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@overload
def trace(x: Tensor[Wide], /, *, offset: int = 0, dtype: None = None) -> Tensor[Wide]: ...
@overload
def trace(x: Tensor[Numeric], /, *, offset: int = 0, dtype: type[N]) -> Tensor[N]: ...
@overload
def trace(x: Tensor[Numeric], /, *, offset: int = 0, dtype: NumpyDType | None = None) -> Tensor[Any]: ...
@operator
def trace(x: Tensor[Numeric], /, *, offset: int = 0, dtype: type[N] | NumpyDType | None = None) -> Tensor[Any]:
    """The `sum` of a `diagonal` of each matrix. Unlike `dsl.trace`, it takes matrices that are not square."""
    require_matrices("trace", x)
    return sum(diagonal(x, offset=offset), -1, dtype=total_dtype("trace", x, dtype))


@operator
def eig(x: Tensor[Factorable], /) -> Eig:
    """The complex `eigenvalues` of each square matrix, in no fixed order, and its `eigenvectors`, as columns."""
    require_square("eig", x)
    return Eig(*map(Tensor, jnp.linalg.eig(x.array)))


@overload
def eigvals(x: Tensor[f32 | c64], /) -> Tensor[c64]: ...
@overload
def eigvals(x: Tensor[f64 | c128], /) -> Tensor[c128]: ...
@operator
def eigvals(x: Tensor[f32 | f64 | Complex], /) -> Tensor[Any]:
    """The complex eigenvalues of each square matrix, in no fixed order."""
    require_square("eigvals", x)
    return Tensor(jnp.linalg.eigvals(x.array))


@overload
def eigvalsh(x: Tensor[f32 | c64], /) -> Tensor[f32]: ...
@overload
def eigvalsh(x: Tensor[f64 | c128], /) -> Tensor[f64]: ...
@operator
def eigvalsh(x: Tensor[f32 | f64 | Complex], /) -> Tensor[Any]:
    """The real eigenvalues of each Hermitian matrix, ascending."""
    require_square("eigvalsh", x)
    return Tensor(jnp.linalg.eigvalsh(x.array))


@overload
def svdvals(x: Tensor[f32 | c64], /) -> Tensor[f32]: ...
@overload
def svdvals(x: Tensor[f64 | c128], /) -> Tensor[f64]: ...
@operator
def svdvals(x: Tensor[f32 | f64 | Complex], /) -> Tensor[Any]:
    """The singular values of each matrix, descending."""
    require_matrices("svdvals", x)
    return Tensor(jnp.linalg.svdvals(x.array))


@overload
def matrix_norm(x: Tensor[F], /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor[F]: ...
@overload
def matrix_norm(x: Tensor[c64], /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor[f32]: ...
@overload
def matrix_norm(x: Tensor[c128], /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor[f64]: ...
@operator
def matrix_norm(x: Tensor[Inexact], /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor[Any]:
    """A norm of each matrix: Frobenius ("fro"), nuclear ("nuc"), or the one that the order 1, 2 or `math.inf` induces.

    A negative order takes the smallest column sum, singular value or row sum in place of the largest.
    """
    require_matrices("matrix_norm", x)
    if not isinstance(ord, str | int | float) or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"matrix_norm needs ord to be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf, but got {ord!r}")
    if ord == "fro":
        return vector_norm(x, (-2, -1), keepdims=keepdims)
    if ord != "nuc" and ord < 0:
        require_elements("matrix_norm", x, (x.ndim - 2, x.ndim - 1))
    return Tensor(_matrix_norm(x.array, keepdims, ord))


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _matrix_norm(array: jax.Array, keepdims: bool, ord: Any) -> jax.Array:
    wide = widen_half(array)
    parts = jnp.linalg.svdvals(wide) if ord in ("nuc", 2, -2) else jnp.abs(wide).sum(-2 if ord in (1, -1) else -1)
    norm = parts.sum(-1) if ord == "nuc" else parts.max(-1, initial=0) if ord > 0 else parts.min(-1)
    return (norm[..., None, None] if keepdims else norm).astype(jnp.finfo(array.dtype).dtype)


@operator
def matrix_rank(x: Tensor[Factorable], /, *, rtol: Tensor[Floating] | float | None = None) -> Tensor[i32]:
    """How many singular values of each matrix exceed `rtol` times its largest.

    The default is the longer side times the dtype's `eps`. A tensor gives a tolerance for each matrix.
    """
    tolerance = _read_tolerance("matrix_rank", x, rtol)
    values = jnp.linalg.svdvals(x.array)
    return Tensor(jnp.sum(values > (tolerance * values.max(-1, initial=0))[..., None], -1, np.int32))


@operator
def pinv(x: Tensor[Factorable], /, *, rtol: Tensor[Floating] | float | None = None) -> Tensor[Factorable]:
    """The pseudo-inverse of each matrix, from the singular values that `matrix_rank` counts."""
    tolerance = _read_tolerance("pinv", x, rtol)
    return Tensor(jnp.linalg.pinv(x.array, tolerance))


def _read_tolerance(name: str, x: Tensor, rtol: Any) -> jax.Array:
    require_matrices(name, x)
    limits = jnp.finfo(x.dtype)
    if rtol is None:
        tolerance = jnp.asarray(max_size(*x.shape[-2:]), limits.dtype) * limits.eps
    elif isinstance(rtol, Tensor):
        require_fits(name, "rtol", rtol, x.shape[:-2])
        tolerance = rtol.array.astype(limits.dtype)
    else:
        tolerance = read_value(name, "rtol", rtol, limits.dtype)
    return jnp.broadcast_to(tolerance, x.shape[:-2])


@operator
def matrix_power(x: Tensor[N], n: int, /) -> Tensor[N]:
    """The product of `n` copies of each square matrix, or of its inverse if `n` is negative.

    >>> dsl.linalg.matrix_power(dsl.tensor([[1, 1], [1, 0]]), 10).tolist()
    [[89, 55], [55, 34]]
    """
    require_square("matrix_power", x)
    if not is_size(n):
        raise TypeError(f"matrix_power needs an int for n, but got {describe(n)}")
    if n < 0 and (x.dtype.kind in "iu" or is_half(x.dtype)):
        repair = "convert it with `.astype(dsl.f32)`"
        raise DTypeError(f"matrix_power cannot invert {describe(x)} for the power `{n}`", repair, code="dtype-set")
    if is_symbolic(n):  # squaring needs to know its number of steps
        base, count = (jnp.linalg.inv(x.array), -n) if n < 0 else (x.array, n)
        start = jnp.linalg.matrix_power(base, 0)
        return Tensor(lax.scan(lambda power, _: (power @ base, None), start, lax.iota(np.int32, count))[0])
    return Tensor(jnp.linalg.matrix_power(x.array, int(n)))


@operator
def expm(x: Tensor[Factorable], /) -> Tensor[Factorable]:
    """The exponential of each square matrix. A matrix whose 1-norm is above 1e10 may give NaN."""
    require_square("expm", x)
    return Tensor(_expm(x.array))


@jax.jit
def _expm(array: jax.Array) -> jax.Array:
    """Scaling and squaring. JAX's own rounds the count of squarings down, and gives NaN past a norm of about 5e5."""
    real = jnp.finfo(array.dtype).dtype
    degree, reach = _PADE[real]
    norm = jnp.abs(lax.stop_gradient(array)).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    squarings = jnp.maximum(jnp.frexp(norm / reach)[1], 0)
    scale = jnp.ldexp(jnp.ones_like(norm), -squarings)

    def square(matrix: jax.Array, step: jax.Array) -> tuple[jax.Array, None]:
        is_due = step < squarings
        # Zeros stand in for the finished matrices, whose squares could overflow and spoil the gradient.
        due = jnp.where(is_due, matrix, 0)
        return lax.cond(is_due.any(), lambda: jnp.where(is_due, _product(due, due), matrix), lambda: matrix), None

    result, _ = lax.scan(square, _pade(array * scale.astype(array.dtype), degree), lax.iota(np.int32, _MOST_SQUARINGS))
    return jnp.where(squarings > _MOST_SQUARINGS, np.nan, result)


def _pade(array: jax.Array, degree: int) -> jax.Array:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    square = _product(array, array)
    power = jnp.broadcast_to(jnp.eye(array.shape[-1], dtype=array.dtype), array.shape)
    even, odd = weights[0] * power, weights[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else _product(power, square)
        even, odd = even + weights[k] * power, odd + weights[k + 1] * power
    odd = _product(array, odd)
    return jnp.linalg.solve(even - odd, even + odd)  # type: ignore[no-any-return]


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
