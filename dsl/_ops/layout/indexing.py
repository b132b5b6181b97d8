"""Reading, writing and locating the elements that an index selects."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._compat.symbolic import active_path
from dsl._core.precision import exactly, is_traced, is_transformed
from dsl._core.sizes import describe, is_size, is_symbolic, show_shape, surely_equal
from dsl._ops import host
from dsl._ops.declare import mixed_dtypes
from dsl._ops.halves import widen_half
from dsl._ops.layout.arguments import count, missing_value, read_int, require_fits
from dsl._ops.layout.joining import unstack
from dsl._ops.layout.positions import is_known
from dsl._ops.layout.selection import ALL, Selection, Span, select
from dsl._ops.operands import scalar
from dsl._ops.strings import cannot_compile
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E
from typeclasses import DTypeError, ShapeError

_ROWS_AT_ONCE = 64


def read(name: str, x: Tensor[E], selection: Selection) -> Tensor[E]:
    if x.dtype.kind == "O":
        found = x.array[_host_index(name, selection)]
        return Tensor(found if isinstance(found, np.ndarray) else np.array(found, object))

    def compute() -> Any:
        if _is_eager_block(x.array, selection):
            return _read_block(x.array, selection)
        if _picks_from_empty_axis(x, selection):
            return jnp.full(selection.shape, missing_value(x.dtype), x.dtype)
        array, index = _slice_first(x, selection) if active_path() else (x.array, tuple(selection.index))
        if selection.is_known:
            return array[index]
        return array.at[index].get(mode="fill", fill_value=missing_value(x.dtype))

    return Tensor(_keeping_bits(name, x, compute, selection.picks))


def write(name: str, x: Tensor[E], selection: Selection, value: Any, combine: str = "set") -> Tensor[E]:
    if isinstance(value, Tensor):
        if value.dtype != x.dtype:
            raise mixed_dtypes(name, "x", x, "the value", value)
        require_fits(name, "the value", value, selection.shape)
    if x.dtype.kind == "O":
        return _write_strings(name, x, selection, value)

    def compute() -> Any:
        update = value.array if isinstance(value, Tensor) else scalar(name, value, x.dtype)
        if _picks_from_empty_axis(x, selection):
            return x.array
        target = x.array
        if combine in ("add", "multiply"):
            target, update = widen_half(target), widen_half(update)
        return getattr(target.at[tuple(selection.index)], combine)(update, mode="drop").astype(x.dtype)

    return Tensor(_keeping_bits(name, x, compute, (selection.picks, value)))


def get(x: Tensor, index: Any) -> Any:
    selection = select("get", x, index)
    if selection.shape:
        raise ShapeError(
            f"get needs the index of one element, but this one selects {show_shape(selection.shape)} of {describe(x)}",
            "give a tuple with an int for each axis, or write `x[index].tolist()`",
            code="scalar",
        )
    return host.item("get", read("get", x, selection))


def address(x: Tensor, index: Any, base: int, page_size: int) -> Tensor[Any]:
    selection = select("address", x, index)
    base, page_size = read_int("address", "base", base), read_int("address", "page_size", page_size)
    if page_size < 1:
        raise ValueError(f"address needs a page_size of 1 or more, but got {page_size}")
    largest = 0 if is_symbolic(base) else abs(base)
    if largest + (0 if is_symbolic(x.size) else x.size) >= 2**63:
        raise DTypeError(f"address cannot count from {base}: it overflows i64", code="scalar-overflow")
    dtype: np.dtype[Any] = np.dtype(np.int64 if x.size + largest > np.iinfo(np.int32).max else np.int32)
    if not is_symbolic(page_size) and page_size > np.iinfo(dtype).max:
        page_size = int(np.iinfo(dtype).max)  # still past every offset

    def compute() -> Any:
        offsets, inside = jnp.zeros(selection.shape, dtype), jnp.ones((), bool)
        for axis, (pick, end) in enumerate(zip(selection.picks, selection.ends, strict=True)):
            size = jnp.asarray(x.shape[axis], dtype)
            positions = _positions(pick, dtype)
            positions = lax.expand_dims(positions, range(positions.ndim, positions.ndim + offsets.ndim - end))
            positions = jnp.where(positions < 0, positions + size, positions)
            inside = inside if is_known(pick) else inside & (positions >= 0) & (positions < size)
            offsets = offsets * size + positions
        addresses = jnp.where(inside, jnp.asarray(base, dtype) + offsets // jnp.asarray(page_size, dtype), 0)
        return lax.reshape(addresses, (count(selection.shape),))

    return Tensor(exactly("address", compute, selection.picks, [dtype]))


def length(x: Tensor) -> int:
    if not x.ndim:
        raise ShapeError(f"{describe(x)} has no axis to count or loop over", "`.item()` gives its value", code="rank")
    return x.shape[0]


def rows(x: Tensor[E]) -> Iterator[Tensor[E]]:
    starts = range(0, length(x), _ROWS_AT_ONCE)
    return (row for start in starts for row in unstack(x[start : start + _ROWS_AT_ONCE]))


def _keeping_bits(name: str, x: Tensor, compute: Callable[[], Any], others: Any) -> Any:
    return exactly(name, compute, (x, others), [x.dtype])


def _is_eager_block(array: Any, selection: Selection) -> bool:
    """Whether the index is of ints and unit steps, and the array is at hand and on no mesh."""
    if is_transformed() or active_path() or not isinstance(array, jax.Array) or isinstance(array, jax.core.Tracer):
        return False
    is_block = all(
        pick.stride == 1 and not pick.backwards if type(pick) is Span else type(pick) is int for pick in selection.picks
    )
    return is_block and 0 < array.size < 2**31 and jax.typeof(array).sharding.mesh.empty


def _read_block(array: jax.Array, selection: Selection) -> Any:
    """In one compiled call. JAX's indexing would read the index again, and make two or three."""
    shape = tuple(selection.shape)
    sizes = tuple([pick.length if type(pick) is Span else 1 for pick in selection.picks])
    if sizes == array.shape:
        return lax.reshape(array, shape)
    starts = [pick.low if type(pick) is Span else pick for pick in selection.picks]
    return _block(array, np.array(starts, np.int32), sizes, shape)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _block(array: jax.Array, starts: jax.Array, sizes: tuple[int, ...], shape: tuple[int, ...]) -> jax.Array:
    return lax.reshape(lax.dynamic_slice(array, list(starts), sizes), shape)


