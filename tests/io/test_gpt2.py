import json

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import dsl
from dsl._cli.main import main
from examples import gpt2

VOCAB, CONTEXT, D, HEADS, LAYERS, EPS = 13, 9, 12, 3, 2, 0.01
IDS = np.array([[3, 0, 12, 7, 7], [1, 5, 2, 9, 4]], np.int32)


@pytest.fixture(scope="module")
def weights():
    """Random weights under the names that Hugging Face gives them."""
    random, shapes = np.random.default_rng(0), {"ln_f": (D,)}
    for layer in range(LAYERS):
        block = {"ln_1": (D,), "attn.c_attn": (D, 3 * D), "attn.c_proj": (D, D)}
        block |= {"ln_2": (D,), "mlp.c_fc": (D, 4 * D), "mlp.c_proj": (4 * D, D)}
        shapes |= {f"h.{layer}.{name}": shape for name, shape in block.items()}
    named = {f"{name}.weight": shape for name, shape in shapes.items()}
    named |= {f"{name}.bias": shape[-1:] for name, shape in shapes.items()}
    named |= {"wte.weight": (VOCAB, D), "wpe.weight": (CONTEXT, D), "h.0.attn.bias": (1, 1, CONTEXT, CONTEXT)}
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in named.items()}


@pytest.fixture(scope="module")
def model(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"n_head": HEADS, "layer_norm_epsilon": EPS}))
    return gpt2.pretrained(folder)


def twin(weights, ids):
    """The logits of one sequence, in NumPy."""

    def norm(x, name):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPS)
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][ids].astype(np.float64) + weights["wpe.weight"][: len(ids)]
    for block in (f"h.{layer}" for layer in range(LAYERS)):
        parts = np.split(linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), 3 * HEADS, axis=1)
        heads = []
        for q, k, v in (parts[head::HEADS] for head in range(HEADS)):
            odds = np.tril(np.exp(q @ k.T / np.sqrt(D / HEADS)))
            heads.append(odds / odds.sum(1, keepdims=True) @ v)
        x = x + linear(np.hstack(heads), f"{block}.attn.c_proj")
        h = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + linear(h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), f"{block}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


def test_all_of_it_is_proved(capsys):
    assert main(["check", "--no-cache", gpt2.__file__, "--strict", "--format", "json"]) == 0
    proved = {f["name"] for f in json.loads(capsys.readouterr().out)["functions"] if f["verdict"] == "proved"}
    assert proved >= {"GPT2.__call__", "GPT2.read", "GPT2.extend", "loss", "sample"}


def test_logits_and_loss_are_those_of_the_twin(model, weights):
    expected = np.stack([twin(weights, row) for row in IDS])
    chosen = np.take_along_axis(expected[:, :-1], IDS[:, 1:, None], 2)[..., 0]

    np.testing.assert_allclose(model(dsl.tensor(IDS)), expected, atol=1e-4)
    loss = (np.log(np.exp(expected[:, :-1]).sum(2)) - chosen).mean()
    np.testing.assert_allclose(gpt2.loss(model, dsl.tensor(IDS)), loss, atol=1e-4)


def test_the_cache_gives_the_same_logits_and_raises_once_it_is_full(model, weights):
    caches = model.empty_caches(2, 5)
    for start, stop in [(0, 3), (3, 4), (4, 5)]:
        caches, logits = model.extend(caches, dsl.tensor(start), dsl.tensor(IDS[:, start:stop]))
        np.testing.assert_allclose(logits, [twin(weights, row[:stop])[-1] for row in IDS], atol=1e-4)

    with pytest.raises(IndexError, match="got 5 in `start`"):
        model.extend(caches, dsl.tensor(5), dsl.tensor(IDS[:, :1]))


def test_every_index_is_proved_in_range(model):
    ids = dsl.tensor(IDS[:, :2])

    assert dsl.check(gpt2.GPT2.__call__, model, ids).indices == "in-range"
    assert dsl.check(gpt2.GPT2.extend, model, model.empty_caches(2, 5), dsl.tensor(0), ids).indices == "in-range"


def test_greedy_generation_follows_the_twin_to_the_end_of_the_context(model, weights):
    ids = [3, 1]
    while len(ids) < CONTEXT:
        ids.append(int(twin(weights, ids)[-1].argmax()))

    assert list(gpt2.generate(model, ids[:2], CONTEXT - 2)) == ids[2:]
    with pytest.raises(dsl.ShapeError, match="room <= context"):
        next(gpt2.generate(model, ids[:2], CONTEXT - 1))


def test_an_untrained_model_in_bf16_guesses_evenly_and_has_gradients():
    model = gpt2.untrained(vocab=VOCAB, context=CONTEXT, d=D, heads=HEADS, layers=1, dtype=dsl.bf16)

    loss, gradients = jax.jit(jax.value_and_grad(lambda model: gpt2.loss(model, dsl.tensor(IDS)).array))(model)

    assert loss == pytest.approx(np.log(VOCAB), abs=0.1)
    assert all(leaf.dtype == np.dtype(dsl.bf16) and leaf.any() for leaf in jax.tree.leaves(gradients))
