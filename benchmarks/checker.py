"""The checker's time on transformers built from `dsl.nn`, and how it grows with layers and with functions.

    python benchmarks/checker.py [FOLDER]

Each proof runs in a new process, so that no cache helps it, and is timed from after the imports. A figure is the
least processor time of its rounds. With a folder, the whole of `dsl check FOLDER` is timed too.
"""

import resource
import subprocess
import sys
import time
from typing import Annotated

import jax
from jaxtyping import Float, Int

import dsl
from dsl import Tensor, nn

ROUNDS = 3
LAYERS = 12
FUNCTIONS = 20


@dsl.record
class Block:
    first_norm: nn.LayerNorm
    attention: nn.MultiHeadAttention
    second_norm: nn.LayerNorm
    mlp: Annotated[nn.MLP, dsl.dims(d_in="d", d_out="d")]

    @dsl.typed
    def __call__(self, x: Float[Tensor, "batch seq d"]) -> Float[Tensor, "batch seq d"]:
        x = x + self.attention(self.first_norm(x), causal=True)
        return x + self.mlp(self.second_norm(x))


def in_turn(blocks, x):
    for block in blocks:
        x = block(x)
    return x


def transformer(spelling, layers):
    blocks_type, run = {
        "list": (list[Block], in_turn),
        "scan": (Annotated[Block, dsl.dims("layers")], lambda bs, x: dsl.scan(lambda h, b: (b(h), None), x, bs)[0]),
        "loop": (Block, lambda block, x: in_turn([block] * layers, x)),
        "tuple": (tuple[(Block,) * layers], in_turn),
    }[spelling]

    @dsl.record
    class Transformer:
        embedding: Annotated[nn.Embedding, dsl.dims(vocab="vocab", d="d")]
        blocks: blocks_type
        norm: nn.LayerNorm

        @dsl.typed
        def __call__(self, tokens: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq vocab"]:
            return self.embedding.logits(self.norm(run(self.blocks, self.embedding(tokens))))

    return Transformer.__call__


def small_function(n):
    """With a name and a constant of its own, so that none is a repeat of another."""

    def function(x: Float[Tensor, f"b n{n} d"], w: Float[Tensor, "d e"]) -> Float[Tensor, f"b n{n}+{n} e"]:
        return dsl.pad(dsl.softmax(dsl.layer_norm(x) @ w), [(0, 0), (0, n), (0, 0)])

    return function


def prove(spelling, count):
    """Print the time, and the signs of a tensor: kernels compiled and arrays left. A copy to the device is an error."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    functions = [*map(small_function, range(count))] if spelling == "functions" else [transformer(spelling, count)]
    start = time.process_time()
    with jax.transfer_guard("disallow_explicit"):
        reports = [dsl.check(function) for function in functions]
    seconds = time.process_time() - start
    assert all(report.verdict == "proved" for report in reports), reports
    print(seconds, sum("backend_compile" in event for event in events) + len(jax.live_arrays()))


def time_proof(spelling, count):
    command = [sys.executable, __file__, "--prove", spelling, str(count)]
    runs = (subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split() for _ in range(ROUNDS))
    return min((float(seconds), int(tensors)) for seconds, tensors in runs)


def time_command(target):
    """The wall time and the processor time of `dsl check`, and its last line."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = subprocess.run([sys.executable, "-m", "dsl", "check", "--no-cache", target], capture_output=True, text=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return time.perf_counter() - start, used, (run.stdout or run.stderr).splitlines()[-1]


def main(folders):
    for spelling in ("list", "scan", "tuple"):
        seconds, tensors = time_proof(spelling, LAYERS)
        print(f"{spelling}: {seconds:.2f} s, {tensors} tensors", flush=True)
    for spelling, count in (("loop", LAYERS), ("functions", FUNCTIONS)):
        (few, tensors), (many, _) = time_proof(spelling, count), time_proof(spelling, 10 * count)
        growth = f"{10 * count} take {many:.2f} s, {many / few:.1f} times as long"
        print(f"{spelling}, {count}: {few:.2f} s, {tensors} tensors; {growth}", flush=True)
    for folder in folders:
        wall, used, summary = min(time_command(folder) for _ in range(ROUNDS))
        print(f"{folder}: {wall:.1f} s, imports included ({used:.1f} s of processor time): {summary}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--prove"]:
        prove(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:])
