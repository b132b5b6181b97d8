"""The geometry of a sliding window over `[*batch, *spatial, channels]`: strides, padding and result sizes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from dsl._core.sizes import describe, is_size, max_size, surely_equal
from dsl._ops.neural.common import size_option
from typeclasses import ShapeError

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["same", "valid"] | int | Sequence[int | tuple[int, int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

LAYOUT = "the layout is channels last: [*batch, *spatial, channels]"


class Pool(NamedTuple):
    window: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Pairs
    places: tuple[int, ...]


class Plan(NamedTuple):
    """A convolution, but for its operands."""

    strides: tuple[int, ...]
    padding: Pairs
    input_dilations: tuple[int, ...]
    kernel_dilations: tuple[int, ...]
    groups: int
    places: tuple[int, ...]

    def pad(self, x: jax.Array) -> jax.Array:
        """The input with its zeros, around the elements and between them."""
        widths = [(*pair, gap - 1) for pair, gap in zip(self.padding, self.input_dilations, strict=True)]
        return jax.lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - len(widths) - 1) + [*widths, (0, 0, 0)])


def convolve(x: jax.Array, kernel: jax.Array, plan: Plan) -> jax.Array:
    """XLA's convolution, of an input with one batch axis."""
    rank = len(plan.places)
    image = (0, rank + 1, *range(1, rank + 1))
    layout = jax.lax.ConvDimensionNumbers(image, (rank + 1, rank, *range(rank)), image)
    return jax.lax.conv_general_dilated(
        x, kernel, plan.strides, plan.padding, plan.input_dilations, plan.kernel_dilations, layout, plan.groups
    )


def per_axis(name: str, role: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """One int for each spatial axis, from one for all or from a sequence."""
    return tuple([size_option(name, role, item, least) for item in _spread(name, role, value, rank)])


def spatial_sizes(name: str, role: str, value: Any, least: int = 1) -> tuple[int, ...]:
    """Sizes whose count tells the spatial axes from the batch axes, so that one int will not do."""
    if not _is_sequence(value) or not value:
        shown = value if is_size(value) else 2
        raise ShapeError(
            f"{name} needs one size in {role} for each spatial axis, but got {value!r}",
            f"write `({shown}, {shown})` for images, or `({shown},)` for sequences",
            code="rank",
        )
    return per_axis(name, role, value, len(value), least)


def spatial_shape(name: str, x: Any, rank: int) -> tuple[int, ...]:
    if x.ndim <= rank:
        axes = "1 spatial axis" if rank == 1 else f"{rank} spatial axes"
        raise ShapeError(f"{name} needs {axes} and then the channels, but x is {describe(x)}", LAYOUT, code="rank")
    return x.shape[-rank - 1 : -1]  # type: ignore[no-any-return]


def explicit_padding(name: str, padding: Any, rank: int) -> Pairs | None:
    """The padding before and after each spatial axis, or None for "same"."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f'{name} needs "same", "valid", ints or pairs for padding, but got {padding!r}')
        return None if padding == "same" else ((0, 0),) * rank
    pairs = []
    for item in _spread(name, "padding", padding, rank):
        if _is_sequence(item) and len(item) != 2:
            raise ShapeError(f"{name} needs a pair (before, after) in padding, but got {item!r}", code="rank")
        before, after = per_axis(name, "padding", item, 2, 0)
        pairs.append((before, after))
    return tuple(pairs)


def slide(
    name: str, x: Any, window: Sequence[int], stride: Sequence[int], padding: Any
) -> tuple[Pairs, tuple[int, ...]]:
    """The padding of each spatial axis, and the number of places that the window takes along it."""
    sizes = spatial_shape(name, x, len(window))
    given = explicit_padding(name, padding, len(window))
    pairs, places = [], []
    for axis, (size, width, step) in enumerate(zip(sizes, window, stride, strict=True)):
        if given is None:
            if size == 0:
                raise _too_small(name, x, width, size, 0)
            count = size if surely_equal(step, 1) else (size + step - 1) // step
            total = max_size((count - 1) * step + width - size, 0)
            pairs.append((total // 2, total - total // 2))
        else:
            extra = sum(given[axis])
            if size + extra < width:
                raise _too_small(name, x, width, size, extra)
            count = _count(size + extra, width, step)
            pairs.append(given[axis])
        places.append(count)
    return tuple(pairs), tuple(places)


def _count(size: int, width: int, step: int) -> int:
    # Written so that a window of 2 with a stride of 2 gives `h//2`, as a signature would.
    span = size - width + step
    return span if surely_equal(step, 1) else span // step


def _too_small(name: str, x: Any, width: int, size: int, extra: int) -> ShapeError:
    padded = "" if surely_equal(extra, 0) else f" padded by `{extra}`"
    repair = "" if isinstance(size + extra - width, int) else f', or say `where="{size + extra} >= {width}"`'
    return ShapeError(
        f"{name} cannot fit a window of `{width}` into an axis of `{size}`{padded}",
        f"x is {describe(x)}; {LAYOUT}",
        f'pass `padding="same"`{repair}' if not surely_equal(size, 0) else "a spatial axis may not be empty",
        code="window",
    )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _spread(name: str, role: str, value: Any, rank: int) -> Sequence[Any]:
    if not _is_sequence(value):
        return (value,) * rank
    if len(value) != rank:
        pair = ["write `[(before, after)]` for uneven padding"] if role == "padding" and rank == 1 else []
        raise ShapeError(
            f"{name} needs one {role} for each of its {rank} spatial axes, but got {value!r}", *pair, code="rank"
        )
    return value  # type: ignore[no-any-return]
