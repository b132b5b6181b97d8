"""Special functions, under SciPy's names."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special

from dsl._ops.declare import operator
from dsl._ops.halves import widen_half
from dsl._ops.operands import operand_list
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, Scalar


@operator
def erfc(x: Tensor[F], /) -> Tensor[F]:
    """`1 - erf(x)`, accurate for large `x`."""
    return Tensor(_rounded_once(special.erfc, x.array))


@operator
def erfinv(x: Tensor[F], /) -> Tensor[F]:
    """The inverse of `erf`, from -1 to 1."""
    return Tensor(_rounded_once(special.erfinv, x.array))


@operator
def gamma(x: Tensor[F], /) -> Tensor[F]:
    """The gamma function: `gamma(n + 1)` is `n` factorial."""
    return Tensor(_rounded_once(special.gamma, x.array))


@operator
def gammaln(x: Tensor[F], /) -> Tensor[F]:
    """`log(abs(gamma(x)))`, without overflow."""
    return Tensor(_rounded_once(special.gammaln, x.array))


@operator
def digamma(x: Tensor[F], /) -> Tensor[F]:
    """The derivative of `gammaln`."""
    return Tensor(_rounded_once(special.digamma, x.array))


@operator
def ndtr(x: Tensor[F], /) -> Tensor[F]:
    """The probability that a standard normal value is below `x`."""
    return Tensor(_rounded_once(special.ndtr, x.array))


@operator
def log_ndtr(x: Tensor[F], /) -> Tensor[F]:
    """`log(ndtr(x))`, accurate far into the lower tail."""
    return Tensor(_rounded_once(_log_ndtr, x.array))


@operator
def ndtri(x: Tensor[F], /) -> Tensor[F]:
    """The inverse of `ndtr`: the quantiles of the standard normal distribution."""
    return Tensor(_rounded_once(special.ndtri, x.array))


@operator
def logit(x: Tensor[F], /) -> Tensor[F]:
    """`log(x / (1 - x))`, the inverse of `sigmoid`."""
    return Tensor(_rounded_once(special.logit, x.array))


@operator
def i0(x: Tensor[F], /) -> Tensor[F]:
    """The modified Bessel function of the first kind, of order 0."""
    return Tensor(_rounded_once(special.i0, x.array))


@operator
def i1(x: Tensor[F], /) -> Tensor[F]:
    """The modified Bessel function of the first kind, of order 1."""
    return Tensor(_rounded_once(special.i1, x.array))


@operator
def i0e(x: Tensor[F], /) -> Tensor[F]:
    """`i0(x) * exp(-abs(x))`, without overflow."""
    return Tensor(_rounded_once(special.i0e, x.array))


@operator
def i1e(x: Tensor[F], /) -> Tensor[F]:
    """`i1(x) * exp(-abs(x))`, without overflow."""
    return Tensor(_rounded_once(special.i1e, x.array))


@operator
def sinc(x: Tensor[F], /) -> Tensor[F]:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    return Tensor(_rounded_once(jnp.sinc, x.array))


@operator
def betaln(a: Tensor[F] | Scalar, b: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The logarithm of the magnitude of the beta function."""
    return Tensor(_rounded_once(special.betaln, *operand_list("betaln", a, b)))


@operator
def gammainc(a: Tensor[F] | Scalar, x: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The regularised lower incomplete gamma function: the gamma distribution's CDF.

    It loses digits as `a` grows: use f64 for an `a` in the thousands.
    """
    return Tensor(_rounded_once(special.gammainc, *operand_list("gammainc", a, x)))


@operator
def gammaincc(a: Tensor[F] | Scalar, x: Tensor[F] | Scalar, /) -> Tensor[F]:
    """`1 - gammainc(a, x)`, accurate for large `x`."""
    return Tensor(_rounded_once(special.gammaincc, *operand_list("gammaincc", a, x)))


@operator
def xlogy(x: Tensor[F] | Scalar, y: Tensor[F] | Scalar, /) -> Tensor[F]:
    """`x * log(y)`, and 0 where `x` is 0."""
    return Tensor(_rounded_once(special.xlogy, *operand_list("xlogy", x, y)))


@operator
def xlog1py(x: Tensor[F] | Scalar, y: Tensor[F] | Scalar, /) -> Tensor[F]:
    """`x * log1p(y)`, and 0 where `x` is 0."""
    return Tensor(_rounded_once(special.xlog1py, *operand_list("xlog1py", x, y)))


@operator
def zeta(x: Tensor[F] | Scalar, q: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The Hurwitz zeta function, for `x` above 1. With `q` at 1, it is Riemann's."""
    return Tensor(_rounded_once(special.zeta, *operand_list("zeta", x, q)))


@operator
def betainc(a: Tensor[F] | Scalar, b: Tensor[F] | Scalar, x: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The regularised incomplete beta function: the beta distribution's CDF. Large parameters need f64."""
    return Tensor(_rounded_once(special.betainc, *operand_list("betainc", a, b, x)))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _rounded_once(function: Callable[..., Any], *arrays: jax.Array) -> jax.Array:
    return jnp.asarray(function(*map(widen_half, jnp.broadcast_arrays(*arrays)))).astype(arrays[0].dtype)


def _log_ndtr(x: jax.Array) -> jax.Array:
    """JAX's own loses digits above 0, where the probability is near 1."""
    upper = jnp.log1p(-special.ndtr(-jnp.where(x > 0, x, 0)))
    return jnp.where(x > 0, upper, special.log_ndtr(jnp.where(x > 0, 0, x), series_order=5))
