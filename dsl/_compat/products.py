"""Keeps JAX 0.10 and 0.11 from miscompiling products on the CPU.

Their XLA fuses a matrix product or a convolution into the reduction that follows it. If an operand is one repeated
value, as in `(x @ ones).sum(0)`, the fused code reads beyond that value. Rounding the product to its own precision
changes no number, and is an operation that the fusion does not cross.

The rounding is added as JAX lowers a product, since that alone sees them all: the products that differentiation
derives, whose cotangents are often one repeated value, and those of `jax.numpy` code in a compiled body.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

IS_MISCOMPILED = jax.__version_info__ < (0, 12)

_SMALLEST_FUSED = 8
"""XLA does not fuse a product with fewer rows, columns and terms than this."""


@functools.cache
def guard_products() -> None:
    """Mend the CPU's lowering of products, for the whole process. Importing `dsl` does not call this; using it does."""
    if IS_MISCOMPILED:
        rules = mlir._platform_specific_lowerings["cpu"]
        for primitive in (lax.dot_general_p, lax.conv_general_dilated_p):
            mlir.register_lowering(primitive, functools.partial(_lower, primitive, rules[primitive].rule), "cpu")


def _lower(primitive: Any, rule: Callable[..., Any], context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    (product,) = rule(context, *operands, **params)
    (result,) = context.avals_out
    is_tiny = primitive is lax.dot_general_p and _is_tiny(context.avals_in, params["dimension_numbers"])
    if is_tiny or not jnp.issubdtype(result.dtype, jnp.floating) or result.dtype.itemsize == 1:
        return [product]
    widths = jnp.finfo(result.dtype)
    return [stablehlo.reduce_precision(product, widths.nexp, widths.nmant)]


def _is_tiny(operands: Sequence[Any], dimension_numbers: Any) -> bool:
    for operand, summed, batched in zip(operands, *dimension_numbers, strict=True):
        kept = [axis for axis in range(operand.ndim) if axis not in (*summed, *batched)]
        for axes in (summed, kept):
            size = math.prod(operand.shape[axis] for axis in axes)
            if not isinstance(size, int) or size >= _SMALLEST_FUSED:  # an export's sizes are symbolic
                return False
    return True
