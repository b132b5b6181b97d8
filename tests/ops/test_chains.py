"""Random chains of operators give NumPy's values eagerly and under `dsl.jit`, where XLA fuses them.

A compiler's faults need a neighbour and a size, so the chains mix products, reductions and constants at 64 and more.
"""

import random

import numpy as np
import pytest

import dsl
from tests.ops.extremes import exact, is_float


class NumPy:
    """NumPy under the names of our operators."""

    def __getattr__(self, name):
        return getattr(np, name)

    def einsum(self, pattern, *arrays):
        return np.einsum(pattern.replace(" ", ""), *arrays)

    def full(self, shape, value, dtype):
        return np.full(shape, value, dtype)

    def relu(self, x):
        return np.maximum(x, 0)

    def cumulative_sum(self, x, axis):
        return np.cumsum(x, axis)

    def conv(self, x, kernel):
        return x @ kernel[0]

    def max_pool(self, x, window):
        return np.maximum(x[::2], x[1::2])


OPERANDS = {
    "argument": lambda xp, y: y,
    "ones": lambda xp, y: xp.ones_like(y),
    "zeros": lambda xp, y: xp.zeros_like(y),
    "full": lambda xp, y: xp.full_like(y, -2),
    "eye": lambda xp, y: xp.eye(len(y), dtype=y.dtype),
    "one element": lambda xp, y: xp.broadcast_to(y[1, 2], y.shape),
    "one row": lambda xp, y: xp.broadcast_to(y[1], y.shape),
    "one column": lambda xp, y: xp.broadcast_to(y[:, 1:2], y.shape),
}
PRODUCTS = {
    "x @ y": lambda xp, x, y: x @ y,
    "y @ x": lambda xp, x, y: y @ x,
    "einsum": lambda xp, x, y: xp.einsum("k a, b k -> b a", x, y),
    "tensordot": lambda xp, x, y: xp.tensordot(x, y, (0, 0)),
    "batched": lambda xp, x, y: (x.reshape((2, -1, len(x))) @ xp.stack([y, y])).reshape(x.shape),
    "conv": lambda xp, x, y: xp.conv(x[None], y[None])[0] if is_float(x.dtype) else x @ y,
}
STEPS = {
    "add": lambda xp, x, y: x + y,
    "subtract": lambda xp, x, y: y - x,
    "multiply": lambda xp, x, y: x * y,
    "maximum": lambda xp, x, y: xp.maximum(x, y),
    "where": lambda xp, x, y: xp.where(x > y, y, -x),
    "relu": lambda xp, x, y: xp.relu(x),
    "abs": lambda xp, x, y: abs(x),
    "clip": lambda xp, x, y: xp.clip(x, -5, 9),
    "transpose": lambda xp, x, y: x.T,
    "flip": lambda xp, x, y: xp.flip(x, 0),
    "roll": lambda xp, x, y: xp.roll(x, 3, 1),
    "concat": lambda xp, x, y: xp.concat([x[:9], y[9:]]),
    "tril": lambda xp, x, y: xp.tril(x),
    "less its max": lambda xp, x, y: x - x.max(1, keepdims=True),
    "plus a sum": lambda xp, x, y: x + y.sum(0).astype(x.dtype),
}
ENDS = {
    "sum 0": lambda xp, x: x.sum(0),
    "sum 1": lambda xp, x: x.sum(1),
    "sum": lambda xp, x: x.sum(),
    "max 0": lambda xp, x: x.max(0),
    "min 1": lambda xp, x: x.min(1),
    "argmax": lambda xp, x: x.argmax(0),
    "vecdot": lambda xp, x: xp.vecdot(x, xp.ones_like(x)),
    "running": lambda xp, x: xp.cumulative_sum(x, 0),
    "max_pool": lambda xp, x: xp.max_pool(x, (2,)),
    "trace": lambda xp, x: xp.trace(x),
    "sort": lambda xp, x: xp.sort(x, 0),
}


def draw_chain(rng):
    steps = rng.sample(list(STEPS), rng.randrange(3))
    if rng.random() < 0.75:
        steps.insert(rng.randint(0, len(steps)), rng.choice(list(PRODUCTS)))
    return [(step, rng.choice(list(OPERANDS))) for step in steps], rng.choice(list(ENDS))


def run(xp, chain, x, y):
    steps, end = chain
    for step, operand in steps:
        x = (PRODUCTS | STEPS)[step](xp, x, OPERANDS[operand](xp, y))
    return ENDS[end](xp, x)


def check_chains(seed, element, size, with_nan=False):
    rng = random.Random(seed)
    chains = [draw_chain(rng) for _ in range(12)]
    # Small whole numbers, so that the order of a sum hardly matters. Chains share none, or XLA would fuse less.
    arrays = np.random.default_rng(seed).integers(-3, 4, (len(chains), 2, size, size)).astype(element.dtype)
    if with_nan:
        arrays[:, 0, 5, 7] = np.nan
    inputs = [(dsl.tensor(x), dsl.tensor(y)) for x, y in arrays]

    def run_all(inputs):
        return [run(dsl, chain, *pair) for chain, pair in zip(chains, inputs, strict=True)]

    results = zip(chains, exact(arrays), run_all(inputs), dsl.jit(run_all, prove=False)(inputs), strict=True)

    for chain, pair, eager, compiled in results:
        with np.errstate(all="ignore"):
            expected = run(NumPy(), chain, *pair)
        assert eager.dtype == compiled.dtype, chain
        for way, result in (("eager", eager), ("compiled", compiled)):
            rtol = 1e-5 if is_float(result.dtype) else 0
            np.testing.assert_allclose(result, expected, rtol, err_msg=f"{way}: {chain}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("element", "size"), [(dsl.f32, 64), (dsl.f32, 130), (dsl.f64, 64), (dsl.i32, 64), (dsl.i8, 64)]
)
def test_a_chain_is_the_same_eagerly_compiled_and_in_numpy(element, size, seed):
    check_chains(seed + size, element, size)


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_passes_on_nan(seed):
    check_chains(seed, dsl.f32, 64, with_nan=True)
