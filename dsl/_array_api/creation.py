"""The standard's ways to make a tensor: ours, with its `device=` and `copy=`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.frames import boundary
from dsl._ops import creation
from dsl._ops.building import tensor
from dsl._ops.devices import device_of, moved
from dsl._ops.layout import shaping
from dsl._ops.tensor import Tensor


def with_device(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(make)
    def call(*args: Any, device: Any = None, **kwargs: Any) -> Tensor:
        return moved(make(*args, **kwargs), device)

    signature = inspect.signature(make)
    added = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(call)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), added])
    return boundary(call)


arange = with_device(creation.arange)
eye = with_device(creation.eye)
full = with_device(creation.full)
linspace = with_device(creation.linspace)
ones = with_device(creation.ones)
zeros = empty = with_device(creation.zeros)


@boundary
def zeros_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`dsl.zeros_like`, by default on the device of `x`."""
    return _beside(x, creation.zeros_like(x, dtype), device)


@boundary
def ones_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`dsl.ones_like`, by default on the device of `x`."""
    return _beside(x, creation.ones_like(x, dtype), device)


@boundary
def full_like(x: Tensor, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """`dsl.full_like`, by default on the device of `x`."""
    return _beside(x, creation.full_like(x, fill_value, dtype), device)


empty_like = zeros_like


@boundary
def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """`dsl.tensor`. An array is converted to `dtype` as by `astype`; Python values must fit it."""
    if isinstance(obj, Tensor | jax.Array | np.ndarray):
        given = obj if isinstance(obj, Tensor) else tensor(obj)
        result = given if dtype is None else shaping.astype(given, dtype)
    else:
        given = result = tensor(_numbers(obj), dtype)
    is_shared = isinstance(obj, Tensor | jax.Array) and result.dtype == obj.dtype
    if copy is False and not (is_shared and device in (None, device_of(given))):
        raise ValueError("asarray needs a copy to read host data, or to change a dtype or a device: drop `copy=False`")
    return _copied(moved(result, device), copy and is_shared)


@boundary
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor from anything with `__dlpack__`. Another library's memory is shared only with `copy=False`."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    with jax.enable_x64(True):
        shared: Tensor = Tensor(jnp.from_dlpack(x, device=device, copy=False if copy is False else None))
    return _copied(shared, copy is not False)  # its owner may go on to change it


@boundary
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`dsl.astype`. With `copy`, the result never shares the memory of `x`."""
    result: Tensor = shaping.astype(x, dtype)
    return _copied(moved(result, device), copy and result is x)


@boundary
def reshape(x: Tensor, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    """`dsl.reshape`. With `copy`, the result never shares the memory of `x`."""
    return _copied(shaping.reshape(x, shape), copy)


def _numbers(data: Any) -> Any:
    """The standard reads an object with the buffer protocol as numbers, and `dsl.tensor` reads bytes as a string."""
    return np.asarray(memoryview(data)) if isinstance(data, bytes | bytearray | memoryview) else data


def _beside(x: Tensor, made: Tensor, device: Any) -> Tensor:
    is_placed = device_of(x) is not None and x.array.committed
    return moved(made, device_of(x) if device is None and is_placed else device)


def _copied(x: Tensor, copy: bool | None) -> Tensor:
    """A copy matters only to one who donates or shares the memory, since a tensor cannot change."""
    if not copy or device_of(x) is None:
        return x
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return Tensor(jax.block_until_ready(jnp.copy(x.array)))
