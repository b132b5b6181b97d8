"""The dtype that layers are generic in, and how their weights start."""

from typing import Any

from jaxtyping import PRNGKeyArray, Shaped
from typing_extensions import TypeVar

import dsl
from dsl import Tensor
from typeclasses import Floating

T = TypeVar("T", bound=Floating, covariant=True, default=Any)
"""The dtype of a layer."""

D = TypeVar("D", bound=Floating, default=Any)
"""The dtype that `init` is asked for. Given `Linear.init(...)`, pyright fixes `T` before it reads the arguments."""

DEFAULT_DTYPE: Any = dsl.f32


def lecun_normal(key: PRNGKeyArray, fan_in: int, fan_out: int, dtype: type[D]) -> Shaped[Tensor[D], "fan_in fan_out"]:
    """Normal weights of variance `1 / fan_in`, with which a layer keeps its input's variance."""
    deviation: float = max(fan_in, 1) ** -0.5
    return dsl.random.normal(key, (fan_in, fan_out), dtype) * deviation


def widened(x: Shaped[Tensor[D], "*shape"]) -> Shaped[Tensor[Any], "*shape"]:
    """16-bit floats as f32, for statistics and angles, which they are too coarse for."""
    return x.astype(dsl.f32) if x.dtype.itemsize == 2 else x
