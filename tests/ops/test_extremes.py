"""Each elementwise operator agrees with NumPy on the hardest values, as arguments and as compiled constants."""

import math

import jax
import numpy as np
import pytest

import dsl
from tests.ops.extremes import assert_agrees, exact, extremes

FLOATS = [dsl.f16, dsl.bf16, dsl.f32, dsl.f64]
INTEGERS = [dsl.i8, dsl.u8, dsl.i16, dsl.i32, dsl.u32, dsl.i64, dsl.u64]


def numpy(names):
    return {name: getattr(np, name) for name in names.split()}


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


UNARY = numpy("negative abs sign square floor ceil round trunc isnan isinf isfinite") | {
    "relu": lambda x: np.maximum(x, 0)
}
UNARY_FLOAT = numpy("reciprocal exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan") | {
    **numpy("sinh cosh tanh asinh acosh atanh"),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "sigmoid": sigmoid,
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "leaky_relu": lambda x: np.where(x >= 0, x, 0.01 * x),
}
BINARY = numpy("add subtract multiply floor_divide remainder maximum minimum equal not_equal less less_equal")
BINARY_FLOAT = numpy("divide pow logaddexp atan2 hypot copysign")
BINARY_INTEGER = numpy("bitwise_and bitwise_xor bitwise_left_shift bitwise_right_shift") | {
    "pow": lambda x, y: np.where(y < 0, np.where(abs(x) == 1, x ** (y % 2), 0), x ** np.maximum(y, 0))
}


def check(oracles, compute, *arrays):
    """`compute(name, *tensors)` against each oracle. One compilation serves them all."""
    with jax.enable_x64(arrays[0].itemsize == 8):
        results = jax.jit(lambda *xs: {name: compute(name, *xs) for name in oracles})(*map(dsl.tensor, arrays))
    faults = []
    for name, oracle in oracles.items():
        with np.errstate(all="ignore"):
            expected = oracle(*map(exact, arrays))
        try:
            assert_agrees(results[name], expected, note=str(name))
        except AssertionError as fault:
            faults.append(str(fault))
    assert not faults, "\n".join(faults)


def call(name, *operands):
    return getattr(dsl, name)(*operands)


def binary_oracles(element):
    return BINARY | (BINARY_FLOAT if element in FLOATS else BINARY_INTEGER)


@pytest.mark.parametrize("element", FLOATS + INTEGERS)
def test_functions_of_one_element(element):
    check(UNARY | (UNARY_FLOAT if element in FLOATS else {}), call, np.resize(extremes(element.dtype), 67))


@pytest.mark.parametrize("element", FLOATS + INTEGERS)
def test_functions_of_each_pair(element):
    values = extremes(element.dtype)

    check(binary_oracles(element), call, *np.meshgrid(values, values))


@pytest.mark.parametrize("element", [dsl.f16, dsl.f32, dsl.i8, dsl.i32])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_constant_operand_is_not_simplified_wrongly(element, is_first):
    values = extremes(element.dtype)
    constants = [0.0, 1.0, -1.0, 0.5, 2.0, math.inf, math.nan] if element in FLOATS else [1, 2, 65, int(values[0])]
    names = [name for name in binary_oracles(element) if not name.startswith("bitwise")]
    order = slice(None, None, -1 if is_first else 1)

    def oracle(name, constant):
        return lambda x: binary_oracles(element)[name](*(x, np.full_like(x, constant))[order])

    def compute(case, x):
        name, index = case
        return call(name, *(x, dsl.full_like(x, constants[index]))[order])

    check(
        {(name, i): oracle(name, constant) for name in names for i, constant in enumerate(constants)}, compute, values
    )


@pytest.mark.parametrize("element", FLOATS + INTEGERS)
def test_powers_with_an_int_exponent(element):
    exponents = [0, 1, 2, 3, 7, 32, 33, 64, 65, 127] + ([-1, -2, -3, -33, 1001] if element in FLOATS else [])

    check({n: lambda x, n=n: x**n for n in exponents}, lambda n, x: x**n, extremes(element.dtype))


@pytest.mark.parametrize("source", FLOATS)
def test_floats_become_integers_clamped(source):
    values = extremes(source.dtype)

    for target in (dsl.i8, dsl.u8, dsl.i32, dsl.u64):
        limits = np.iinfo(target.dtype)
        expected = [0 if x != x else int(min(max(x, limits.min), limits.max)) for x in exact(values).tolist()]
        assert dsl.tensor(values).astype(target).tolist() == expected


@pytest.mark.parametrize("divide", [dsl.floor_divide, dsl.remainder])
@pytest.mark.parametrize("element", [dsl.u8, dsl.i32, dsl.i64])
def test_a_known_zero_divisor_raises_at_every_call(divide, element):
    x, zero = dsl.tensor([7, 7], element), dsl.tensor([1, 0], element)
    divide(x, x), divide(x, x), divide(7, x)  # later calls at these types take a shorter way

    for operands in [(x, zero), (7, zero), (x, 0), (x, np.uint8(0)), (x, False)]:
        with pytest.raises(ZeroDivisionError):
            divide(*operands)
    with pytest.raises(ZeroDivisionError):
        dsl.jit(lambda x: divide(x, zero), prove=False)(x)


def test_a_known_negative_power_of_integers_raises_at_every_call():
    x = dsl.tensor([2, 3])
    assert (x**x).tolist() == (x**x).tolist() == [4, 27]

    for base in (x, 2):
        with pytest.raises(ValueError, match="negative power -3"):
            base**-x


@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_onnx_divides_by_zero_as_the_core_does(name):
    def divide(x, y):
        return getattr(dsl.onnx.opset(13), name)(x, y, **({"fmod": 1} if name == "Mod" else {}))

    x, zero = dsl.tensor([7]), dsl.tensor([0])

    assert jax.jit(divide)(x, zero).tolist() == [0]
    with pytest.raises(ZeroDivisionError):
        divide(x, zero)


@pytest.mark.parametrize(
    "activation",
    [dsl.gelu, lambda x: dsl.gelu(x, approximate=True), dsl.silu, dsl.softplus, dsl.elu],
)
def test_an_activation_of_large_f16_has_a_gradient(activation):
    slope = dsl.grad(lambda x: activation(x).sum())(dsl.tensor([300, -300, 60_000, -60_000], dsl.f16))

    assert slope.tolist() == [1, 0, 1, 0]
