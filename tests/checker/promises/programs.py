"""Random programs that hold `causal` and `independent` to their word, against runs on real data.

python -m tests.checker.promises.programs FIRST_SEED COUNT
"""

import collections
import operator
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float32

import dsl

SHAPES = [(1, 2, 1), (2, 1, 2), (3, 4, 2), (2, 7, 3)]
"""Of `[batch seq d]`."""


def along(axis, function):
    """Run a function that works on the first axis."""
    return lambda x: jnp.moveaxis(function(jnp.moveaxis(x, axis, 0)), 0, axis)


def index(rng):
    scale, step, divisor = rng.choice([1, 1, 1, 2]), rng.choice([-2, -1, 0, 0, 1]), rng.choice([1, 1, 2])
    fit = rng.choice([lambda i, n: i, lambda i, n: i % n, lambda i, n: jnp.clip(i, 0, n - 1)])
    return lambda i, n: fit((i * scale + step) // divisor, n)


def mask(rng, depth=1):
    if depth and rng.random() < 0.4:
        join, a, b = rng.choice([operator.and_, operator.and_, operator.or_]), mask(rng, 0), mask(rng, 0)
        return lambda x: join(a(x), b(x))
    if rng.random() < 0.15:
        return lambda x: jnp.broadcast_to(x[None, :, 0, 0] > -0.5, (x.shape[0],) * 2)
    compare, at = rng.choice([operator.ge, operator.ge, operator.gt, operator.eq, operator.le]), index(rng)
    return lambda x: compare(at(jnp.arange(x.shape[0]), x.shape[0])[:, None], jnp.arange(x.shape[0])[None, :])


def attention(rng):
    visible, fill = mask(rng), rng.choice([-jnp.inf, -jnp.inf, -jnp.inf, -3.0, 0.0])
    weigh = rng.choice(
        [
            lambda s, m: jnp.nan_to_num(jax.nn.softmax(jnp.where(m, s, fill)), nan=0.5),
            lambda s, m: jax.nn.softmax(jnp.where(m | jnp.eye(m.shape[-1], dtype=bool), s, fill)),
            lambda s, m: jax.nn.softmax(s, where=m),
            lambda s, m: jnp.exp(jnp.tanh(s) + jnp.where(m, 0, fill)),
            lambda s, m: jnp.exp(jnp.tanh(s) + jnp.log(m.astype(s.dtype))),
            lambda s, m: s * m,
            lambda s, m: s * (1 - (~m).astype(s.dtype)),
            lambda s, m: (s * m).mT,
            lambda s, m: jax.nn.softmax(s) * m,
        ]
    )
    return lambda x: jnp.einsum("bqk,kbd->qbd", weigh(jnp.einsum("qbd,kbd->bqk", x, x), visible(x)[None]), x)


def shift(rng):
    count, step = rng.choice([-1, 1, 1, 2]), rng.choice([0, 1])
    return rng.choice(
        [
            lambda x: lax.pad(x, 0.5, [(count, -count, 0), (0, 0, 0), (0, 0, 0)]) if count < 2 else x,
            lambda x: jnp.roll(x, count, 0),
            lambda x: jnp.concatenate([x[:1], x, x[-1:]])[step * count + 1 - step :][: x.shape[0]] if count < 2 else x,
            lambda x: lax.dynamic_slice_in_dim(jnp.concatenate([0 * x[:1], x, x]), step - count % 2 + 1, x.shape[0]),
            lambda x: lax.dynamic_update_slice_in_dim(x, x[:1] if step else x[-1:], count, 0),
            lambda x: (
                jnp.repeat(x, 2, 0)[: x.shape[0]]
                if step
                else jnp.stack([x, x]).reshape(x.shape[0], 2, *x.shape[1:])[:, 0]
            ),
        ]
    )


def window(rng):
    width, gap = rng.choice([1, 2, 3]), rng.choice([1, 2])
    after = rng.choice([0, 0, min(1, (width - 1) * gap)])
    padding, taps = ((width - 1) * gap - after, after), np.float32(rng.choices([0, 1, 2], k=width))

    def convolve(x):
        lines = x.reshape(x.shape[0], -1, 1)
        layout = ("WNC", "WIO", "WNC")
        return lax.conv_general_dilated(lines, taps[:, None, None], (1,), [padding], None, (gap,), layout).reshape(
            x.shape
        )

    def pool(x):
        return lax.reduce_window(
            x, 0.0, lax.add, (width, 1, 1), (1, 1, 1), (padding, (0, 0), (0, 0)), None, (gap, 1, 1)
        )

    return rng.choice([convolve, pool])


def indexed(rng):
    at, mode = index(rng), rng.choice(["clip", "fill"])

    def places(x):
        return at(jnp.arange(x.shape[0]), x.shape[0])

    return rng.choice(
        [
            lambda x: x.at[places(x)].get(mode=mode, fill_value=0),
            lambda x: x.at[places(x)].add(x, mode=mode),
            lambda x: x.at[places(x), 0].max(x[:, -1], mode=mode),
            lambda x: x[jnp.where(x[:, 0, 0] > 0, jnp.arange(x.shape[0]), places(x))],
        ]
    )


def running(rng):
    function, reverse = rng.choice([lax.cumsum, lax.cummax]), rng.random() < 0.3
    return lambda x: function(x, 0, reverse)


def loop(rng):
    reverse, keeps, at = rng.random() < 0.3, rng.random() < 0.7, index(rng)
    start, last = rng.choice([0, 0, -1]), rng.random() < 0.2

    def scan(x):
        def step(carry, row):
            return (jnp.tanh(carry[0] + row), carry[0]), row + (carry[1] if keeps else 0)

        (final, _), rows = lax.scan(step, (x[start], 0 * x[0] + 1), x, reverse=reverse)
        return rows + final[None] if last else rows

    def counted(x):
        return lax.fori_loop(0, x.shape[0], lambda i, y: y.at[i].add((y if keeps else x)[at(i, x.shape[0])]), x)

    return rng.choice([scan, counted])


def whole(rng):
    return rng.choice([lambda x: x - x.mean(0), lambda x: x.sort(0), lambda x: x[::-1], lambda x: x * x[:1]])


def layer(rng, depth):
    roll = rng.random()
    if depth and roll < 0.3:
        a, b = layer(rng, depth - 1), layer(rng, depth - 1)
        return rng.choice(
            [
                lambda x: a(x) + b(x),
                lambda x: a(x) * b(x),
                lambda x: jnp.where(a(x) > 0, b(x), 0),
                lambda x: lax.cond(x[0, 0, 0] > 0, a, b, x),
                lambda x: lax.scan(lambda y, _: (jnp.tanh(a(y)), None), b(x), length=2)[0],
                lambda x: jax.grad(lambda y: (a(y) ** 2).sum())(x) if roll < 0.1 else jax.checkpoint(a)(x),
            ]
        )
    kind = rng.choice([attention, attention, shift, window, indexed, running, loop, whole])
    return along(rng.choice([0, 1, 1, 1, 2]), kind(rng))


def program(seed):
    rng = random.Random(seed)
    layers = [layer(rng, 1) for _ in range(rng.choice([1, 1, 2]))]

    def model(x: Float32[Array, "batch seq d"]) -> Float32[Array, "batch seq d"]:
        for each in layers:
            x = jnp.tanh(each(x)) + x / 2
        return x

    return model, rng.choice([("causal", "seq"), ("causal", "seq"), ("independent", "batch"), ("independent", "seq")])


def largest_leak(model, kind, name, shape, trials=4):
    """How far a change at one position moves the results that it must not reach."""
    axis, data, compiled = ["batch", "seq"].index(name), np.random.default_rng(1), jax.jit(model)
    places, largest = np.arange(shape[axis]), 0.0
    for source in np.repeat(places, trials):
        first, other = data.normal(size=(2, *shape)).astype(np.float32)
        second = np.where(np.indices(shape)[axis] == source, other * data.choice([1, 8]), first).astype(np.float32)
        safe = places < source if kind == "causal" else places != source
        moved = np.compress(safe, np.abs(compiled(first) - compiled(second)), axis)
        largest = max(largest, moved[np.isfinite(moved)].max(initial=0))
    return largest


def hold(seed):
    """The verdict on a program, once real runs have borne it out."""
    model, (kind, name) = program(seed)
    report = dsl.check(dsl.typed(**{kind: name})(model))
    if report.verdict == "proved":
        assert [largest_leak(model, kind, name, shape) for shape in SHAPES] == [0] * len(SHAPES), seed
    elif report.verdict == "refuted" and (error := report.diagnostics[0]).code == "leak":
        shape = tuple(error.counterexample[size] for size in ("batch", "seq", "d"))
        assert largest_leak(model, kind, name, shape, trials=60) > 0, seed
        return "leak"
    return report.verdict


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(collections.Counter(map(hold, range(first, first + count))))
