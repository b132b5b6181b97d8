"""Reading a tensor's values into Python, which is possible only while it is not being traced."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._compat.callers import is_array_demanded, is_called_by_jax
from dsl._core.alarms import settle
from dsl._core.mistakes import LIFT
from dsl._core.precision import WIDE
from dsl._core.sizes import describe
from dsl._ops.declare import mixed_dtypes
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, ShapeError
from typeclasses._elements import dtype_name


class NeedsValues(jax.errors.ConcretizationTypeError):
    """Code asked for values that are not known yet. It is no `TensorTypeError`: the same code runs eagerly."""

    def __init__(self, message: str) -> None:
        TypeError.__init__(self, message)


class ReadByJax(NeedsValues):
    """A JAX function took a tensor for a NumPy array."""


class SizedByValues(NeedsValues):
    """An operator whose result has a size that depends on the values is being traced."""


def values(name: str, x: Any, repair: str = "return the tensor, and read it outside the traced function") -> Any:
    """The NumPy array of a tensor or of a raw array."""
    array = x.array if isinstance(x, Tensor) else x
    if isinstance(array, jax.core.Tracer):
        known = array.to_concrete_value()  # `grad` alone knows the values
        if known is None:
            raise NeedsValues(f"{name} needs the values of {describe(x)}, which is being traced\n  = {repair}")
        array = known
    settle(array)
    return np.asarray(array)


def to_numpy(x: Tensor, dtype: Any, copy: bool | None) -> np.ndarray[Any, Any]:
    if isinstance(x.array, jax.core.Tracer):  # even under `grad`, where NumPy would lose the gradient
        if is_called_by_jax():  # the function may be compiled inside, so the user need not be tracing
            raise ReadByJax(f"a JAX function got the Tensor {describe(x)}\n  = {LIFT}")
        raise NeedsValues(f"NumPy cannot read {describe(x)}, which is being traced\n  = use the operators of `dsl`")
    view = values("NumPy", x).view()
    view.flags.writeable = False  # a string tensor's own storage is a NumPy array
    return np.array(view, dtype, copy=copy)


def refuse_jax(x: Tensor) -> None:
    """JAX looks for `__jax_array__` just before it refuses a tensor, in words that name no repair."""
    if is_array_demanded():
        raise DTypeError(f"a JAX function got the Tensor {describe(x)}", LIFT, code="argument-type")


def call_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a NumPy function on the arrays of tensors; left alone, `np.sum` would call the method of that name."""

    def unwrap(value: Any) -> Any:
        if isinstance(value, Tensor):
            return to_numpy(value, None, None)
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(unwrap, value))
        return value

    kernel = getattr(function, "__wrapped__", function)  # without dispatch, which other containers would repeat
    return kernel(*unwrap(args), **{name: unwrap(value) for name, value in kwargs.items()})


def item(name: str, x: Tensor) -> Any:
    if x.size != 1:
        raise ShapeError(f"{name} needs one element, but got {describe(x)}", "reduce or index it first", code="scalar")
    return values(name, x).item()


def number(kind: Callable[[Any], Any], x: Tensor) -> Any:
    """`float(x)`, `int(x)` or `complex(x)`."""
    name = f"{kind.__name__}()"
    if x.dtype.kind == "O" or (x.dtype.kind == "c" and kind is not complex):
        repair = "parse `x.item()`" if x.dtype.kind == "O" else "take `dsl.real(x)` or `abs(x)` first"
        raise DTypeError(f"{name} cannot convert {describe(x)}", repair, code="dtype-set")
    if isinstance(x.array, jax.core.Tracer) and kind is not int:  # as in `math.exp(x)`, which would lose the gradient
        raise NeedsValues(f"{name} cannot read {describe(x)}, which is being traced\n  = use the operators of `dsl`")
    return kind(item(name, x))


def as_index(x: Tensor) -> int:
    if x.ndim or not jnp.issubdtype(x.dtype, jnp.integer):
        raise DTypeError(f"only an integer tensor with no axes can stand for an int, but got {describe(x)}")
    return int(item("an int argument", x))


def truth(x: Tensor) -> bool:
    if x.dtype != np.bool_:
        raise DTypeError(
            f"{describe(x)} has no truth value: only a one-element bool tensor has one",
            "compare it, as in `x != 0`, or write `x is not None`",
            code="truth",
        )
    if x.size != 1:
        raise ShapeError(
            f"{describe(x)} has no truth value: only a one-element bool tensor has one",
            "reduce it with `.all()` or `.any()`, or compare whole tensors with `.equals`",
            code="truth",
        )
    return bool(
        values("a Python condition", x, "choose between values with `dsl.where`, or branch with `dsl.cond`").item()
    )


def tolist(x: Tensor, rank: int | None) -> Any:
    if rank is not None and rank != x.ndim:
        raise ShapeError(f"tolist expects rank {rank}, but {describe(x)} has rank {x.ndim}", code="rank")
    return values("tolist", x).tolist()


def equals(x: Tensor, other: Tensor, tolerance: float) -> bool:
    if not isinstance(other, Tensor):
        raise DTypeError(
            f"equals needs a tensor, but got {describe(other)}", "wrap it in `dsl.tensor(...)`", code="not-a-tensor"
        )
    if not tolerance >= 0:
        raise ValueError(f"equals needs a tolerance of 0 or more, but got {tolerance}")
    if x.shape != other.shape:
        return False
    if x.dtype != other.dtype:
        raise mixed_dtypes("equals", "x", x, "other", other)
    a, b = (values("equals", side, "use `==` and `dsl.all`").reshape(-1) for side in (x, other))
    differ = a != b  # equal infinities are equal, though their difference is NaN
    if x.dtype.kind == "O" or not differ.any():
        return not differ.any()
    a, b = a[differ], b[differ]
    if jnp.issubdtype(x.dtype, jnp.inexact):
        with np.errstate(all="ignore"):
            return bool(np.abs(a.astype(np.complex128 if x.dtype.kind == "c" else np.float64) - b).max() <= tolerance)
    # The larger less the smaller, modulo 2**64, is exact for every integer type.
    gaps = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    return tolerance == math.inf or int(gaps.max()) <= int(tolerance)


def fingerprint(x: Tensor) -> str:
    digest = hashlib.sha256(f"{dtype_name(x.dtype)}{list(x.shape)}".encode())
    array = values("fingerprint", x)
    if array.dtype.kind == "O":
        for text in array.flat:
            data = text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")
            digest.update(b"%s%d:%s" % (b"b" if isinstance(text, bytes) else b"s", len(data), data))
    else:
        if array.dtype.itemsize == 1 and jnp.issubdtype(array.dtype, jnp.integer):
            array = array.astype(np.int8)  # the spare bits of a 2- or 4-bit integer are arbitrary
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def reduce(x: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """How to pickle or copy a tensor. JAX's own way narrows 64 bits."""
    if isinstance(x.array, jax.Array) and not isinstance(x.array, jax.core.Tracer) and x.dtype in WIDE:
        return restore_wide, (np.asarray(x.array),)
    return Tensor, (x.array,)


def restore_wide(array: np.ndarray[Any, Any]) -> Tensor:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return Tensor(jax.device_put(array))


def dlpack_source(x: Tensor) -> Any:
    if x.dtype.kind == "O" or isinstance(x.array, jax.core.Tracer):
        raise BufferError(f"DLPack cannot share {describe(x)}: it takes numbers that are not being traced")
    return x.array
