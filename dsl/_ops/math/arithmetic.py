"""Elementwise arithmetic."""

import functools
from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.exports import if_unguarded
from dsl._core.guards import Demand, Role, guard
from dsl._core.sizes import describe, is_size, is_symbolic
from dsl._ops.declare import compiled, operator, reads_integers, repair
from dsl._ops.halves import widen_half
from dsl._ops.math.limits import floored_quotient, floored_remainder
from dsl._ops.operands import operands
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F, N, Ordered, R, Scalar, X
from typeclasses import DTypeError, Integral, Numeric, bool_, c64, c128, f32, f64

_add = compiled(jnp.add)
_subtract = compiled(jnp.subtract)
_multiply = compiled(jnp.multiply)
_negative = compiled(jnp.negative)
_maximum = compiled(jnp.maximum)
_minimum = compiled(jnp.minimum)
_sign = compiled(lambda x: jnp.sign(x) if x.dtype.kind in "iu" else jnp.where(x == 0, 0, jnp.sign(x)))  # never -0.0

_PASS_OVER = "\n  = to skip those elements, divide by `dsl.where(d == 0, 1, d)`"
_MOST_FACTORS = 32
"""Multiplying a float out loses a bit with each doubling of the exponent."""


@operator
def add(x1: Tensor[N] | Scalar, x2: Tensor[N] | Scalar, /) -> Tensor[N]:
    """Add elementwise: `x1 + x2`.

    >>> dsl.add(dsl.tensor([[1, 2], [3, 4]]), dsl.tensor([10, 20])).tolist()
    [[11, 22], [13, 24]]
    """
    return Tensor(_add(*operands("add", x1, x2)))


@operator
@repair(bool_, "to flip a mask, write `~mask`")
def subtract(x1: Tensor[N] | Scalar, x2: Tensor[N] | Scalar, /) -> Tensor[N]:
    """Subtract elementwise: `x1 - x2`."""
    return Tensor(_subtract(*operands("subtract", x1, x2)))


@operator
@repair(bool_, "to combine masks, write `a & b`")
def multiply(x1: Tensor[N] | Scalar, x2: Tensor[N] | Scalar, /) -> Tensor[N]:
    """Multiply elementwise: `x1 * x2`."""
    return Tensor(_multiply(*operands("multiply", x1, x2)))


@operator
@repair(Integral, "for the whole-number quotient, write `//`")
def divide(x1: Tensor[X] | Scalar, x2: Tensor[X] | Scalar, /) -> Tensor[X]:
    """Divide elementwise: `x1 / x2`. Integers take `floor_divide`, or a conversion first."""
    return Tensor(jnp.divide(*operands("divide", x1, x2)))


@operator
@reads_integers
def floor_divide(x1: Tensor[R] | Scalar, x2: Tensor[R] | Scalar, /) -> Tensor[R]:
    """Divide and round towards minus infinity: `x1 // x2`.

    An integer divisor of 0 is a `ZeroDivisionError`. Under a bare `jax.jit` and in an export, it gives 0.
    """
    return checked_division("floor_divide", floored_quotient, x1, x2)


@operator
@reads_integers
def remainder(x1: Tensor[R] | Scalar, x2: Tensor[R] | Scalar, /) -> Tensor[R]:
    """The remainder of `floor_divide`, with the sign of `x2`: `x1 % x2`. A divisor of 0 is treated as there."""
    return checked_division("remainder", floored_remainder, x1, x2)


def checked_division(name: str, division: Callable[[Any, Any], jax.Array], x1: Any, x2: Any) -> Tensor[Any]:
    """A quotient or a remainder. An integer divisor of 0 raises, or gives 0 where there can be no check."""
    dividend, divisor = operands(name, x1, x2)
    if divisor.dtype.kind not in "iu":
        return Tensor(division(dividend, divisor))
    if not is_size(x2) and not _is_readable(divisor):
        if not isinstance(divisor, jax.core.Tracer):
            return Tensor(_zero_if_by_zero(division(dividend, divisor), divisor))
        divisor = guard(divisor, 0, 1, Demand(Role.DIVISOR, _holds_zero(name, x2), _PASS_OVER))
        return Tensor(if_unguarded(_zero_if_by_zero, division(dividend, divisor), divisor))
    if not isinstance(x2, Tensor):
        if x2 == 0:
            raise ZeroDivisionError(f"{name} cannot divide {describe(x1)} by 0: integers have no infinity")
    elif not np.asarray(divisor).all():
        raise ZeroDivisionError(_holds_zero(name, x2) + _PASS_OVER)
    return Tensor(division(dividend, divisor))


def _zero_if_by_zero(result: jax.Array, divisor: Any) -> jax.Array:
    return jnp.where(divisor == 0, 0, result)


def _holds_zero(name: str, divisor: Any) -> str:
    return f"{name} cannot divide by {describe(divisor)}, which holds a 0: integers have no infinity"


def _is_readable(array: Any) -> bool:
    return not isinstance(array, jax.core.Tracer) and getattr(array, "is_fully_addressable", True)


