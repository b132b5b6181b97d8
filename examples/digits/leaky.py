"""A maximum over the wrong axis. Every shape fits, but each image now depends on the rest of its batch."""

from jaxtyping import Float

import dsl
from dsl import Tensor


@dsl.typed(independent="batch")
def brighten(images: Float[Tensor, "batch pixels"]) -> Float[Tensor, "batch pixels"]:
    return images / images.max(axis=0, keepdims=True)
