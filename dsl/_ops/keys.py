"""Random keys in the operators that only choose among elements. A key is a raw JAX array, and stays one."""

from typing import Any

import jax


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)  # type: ignore[attr-defined]
