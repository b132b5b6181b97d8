"""Joining tensors along an axis, and cutting them apart."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from dsl._core.precision import is_traced
from dsl._core.sizes import describe, is_size
from dsl._ops.axes import position, resolve_axis
from dsl._ops.concatenation import MOST_PIECES, concatenate
from dsl._ops.declare import operator
from dsl._ops.layout.arguments import read_int, read_ints, read_sizes
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, E
from typeclasses import DTypeError, ShapeError, i32, i64


@operator
def concat(tensors: Sequence[Tensor[E]], /, axis: Axis | None = 0) -> Tensor[E]:
    """Join tensors along an axis that they have. Their other axes must agree. With `axis=None`, each is flattened.

    >>> dsl.concat([dsl.tensor([1, 2]), dsl.tensor([3])]).tolist()
    [1, 2, 3]
    """
    if axis is None:
        _first("concat", tensors)
        return _concat("concat", [Tensor(lax.reshape(x.array, (x.size,))) for x in tensors], 0)
    return _concat("concat", tensors, axis)


@operator
def stack(tensors: Sequence[Tensor[E]], /, axis: int = 0) -> Tensor[E]:
    """Join tensors of one shape along a new axis."""
    return _stack("stack", tensors, axis)


@operator
def concat_from_sequence(tensors: Sequence[Tensor[E]], /, axis: Axis = 0, new_axis: bool = False) -> Tensor[E]:
    """ONNX's ConcatFromSequence: `concat`, or `stack` if `new_axis` is set."""
    return (_stack if new_axis else _concat)("concat_from_sequence", tensors, axis)


@operator
def unstack(x: Tensor[E], /, axis: Axis = 0) -> tuple[Tensor[E], ...]:
    """The slices along an axis, each without that axis."""
    along = resolve_axis("unstack", x, axis)
    return tuple(map(Tensor, _unstack(x.array, along)))


