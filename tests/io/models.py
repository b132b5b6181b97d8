"""Records to load into. The saved samples hold these, so their fields may only grow by ones with defaults."""

import collections
import enum
import functools
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import jax
import ml_dtypes
import numpy as np
import optax
from jaxtyping import Float, Int, Shaped

import dsl
from dsl import Tensor
from tests.io.support import values
from typeclasses import Floating

T = TypeVar("T", bound=Floating)


@dsl.record
class Linear(Generic[T]):
    weight: Shaped[Tensor[T], "d_in d_out"]
    bias: Shaped[Tensor[T], "d_out"]


@dsl.record(where="d % heads == 0")
class Block(Generic[T]):
    up: Annotated[Linear[T], dsl.dims(d_in="d", d_out="2*d")]
    down: Annotated[Linear[T], dsl.dims(d_in="2*d", d_out="d")]
    heads: int


@dsl.record
class Model(Generic[T]):
    table: Shaped[Tensor[T], "vocab d"]
    blocks: list[Block[T]]
    vocab: int
    scale: Shaped[Tensor[T], "d"] | None = None
    epsilon: float = 1e-5


def weights(layers=2, d=4, vocab=7, dtype=np.float32):
    """A `Model`'s arrays, as another framework would name them."""
    shapes = {"up.weight": (d, 2 * d), "up.bias": (2 * d,), "down.weight": (2 * d, d), "down.bias": (d,)}
    named = {"table": (vocab, d)} | {f"blocks.{i}.{name}": s for i in range(layers) for name, s in shapes.items()}
    return {name: values(*shape, dtype=dtype, start=10 * n) for n, (name, shape) in enumerate(named.items())}


class Padding(enum.Enum):
    SAME = 1
    VALID = 2


@dsl.record
class Config:
    kernel: tuple[int, int]
    padding: Padding


@dsl.record
class Identity:
    pass


@dsl.record
class Everything:
    layers: list[Linear | Identity]
    by_class: dict[int, Linear]
    pair: tuple[Float[Tensor, "n"], Int[jax.Array, "n"]]
    absent: Float[Tensor, "n"] | None
    empty: list[Linear]
    tensors: dict[str, Tensor]
    key: jax.Array
    config: Config
    activation: Callable[[Tensor], Tensor]
    state: Any
    plain: Any


def everything():
    linear = Linear(dsl.tensor(values(2, 3)), dsl.tensor(values(3, start=6)))
    return Everything(
        layers=[linear, Identity()],
        by_class={7: linear},
        pair=(dsl.tensor(values(2, dtype=ml_dtypes.bfloat16)), jax.numpy.arange(2)),
        absent=None,
        empty=[],
        tensors={
            "a.wide/int": dsl.tensor(2**40 + 1, dsl.i64),
            "c128": dsl.tensor([1 + 2**-40 * 1j], dsl.c128),
            "i4": dsl.tensor(np.array([-8, 7], ml_dtypes.int4)),
            "words": dsl.tensor([["é", ""], ["b", "c\0"]]),
            "bytes": dsl.tensor([b"\xff\0"]),
            "none": dsl.tensor(values(0, 3)),
        },
        key=jax.random.key(5),
        config=Config((3, 5), Padding.VALID),
        activation=dsl.relu,
        state={"step": 3, "moments": (dsl.tensor([0.5]), [dsl.tensor(True)])},
        plain=[float("-inf"), 1j, b"\0", {(1, 2): "é"}, dsl.bf16, np.dtype(np.int8), 2**70, None],
    )


@dsl.record
class Training:
    layers: collections.OrderedDict[str, Linear]
    optimizer: Any
    activation: Callable[[Tensor], Tensor]
    step: int


def training():
    linears = (Linear(dsl.tensor(values(2, 2, start=n)), dsl.tensor(values(2, start=n))) for n in (1, 5))
    layers = collections.OrderedDict(zip(["stem", "head"], linears, strict=True))
    moments = optax.ScaleByAdamState(jax.numpy.int32(12), layers["head"], layers["stem"])
    return Training(layers, (moments, optax.EmptyState()), _TRIPLE, 12)


_TRIPLE = functools.partial(dsl.multiply, 3.0)


def contents(value):
    """A tree in a form that `==` compares exactly, with its classes, dtypes and static fields."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return str(value.dtype), jax.random.key_data(value).tolist()
    if isinstance(value, Tensor | jax.Array | np.ndarray):
        return type(value).__name__, value.dtype, value.shape, np.asarray(value).tolist()
    if hasattr(value, "__dataclass_fields__"):
        return type(value), {name: contents(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return type(value), {key: contents(item) for key, item in value.items()}
    return type(value), [contents(item) for item in value] if isinstance(value, list | tuple) else value
