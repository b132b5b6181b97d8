"""Fine-tune GPT-2 with LoRA: freeze its weights, train a small adapter in each block, and save only the adapters.

pip install ".[demo]" huggingface_hub "tokenizers>=1"
dsl check --strict examples/lora.py
python examples/lora.py
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import gpt2
import optax
from gpt2 import T
from jaxtyping import Float32, Int32, PRNGKeyArray, Shaped

import dsl
from dsl import Tensor, f32

OPTIMIZER: Any = optax.adam(3e-3)
PROMPT = "The lighthouse on Pebble Reach"
TEXT = (
    f"{PROMPT} is kept by a heron named Odile. Each evening she climbs ninety steps, polishes the lamp with a scarf, "
    "and counts the boats until the last one is home."
)


@dsl.record
class Adapter:
    """A change to a weight, as the product of two thin matrices."""

    down: Float32[Tensor, "d_in rank"]
    up: Float32[Tensor, "rank d_out"]

    @classmethod
    def init(cls, key: PRNGKeyArray, d_in: int, d_out: int, rank: int) -> "Adapter":
        """`up` starts at zero, so training starts from the model as it was."""
        return cls(dsl.random.normal(key, (d_in, rank)) * d_in**-0.5, dsl.zeros((rank, d_out)))

    def __call__(self, x: Float32[Tensor, "batch seq d_in"]) -> Float32[Tensor, "batch seq d_out"]:
        return x @ self.down @ self.up


@dsl.record
class LoRA(gpt2.Linear[T]):
    """A `Linear` with a change beside it, which is any function or record of the right type."""

    change: Callable[[Shaped[Tensor[T], "batch seq d_in"]], Shaped[Tensor[T], "batch seq d_out"]]

    def __call__(self, x: Shaped[Tensor[T], "batch seq d_in"]) -> Shaped[Tensor[T], "batch seq d_out"]:
        return super().__call__(x) + self.change(x)


Model = gpt2.GPT2[f32]
Adapters = list[Annotated[Adapter, dsl.dims(d_in="d", d_out="3*d")]]
Text = Annotated[Int32[Tensor, "batch seq+1"], dsl.within("vocab")]
State = Annotated[optax.OptState, dsl.like("adapters", through=OPTIMIZER.init)]


@dsl.typed(where="rank >= 1")
def new_adapters(key: PRNGKeyArray, model: Model, rank: int) -> Adapters:
    d, keys = model.tokens.shape[1], dsl.random.split(key, len(model.blocks))
    return [Adapter.init(part, d, 3 * d, rank) for part in keys]


def adapted(model: Model, adapters: Adapters) -> Model:
    """The model with a LoRA in place of each block's map to queries, keys and values. No weight is copied."""
    blocks = [
        dsl.tree.replace(block, qkv=LoRA(block.qkv.weight, block.qkv.bias, adapter))
        for block, adapter in zip(model.blocks, adapters, strict=True)
    ]
    return dsl.tree.replace(model, blocks=blocks)


@dsl.jit(where="seq <= context")
def step(
    model: Model, adapters: Adapters, state: State, ids: Text
) -> tuple[Annotated[Adapters, dsl.like("adapters")], State, Float32[Tensor, ""]]:
    """The gradient is taken by the adapters alone, so the model is frozen and the optimiser's state is small."""
    loss, gradient = dsl.value_and_grad(lambda adapters: gpt2.loss(adapted(model, adapters), ids))(adapters)
    updates, state = OPTIMIZER.update(gradient, state)
    return dsl.tree.map(dsl.add, adapters, updates), state, loss


# From here on it is ordinary Python around the model, with nothing to prove: each call is checked as it is made.


def train(model: Any, adapters: Any, ids: Any, steps: int) -> Iterator[tuple[Any, float]]:
    """The adapters after each step, and the loss before it."""
    state = OPTIMIZER.init(adapters)
    for _ in range(steps):
        adapters, state, loss = step(model, adapters, state, ids)
        yield adapters, loss.item()


def main() -> int:
    parser = argparse.ArgumentParser(description="Teach GPT-2 a short text with LoRA.")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--out", type=Path, default=Path("adapters.safetensors"), help="where to save the adapters")
    parser.add_argument("--rank", type=int, default=4)
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()

    model, tokenizer = gpt2.download(args.model)
    prompt, text = tokenizer.encode(PROMPT).ids, tokenizer.encode(TEXT).ids

    def continued(model: Model) -> str:
        return PROMPT + tokenizer.decode(list(gpt2.generate(model, prompt, len(text) - len(prompt))))

    print(f"Before: {continued(model)!r}", flush=True)
    adapters = new_adapters(dsl.random.key(0), model, args.rank)
    for number, (trained, loss) in enumerate(train(model, adapters, dsl.tensor([text]), args.steps), 1):
        adapters = trained
        if number == 1 or number % 10 == 0:
            print(f"Step {number}: loss {loss:.3f}", flush=True)

    dsl.io.save(args.out, adapters)
    print(f"Saved the adapters to {args.out}: {args.out.stat().st_size / 1e6:.1f} MB")
    learned = continued(adapted(model, dsl.io.load(args.out, like=list[Adapter])))
    print(f"After:  {learned!r}")
    return 0 if learned == TEXT else 1


if __name__ == "__main__":
    sys.exit(main())
