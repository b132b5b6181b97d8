"""The hardest values of each dtype, and a comparison with NumPy that minds NaN, overflow and wrapping."""

import jax.numpy as jnp
import numpy as np

from tests.ops.harness import TOLERANCES


def is_float(dtype):
    return jnp.issubdtype(dtype, jnp.floating)


def extremes(dtype):
    """Subnormal numbers are left out: XLA takes them for 0."""
    if is_float(dtype):
        limits = jnp.finfo(dtype)
        sizes = [0, float(limits.tiny) * 4, 1e-3, 0.5, 1, 2, 3, 64, 300, float(limits.max), np.inf, np.nan]
        return np.array([np.copysign(size, sign) for size in sizes for sign in (1, -1)]).astype(dtype)
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, -3, -1, 0, 1, 2, 3, limits.bits - 1, limits.bits, 64, 65, limits.max}
    return np.array(sorted(value for value in values if value >= limits.min), dtype)


def widening(total):
    """NumPy's sum or product, which widens integers to 64 bits, as JAX's, which widens them to 32."""

    def oracle(x, *args, **kwargs):
        result = np.asarray(total(x, *args, **kwargs))
        return result.astype(f"{x.dtype.kind}{max(x.itemsize, 4)}") if x.dtype.kind in "iu" else result

    return oracle


def exact(array):
    return array.astype(np.float64) if is_float(array.dtype) else array


def assert_agrees(actual, expected, slack=4, atol=0, note=""):
    """`expected` is rounded or wrapped to the dtype of `actual`."""
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected), note
    with np.errstate(all="ignore"):
        expected = np.asarray(expected).astype(actual.dtype)
    if not is_float(actual.dtype):
        return np.testing.assert_array_equal(actual, expected, note)
    rtol, atol = slack * TOLERANCES[actual.dtype.name], max(atol, 4 * float(jnp.finfo(actual.dtype).tiny))
    return np.testing.assert_allclose(exact(actual), exact(expected), rtol, atol, err_msg=note)
