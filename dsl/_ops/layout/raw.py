"""A raw JAX array indexed by a tensor. Keys are read as a tensor would be, and any other array is a mistake."""

from typing import Any

from dsl._compat.indexing import route_indexing
from dsl._core.frames import boundary
from dsl._core.mistakes import raw_array_repair
from dsl._core.sizes import describe
from dsl._ops.keys import is_key, move_keys
from dsl._ops.layout.selection import ALL, select
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError


@boundary
def _read(array: Any, index: Any) -> Any:
    if not is_key(array):
        summary = f"a tensor is used as an index of {describe(array)}, which is a raw array"
        raise DTypeError(summary, raw_array_repair(), code="not-a-tensor")
    select("indexing", Tensor(array), index)  # for errors in terms of the keys, and not of their bits
    entries = index if isinstance(index, tuple) else (index,)
    return move_keys(array, lambda bits: bits[(*entries, ALL)])


def let_tensors_index_keys() -> None:
    route_indexing(Tensor, _read)
