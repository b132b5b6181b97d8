import json

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, softmax

import dsl
from examples import whisper

RNG = np.random.default_rng(0)
MELS, D, HIDDEN, HEADS, POSITIONS, DEPTH = 3, 8, 10, 2, 7, 3


def state_dict():
    """Random weights, with the names that transformers gives to the encoder. Keys have no bias."""
    block = {"self_attn_layer_norm": (D,), "final_layer_norm": (D,), "fc1": (HIDDEN, D), "fc2": (D, HIDDEN)}
    block |= {f"self_attn.{part}_proj": (D, D) for part in ("q", "k", "v", "out")}
    layers = {"conv1": (D, MELS, 3), "conv2": (D, D, 3), "layer_norm": (D,)}
    layers |= {f"layers.{number}.{name}": shape for number in range(DEPTH) for name, shape in block.items()}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()} | {"embed_positions.weight": (POSITIONS, D)}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items() if "k_proj" not in name}
    return {name: RNG.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


WEIGHTS = state_dict()


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def linear(x, name):
    return x @ WEIGHTS[f"{name}.weight"].T + WEIGHTS.get(f"{name}.bias", 0)


def norm(x, name):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]


def conv(x, name, stride):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (0, 0)]), 3, 1)[:, ::stride]
    return np.einsum("bsci,oci->bso", windows, WEIGHTS[f"{name}.weight"]) + WEIGHTS[f"{name}.bias"]


def attend(x, name):
    q, k, v = (linear(x, f"{name}.{part}_proj").reshape(*x.shape[:2], HEADS, -1) for part in "qkv")
    weights = softmax(np.einsum("bqhe,bkhe->bhqk", q, k) / np.sqrt(D // HEADS), -1)
    return linear(np.einsum("bhqk,bkhe->bqhe", weights, v).reshape(x.shape), f"{name}.out_proj")


def reference(spectrogram):
    x = gelu(conv(gelu(conv(spectrogram, "conv1", 1)), "conv2", 2))
    x = x + WEIGHTS["embed_positions.weight"][: x.shape[1]]
    for layer in (f"layers.{number}" for number in range(DEPTH)):
        x = x + attend(norm(x, f"{layer}.self_attn_layer_norm"), f"{layer}.self_attn")
        x = x + linear(gelu(linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")), f"{layer}.fc2")
    return norm(x, "layer_norm")


def test_the_output_agrees_with_numpy(tmp_path):
    stored = {f"model.encoder.{name}": array for name, array in WEIGHTS.items()}
    save_file(stored | {"model.decoder.layer_norm.bias": np.zeros(D)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"encoder_attention_heads": HEADS}))
    spectrogram = RNG.normal(size=(2, 9, MELS))

    encoded = whisper.pretrained(tmp_path)(dsl.tensor(spectrogram, dsl.f32))

    np.testing.assert_allclose(encoded, reference(spectrogram), atol=1e-4)


def test_it_is_proved():
    report = dsl.check(whisper.Encoder.__call__)

    assert (report.verdict, report.diagnostics) == ("proved", [])
