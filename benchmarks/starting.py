"""What is paid once, each time in a new process: `python -m benchmarks.starting`."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, in_turn, show

TIMED = """
import time
{setup}
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""

# The prompt is short, so that the figure is of proof and compilation, and not of arithmetic.
GPT2 = """
import jax, jax.numpy as jnp, dsl
from benchmarks import plain_gpt2 as plain
from examples import gpt2
model = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(gpt2.untrained))
weights, ids = jax.block_until_ready((plain.weights_of(model), jnp.zeros((1, 8), jnp.int32)))
"""


def seconds(statement: str, setup: str, bytecode: str) -> float:
    # The round that warms up compiles the sources, as an installation does.
    variables = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", TIMED.format(setup=setup, statement=statement)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=variables))


def compare(work: str, statements: list[str], setup: str, rounds: int, goal: float | None = None) -> Row:
    with tempfile.TemporaryDirectory() as bytecode:
        measures = [functools.partial(seconds, statement, setup, bytecode) for statement in statements]
        return Row.of(work, in_turn(measures, rounds), goal)


def rows() -> Iterator[Row]:
    for work, rounds, goal, calls in [
        ("GPT-2", 15, 1.3, ["model(dsl.tensor(ids))", "plain.forward(weights, ids, 12)"]),
        ("its training step", 3, None, ["plain.typed_step(model, dsl.tensor(ids))", "plain.step(weights, ids, 12)"]),
    ]:
        yield compare(f"first call of {work}", [f"jax.block_until_ready({call})" for call in calls], GPT2, rounds, goal)
    yield compare("import", ["import dsl", "import jax"], "", 10, 1.4)


if __name__ == "__main__":
    sys.exit(show(rows))
