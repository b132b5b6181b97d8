"""Applying a function to each element."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dsl._core.precision import as_body, widening
from dsl._core.sizes import describe
from dsl._ops import building
from dsl._ops.tensor import Tensor
from typeclasses import DTypeError, ShapeError


def map_elements(x: Tensor, fn: Callable[[Any], Any]) -> Tensor[Any]:
    if x.dtype.kind == "O":
        if not x.size:
            return x  # no result tells another dtype
        results = building.tensor([fn(text) for text in np.asarray(x.array).flat])
        _require_element(results[0])
        return results.reshape(x.shape)

    def apply(element: Tensor) -> Any:
        result = _require_element(building.tensor(as_body(fn)(element)))
        if result.dtype.kind == "O":
            repair = "its function is traced; build strings from `x.tolist()` in Python"
            raise DTypeError(f"map cannot turn {describe(x)} into strings", repair, code="host-only")
        return result

    mapped = apply
    for _ in x.shape:
        mapped = jax.vmap(mapped)
    return widening("map", lambda: mapped(x), x)  # type: ignore[no-any-return]


def _require_element(result: Tensor) -> Tensor:
    if result.ndim:
        raise ShapeError(
            f"map needs a function that gives one element, but it gave {describe(result)}",
            "to map over an axis, use `dsl.vmap`",
            code="scalar",
        )
    return result
