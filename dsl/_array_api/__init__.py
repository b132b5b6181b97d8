"""The namespace of the array API standard, which `Tensor.__array_namespace__()` returns."""

import sys
from math import e, inf, nan, pi
from types import ModuleType

import numpy as np

from dsl import linalg
from dsl._array_api import fft
from dsl._array_api.axes import broadcast_shapes, expand_dims, squeeze
from dsl._array_api.creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    reshape,
    zeros,
    zeros_like,
)
from dsl._array_api.inspection import VERSIONS, Info, can_cast, result_type
from dsl._ops.creation import meshgrid
from dsl._ops.dtypes import finfo, iinfo, isdtype
from dsl._ops.layout.finding import nonzero, unique_all, unique_counts, unique_inverse, unique_values
from dsl._ops.layout.gathering import take, take_along_axis
from dsl._ops.layout.joining import concat, stack, unstack
from dsl._ops.layout.moving import flip, repeat, roll, tile, tril, triu
from dsl._ops.layout.shaping import (
    broadcast_arrays,
    broadcast_to,
    matrix_transpose,
    moveaxis,
    permute_dims,
)
from dsl._ops.math.arithmetic import (
    abs,
    add,
    atan2,
    copysign,
    divide,
    floor_divide,
    hypot,
    logaddexp,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    positive,
    pow,
    reciprocal,
    remainder,
    sign,
    square,
    subtract,
)
from dsl._ops.math.comparison import clip, equal, greater, greater_equal, less, less_equal, not_equal, where
from dsl._ops.math.differences import diff
from dsl._ops.math.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
)
from dsl._ops.math.products import matmul, tensordot, vecdot
from dsl._ops.math.reductions import all, any, argmax, argmin, count_nonzero, max, mean, min, std, var
from dsl._ops.math.sorting import argsort, isin, searchsorted, sort
from dsl._ops.math.totals import cumulative_prod, cumulative_sum, prod, sum
from dsl._ops.math.unary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    conj,
    cos,
    cosh,
    exp,
    expm1,
    floor,
    imag,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    real,
    round,
    signbit,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)

__array_api_version__ = VERSIONS[-1]
__array_namespace_info__ = Info

newaxis = None
bool = np.dtype(np.bool)
int8 = np.dtype(np.int8)
int16 = np.dtype(np.int16)
int32 = np.dtype(np.int32)
int64 = np.dtype(np.int64)
uint8 = np.dtype(np.uint8)
uint16 = np.dtype(np.uint16)
uint32 = np.dtype(np.uint32)
uint64 = np.dtype(np.uint64)
float16 = np.dtype(np.float16)
float32 = np.dtype(np.float32)
float64 = np.dtype(np.float64)
complex64 = np.dtype(np.complex64)
complex128 = np.dtype(np.complex128)


def of_version(version: str | None) -> ModuleType:
    if version is not None and version not in VERSIONS:
        raise ValueError(f"the array API's versions are {', '.join(VERSIONS)}, but got {version!r}")
    return sys.modules[__name__]


# fmt: off
__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "ceil",
    "clip",
    "complex64",
    "complex128",
    "concat",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "divide",
    "e",
    "empty",
    "empty_like",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "fft",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "from_dlpack",
    "full",
    "full_like",
    "greater",
    "greater_equal",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "negative",
    "newaxis",
    "nextafter",
    "nonzero",
    "not_equal",
    "ones",
    "ones_like",
    "permute_dims",
    "pi",
    "positive",
    "pow",
    "prod",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "searchsorted",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "subtract",
    "sum",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "var",
    "vecdot",
    "where",
    "zeros",
    "zeros_like",
]
# fmt: on
