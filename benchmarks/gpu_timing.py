"""How `gpu.py` and `gpu_torch.py` check and time their rivals. It imports neither JAX nor PyTorch."""

import functools

import numpy as np

from benchmarks.timing import require_close, timed

ATTENTION, FORWARD, STEP = "causal attention", "GPT-2 forward", "GPT-2 training step"
ROUNDS, QUEUED = 10, 20
TOLERANCE = 0.05
"""Twelve layers in bf16, which keeps 8 bits, are about one part in a hundred from f32."""


def sampled(result):
    """Some positions of a result, since all the logits are gigabytes."""
    return result[:, ::15] if result.ndim > 2 else result


def measure(rivals, expected, to_host, wait):
    """For each work and rival, the seconds and the relative error."""

    def queue(run):
        # With calls queued, the GPU never waits for Python.
        for _ in range(QUEUED):
            result = run()
        wait(result)

    results = {}
    for work, values in expected.items():
        runs = {name: works[work] for name, works in rivals.items()}
        errors = [require_close(f"{work} in {name}", to_host(run()), values, TOLERANCE) for name, run in runs.items()]
        times = np.median(timed([functools.partial(queue, run) for run in runs.values()], ROUNDS), 0)
        results[work] = {name: (time / QUEUED, error) for name, time, error in zip(runs, times, errors, strict=True)}
    return results
