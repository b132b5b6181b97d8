"""Linear algebra on the matrices in the last two axes."""

import functools
import math
from typing import Any, Generic, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
from jax import lax

from dsl._core.sizes import describe, is_size, is_symbolic, max_size, min_size, surely_equal
from dsl._ops.axes import require_elements, resolve_axes
from dsl._ops.declare import compiled, operator
from dsl._ops.halves import is_half, measure_rescaled, widen_half
from dsl._ops.math.totals import total_dtype
from dsl._ops.operands import broadcast_shape
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axes, E, F, Factorable, N, NumpyDType, Wide
from typeclasses import Inexact, Numeric, ShapeError, c64, c128, f32, f64


# The fields that are bare tensors are real, even for complex matrices.
class SVD(NamedTuple, Generic[Factorable]):
    U: Tensor[Factorable]
    S: Tensor
    Vh: Tensor[Factorable]


class QR(NamedTuple, Generic[Factorable]):
    Q: Tensor[Factorable]
    R: Tensor[Factorable]


class Eigh(NamedTuple, Generic[Factorable]):
    eigenvalues: Tensor
    eigenvectors: Tensor[Factorable]


class Slogdet(NamedTuple, Generic[Factorable]):
    sign: Tensor[Factorable]
    logabsdet: Tensor


@overload
def trace(x: Tensor[Wide], /, *, dtype: None = None) -> Tensor[Wide]: ...
@overload
def trace(x: Tensor[Numeric], /, *, dtype: type[N]) -> Tensor[N]: ...
@overload
def trace(x: Tensor[Numeric], /, *, dtype: NumpyDType | None = None) -> Tensor[Any]: ...
@operator
def trace(x: Tensor[Numeric], /, *, dtype: type[N] | NumpyDType | None = None) -> Tensor[Any]:
    """Sum the diagonal of each square matrix. The result's dtype is that of `sum`.

    >>> dsl.trace(dsl.tensor([[1, 2], [3, 4]]))
    i32[] 5
    >>> dsl.trace(dsl.tensor([[1, 2, 3], [4, 5, 6]]))
    Traceback (most recent call last):
    dsl.ShapeError: trace needs square matrices, but x is i32[2 3]
    """
    require_square("trace", x)
    total = total_dtype("trace", x, dtype)
    # JAX widens integers unless it is given a dtype, and sums 16-bit floats in 32 bits only if it is not.
    return Tensor(jnp.trace(x.array.astype(total), axis1=-2, axis2=-1, dtype=total if total.kind in "iu" else None))


@operator
def diagonal(x: Tensor[E], /, *, offset: int = 0) -> Tensor[E]:
    """The diagonal of each matrix: the main one, or the one `offset` places above it."""
    require_matrices("diagonal", x)
    if not is_size(offset):
        raise TypeError(f"diagonal needs an int for offset, but got {describe(offset)}")
    if not any(map(is_symbolic, (*x.shape[-2:], offset))):
        return Tensor(jnp.diagonal(x.array, offset, -2, -1))
    row, column = max_size(-offset, 0), max_size(offset, 0)
    steps = lax.iota(jnp.int32, max_size(min_size(x.shape[-2] - row, x.shape[-1] - column), 0))
    return Tensor(x.array[..., steps + row, steps + column])


@overload
def vector_norm(x: Tensor[F], /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2) -> Tensor[F]: ...
@overload
def vector_norm(x: Tensor[c64], /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2) -> Tensor[f32]: ...
@overload
def vector_norm(x: Tensor[c128], /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2) -> Tensor[f64]: ...
@operator
def vector_norm(x: Tensor[Inexact], /, axis: Axes = None, *, keepdims: bool = False, ord: float = 2) -> Tensor[Any]:
    """The length of the vectors along `axis`, which is real. `ord` may be any number, or `math.inf`."""
    axes = resolve_axes("vector_norm", x, axis)
    if not isinstance(ord, int | float):
        raise TypeError(f"vector_norm needs a number or `math.inf` for ord, but got {describe(ord)}")
    if ord == -math.inf:
        require_elements("vector_norm", x, axes)
    return Tensor(_vector_norm(x.array, axes, keepdims, ord))


@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def _vector_norm(array: jax.Array, axes: tuple[int, ...], keepdims: bool, ord: Any) -> jax.Array:
    norm = functools.partial(jnp.linalg.vector_norm, ord=ord)
    if is_half(array.dtype) and 1 < ord < math.inf:
        return measure_rescaled(norm, array, axes, keepdims)
    return norm(widen_half(array), axis=axes, keepdims=keepdims).astype(jnp.finfo(array.dtype).dtype)


@operator
def solve(x1: Tensor[Factorable], x2: Tensor[Factorable], /) -> Tensor[Factorable]:
    """The `y` for which `x1 @ y` is `x2`, a vector or matrices. A singular matrix gives infinities or NaN."""
    _require_system("solve", x1, x2)
    return Tensor(jnp.linalg.solve(x1.array, x2.array))


