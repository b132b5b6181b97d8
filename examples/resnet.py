"""ResNet-18 with PyTorch's weights: prove it, load it, train a new head on digits, save the run and resume it.

pip install ".[demo]" huggingface_hub    # with torch installed, the logits are compared too
dsl check examples/resnet.py
python examples/resnet.py
"""

import argparse
import dataclasses
import importlib.util
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import optax
from jaxtyping import Float32, Int32

import dsl
from dsl import Tensor, nn

Conv = nn.Conv2d[dsl.f32]
Linear = nn.Linear[dsl.f32]
Norm = nn.BatchNorm[dsl.f32]
OPTIMIZER: Any = optax.adam(1e-2)
TOLERANCE = 1e-3


@dsl.record
class Block:
    """Two convolutions, added to their input."""

    conv1: Annotated[Conv, dsl.dims(window=3, stride=1, padding=1, c_in="c", c_out="c")]
    bn1: Norm
    conv2: Annotated[Conv, dsl.dims(window=3, stride=1, padding=1, c_in="c", c_out="c")]
    bn2: Norm

    def __call__(self, x: Float32[Tensor, "batch height width c"]) -> Float32[Tensor, "batch height width c"]:
        return dsl.relu(x + self.bn2(self.conv2(dsl.relu(self.bn1(self.conv1(x))))))


@dsl.record
class Halving:
    """A block that halves the sides of an image and doubles its channels."""

    conv1: Annotated[Conv, dsl.dims(window=3, stride=2, padding=1, c_in="c", c_out="2*c")]
    bn1: Annotated[Norm, dsl.dims(c="2*c")]
    conv2: Annotated[Conv, dsl.dims(window=3, stride=1, padding=1, c_in="2*c", c_out="2*c")]
    bn2: Annotated[Norm, dsl.dims(c="2*c")]
    downsample: tuple[
        Annotated[Conv, dsl.dims(window=1, stride=2, padding=0, c_in="c", c_out="2*c")],
        Annotated[Norm, dsl.dims(c="2*c")],
    ]

    def __call__(
        self, x: Float32[Tensor, "batch height width c"]
    ) -> Float32[Tensor, "batch (height+1)//2 (width+1)//2 2*c"]:
        conv, norm = self.downsample
        return dsl.relu(norm(conv(x)) + self.bn2(self.conv2(dsl.relu(self.bn1(self.conv1(x))))))


@dsl.record
class ResNet18:
    """The fields have PyTorch's names, so the file needs no `rename`."""

    conv1: Annotated[Conv, dsl.dims(window=7, stride=2, padding=3, c_in=3, c_out="c")]
    bn1: Norm
    layer1: tuple[Block, Block]
    layer2: tuple[Halving, Annotated[Block, dsl.dims(c="2*c")]]
    layer3: tuple[Annotated[Halving, dsl.dims(c="2*c")], Annotated[Block, dsl.dims(c="4*c")]]
    layer4: tuple[Annotated[Halving, dsl.dims(c="4*c")], Annotated[Block, dsl.dims(c="8*c")]]
    fc: Annotated[Linear, dsl.dims(d_in="8*c", d_out="classes")]

    @dsl.jit
    def features(self, images: Float32[Tensor, "batch height width 3"]) -> Float32[Tensor, "batch 8*c"]:
        x = dsl.max_pool(dsl.relu(self.bn1(self.conv1(images))), (3, 3), stride=2, padding=1)
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x = block(x)
        return x.mean((1, 2))

    def __call__(self, images: Float32[Tensor, "batch height width 3"]) -> Float32[Tensor, "batch classes"]:
        return self.fc(self.features(images))


def loss(head: Linear, features: Float32[Tensor, "batch d_in"], labels: Int32[Tensor, "batch"]) -> Float32[Tensor, ""]:
    return dsl.cross_entropy(head(features), labels).mean()


@dsl.jit
def step(
    head: Linear, state: Any, features: Float32[Tensor, "batch d_in"], labels: Int32[Tensor, "batch"]
) -> tuple[Linear, Any, Float32[Tensor, ""]]:
    value, gradient = dsl.value_and_grad(loss)(head, features, labels)
    updates, state = OPTIMIZER.update(gradient, state, head)
    return dsl.tree.map(dsl.add, head, updates), state, value


def start(pretrained: ResNet18, classes: int) -> dict[str, Any]:
    """A run that has not begun: the model with a new head, and the optimiser's state for that head."""
    head = nn.Linear.init(dsl.random.key(0), pretrained.fc.weight.shape[0], classes)
    return {"model": dataclasses.replace(pretrained, fc=head), "optimizer": OPTIMIZER.init(head), "step": 0}


