"""The terms for integers and booleans: what they prove, and that they admit what really runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from dsl._checker.analyses.arithmetic import as_number
from dsl._checker.analyses.integers import Integers
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.sizing import Sizing
from dsl._sizes.space import Space

X = np.array([[3, -7, 0, 2], [5, 1, -2, 9], [4, 4, 8, -1]], np.int32)


def result_of(function, *args):
    graph = flatten(jax.make_jaxpr(function)(*args), Sizing.concrete(Space({}), {}, ()), __file__)
    return Integers(graph), graph.results[0]


def grid():
    return jnp.arange(12).reshape(3, 4) * 5 - 17


EXACT = {
    "mask": lambda: jnp.tril(jnp.ones((3, 4), bool), 1),
    "reshape": lambda: grid().T.reshape(2, 1, 6),
    "floor division": lambda: grid() // -3 + grid() % 4,
    "truncation": lambda: lax.div(grid(), -4) * 10 + lax.rem(grid(), -4),
    "slices": lambda: grid()[::-1, 1::2],
    "joins": lambda: jnp.stack([jnp.concatenate([grid()[0], grid()[2, :1]]), jnp.arange(5)], 1),
    "split": lambda: jnp.split(grid(), [1], 1)[1] + jnp.unstack(grid(), axis=1)[2],
    "pad": lambda: lax.pad(grid(), 99, [(1, 0, 0), (-1, 1, 1)]),
    "roll and tile": lambda: jnp.tile(jnp.roll(grid(), 1, 1), (1, 2)),
    "gather": lambda: jnp.take_along_axis(grid(), jnp.array([[3, 0], [-1, 1], [2, 2]]), 1),
    "window": lambda: lax.dynamic_update_slice(grid(), lax.dynamic_slice(grid(), (2, 1), (2, 2)), (0, 3)),
    "bits": lambda: (grid() >> 1) + (~grid() << 2),
    "clip": lambda: jnp.where(grid() > 0, jnp.clip(grid(), 5, 20), abs(grid())),
    "scan": lambda: lax.scan(lambda i, x: (i + 2, x + i), 1, grid(), reverse=True)[1],
    "cond": lambda: lax.cond(grid()[0, 0] < 0, lambda: grid(), lambda: -grid()),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_array_of_positions_is_known_exactly(name):
    values, node = result_of(EXACT[name])

    claims = [as_number(values.at(node, at)) == int(x) for at, x in np.ndenumerate(EXACT[name]())]

    assert values.can()
    assert values.proves(values.all(claims))


BOUNDED = {
    "argmax": (lambda x: x.argmax(1), 0, 3),
    "argsort": (lambda x: x.argsort(0), 0, 2),
    "top_k": (lambda x: lax.top_k(x, 2)[1], 0, 3),
    "count": (lambda x: (x > 0).sum(), 0, 12),
    "running count": (lambda x: (x > 0).cumsum(1), 0, 4),
    "remainder": (lambda x: (x + 1) % 5, 0, 4),
    "searchsorted": (lambda x: jnp.searchsorted(x[0], x[1]), 0, 4),
    "randint": (lambda x: jax.random.randint(jax.random.key(x[0, 0]), (3,), 2, 7), 2, 6),
    "while": (lambda x: lax.while_loop(lambda i: (i < 3) & (x[0, i] != 0), lambda i: i + 1, 0), 0, 3),
    "state": (lambda x: lax.scan(lambda best, row: (row.argmax(), best), 0, x)[1], 0, 3),
}


@pytest.mark.parametrize("name", BOUNDED)
def test_an_array_that_data_decides_has_its_tightest_bounds(name):
    function, low, high = BOUNDED[name]
    values, node = result_of(function, X)
    position = values.position(node)

    value, exists = values.at(node, position), values.inside(position, node.shape)

    assert values.proves(values.all([value >= low, value <= high]), exists)
    assert values.can(exists, value == low)
    assert values.can(exists, value == high)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.maximum(x, 0) + (2**31 - 2),
        lambda x: abs(x * 0 - (2**31 - 1) - (x < 100)),
        lambda x: (jnp.clip(x, 0, 9) * 20).astype(jnp.int8),
        lambda x: lax.scan(lambda i, _: (i + 2**30, i), 0, x)[1],
        lambda x: -lax.population_count(x),
    ],
)
def test_an_overflow_or_an_unknown_primitive_proves_nothing(function):
    values, node = result_of(function, X)
    position = values.position(node)

    assert function(jnp.asarray(X)).min() < 0
    assert not values.proves(values.at(node, position) >= 0, values.inside(position, node.shape))
