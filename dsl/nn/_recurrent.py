"""Recurrent cells. Each takes one step; `dsl.scan` runs it along a sequence."""

from typing import Annotated, Any, ClassVar, Generic

from jaxtyping import PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._dense import Linear
from dsl.nn._weights import DEFAULT_DTYPE, D, T

# PyTorch's `GRU` and `LSTM` of one layer have the weights of a cell, under names that end in `_l0`.
_TORCH_NAMES = {
    f"{part}_{theirs}{layer}": f"{ours}.{part}"
    for part in ("weight", "bias")
    for theirs, ours in (("ih", "input"), ("hh", "recurrent"))
    for layer in ("", "_l0")
}


@dsl.record
class GRUCell(Generic[T]):
    """A gated recurrent unit. Each map gives the reset gate, the update gate and the candidate, in that order."""

    input: Annotated[Linear[T], dsl.dims(d_in="d_in", d_out="3*hidden")]
    recurrent: Annotated[Linear[T], dsl.dims(d_in="hidden", d_out="3*hidden")]

    torch_names: ClassVar = _TORCH_NAMES

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[GRUCell[Any]]",
        key: PRNGKeyArray,
        d_in: int,
        hidden: int,
        *,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "GRUCell[D]":
        """Two layers as `Linear.init` makes them."""
        maps = zip(dsl.random.split(key), (d_in, hidden), strict=True)
        return cls(*(Linear.init(part, size, 3 * hidden, bias=bias, dtype=dtype) for part, size in maps))

    @dsl.typed(prove=False)
    def __call__(
        self, x: Shaped[Tensor[T], "*batch d_in"], state: Shaped[Tensor[T], "*batch hidden"]
    ) -> Shaped[Tensor[T], "*batch hidden"]:
        """The next state, which is also the output."""
        x_reset, x_update, x_candidate = dsl.split(self.input(x), 3, axis=-1)
        reset, update, candidate = dsl.split(self.recurrent(state), 3, axis=-1)
        candidate = dsl.tanh(x_candidate + dsl.sigmoid(x_reset + reset) * candidate)
        kept = dsl.sigmoid(x_update + update)
        return kept * state + (1 - kept) * candidate


@dsl.record
class LSTMCell(Generic[T]):
    """A long short-term memory. Each map gives the input gate, the forget gate, the candidate and the output gate."""

    input: Annotated[Linear[T], dsl.dims(d_in="d_in", d_out="4*hidden")]
    recurrent: Annotated[Linear[T], dsl.dims(d_in="hidden", d_out="4*hidden")]

    torch_names: ClassVar = _TORCH_NAMES

    @classmethod
    @dsl.typed(prove=False)
    def init(
        cls: "type[LSTMCell[Any]]",
        key: PRNGKeyArray,
        d_in: int,
        hidden: int,
        *,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "LSTMCell[D]":
        """Two layers as `Linear.init` makes them."""
        maps = zip(dsl.random.split(key), (d_in, hidden), strict=True)
        return cls(*(Linear.init(part, size, 4 * hidden, bias=bias, dtype=dtype) for part, size in maps))

    @dsl.typed(prove=False)
    def __call__(
        self,
        x: Shaped[Tensor[T], "*batch d_in"],
        state: tuple[Shaped[Tensor[T], "*batch hidden"], Shaped[Tensor[T], "*batch hidden"]],
    ) -> tuple[Shaped[Tensor[T], "*batch hidden"], Shaped[Tensor[T], "*batch hidden"]]:
        """The next state, which is the pair `(output, memory)`."""
        output, memory = state
        write, keep, candidate, read = dsl.split(self.input(x) + self.recurrent(output), 4, axis=-1)
        memory = dsl.sigmoid(keep) * memory + dsl.sigmoid(write) * dsl.tanh(candidate)
        return dsl.sigmoid(read) * dsl.tanh(memory), memory
