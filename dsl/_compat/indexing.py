"""Hearing of an index that JAX would refuse. JAX has no protocol by which another class can index its arrays.

Every `array[index]` passes through this file, so its frames count as JAX's own.
"""

import functools
from collections.abc import Callable
from typing import Any

from jax._src import source_info_util, traceback_util
from jax._src.numpy import indexing


def route_indexing(cls: type, read: Callable[[Any, Any], Any]) -> None:
    """Send `array[index]` to `read` if the index is, or holds, an instance of `cls`."""
    native = indexing.rewriting_take

    @functools.wraps(native)
    def take(array: Any, index: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = type(index) is cls or (type(index) is tuple and cls in map(type, index))
        if is_ours and not (args or kwargs):  # `array.at[index].get(...)` has options of its own
            return read(array, index)
        return native(array, index, *args, **kwargs)

    source_info_util.register_exclusion(__file__)
    traceback_util.register_exclusion(__file__)
    indexing.rewriting_take = take  # type: ignore[assignment]
