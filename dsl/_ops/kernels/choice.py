"""Which lowering a call gets, by platform and size. Each function gives None for the operator's plain kernel.

A lowering is offered only where its platform is JAX's default, so that a trace for a GPU holds nothing made for a CPU.
The thresholds are where a lowering starts to gain more than it costs to compile; `python -m benchmarks.kernels` times
sizes from there up.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from dsl._core.proof import state
from dsl._core.sizes import is_symbolic
from dsl._ops.kernels import attention as tiled
from dsl._ops.kernels import convolution as sliced
from dsl._ops.kernels import pooling, running, sorting
from dsl._ops.kernels import softmax as unguarded
from dsl._ops.kernels.primitive import Function, Lowering
from dsl._ops.neural import cudnn
from dsl._ops.neural.windows import Plan, Pool, convolve


def _is_for_cpu(*operands: jax.Array) -> bool:
    return jax.default_backend() == "cpu" and all(x.size for x in operands)


def _is_float(x: jax.Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > 1)


def attention(q: jax.Array, k: jax.Array, v: jax.Array, *_: Any) -> Lowering | None:
    queries, keys = q.shape[-3], k.shape[-3]
    if not _is_for_cpu(q, k, v) or queries < 64 or keys < 128:
        return None
    return tiled.IN_TILES if q.size // q.shape[-1] * keys >= 2**20 else None


def attends_in_cudnn(q: Any, k: Any, v: Any, has_bias: bool, causal: bool, scale: Any) -> bool:
    """Asked before `attention`, since a call is put into cuDNN's form first."""
    if q.dtype.itemsize != 2 or state.checking or isinstance(scale, jax.core.Tracer):
        return False
    if any(map(is_symbolic, (*q.shape, *k.shape, *v.shape))):
        return False
    call = cudnn.Call(q.dtype, q.shape, k.shape, v.shape, has_bias=has_bias, causal=causal, scale=float(scale))
    return cudnn.applies(call, cudnn.compute_capability())


def convolution(x: jax.Array, kernel: jax.Array, plan: Plan) -> Lowering | None:
    if not _is_for_cpu(x) or _count_products(x, kernel, plan) < (2**16 if plan.groups > 1 else 2**26):
        return None
    return sliced.Methods(_for_result, _for_kernel).lowering()


def _for_result(x: jax.Array, kernel: jax.Array, plan: Plan) -> Function:
    if plan.groups == 1:
        return convolve
    # Slices take a copy of the input for each output of a group, which long strides would mostly pass over.
    if kernel.shape[-2] <= 4 and min(kernel.shape[-1] // plan.groups, math.prod(plan.strides)) <= 8:
        return sliced.by_slices
    return sliced.by_groups if _count_products(x, kernel, plan) // plan.groups >= 2**19 else convolve


def _for_kernel(x: jax.Array, cotangent: jax.Array, plan: Plan) -> Function:
    if plan.groups == x.shape[-1] == cotangent.shape[-1]:
        return sliced.gradient_by_channels
    return sliced.gradient_by_taps if plan.groups == 1 and x.shape[-1] >= 32 else sliced.gradient_by_patches


def _count_products(x: jax.Array, kernel: jax.Array, plan: Plan) -> int:
    return len(x) * math.prod(plan.places) * kernel.size


def max_pool(x: jax.Array, pool: Pool) -> Lowering | None:
    return pooling.MAXIMUM_OF_SLICES if _pools_by_slices(x, pool) else None


def sum_pool(x: jax.Array, pool: Pool) -> Lowering | None:
    return pooling.SUM_OF_SLICES if _pools_by_slices(x, pool) else None


def _pools_by_slices(x: jax.Array, pool: Pool) -> bool:
    return _is_for_cpu(x) and _is_float(x) and x.size >= 2**15 and math.prod(pool.window) <= 27


def sort(x: jax.Array, order: sorting.Order) -> Lowering | None:
    return sorting.SORT if _is_float(x) and _sorts_by_ranks(x, order.axis) else None


def argsort(x: jax.Array, order: sorting.Order) -> Lowering | None:
    return sorting.ARGSORT if _sorts_by_ranks(x, order.axis) else None


def top_k(keys: jax.Array, top: sorting.Top) -> Lowering | None:
    if not _sorts_by_ranks(keys, top.axis) or keys.dtype.itemsize == 8:
        return None
    if top.k * 4 > keys.shape[top.axis]:
        return sorting.TOP_BY_SORTING
    return None if keys.dtype == jnp.float32 else sorting.TOP_AS_F32


def _sorts_by_ranks(x: jax.Array, axis: int) -> bool:
    return _is_for_cpu(x) and (_is_float(x) or x.dtype.kind in "iub") and x.size >= 2**10 and x.shape[axis] >= 4


def running_sum(x: jax.Array, axis: int) -> Lowering | None:
    if not _is_for_cpu(x) or x.size < 2**14 or x.shape[axis] < 16:
        return None
    if _is_float(x):
        return None if 1 < math.prod(x.shape[axis + 1 :]) < 8 else running.BY_PRODUCTS
    return running.BY_ROWS if x.dtype.kind in "iu" else None


def softmax(x: jax.Array, axis: int) -> Lowering | None:
    return unguarded.SOFTMAX if _is_for_cpu(x) and x.size >= 2**16 else None


def cross_entropy(x: jax.Array, index: jax.Array, smoothing: Any, axis: int) -> Lowering | None:
    return unguarded.CROSS_ENTROPY if _is_for_cpu(x) and x.size >= 2**16 and smoothing is None else None
