"""Layers that normalise the last axis."""

from typing import Any, ClassVar, Generic

from jaxtyping import Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import DEFAULT_DTYPE, D, T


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
