"""JAX's option `jax_explicit_x64_dtypes`, for one thread. The option is public, but its context manager is not."""

from contextlib import AbstractContextManager
from typing import Any, Literal

from jax._src import config


def explicit_x64_dtypes(mode: Literal["warn", "error", "allow"]) -> AbstractContextManager[Any]:
    """What JAX does when code names a 64-bit dtype while `jax_enable_x64` is off."""
    return config.explicit_x64_dtypes(config.ExplicitX64Mode[mode.upper()])  # type: ignore[no-any-return]
