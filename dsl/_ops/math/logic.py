"""Logic and bits."""

import jax.numpy as jnp

from dsl._ops.declare import operator
from dsl._ops.operands import operands
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Bits, I, Scalar
from typeclasses import bool_


@operator
def logical_and(x1: Tensor[bool_] | bool, x2: Tensor[bool_] | bool, /) -> Tensor[bool_]:
    """Whether both elements are true."""
    return Tensor(jnp.logical_and(*operands("logical_and", x1, x2)))


@operator
def logical_or(x1: Tensor[bool_] | bool, x2: Tensor[bool_] | bool, /) -> Tensor[bool_]:
    """Whether either element is true."""
    return Tensor(jnp.logical_or(*operands("logical_or", x1, x2)))


@operator
def logical_xor(x1: Tensor[bool_] | bool, x2: Tensor[bool_] | bool, /) -> Tensor[bool_]:
    """Whether exactly one of the two elements is true."""
    return Tensor(jnp.logical_xor(*operands("logical_xor", x1, x2)))


@operator
def logical_not(x: Tensor[bool_], /) -> Tensor[bool_]:
    """Whether each element is false."""
    return Tensor(jnp.logical_not(x.array))


@operator
def bitwise_and(x1: Tensor[Bits] | Scalar, x2: Tensor[Bits] | Scalar, /) -> Tensor[Bits]:
    """The bits set in both elements: `x1 & x2`."""
    return Tensor(jnp.bitwise_and(*operands("bitwise_and", x1, x2)))


@operator
def bitwise_or(x1: Tensor[Bits] | Scalar, x2: Tensor[Bits] | Scalar, /) -> Tensor[Bits]:
    """The bits set in either element: `x1 | x2`."""
    return Tensor(jnp.bitwise_or(*operands("bitwise_or", x1, x2)))


@operator
def bitwise_xor(x1: Tensor[Bits] | Scalar, x2: Tensor[Bits] | Scalar, /) -> Tensor[Bits]:
    """The bits set in exactly one of the two elements: `x1 ^ x2`."""
    return Tensor(jnp.bitwise_xor(*operands("bitwise_xor", x1, x2)))


@operator
def bitwise_invert(x: Tensor[Bits], /) -> Tensor[Bits]:
    """Flip every bit: `~x`."""
    return Tensor(jnp.bitwise_invert(x.array))


@operator
def bitwise_left_shift(x1: Tensor[I] | Scalar, x2: Tensor[I] | Scalar, /) -> Tensor[I]:
    """Shift bits towards the high end: `x1 << x2`. A count outside the dtype's width shifts them all out."""
    return Tensor(jnp.bitwise_left_shift(*operands("bitwise_left_shift", x1, x2)))


@operator
def bitwise_right_shift(x1: Tensor[I] | Scalar, x2: Tensor[I] | Scalar, /) -> Tensor[I]:
    """Shift bits towards the low end, keeping the sign: `x1 >> x2`. A count outside the width leaves 0 or -1."""
    return Tensor(jnp.bitwise_right_shift(*operands("bitwise_right_shift", x1, x2)))
