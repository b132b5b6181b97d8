"""The exact value behind `n / k` or `n * 0.5`, which JAX gives as a traced scalar, for `int` and `math.ceil` to use."""

import weakref
from typing import Any

_LARGEST_TERM = 2**20
"""Python multiplies a size exactly by a float that is a ratio of such ints."""

_ratios: dict[int, tuple[Any, Any]] = {}


def note_ratio(tracer: Any, numerator: Any, denominator: Any) -> None:
    _ratios[id(tracer)] = numerator, denominator
    weakref.finalize(tracer, _ratios.pop, id(tracer), None)


def note_product(tracer: Any, size: Any, factor: float) -> None:
    if abs(factor) < _LARGEST_TERM and max(map(abs, ratio := factor.as_integer_ratio())) <= _LARGEST_TERM:
        note_ratio(tracer, size * ratio[0], ratio[1])


def ratio_of(value: Any) -> tuple[Any, Any] | None:
    return _ratios.get(id(value))