@operator
def solve_triangular(x1: Tensor[Factorable], x2: Tensor[Factorable], /, *, upper: bool) -> Tensor[Factorable]:
    """As `solve`, but faster, reading only the upper or the lower triangle of `x1`."""
    _require_system("solve_triangular", x1, x2)
    return Tensor(_solve_triangular(x1.array, x2.array, upper))


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _solve_triangular(matrix: jax.Array, target: jax.Array, upper: bool) -> jax.Array:
    columns = target[:, None] if target.ndim == 1 else target
    batch = jnp.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2])
    matrix, columns = (jnp.broadcast_to(array, (*batch, *array.shape[-2:])) for array in (matrix, columns))
    solution = lax.linalg.triangular_solve(matrix, columns, left_side=True, lower=not upper)
    return solution.squeeze(-1) if target.ndim == 1 else solution


@operator
def cho_solve(x1: Tensor[Factorable], x2: Tensor[Factorable], /, *, upper: bool = False) -> Tensor[Factorable]:
    """As `solve`, given in `x1` the factor that `cholesky` returns with the same `upper`."""
    _require_system("cho_solve", x1, x2)
    return Tensor(_cho_solve(x1.array, x2.array, upper))


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _cho_solve(factor: jax.Array, target: jax.Array, upper: bool) -> jax.Array:
    lower = factor.conj().mT if upper else factor
    halfway = _solve_triangular(lower, target[:, None] if target.ndim == 1 else target, False)
    solution: jax.Array = _solve_triangular(lower.conj().mT, halfway, True)
    return solution.squeeze(-1) if target.ndim == 1 else solution


@operator
def inv(x: Tensor[Factorable], /) -> Tensor[Factorable]:
    """The inverse of each square matrix. A singular matrix gives infinities or NaN."""
    require_square("inv", x)
    return Tensor(jnp.linalg.inv(x.array))


@operator
def cholesky(x: Tensor[Factorable], /, *, upper: bool = False) -> Tensor[Factorable]:
    """The triangular factor of each Hermitian matrix, or NaN if the matrix is not positive definite."""
    require_square("cholesky", x)
    return Tensor(jnp.linalg.cholesky(x.array, upper=upper))


@operator
def svd(x: Tensor[Factorable], /, *, full_matrices: bool = True) -> SVD[Factorable]:
    """The singular value decomposition `U, S, Vh`. `S` is real, descending; `full_matrices` makes the rest square."""
    require_matrices("svd", x)
    return SVD(*map(Tensor, _svd(x.array, full_matrices=full_matrices)))


_svd = compiled(lax.linalg.svd, "full_matrices")


@operator
def qr(x: Tensor[Factorable], /, *, mode: Literal["reduced", "complete"] = "reduced") -> QR[Factorable]:
    """The factors `Q`, with orthonormal columns, and `R`, upper triangular. The complete `Q` is square."""
    require_matrices("qr", x)
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr needs mode to be 'reduced' or 'complete', but got {mode!r}")
    return QR(*map(Tensor, jnp.linalg.qr(x.array, mode=mode)))


@operator
def eigh(x: Tensor[Factorable], /) -> Eigh[Factorable]:
    """The real `eigenvalues` of each Hermitian matrix, ascending, and its `eigenvectors`, as columns."""
    require_square("eigh", x)
    return Eigh(*map(Tensor, jnp.linalg.eigh(x.array)))


@operator
def det(x: Tensor[Factorable], /) -> Tensor[Factorable]:
    """The determinant of each square matrix."""
    require_square("det", x)
    return Tensor(jnp.linalg.det(x.array))


@operator
def slogdet(x: Tensor[Factorable], /) -> Slogdet[Factorable]:
    """The `sign` of each determinant and `logabsdet`, the logarithm of its magnitude, without overflow."""
    require_square("slogdet", x)
    return Slogdet(*map(Tensor, jnp.linalg.slogdet(x.array)))


def require_matrices(name: str, x: Tensor) -> None:
    if x.ndim < 2:
        raise ShapeError(f"{name} needs a matrix or a stack of them, but x is {describe(x)}", code="rank")


def require_square(name: str, x: Tensor, parameter: str = "x") -> None:
    if x.ndim < 2 or x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"{name} needs square matrices, but {parameter} is {describe(x)}", code="square")


def _require_system(name: str, x1: Tensor, x2: Tensor) -> None:
    require_square(name, x1, "x1")
    if x2.ndim == 0:
        raise ShapeError(f"{name} needs a vector or matrices for x2, but it is {describe(x2)}", code="rank")
    size, rows = x1.shape[-1], x2.shape[-2 if x2.ndim > 1 else 0]
    if size != rows:
        notes = [f"x1: {describe(x1)}, x2: {describe(x2)}"]
        if x2.ndim > 1 and surely_equal(x2.shape[-1], size):
            notes.append("for a stack of vectors, write `x2[..., None]`")
        raise ShapeError(f"{name} has `{size}` equations, but x2 has `{rows}` rows", *notes, code="contraction")
    broadcast_shape(name, x1, x2, core=2)
