"""Convolutions with the channels last.

`_Convolution` holds what they share. Each class adds only its types, which differ with the number of spatial axes.
"""

import math
from typing import Any, ClassVar, Generic, Self

from jaxtyping import PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import DEFAULT_DTYPE, D, T, lecun_normal


@dsl.record(where="stride >= 1, padding >= 0")
class _Convolution(Generic[T]):
    weight: Tensor[T]
    bias: Shaped[Tensor[T], "c_out"] | None = None
    stride: int = 1
    padding: int = 0

    @classmethod
    def _start(cls, key: PRNGKeyArray, shape: tuple[int, ...], bias: bool, dtype: Any, *options: int) -> Self:
        """Normal weights of variance 1 over the inputs in a window, and a bias of zeros."""
        weight = lecun_normal(key, math.prod(shape[:-1]), shape[-1], dtype).reshape(shape)
        return cls(weight, dsl.zeros(shape[-1], dtype) if bias else None, *options)

    def _apply(self, convolve: Any, x: Tensor[T], **options: int) -> Tensor[T]:
        y: Tensor[T] = convolve(x, self.weight, stride=self.stride, padding=self.padding, **options)
        return y if self.bias is None else y + self.bias


@dsl.record
class Conv1d(_Convolution[T]):
    """A convolution along a sequence, with `padding` zeros added on each side."""

    weight: Shaped[Tensor[T], "window c_in c_out"]

    torch_shapes: ClassVar = {"weight": "c_out c_in window"}

    @classmethod
    @dsl.typed(where="padding >= 0", prove=False)
    def init(
        cls: "type[Conv1d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *,
        stride: int = 1, padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "Conv1d[D]":  # fmt: skip
        return cls._start(key, (window, c_in, c_out), bias, dtype, stride, padding)

    @dsl.typed(where="seq + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch seq c_in"]
    ) -> Shaped[Tensor[T], "*batch (seq+2*padding-window)//stride+1 c_out"]:
        return self._apply(dsl.conv, x)


@dsl.record
class Conv2d(_Convolution[T]):
    """A convolution over an image, with a square window."""

    weight: Shaped[Tensor[T], "window window c_in c_out"]

    torch_shapes: ClassVar = {"weight": "c_out c_in window window"}

    @classmethod
    @dsl.typed(where="padding >= 0", prove=False)
    def init(
        cls: "type[Conv2d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *,
        stride: int = 1, padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "Conv2d[D]":  # fmt: skip
        return cls._start(key, (window, window, c_in, c_out), bias, dtype, stride, padding)

    @dsl.typed(where="height + 2*padding >= window, width + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch height width c_in"]
    ) -> Shaped[Tensor[T], "*batch (height+2*padding-window)//stride+1 (width+2*padding-window)//stride+1 c_out"]:
        return self._apply(dsl.conv, x)


@dsl.record(where="c_out % groups == 0")
class GroupedConv1d(_Convolution[T]):
    """`groups` convolutions side by side, each over its own run of `group_in` channels."""

    weight: Shaped[Tensor[T], "window group_in c_out"]
    groups: int = 1

    torch_shapes: ClassVar = {"weight": "c_out group_in window"}

    @classmethod
    @dsl.typed(where="padding >= 0, c_in % groups == 0, c_out % groups == 0", prove=False)
    def init(
        cls: "type[GroupedConv1d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *, groups: int,
        stride: int = 1, padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "GroupedConv1d[D]":  # fmt: skip
        return cls._start(key, (window, c_in // groups, c_out), bias, dtype, stride, padding, groups)

    @dsl.typed(where="seq + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch seq groups*group_in"]
    ) -> Shaped[Tensor[T], "*batch (seq+2*padding-window)//stride+1 c_out"]:
        return self._apply(dsl.conv, x, groups=self.groups)


@dsl.record(where="c_out % groups == 0")
class GroupedConv2d(_Convolution[T]):
    """The same over an image. With a group for each channel, it is a depthwise convolution."""

    weight: Shaped[Tensor[T], "window window group_in c_out"]
    groups: int = 1

    torch_shapes: ClassVar = {"weight": "c_out group_in window window"}

    @classmethod
    @dsl.typed(where="padding >= 0, c_in % groups == 0, c_out % groups == 0", prove=False)
    def init(
        cls: "type[GroupedConv2d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *, groups: int,
        stride: int = 1, padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "GroupedConv2d[D]":  # fmt: skip
        return cls._start(key, (window, window, c_in // groups, c_out), bias, dtype, stride, padding, groups)

    @dsl.typed(where="height + 2*padding >= window, width + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch height width groups*group_in"]
    ) -> Shaped[Tensor[T], "*batch (height+2*padding-window)//stride+1 (width+2*padding-window)//stride+1 c_out"]:
        return self._apply(dsl.conv, x, groups=self.groups)


@dsl.record(where="output_padding >= 0")
class ConvTranspose1d(_Convolution[T]):
    """The adjoint of `Conv1d`: `stride` stretches a sequence, `padding` crops it and `output_padding` extends it."""

    weight: Shaped[Tensor[T], "window c_in c_out"]
    output_padding: int = 0

    torch_shapes: ClassVar = {"weight": "c_in c_out window"}

    @classmethod
    @dsl.typed(where="padding >= 0, output_padding >= 0", prove=False)
    def init(
        cls: "type[ConvTranspose1d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *,
        stride: int = 1, padding: int = 0, output_padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "ConvTranspose1d[D]":  # fmt: skip
        return cls._start(key, (window, c_in, c_out), bias, dtype, stride, padding, output_padding)

    @dsl.typed(where="(seq-1)*stride + window + output_padding > 2*padding", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch seq c_in"]
    ) -> Shaped[Tensor[T], "*batch (seq-1)*stride+window+output_padding-2*padding c_out"]:
        return self._apply(dsl.conv_transpose, x, output_padding=self.output_padding)


@dsl.record(where="output_padding >= 0")
class ConvTranspose2d(_Convolution[T]):
    """The adjoint of `Conv2d`, which enlarges an image."""

    weight: Shaped[Tensor[T], "window window c_in c_out"]
    output_padding: int = 0

    torch_shapes: ClassVar = {"weight": "c_in c_out window window"}

    @classmethod
    @dsl.typed(where="padding >= 0, output_padding >= 0", prove=False)
    def init(
        cls: "type[ConvTranspose2d[Any]]", key: PRNGKeyArray, c_in: int, c_out: int, window: int, *,
        stride: int = 1, padding: int = 0, output_padding: int = 0, bias: bool = True, dtype: type[D] = DEFAULT_DTYPE,
    ) -> "ConvTranspose2d[D]":  # fmt: skip
        return cls._start(key, (window, window, c_in, c_out), bias, dtype, stride, padding, output_padding)

    @dsl.typed(
        where="(height-1)*stride + window + output_padding > 2*padding, "
        "(width-1)*stride + window + output_padding > 2*padding",
        prove=False,
    )
    def __call__(
        self, x: Shaped[Tensor[T], "*batch height width c_in"]
    ) -> Shaped[
        Tensor[T],
        "*batch (height-1)*stride+window+output_padding-2*padding "
        "(width-1)*stride+window+output_padding-2*padding c_out",
    ]:
        return self._apply(dsl.conv_transpose, x, output_padding=self.output_padding)
