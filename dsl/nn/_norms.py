"""Layers that normalise: each position, each example or each channel."""

import dataclasses
import math
from typing import Annotated, Any, ClassVar, Generic, Self

from jaxtyping import Float, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import DEFAULT_DTYPE, D, T, widened


@dsl.record
class LayerNorm(Generic[T]):
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, along the last axis."""

    scale: Shaped[Tensor[T], "d"]
    bias: Shaped[Tensor[T], "d"]
    eps: float = 1e-5

    torch_names: ClassVar = {"weight": "scale"}

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[LayerNorm[Any]]", d: int, *, eps: float = 1e-5, dtype: type[D] = DEFAULT_DTYPE
    ) -> "LayerNorm[D]":
        """A scale of ones and a bias of zeros."""
        return cls(dsl.ones(d, dtype), dsl.zeros(d, dtype), eps)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch d"]) -> Shaped[Tensor[T], "*batch d"]:
        return dsl.layer_norm(x, self.scale, self.bias, eps=self.eps)


@dsl.record
class RMSNorm(Generic[T]):
    """`x / sqrt(mean(x ** 2) + eps) * scale`, along the last axis."""

    scale: Shaped[Tensor[T], "d"]
    eps: float = 1e-6

    torch_names: ClassVar = {"weight": "scale"}

    @classmethod
    @dsl.typed(prove=False)
    def init(cls: "type[RMSNorm[Any]]", d: int, *, eps: float = 1e-6, dtype: type[D] = DEFAULT_DTYPE) -> "RMSNorm[D]":
        """A scale of ones."""
        return cls(dsl.ones(d, dtype), eps)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch d"]) -> Shaped[Tensor[T], "*batch d"]:
        return dsl.rms_norm(x, self.scale, eps=self.eps)


@dsl.record(where="c % groups == 0")
class GroupNorm(Generic[T]):
    """Like `LayerNorm`, over all of one example's positions and each of `groups` runs of neighbouring channels."""

    scale: Shaped[Tensor[T], "c"]
    bias: Shaped[Tensor[T], "c"]
    groups: int
    eps: float = 1e-5

    torch_names: ClassVar = {"weight": "scale"}

    @classmethod
    @dsl.typed(where="c % groups == 0", prove=False)
    def init(
        cls: "type[GroupNorm[Any]]", c: int, *, groups: int, eps: float = 1e-5, dtype: type[D] = DEFAULT_DTYPE
    ) -> "GroupNorm[D]":
        """A scale of ones and a bias of zeros."""
        return cls(dsl.ones(c, dtype), dsl.zeros(c, dtype), groups, eps)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "batch *spatial c"]) -> Shaped[Tensor[T], "batch *spatial c"]:
        return dsl.group_norm(x, self.groups, self.scale, self.bias, spatial_axes=x.ndim - 2, eps=self.eps)


@dsl.record
class BatchNorm(Generic[T]):
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with a mean and a variance for each channel."""

    scale: Shaped[Tensor[T], "c"]
    bias: Shaped[Tensor[T], "c"]
    mean: Annotated[Shaped[Tensor[T], "c"], dsl.buffer]
    variance: Annotated[Shaped[Tensor[T], "c"], dsl.buffer]
    eps: float = 1e-5
    momentum: float = 0.1

    torch_names: ClassVar = {
        "weight": "scale",
        "running_mean": "mean",
        "running_var": "variance",
        "num_batches_tracked": None,
    }

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[BatchNorm[Any]]", c: int, *, eps: float = 1e-5, momentum: float = 0.1, dtype: type[D] = DEFAULT_DTYPE
    ) -> "BatchNorm[D]":
        """A scale and a variance of ones, and a bias and a mean of zeros."""
        return cls(dsl.ones(c, dtype), dsl.zeros(c, dtype), dsl.zeros(c, dtype), dsl.ones(c, dtype), eps, momentum)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch c"]) -> Shaped[Tensor[T], "*batch c"]:
        """Normalise by the stored statistics."""
        return self._normalize(x, dsl.stop_gradient(self.mean), dsl.stop_gradient(self.variance))

    @dsl.typed(prove=False)
    def train(self, x: Shaped[Tensor[T], "*batch c"]) -> tuple[Shaped[Tensor[T], "*batch c"], Self]:
        """Normalise by the statistics of `x`, and give a layer whose own have moved `momentum` of the way to them.

        As in PyTorch, the stored variance is the unbiased one. One value gives no such estimate, so it then stays.
        """
        wide, axes = widened(x), tuple(range(x.ndim - 1))
        mean, variance = dsl.mean(wide, axes), dsl.var(wide, axes)
        count = dsl.full((), math.prod(x.shape[:-1]), wide.dtype)

        def moved(old: Tensor[T], new: Tensor[Any], is_known: Tensor[dsl.bool_]) -> Tensor[T]:
            mixed = (1 - self.momentum) * widened(old) + self.momentum * new
            return dsl.stop_gradient(dsl.where(is_known, mixed.astype(old.dtype), old))

        unbiased = variance * count / dsl.maximum(count - 1, 1)
        layer = dataclasses.replace(
            self, mean=moved(self.mean, mean, count > 0), variance=moved(self.variance, unbiased, count > 1)
        )
        return self._normalize(x, mean, variance), layer

    def _normalize(
        self, x: Shaped[Tensor[T], "*batch c"], mean: Float[Tensor, "c"], variance: Float[Tensor, "c"]
    ) -> Shaped[Tensor[T], "*batch c"]:
        dtype = widened(self.scale).dtype
        factor = dsl.rsqrt(variance.astype(dtype) + self.eps) * self.scale.astype(dtype)
        return ((x.astype(dtype) - mean.astype(dtype)) * factor + self.bias.astype(dtype)).astype(x.dtype)
