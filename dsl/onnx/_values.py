"""The values that flow through a graph: tensors, sequences of them (lists), and absent optionals (None).

A tensor whose array is NumPy's is *on the host*: it is known while tracing, and has all its 64 bits whatever JAX's
settings are. Constants and everything computed from shapes stay there until a kernel needs them.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from dsl._core.precision import is_transformed, require_kept
from dsl._core.sizes import is_symbolic
from dsl._ops import Tensor
from dsl.onnx._errors import needs_values

Value: TypeAlias = "Tensor | list[Tensor] | None"
Array: TypeAlias = np.ndarray[Any, Any]

INT64 = np.dtype(np.int64)
HOST_ONLY = frozenset(map(np.dtype, (object, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn)))
"""The dtypes that XLA cannot hold."""
SMALL = 1024
"""The most elements that are computed on the host while tracing. More would bloat the compiled program."""


class Sizes:
    """A host array of integers, some of which are the symbolic sizes of a proof."""

    def __init__(self, items: Array, dtype: np.dtype[Any]) -> None:
        self.items = items
        self.shape = items.shape
        self.dtype = dtype


class EmptySequence(list[Tensor]):
    """A sequence that has no item to tell its dtype."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype


jax.tree_util.register_pytree_node(
    EmptySequence, lambda empty: ((), empty.dtype), lambda dtype, _: EmptySequence(dtype)
)


def host(data: Any, dtype: Any = None) -> Tensor:
    return Tensor(np.asarray(data, dtype))


def from_sizes(items: Any, dtype: np.dtype[Any] = INT64) -> Tensor:
    """A host tensor of integers, which may be symbolic."""
    array = np.array(items, object)
    return Tensor(Sizes(array, dtype) if any(map(is_symbolic, array.flat)) else array.astype(dtype))


def on_host(value: Value) -> bool:
    return isinstance(value, Tensor) and isinstance(value.array, np.ndarray | Sizes)


def is_small(shape: Sequence[int]) -> bool:
    return not any(map(is_symbolic, shape)) and math.prod(shape) <= SMALL


def is_known(x: Tensor) -> bool:
    return not isinstance(x.array, jax.core.Tracer | Sizes)


def is_tracing() -> bool:
    """Whether JAX is recording operations, so that even those on known values give unknown results."""
    return is_transformed() and isinstance(jax.lax.iota(np.int32, 1), jax.core.Tracer)


def known(x: Tensor, role: str) -> Array:
    """The elements of a tensor. `role` says why they are needed, for the error if they are traced."""
    if not is_known(x):
        raise needs_values(role)
    return np.asarray(x.array)


def known_sizes(x: Tensor, role: str) -> Array:
    """As `known`, but the elements may be symbolic sizes."""
    return x.array.items if isinstance(x.array, Sizes) else known(x, role)


def to_device(x: Tensor, operator: str = "an ONNX operator") -> Tensor:
    """A tensor that kernels take. One that is known stays known, so that the core can check it as an index."""
    array: Any = x.array
    require_kept(operator, [array.dtype])
    if isinstance(array, Sizes):
        items = [jnp.asarray(item, array.dtype) for item in array.items.flat]
        return Tensor(jnp.stack(items).reshape(array.shape))
    if not isinstance(array, np.ndarray) or array.dtype in HOST_ONLY:
        return x
    with jax.ensure_compile_time_eval():
        return Tensor(jax.device_put(array))


def to_host(x: Tensor) -> Tensor:
    """The same tensor, on the host if it is known and small."""
    return host(x.array) if is_known(x) and is_small(x.shape) else _sizes_behind.get(id(x), x)


_sizes_behind: dict[int, Tensor] = {}
"""For the tensors of sizes that a proof has handed to the user's code, by identity: what they hold."""


def result_of(x: Tensor) -> Tensor:
    """A tensor for the user's code. If it comes back, `to_host` still knows the sizes in it."""
    if is_known(x):
        with jax.enable_x64(True):
            return to_device(x)
    result = to_device(x) if isinstance(x.array, Sizes) else x
    if result is not x:
        _sizes_behind[id(result)] = x
        weakref.finalize(result, _sizes_behind.pop, id(result))
    return result


def tensors_in(values: Sequence[Value]) -> list[Tensor]:
    return [x for value in values if value is not None for x in (value if isinstance(value, list) else [value])]


def map_tensors(function: Callable[[Tensor], Tensor], value: Value) -> Any:
    if isinstance(value, list):
        return [function(x) for x in value] if value else value
    return None if value is None else function(value)
