import math

import numpy as np

import dsl
from dsl import f32, i32, string
from tests.ops.harness import Case, T, operator_tests


def unary(name, oracle=None, **limits):
    return Case(getattr(dsl, name), oracle or getattr(np, name), T("a b", **limits), returns="a b")


def binary(name, **limits):
    return Case(getattr(dsl, name), getattr(np, name), T("a b"), T("b", **limits), returns="a b")


def comparison(name):
    """On few distinct values, so that some pairs are equal."""
    return Case(
        getattr(dsl, name), getattr(np, name), T("c b", then=two_values), T("b", then=two_values), returns="c b"
    )


def two_values(array):
    one, other = ("a", "b") if array.dtype == object else (False, True) if array.dtype == bool else (1, 1 + 2**-30)
    if array.dtype.kind == "i":
        other = 2**40 + 1 if array.max() > 2**32 or array.min() < -(2**32) else 2
    elif array.dtype.kind in "fc":
        return np.resize([one, other, 2, -1], array.shape)
    return np.resize(np.array([one, other], array.dtype), array.shape)


def with_special_values(array):
    if array.dtype.kind in "fc":
        array.flat[:3] = [np.nan, np.inf, -np.inf]
    return array


def with_halves(array):
    if array.dtype.kind in "fc":
        array.flat[:3] = [0.5, 1.5, -2.5]
    return array


CASES = [
    *map(binary, ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum"]),
    *map(binary, ["logaddexp", "atan2", "hypot", "copysign", "nextafter"]),
    Case(dsl.pow, np.pow, T("a b", low=1, high=5), T("b", low=0, high=4), returns="a b"),
    Case(dsl.pow, np.pow, T("a b"), 3, dtypes=f32 | i32),
    Case(dsl.pow, np.pow, T("a b"), -2, dtypes=f32),
    Case(dsl.pow, np.pow, 2, T("a b"), dtypes=f32),
    Case(dsl.subtract, np.subtract, 1, T("a b"), dtypes=f32 | dsl.i64 | dsl.bf16),
    Case(dsl.subtract, np.subtract, T("a 1"), T("1 b"), dtypes=f32, returns="a b"),
    *map(unary, ["negative", "positive", "abs", "sign", "square", "reciprocal", "real", "imag", "conj"]),
    *map(comparison, ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]),
    Case(dsl.equal, np.equal, T("a b"), "wörd 1", dtypes=string, prove=False),
    *map(binary, ["logical_and", "logical_or", "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor"]),
    *map(unary, ["logical_not", "bitwise_invert"]),
    binary("bitwise_left_shift", low=0, high=7),
    binary("bitwise_right_shift", low=0, high=7),
    *map(unary, ["exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh"]),
    *[unary(name, low=0.1, high=9) for name in ["log", "log1p", "log2", "log10", "sqrt"]],
    *[unary(name, low=-0.95, high=0.95) for name in ["tan", "asin", "acos", "atanh"]],
    unary("acosh", low=1.1, high=9),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), low=0.1, high=9),
    unary("erf", np.vectorize(math.erf)),
    *[unary(name, then=with_halves) for name in ["floor", "ceil", "round", "trunc"]],
    *[unary(name, then=with_special_values) for name in ["isnan", "isinf", "isfinite", "signbit"]],
    unary("stop_gradient", lambda x: x),
    Case(dsl.where, np.where, T("a 1"), T("a b"), T("b"), returns="a b"),
    Case(dsl.where, np.where, T("a b", dtype=bool), T("a b"), -math.inf, dtypes=dsl.f16),
    Case(dsl.where, np.where, T("a b", dtype=bool), "none", T("a b"), dtypes=string, prove=False),
    Case(dsl.clip, np.clip, T("a b"), T("b", high=2), T("a b", low=1), returns="a b"),
    Case(dsl.clip, np.clip, T("a b"), 0, None, dtypes=f32 | i32),
    Case(dsl.clip, lambda x, max: np.minimum(x, max), T("a b"), max=0.5, dtypes=f32),
]
TestOperators = operator_tests(CASES)
