import jax
import jax.numpy as jnp
import pytest

import dsl
from dsl._compat import callers
from dsl._compat.frames import Owner, owner_of, traceback_entries


def test_a_function_under_either_tree_map_knows_it():
    assert jax.tree.map(lambda _: callers.is_under_tree_map(), [1]) == [True]
    assert jax.tree.map_with_path(lambda *_: callers.is_under_tree_map(), [1]) == [True]
    assert not callers.is_under_tree_map()


def test_a_demand_for_an_array_is_told_from_a_question():
    x = dsl.ones(3)

    assert (jnp.isscalar(x), jnp.shape(x), jnp.asarray(x).shape) == (False, (3,), (3,))
    with pytest.raises(dsl.DTypeError):
        jnp.sin(x)


def test_indexing_a_raw_array_leaves_only_frames_of_jax_and_the_users_line():
    with pytest.raises(IndexError) as caught:
        jnp.ones(3)[0, 0]
    jaxpr = jax.make_jaxpr(lambda x, i: x[i])(jnp.ones(3), jnp.arange(2))

    assert Owner.LANGUAGE not in [owner_of(e.tb_frame.f_code.co_filename) for e in traceback_entries(caught.value)]
    assert "test_callers.py" in jaxpr.pretty_print(source_info=True)
    assert "indexing.py" not in jaxpr.pretty_print(source_info=True)
