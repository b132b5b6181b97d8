"""NumPy-style index expressions, read and checked against a tensor's shape."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe, is_size, is_symbolic, show_shape, surely_equal
from dsl._ops import building, host
from dsl._ops.layout.arguments import clamp, read_int, surely_at_least
from dsl._ops.layout.positions import Mode, array_of, is_known, read_positions, require_in_range
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, ShapeError

ALL = slice(None)


class Span(NamedTuple):
    """What a slice selects: every `stride`th position from `low` up to `high`, or from `high` down to `low`."""

    low: int
    high: int
    stride: int
    backwards: bool

    @property
    def length(self) -> int:
        return (self.high - self.low + self.stride - 1) // self.stride


@dataclasses.dataclass
class Selection:
    """The elements of a tensor that an index selects."""

    index: list[Any] = dataclasses.field(default_factory=list)
    """The index in ints, slices, None, `...` and signed arrays."""
    picks: list[Any] = dataclasses.field(default_factory=list)
    """For each axis of the tensor: an int, a `Span` or an array of positions."""
    shape: list[int] = dataclasses.field(default_factory=list)
    ends: list[int] = dataclasses.field(default_factory=list)
    """For each axis of the tensor, where the axes that its pick varies along end in `shape`."""
    mode: Mode = None

    @property
    def is_known(self) -> bool:
        """Whether every position was checked to be in range."""
        return not self.mode and all(map(is_known, self.picks))


def select(name: str, x: Tensor, index: Any, mode: Mode = None) -> Selection:
    entries = [_read_entry(name, entry) for entry in (index if isinstance(index, tuple) else (index,))]
    spare = x.ndim - sum(map(_axes_used, entries))
    if spare < 0:
        raise IndexError(f"{name} got {x.ndim - spare} indices for {describe(x)}, which has {x.ndim} axes")
    ellipses = sum(entry is ... for entry in entries)
    if ellipses > 1:
        raise IndexError(f"{name} got more than one `...`")

    selection = Selection(mode=mode)
    picked = []  # for each int or array: its place in the index, and the number of result axes before it
    for place, entry in enumerate(entries if ellipses else [*entries, ...]):
        if entry is None:
            selection.index.append(None)
            selection.shape.append(1)
        elif entry is ... or isinstance(entry, slice):
            selection.index.append(entry)
            for part in [ALL] * spare if entry is ... else [entry]:
                span = _span(name, part, x.shape[len(selection.picks)])
                selection.picks.append(span)
                selection.shape.append(span.length)
                selection.ends.append(len(selection.shape))
        else:
            picked.append((place, len(selection.shape)))
            for pick in _picks(name, entry, x, len(selection.picks), mode):
                selection.index.append(jnp.asarray(pick) if is_symbolic(pick) else pick)
                selection.picks.append(pick)
                selection.ends.append(0)
    if not ellipses:
        selection.index.pop()
    if picked:
        # As in NumPy, the axes of integer tensors stay in place if these are neighbours, and else come first.
        are_neighbours = picked[-1][0] - picked[0][0] == len(picked) - 1
        _insert_picked_axes(name, selection, picked[0][1] if are_neighbours else 0)
    return selection


def _read_entry(name: str, entry: Any) -> Any:
    if entry is None or entry is ...:
        return entry
    if is_size(entry):
        return read_int(name, "an index", entry)
    if isinstance(entry, slice):
        repair = "for a traced start, use `dsl.dynamic_slice` or `dsl.dynamic_update_slice`"
        bounds = (entry.start, entry.stop, entry.step)
        return slice(*[None if bound is None else read_int(name, "a slice", bound, repair) for bound in bounds])
    if isinstance(entry, Sequence) and not isinstance(entry, str | bytes):
        entry = _read_list(entry)
    array = array_of(entry)
    if not isinstance(array, np.ndarray | jax.Array) or array.dtype.kind not in ("iub" if array.ndim else "iu"):
        is_float = getattr(getattr(array, "dtype", None), "kind", None) == "f"
        raise DTypeError(
            f"{name} cannot use {describe(entry)} as an index",
            "convert it with `.astype(dsl.i32)`"
            if is_float
            else "an index is made of ints, slices, None, `...`, integer tensors and masks",
            code="index-dtype",
        )
    return array


def _read_list(entry: Sequence[Any]) -> Any:
    if all(type(item) is int for item in entry):  # on the host, where they stay known under jit
        return np.array([clamp(item, -(2**63), 2**63 - 1) for item in entry], np.int64)
    with jax.ensure_compile_time_eval():
        return building.tensor(entry)


def _is_mask(entry: Any) -> bool:
    return not is_size(entry) and getattr(entry, "dtype", None) == np.dtype(bool)


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _picks(name: str, entry: Any, x: Tensor, axis: int, mode: Mode) -> Sequence[Any]:
    if is_size(entry) and mode:
        entry = jnp.asarray(entry) if is_symbolic(entry) else np.array(clamp(entry, -(2**63), 2**63 - 1))
    if is_size(entry):
        require_in_range(name, entry, x, axis)
        return [entry]
    if not _is_mask(entry):
        return [read_positions(name, entry, x, axis, mode)]
    covered = x.shape[axis : axis + entry.ndim]
    if entry.shape != covered:
        raise ShapeError(
            f"{name} got the mask {describe(entry)} for the axes {show_shape(covered)} of {describe(x)}", code="mask"
        )
    repair = "how many elements a mask selects depends on its values: keep the shape with `dsl.where(mask, a, b)`"
    return host.values(name, entry, repair).nonzero()  # type: ignore[no-any-return]


def _span(name: str, part: slice, size: int) -> Span:
    step = 1 if part.step is None else part.step
    if step == 0:
        raise ValueError(f"{name} got a slice with a step of 0")
    backwards = step < 0

    def edge(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        # Going backwards, a slice starts after its first position and stops after its bound.
        return clamp((bound + size if bound < 0 else bound) + int(backwards), 0, size)

    low = edge(part.stop if backwards else part.start, 0)
    high = edge(part.start if backwards else part.stop, size)
    if is_symbolic(high - low) and not surely_at_least(high, low):
        high = clamp(high, low, size)
    elif high - low < 0:
        high = low
    return Span(low, high, -step if backwards else step, backwards)


def _insert_picked_axes(name: str, selection: Selection, start: int) -> None:
    arrays = [pick for pick in selection.picks if not (isinstance(pick, Span) or is_size(pick))]
    block = [1] * max((array.ndim for array in arrays), default=0)
    for array in arrays:
        for axis, size in enumerate(array.shape, len(block) - array.ndim):
            if surely_equal(block[axis], 1):
                block[axis] = size
            elif not surely_equal(size, 1) and size != block[axis] and size != 1:
                if block[axis] != 1:
                    shapes = " with ".join(show_shape(other.shape) for other in arrays)
                    raise ShapeError(
                        f"{name} cannot pair indices of the shapes {shapes}: `{block[axis]}` is not `{size}`",
                        "for every combination, write `x[rows[:, None], columns[None, :]]`",
                        code="broadcast",
                    )
                block[axis] = size
    selection.shape[start:start] = block
    for axis, pick in enumerate(selection.picks):
        if not isinstance(pick, Span):
            selection.ends[axis] = start + len(block)
        elif selection.ends[axis] > start:
            selection.ends[axis] += len(block)
