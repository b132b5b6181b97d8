"""Convolutions with the channels last. `padding` is the number of zeros added on each side."""

from typing import Any, ClassVar, Generic

from jaxtyping import PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import DEFAULT_DTYPE, D, T, lecun_normal


@dsl.record(where="stride >= 1, padding >= 0")
class Conv1d(Generic[T]):
    """A convolution along a sequence."""

    weight: Shaped[Tensor[T], "window c_in c_out"]
    bias: Shaped[Tensor[T], "c_out"] | None = None
    stride: int = 1
    padding: int = 0

    torch_shapes: ClassVar = {"weight": "c_out c_in window"}

    @classmethod
    @dsl.typed(where="padding >= 0", prove=False)
    def init(
        cls: "type[Conv1d[Any]]",
        key: PRNGKeyArray,
        c_in: int,
        c_out: int,
        window: int,
        *,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "Conv1d[D]":
        """Normal weights of variance `1 / (window * c_in)`, and a bias of zeros."""
        weight = lecun_normal(key, window * c_in, c_out, dtype).reshape(window, c_in, c_out)
        return cls(weight, dsl.zeros(c_out, dtype) if bias else None, stride, padding)

    @dsl.typed(where="seq + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch seq c_in"]
    ) -> Shaped[Tensor[T], "*batch (seq+2*padding-window)//stride+1 c_out"]:
        y = dsl.conv(x, self.weight, stride=self.stride, padding=self.padding)
        return y if self.bias is None else y + self.bias


@dsl.record(where="stride >= 1, padding >= 0")
class Conv2d(Generic[T]):
    """A convolution over an image, with a square window."""

    weight: Shaped[Tensor[T], "window window c_in c_out"]
    bias: Shaped[Tensor[T], "c_out"] | None = None
    stride: int = 1
    padding: int = 0

    torch_shapes: ClassVar = {"weight": "c_out c_in window window"}

    @classmethod
    @dsl.typed(where="padding >= 0", prove=False)
    def init(
        cls: "type[Conv2d[Any]]",
        key: PRNGKeyArray,
        c_in: int,
        c_out: int,
        window: int,
        *,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "Conv2d[D]":
        """Normal weights of variance `1 / (window**2 * c_in)`, and a bias of zeros."""
        weight = lecun_normal(key, window * window * c_in, c_out, dtype).reshape(window, window, c_in, c_out)
        return cls(weight, dsl.zeros(c_out, dtype) if bias else None, stride, padding)

    @dsl.typed(where="height + 2*padding >= window, width + 2*padding >= window", prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch height width c_in"]
    ) -> Shaped[Tensor[T], "*batch (height+2*padding-window)//stride+1 (width+2*padding-window)//stride+1 c_out"]:
        y = dsl.conv(x, self.weight, stride=self.stride, padding=self.padding)
        return y if self.bias is None else y + self.bias
