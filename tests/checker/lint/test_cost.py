import cProfile
import functools
import pstats

import jax.numpy as jnp
from jax import nn

from dsl._checker import lint
from dsl._checker.ir.flattening import flatten
from tests.checker.lint.harness import table, trace

LAYERS = {
    "attention": ("n n, bool: n", lambda x, m: x + nn.softmax(jnp.where(m, x @ x.T, -1e9)) @ x),
    "broadcasts": ("n 1, n", lambda x, y: x * y + y),
    "scrambles": ("n m, f32:", lambda x, y: x.reshape(x.shape[::-1]) * y),
    "casts": ("n 1, n", lambda x, y: ((x - y).sum(), x.astype("float16").astype("float32"))[1]),
    "views": ("u8: n m, u8:", lambda x, y: ((x + y) / 2, x.T)[1]),
}


def calls_to_check(arguments, layer, depth):
    jaxpr, sizing = trace(arguments, lambda x, y: functools.reduce(layer, [y] * depth, x), symbolic=True)
    with cProfile.Profile() as profile:
        lint.find_warnings(flatten(jaxpr, sizing, __file__))
    return pstats.Stats(profile).total_calls


@table("arguments, layer", LAYERS)
def test_work_grows_with_the_length_of_the_trace(arguments, layer):
    short, middle, long = (calls_to_check(arguments, layer, depth) for depth in (60, 120, 240))

    # The first layers are cheaper, since there is less behind them to search. Quadratic work would give 4.
    assert long - middle < 2.5 * (middle - short)
