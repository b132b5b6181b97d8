"""GPT-2 small beside the same model in plain JAX, once compiled: `python -m benchmarks.compiled_gpt2`."""

import sys
from collections.abc import Iterator

import jax
import numpy as np

import dsl
from benchmarks import plain_gpt2 as plain
from benchmarks.timing import Row, require_close, show, timed
from examples import gpt2

BATCH, SEQ = 2, 64
ROUNDS = 100
"""One round varies by 6%, so it takes this many to see a difference of 2%."""


def rows() -> Iterator[Row]:
    model = gpt2.untrained()
    weights = plain.weights_of(model)
    ids = jax.random.randint(jax.random.key(0), (BATCH, SEQ + 1), 0, model.tokens.shape[0])
    prompt = ids[:, :-1]

    def compare(work, ours, theirs):
        require_close(work, np.asarray(ours()), np.asarray(theirs()), 1e-3)
        runs = [lambda: jax.block_until_ready(ours()), lambda: jax.block_until_ready(theirs())]
        return Row.of(f"GPT-2 {work}, {BATCH} x {SEQ} tokens", timed(runs, ROUNDS), 1.02)

    yield compare("forward", lambda: model(dsl.tensor(prompt)), lambda: plain.forward(weights, prompt, model.heads))
    ours = plain.Training(plain.typed_step, model, dsl.tensor(ids))
    yield compare("training step", ours, plain.Training(plain.step, weights, ids, model.heads))


if __name__ == "__main__":
    sys.exit(show(rows))