@operator
def split(x: Tensor[E], /, sections: int | Sequence[int], axis: Axis = 0) -> list[Tensor[E]]:
    """Cut an axis into `sections` equal parts or, as in NumPy, before each of a list of positions.

    >>> [part.tolist() for part in dsl.split(dsl.tensor([1, 2, 3, 4]), [1, 3])]
    [[1], [2, 3], [4]]
    """
    along = resolve_axis("split", x, axis)
    size = x.shape[along]
    if _is_one_int(sections):
        parts = read_int("split", "sections", sections)
        if parts < 1 or size % parts != 0:
            raise ShapeError(
                f"split cannot cut `{size}`, axis {along} of {describe(x)}, into {parts} equal parts",
                "for a shorter last part, use `dsl.split_to_sequence`",
                code="split",
            )
        return _pieces(x, [size // parts for _ in range(parts)], along)
    given = read_ints("split", "a position", sections)
    cuts = [0, *(cut + size if cut < 0 else cut for cut in given), size]
    if any(start > stop for start, stop in itertools.pairwise(cuts)):
        raise ShapeError(
            f"split needs increasing positions within `{size}`, axis {along} of {describe(x)}, but got {list(given)}",
            "to give the parts' lengths, use `dsl.split_to_sequence`",
            code="split",
        )
    return _pieces(x, [stop - start for start, stop in itertools.pairwise(cuts)], along)


@operator
def split_to_sequence(
    x: Tensor[E], split: Tensor[i32 | i64] | int | Sequence[int] | None = None, axis: Axis = 0, keepdims: bool = True
) -> list[Tensor[E]]:
    """ONNX's SplitToSequence: cut an axis into chunks.

    With no `split`, chunks have size 1, and `keepdims=False` drops the axis. A scalar gives chunks of that size
    and a shorter last one. A list or a vector gives the lengths, which may be 0 and must sum to the axis.

    >>> [chunk.tolist() for chunk in dsl.split_to_sequence(dsl.tensor([1, 2, 3, 4, 5, 6, 7]), 3)]
    [[1, 2, 3], [4, 5, 6], [7]]
    """
    name = "split_to_sequence"
    along = resolve_axis(name, x, axis)
    size = x.shape[along]
    if split is None and not keepdims:
        return list(map(Tensor, _unstack(x.array, along)))
    if getattr(split, "ndim", 0) > 1:
        raise ShapeError(f"{name} needs a scalar or a vector for split, but got {describe(split)}", code="rank")
    if split is None or _is_one_int(split):
        chunk = 1 if split is None else read_int(name, "split", split)
        if chunk < 1:
            raise ShapeError(f"{name} needs chunks of size 1 or more, but split is `{chunk}`", code="split")
        lengths = [chunk for _ in range(size // chunk)] + ([size % chunk] if size % chunk != 0 else [])
    else:
        lengths = list(read_sizes(name, "a length", split))
        if sum(lengths) != size:
            raise ShapeError(
                f"{name} got lengths that sum to `{sum(lengths)}`, but axis {along} of {describe(x)} is `{size}`",
                code="split",
            )
    return _pieces(x, lengths, along)


def _is_one_int(value: Any) -> bool:
    return is_size(value) or not (isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0)


def _pieces(x: Tensor[E], lengths: Sequence[int], axis: int) -> list[Tensor[E]]:
    if len(lengths) <= MOST_PIECES or is_traced(x):
        return list(map(Tensor, lax.split(x.array, lengths, axis))) if lengths else []
    pieces, start = [], 0
    for first in range(0, len(lengths), MOST_PIECES):
        group = lengths[first : first + MOST_PIECES]
        block = lax.dynamic_slice_in_dim(x.array, start, sum(group), axis)
        pieces += _pieces(Tensor(block), group, axis)
        start += sum(group)
    return pieces


def _unstack(array: Any, axis: int) -> list[Any]:
    size = len(range(array.shape[axis]))  # the number of results cannot be symbolic
    if size <= MOST_PIECES or is_traced(array):
        return list(jnp.unstack(array, axis=axis)) if size else []
    starts = range(0, size, MOST_PIECES)
    blocks = (lax.dynamic_slice_in_dim(array, start, min(MOST_PIECES, size - start), axis) for start in starts)
    return [piece for block in blocks for piece in _unstack(block, axis)]


def _concat(name: str, tensors: Sequence[Tensor[E]], axis: Axis) -> Tensor[E]:
    along = resolve_axis(name, _first(name, tensors), axis)
    require_agreement(name, tensors, along)
    return Tensor(concatenate([tensor.array for tensor in tensors], along))


def _stack(name: str, tensors: Sequence[Tensor[E]], axis: Axis) -> Tensor[E]:
    along = position(name, _first(name, tensors), axis, new_axes=1)
    require_agreement(name, tensors, None)
    arrays = [tensor.array for tensor in tensors]
    groups = range(0, len(arrays), MOST_PIECES)
    return Tensor(concatenate([jnp.stack(arrays[first : first + MOST_PIECES], along) for first in groups], along))


def _first(name: str, tensors: Sequence[Tensor[E]]) -> Tensor[E]:
    if isinstance(tensors, Tensor):
        raise DTypeError(f"{name} needs a list of tensors, but got one tensor", code="not-a-tensor")
    if not tensors:
        raise ShapeError(f"{name} needs at least one tensor, but the list is empty", code="empty")
    return tensors[0]


def require_agreement(name: str, tensors: Sequence[Tensor[E]], free_axis: int | None) -> None:
    shape = tensors[0].shape
    for index, tensor in enumerate(tensors):
        if tensor.ndim != len(shape):
            cause = "their ranks differ"
        else:
            sizes = enumerate(zip(shape, tensor.shape, strict=True))
            axis = next((axis for axis, (a, b) in sizes if axis != free_axis and a != b), None)
            if axis is None:
                continue
            cause = f"`{shape[axis]}` is not `{tensor.shape[axis]}` on axis {axis}"
        raise ShapeError(
            f"{name} cannot join {describe(tensors[0])} with {describe(tensor)}, tensor {index} of the list: {cause}",
            "all shapes must be equal" if free_axis is None else f"only axis {free_axis} may differ",
            code="concat",
        )
