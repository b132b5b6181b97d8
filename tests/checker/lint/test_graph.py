import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from dsl._checker.analyses.constants import run_at
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.graph import Branch, Loop
from dsl._checker.ir.sizing import Sizing
from dsl._sizes.expressions import parse
from dsl._sizes.space import Space
from tests.checker.lint.harness import table, trace


def graph_of(arguments, function, symbolic=True):
    return flatten(*trace(arguments, function, symbolic=symbolic), __file__)


def only(graph, name):
    (node,) = [node for node in graph.nodes if node.name == name]
    return node


@pytest.mark.parametrize("symbolic", [True, False])
def test_sizes_are_spelled_in_the_names_of_the_signature(symbolic):
    graph = graph_of("n m", lambda x: (x.ravel(), jnp.concatenate([x, x.T @ x]), x[1:]), symbolic)

    assert [str(node) for node in graph.results] == ["f32[n*m]", "f32[n+m m]", "f32[n-1 m]"]


def test_calls_are_opened_and_keep_the_line_of_the_user():
    def inner(x):
        return jnp.sin(x)

    graph = graph_of("n", lambda x: jax.checkpoint(jax.jit(inner))(jax.nn.relu(x)))

    assert [node.name for node in graph.nodes] == ["argument", "literal", "max", "sin"]
    assert only(graph, "sin").call.own_sites[0].code is inner.__code__


def test_a_carry_leads_back_to_its_next_value():
    graph = graph_of("t d", lambda x, d: lax.scan(lambda c, row: (c * row, jnp.cos(c)), jnp.ones(d), x))
    carry, product = only(graph, "carry"), only(graph, "mul")

    assert carry.inputs[1] is product
    assert only(graph, "cos").is_data  # from the second turn on
    assert [(type(loop), graph.show(loop.length)) for loop in product.scopes] == [(Loop, "t")]
    assert [node.name for node in graph.results] == ["loop_out", "scan_out"]


def test_a_result_depends_on_what_decides_a_loop_or_a_branch():
    def function(x, flag):
        return lax.while_loop(lambda i: i < x, lambda i: i + 1, 0), lax.cond(flag, lambda: jnp.sin(1.0), lambda: 2.0)

    graph = graph_of("i32:, bool:", function)

    assert all(node.is_data for node in graph.results)
    assert only(graph, "add").scopes[0].condition is only(graph, "lt")
    assert only(graph, "sin").scopes == (Branch(only(graph, "branch_out").inputs[0], 1),)


COMPUTED = {
    "arithmetic": lambda n, m: (jnp.arange(n) * 7 - m) // 3 % 5,
    "views": lambda n, m: jnp.arange(n * m).reshape(n, m).T.ravel(),
    "selection": lambda n, m: jnp.where(jnp.arange(n)[:, None] >= jnp.arange(m), n, -jnp.arange(m).clip(2, 4)),
    "joins": lambda n, m: jnp.concatenate([jnp.flip(jnp.arange(n)), lax.slice(jnp.arange(m), [1], [m], [2])]),
}


@table("function", COMPUTED)
def test_a_symbolic_graph_gives_the_elements_that_jax_computes(function):
    graph = graph_of("n m", lambda x, n, m: function(n, m))

    np.testing.assert_array_equal(run_at(graph, {"n": 6, "m": 9}).elements(graph.results[0]), function(6, 9))


def test_a_size_divides_just_those_that_it_is_a_factor_of():
    sizing = Sizing.symbolic(Space({"a": 1, "b": 1}), {"a": 11, "b": 13}, parse)
    factors = [sizing.size(text) for text in ("2", "a", "b", "a + 1", "b - a", "a // 2")]

    for *parts, other in itertools.permutations(factors, 3):
        assert sizing.quotient(sizing.product(parts), parts[0]) == parts[1]
        assert sizing.quotient(sizing.product(parts), other) is None


def test_what_a_branch_assumes_is_built_into_the_sizes():
    def function(x, n, m):
        assert m % n == 0
        return x.reshape(n, n, -1), x.reshape(n * m)

    graph = flatten(*trace("n m", function, symbolic=True, least=1, sample={"n": 11, "m": 143}), __file__)

    assert [str(node) for node in graph.results] == ["f32[n n m//n]", "f32[n*m]"]
    assert graph.sizing.at_sample(graph.results[0].shape[-1]) == 13
