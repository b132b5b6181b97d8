import jax
import jax.numpy as jnp
import pytest

from dsl._compat.raising import is_about_devices, is_about_trees, needs_values


def error_of(function):
    caught = []

    def run(x, n):
        try:
            function(x, n)
        except Exception as error:
            caught.append(error)

    jax.eval_shape(run, jnp.ones((2, 3)), jnp.int32(1))
    return caught[0]


OF_VALUES = {
    "a condition": lambda x, n: 1 if n else 0,
    "a shape": lambda x, n: jnp.zeros((n, 2)),
    "a reshape": lambda x, n: x.reshape(n, -1),
    "a slice": lambda x, n: x[:n],
    "an axis": lambda x, n: x.sum(n),
    "a mask": lambda x, n: x[x > 0],
    "a random shape": lambda x, n: jax.random.normal(jax.random.key(0), (n,)),
    "a pad": lambda x, n: jnp.pad(x, n),
    "a device": lambda x, n: x.addressable_shards,
}
OF_SHAPES = {
    "a product": lambda x, n: x @ x,
    "a reshape": lambda x, n: x.reshape(4, -1),
    "a traced index": lambda x, n: x[n, n, n],
    "a window": lambda x, n: jax.lax.dynamic_slice(x, (n, n), (5, 5)),
    "a carry": lambda x, n: jax.lax.scan(lambda c, row: (row, None), x[:, 0], x),
}
OF_TREES = {
    "map": lambda x, n: jax.tree.map(jnp.add, [x], [x, x]),
    "jvp": lambda x, n: jax.jvp(lambda xs: xs, ([x],), ([x, x],)),
    "vjp": lambda x, n: jax.vjp(lambda xs: xs, [x])[1]([x, x]),
    "cond": lambda x, n: jax.lax.cond(n, lambda: [x], lambda: [x, x]),
}


@pytest.mark.parametrize("function", OF_VALUES.values(), ids=OF_VALUES)
def test_a_need_for_values(function):
    assert needs_values(error_of(function))


@pytest.mark.parametrize("function", OF_SHAPES.values(), ids=OF_SHAPES)
def test_a_clash_of_shapes_needs_no_values_or_devices(function):
    error = error_of(function)

    assert (needs_values(error), is_about_devices(error)) == (False, False)


@pytest.mark.parametrize("function", OF_TREES.values(), ids=OF_TREES)
def test_trees_that_differ(function):
    assert is_about_trees(error_of(function))
    assert not is_about_trees(error_of(OF_SHAPES["a product"]))


def test_a_missing_mesh_is_about_devices():
    assert is_about_devices(error_of(lambda x, n: jax.lax.with_sharding_constraint(x, jax.P("data"))))
