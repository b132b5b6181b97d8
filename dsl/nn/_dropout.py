"""Dropout."""

import jax
from jaxtyping import PRNGKeyArray, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import D


@dsl.record
class Dropout:
    """Zero each element with probability `rate`, and scale the others so that the mean is kept."""

    rate: float

    def __post_init__(self) -> None:
        # In a proof a float is traced, and has no value to compare.
        if not isinstance(self.rate, jax.Array) and not 0 <= self.rate < 1:
            raise ValueError(f"Dropout needs a rate of at least 0 and below 1, but it is {self.rate}")

    @classmethod
    def init(cls, rate: float) -> "Dropout":
        """The same as `Dropout(rate)`, since there are no weights."""
        return cls(rate)

    @dsl.typed(prove=False)
    def __call__(self, x: Shaped[Tensor[D], "*batch"], key: PRNGKeyArray | None) -> Shaped[Tensor[D], "*batch"]:
        """With None for the key, as at inference, `x` is returned unchanged."""
        if key is None:
            return x
        return dsl.where(dsl.random.bernoulli(key, self.rate, x.shape), 0, x / (1 - self.rate))
