"""GPT-2, proved causal at all sizes, with OpenAI's weights and a key-value cache.

pip install huggingface_hub "tokenizers>=1"
dsl check examples/gpt2.py
python examples/gpt2.py "The Eiffel Tower is in"
"""

import argparse
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Generic, Self, TypeVar

import jax
from jaxtyping import Float32, Int32, Key, Shaped

import dsl
from dsl import Tensor
from typeclasses import Floating

T = TypeVar("T", bound=Floating)

Tokens = Annotated[Int32[Tensor, "batch seq"], dsl.within("vocab")]
Start = Annotated[Int32[Tensor, ""], dsl.within("room-seq+1")]
"""A position from which `seq` more tokens fit in a cache."""


@dsl.record
class Linear(Generic[T]):
    weight: Shaped[Tensor[T], "d_in d_out"]
    bias: Shaped[Tensor[T], "d_out"]

    @dsl.typed
    def __call__(self, x: Shaped[Tensor[T], "batch seq d_in"]) -> Shaped[Tensor[T], "batch seq d_out"]:
        return x @ self.weight + self.bias


@dsl.record
class Norm(Generic[T]):
    weight: Shaped[Tensor[T], "d"]
    bias: Shaped[Tensor[T], "d"]
    eps: float = 1e-5

    @dsl.typed
    def __call__(self, x: Shaped[Tensor[T], "batch seq d"]) -> Shaped[Tensor[T], "batch seq d"]:
        return dsl.layer_norm(x, self.weight, self.bias, eps=self.eps)


@dsl.record(where="d % heads == 0")
class Block(Generic[T]):
    attention_norm: Norm[T]
    qkv: Annotated[Linear[T], dsl.dims(d_in="d", d_out="3*d")]
    merge: Annotated[Linear[T], dsl.dims(d_in="d", d_out="d")]
    mlp_norm: Norm[T]
    up: Annotated[Linear[T], dsl.dims(d_in="d", d_out="hidden")]
    down: Annotated[Linear[T], dsl.dims(d_in="hidden", d_out="d")]
    heads: int

    @dsl.typed
    def project(self, x: Shaped[Tensor[T], "batch seq d"]) -> Shaped[Tensor[T], "3 batch seq heads d//heads"]:
        """The queries, the keys and the values."""
        fused = self.qkv(self.attention_norm(x))
        return dsl.rearrange(fused, "batch seq (role heads e) -> role batch seq heads e", role=3, heads=self.heads)

    @dsl.typed
    def absorb(
        self, x: Shaped[Tensor[T], "batch seq d"], attended: Shaped[Tensor[T], "batch seq heads d//heads"]
    ) -> Shaped[Tensor[T], "batch seq d"]:
        """Add what the heads found to the residual stream, and then what the perceptron makes of it."""
        x = x + self.merge(dsl.rearrange(attended, "batch seq heads e -> batch seq (heads e)"))
        return x + self.down(dsl.gelu(self.up(self.mlp_norm(x)), approximate=True))


@dsl.record
class Cache(Generic[T]):
    """One block's keys and values so far. Its size is fixed, so every step runs the same compiled program."""

    keys: Shaped[Tensor[T], "batch room heads e"]
    values: Shaped[Tensor[T], "batch room heads e"]

    @dsl.typed(where="seq <= room")
    def write(
        self,
        start: Start,
        keys: Shaped[Tensor[T], "batch seq heads e"],
        values: Shaped[Tensor[T], "batch seq heads e"],
    ) -> Self:
        return type(self)(
            dsl.dynamic_update_slice(self.keys, keys, start, axis=1),
            dsl.dynamic_update_slice(self.values, values, start, axis=1),
        )


Caches = list[Annotated[Cache[T], dsl.dims(e="d//heads")]]


