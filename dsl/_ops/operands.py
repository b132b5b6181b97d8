"""The operands of elementwise operators: scalars take the tensor's dtype, and shapes broadcast strictly."""

import cmath
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dsl._compat.symbolic import active_path
from dsl._core.sizes import describe, is_symbolic, show_shape, surely_equal
from dsl._ops.declare import is_traced_scalar
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, ShapeError, bool_, c64, f32, i32
from typeclasses._elements import dtype_name

_KINDS = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
_DEFAULTS = (bool_, i32, f32, c64)
_PYTHON_KINDS = {bool: 0, int: 1, float: 2, complex: 3}


def operands(name: str, x1: Any, x2: Any) -> tuple[Any, ...]:
    """`operand_list` for two operands, with no loops in the common cases."""
    if type(x1) is not Tensor:
        if type(x2) is Tensor:
            return scalar(name, x1, x2.array.dtype), x2.array
    elif type(x2) is not Tensor:
        return x1.array, scalar(name, x2, x1.array.dtype)
    else:
        a, b = x1.array, x2.array
        # JAX makes one object of each type, so this tells equal shapes without reading them.
        if getattr(a, "aval", 1) is getattr(b, "aval", 2) or _ends_with(a.shape, b.shape):
            return a, b
    return operand_list(name, x1, x2)


