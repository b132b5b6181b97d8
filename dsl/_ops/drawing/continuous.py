"""Continuous distributions."""

from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe
from dsl._ops.creation import Shape, read_shape, result_dtype
from dsl._ops.declare import operator
from dsl._ops.drawing.arguments import (
    check_key,
    draw,
    drawn_shape,
    read_parameter,
    require_fit,
    require_values,
    working,
)
from dsl._ops.operands import broadcast_shape
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, NumpyDType
from typeclasses import ShapeError, f32


@overload
def cauchy(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def cauchy(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def cauchy(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Cauchy values with location 0 and scale 1."""
    return draw("cauchy", jax.random.cauchy, key, shape, dtype)


@overload
def laplace(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def laplace(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def laplace(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Laplace values with location 0 and scale 1."""
    return draw("laplace", jax.random.laplace, key, shape, dtype)


@overload
def logistic(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def logistic(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def logistic(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Logistic values with location 0 and scale 1."""
    return draw("logistic", jax.random.logistic, key, shape, dtype)


@operator
def gamma(
    key: jax.Array, a: Tensor[F] | float, shape: Shape | None = None, dtype: type[F] | NumpyDType | None = None
) -> Tensor[F]:
    """Gamma values with shape `a` and scale 1. The result's shape is that of `a` by default."""
    return _draw_given("gamma", jax.random.gamma, key, shape, dtype, a=a)


@operator
def beta(
    key: jax.Array,
    a: Tensor[F] | float,
    b: Tensor[F] | float,
    shape: Shape | None = None,
    dtype: type[F] | NumpyDType | None = None,
) -> Tensor[F]:
    """Beta values, from 0 to 1, with mean `a / (a + b)`."""
    return _draw_given("beta", jax.random.beta, key, shape, dtype, a=a, b=b)


@operator
def chisquare(
    key: jax.Array, df: Tensor[F] | float, shape: Shape | None = None, dtype: type[F] | NumpyDType | None = None
) -> Tensor[F]:
    """Chi-square values with `df` degrees of freedom."""
    return _draw_given("chisquare", jax.random.chisquare, key, shape, dtype, df=df)


@operator
def t(
    key: jax.Array, df: Tensor[F] | float, shape: Shape | None = None, dtype: type[F] | NumpyDType | None = None
) -> Tensor[F]:
    """Student's t values with `df` degrees of freedom."""
    return _draw_given("t", jax.random.t, key, shape, dtype, df=df)


@operator
def lognormal(
    key: jax.Array,
    sigma: Tensor[F] | float = 1.0,
    shape: Shape | None = None,
    dtype: type[F] | NumpyDType | None = None,
) -> Tensor[F]:
    """Values whose logarithm is normal, with mean 0 and standard deviation `sigma`."""
    return _draw_given("lognormal", jax.random.lognormal, key, shape, dtype, sigma=sigma)


@operator
def dirichlet(key: jax.Array, alpha: Tensor[F], shape: Shape | None = None) -> Tensor[F]:
    """Vectors that sum to 1, with the concentrations in the last axis of `alpha`. `shape` gives the axes before it."""
    check_key("dirichlet", key)
    if not alpha.ndim:
        raise ShapeError(f"dirichlet needs a vector of concentrations, but alpha is {describe(alpha)}", code="rank")
    batch = alpha.shape[:-1] if shape is None else read_shape("dirichlet", shape)
    require_fit("dirichlet", "the other axes of alpha", alpha.shape[:-1], batch)
    weights = _read_positive("dirichlet", "alpha", alpha, (*batch, alpha.shape[-1]), alpha.dtype)
    return Tensor(jax.random.dirichlet(key, weights, batch, weights.dtype).astype(alpha.dtype))


@operator
def multivariate_normal(key: jax.Array, mean: Tensor[F], cov: Tensor[F], shape: Shape | None = None) -> Tensor[F]:
    """Normal vectors with this mean and covariance matrix. `shape` gives the axes before the last.

    A covariance that is not positive definite gives NaN.
    """
    name = "multivariate_normal"
    check_key(name, key)
    if mean.ndim < 1 or cov.ndim < 2 or cov.shape[-1] != mean.shape[-1] or cov.shape[-2] != mean.shape[-1]:
        summary = f"{name} needs a mean [... d] and a cov [... d d], but got {describe(mean)} and {describe(cov)}"
        raise ShapeError(summary, code="size")
    batch = broadcast_shape(name, mean[..., None], cov, core=2) if shape is None else read_shape(name, shape)
    require_fit(name, "the other axes of mean", mean.shape[:-1], batch)
    require_fit(name, "the other axes of cov", cov.shape[:-2], batch)
    work = working(mean.dtype)
    noise = jax.random.normal(key, (*batch, mean.shape[-1]), work)
    spread = jnp.matmul(jnp.linalg.cholesky(cov.array.astype(work)), noise[..., None]).squeeze(-1)
    return Tensor((jnp.broadcast_to(mean.array.astype(work), noise.shape) + spread).astype(mean.dtype))


def _draw_given(
    name: str, sample: Callable[..., jax.Array], key: jax.Array, shape: Shape | None, dtype: Any, **parameters: Any
) -> Tensor[Any]:
    check_key(name, key)
    shape, result = drawn_shape(name, shape, *parameters.values()), result_dtype(name, dtype, f32, **parameters)
    arrays = [_read_positive(name, label, value, shape, result) for label, value in parameters.items()]
    return Tensor(sample(key, *arrays, shape, working(result)).astype(result))


def _read_positive(name: str, label: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> jax.Array:
    array = read_parameter(name, label, value, shape, working(dtype))
    require_values(name, label, value, array, "finite and above 0", lambda x: np.isfinite(x) & (x > 0))
    return jnp.broadcast_to(array.astype(working(dtype)), shape)
