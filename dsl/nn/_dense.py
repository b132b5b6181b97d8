"""Layers that are matrices: linear maps, tables of embeddings, and MLPs."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeAlias

from jaxtyping import Integer, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import DEFAULT_DTYPE, D, T, lecun_normal

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "silu"]
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": dsl.gelu,
    "gelu_tanh": functools.partial(dsl.gelu, approximate=True),
    "relu": dsl.relu,
    "silu": dsl.silu,
}


@dsl.record
class Linear(Generic[T]):
    """`x @ weight + bias`, along the last axis."""

    weight: Shaped[Tensor[T], "d_in d_out"]
    bias: Shaped[Tensor[T], "d_out"] | None = None

    torch_shapes: ClassVar = {"weight": "d_out d_in"}

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[Linear[Any]]",
        key: PRNGKeyArray,
        d_in: int,
        d_out: int,
        *,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "Linear[D]":
        """Normal weights of variance `1 / d_in`, and a bias of zeros."""
        return cls(lecun_normal(key, d_in, d_out, dtype), dsl.zeros(d_out, dtype) if bias else None)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch d_in"]) -> Shaped[Tensor[T], "*batch d_out"]:
        y = x @ self.weight
        return y if self.bias is None else y + self.bias


@dsl.record
class Embedding(Generic[T]):
    """A vector for each token: a row of `weight`."""

    weight: Shaped[Tensor[T], "vocab d"]

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[Embedding[Any]]", key: PRNGKeyArray, vocab: int, d: int, *, dtype: type[D] = DEFAULT_DTYPE
    ) -> "Embedding[D]":
        """Normal rows of variance `1 / d`."""
        return cls(lecun_normal(key, d, vocab, dtype).T)

    @dsl.typed(prove=False)
    def __call__(self, tokens: Integer[Tensor, "*batch"]) -> Shaped[Tensor[T], "*batch d"]:
        return dsl.take(self.weight, tokens, axis=0)

    @dsl.typed(prove=False)
    def logits(self, x: Shaped[Tensor[T], "*batch d"]) -> Shaped[Tensor[T], "*batch vocab"]:
        """The dot product with each token's vector: an output layer that shares these weights."""
        return x @ self.weight.T


@dsl.record
class MLP(Generic[T]):
    """`down(activation(up(x)))`."""

    up: Annotated[Linear[T], dsl.dims(d_in="d_in", d_out="hidden")]
    down: Annotated[Linear[T], dsl.dims(d_in="hidden", d_out="d_out")]
    activation: Activation = "gelu"

    def __post_init__(self) -> None:
        _require_activation(self.activation)

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[MLP[Any]]",
        key: PRNGKeyArray,
        d_in: int,
        hidden: int,
        d_out: int,
        *,
        activation: Activation = "gelu",
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "MLP[D]":
        """Two layers as `Linear.init` makes them."""
        up_key, down_key = dsl.random.split(key)
        up = Linear.init(up_key, d_in, hidden, bias=bias, dtype=dtype)
        return cls(up, Linear.init(down_key, hidden, d_out, bias=bias, dtype=dtype), activation)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch d_in"]) -> Shaped[Tensor[T], "*batch d_out"]:
        return self.down(_ACTIVATIONS[self.activation](self.up(x)))


@dsl.record
class GatedMLP(Generic[T]):
    """`down(activation(gate(x)) * up(x))`. With "silu" it is SwiGLU, and with "gelu" GEGLU."""

    gate: Annotated[Linear[T], dsl.dims(d_in="d_in", d_out="hidden")]
    up: Annotated[Linear[T], dsl.dims(d_in="d_in", d_out="hidden")]
    down: Annotated[Linear[T], dsl.dims(d_in="hidden", d_out="d_out")]
    activation: Activation = "silu"

    torch_names: ClassVar = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down"}

    def __post_init__(self) -> None:
        _require_activation(self.activation)

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[GatedMLP[Any]]",
        key: PRNGKeyArray,
        d_in: int,
        hidden: int,
        d_out: int,
        *,
        activation: Activation = "silu",
        bias: bool = False,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "GatedMLP[D]":
        """Three layers as `Linear.init` makes them."""
        maps = zip(dsl.random.split(key, 3), ((d_in, hidden), (d_in, hidden), (hidden, d_out)), strict=True)
        gate, up, down = (Linear.init(part, *shape, bias=bias, dtype=dtype) for part, shape in maps)
        return cls(gate, up, down, activation)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[T], "*batch d_in"]) -> Shaped[Tensor[T], "*batch d_out"]:
        return self.down(_ACTIVATIONS[self.activation](self.gate(x)) * self.up(x))


def _require_activation(name: Activation) -> None:
    if name not in _ACTIVATIONS:
        raise ValueError(f"there is no activation {name!r}; choose one of {', '.join(_ACTIVATIONS)}")
