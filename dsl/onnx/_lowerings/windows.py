"""The geometry of a sliding window, from ONNX's attributes."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from dsl._core.sizes import max_size
from dsl._ops import Tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._table import one_of, require

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclasses.dataclass
class Window:
    """Each list has an entry for each spatial axis."""

    shape: Sequence[int]
    strides: list[int]
    dilations: list[int]
    pads: list[tuple[int, int]]

    @property
    def spans(self) -> list[int]:
        return [(width - 1) * gap + 1 for width, gap in zip(self.shape, self.dilations, strict=True)]


def listed(name: str, values: Sequence[int] | None, count: int, least: int) -> list[int]:
    """An attribute with a number for each axis or side. Its least value is also its default."""
    values = list(values or [least] * count)
    if len(values) != count or any(value < least for value in values):
        raise ModelError(f"{name} must be {count} numbers of at least {least}, but it is {values}")
    return values


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def read_window(
    operator: str,
    x: Tensor,
    shape: Sequence[int],
    auto_pad: str = "NOTSET",
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Window:
    one_of("auto_pad", auto_pad, *AUTO_PADS)
    rank = len(shape)
    require(x.ndim == rank + 2 and rank, f"{operator} needs [batch channels] and the {rank} axes of its window", x)
    sides = listed("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    window = Window(
        listed("kernel_shape", shape, rank, 1),
        listed("strides", strides, rank, 1),
        listed("dilations", dilations, rank, 1),
        list(zip(sides[:rank], sides[rank:], strict=True)),
    )
    if auto_pad.startswith("SAME"):
        window.pads = [
            halves(max_size((size - 1) // step * step + span - size, 0), auto_pad)
            for size, step, span in zip(x.shape[2:], window.strides, window.spans, strict=True)
        ]
    return window


def patches(operator: str, x: Tensor, window: Window) -> Tensor:
    """`[batch channels *window *places]`: what each position in the window sees at each place. Padding is zero."""
    seen, rank = jnp.pad(x.array, [(0, 0), (0, 0), *window.pads]), len(window.shape)
    for index, (span, step, gap) in enumerate(zip(window.spans, window.strides, window.dilations, strict=True)):
        axis = index - rank
        room = seen.shape[axis] - span
        require(room >= 0, f"{operator} needs room for a window of {span}", x)
        views = [lax.slice_in_dim(seen, start, start + room + 1, step, axis) for start in range(0, span, gap)]
        seen = jnp.stack(views, 2 + index)
    return Tensor(seen)
