"""Arithmetic, comparisons and logic."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

import dsl
from dsl._ops import Tensor
from dsl._ops.math.arithmetic import checked_division
from dsl.onnx._guards import report
from dsl.onnx._lowerings.common import aligned, constant, is_float, only, widened
from dsl.onnx._table import choose, lowering, one_of
from dsl.onnx._values import Value, is_known, on_host, to_device

UNARY: dict[str, Callable[..., Tensor]] = {
    "Abs": dsl.abs,
    "Acos": dsl.acos,
    "Acosh": dsl.acosh,
    "Asin": dsl.asin,
    "Asinh": dsl.asinh,
    "Atan": dsl.atan,
    "Atanh": dsl.atanh,
    "BitwiseNot": dsl.bitwise_invert,
    "Ceil": dsl.ceil,
    "Cos": dsl.cos,
    "Cosh": dsl.cosh,
    "Exp": dsl.exp,
    "Expm1": dsl.expm1,
    "Floor": dsl.floor,
    "Log": dsl.log,
    "Log1p": dsl.log1p,
    "Neg": dsl.negative,
    "Not": dsl.logical_not,
    "Reciprocal": dsl.reciprocal,
    "Relu": dsl.relu,
    "Round": dsl.round,
    "Sigmoid": dsl.sigmoid,
    "Sign": dsl.sign,
    "Sin": dsl.sin,
    "Sinh": dsl.sinh,
    "Softplus": dsl.softplus,
    "Sqrt": dsl.sqrt,
    "Tan": dsl.tan,
    "Tanh": dsl.tanh,
}
FOLDED: dict[str, Callable[..., Tensor]] = {
    "Add": dsl.add,
    "And": dsl.logical_and,
    "BitwiseAnd": dsl.bitwise_and,
    "BitwiseOr": dsl.bitwise_or,
    "BitwiseXor": dsl.bitwise_xor,
    "Equal": dsl.equal,
    "Greater": dsl.greater,
    "GreaterOrEqual": dsl.greater_equal,
    "Less": dsl.less,
    "LessOrEqual": dsl.less_equal,
    "Max": dsl.maximum,
    "Min": dsl.minimum,
    "Mul": dsl.multiply,
    "Or": dsl.logical_or,
    "Sub": dsl.subtract,
    "Sum": dsl.add,
    "Xor": dsl.logical_xor,
}
"""Operators of two inputs, or of any number, which are taken two at a time."""


def _unary(core: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor) -> Tensor:
        return core(x)

    return apply


def _folded(core: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(*tensors: Tensor) -> Tensor:
        return functools.reduce(core, aligned(*tensors))

    return apply


for _name, _core in UNARY.items():
    lowering(_name)(_unary(_core))
for _name, _core in FOLDED.items():
    lowering(_name)(_folded(_core))


@lowering("Mean")
def mean(*tensors: Tensor) -> Tensor:
    return (functools.reduce(dsl.add, aligned(*map(widened, tensors))) / len(tensors)).astype(tensors[0].dtype)


@lowering("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.dtype):
        return dsl.divide(*aligned(a, b))
    _guard_divisor(b)
    return checked_division("Div", lax.div, *aligned(a, b))  # towards zero, where the core's `//` floors


def _guard_divisor(divisor: Tensor) -> None:
    if divisor.dtype.kind in "iu" and not is_known(divisor) and not on_host(divisor):
        report((divisor == 0).array)


@lowering("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    one_of("fmod", fmod, 0, 1)
    _guard_divisor(b)
    a, b = aligned(a, b)
    if fmod:
        return checked_division("Mod", lax.rem, a, b)
    result = dsl.remainder(a, b)
    return dsl.where(result == 0, dsl.copysign(result, b), result) if is_float(a.dtype) else result


@lowering("Pow")
def power(base: Tensor, exponent: Value) -> Tensor:
    assert isinstance(exponent, Tensor)
    if on_host(exponent) and is_known(exponent) and exponent.ndim <= base.ndim and exponent.size == 1:
        number = float(np.asarray(exponent.array).item())
        if number.is_integer() and 0 <= number <= 4:
            return dsl.pow(base, int(number))
    a, b = aligned(base, to_device(exponent, "Pow"))
    if is_float(a.dtype) or is_float(b.dtype):
        common = np.promote_types(widened(a).dtype, widened(b).dtype if is_float(b.dtype) else np.float32)
        return dsl.pow(a.astype(common), b.astype(common)).astype(a.dtype)
    return _integer_power(a, b.astype(dsl.i64))


def _integer_power(a: Tensor, b: Tensor) -> Tensor:
    """A negative power is a fraction, and truncates to zero unless the base is 1 or -1."""
    result = dsl.pow(a.astype(dsl.i64), dsl.abs(b)).astype(a.dtype)
    return dsl.where((b < 0) & (dsl.abs(a) > 1), 0, result)


@lowering("BitShift")
def shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    shifts: dict[str, Callable[..., Tensor]] = {"LEFT": dsl.bitwise_left_shift, "RIGHT": dsl.bitwise_right_shift}
    return choose("direction", direction, shifts)(*aligned(x, amount))


@lowering("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return dsl.where(*aligned(condition, x, y))


@lowering("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None, **limits: float) -> Tensor:
    if limits:
        low, high = constant(limits["min"], x), constant(limits["max"], x)
    if is_float(x.dtype):  # a bound that is left out is the last finite number, so no infinity gets through
        largest = jnp.finfo(x.dtype).max
        low, high = constant(-largest, x) if low is None else low, constant(largest, x) if high is None else high
    if low is None and high is None:
        return x
    return dsl.clip(
        x, None if low is None else only("Clip", "min", low), None if high is None else only("Clip", "max", high)
    )


@lowering("Erf")
def erf(x: Tensor) -> Tensor:
    return dsl.erf(x) if is_float(x.dtype) else dsl.erf(widened(x)).astype(x.dtype)


@lowering("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return dsl.isnan(widened(x))


@lowering("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    x = widened(x)
    return dsl.isinf(x) & Tensor(jnp.where(x.array < 0, bool(detect_negative), bool(detect_positive)))
