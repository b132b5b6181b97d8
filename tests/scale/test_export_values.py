"""A proof needs only the shapes of a symbolic trace to be right. An export needs its values too."""

import jax
import numpy as np
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor
from tests.scale.support import close, data

EXPRESSIONS = [
    "x[-1], x[:, ::-1], x[1:, :-1], x[::2], x[-3:], x[:3, -2::-2], x[x.shape[0] // 2]",
    "x[dsl.arange(x.shape[0]) - 1], x[dsl.argmax(x, 0) + x.shape[0] // 2], dsl.one_hot(dsl.argmax(x, 1), x.shape[1])",
    "x.set(-1, 0.0), dsl.dynamic_slice(x, dsl.argmax(x[:, 0]), 1, axis=0)",
    "dsl.take_along_axis(x, dsl.argsort(x), axis=1)",
    "dsl.mean(x), dsl.var(x, 0), dsl.logsumexp(x, 1), dsl.cumulative_sum(x, axis=1), dsl.sort(x), x / x.size",
    "dsl.roll(x, 3, axis=0), dsl.flip(x), dsl.tril(x, k=-1), dsl.tile(x, (2, 1)), dsl.repeat(x, 2, axis=1)",
    "dsl.pad(x, [(1, 2), (0, 1)]), dsl.concat([x, -x], axis=1), x.reshape(-1), dsl.diagonal(x @ x.T)",
    "dsl.eye(x.shape[0]), dsl.linspace(0.0, 1.0, x.shape[1]), dsl.arange(1, x.shape[0] + 3, 2), x * x.shape[1] ** -0.5",
    "dsl.layer_norm(x), dsl.cross_entropy(x, dsl.argmin(x, 1)), dsl.attention(*[x[:, None]] * 3, causal=True)",
    "dsl.conv(x[None, :, :, None], dsl.ones((3, 3, 1, 1)), stride=2, padding='same')",
    "dsl.avg_pool(x[None, :, :, None], (3, 3), stride=2, padding='same')",
    "dsl.max_pool(x[None, :, :, None], (2, 2), padding='same')",
    "dsl.resize(x[None, :, :, None], (2 * x.shape[0], 3))",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_export_gives_the_values_of_a_program_compiled_for_each_size(expression):
    compute = eval(f"lambda x: ({expression},)")

    def function(x: Float[Tensor, "n d"]):
        return compute(x)

    exported = dsl.export(function, platforms="cpu")

    for shape in [(1, 1), (2, 5), (7, 2)]:
        expected = jax.jit(function)(dsl.tensor(data(*shape)))  # like an export, it checks no index
        for found, wanted in zip(exported.call(data(*shape)), jax.tree.leaves(expected), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            close(np.asarray(found), wanted)
