"""Refute two faults that JAX runs without complaint, prove the repaired model, and train it on handwritten digits."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import faulty
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int
from model import Classifier, accuracy, loss
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import dsl
from dsl import Tensor

STEPS, BATCH, HIDDEN = 2000, 64, 64
TARGET = 0.95
OPTIMIZER: Any = optax.adamw(optax.cosine_decay_schedule(1e-2, STEPS))


@dsl.jit
def step(
    model: Classifier, state: Any, images: Float[Tensor, "batch pixels"], labels: Int[Tensor, "batch"]
) -> tuple[Classifier, Any, Float[Tensor, ""]]:
    value, gradient = dsl.value_and_grad(loss)(model, images, labels)
    updates, state = OPTIMIZER.update(gradient, state, model)
    return dsl.tree.map(dsl.add, model, updates), state, value


def check(name: str) -> int:
    print(f"$ dsl check {name}", flush=True)
    return subprocess.run([sys.executable, "-m", "dsl", "check", name], cwd=Path(__file__).parent).returncode


def main() -> int:
    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, random_state=0, stratify=labels)
    model = Classifier.init(dsl.random.key(0), pixels=64, hidden=HIDDEN, classes=10)

    print("1. A weight is transposed. It is square here, so plain JAX runs without complaint.")
    logits = faulty.classify(model.w_hidden.array, model.b_hidden.array, model.w_out.array, jnp.asarray(test_x))
    print(f"   logits of shape {logits.shape}\n\n2. The checker refutes it, with no data.")
    is_refuted = check("faulty.py") == 1
    print("\n3. It also finds a leak between the images of a batch, which no shape gives away.")
    is_refuted &= check("leaky.py") == 1
    print("\n4. The repaired model is proved for all sizes, and to treat each image by itself.")
    is_proved = check("model.py") == 0

    print(f"\n5. It trains on {len(train_x)} handwritten digits.", flush=True)
    state, rng = OPTIMIZER.init(model), np.random.default_rng(0)
    with trange(STEPS, unit="step") as progress:
        for index in progress:
            rows = rng.choice(len(train_x), BATCH, replace=False)
            batch = dsl.tensor(train_x[rows], dsl.f32), dsl.tensor(train_y[rows], dsl.i32)
            model, state, value = step(model, state, *batch)
            if index % 100 == 0:
                progress.set_postfix(loss=f"{value:.3f}")
    score = accuracy(model, dsl.tensor(test_x, dsl.f32), dsl.tensor(test_y, dsl.i32)).item()
    print(f"   accuracy on {len(test_x)} held-out images: {score:.1%}")
    return 0 if is_refuted and is_proved and score >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
