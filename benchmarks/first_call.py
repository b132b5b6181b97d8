"""What the proof adds to a first call: `python -m benchmarks.first_call [MODEL]`.

The peer is the same call under `DSL_CHECK=calls`, which traces and compiles but proves nothing. Each call is made in a
new process, and a figure is the least processor time of its rounds.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import jax
import numpy as np
import optax
from jaxtyping import Float, Int, Shaped

import dsl
from benchmarks.timing import Row, show
from dsl import Tensor, nn
from typeclasses import Floating

ROUNDS = 3
GOAL = 2.0
LAYERS, WIDTH, HEADS, VOCAB = 4, 64, 4, 256
OPTIMIZER = optax.adam(1e-3)

T = TypeVar("T", bound=Floating)


@dsl.record
class Block(Generic[T]):
    attention_norm: nn.LayerNorm[T]
    attention: nn.MultiHeadAttention[T]
    mlp_norm: nn.LayerNorm[T]
    mlp: Annotated[nn.MLP[T], dsl.dims(d_in="d", d_out="d")]

    @dsl.typed
    def __call__(self, x: Shaped[Tensor[T], "batch seq d"]) -> Shaped[Tensor[T], "batch seq d"]:
        x = x + self.attention(self.attention_norm(x), causal=True)
        return x + self.mlp(self.mlp_norm(x))


@dsl.record
class Transformer(Generic[T]):
    embedding: Annotated[nn.Embedding[T], dsl.dims(vocab="vocab", d="d")]
    blocks: list[Block[T]]
    norm: nn.LayerNorm[T]

    @dsl.jit
    def __call__(self, tokens: Int[Tensor, "batch seq"]) -> Shaped[Tensor[T], "batch seq vocab"]:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.embedding.logits(self.norm(x))


@dsl.record
class Residual(Generic[T]):
    first: Shaped[Tensor[T], "3 3 c c"]
    second: Shaped[Tensor[T], "3 3 c c"]
    norm: Annotated[nn.LayerNorm[T], dsl.dims(d="c")]

    @dsl.typed
    def __call__(self, x: Shaped[Tensor[T], "batch h w c"]) -> Shaped[Tensor[T], "batch h w c"]:
        hidden = dsl.relu(dsl.conv(self.norm(x), self.first, padding=1))
        return x + dsl.conv(hidden, self.second, padding=1)


@dsl.record
class ConvNet(Generic[T]):
    stem: Shaped[Tensor[T], "3 3 colours c"]
    blocks: list[Residual[T]]
    head: Annotated[nn.Linear[T], dsl.dims(d_in="c", d_out="classes")]

    @dsl.jit(where="h >= 2, w >= 2")
    def __call__(self, images: Shaped[Tensor[T], "batch h w colours"]) -> Shaped[Tensor[T], "batch classes"]:
        x = dsl.max_pool(dsl.relu(dsl.conv(images, self.stem, padding=1)), (2, 2))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean((1, 2)))


@dsl.typed
def loss(model: Transformer, tokens: Int[Tensor, "batch seq+1"]) -> Float[Tensor, ""]:
    return dsl.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean()


@dsl.jit
def step(model: Transformer, state: Any, tokens: Int[Tensor, "batch seq+1"]) -> tuple[Transformer, Any]:
    updates, state = OPTIMIZER.update(dsl.grad(loss)(model, tokens), state)
    return optax.apply_updates(model, updates), state


def new_transformer() -> Any:
    key = dsl.random.key(0)
    norm, attention = nn.LayerNorm.init(WIDTH), nn.MultiHeadAttention.init(key, WIDTH, HEADS)
    block = Block(norm, attention, norm, nn.MLP.init(key, WIDTH, 4 * WIDTH, WIDTH))
    return Transformer(nn.Embedding.init(key, VOCAB, WIDTH), [block] * LAYERS, norm)


def new_convnet() -> Any:
    kernel = dsl.zeros((3, 3, WIDTH, WIDTH))
    blocks = [Residual(kernel, kernel, nn.LayerNorm.init(WIDTH))] * LAYERS
    return ConvNet(dsl.zeros((3, 3, 3, WIDTH)), blocks, nn.Linear.init(dsl.random.key(0), WIDTH, 10))


def zeros_of(make: Callable[[], Any]) -> Any:
    """Made with no compilation, so that the first call finds the compiler as a restored model's would."""
    return jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), jax.eval_shape(make))


def transformer_call() -> tuple[Any, ...]:
    return zeros_of(lambda: (new_transformer(), dsl.zeros((2, 16), dsl.i32)))


def convnet_call() -> tuple[Any, ...]:
    return zeros_of(lambda: (new_convnet(), dsl.zeros((2, 16, 16, 3))))


def step_call() -> tuple[Any, ...]:
    model, tokens = transformer_call()
    return step, model, zeros_of(lambda: OPTIMIZER.init(model)), tokens


MODELS = {"transformer": transformer_call, "convnet": convnet_call, "step": step_call}


def time_here(model: str) -> None:
    function, *arguments = jax.block_until_ready(MODELS[model]())
    start = time.process_time()
    jax.block_until_ready(function(*arguments))
    print(time.process_time() - start)


def seconds(model: str, level: str) -> float:
    command = [sys.executable, "-c", f"from benchmarks.first_call import time_here; time_here({model!r})"]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=os.environ | {"DSL_CHECK": level}))


def rows(models: Sequence[str] = tuple(MODELS), rounds: int = ROUNDS) -> Iterator[Row]:
    for model in models:
        proved, unproved = np.min([[seconds(model, ""), seconds(model, "calls")] for _ in range(rounds)], axis=0)
        yield Row(f"first call, proved and not: {model}", proved, unproved, proved / unproved, GOAL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_call", description="What a proof adds to a call.")
    parser.add_argument("model", nargs="?", choices=MODELS, help="all three if none is named")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    sys.exit(show(lambda: rows([options.model] if options.model else tuple(MODELS), options.rounds)))
