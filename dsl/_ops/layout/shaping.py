"""Operators that give the same elements another shape, axis order or dtype."""

from collections.abc import Sequence
from typing import Any

from jax import lax

from dsl._core.frames import boundary
from dsl._core.sizes import describe, show_shape, surely_equal
from dsl._ops.axes import countable, position, resolve_axes
from dsl._ops.declare import operator
from dsl._ops.layout.arguments import count, read_ints, read_sizes, require_fits
from dsl._ops.layout.permutation import read_order
from dsl._ops.strings import reads_strings
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, E, NumpyDType
from typeclasses import DTypeError, ShapeError
from typeclasses._elements import dtype_name, element_of


@operator
def reshape(x: Tensor[E], /, shape: int | Sequence[int]) -> Tensor[E]:
    """Lay the elements out in a new shape, in row-major order. One size may be -1, for whatever remains.

    >>> dsl.reshape(dsl.tensor([1, 2, 3, 4, 5, 6]), (2, -1)).tolist()
    [[1, 2, 3], [4, 5, 6]]
    """
    sizes = read_ints("reshape", "a size", shape)

    def fault(cause: str) -> ShapeError:
        return ShapeError(f"reshape cannot turn {describe(x)} into {show_shape(sizes)}", cause, code="reshape")

    total, known, unknown = count(x.shape), 1, None
    for axis, size in enumerate(sizes):
        if size >= 0:
            known *= size
        elif size == -1 and unknown is None:
            unknown = axis
        else:
            raise fault("sizes must be 0 or more, except for one -1")
    if unknown is None:
        if total != known:
            raise fault(f"it has `{total}` elements, and the new shape has `{known}`")
        return Tensor(lax.reshape(x.array, sizes))
    if known == 0:
        raise fault("beside a size of 0, the -1 could be any size: write it out")
    if total % known != 0:
        raise fault(f"its `{total}` elements are not a multiple of `{known}`")
    return Tensor(lax.reshape(x.array, (*sizes[:unknown], total // known, *sizes[unknown + 1 :])))


@operator
def permute_dims(x: Tensor[E], /, axes: Sequence[int]) -> Tensor[E]:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of `x`. The method is `transpose`."""
    order = read_ints("permute_dims", "an axis", axes)
    if len(order) != x.ndim:
        raise ShapeError(
            f"permute_dims needs an order of all {x.ndim} axes of {describe(x)}, but got {list(order)}",
            "to move only some axes, use `dsl.moveaxis` or `.mT`",
            code="axis",
        )
    return Tensor(lax.transpose(x.array, read_order("permute_dims", order)))


@operator
def matrix_transpose(x: Tensor[E], /) -> Tensor[E]:
    """Swap the last two axes: `x.mT`."""
    rank = x.ndim
    if rank < 2:
        raise ShapeError(f"matrix_transpose needs at least two axes, but x is {describe(x)}", code="rank")
    return Tensor(lax.transpose(x.array, (*range(rank - 2), rank - 1, rank - 2)))


@operator
def moveaxis(x: Tensor[E], source: Axis | Sequence[int], destination: int | Sequence[int], /) -> Tensor[E]:
    """Move axes to new positions. The others keep their order."""
    moved, targets = resolve_axes("moveaxis", x, source), resolve_axes("moveaxis", x, destination)
    if len(moved) != len(targets):
        raise ShapeError(f"moveaxis got {len(moved)} axes to move, but {len(targets)} destinations", code="axis")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for target, axis in sorted(zip(targets, moved, strict=True)):
        order.insert(target, axis)
    return Tensor(lax.transpose(x.array, order))


@operator
def expand_dims(x: Tensor[E], /, axis: int | Sequence[int] = 0) -> Tensor[E]:
    """Add axes of size 1, at the given positions of the result."""
    given = read_ints("expand_dims", "an axis", axis)
    added = {position("expand_dims", x, one, len(given)) for one in given}
    if len(added) < len(given):
        raise ShapeError(f"expand_dims got the same axis twice in {axis}", code="axis")
    return Tensor(lax.expand_dims(x.array, sorted(added)))


@operator
def squeeze(x: Tensor[E], /, axis: Axis | Sequence[int]) -> Tensor[E]:
    """Drop the given axes, which must have size 1. The method `squash` drops all such axes."""
    axes = resolve_axes("squeeze", x, axis)
    for one in axes:
        if x.shape[one] != 1:
            raise ShapeError(
                f"squeeze drops axes of size 1, but axis {one} of {describe(x)} is `{x.shape[one]}`", code="squeeze"
            )
    return Tensor(lax.squeeze(x.array, axes))


@operator
def broadcast_to(x: Tensor[E], /, shape: int | Sequence[int]) -> Tensor[E]:
    """Add leading axes, and stretch axes of size 1, to reach `shape`."""
    sizes = countable("broadcast_to", read_sizes("broadcast_to", "a size", shape))
    require_fits("broadcast_to", "x", x, sizes)
    return Tensor(lax.broadcast_in_dim(x.array, sizes, tuple(range(len(sizes) - x.ndim, len(sizes)))))


@boundary
def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that all of `shapes` broadcast to by NumPy's rule, under which any axis of size 1 stretches."""
    return _common_shape("broadcast_shapes", [read_sizes("broadcast_shapes", "a size", shape) for shape in shapes])


@operator
@reads_strings
def broadcast_arrays(*xs: Tensor[Any]) -> tuple[Tensor[Any], ...]:
    """Each tensor at the shape that `broadcast_shapes` gives. The dtypes may differ.

    >>> [x.shape for x in dsl.broadcast_arrays(dsl.ones(3), dsl.ones((2, 1)))]
    [(2, 3), (2, 3)]
    """
    shape = _common_shape("broadcast_arrays", [x.shape for x in xs])
    return tuple(broadcast_to(x, shape) for x in xs)


def _common_shape(name: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    common = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            have = common[axis]
            if surely_equal(have, 1):
                common[axis] = size
            elif not surely_equal(size, 1) and size != have and size != 1:
                if have != 1:
                    summary = (
                        f"{name} cannot broadcast {' with '.join(map(show_shape, shapes))}: `{have}` is not `{size}`"
                    )
                    raise ShapeError(summary, code="broadcast")
                common[axis] = size
    return tuple(common)


@operator
@reads_strings
def astype(x: Tensor[Any], dtype: type[E] | NumpyDType, /) -> Tensor[E]:
    """Convert the elements. Floats round, and integers wrap round. A float is truncated to an integer, and clamped.

    >>> dsl.astype(dsl.tensor([1.9, -1.9]), dsl.i32).tolist()
    [1, -1]
    """
    target = element_of(dtype).dtype
    if target == x.dtype:
        return x
    if "O" in (x.dtype.kind, target.kind):
        repair = "convert each element in Python, with `.map` on strings or `.tolist()` on numbers"
    elif x.dtype.kind == "c" and target.kind not in "cb":
        repair = "it would lose the imaginary part: take `dsl.real(x)` or `abs(x)` first"
    else:
        return Tensor(x.array != 0 if target.kind == "b" and x.dtype.kind == "c" else x.array.astype(target))
    raise DTypeError(f"astype cannot convert {describe(x)} to {dtype_name(target)}", repair, code="dtype-set")


def require_nonempty(x: Tensor[E]) -> Tensor[E]:
    for axis, size in enumerate(x.shape):
        if size == 0:
            raise ShapeError(f"require_nonempty got {describe(x)}, whose axis {axis} is empty", code="empty")
    return x
