"""Elementwise activations, and softmax."""

import jax
import jax.numpy as jnp

from dsl._ops.axes import resolve_axis
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.neural.common import expand, flag, kernel, real_option, require_fit, widen
from dsl._ops.neural.softmaxes import log_softmax_or_lowest, softmax_or_zeros
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, F, R
from typeclasses import bool_

_relu = kernel()(jax.nn.relu)
_whole_softmax = lowered_by(choice.softmax)(jax.nn.softmax)


@operator
def relu(x: Tensor[R]) -> Tensor[R]:
    """`max(x, 0)`, elementwise. The gradient at 0 is 0.

    >>> relu(dsl.tensor([-1.5, 2.0])).tolist()
    [0.0, 2.0]
    """
    return Tensor(_relu(x.array))


@operator
def leaky_relu(x: Tensor[F], negative_slope: float = 0.01) -> Tensor[F]:
    """`x` where it is at least 0, and `negative_slope * x` elsewhere."""
    return Tensor(jax.nn.leaky_relu(x.array, real_option("leaky_relu", negative_slope, x.array.dtype)))


@operator
def elu(x: Tensor[F], alpha: float = 1.0) -> Tensor[F]:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return Tensor(jax.nn.elu(x.array, real_option("elu", alpha, x.array.dtype)))


@operator
def gelu(x: Tensor[F], *, approximate: bool = False) -> Tensor[F]:
    """`x` times the standard normal distribution function at `x`.

    `approximate=True` takes the tanh formula, which GPT-2 uses and `jax.nn.gelu` defaults to.
    """
    return Tensor(_gelu(x.array, flag("gelu", "approximate", approximate)))


@operator
def silu(x: Tensor[F]) -> Tensor[F]:
    """`x * sigmoid(x)`, elementwise; also known as swish."""
    return Tensor(jax.nn.silu(x.array))


@operator
def sigmoid(x: Tensor[F]) -> Tensor[F]:
    """`1 / (1 + exp(-x))`, elementwise."""
    return Tensor(jax.nn.sigmoid(x.array))


@operator
def log_sigmoid(x: Tensor[F]) -> Tensor[F]:
    """`log(sigmoid(x))`, elementwise, and finite for every finite `x`."""
    return Tensor(jax.nn.log_sigmoid(x.array))


@operator
def softplus(x: Tensor[F]) -> Tensor[F]:
    """`log(1 + exp(x))`, elementwise, and finite for every finite `x`."""
    return Tensor(jax.nn.softplus(x.array))


@operator
def softmax(x: Tensor[F], axis: Axis = -1, *, mask: Tensor[bool_] | None = None) -> Tensor[F]:
    """`exp(x)`, scaled to sum to 1 along `axis`, which is a position or a pattern such as `"batch [label]"`.

    `mask` broadcasts to the shape of `x`. Where it is False the result is 0, in a row with no True too.
    16-bit inputs are computed in f32.

    >>> softmax(dsl.tensor([3.0, 9.0, 3.0]), mask=dsl.tensor([True, False, True])).tolist()
    [0.5, 0.0, 0.5]
    """
    return Tensor(_softmax(x.array, resolve_axis("softmax", x, axis), _mask_array("softmax", mask, x)))


@operator
def log_softmax(x: Tensor[F], axis: Axis = -1, *, mask: Tensor[bool_] | None = None) -> Tensor[F]:
    """The logarithm of `softmax`, computed without overflow. Where `mask` is False the result is `-inf`."""
    return Tensor(_log_softmax(x.array, resolve_axis("log_softmax", x, axis), _mask_array("log_softmax", mask, x)))


def _mask_array(name: str, mask: Tensor[bool_] | None, x: Tensor[F]) -> jax.Array | None:
    if mask is None:
        return None
    require_fit(name, "mask", mask, x.shape, "the shape of x")
    return mask.array


@kernel(1)
def _gelu(x: jax.Array, approximate: bool) -> jax.Array:
    # In f16, the cube in the tanh formula overflows, and makes the gradient NaN.
    return jax.nn.gelu(widen(x) if approximate else x, approximate).astype(x.dtype)


@kernel(1)
def _softmax(x: jax.Array, axis: int, mask: jax.Array | None) -> jax.Array:
    if mask is None:
        return _whole_softmax(widen(x), axis).astype(x.dtype)
    return softmax_or_zeros(jnp.where(expand(mask, x.ndim), widen(x), -jnp.inf), axis).astype(x.dtype)


@kernel(1)
def _log_softmax(x: jax.Array, axis: int, mask: jax.Array | None) -> jax.Array:
    if mask is None:
        return jax.nn.log_softmax(widen(x), axis).astype(x.dtype)
    return log_softmax_or_lowest(jnp.where(expand(mask, x.ndim), widen(x), -jnp.inf), axis).astype(x.dtype)