def operand_list(name: str, *values: Any) -> tuple[Any, ...]:
    """The arrays of tensors and scalars that share a dtype, once their shapes are known to broadcast."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if not tensors:
        raise DTypeError(f"{name} needs at least one tensor", "wrap a scalar in `dsl.tensor(...)`", code="not-a-tensor")
    if len(tensors) > 1:
        broadcast_shape(name, *tensors)
    dtype = tensors[0].dtype
    return tuple([value.array if isinstance(value, Tensor) else scalar(name, value, dtype) for value in values])


def scalar(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    """A scalar as an array of `dtype` with no axes. It may round, but not overflow or lose its kind."""
    if type(value) in (int, float):
        return _remembered_scalar(name, value, dtype, value or repr(value))
    return _scalar(name, value, dtype)


@functools.lru_cache(maxsize=1024, typed=True)
def _remembered_scalar(name: str, value: float, dtype: np.dtype[Any], sign_of_zero: object) -> Any:
    return _scalar(name, value, dtype)


def _scalar(name: str, value: Any, dtype: np.dtype[Any]) -> Any:
    is_unknown = is_symbolic(value) or is_traced_scalar(value)
    kind = _scalar_kind(value)
    if kind is None:
        raise DTypeError(
            f"{name} needs a tensor or a scalar, but got {describe(value)}",
            "wrap it in `dsl.tensor(...)`",
            code="not-a-tensor",
        )
    target = _kind(dtype)
    if target is None or kind > target:
        wider = _DEFAULTS[kind].__name__
        raise DTypeError(
            f"{name} cannot use {'a scalar' if is_unknown else repr(value)} as {dtype_name(dtype)}",
            f"a scalar takes the tensor's dtype: convert the tensor with `.astype(dsl.{wider})`",
            code="scalar-dtype",
        )
    return jnp.asarray(value).astype(dtype) if is_unknown else _fit(name, value, dtype, target)


def default_dtype(*scalars: Any) -> np.dtype[Any]:
    """The dtype of scalars that have no tensor to follow: bool, i32, f32 or c64, by the highest kind among them."""
    return _DEFAULTS[max(_scalar_kind(value) or 0 for value in scalars)].dtype


def _fit(name: str, value: Any, dtype: np.dtype[Any], kind: int) -> np.ndarray[Any, Any]:
    if kind == 1:
        limits = jnp.iinfo(dtype)
        if limits.min <= int(value) <= limits.max:
            return np.array(int(value), dtype)
        repair = f"{dtype_name(dtype)} holds {limits.min} to {limits.max}: convert the tensor to a wider dtype"
    else:
        try:
            number = (bool, int, float, complex)[kind](value)
            with np.errstate(over="ignore"):
                fitted = np.array(number, dtype)
            if cmath.isfinite(fitted.item()) or not cmath.isfinite(number):
                return fitted
        except OverflowError:
            pass
        infinity = "-math.inf" if value.real < 0 else "math.inf"
        repair = f"write `{infinity}` if you mean {infinity.replace('math.', '')}, or convert to a wider dtype"
    raise DTypeError(
        f"{name} cannot use {value!r} as {dtype_name(dtype)}: it overflows", repair, code="scalar-overflow"
    )


_kinds: dict[Any, int | None] = {}


def _kind(dtype: Any) -> int | None:
    if dtype not in _kinds:
        _kinds[dtype] = next((i for i, kind in enumerate(_KINDS) if jnp.issubdtype(dtype, kind)), None)
    return _kinds[dtype]


def _scalar_kind(value: Any) -> int | None:
    if is_symbolic(value):
        return 1
    if isinstance(value, np.generic) or is_traced_scalar(value):
        return _kind(value.dtype)
    return next((kind for base, kind in _PYTHON_KINDS.items() if isinstance(value, base)), None)


def broadcast_shape(name: str, *tensors: Any, core: int = 0) -> tuple[int, ...]:
    """The shape that tensors broadcast to, leaving out the last `core` axes of each.

    Those of the highest rank stretch each other's axes of size 1. The others must fit into the trailing axes.
    """
    if not core:
        first = tensors[0].array.shape
        for tensor in tensors[1:]:
            if not _ends_with(first, tensor.array.shape):
                break
        else:
            return first  # type: ignore[no-any-return]
    ordered = sorted(tensors, key=lambda tensor: -len(tensor.shape))
    widest = ordered[0]
    shape = list(widest.shape[: max(widest.ndim - core, 0)])
    for tensor in ordered[1:]:
        sizes = tensor.shape[: max(tensor.ndim - core, 0)]
        for axis, size in enumerate(sizes, len(shape) - len(sizes)):
            have = shape[axis]
            if surely_equal(size, have) or surely_equal(size, 1):
                continue
            may_stretch = len(sizes) == len(shape)
            if may_stretch and surely_equal(have, 1):
                shape[axis] = size
            elif size != have and size != 1:
                if not (may_stretch and have == 1):
                    raise _cannot_broadcast(name, tensors, tensor, shape, axis, size)
                shape[axis] = size
    return tuple(shape)


def _ends_with(shape: tuple[int, ...], end: tuple[int, ...]) -> bool:
    """A shortcut that a proof does not take, since it would count the comparison as a branch."""
    return active_path() is None and (shape == end or shape[-len(end) :] == end)


def _cannot_broadcast(
    name: str, tensors: Sequence[Any], tensor: Any, shape: list[int], axis: int, size: int
) -> ShapeError:
    types = " with ".join(map(describe, tensors))
    missing = max(other.ndim for other in tensors) - tensor.ndim
    if missing and surely_equal(shape[axis], 1):
        expanded = show_shape([*shape[:axis], size, *shape[axis + 1 :]])
        return ShapeError(
            f"{name} cannot broadcast {types}: the result would be {expanded}",
            "to pair the elements, drop the axis of size 1, as with `[..., 0]`; for all pairs, add one with `[None]`",
            code="broadcast",
        )
    notes = []
    if missing and all(map(surely_equal, tensor.shape, shape)):
        index = ", ".join([":"] * tensor.ndim + ["None"] * missing)
        notes.append(f"{show_shape(tensor.shape)} matches the leading axes; did you mean `[{index}]`?")
    elif tensor.ndim == len(shape) == 2 and all(map(surely_equal, tensor.shape[::-1], shape)):
        notes.append("one is the other's transpose; did you mean `.T`?")
    return ShapeError(f"{name} cannot broadcast {types}: `{shape[axis]}` is not `{size}`", *notes, code="broadcast")