def _picks_from_empty_axis(x: Tensor, selection: Selection) -> bool:
    """Whether an array of positions meets an axis of size 0, which JAX refuses."""
    picks = zip(selection.picks, x.shape, strict=True)
    return any(not (isinstance(pick, Span) or is_size(pick)) and size == 0 for pick, size in picks)


def _slice_first(x: Tensor, selection: Selection) -> tuple[Any, tuple[Any, ...]]:
    """Apply the slices, and return the rest of the index. JAX's own slicing would branch on symbolic sizes."""
    array = x.array
    for axis, span in enumerate(selection.picks):
        if isinstance(span, Span):
            starts, limits, strides = [0] * x.ndim, list(array.shape), [1] * x.ndim
            starts[axis], limits[axis], strides[axis] = span.low, span.high, span.stride
            if span.backwards:
                array = lax.rev(array, (axis,))
                starts[axis], limits[axis] = x.shape[axis] - span.high, x.shape[axis] - span.low
            is_dense = surely_equal(span.stride, 1)
            if not (is_dense and surely_equal(span.high - span.low, x.shape[axis])):
                array = lax.slice(array, starts, limits, None if is_dense else strides)
    return array, tuple(ALL if isinstance(entry, slice) else entry for entry in selection.index)


def _positions(pick: Any, dtype: Any) -> jax.Array:
    if not isinstance(pick, Span):
        return jnp.asarray(pick, dtype)
    steps = lax.iota(dtype, pick.length) * jnp.asarray(pick.stride, dtype)
    return jnp.asarray(pick.high - 1, dtype) - steps if pick.backwards else jnp.asarray(pick.low, dtype) + steps


def _host_index(name: str, selection: Selection) -> tuple[Any, ...]:
    if is_traced(selection.picks):
        raise cannot_compile(name)
    if selection.mode in ("fill", "drop"):
        raise DTypeError(f'{name} has no mode "{selection.mode}" for strings', 'use `mode="clip"`', code="host-only")
    return tuple(np.asarray(entry) if isinstance(entry, jax.Array) else entry for entry in selection.index)


def _write_strings(name: str, x: Tensor[E], selection: Selection, value: Any) -> Tensor[E]:
    if not isinstance(value, Tensor | str | bytes):
        raise DTypeError(f"{name} cannot put {describe(value)} among strings", code="dtype-mismatch")
    written = np.array(x.array)
    if isinstance(value, Tensor):
        value = value.array if value.ndim else value.array[()]
    written[_host_index(name, selection)] = value
    return Tensor(written)
