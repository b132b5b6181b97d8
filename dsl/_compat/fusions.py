"""Keeps XLA's CPU compiler from changing results when it fuses operations into a reduction.

XLA hands a large reduction, with the operations around it, to the YNNPACK library, whose arithmetic differs:

- A product with one repeated value, as in `(x @ ones).sum(0)`, reads beyond that value.
- A maximum or a minimum drops NaN.
- Integers of 8 bits saturate where they should wrap round.
- A conversion to 8 bits rounds where it should truncate. This one remains in JAX 0.12.

A maximum or a minimum across devices drops NaN too, at any size and in every version.

Each guard is added as JAX lowers an operation, since that alone sees them all: those that differentiation derives,
and those of `jax.numpy` code in a compiled body. Jaxprs, and so proofs and gradients, stay as they are.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

Rule = Callable[..., Sequence[Any]]

IS_BEFORE_0_12 = jax.__version_info__ < (0, 12)

_FEWEST_TERMS = 8
"""XLA does not fuse a product with fewer rows, columns and terms than this."""
_FEWEST_ELEMENTS = 4096
"""Nor any other operation on fewer elements than this."""


@functools.cache
def guard_fusions() -> None:
    """Mend the lowering for the CPU, in the whole process. Importing `dsl` does not call this; using it does."""
    _guard([lax.convert_element_type_p], _convert_to_byte)
    may_drop_nan = _is_large_or_spread if IS_BEFORE_0_12 else _is_spread
    _guard([lax.reduce_max_p, lax.reduce_min_p], functools.partial(_extreme_of_many, lax.reduce_sum_p), may_drop_nan)
    _guard([lax.pmax_p, lax.pmin_p], functools.partial(_extreme_of_many, lax.psum_p), _is_spread)
    for primitive, winner in ((lax.scatter_max_p, stablehlo.abs), (lax.scatter_min_p, stablehlo.negate)):
        _guard([primitive], functools.partial(_extreme_of_scattered, winner), _is_spread)
    if not IS_BEFORE_0_12:
        return
    _guard([lax.max_p, lax.min_p], _extreme_of_pair)
    _guard([lax.reduce_window_max_p, lax.reduce_window_min_p], _extreme_of_window)
    arithmetic = [lax.add_p, lax.sub_p, lax.mul_p, lax.div_p, lax.neg_p, lax.abs_p, lax.square_p, lax.integer_pow_p]
    _guard(arithmetic, _byte_arithmetic)
    for primitive in (lax.dot_general_p, lax.conv_general_dilated_p):
        rule = mlir._platform_specific_lowerings["cpu"][primitive].rule
        mlir.register_lowering(primitive, functools.partial(_product, primitive, rule), "cpu")
    # A rule that JAX caches does not see where its operand comes from.
    mlir.register_lowering(lax.transpose_p, functools.partial(_transposed, _rule_of(lax.transpose_p)), cacheable=False)


def _is_large(context: Any) -> bool:
    return any(_may_reach(math.prod(t.shape), _FEWEST_ELEMENTS) for t in (*context.avals_in, *context.avals_out))


def _is_spread(context: Any) -> bool:
    """Whether the program runs on several devices. Which axes XLA will split is not known yet."""
    devices = context.module_context.axis_context
    return bool((devices.mesh.size if hasattr(devices, "mesh") else getattr(devices, "num_devices", 1)) > 1)


def _is_large_or_spread(context: Any) -> bool:
    return _is_large(context) or _is_spread(context)


def _guard(primitives: Iterable[Any], guarded: Rule, is_needed: Callable[[Any], bool] = _is_large) -> None:
    """Wrap the rule that all platforms share. With one for the CPU alone, an export would branch at each operation."""

    def lower(rule: Rule, context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
        is_cpu = "cpu" in (context.platforms or context.module_context.platforms)
        if is_cpu and is_needed(context):
            return guarded(rule, context, *operands, **params)
        return rule(context, *operands, **params)

    for primitive in primitives:
        mlir.register_lowering(primitive, functools.partial(lower, _rule_of(primitive)))


def _product(primitive: Any, rule: Rule, context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    (product,) = rule(context, *operands, **params)
    dtype = context.avals_out[0].dtype
    is_tiny = primitive is lax.dot_general_p and _is_tiny(context.avals_in, params["dimension_numbers"])
    return [_fence(product, dtype) if _is_float(dtype) and not is_tiny else product]


def _transposed(rule: Rule, context: Any, operand: Any, **params: Any) -> Sequence[Any]:
    """Move a product's fence past its transposition. XLA then folds the two, as in the gradient of each weight."""
    fence = operand.owner
    if not (_comes_from(operand, "reduce_precision") and _comes_from(fence.operands[0], "dot_general")):
        return rule(context, operand, **params)
    (transposed,) = rule(context, fence.operands[0], **params)
    return [
        stablehlo.reduce_precision(transposed, fence.attributes["exponent_bits"], fence.attributes["mantissa_bits"])
    ]


def _comes_from(value: Any, operation: str) -> bool:
    return getattr(value.owner, "name", None) == f"stablehlo.{operation}"  # an argument belongs to a block


def _is_tiny(operands: Sequence[Any], dimension_numbers: Any) -> bool:
    for operand, summed, batched in zip(operands, *dimension_numbers, strict=True):
        kept = [axis for axis in range(operand.ndim) if axis not in (*summed, *batched)]
        if any(_may_reach(math.prod(operand.shape[axis] for axis in axes), _FEWEST_TERMS) for axes in (summed, kept)):
            return False
    return True


