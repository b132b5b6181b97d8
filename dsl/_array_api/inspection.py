"""What the standard lets a library ask: the devices, the dtypes, and the dtype that holds the values of others."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.frames import boundary
from dsl._ops.dtypes import dtype_of, isdtype
from dsl._ops.operands import default_dtype
from typeclasses import DTypeError, bf16, c64, f16, f32, i32, string
from typeclasses._elements import ELEMENTS, dtype_name

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DTYPES = {element.dtype.name: element.dtype for element in ELEMENTS if element not in (f16, bf16, string)}


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> None:
        """None: a new tensor is not bound to a device, and goes where it is used."""

    def devices(self) -> tuple[Any, ...]:
        return tuple(jax.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype[Any]]:
        return {"real floating": f32.dtype, "complex floating": c64.dtype, "integral": i32.dtype, "indexing": i32.dtype}

    def dtypes(self, *, device: Any = None, kind: str | tuple[str, ...] | None = None) -> dict[str, np.dtype[Any]]:
        return {name: dtype for name, dtype in _DTYPES.items() if kind is None or isdtype(dtype, kind)}


@boundary
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that the standard's promotion gives. No operator promotes, so convert to it with `astype`."""
    scalars = [value for value in arrays_and_dtypes if type(value) in (bool, int, float, complex)]
    dtypes = [dtype_of(value) for value in arrays_and_dtypes if type(value) not in (bool, int, float, complex)]
    if not dtypes:
        raise DTypeError("result_type needs at least one tensor or dtype", code="not-a-tensor")
    result = functools.reduce(_require_common, dtypes)
    for kind in (default_dtype(value) for value in scalars):
        if kind == c64.dtype or not (
            _family(kind) == _family(result) or (kind == i32.dtype and _family(result) == "f")
        ):
            result = _require_common(result, kind)
    return result


@boundary
def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether the standard promotes `from_` to `to`, so that `astype` keeps every value."""
    common = _common(dtype_of(from_), dtype_of(to))
    return common is not None and common == dtype_of(to)


def _family(dtype: np.dtype[Any]) -> str:
    return "f" if isdtype(dtype, ("real floating", "complex floating")) else "i" if dtype.kind in "iu" else dtype.name


def _common(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any] | None:
    if a == b:
        return a
    if _family(a) != _family(b):
        return None
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        common = np.dtype(jnp.promote_types(a, b))
    return common if _family(common) == _family(a) else None  # JAX joins u64 and a signed integer in a float


def _require_common(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    common = _common(a, b)
    if common is None:
        summary = f"result_type has no dtype for both {dtype_name(a)} and {dtype_name(b)}"
        raise DTypeError(summary, "choose one, and convert with `astype`", code="dtype-mismatch")
    return common
