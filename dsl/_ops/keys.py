"""Random keys in the operators that only choose among elements. A key is a raw JAX array, and stays one."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from dsl._ops.tensor import Tensor

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)  # type: ignore[attr-defined]


def takes_keys(on_keys: Callable[..., Any]) -> Callable[[Kernel], Kernel]:
    """Below `@operator`: a call that has keys among its positional arguments goes to `on_keys`."""

    def attach(kernel: Kernel) -> Kernel:
        vars(kernel)["on_keys"] = on_keys
        return kernel

    return attach


def move_keys(keys: jax.Array, move: Callable[[Tensor[Any]], Tensor[Any]]) -> jax.Array:
    """Rearrange keys by a function of their bits, which lie along one more axis at the end."""
    moved = move(Tensor(jax.random.key_data(keys)))
    return jax.random.wrap_key_data(moved.array, impl=jax.random.key_impl(keys))  # type: ignore[no-any-return]
