"""What the lowerings share: axes cut into blocks, a maximum that needs no guard, and a condition to branch on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Blocks(NamedTuple):
    """An axis cut into equal blocks, of which the last may need padding."""

    size: int
    number: int
    width: int

    @staticmethod
    def of(size: int, widest: int) -> "Blocks":
        number = -(-size // max(widest, 1))
        return Blocks(size, number, -(-size // number))

    def split(self, x: jax.Array, axis: int) -> jax.Array:
        """Two axes in place of one: the blocks, and the positions in each."""
        widths = [(0, (self.number * self.width - self.size) * (i == axis), 0) for i in range(x.ndim)]
        padded = lax.pad(x, np.zeros((), x.dtype), widths)
        return padded.reshape(*x.shape[:axis], self.number, self.width, *x.shape[axis + 1 :])

    def join(self, x: jax.Array, axis: int) -> jax.Array:
        return lax.slice_in_dim(lax.collapse(x, axis, axis + 2), 0, self.size, axis=axis)


def item(x: jax.Array, index: Any) -> Any:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def add_to_item(x: jax.Array, index: Any, term: jax.Array) -> Any:
    return lax.dynamic_update_index_in_dim(x, item(x, index) + term, index, 0, allow_negative_indices=False)


def shift_for_exp(x: jax.Array, axis: int, least: Any) -> jax.Array:
    """The maximum along an axis, which is kept. It may pass over a NaN, as `exp(x - shift)` will not.

    `jnp.max` would be guarded against that, at the cost of a second pass.
    """
    return jnp.expand_dims(lax.reduce(x, np.array(least, x.dtype), lambda a, b: lax.max(a, b), [axis]), axis)


def fold_blocks(step: Callable[[Any, Any, int], Any], carry: Any, size: int, widest: int) -> Any:
    """Pass `carry` through `step(carry, start, width)` for each block of an axis. The last may be narrower."""
    width = Blocks.of(size, widest).width
    whole, rest = divmod(size, width)
    if whole == 1:
        carry = step(carry, np.int32(0), width)
    else:
        starts = jnp.arange(whole, dtype=np.int32) * width
        carry, _ = lax.scan(lambda carry, start: (step(carry, start, width), None), carry, starts)
    return step(carry, np.int32(size - rest), rest) if rest else carry


@jax.custom_batching.custom_vmap
def all_of(condition: jax.Array) -> jax.Array:
    """Under `vmap`, of all the examples together, so that only one branch runs."""
    return condition.all()


all_of.def_vmap(lambda _, __, condition: (all_of(condition), False))