@operator
@reads_integers
def pow(x1: Tensor[N] | Scalar, x2: Tensor[N] | Scalar, /) -> Tensor[N]:
    """Raise to a power: `x1 ** x2`. A small `int` exponent becomes multiplications: `x ** 2` costs what `x * x` does.

    Integers wrap round. A negative power of an integer is an error. If the power is traced, the result is the
    fraction rounded towards 0.
    """
    if isinstance(x1, Tensor) and is_size(x2):
        if x1.dtype.kind in "iu" and x2 < 0:
            raise DTypeError(
                f"pow cannot raise {describe(x1)} to the negative power {x2}",
                "convert it with `.astype(dsl.f32)`",
                code="scalar-dtype",
            )
        if not is_symbolic(x2):
            return Tensor(_fixed_power(x1.array, int(x2)))
    base, exponent = operands("pow", x1, x2)
    if base.dtype.kind not in "iu":
        return Tensor(jnp.power(base, exponent))
    if _is_readable(exponent) and (least := np.asarray(exponent).min(initial=0)) < 0:
        raise ValueError(
            f"pow cannot raise integers to the negative power {least}\n  = convert the tensors with `.astype(dsl.f32)`"
        )
    return Tensor(_integer_power(base, exponent))


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _fixed_power(base: jax.Array, exponent: int) -> jax.Array:
    if 0 <= exponent <= 2:
        return lax.integer_pow(base, exponent)
    wide = widen_half(base)
    if not jnp.issubdtype(wide.dtype, jnp.floating) or -_MOST_FACTORS <= exponent <= _MOST_FACTORS:
        return lax.integer_pow(wide, exponent).astype(base.dtype)
    magnitude = jnp.abs(wide) ** float(exponent)  # as a float, a large exponent may lose its parity
    return (jnp.where(jnp.signbit(wide), -magnitude, magnitude) if exponent % 2 else magnitude).astype(base.dtype)


@jax.jit
def _integer_power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """Square and multiply over every bit of the exponent. `jnp.power` reads only the lowest six."""
    base, exponent = jnp.broadcast_arrays(base, exponent)
    result, square = jnp.ones_like(base), base
    for bit in range(8 * base.dtype.itemsize):
        result = jnp.where((exponent >> bit) & 1 == 1, result * square, result)
        square = square * square
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, result)


@operator
@repair(bool_, "to flip a mask, write `~mask`")
def negative(x: Tensor[N], /) -> Tensor[N]:
    """Negate each element: `-x`. Unsigned integers wrap round."""
    return Tensor(_negative(x.array))


@operator
def positive(x: Tensor[N], /) -> Tensor[N]:
    """The same values: `+x`."""
    return Tensor(jnp.positive(x.array))


@overload
def abs(x: Tensor[R], /) -> Tensor[R]: ...
@overload
def abs(x: Tensor[c64], /) -> Tensor[f32]: ...
@overload
def abs(x: Tensor[c128], /) -> Tensor[f64]: ...
@operator
def abs(x: Tensor[Numeric], /) -> Tensor[Any]:
    """The magnitude of each element. That of a complex number is real."""
    return Tensor(jnp.abs(x.array))


@operator
def sign(x: Tensor[N], /) -> Tensor[N]:
    """-1, 0 or 1 by the sign of each element, and `x / abs(x)` for a complex one."""
    return Tensor(_sign(x.array))


@operator
def square(x: Tensor[N], /) -> Tensor[N]:
    """Multiply each element by itself."""
    return Tensor(jnp.square(x.array))


@operator
def reciprocal(x: Tensor[X], /) -> Tensor[X]:
    """`1 / x` for each element."""
    return Tensor(jnp.reciprocal(x.array))


@operator
def maximum(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[Ordered]:
    """The larger of each pair of elements, or NaN if either is NaN."""
    return Tensor(_maximum(*operands("maximum", x1, x2)))


@operator
def minimum(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[Ordered]:
    """The smaller of each pair of elements, or NaN if either is NaN."""
    return Tensor(_minimum(*operands("minimum", x1, x2)))


@operator
def logaddexp(x1: Tensor[F] | Scalar, x2: Tensor[F] | Scalar, /) -> Tensor[F]:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return Tensor(jnp.logaddexp(*operands("logaddexp", x1, x2)))


@operator
def atan2(x1: Tensor[F] | Scalar, x2: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The angle of the point with ordinate `x1` and abscissa `x2`, from -pi to pi."""
    return Tensor(jnp.atan2(*operands("atan2", x1, x2)))


@operator
def hypot(x1: Tensor[F] | Scalar, x2: Tensor[F] | Scalar, /) -> Tensor[F]:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return Tensor(jnp.hypot(*operands("hypot", x1, x2)))


@operator
def copysign(x1: Tensor[F] | Scalar, x2: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The magnitude of `x1` with the sign of `x2`."""
    return Tensor(jnp.copysign(*operands("copysign", x1, x2)))


@operator
def nextafter(x1: Tensor[F] | Scalar, x2: Tensor[F] | Scalar, /) -> Tensor[F]:
    """The float next to `x1` in the direction of `x2`."""
    return Tensor(jnp.nextafter(*operands("nextafter", x1, x2)))
