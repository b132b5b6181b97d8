"""Operators that move elements without reading them."""

import math

import dsl
from dsl._core.sizes import describe, is_symbolic, max_size, show_shape, surely_equal
from dsl._ops import Tensor
from dsl._ops.axes import position, resolve_axes
from dsl.onnx._errors import ModelError
from dsl.onnx._lowerings.common import constant, distinct_axes, only
from dsl.onnx._table import Int, Ints, choose, lowering, one_of, require
from dsl.onnx._values import Value
from typeclasses import ShapeError

_ENDLESS = 2**31 - 1
"""Exporters write this, or more, for "to the end". A proof takes it so, and does not ask if an axis is longer."""


@lowering("Identity")
def identity(value: Value) -> Value:
    return value


@lowering("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    copied = [] if allowzero else [axis for axis, size in enumerate(shape) if size == 0]
    require(
        all(axis < x.ndim for axis in copied), f"Reshape needs an axis to copy for each 0 of {show_shape(shape)}", x
    )
    return dsl.reshape(x, [x.shape[axis] if axis in copied else size for axis, size in enumerate(shape)])


@lowering("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    require(-x.ndim <= axis <= x.ndim, f"Flatten needs at least {abs(axis)} axes", x)
    return dsl.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowering("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None:
        return dsl.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])
    return dsl.squeeze(x, distinct_axes("Squeeze", x, axes))


@lowering("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return dsl.expand_dims(x, axes)


@lowering("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return dsl.permute_dims(x, range(x.ndim)[::-1] if perm is None else perm)


@lowering("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    if len({x.ndim for x in tensors}) == 1:
        # An empty start, such as a cache before its first step, need not have the other sizes right.
        axis = position("Concat", tensors[0], axis)
        tensors = tuple(x for x in tensors if not surely_equal(x.shape[axis], 0)) or tensors
    return dsl.concat(tensors, axis)


@lowering("Split")
def split_(
    x: Tensor, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    if num_outputs is not None and (split is not None or num_outputs != outputs):
        raise ModelError(f"Split takes either split or num_outputs, which must be the {outputs} outputs that it has")
    if num_outputs is not None:
        size = x.shape[position("Split", x, axis)]
        chunk = (size + outputs - 1) // outputs
        split = [*[chunk] * (outputs - 1), size - chunk * (outputs - 1)]
    if not split:
        return tuple(dsl.split(x, outputs, axis))
    require(len(split) == outputs, f"Split has {outputs} outputs, but {len(split)} lengths")
    return tuple(dsl.split_to_sequence(x, split, axis))


@lowering("Slice")
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    axes = list(range(len(starts))) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    require(len(starts) == len(ends) == len(axes) == len(steps), "Slice needs as many ends, axes and steps as starts")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(resolve_axes("Slice", x, axes), starts, ends, steps, strict=True):
        size = x.shape[axis]
        require(step != 0, "Slice needs a step other than 0")
        if step < 0 and start < -size:
            start = 0  # where Python would start before the front, ONNX starts at it
        if not is_symbolic(step):
            step = max(-_ENDLESS, min(step, _ENDLESS)) if is_symbolic(size) or size < _ENDLESS else step
        is_open = is_symbolic(size) and not is_symbolic(end) and (end if step > 0 else -end) >= _ENDLESS
        index[axis] = slice(start, None if is_open else end, step)
    return x[tuple(index)]


@lowering("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    rank = max(x.ndim, len(shape))
    have, wanted = ((1,) * (rank - len(sizes)) + tuple(sizes) for sizes in (x.shape, shape))
    kept = (surely_equal(a, b) or (not surely_equal(a, 1) and b == 1) for a, b in zip(have, wanted, strict=True))
    return dsl.broadcast_to(x, [a if keeps else b for a, b, keeps in zip(have, wanted, kept, strict=True)])


@lowering("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(len(repeats) == x.ndim, f"Tile needs {len(repeats)} axes, one for each count", x)
    return dsl.tile(x, repeats)


@lowering("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    fill: Tensor | None = None,
    axes: Ints | None = None,
    *,
    mode: str,
    version: int,
    value: float = 0,
) -> Tensor:
    modes = ("constant", "reflect", "edge", *["wrap"] * (version >= 19))
    one_of("mode", mode, *modes)
    padded = resolve_axes("Pad", x, axes)
    require(len(pads) == 2 * len(padded), f"Pad needs {2 * len(padded)} pads, two for each axis, but got {len(pads)}")
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(padded, pads, pads[len(padded) :], strict=False):
        widths[axis] = max_size(before, 0), max_size(after, 0)
        # A negative width removes elements. Constants are added first, so it may remove those too.
        size = x.shape[axis] + (sum(widths[axis]) if mode == "constant" else 0)
        start, stop = max_size(-before, 0), size - max_size(-after, 0)
        if start > stop:
            raise ShapeError(f"Pad cannot remove more than there is on axis {axis} of {describe(x)}", code="size")
        kept[axis] = slice(start, stop)
    if mode != "constant":
        return dsl.pad(x[tuple(kept)], widths, mode=mode)  # type: ignore[arg-type]
    if value:
        fill = constant(value, x)
    fill = None if fill is None or fill.shape == (0,) else only("Pad", "constant_value", fill)
    return dsl.pad(x, widths, fill=fill)[tuple(kept)]


@lowering("CenterCropPad")
def center(x: Tensor, shape: Ints, *, axes: list[int] | None = None) -> Tensor:
    fitted = resolve_axes("CenterCropPad", x, axes)
    require(len(shape) == len(fitted), f"CenterCropPad needs {len(fitted)} sizes, but got {len(shape)}")
    growths = [size - x.shape[axis] for axis, size in zip(fitted, shape, strict=True)]
    befores = [max_size(growth, 0) // 2 - max_size(-growth, 0) // 2 for growth in growths]
    afters = [growth - before for growth, before in zip(growths, befores, strict=True)]
    return pad(x, befores + afters, None, list(fitted), mode="constant", version=18)


@lowering("Trilu")
def triangle(x: Tensor, k: Int | None = None, *, upper: int) -> Tensor:
    return (dsl.triu if upper else dsl.tril)(x, 0 if k is None else k)


_DEPTH = {"DCR": "(down across channel)", "CRD": "(channel down across)"}
_SPACE = "image channel (row down) (column across)"


@lowering("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return _blocks(x, f"image {choose('mode', mode, _DEPTH)} row column -> {_SPACE}", blocksize)


@lowering("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return _blocks(x, f"{_SPACE} -> image {choose('mode', mode, _DEPTH)} row column", blocksize)


def _blocks(x: Tensor, pattern: str, blocksize: int) -> Tensor:
    return dsl.rearrange(x, pattern, down=blocksize, across=blocksize)
