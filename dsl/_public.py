"""The names of the package `dsl`."""

from dsl import fft, linalg, random, special, tree
from dsl._core.records import buffer, dims
from dsl._core.relations import chain, like
from dsl._ops import Tensor
from dsl._ops.building import tensor
from dsl._ops.creation import arange, eye, full, full_like, linspace, meshgrid, ones, ones_like, zeros, zeros_like
from dsl._ops.declare import operator
from dsl._ops.dtypes import finfo, iinfo, isdtype
from dsl._ops.layout.finding import nonzero, unique_all, unique_counts, unique_inverse, unique_values
from dsl._ops.layout.gathering import dynamic_slice, dynamic_update_slice, one_hot, scatter, take, take_along_axis
from dsl._ops.layout.joining import concat, concat_from_sequence, split, split_to_sequence, stack, unstack
from dsl._ops.layout.moving import flip, pad, repeat, roll, tile, translate, tril, triu
from dsl._ops.layout.permutation import Permutation
from dsl._ops.layout.segments import segment_max, segment_min, segment_sum
from dsl._ops.layout.shaping import (
    astype,
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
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
from dsl._ops.math.linalg import (
    cholesky,
    det,
    diagonal,
    eigh,
    inv,
    qr,
    slogdet,
    solve,
    solve_triangular,
    svd,
    trace,
    vector_norm,
)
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
from dsl._ops.math.products import matmul, outer, tensordot, vecdot
from dsl._ops.math.reductions import all, any, argmax, argmin, count_nonzero, logsumexp, max, mean, min, std, var
from dsl._ops.math.sorting import argsort, isin, searchsorted, sort, top_k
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
    erf,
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
    rsqrt,
    signbit,
    sin,
    sinh,
    sqrt,
    stop_gradient,
    tan,
    tanh,
    trunc,
)
from dsl._ops.neural.activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from dsl._ops.neural.attending import attention
from dsl._ops.neural.convolution import conv, conv_transpose
from dsl._ops.neural.losses import binary_cross_entropy, cross_entropy
from dsl._ops.neural.norms import group_norm, layer_norm, rms_norm
from dsl._ops.neural.pooling import avg_pool, max_pool
from dsl._ops.neural.resizing import resize
from dsl._ops.patterns.operators import einsum, rearrange
from dsl._signatures.within import within
from dsl._wrappers.checking import check
from dsl._wrappers.compiling import jit
from dsl._wrappers.exporting.lowering import export
from dsl._wrappers.families import TensorTypeWarning
from dsl._wrappers.records import record
from dsl._wrappers.sharding.running import shard
from dsl._wrappers.transforms.backward import checkpoint, custom_vjp
from dsl._wrappers.transforms.control import cond, scan, while_loop
from dsl._wrappers.transforms.gradients import grad, value_and_grad
from dsl._wrappers.transforms.indexed import associative_scan, fori_loop, switch
from dsl._wrappers.transforms.jacobians import hessian, jacobian
from dsl._wrappers.transforms.lifting import lift
from dsl._wrappers.transforms.linearizing import jvp, vjp
from dsl._wrappers.transforms.mapping import vmap
from dsl._wrappers.typed import expect, typed
from typeclasses import (
    DTypeError,
    ShapeError,
    TensorTypeError,
    bf16,
    bool_,
    c64,
    c128,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    string,
    u8,
    u16,
    u32,
    u64,
)

# fmt: off
__all__ = [  # noqa: RUF022
    # Types and errors
    "Tensor", "bool_", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64", "c64", "c128",
    "string", "DTypeError", "ShapeError", "TensorTypeError", "TensorTypeWarning",
    # Typed programs
    "typed", "jit", "check", "expect", "record", "dims", "buffer", "like", "chain", "within", "export", "shard",
    # Models as data
    "tree",
    # Transforms
    "vmap", "grad", "value_and_grad", "scan", "cond", "while_loop", "switch", "fori_loop", "associative_scan",
    "jacobian", "hessian", "jvp", "vjp", "checkpoint", "custom_vjp", "lift",
    # Making tensors and operators
    "tensor", "operator", "random", "arange", "eye", "full", "full_like", "linspace", "meshgrid", "ones", "ones_like",
    "zeros", "zeros_like",
    # Layout
    "Permutation", "astype", "broadcast_to", "concat", "concat_from_sequence", "dynamic_slice", "dynamic_update_slice",
    "expand_dims", "flip", "matrix_transpose", "moveaxis", "one_hot", "pad", "permute_dims", "repeat", "reshape",
    "roll", "scatter", "split", "split_to_sequence", "squeeze", "stack", "take", "take_along_axis", "tile", "translate",
    "tril", "triu", "unstack",
    # Mathematics
    "abs", "acos", "acosh", "add", "all", "any", "argmax", "argmin", "argsort", "asin", "asinh", "atan", "atan2",
    "atanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "ceil", "cholesky", "clip", "conj", "copysign", "cos", "cosh", "count_nonzero", "cumulative_prod", "cumulative_sum",
    "det", "diagonal", "divide", "eigh", "equal", "erf", "exp", "expm1", "floor", "floor_divide", "greater",
    "greater_equal", "hypot", "imag", "inv", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log10",
    "log1p", "log2", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul",
    "max", "maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal", "outer", "positive", "pow", "prod",
    "qr", "real", "reciprocal", "remainder", "round", "rsqrt", "searchsorted", "sign", "sin", "sinh", "slogdet",
    "solve", "solve_triangular", "sort", "sqrt", "square", "std", "stop_gradient", "subtract", "sum", "svd", "tan",
    "tanh", "tensordot", "top_k", "trace", "trunc", "var", "vecdot", "vector_norm", "where",
    "diff", "fft", "linalg", "nextafter", "segment_max", "segment_min", "segment_sum", "signbit", "special",
    # Sets, and questions about shapes and dtypes
    "isin", "nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values",
    "broadcast_arrays", "broadcast_shapes", "finfo", "iinfo", "isdtype",
    # Patterns and neural networks
    "attention", "avg_pool", "binary_cross_entropy", "conv", "conv_transpose", "cross_entropy", "einsum", "elu", "gelu",
    "group_norm", "layer_norm", "leaky_relu", "log_sigmoid", "log_softmax", "max_pool", "rearrange", "relu", "resize",
    "rms_norm", "sigmoid", "silu", "softmax", "softplus",
]
# fmt: on
