"""Multi-head attention."""

from typing import Annotated, Any, ClassVar, Generic

from jaxtyping import Bool, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._dense import Linear
from dsl.nn._weights import DEFAULT_DTYPE, D, T


@dsl.record(where="d % heads == 0")
class MultiHeadAttention(Generic[T]):
    """Attention in `heads` heads of `d // heads` features, between four linear maps."""

    query: Annotated[Linear[T], dsl.dims(d_in="d", d_out="d")]
    key: Annotated[Linear[T], dsl.dims(d_in="d", d_out="d")]
    value: Annotated[Linear[T], dsl.dims(d_in="d", d_out="d")]
    output: Annotated[Linear[T], dsl.dims(d_in="d", d_out="d")]
    heads: int

    torch_names: ClassVar = {
        "in_proj_weight": ("query.weight", "key.weight", "value.weight"),
        "in_proj_bias": ("query.bias", "key.bias", "value.bias"),
        "q_proj": "query",  # as Hugging Face names them
        "k_proj": "key",
        "v_proj": "value",
        "out_proj": "output",
    }

    @classmethod
    @dsl.typed(where="d % heads == 0", prove=False)
    def init(
        cls: "type[MultiHeadAttention[Any]]",
        key: PRNGKeyArray,
        d: int,
        heads: int,
        *,
        bias: bool = True,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "MultiHeadAttention[D]":
        """Four layers as `Linear.init` makes them."""
        q, k, v, output = (Linear.init(part, d, d, bias=bias, dtype=dtype) for part in dsl.random.split(key, 4))
        return cls(q, k, v, output, heads)

    @dsl.typed(prove=False)
    def __call__(
        self,
        x: Shaped[Tensor[T], "*batch seq d"],
        *,
        mask: Bool[Tensor, "*batch seq seq"] | None = None,
        causal: bool = False,
    ) -> Shaped[Tensor[T], "*batch seq d"]:
        """Attend from each position of `x` to all of them, or with `causal` to those up to it.

        `mask` is True where a query (its row) sees a key (its column).
        """
        q, k, v = (self._split(layer(x)) for layer in (self.query, self.key, self.value))
        return self._merge(dsl.attention(q, k, v, mask=None if mask is None else mask[..., None, :, :], causal=causal))

    @dsl.typed(prove=False)
    def cross(
        self,
        x: Shaped[Tensor[T], "*batch seq d"],
        context: Shaped[Tensor[T], "*batch source d"],
        *,
        mask: Bool[Tensor, "*batch seq source"] | None = None,
    ) -> Shaped[Tensor[T], "*batch seq d"]:
        """Attend from each position of `x` to those of `context`."""
        q, k, v = map(self._split, (self.query(x), self.key(context), self.value(context)))
        return self._merge(dsl.attention(q, k, v, mask=None if mask is None else mask[..., None, :, :]))

    def _split(self, x: Shaped[Tensor[T], "*batch seq d"]) -> Shaped[Tensor[T], "*batch seq heads d//heads"]:
        return dsl.rearrange(x, "... (heads e) -> ... heads e", heads=self.heads)

    def _merge(self, x: Shaped[Tensor[T], "*batch seq heads d//heads"]) -> Shaped[Tensor[T], "*batch seq d"]:
        return self.output(dsl.rearrange(x, "... heads e -> ... (heads e)"))
