import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import io_callback

from dsl._compat.jaxprs import callee_of, equations, frames_of, has_hidden_state, scan_counts


def names(jaxpr):
    return [equation.primitive.name for equation in equations(jaxpr)]


def test_equations_are_found_at_any_depth():
    jaxpr = jax.make_jaxpr(lambda x: lax.cond(x > 0, jax.jit(lax.sin), lambda x: lax.map(lax.cos, x[None])[0], x))(1.0)

    assert {"sin", "cos"} <= set(names(jaxpr))


def with_a_rule_for_gradients(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), None), lambda _, g: (g,))
    return wrapped


def with_a_rule_for_tangents(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvps(lambda t, *_: t)
    return wrapped


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, with_a_rule_for_gradients, with_a_rule_for_tangents])
def test_a_call_has_its_callee(wrap):
    (equation,) = jax.make_jaxpr(wrap(lambda x: lax.sin(x)))(1.0).eqns

    assert names(callee_of(equation)) == ["sin"]


def test_the_operands_of_a_scan_are_told_apart():
    def function(fixed, a, b, rows):
        return lax.scan(lambda c, row: ((c[0] * fixed, c[1] + row), row), (a, b), rows)

    (equation,) = jax.make_jaxpr(function)(*[jnp.ones(3)] * 3, jnp.ones((5, 3))).eqns

    assert scan_counts(equation) == (1, 2)


def test_frames_stop_at_the_trace():
    def function(x):
        return lax.sin(x)

    codes = [site.code for site in frames_of(jax.make_jaxpr(function)(1.0).eqns[0])]

    assert function.__code__ in codes
    assert test_frames_stop_at_the_trace.__code__ not in codes


def test_a_callback_may_keep_state_and_a_debugging_print_may_not():
    def noted(x):
        return x + io_callback(lambda: 0.0, jax.typeof(x))

    def printed(x):
        return jax.debug.print("{}", x)

    assert [has_hidden_state(jax.make_jaxpr(jax.jit(f))(1.0)) for f in (noted, printed)] == [True, False]
