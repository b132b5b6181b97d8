"""Piper, a voice whose sizes depend on data, beside onnxruntime on the CPU: once compiled, and at a new length.

pip install onnxruntime huggingface_hub
python -m benchmarks.onnx_piper
"""

import functools
import sys
import time
from collections.abc import Iterator

import jax
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import dsl
from benchmarks.onnx_minilm import seconds
from benchmarks.timing import Row, duration, in_turn, require_close, show

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FIRST, LENGTHS, ROUNDS = 61, (41, 121, 301), 3
NOISY_CALLS = 3
TOLERANCE, SLOWEST, LONGEST_WAIT = 1e-3, 3.0, 5.0


def phonemes(count: int, *, noisy: bool = False) -> dict[str, np.ndarray]:
    """Random sounds with a blank after each, as Piper's own text front end spaces them."""
    ids = np.random.default_rng(count).integers(14, 60, (1, count))
    ids[:, 1::2] = 0
    scales = [0.667, 1, 0.8] if noisy else [0, 1, 0]
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.array(scales, np.float32)}


def main() -> int:
    jax.config.update("jax_platforms", "cpu")
    path = hf_hub_download("rhasspy/piper-voices", VOICE)
    model, session = dsl.onnx.load(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def ours(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return np.asarray(model({name: dsl.tensor(data) for name, data in inputs.items()})["output"])

    def theirs(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return session.run(None, inputs)[0]

    def wait_for(work: str, inputs: dict[str, np.ndarray]) -> float:
        start = time.perf_counter()
        samples = ours(inputs).size
        wait = time.perf_counter() - start
        print(f"{work:34}{samples:8} samples{duration(wait):>11}")
        return wait

    print(f"JAX {jax.__version__}, onnxruntime {onnxruntime.__version__}")
    wait_for(f"first call, {FIRST} phonemes", phonemes(FIRST))
    waits = [wait_for(f"new length, {count} phonemes", phonemes(count)) for count in LENGTHS]
    for _ in range(NOISY_CALLS):
        waits.append(wait_for(f"with noise, {LENGTHS[1]} phonemes again", phonemes(LENGTHS[1], noisy=True)))

    def rows() -> Iterator[Row]:
        for count in LENGTHS:
            runs = [functools.partial(run, phonemes(count)) for run in (ours, theirs)]
            error = require_close(f"{count} phonemes", runs[0](), runs[1](), TOLERANCE)
            times = in_turn([functools.partial(seconds, run, time.perf_counter) for run in runs], ROUNDS)
            yield Row.of(f"{count} phonemes, relative error {error:.0e}", times, SLOWEST)

    return show(rows) | int(max(waits) > LONGEST_WAIT)


if __name__ == "__main__":
    sys.exit(main())