@dsl.record(where="d % heads == 0")
class GPT2(Generic[T]):
    tokens: Shaped[Tensor[T], "vocab d"]
    positions: Shaped[Tensor[T], "context d"]
    blocks: list[Block[T]]
    norm: Norm[T]
    heads: int

    @dsl.jit(where="seq <= context", independent="batch", causal="seq")
    def __call__(self, ids: Tokens) -> Shaped[Tensor[T], "batch seq vocab"]:
        """The logits of the token that follows each one."""
        x = dsl.take(self.tokens, ids, axis=0) + self.positions[: ids.shape[1]]
        for block in self.blocks:
            x = block.absorb(x, dsl.attention(*dsl.unstack(block.project(x)), causal=True))
        return dsl.einsum("batch seq d, vocab d -> batch seq vocab", self.norm(x), self.tokens)

    @dsl.typed(where="batch >= 1, room <= context")
    def empty_caches(self, batch: int, room: int) -> Caches:
        shape, dtype = (batch, room, self.heads, self.tokens.shape[1] // self.heads), self.tokens.dtype
        return [Cache(dsl.zeros(shape, dtype), dsl.zeros(shape, dtype)) for _ in self.blocks]

    @dsl.typed(where="seq <= room <= context", independent="batch", causal="seq")
    def read(self, caches: Caches, start: Start, ids: Tokens) -> tuple[Caches, Shaped[Tensor[T], "batch seq d"]]:
        """Add the tokens from position `start` on to the caches, and give the features of each."""
        room = caches[0].keys.shape[1]
        places = start + dsl.arange(ids.shape[1])
        visible = dsl.arange(room)[None, :] <= places[:, None]
        x = dsl.take(self.tokens, ids, axis=0) + dsl.take(self.positions[:room], places, axis=0)
        written = []
        for block, cache in zip(self.blocks, caches, strict=True):
            queries, keys, values = dsl.unstack(block.project(x))
            written.append(cache := cache.write(start, keys, values))
            x = block.absorb(x, dsl.attention(queries, cache.keys, cache.values, mask=visible))
        return written, self.norm(x)

    @dsl.jit(where="seq <= room <= context", independent="batch", donate="caches")
    def extend(self, caches: Caches, start: Start, ids: Tokens) -> tuple[Caches, Shaped[Tensor[T], "batch vocab"]]:
        """Read the tokens from position `start` on, and give the logits of the next."""
        caches, x = self.read(caches, start, ids)
        return caches, dsl.einsum("batch d, vocab d -> batch vocab", x[:, -1], self.tokens)


@dsl.typed(where="seq <= context")
def loss(model: GPT2[T], ids: Annotated[Int32[Tensor, "batch seq+1"], dsl.within("vocab")]) -> Float32[Tensor, ""]:
    """The mean cross-entropy of each token, given those before it."""
    return dsl.mean(dsl.cross_entropy(model(ids[:, :-1]).astype(dsl.f32), ids[:, 1:]))


@dsl.jit
def sample(
    key: Key[jax.Array, ""], logits: Shaped[Tensor[T], "batch vocab"], temperature: Float32[Tensor, ""]
) -> Annotated[Int32[Tensor, "batch 1"], dsl.within("vocab")]:
    """A token for each row. At temperature 0 it is the likeliest."""
    noise = dsl.random.gumbel(key, logits.shape)
    return dsl.argmax(logits.astype(dsl.f32) + noise * temperature, "batch [vocab]")[:, None]


# From here on it is ordinary Python around the model, with nothing to prove: each call is checked as it is made.


def generate(model: Any, prompt: list[int], count: int, temperature: float = 0.0, seed: int = 0) -> Iterator[int]:
    """The `count` tokens that follow a prompt, one at a time."""
    caches, start, ids = model.empty_caches(1, len(prompt) + count), 0, dsl.tensor([prompt])
    for key in dsl.random.split(dsl.random.key(seed), count):
        caches, logits = model.extend(caches, dsl.tensor(start), ids)
        start += ids.shape[1]
        ids = sample(key, logits, dsl.tensor(temperature, dsl.f32))
        yield ids.tolist()[0][0]


def untrained(
    seed: int = 0,
    *,
    vocab: int = 50257,
    context: int = 1024,
    d: int = 768,
    heads: int = 12,
    layers: int = 12,
    dtype: Any = dsl.f32,
) -> Any:
    """A `GPT2` with random weights. The default sizes are those of the smallest published model."""
    keys = iter(dsl.random.split(dsl.random.key(seed), 2 + 4 * layers))

    def normal(rows: int, columns: int, deviation: float = 0.02) -> Tensor:
        return (dsl.random.normal(next(keys), (rows, columns)) * deviation).astype(dtype)

    def linear(d_in: int, d_out: int, deviation: float = 0.02) -> Linear[Any]:
        return Linear(normal(d_in, d_out, deviation), dsl.zeros((d_out,), dtype))

    def norm() -> Norm[Any]:
        return Norm(dsl.ones((d,), dtype), dsl.zeros((d,), dtype))

    small = 0.02 / math.sqrt(2 * layers)  # so that the residual stream does not grow with depth
    blocks = [
        Block(norm(), linear(d, 3 * d), linear(d, d, small), norm(), linear(d, 4 * d), linear(4 * d, d, small), heads)
        for _ in range(layers)
    ]
    return GPT2(normal(vocab, d), normal(context, d), blocks, norm(), heads)


FIELDS = {
    "wte.weight": "tokens",
    "wpe.weight": "positions",
    "h.": "blocks.",
    "ln_1": "attention_norm",
    "attn.c_attn": "qkv",
    "attn.c_proj": "merge",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
    "ln_f": "norm",
}


def field_of(name: str) -> str | None:
    if name.endswith((".attn.bias", ".attn.masked_bias")):  # the causal mask, which is not a weight
        return None
    return re.sub("|".join(map(re.escape, FIELDS)), lambda part: FIELDS[part[0]], name.removeprefix("transformer."))


def pretrained(folder: Path, dtype: Any = dsl.f32) -> Any:
    """The `GPT2` in a folder from Hugging Face. Every size but the number of heads comes from the weights."""
    config = json.loads((folder / "config.json").read_bytes())
    static = {"heads": config["n_head"], "eps": config["layer_norm_epsilon"]}
    return dsl.io.load(folder, like=GPT2, rename=field_of, cast=dtype, static=static)


def download(name: str) -> tuple[Any, Any]:
    """The model and its tokenizer, from a name on Hugging Face or from a folder."""
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    files = ["config.json", "tokenizer.json", "model*.safetensors*"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    return pretrained(folder), Tokenizer.from_file(str(folder / "tokenizer.json")).compile()


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The Eiffel Tower is in")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model, tokenizer = download(args.model)
    prompt, end = tokenizer.encode(args.prompt).ids, tokenizer.token_to_id("<|endoftext|>")
    room = model.positions.shape[0] - max(1, len(prompt))
    if not 1 <= args.tokens <= room:
        parser.error(f"--tokens must be at least 1, and this prompt leaves room for {max(0, room)}")

    print(args.prompt, end="", flush=True)
    text = tokenizer.decode_stream(skip_special_tokens=True)  # a character may take several tokens
    for token in generate(model, prompt or [end], args.tokens, args.temperature, args.seed):
        if token == end:
            break
        print(text.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
