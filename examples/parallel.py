"""Train a small transformer with data and tensor parallelism. The model knows nothing of devices.

python examples/parallel.py --data 4 --model 2

With no accelerator, it runs on virtual CPU devices. To span two processes, start it twice:

python examples/parallel.py --coordinator 127.0.0.1:7700 --processes 2 --process 0 &
python examples/parallel.py --coordinator 127.0.0.1:7700 --processes 2 --process 1
"""

import argparse
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Float, Int

import dsl
from dsl import Tensor

VOCAB, BATCH, SEQ = 32, 16, 12
OPTIMIZER: Any = optax.adam(1e-2)


@dsl.record
class Block:
    qkv: Float[Tensor, "3 d heads e"]
    merge: Float[Tensor, "heads e d"]
    up: Float[Tensor, "d hidden"]
    down: Float[Tensor, "hidden d"]

    @dsl.typed
    def __call__(self, x: Float[Tensor, "batch seq d"]) -> Float[Tensor, "batch seq d"]:
        roles = dsl.einsum("batch seq d, role d heads e -> role batch seq heads e", dsl.rms_norm(x), self.qkv)
        attended = dsl.attention(*dsl.unstack(roles), causal=True)
        x = x + dsl.einsum("batch seq heads e, heads e d -> batch seq d", attended, self.merge)
        return x + dsl.gelu(dsl.rms_norm(x) @ self.up) @ self.down


@dsl.record
class Transformer:
    tokens: Float[Tensor, "vocab d"]
    positions: Float[Tensor, "seq d"]
    blocks: list[Block]

    @dsl.typed
    def __call__(self, ids: Int[Tensor, "batch seq"]) -> Float[Tensor, "batch seq vocab"]:
        x = self.tokens[ids] + self.positions
        for block in self.blocks:
            x = block(x)
        return dsl.rms_norm(x) @ self.tokens.T


@dsl.typed
def loss(model: Transformer, ids: Int[Tensor, "batch seq+1"]) -> Float[Tensor, ""]:
    return dsl.mean(dsl.cross_entropy(model(ids[:, :-1]), ids[:, 1:]))


@dsl.jit(donate=("model", "state"))
def step(model: Transformer, state: Any, ids: Int[Tensor, "batch seq+1"]) -> tuple[Transformer, Any, Float[Tensor, ""]]:
    value, gradient = dsl.value_and_grad(loss)(model, ids)
    updates, state = OPTIMIZER.update(gradient, state)
    return dsl.tree.map(dsl.add, model, updates), state, value


def untrained(d: int = 32, heads: int = 4, e: int = 8, hidden: int = 64, layers: int = 2) -> Any:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> Tensor:
        return dsl.tensor(rng.normal(scale=0.1, size=shape), dsl.f32)

    blocks = [
        Block(normal(3, d, heads, e), normal(heads, e, d), normal(d, hidden), normal(hidden, d)) for _ in range(layers)
    ]
    return Transformer(normal(VOCAB, d), normal(SEQ, d), blocks)


def train(run_step: Any, steps: int) -> Iterator[float]:
    """The loss at each step of learning to count in strides. Every process makes the same model and batches."""
    model, rng = untrained(), np.random.default_rng(1)
    state = OPTIMIZER.init(model)
    for _ in range(steps):
        starts, strides = rng.integers(VOCAB, size=(BATCH, 1)), rng.integers(1, 4, size=(BATCH, 1))
        ids = dsl.tensor((starts + strides * np.arange(SEQ + 1)) % VOCAB, dsl.i32)
        model, state, value = run_step(model, state, ids)
        yield value.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small transformer on a mesh of devices.")
    parser.add_argument("--data", type=int, default=4, help="devices that share the batch")
    parser.add_argument("--model", type=int, default=2, help="devices that share the heads and the hidden units")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    args = parser.parse_args()

    jax.config.update("jax_num_cpu_devices", args.data * args.model // args.processes)
    if args.coordinator:
        address = args.coordinator
        jax.distributed.initialize(address, args.processes, args.process, coordinator_bind_address=address)
    mesh = jax.make_mesh((args.data, args.model), ("data", "model"))

    sharded = dsl.shard(step, mesh, batch="data", heads="model", hidden="model")
    for number, value in enumerate(train(sharded, args.steps), 1):
        print(f"step {number}: loss {value:.6f}")


if __name__ == "__main__":
    main()
