"""Products of vectors, matrices and tensors."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from dsl._core.sizes import describe, surely_equal
from dsl._ops.axes import resolve_axes, resolve_axis
from dsl._ops.declare import compiled, operator
from dsl._ops.halves import widen_half
from dsl._ops.math.spelling import matmul_operands
from dsl._ops.operands import broadcast_shape
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, N
from typeclasses import ShapeError


@operator
def matmul(x1: Tensor[N], x2: Tensor[N], /) -> Tensor[N]:
    """The matrix product over the last two axes: `x1 @ x2`. Leading axes broadcast, and either may be a vector.

    >>> dsl.matmul(dsl.tensor([[1, 2], [3, 4]]), dsl.tensor([1, 10])).tolist()
    [21, 43]
    """
    a, b = x1.array, x2.array
    left, right = a.shape, b.shape
    if not (left and right):
        raise ShapeError(
            f"matmul needs vectors or matrices, but got {describe(x1)} and {describe(x2)}",
            "to scale a tensor, write `*`",
            code="rank",
        )
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner:
        raise _matmul_mismatch(x1, x2, left[-1], inner)
    if len(left) > 2 and len(right) > 2:
        broadcast_shape("matmul", x1, x2, core=2)
    return Tensor(jnp.matmul(a, b))


@operator
def vecdot(x1: Tensor[N], x2: Tensor[N], /, axis: Axis = -1) -> Tensor[N]:
    """The dot product of the vectors along `axis`, with `x1` conjugated. The other axes broadcast.

    `axis` is an axis of the operand of higher rank, and the other operand lines up with its trailing axes.
    """
    from_end = _shared_axis("vecdot", x1, x2, axis)
    _require_contraction("vecdot", x1, x2, from_end, from_end)
    broadcast_shape("vecdot", x1, x2)
    return Tensor(_vecdot(x1.array, x2.array, axis=from_end))


@operator
def cross(x1: Tensor[N], x2: Tensor[N], /, axis: Axis = -1) -> Tensor[N]:
    """The cross product of the vectors of size 3 along `axis`, which is read as in `vecdot`. The others broadcast."""
    from_end = _shared_axis("cross", x1, x2, axis)
    if x1.shape[from_end] != 3 or x2.shape[from_end] != 3:
        summary = f"cross needs vectors of size 3 along axis {from_end}, but got {describe(x1)} and {describe(x2)}"
        raise ShapeError(summary, code="size")
    broadcast_shape("cross", x1, x2)
    return Tensor(_cross(x1.array, x2.array, from_end))


@operator
def outer(x1: Tensor[N], x2: Tensor[N], /) -> Tensor[N]:
    """The matrix of products of each element of one vector with each element of another."""
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(
            f"outer needs two vectors, but got {describe(x1)} and {describe(x2)}",
            "for other ranks, use `dsl.tensordot(x1, x2, axes=0)` or `dsl.einsum`",
            code="rank",
        )
    return Tensor(jnp.outer(x1.array, x2.array))


@operator
def tensordot(
    x1: Tensor[N], x2: Tensor[N], /, axes: int | tuple[Sequence[int] | Axis, Sequence[int] | Axis] = 2
) -> Tensor[N]:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or the axes that a pair lists for each."""
    if isinstance(axes, int):
        if not 0 <= axes <= min(x1.ndim, x2.ndim):
            raise ShapeError(f"tensordot cannot contract {axes} axes of {describe(x1)} and {describe(x2)}", code="axis")
        axes = (range(-axes, 0), range(axes))
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        raise TypeError(f"tensordot needs a count of axes, or a pair with the axes of each operand, but got {axes!r}")
    left, right = resolve_axes("tensordot", x1, axes[0]), resolve_axes("tensordot", x2, axes[1])
    if len(left) != len(right):
        raise ShapeError(f"tensordot cannot pair {len(left)} axes of x1 with {len(right)} of x2", code="axis")
    for axis1, axis2 in zip(left, right, strict=True):
        _require_contraction("tensordot", x1, x2, axis1, axis2)
    return Tensor(_tensordot(x1.array, x2.array, (left, right)))


_vecdot = compiled(jnp.vecdot, "axis")
_tensordot = compiled(jnp.tensordot, "axes")


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _cross(a: jax.Array, b: jax.Array, axis: int) -> jax.Array:
    left, right = jnp.broadcast_arrays(widen_half(a), widen_half(b))
    return jnp.cross(left, right, axis=axis).astype(a.dtype)


def _shared_axis(name: str, x1: Tensor, x2: Tensor, axis: Axis) -> int:
    """An axis of the operand of higher rank that the other has too, counted from the end."""
    wider = x1 if x1.ndim >= x2.ndim else x2
    from_end = resolve_axis(name, wider, axis) - wider.ndim
    if min(x1.ndim, x2.ndim) < -from_end:
        raise ShapeError(f"{name} needs axis {from_end} in both {describe(x1)} and {describe(x2)}", code="axis")
    return from_end


def _require_contraction(name: str, x1: Tensor, x2: Tensor, axis1: int, axis2: int) -> None:
    if x1.shape[axis1] != x2.shape[axis2]:
        raise ShapeError(
            f"{name} cannot contract `{x1.shape[axis1]}` with `{x2.shape[axis2]}`",
            f"x1: {describe(x1)}, x2: {describe(x2)}",
            code="contraction",
        )


def _matmul_mismatch(x1: Tensor, x2: Tensor, size1: int, size2: int) -> ShapeError:
    a, b = matmul_operands()
    notes = [f"{a}: {describe(x1)}, {b}: {describe(x2)}"]
    if x2.ndim > 1 and surely_equal(x2.shape[-1], size1):
        notes.append(f"{b} has `{size1}` last; did you mean `{a} @ {_transposed(b, x2)}`?")
    if x1.ndim > 1 and surely_equal(x1.shape[-2], size2):
        notes.append(f"{a} has `{size2}` next to last; did you mean `{_transposed(a, x1)} @ {b}`?")
    return ShapeError(f"matmul cannot contract `{size1}` with `{size2}`", *notes, code="contraction")


def _transposed(text: str, x: Tensor) -> str:
    if text.endswith((".T", ".mT")) and x.ndim == 2:
        return text.rpartition(".")[0]
    return f"{text}.T" if x.ndim == 2 else f"{text}.mT"
