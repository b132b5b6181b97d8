from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp

from dsl._compat.shadowing import shadowing
from dsl._compat.tracers import constant_in, current_trace, origin_of, trace_of


def uses_float():
    return float(1), *map(float, [1]), float, float.fromhex("2"), eval("float")


def test_a_builtin_is_shadowed_only_where_this_thread_calls_it():
    plain = [uses_float() for _ in range(100)][-1]  # by now Python has specialised the instructions

    with shadowing(globals(), {"float": lambda number: "called"}), ThreadPoolExecutor(1) as other:
        assert uses_float() == ("called", "called", *plain[2:])
        assert other.submit(uses_float).result() == plain
    assert uses_float() == plain
    assert "float" not in list(globals())


def test_a_tracer_tells_how_it_was_computed():
    def look(x):
        origin = origin_of(result := x / 2.0)

        assert (origin.primitive.name, origin.operands[0] is x, origin_of(x)) == ("div", True, None)
        assert list(map(constant_in, origin.operands)) == [None, 2.0]
        assert trace_of(result) is current_trace()

    jax.make_jaxpr(look)(jnp.ones(()))
