"""Small eager operators beside the same calls in `jax.numpy`: `python -m benchmarks.eager_operators`."""

import sys
import timeit
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

import dsl
from benchmarks.timing import Row, show, timed

CALLS = [
    "add(x, x)",
    "add(x, bias)",
    "multiply(x, 2.0)",
    "subtract(1, x)",
    "less(x, x)",
    "exp(x)",
    "where(mask, x, 0.0)",
    "sum(x, 1)",
    "max(x, 1)",
    "argmax(x, 1)",
    "matmul(x, x)",
    "x + x",
    "x < x",
    "x @ x",
    "x.T",
    "x[0]",
    "x.reshape(16)",
    "concat([x, x])",
]
REPEATS, ROUNDS = 100, 60


def rows() -> Iterator[Row]:
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    data = {"x": x, "bias": x[0], "mask": x > 3}
    ours = vars(dsl) | {name: dsl.tensor(array) for name, array in data.items()}
    theirs = vars(jnp) | {name: jnp.asarray(array) for name, array in data.items()}
    for call in CALLS:
        timers = [timeit.Timer(call, globals=names) for names in (ours, theirs)]
        yield Row.of(f"eager {call}", timed(timers, ROUNDS, REPEATS), 1.3)


if __name__ == "__main__":
    sys.exit(show(rows))
