"""The device of a tensor."""

from typing import Any

import jax

from dsl._core.precision import exactly
from dsl._core.sizes import describe
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E


def device_of(x: Tensor) -> Any:
    return None if x.dtype.kind == "O" or isinstance(x.array, jax.core.Tracer) else x.array.device


def moved(x: Tensor[E], device: Any) -> Tensor[E]:
    """`x` on a device or under a sharding. None leaves it where it is."""
    if device is None:
        return x
    if not isinstance(device, jax.Device | jax.sharding.Sharding):
        raise TypeError(f"a device is one of `jax.devices()` or a sharding, but got {device!r}")
    if x.dtype.kind == "O":
        raise TypeError(f"{describe(x)} cannot move to a device: strings stay on the host")
    return Tensor(exactly("to_device", lambda: jax.device_put(x.array, device), x, [x.dtype]))
