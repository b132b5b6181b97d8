"""A small array whose type keeps coming is placed by a compiled call, which must behave as `device_put` does."""

import contextlib

import jax
import numpy as np
import pytest

import dsl
from dsl._ops import placing

SETTINGS = {
    "none": contextlib.nullcontext,
    "no jit": jax.disable_jit,
    "NaNs": lambda: jax.debug_nans(True),
    "transfers": lambda: jax.transfer_guard_host_to_device("disallow"),
    "device": lambda: jax.default_device(jax.devices("cpu")[-1]),
    "mesh": lambda: jax.set_mesh(jax.make_mesh((2,), ("data",), devices=jax.devices("cpu")[:2])),
}


@pytest.fixture(autouse=True)
def _compile_at_the_second_use(monkeypatch):
    monkeypatch.setattr(placing, "_USES_BEFORE_COMPILING", 1)
    placing._uses.clear()


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("data", [np.array([[2**40 + 1, -1], [0, 3]]).T, np.float32([np.nan, 1]), np.array(True)])
def test_a_later_array_is_placed_as_the_first(setting, data):
    with SETTINGS[setting]():
        first, later = (dsl.tensor(data).array for _ in range(2))

    np.testing.assert_array_equal(later, data, strict=True)
    assert (jax.typeof(later), later.sharding, later.committed) == (jax.typeof(first), first.sharding, first.committed)


def test_a_tensor_does_not_change_with_its_source():
    data = np.zeros(64, np.float32)

    tensors = [dsl.tensor(data) for _ in range(3)]
    data[:] = 1

    assert not np.any(tensors)


def test_an_index_that_is_built_in_a_trace_is_still_checked():
    for _ in range(3):
        with pytest.raises(IndexError):
            jax.jit(lambda x: x[dsl.tensor(np.int32([5]))])(dsl.ones(2))
