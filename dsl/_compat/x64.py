"""JAX's option `jax_explicit_x64_dtypes`, for one thread. The option is public, but its context manager is not.

With "allow", JAX refuses a Python int beside an i64 in a slice's starts, in a loop's carry, and in its own clamp of a
scatter's indices. Each is mended here, for that mode alone, so that such a body need not run with the flag on.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

import jax
import numpy as np
from jax import lax
from jax._src import config
from jax._src.lax import slicing
from jax._src.lax.control_flow import loops

_WIDE_INTEGERS = (np.dtype(np.int64), np.dtype(np.uint64))


def explicit_x64_dtypes(mode: Literal["warn", "error", "allow"]) -> AbstractContextManager[Any]:
    """What JAX does when code names a 64-bit dtype while `jax_enable_x64` is off."""
    if mode == "allow":
        _widen_python_ints()
    return config.explicit_x64_dtypes(config.ExplicitX64Mode[mode.upper()])  # type: ignore[no-any-return]


@functools.cache
def _widen_python_ints() -> None:
    for module, name, mended in (
        (slicing, "_dynamic_slice_indices", _starts),
        (slicing, "_clamp_scatter_indices", _clamped),
        (loops, "_promote_weak_typed_input", _carry),
    ):
        if original := getattr(module, name, None):  # without it, such a body still runs, with the flag on
            setattr(module, name, functools.partial(mended, original))


def _starts(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    starts = original(*args, **kwargs)
    wide = [dtype for start in starts if (dtype := jax.typeof(start).dtype) in _WIDE_INTEGERS] if _is_allowed() else []
    return [lax.convert_element_type(s, wide[0]) if _is_narrow_int(s) else s for s in starts] if wide else starts


def _clamped(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with jax.enable_x64(config.enable_x64.value or _is_allowed()):
        return original(*args, **kwargs)


def _carry(original: Callable[..., Any], value: Any, type_in: Any, type_out: Any) -> Any:
    is_widened = _is_allowed() and getattr(type_out, "dtype", None) in _WIDE_INTEGERS
    if is_widened and getattr(type_in, "weak_type", False) and _is_narrow_int(value):
        return lax.convert_element_type(value, type_out.dtype), True
    return original(value, type_in, type_out)


def _is_allowed() -> bool:
    return bool(config.explicit_x64_dtypes.value == config.ExplicitX64Mode.ALLOW and not config.enable_x64.value)


def _is_narrow_int(value: Any) -> bool:
    return bool(jax.typeof(value).dtype == np.int32)
