import math

import jax
import jax.numpy as jnp
import pytest

import dsl
from dsl._compat.calls import Call
from dsl._compat.frames import Owner


def last_call(function):
    return Call(jax.make_jaxpr(function)(jnp.ones(3)).eqns[-1:], __file__)


def test_a_call_knows_who_called_which_function_of_jax():
    plain, typed = last_call(lambda x: x.reshape(3, 1)), last_call(lambda x: dsl.sin(dsl.tensor(x)).array)

    assert (plain.caller, plain.jax_function.strip("_"), plain.is_in_library) == (Owner.USER, "reshape", False)
    assert typed.caller is Owner.LANGUAGE


def test_a_backward_pass_is_told_from_a_forward_one():
    assert last_call(jax.grad(lambda x: jnp.sin(x).sum())).is_derivative
    assert not last_call(lambda x: jnp.sin(x)).is_derivative


def test_a_call_knows_the_transforms_around_it():
    def sine(transform):
        equations = jax.make_jaxpr(transform(jnp.sin))(jnp.ones((3, 2))).eqns
        return Call([equation for equation in equations if equation.primitive.name == "sin"], __file__)

    assert [sine(f).vmaps for f in (jax.vmap, lambda f: jax.vmap(jax.vmap(f)), jax.jacfwd)] == [1, 2, 0]
    assert [sine(f).is_differentiated for f in (jax.vmap, jax.jacfwd)] == [False, True]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jnp.take(x, 1, mode="clip"), True),
        (lambda x: jnp.take(x, 1, **{"axis": 0}), True),
        (lambda x: jnp.take(x, 1, axis=0), False),
        (lambda x: x[1], False),
    ],
)
def test_keywords_are_read_from_the_bytecode(function, expected):
    assert last_call(function).may_pass("mode") == expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + 1e-8, 1e-8),
        (lambda x: x < -3, -3),
        (lambda x: jnp.full_like(x, 0.5), 0.5),
        (lambda x: jnp.full_like(x, fill_value=-jnp.inf), -math.inf),
        (lambda x: 2 * x, None),
        (lambda x: jnp.full_like(x, 0.5, x.dtype), None),
    ],
)
def test_the_last_literal_is_the_number_as_written(function, expected):
    assert last_call(function).last_literal() == expected
