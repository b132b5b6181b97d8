"""Convolution over one to three spatial axes, with the channels last."""

import math
from typing import Any

import jax

from dsl._core.sizes import describe, is_symbolic, max_size, surely_equal
from dsl._ops.declare import operator
from dsl._ops.kernels import choice
from dsl._ops.kernels.primitive import lowered_by
from dsl._ops.neural.common import size_option
from dsl._ops.neural.windows import (
    LAYOUT,
    Padding,
    PerAxis,
    Plan,
    convolve,
    explicit_padding,
    per_axis,
    slide,
    spatial_shape,
)
from dsl._ops.tensor import Tensor
from dsl._ops.variables import F
from typeclasses import ShapeError

_KERNEL_LAYOUT = "a kernel is [*window, in/groups, out]"


@operator
def conv(
    x: Tensor[F],
    kernel: Tensor[F],
    *,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor[F]:
    """Slide `kernel` over `x`, without flipping it, and sum the products at each place.

    `x` is `[*batch, *spatial, in]`, `kernel` is `[*window, in/groups, out]` with one to three window axes,
    and the result is `[*batch, *places, out]`. `stride` and `dilation` are one int, or one for each spatial axis.

    `padding` adds zeros: an int for every side, or an int or a `(before, after)` pair for each spatial axis.
    An axis then has `(size + before + after - span) // stride + 1` places, where `span` is
    `(window - 1) * dilation + 1`. "valid" adds none. "same" gives `ceil(size / stride)` places, and puts
    the odd zero after.

    >>> x, kernel = dsl.tensor([[1.0], [2.0], [4.0]]), dsl.tensor([[[-1.0]], [[1.0]]])
    >>> conv(x, kernel).tolist()
    [[1.0], [2.0]]
    """
    rank, groups = _check_kernel("conv", x, kernel, groups)
    strides, dilations = per_axis("conv", "stride", stride, rank), per_axis("conv", "dilation", dilation, rank)
    pairs, places = slide("conv", x, _spans(kernel, dilations), strides, padding)
    return Tensor(_convolve(x.array, kernel.array, Plan(strides, pairs, (1,) * rank, dilations, groups, places)))


@operator
def conv_transpose(
    x: Tensor[F],
    kernel: Tensor[F],
    *,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor[F]:
    """Add a copy of `kernel`, weighted by each element of `x`, every `stride` places: the adjoint of `conv`.

    `x` is `[*batch, *spatial, in]`, `kernel` is `[*window, in/groups, out]`, and the result is
    `[*batch, *grown, out]`. An axis grows to `(size - 1) * stride + span`, as `conv` defines the span.
    `padding` then crops it, and `output_padding` extends its end. "same" crops it to `size * stride`.

    >>> x, kernel = dsl.tensor([[1.0], [10.0]]), dsl.tensor([[[1.0]], [[2.0]]])
    >>> conv_transpose(x, kernel, stride=2).tolist()
    [[1.0], [2.0], [10.0], [20.0]]
    """
    name = "conv_transpose"
    rank, groups = _check_kernel(name, x, kernel, groups)
    strides, dilations = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    extensions = per_axis(name, "output_padding", output_padding, rank, 0)
    spans = _spans(kernel, dilations)
    crops = explicit_padding(name, padding, rank) or tuple(map(_same_crop, spans, strides))
    pairs, grown = [], []
    for size, span, step, (before, after), extension in zip(
        spatial_shape(name, x, rank), spans, strides, crops, extensions, strict=True
    ):
        full = (size - 1) * step + span + extension
        if size == 0 or full - before - after < 1:
            raise ShapeError(
                f"conv_transpose has no output for an input of length `{size}`, with padding ({before}, {after})",
                f"x is {describe(x)} and kernel is {describe(kernel)}; padding shortens the output, so use less",
                code="window",
            )
        pairs.append((span - 1 - before, span - 1 - after + extension))
        grown.append(full - before - after)
    plan = Plan((1,) * rank, tuple(pairs), strides, dilations, groups, tuple(grown))
    return Tensor(_convolve(x.array, jax.lax.rev(kernel.array, range(rank)), plan))


def _same_crop(span: int, step: int) -> tuple[int, int]:
    before = max_size(span - step, 0) // 2
    return before, span - step - before


def _spans(kernel: Any, dilations: tuple[int, ...]) -> list[int]:
    return [(width - 1) * gap + 1 for width, gap in zip(kernel.shape[:-2], dilations, strict=True)]


def _check_kernel(name: str, x: Any, kernel: Any, groups: int) -> tuple[int, int]:
    """The number of spatial axes and of groups."""
    rank = kernel.ndim - 2
    if not 1 <= rank <= 3:
        raise ShapeError(
            f"{name} needs a kernel with 1 to 3 window axes, but it is {describe(kernel)}", _KERNEL_LAYOUT, code="rank"
        )
    spatial_shape(name, x, rank)
    if any(size == 0 for size in kernel.shape):
        raise ShapeError(f"{name} needs a kernel with no empty axis, but it is {describe(kernel)}", code="empty")
    groups = size_option(name, "groups", groups, 1)
    channels, (per_group, out) = x.shape[-1], kernel.shape[-2:]
    if channels != per_group * groups:
        takes = f"`{per_group}`" if surely_equal(groups, 1) else f"`{groups}` groups of `{per_group}`"
        raise ShapeError(
            f"{name} got `{channels}` channels, but the kernel takes {takes}",
            f"x is {describe(x)} and kernel is {describe(kernel)}",
            f"{LAYOUT}, and {_KERNEL_LAYOUT}",
            code="contraction",
        )
    if out % groups != 0:
        raise ShapeError(
            f"{name} cannot split `{out}` output channels into `{groups}` groups",
            f"kernel is {describe(kernel)}; {_KERNEL_LAYOUT}",
            code="divisibility",
        )
    return rank, groups


_convolve_batch = lowered_by(choice.convolution)(convolve)


def _convolve(x: jax.Array, kernel: jax.Array, plan: Plan) -> jax.Array:
    rank = len(plan.places)
    batch = x.shape[: -rank - 1]
    if len(batch) != 1:
        x = jax.lax.reshape(x, (math.prod(batch), *x.shape[-rank - 1 :]))
    if any(is_symbolic(width) for pair in plan.padding for width in pair):  # which JAX's convolution refuses
        x, plan = plan.pad(x), plan._replace(padding=((0, 0),) * rank, input_dilations=(1,) * rank)
    # Besides restoring the batch axes, this spells symbolic sizes without the `max(0, ...)` that JAX adds.
    return jax.lax.reshape(_convolve_batch(x, kernel, plan), (*batch, *plan.places, kernel.shape[-1]))
