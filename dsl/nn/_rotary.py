"""Rotary positions."""

from typing import ClassVar

import jax
from jaxtyping import Integer, Shaped

import dsl
from dsl import Tensor
from dsl.nn._weights import D, widened


@dsl.record
class Rotary:
    """Turn each pair of features by an angle that grows with the position, so that attention sees distances.

    Pair `i` of `e // 2` turns by `position * base ** (-2 * i / e)`. It is the features `i` and `i + e // 2`, as in
    Hugging Face's Llama, or with `interleaved` the features `2 * i` and `2 * i + 1`, as in GPT-J.
    """

    base: float = 10_000.0
    interleaved: bool = False

    torch_names: ClassVar = {"inv_freq": None}

    def __post_init__(self) -> None:
        # In a proof a float is traced, and has no value to compare.
        if not isinstance(self.base, jax.Array) and not self.base > 0:
            raise ValueError(f"Rotary needs a base above 0, but it is {self.base}")

    @classmethod
    def init(cls, base: float = 10_000.0, *, interleaved: bool = False) -> "Rotary":
        """The same as `Rotary(base, interleaved)`, since there are no weights."""
        return cls(base, interleaved)

    @dsl.typed(where="e % 2 == 0", prove=False)
    def __call__(
        self, x: Shaped[Tensor[D], "*batch seq heads e"], positions: Integer[Tensor, "seq"] | None = None
    ) -> Shaped[Tensor[D], "*batch seq heads e"]:
        """Without `positions`, they count from 0."""
        wide, (seq, _, e) = widened(x), x.shape[-3:]
        steps = (dsl.arange(seq) if positions is None else positions).astype(wide.dtype)
        speeds = dsl.pow(self.base, dsl.arange(e // 2).astype(wide.dtype) * -2 / e)
        angles = dsl.outer(steps, speeds)[:, None, :]
        cos, sin = dsl.cos(angles), dsl.sin(angles)
        features = "(pair two)" if self.interleaved else "(two pair)"
        a, b = dsl.unstack(dsl.rearrange(wide, f"... {features} -> two ... pair", two=2))
        turned = dsl.stack([a * cos - b * sin, a * sin + b * cos])
        return dsl.rearrange(turned, f"two ... pair -> ... {features}").astype(x.dtype)
