from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

from dsl._compat.x64 import explicit_x64_dtypes


def test_allow_keeps_a_named_dtype_and_leaves_the_defaults():
    with explicit_x64_dtypes("allow"):
        assert (jnp.zeros(1, np.int64).dtype, jnp.arange(1).dtype) == (np.int64, np.int32)


def test_error_names_the_dtype():
    with explicit_x64_dtypes("error"), pytest.raises(ValueError, match="float64"):
        jnp.zeros(1, np.float64)


def test_other_threads_are_left_alone():
    with explicit_x64_dtypes("allow"), ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="truncated"):
        assert pool.submit(jnp.zeros, 1, np.int64).result().dtype == np.int32
