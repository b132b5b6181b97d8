"""`dsl.tensor` beside `np.array` plus `jax.device_put`, on a million elements: `python -m benchmarks.building`."""

import functools
import sys
import time
from collections.abc import Iterator

import jax
import numpy as np

import dsl
from benchmarks.timing import Row, show, timed

ROUNDS = 9


def ours(data, dtype):
    jax.block_until_ready(dsl.tensor(data))


def through_numpy(data, dtype):
    jax.device_put(np.array(data, dtype)).block_until_ready()


def rows() -> Iterator[Row]:
    floats = np.random.default_rng(0).normal(size=10**6)
    shapes = [(10**6,), (1000, 1000), (100, 100, 100), (500_000, 2)]
    cases = {f"floats {shape}": (floats.reshape(shape).tolist(), np.float32) for shape in shapes}
    cases["ints (1000, 1000)"] = ((floats * 1000).astype(int).reshape(1000, 1000).tolist(), np.int32)
    cases["one f32 array"] = (floats.astype(np.float32), np.float32)
    for name, case in cases.items():
        runs = [functools.partial(build, *case) for build in (ours, through_numpy)]
        yield Row.of(f"tensor from {name}", timed(runs, ROUNDS, clock=time.process_time))


if __name__ == "__main__":
    sys.exit(show(rows))
