import jax
import jax.numpy as jnp
from jax._src.interpreters.partial_eval import trace_to_jaxpr

from dsl._compat.traces import forget_library_traces


def test_only_the_traces_of_library_functions_are_forgotten():
    def traced():
        return {getattr(key[0](), "__name__", None) for key in trace_to_jaxpr.cache_keys()}

    @jax.jit
    def mine(x):
        return jnp.cumsum(x)

    mine.trace(jax.ShapeDtypeStruct((3, 1, 37), "float32"))
    assert {"mine", "cumsum"} <= traced()

    forget_library_traces()

    assert {"mine", "cumsum"} & traced() == {"mine"}