def _extreme_of_pair(rule: Rule, context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    dtype = context.avals_out[0].dtype
    if not _is_float(dtype):
        return rule(context, *operands, **params)
    (extreme,) = rule(context, *(_fence(operand, dtype) for operand in operands), **params)
    return [_fence(extreme, dtype)]


def _extreme_of_many(summing: Any, rule: Rule, context: Any, operand: Any, **params: Any) -> Sequence[Any]:
    """A sum of magnitudes is NaN just if an element is. A reducer of our own could not be split over devices."""
    (extreme,) = rule(context, operand, **params)
    if not _is_float(context.avals_out[0].dtype):
        return [extreme]
    (total,) = _rule_of(summing)(context, stablehlo.abs(operand), **params)
    return [stablehlo.select(_is_nan(total), total, extreme)]


def _extreme_of_scattered(winner: Any, rule: Rule, context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    """Scatter a mark for each NaN too. `winner` gives it the sign with which it beats 0."""
    (extreme,), type_ = rule(context, *operands, **params), context.avals_out[0]
    if not _is_float(type_.dtype):
        return [extreme]
    target, indices, updates = operands
    target, updates = (winner(_convert(_is_nan(value), type_.dtype)) for value in (target, updates))
    (marks,) = rule(context, target, indices, updates, **params)
    restore = mlir.lower_fun(lambda marks, x: jnp.where(marks == 0, x, np.nan), multiple_results=False)
    return list(restore(context.replace(avals_in=[type_, type_]), marks, extreme))


def _extreme_of_window(rule: Rule, context: Any, operand: Any, **params: Any) -> Sequence[Any]:
    for sizes in zip(params["window_dimensions"], params["window_strides"], context.avals_out[0].shape, strict=True):
        width, stride, count = sizes
        if all(isinstance(size, int) for size in sizes) and width > stride and count > 1:
            return rule(context, operand, **params)  # the library takes no windows that overlap
    return _extreme_of_many(lax.reduce_window_sum_p, rule, context, operand, **params)


def _byte_arithmetic(rule: Rule, context: Any, *operands: Any, **params: Any) -> Sequence[Any]:
    """The library has no arithmetic on i32, so XLA keeps it."""
    if not all(_is_byte(type_.dtype) for type_ in (*context.avals_in, *context.avals_out)):
        return rule(context, *operands, **params)
    wide = context.replace(avals_in=_in_32_bits(context.avals_in), avals_out=_in_32_bits(context.avals_out))
    (result,) = rule(wide, *(_convert(operand, np.int32) for operand in operands), **params)
    return [_convert(_low_byte(context, result, wide.avals_out[0]), context.avals_out[0].dtype)]


def _convert_to_byte(rule: Rule, context: Any, operand: Any, **params: Any) -> Sequence[Any]:
    source, target = context.avals_in[0].dtype, context.avals_out[0].dtype
    if _is_byte(target) and _is_byte(source):
        operand = stablehlo.bitcast_convert(_retyped(operand, target), operand)
        context = context.replace(avals_in=[context.avals_in[0].update(dtype=target)])
    elif _is_byte(target) and _is_float(source):
        low, high = (mlir.ir_constant(np.int32(limit)) for limit in (np.iinfo(target).min, np.iinfo(target).max))
        operand = stablehlo.clamp(low, _convert(operand, np.int32), high)
        context = context.replace(avals_in=_in_32_bits(context.avals_in))
    elif _is_byte(target) and IS_BEFORE_0_12 and source.kind in "iu":
        operand = _low_byte(context, operand, context.avals_in[0])
    return rule(context, operand, **params)


def _low_byte(context: Any, value: Any, type_: Any) -> Any:
    """Before a conversion to 8 bits. Without it, XLA would move the arithmetic that made `value` to 8 bits."""
    masking = context.replace(avals_in=[type_], avals_out=[type_])
    return mlir.lower_fun(lambda x: x & 255, multiple_results=False)(masking, value)[0]


def _fence(value: Any, dtype: Any) -> Any:
    """Rounding a float to its own precision changes no number, and the library's fusion does not cross it."""
    widths = jnp.finfo(dtype)
    return stablehlo.reduce_precision(value, widths.nexp, widths.nmant)


def _is_nan(value: Any) -> Any:
    return stablehlo.compare(value, value, stablehlo.ComparisonDirectionAttr.get("NE"))


def _rule_of(primitive: Any) -> Rule:
    return mlir._lowerings[primitive].rule


def _may_reach(size: Any, least: int) -> bool:
    return not isinstance(size, int) or size >= least  # an export's sizes are symbolic


def _is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize > 1)


def _is_byte(dtype: Any) -> bool:
    return dtype in (np.dtype(np.int8), np.dtype(np.uint8))


def _in_32_bits(types: Iterable[Any]) -> list[Any]:
    return [type_.update(dtype=np.dtype(np.int32)) for type_ in types]


def _convert(value: Any, dtype: Any) -> Any:
    return stablehlo.convert(_retyped(value, dtype), value)


def _retyped(value: Any, dtype: Any) -> Any:
    return ir.RankedTensorType.get(ir.RankedTensorType(value.type).shape, mlir.dtype_to_ir_type(np.dtype(dtype)))
