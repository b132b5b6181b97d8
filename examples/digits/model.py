"""A classifier of 8 x 8 images of digits."""

from typing import Self

from jaxtyping import Float, Int, PRNGKeyArray

import dsl
from dsl import Tensor


@dsl.record
class Classifier:
    w_hidden: Float[Tensor, "pixels hidden"]
    b_hidden: Float[Tensor, "hidden"]
    w_out: Float[Tensor, "hidden classes"]

    @classmethod
    @dsl.typed
    def init(cls, key: PRNGKeyArray, pixels: int, hidden: int, classes: int) -> Self:
        first, second = dsl.random.split(key)
        return cls(
            dsl.random.normal(first, (pixels, hidden)) * pixels**-0.5,
            dsl.zeros(hidden),
            dsl.random.normal(second, (hidden, classes)) * hidden**-0.5,
        )

    @dsl.typed(independent="batch")
    def __call__(self, images: Float[Tensor, "batch pixels"]) -> Float[Tensor, "batch classes"]:
        return dsl.relu(images @ self.w_hidden + self.b_hidden) @ self.w_out


@dsl.typed
def loss(model: Classifier, images: Float[Tensor, "batch pixels"], labels: Int[Tensor, "batch"]) -> Float[Tensor, ""]:
    return dsl.cross_entropy(model(images), labels, label_smoothing=0.1).mean()


@dsl.jit
def accuracy(model: Classifier, images: Float[Tensor, "n pixels"], labels: Int[Tensor, "n"]) -> Float[Tensor, ""]:
    return (model(images).argmax("n [classes]") == labels).astype(dsl.f32).mean()
