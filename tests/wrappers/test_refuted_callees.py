"""A function that is refuted never runs, though its caller is right."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor

Matrix, Square = Float[Tensor, "n m"], Float[Tensor, "n n"]


def doubled(x: Matrix) -> Matrix:
    return x + x.T


def calling(callee):
    @dsl.jit
    def caller(x: Square) -> Square:
        return callee(x)

    return caller


@pytest.mark.parametrize("wrap", [dsl.typed, dsl.jit, lambda function: jax.jit(dsl.typed(function))])
def test_it_raises_at_every_call(wrap):
    caller = calling(callee := wrap(doubled))

    for function in (caller, caller, callee):
        with pytest.raises(dsl.ShapeError, match="cannot broadcast"):
            function(dsl.ones((2, 2)))


def test_it_raises_in_every_thread():
    caller, x = calling(dsl.typed(doubled)), dsl.ones((3, 3))

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(caller, x) for _ in range(4)]

    assert all(isinstance(call.exception(), dsl.ShapeError) for call in calls)


def test_it_leaves_nothing_in_a_cache():
    @functools.cache
    @dsl.typed
    def table(n: int, m: int) -> Matrix:
        return dsl.tensor(np.ones((m, n), np.float32))

    @dsl.jit
    def caller(x: Float[Tensor, "3 3"]) -> Float[Tensor, "3 3"]:
        return x + table(3, 3)

    for _ in range(2):
        with pytest.raises(dsl.ShapeError, match="table returns"):
            caller(dsl.ones((3, 3)))


def test_it_is_not_exported():
    with pytest.raises(dsl.ShapeError, match="cannot broadcast"):
        dsl.export(calling(dsl.typed(doubled)))
