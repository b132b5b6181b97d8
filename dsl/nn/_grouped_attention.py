"""Grouped-query attention, and the key-value cache with which it generates."""

import math
from typing import Annotated, Any, ClassVar, Generic, TypeAlias

from jaxtyping import Bool, Int32, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._dense import Linear
from dsl.nn._rotary import Rotary
from dsl.nn._weights import DEFAULT_DTYPE, D, T


@dsl.record
class KVCache(Generic[T]):
    """The keys and values of the first `length` positions. Its size is fixed, so all steps share one compilation."""

    keys: Shaped[Tensor[T], "batch room kv_heads e"]
    values: Shaped[Tensor[T], "batch room kv_heads e"]
    length: Int32[Tensor, ""]


_Cache: TypeAlias = Annotated[KVCache[T], dsl.dims(batch="batch", room="room", kv_heads="kv_heads", e="e")]


@dsl.record(where="heads % kv_heads == 0, e % 2 == 0")
class GroupedQueryAttention(Generic[T]):
    """Attention in `heads` heads of `e` features, in which runs of neighbouring heads share keys and values.

    With a `rotary_base`, queries and keys go through `Rotary(rotary_base)`.
    """

    query: Annotated[Linear[T], dsl.dims(d_in="d", d_out="heads*e")]
    key: Annotated[Linear[T], dsl.dims(d_in="d", d_out="kv_heads*e")]
    value: Annotated[Linear[T], dsl.dims(d_in="d", d_out="kv_heads*e")]
    output: Annotated[Linear[T], dsl.dims(d_in="heads*e", d_out="d")]
    heads: int
    kv_heads: int
    rotary_base: float | None  # no default: other programs' files do not hold it, and a wrong one fits every shape

    torch_names: ClassVar = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "o_proj": "output"}

    @classmethod
    @dsl.typed(where="heads % kv_heads == 0, e % 2 == 0", prove=False)
    def init(
        cls: "type[GroupedQueryAttention[Any]]",
        key: PRNGKeyArray,
        d: int,
        heads: int,
        kv_heads: int,
        e: int,
        *,
        rotary_base: float | None = None,
        bias: bool = False,
        dtype: type[D] = DEFAULT_DTYPE,
    ) -> "GroupedQueryAttention[D]":
        """Four layers as `Linear.init` makes them."""
        shapes = (d, heads * e), (d, kv_heads * e), (d, kv_heads * e), (heads * e, d)
        maps = zip(dsl.random.split(key, 4), shapes, strict=True)
        q, k, v, output = (Linear.init(part, *shape, bias=bias, dtype=dtype) for part, shape in maps)
        return cls(q, k, v, output, heads, kv_heads, rotary_base)

    @dsl.typed(prove=False)
    def __call__(
        self,
        x: Shaped[Tensor[T], "batch seq d"],
        *,
        mask: Bool[Tensor, "batch seq seq"] | None = None,
        causal: bool = False,
    ) -> Shaped[Tensor[T], "batch seq d"]:
        """Attend from each position of `x` to all of them, or with `causal` to those up to it.

        `mask` is True where a query (its row) sees a key (its column).
        """
        q, k, v = self._project(x, dsl.arange(x.shape[-2]))
        return self._merge(dsl.attention(q, k, v, mask=None if mask is None else mask[:, None], causal=causal))

    @dsl.typed(prove=False)
    def empty_cache(self, batch: int, room: int) -> _Cache[T]:
        """A cache for `batch` sequences of up to `room` positions."""
        weight = self.key.weight
        shape = batch, room, self.kv_heads, weight.shape[1] // self.kv_heads
        return KVCache(dsl.zeros(shape, weight.dtype), dsl.zeros(shape, weight.dtype), dsl.zeros((), dsl.i32))

    @dsl.typed(prove=False)
    def extend(
        self, x: Shaped[Tensor[T], "batch seq d"], cache: _Cache[T]
    ) -> tuple[Shaped[Tensor[T], "batch seq d"], _Cache[T]]:
        """Causal attention for the positions that follow those in `cache`, and the cache with them added.

        Writing past its room is an `IndexError`. Where indices are not checked, those positions give NaN.
        """
        seq, room = x.shape[1], cache.keys.shape[1]
        positions = cache.length + dsl.arange(seq)
        q, k, v = self._project(x, positions)
        keys, values = cache.keys.set((slice(None), positions), k), cache.values.set((slice(None), positions), v)
        y = self._merge(dsl.attention(q, keys, values, mask=dsl.arange(room)[None, :] <= positions[:, None]))
        return dsl.where(positions[:, None] < room, y, math.nan), KVCache(keys, values, cache.length + seq)

    def _project(
        self, x: Shaped[Tensor[T], "batch seq d"], positions: Int32[Tensor, "seq"]
    ) -> tuple[
        Shaped[Tensor[T], "batch seq heads e"],
        Shaped[Tensor[T], "batch seq kv_heads e"],
        Shaped[Tensor[T], "batch seq kv_heads e"],
    ]:
        maps = (self.query, self.heads), (self.key, self.kv_heads), (self.value, self.kv_heads)
        q, k, v = (dsl.rearrange(layer(x), "... (n e) -> ... n e", n=heads) for layer, heads in maps)
        if self.rotary_base is None:
            return q, k, v
        rotary = Rotary(self.rotary_base)
        return rotary(q, positions), rotary(k, positions), v

    def _merge(self, x: Shaped[Tensor[T], "batch seq heads e"]) -> Shaped[Tensor[T], "batch seq d"]:
        return self.output(dsl.rearrange(x, "... heads e -> ... (heads e)"))
