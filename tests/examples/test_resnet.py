import numpy as np
import pytest
from safetensors.numpy import save_file

import dsl
from examples import resnet

RNG = np.random.default_rng(0)


def state_dict(c=2, classes=5):
    """Random weights, with the names and shapes that PyTorch's ResNet-18 has at this width."""
    arrays = {"fc.weight": RNG.normal(size=(classes, 8 * c)), "fc.bias": RNG.normal(size=classes)}

    def add(conv, norm, c_out, c_in, window):
        arrays[f"{conv}.weight"] = RNG.normal(size=(c_out, c_in, window, window)) / np.sqrt(c_in) / window
        for part in ("weight", "bias", "running_mean", "running_var"):
            arrays[f"{norm}.{part}"] = RNG.uniform(0.5, 1.5, c_out)
        arrays[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", c, 3, 7)
    for layer, width in enumerate([c, 2 * c, 4 * c, 8 * c], 1):
        for number, c_in in enumerate([max(c, width // 2), width]):
            block = f"layer{layer}.{number}"
            add(f"{block}.conv1", f"{block}.bn1", width, c_in, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if c_in != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, c_in, 1)
    return {name: array.astype(np.float32 if array.ndim else np.int64) for name, array in arrays.items()}


WEIGHTS = state_dict()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_file(WEIGHTS, path := tmp_path_factory.mktemp("resnet") / "model.safetensors")
    return dsl.io.load(path, like=resnet.ResNet18, layout="torch")


def windows(x, size, stride):
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]


def reference(images):
    def conv_norm(x, conv, norm, stride):
        kernel = WEIGHTS[f"{conv}.weight"]
        y = np.einsum("bhwcij,ocij->bhwo", windows(x, kernel.shape[-1], stride), kernel)
        y = (y - WEIGHTS[f"{norm}.running_mean"]) / np.sqrt(WEIGHTS[f"{norm}.running_var"] + 1e-5)
        return y * WEIGHTS[f"{norm}.weight"] + WEIGHTS[f"{norm}.bias"]

    x = windows(conv_norm(images, "conv1", "bn1", 2).clip(0), 3, 2).max((-1, -2))
    for block in (f"layer{layer}.{number}" for layer in (1, 2, 3, 4) for number in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in WEIGHTS else 1
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        skip = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = (skip + conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)).clip(0)
    return x.mean((1, 2)) @ WEIGHTS["fc.weight"].T + WEIGHTS["fc.bias"]


def test_logits_agree_with_numpy(model):
    images = RNG.normal(size=(2, 37, 70, 3))

    np.testing.assert_allclose(model(dsl.tensor(images, dsl.f32)), reference(images), rtol=1e-3, atol=1e-3)


def test_a_resumed_run_has_the_losses_of_an_unbroken_one(model, tmp_path):
    features = RNG.normal(size=(50, 16)).astype(np.float32)
    examples = dsl.tensor(features), dsl.tensor(features[:, :3].argmax(-1), dsl.i32)
    _, unbroken = resnet.train(resnet.start(model, 3), *examples, 20)

    run, first = resnet.train(resnet.start(model, 3), *examples, 10)
    dsl.io.save(tmp_path / "run.safetensors", run)
    _, rest = resnet.train(resnet.resume(tmp_path / "run.safetensors"), *examples, 10)

    assert first + rest == unbroken
    assert unbroken[-1] < unbroken[0]


def test_it_is_proved():
    report = dsl.check(resnet.ResNet18.__call__)

    assert (report.verdict, report.diagnostics) == ("proved", [])
