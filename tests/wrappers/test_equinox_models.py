"""`dsl.jit` on Equinox models, whose leaves are not all arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float

import dsl

eqx = pytest.importorskip("equinox")

KEY = jax.random.key(0)
X = jnp.arange(6.0).reshape(2, 3)


def mlp(activation):
    return eqx.nn.MLP(3, 1, 4, 1, activation, key=KEY)


def test_a_model_with_a_function_among_its_leaves_is_compiled_for_that_function():
    @dsl.jit
    def predict(model, x: Float[Array, "b d"]) -> Float[Array, "b 1"]:
        return jax.vmap(model)(x)

    for model in (mlp(jax.nn.relu), mlp(jnp.sin), eqx.nn.Linear(3, 1, key=KEY)):
        np.testing.assert_allclose(predict(model, X), jax.vmap(model)(X), rtol=1e-5)
    assert dsl.check(predict, mlp(jnp.sin), X).verdict == "proved"


def test_a_step_gives_back_a_model_with_the_settings_that_it_had():
    def step(model, x: Float[Array, "b d"]):
        gradient = eqx.filter_grad(lambda model: jax.vmap(model)(x).sum())(model)
        return eqx.apply_updates(model, gradient)

    model, compiled = (
        eqx.nn.Sequential([eqx.nn.Linear(3, 1, key=KEY), eqx.nn.Dropout(0.5, inference=True)]),
        dsl.jit(step),
    )
    for first in (mlp(jnp.tanh), model):
        assert eqx.tree_equal(compiled(compiled(first, X), X), step(step(first, X), X), rtol=1e-4)
    assert compiled(model, X).layers[1].inference is True
