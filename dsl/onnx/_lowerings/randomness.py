"""Operators that draw random numbers, on the host. With a `seed`, every call draws the same ones."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

import dsl
from dsl._ops import Tensor
from dsl._ops.host import NeedsValues
from dsl.onnx._lowerings.common import widened
from dsl.onnx._schemas import dtype_of
from dsl.onnx._table import Data, Float, Int, lowering, require
from dsl.onnx._values import Value, host, is_tracing, to_device

_may_call_back = contextvars.ContextVar("may_call_back", default=False)


@contextlib.contextmanager
def drawing_by_callback() -> Iterator[None]:
    """For a trace that no transform will see: each run of its program asks the host for new numbers."""
    token = _may_call_back.set(True)
    try:
        yield
    finally:
        _may_call_back.reset(token)


def _generator(operator: str, seed: float | None) -> np.random.RandomState:
    if seed is None and is_tracing():
        raise NeedsValues(
            f"{operator} draws new numbers at each call, so it cannot be compiled"
            "\n  = call it outside `jit`, or use dsl.random, which takes a key"
        )
    return np.random.RandomState(None if seed is None else int(seed) % 2**32)


def _draws(name: str, distribution: str, first: str, second: str) -> None:
    def draw(shape: Any, dtype: np.dtype[Any], seed: float | None = None, **parameters: float) -> Tensor:
        def sample() -> Any:
            method = getattr(_generator(name, seed), distribution)
            return method(parameters[first], parameters[second], tuple(shape)).astype(dtype)

        if seed is None and _may_call_back.get() and dtype.itemsize < 8:  # JAX would narrow a callback's f64
            return Tensor(io_callback(sample, jax.ShapeDtypeStruct(tuple(shape), dtype)))
        return host(sample())

    @lowering(name, compiles=False)
    def in_shape(*, shape: list[int], dtype: int, **parameters: Any) -> Tensor:
        return draw(shape, dtype_of(dtype), **parameters)

    @lowering(f"{name}Like", compiles=False)
    def like(x: Value, *, dtype: int | None = None, **parameters: Any) -> Tensor:
        assert isinstance(x, Tensor)
        return draw(x.shape, x.dtype if dtype is None else dtype_of(dtype), **parameters)


_draws("RandomNormal", "normal", "mean", "scale")
_draws("RandomUniform", "uniform", "low", "high")


@lowering("Multinomial", compiles=False)
def multinomial(logits: Data, *, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    require(logits.ndim == 2, "Multinomial needs [batch classes]", host(logits))
    noise = _generator("Multinomial", seed).gumbel(size=(len(logits), sample_size, logits.shape[1]))
    return host((logits[:, None].astype(float) + noise).argmax(-1), dtype_of(dtype))


@lowering("Dropout")
def dropout(
    x: Tensor, ratio: Float | None = None, training: Int | None = None, *, version: int, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    ratio = 0.5 if ratio is None else float(ratio)
    if not training or ratio == 0:
        return x, dsl.ones(x.shape, dsl.bool_ if version >= 10 else x.dtype)
    require(0 <= ratio < 1, f"Dropout needs a ratio from 0 to below 1, but it is {ratio}")
    kept = to_device(host(_generator("Dropout", seed).uniform(size=x.shape) >= ratio))
    return dsl.where(kept, widened(x) / (1 - ratio), 0).astype(x.dtype), kept