def train(run: dict[str, Any], features: Tensor, labels: Tensor, steps: int) -> tuple[dict[str, Any], list[float]]:
    """The run some steps later, and their losses. The number of a step chooses its batch."""
    head, state, losses = run["model"].fc, run["optimizer"], []
    for number in range(run["step"], run["step"] + steps):
        rows = dsl.tensor(np.random.default_rng(number).integers(labels.shape[0], size=128), dsl.i32)
        head, state, value = step(head, state, dsl.take(features, rows, axis=0), dsl.take(labels, rows, axis=0))
        losses.append(value.item())
    model = dataclasses.replace(run["model"], fc=head)
    return {"model": model, "optimizer": state, "step": run["step"] + steps}, losses


def resume(path: Path) -> dict[str, Any]:
    """A saved run. The optimiser's state is made of optax's classes, so it needs a template."""
    head = dsl.io.load(path, like=Linear, part="model.fc")
    return dsl.io.load(path, like={"model": ResNet18, "optimizer": OPTIMIZER.init(head), "step": 0})


def in_pytorch(path: Path, images: np.ndarray) -> np.ndarray:
    """The logits that PyTorch computes from the same file."""
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional

    weights = load_file(path)

    def conv_norm(x: Any, conv: str, norm: str, stride: int) -> Any:
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, var, scale, bias = (weights[f"{norm}.{part}"] for part in parts)
        return functional.batch_norm(x, mean, var, scale, bias)

    x = conv_norm(torch.from_numpy(images).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu()
    x = functional.max_pool2d(x, 3, stride=2, padding=1)
    for block in (f"layer{layer}.{number}" for layer in (1, 2, 3, 4) for number in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = conv_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        skip = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (skip + conv_norm(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def pictures(digits: np.ndarray, side: int) -> Tensor:
    """Digits of 8 x 8 as colour images, scaled as those of ImageNet were."""
    grey = dsl.resize(dsl.tensor(digits[..., None] / 16, dsl.f32), (side, side), "linear")
    return (dsl.concat([grey] * 3, -1) - dsl.tensor([0.485, 0.456, 0.406])) / dsl.tensor([0.229, 0.224, 0.225])


def main() -> int:
    parser = argparse.ArgumentParser(description="Train a new head for a pretrained ResNet-18.")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on Hugging Face, or a folder")
    args = parser.parse_args()

    from huggingface_hub import hf_hub_download
    from sklearn.datasets import load_digits

    verdict = dsl.check(ResNet18.__call__).verdict
    print(f"1. ResNet18, for all sizes of image, batch and width: {verdict}")

    name = "model.safetensors"
    path = Path(args.model, name) if Path(args.model).is_dir() else Path(hf_hub_download(args.model, name))
    pretrained, gap = dsl.io.load(path, like=ResNet18, layout="torch"), 0.0
    digits: Any = load_digits()
    if importlib.util.find_spec("torch"):
        noise = np.random.default_rng(0).normal(size=(2, 224, 224, 3)).astype(np.float32)
        images = np.concatenate([noise, np.asarray(pictures(digits.images[:2], 224))])
        with jax.default_matmul_precision("highest"):  # a GPU would round the operands of convolutions
            gap = np.abs(np.asarray(pretrained(dsl.tensor(images))) - in_pytorch(path, images)).max()
        print(f"2. Loaded {args.model}. Its logits differ from PyTorch's by at most {gap:.1e}")
    else:
        print(f"2. Loaded {args.model}. Install torch to compare its logits with PyTorch's")

    order = np.random.default_rng(0).permutation(len(digits.target))
    batches = np.array_split(digits.images[order], 30)
    features = dsl.concat([pretrained.features(pictures(batch, 96)) for batch in batches], 0)
    labels, held_out = dsl.tensor(digits.target[order], dsl.i32), 400
    examples = features[held_out:], labels[held_out:]
    run, losses = train(start(pretrained, 10), *examples, 300)
    right = (run["model"].fc(features[:held_out]).argmax(-1) == labels[:held_out]).astype(dsl.f32).mean()
    print(f"3. New head: loss {losses[0]:.3f} to {losses[-1]:.3f}; {right:.1%} of {held_out} new digits are right")

    with tempfile.TemporaryDirectory() as folder:
        dsl.io.save(saved := Path(folder, "run.safetensors"), run)
        resumed = resume(saved)
    (_, unbroken), (_, again) = train(run, *examples, 20), train(resumed, *examples, 20)
    print(f"4. Resumed at step {resumed['step']}. Loss 20 steps on: {again[-1]:.7f}; unbroken, {unbroken[-1]:.7f}")
    return 0 if verdict == "proved" and gap <= TOLERANCE and again == unbroken else 1


if __name__ == "__main__":
    sys.exit(main())
