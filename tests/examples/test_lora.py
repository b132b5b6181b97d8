import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import dsl
from dsl._cli.main import main
from tests.manual import ROOT

with pytest.MonkeyPatch.context() as patch:  # as a script, the example finds its neighbour in its own folder
    patch.syspath_prepend(ROOT / "examples")
    import gpt2
    import lora

IDS = dsl.tensor([[3, 0, 12, 7, 7, 1]])


@pytest.fixture(scope="module")
def model():
    small = gpt2.untrained(vocab=13, context=9, d=8, heads=2, layers=2)
    return dsl.tree.map(lambda x: x * 20 if x.ndim == 2 else x, small)  # so that attention matters


@pytest.fixture(scope="module")
def start(model):
    return lora.new_adapters(dsl.random.key(1), model, 3)


@pytest.fixture(scope="module")
def run(model, start):
    return list(lora.train(model, start, IDS, 30))


def test_the_training_step_is_proved_from_its_signature(capsys):
    assert main(["check", "--no-cache", lora.__file__, "--strict", "--format", "json"]) == 0
    proved = {f["name"] for f in json.loads(capsys.readouterr().out)["functions"] if f["verdict"] == "proved"}
    assert proved >= {"LoRA.__call__", "adapted", "step"}


def test_training_starts_from_the_model_as_it_was_and_lowers_the_loss(model, run):
    assert run[0][1] == pytest.approx(gpt2.loss(model, IDS).item(), rel=1e-5)
    assert run[-1][1] < 0.8 * run[0][1]


def test_an_adapted_model_is_the_model_with_the_products_added_to_its_weights(model, run):
    adapters, blocks = run[-1][0], []
    for block, adapter in zip(model.blocks, adapters, strict=True):
        weight = np.asarray(block.qkv.weight) + np.asarray(adapter.down) @ np.asarray(adapter.up)
        blocks.append(dsl.tree.replace(block, qkv=gpt2.Linear(dsl.tensor(weight), block.qkv.bias)))

    expected = dsl.tree.replace(model, blocks=blocks)(IDS)

    np.testing.assert_allclose(lora.adapted(model, adapters)(IDS), expected, atol=1e-4)


def test_the_file_holds_only_the_adapters_and_restores_them(run, tmp_path):
    adapters = run[-1][0]
    dsl.io.save(path := tmp_path / "adapters.safetensors", adapters)

    shapes = {name: array.shape for name, array in load_file(path).items()}
    loaded = dsl.io.load(path, like=list[lora.Adapter])

    assert shapes == {"0.down": (8, 3), "0.up": (3, 24), "1.down": (8, 3), "1.up": (3, 24)}
    assert all(a.up.equals(b.up) and a.down.equals(b.down) for a, b in zip(loaded, adapters, strict=True))
