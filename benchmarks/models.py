"""GPT-2 small at 1,024 tokens and ResNet-18 in f32 on the CPU, beside plain JAX and PyTorch.

pip install torch
python -m benchmarks.models [gpt2] [generation] [resnet]
"""

import functools
import sys
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import torch

import dsl
from benchmarks import gpu_torch, resnets
from benchmarks import plain_gpt2 as plain
from benchmarks.rivals import compare
from benchmarks.timing import Row, show
from examples import gpt2

SEQ, GENERATED, IMAGES = 1024, 32, 8


def for_torch(weights):
    paths = jax.tree.leaves_with_path(weights)
    return {jax.tree_util.keystr(path, simple=True, separator="."): torch.tensor(np.asarray(x)) for path, x in paths}


@functools.cache
def gpt2_inputs():
    model = gpt2.untrained()
    weights = plain.weights_of(model)
    ids = np.random.default_rng(0).integers(0, model.tokens.shape[0], (1, SEQ + 1), np.int32)
    return model, weights, for_torch(weights), ids


def gpt2_rows() -> Iterator[Row]:
    model, weights, named, ids = gpt2_inputs()
    theirs = gpu_torch.works(lambda function: function, (), named, torch.tensor(ids).long(), model.heads, plain.RATE)
    yield from compare(
        "GPT-2 forward",
        functools.partial(model, dsl.tensor(ids[:, :-1])),
        functools.partial(plain.forward, weights, ids[:, :-1], model.heads),
        theirs[gpu_torch.FORWARD],
        rounds=5,
        goal=0.75,
    )
    yield from compare(
        "GPT-2 training step",
        plain.Training(plain.typed_step, model, dsl.tensor(ids)),
        plain.Training(plain.step, weights, ids, model.heads),
        theirs[gpu_torch.STEP],
        rounds=3,
        goal=0.75,
    )


def generation(extend, caches, ids):
    """Reads a prompt once. Each call then adds the last tokens one at a time, and waits for each one's logits."""
    caches, _ = extend(caches, 0, ids[:, : SEQ - GENERATED])

    def run():
        nonlocal caches
        for start in range(SEQ - GENERATED, SEQ):
            caches, logits = extend(caches, start, ids[:, start : start + 1])
            logits = np.asarray(logits)
        return logits

    return run


def generation_rows() -> Iterator[Row]:
    model, weights, named, ids = gpt2_inputs()
    shape, heads = (1, SEQ, model.heads, 64), model.heads

    def ours(caches, start, ids):
        return model.extend(caches, dsl.tensor(start), dsl.tensor(ids))

    def theirs(caches, start, ids):
        remaining, end = iter(caches), start + ids.shape[1]

        def attend(q, k, v):
            cache = next(remaining)
            cache[:, :, :, start:end] = torch.stack([k, v]).transpose(2, 3)
            seen = cache[:, :, :, :end]
            return torch.nn.functional.scaled_dot_product_attention(
                q.transpose(1, 2), *seen, is_causal=not start
            ).transpose(1, 2)

        return caches, gpu_torch.features(named, torch.tensor(ids), heads, attend, start)[:, -1] @ named["tokens"].T

    empty = [[jnp.zeros(shape), jnp.zeros(shape)] for _ in model.blocks]
    yield from compare(
        f"GPT-2, the last {GENERATED} tokens",
        generation(ours, model.empty_caches(1, SEQ), ids),
        generation(functools.partial(plain.extend, weights, heads=heads), empty, ids),
        generation(theirs, [torch.zeros(2, 1, heads, SEQ, 64) for _ in model.blocks], ids),
        rounds=3,
    )


def resnet_rows() -> Iterator[Row]:
    images = np.random.default_rng(0).normal(size=(IMAGES, 224, 224, 3)).astype(np.float32)
    model = resnets.untrained()
    sides = resnets.in_dsl(model, images), resnets.in_jax(model, images), resnets.in_torch(model, images)
    for work, runs in zip(("forward", "gradient"), zip(*sides, strict=True), strict=True):
        yield from compare(f"ResNet-18 {work}, {IMAGES} images", *runs, rounds=5, tolerance=2e-2)


TABLES = {"gpt2": gpt2_rows, "generation": generation_rows, "resnet": resnet_rows}

if __name__ == "__main__":
    sys.exit(show(*(TABLES[name] for name in sys.argv[1:] or TABLES)))
