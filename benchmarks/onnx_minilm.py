"""MiniLM beside onnxruntime on the CPU: how far their outputs differ, and the ratio of their times.

pip install onnxruntime huggingface_hub
python -m benchmarks.onnx_minilm [--one-core]
"""

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import dsl
from benchmarks.timing import Row, in_turn, show

COMPARED = [(1, 1), (1, 7), (3, 33), (8, 128), (2, 512)]
TIMED = {(1, 128): 120, (8, 128): 40, (32, 128): 16}
"""The number of rounds for each batch size and length."""
TOLERANCE, SLOWEST = 1e-4, 1.15
PAUSE = 0.02


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(batch * length)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    ids = random.integers(0, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


def wait_until_idle() -> None:
    """onnxruntime's threads spin after a run, for a tenth of a second on some processors, which would slow ours."""
    while True:
        start = time.process_time()
        time.sleep(PAUSE)
        if time.process_time() - start < PAUSE / 10:
            return


def seconds(run: Callable[[], object], clock: Callable[[], float]) -> float:
    wait_until_idle()
    run()  # wakes the threads, and brings the weights back into the cache
    start = clock()
    run()
    return clock() - start


def main() -> int:
    parser = argparse.ArgumentParser(description="Time MiniLM beside onnxruntime.")
    parser.add_argument("--one-core", action="store_true", help="processor time on one core, for a busy Linux machine")
    options, clock = onnxruntime.SessionOptions(), time.perf_counter
    if parser.parse_args().one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        options.intra_op_num_threads, clock = 1, time.process_time
    jax.config.update("jax_platforms", "cpu")
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, session = dsl.onnx.load(path), onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def ours(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return np.asarray(model(**{name: dsl.tensor(data) for name, data in inputs.items()})["last_hidden_state"])

    def theirs(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return session.run(None, inputs)[0]

    print(f"JAX {jax.__version__}, onnxruntime {onnxruntime.__version__}")
    gaps = []
    for shape in COMPARED:
        gaps.append(np.abs(ours(tokens(*shape)) - theirs(tokens(*shape))).max())
        print(f"{shape[0]:2} x {shape[1]:3}   largest difference {gaps[-1]:.1e}")

    def rows() -> Iterator[Row]:
        for shape, rounds in TIMED.items():
            runs = [functools.partial(run, tokens(*shape)) for run in (ours, theirs)]
            times = in_turn([functools.partial(seconds, run, clock) for run in runs], rounds)
            yield Row.of(f"{shape[0]} x {shape[1]} tokens", times, SLOWEST)

    return show(rows) | int(max(gaps) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
