"""The encoder of OpenAI's Whisper: prove it, load its numbered layers as one stack, and run them with `scan`.

pip install huggingface_hub    # with torch and transformers installed, the outputs are compared too
dsl check examples/whisper.py
python examples/whisper.py
"""

import argparse
import importlib.util
import json
import sys
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
from jaxtyping import Float32

import dsl
from dsl import Tensor, nn

Conv = nn.Conv1d[dsl.f32]
Linear = nn.Linear[dsl.f32]
Norm = nn.LayerNorm[dsl.f32]
SAMPLE_RATE = 16_000
TOLERANCE = 1e-3


@dsl.record
class Block:
    """Attention and then an MLP, each added to its input."""

    self_attn_layer_norm: Norm
    self_attn: nn.MultiHeadAttention[dsl.f32]
    final_layer_norm: Norm
    fc1: Annotated[Linear, dsl.dims(d_in="d", d_out="hidden")]
    fc2: Annotated[Linear, dsl.dims(d_in="hidden", d_out="d")]

    def __call__(self, x: Float32[Tensor, "batch seq d"]) -> Float32[Tensor, "batch seq d"]:
        x = x + self.self_attn(self.self_attn_layer_norm(x))
        return x + self.fc2(dsl.gelu(self.fc1(self.final_layer_norm(x))))


@dsl.record
class Encoder:
    """The fields have the names that transformers gives them."""

    conv1: Annotated[Conv, dsl.dims(window=3, stride=1, padding=1, c_in="mels", c_out="d")]
    conv2: Annotated[Conv, dsl.dims(window=3, stride=2, padding=1, c_in="d", c_out="d")]
    embed_positions: Annotated[nn.Embedding[dsl.f32], dsl.dims(vocab="positions")]
    layers: Annotated[Block, dsl.dims("depth")]
    layer_norm: Norm

    @dsl.jit(where="frames <= 2*positions")
    def __call__(self, spectrogram: Float32[Tensor, "batch frames mels"]) -> Float32[Tensor, "batch (frames+1)//2 d"]:
        x = dsl.gelu(self.conv2(dsl.gelu(self.conv1(spectrogram))))
        x = x + self.embed_positions(dsl.arange(x.shape[1]))
        x, _ = dsl.scan(lambda x, block: (block(x), None), x, self.layers)
        return self.layer_norm(x)


def pretrained(folder: Path) -> Encoder:
    """The number of heads is in no shape, so it comes from `config.json`. Some of the models are stored in f16."""
    heads = json.loads((folder / "config.json").read_text(encoding="utf-8"))["encoder_attention_heads"]
    return dsl.io.load(
        folder / "model.safetensors",
        like=Encoder,
        part="model.encoder",
        rename={"layers.*": "layers"},
        layout="torch",
        cast=True,
        static={"heads": heads},
    )


def in_transformers(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The spectrogram of a rising tone with some noise, and what transformers encodes it as."""
    import torch
    import transformers

    # In f32, its own rounding moves a few outputs by more than the tolerance.
    model = transformers.WhisperModel.from_pretrained(folder, dtype=torch.float64)
    seconds = np.arange(20 * SAMPLE_RATE) / SAMPLE_RATE
    sound = 0.5 * np.sin(2 * np.pi * 100 * seconds**2) + np.random.default_rng(0).normal(0, 0.01, seconds.size)
    extract = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    spectrogram = extract(sound, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    with torch.no_grad():
        return spectrogram.mT.numpy(), model.encoder(spectrogram.double()).last_hidden_state.numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description="Load Whisper's encoder, and compare it with that of transformers.")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on Hugging Face, or a folder")
    args = parser.parse_args()

    from huggingface_hub import snapshot_download

    verdict = dsl.check(Encoder.__call__).verdict
    print(f"1. Encoder, for all lengths, widths and depths: {verdict}")

    files = ["config.json", "model.safetensors"]
    folder = Path(args.model if Path(args.model).is_dir() else snapshot_download(args.model, allow_patterns=files))
    encoder, gap = pretrained(folder), 0.0
    if all(map(importlib.util.find_spec, ("torch", "transformers"))):
        spectrogram, expected = in_transformers(folder)
        with jax.default_matmul_precision("highest"):  # a GPU would round the operands of products
            gap = np.abs(np.asarray(encoder(dsl.tensor(spectrogram))) - expected).max()
        print(f"2. Loaded {args.model}. Its output differs from that of transformers in f64 by at most {gap:.1e}")
    else:
        print(f"2. Loaded {args.model}. Install torch and transformers to compare its output with theirs")
    return 0 if verdict == "proved" and gap <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
