"""One piece of work in `dsl`, in plain JAX and in PyTorch, timed in turn."""

import functools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from benchmarks.timing import Row, in_turn, require_close

PAUSE = 0.05
"""PyTorch's threads spin for a while after a call."""


def seconds(run: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


def compare(work, ours, plain, torch, *, rounds, goal=None, tolerance=1e-3) -> Iterator[Row]:
    """A row for each peer, once all three agree. The goal is for plain JAX's."""
    expected = np.asarray(torch())
    for run in ours, plain:
        require_close(work, np.asarray(run()), expected, tolerance)
    times = in_turn([functools.partial(seconds, run) for run in (ours, plain, torch)], rounds)
    yield Row.of(f"{work}: plain JAX", times[:, [0, 1]], goal)
    yield Row.of(f"{work}: PyTorch", times[:, [0, 2]])
