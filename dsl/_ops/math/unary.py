"""Functions of one element."""

from typing import Any, overload

import jax.numpy as jnp
from jax import lax

from dsl._ops.declare import compiled, operator
from dsl._ops.math.limits import with_limits
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E, F, N, R, X
from typeclasses import Numeric, bool_, c64, c128, f32, f64


@operator
def exp(x: Tensor[X], /) -> Tensor[X]:
    """e to the power of each element."""
    return Tensor(with_limits("exp", x.array))


@operator
def expm1(x: Tensor[X], /) -> Tensor[X]:
    """`exp(x) - 1`, accurate near zero."""
    return Tensor(with_limits("expm1", x.array))


@operator
def log(x: Tensor[X], /) -> Tensor[X]:
    """The natural logarithm."""
    return Tensor(with_limits("log", x.array))


@operator
def log1p(x: Tensor[X], /) -> Tensor[X]:
    """`log(1 + x)`, accurate near zero."""
    return Tensor(with_limits("log1p", x.array))


@operator
def log2(x: Tensor[X], /) -> Tensor[X]:
    """The logarithm to base 2."""
    return Tensor(jnp.log2(x.array))


@operator
def log10(x: Tensor[X], /) -> Tensor[X]:
    """The logarithm to base 10."""
    return Tensor(jnp.log10(x.array))


@operator
def sqrt(x: Tensor[X], /) -> Tensor[X]:
    """The square root."""
    return Tensor(with_limits("sqrt", x.array))


@operator
def rsqrt(x: Tensor[X], /) -> Tensor[X]:
    """`1 / sqrt(x)`, in one step."""
    return Tensor(_rsqrt(x.array))


@operator
def sin(x: Tensor[X], /) -> Tensor[X]:
    """The sine of an angle in radians."""
    return Tensor(with_limits("sin", x.array))


@operator
def cos(x: Tensor[X], /) -> Tensor[X]:
    """The cosine of an angle in radians."""
    return Tensor(with_limits("cos", x.array))


@operator
def tan(x: Tensor[X], /) -> Tensor[X]:
    """The tangent of an angle in radians."""
    return Tensor(with_limits("tan", x.array))


@operator
def asin(x: Tensor[X], /) -> Tensor[X]:
    """The inverse sine, in radians."""
    return Tensor(with_limits("asin", x.array))


@operator
def acos(x: Tensor[X], /) -> Tensor[X]:
    """The inverse cosine, in radians."""
    return Tensor(with_limits("acos", x.array))


@operator
def atan(x: Tensor[X], /) -> Tensor[X]:
    """The inverse tangent, in radians."""
    return Tensor(with_limits("atan", x.array))


@operator
def sinh(x: Tensor[X], /) -> Tensor[X]:
    """The hyperbolic sine."""
    return Tensor(with_limits("sinh", x.array))


@operator
def cosh(x: Tensor[X], /) -> Tensor[X]:
    """The hyperbolic cosine."""
    return Tensor(with_limits("cosh", x.array))


@operator
def tanh(x: Tensor[X], /) -> Tensor[X]:
    """The hyperbolic tangent."""
    return Tensor(with_limits("tanh", x.array))


@operator
def asinh(x: Tensor[X], /) -> Tensor[X]:
    """The inverse hyperbolic sine."""
    return Tensor(with_limits("asinh", x.array))


@operator
def acosh(x: Tensor[X], /) -> Tensor[X]:
    """The inverse hyperbolic cosine."""
    return Tensor(with_limits("acosh", x.array))


@operator
def atanh(x: Tensor[X], /) -> Tensor[X]:
    """The inverse hyperbolic tangent."""
    return Tensor(with_limits("atanh", x.array))


@operator
def erf(x: Tensor[F], /) -> Tensor[F]:
    """The Gauss error function."""
    return Tensor(_erf(x.array))


@operator
def floor(x: Tensor[R], /) -> Tensor[R]:
    """Round down to a whole number, in the same dtype."""
    return Tensor(jnp.floor(x.array))


@operator
def ceil(x: Tensor[R], /) -> Tensor[R]:
    """Round up to a whole number, in the same dtype."""
    return Tensor(jnp.ceil(x.array))


@operator
def round(x: Tensor[N], /) -> Tensor[N]:
    """Round to the nearest whole number, and halves to the even one, in the same dtype."""
    return Tensor(jnp.round(x.array))


@operator
def trunc(x: Tensor[R], /) -> Tensor[R]:
    """Round towards zero, in the same dtype."""
    return Tensor(jnp.trunc(x.array))


@operator
def isnan(x: Tensor[N], /) -> Tensor[bool_]:
    """Whether each element is NaN."""
    return Tensor(jnp.isnan(x.array))


@operator
def isinf(x: Tensor[N], /) -> Tensor[bool_]:
    """Whether each element is infinite."""
    return Tensor(jnp.isinf(x.array))


@operator
def isfinite(x: Tensor[N], /) -> Tensor[bool_]:
    """Whether each element is neither NaN nor infinite."""
    return Tensor(jnp.isfinite(x.array))


@operator
def signbit(x: Tensor[F], /) -> Tensor[bool_]:
    """Whether each element has its sign bit set, as -0.0 does."""
    return Tensor(jnp.signbit(x.array))


@overload
def real(x: Tensor[R], /) -> Tensor[R]: ...
@overload
def real(x: Tensor[c64], /) -> Tensor[f32]: ...
@overload
def real(x: Tensor[c128], /) -> Tensor[f64]: ...
@operator
def real(x: Tensor[Numeric], /) -> Tensor[Any]:
    """The real part."""
    return Tensor(jnp.real(x.array))


@overload
def imag(x: Tensor[R], /) -> Tensor[R]: ...
@overload
def imag(x: Tensor[c64], /) -> Tensor[f32]: ...
@overload
def imag(x: Tensor[c128], /) -> Tensor[f64]: ...
@operator
def imag(x: Tensor[Numeric], /) -> Tensor[Any]:
    """The imaginary part, which is zero for a real number."""
    return Tensor(jnp.imag(x.array))


@operator
def conj(x: Tensor[N], /) -> Tensor[N]:
    """The complex conjugate."""
    return Tensor(jnp.conj(x.array))


@operator
def stop_gradient(x: Tensor[E], /) -> Tensor[E]:
    """The same values, treated as a constant by differentiation."""
    return Tensor(lax.stop_gradient(x.array))


_rsqrt = compiled(lax.rsqrt)
_erf = compiled(lax.erf)
