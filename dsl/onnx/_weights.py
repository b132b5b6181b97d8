"""A model's weights, and what is worked out from them once for all its calls."""

import functools
from collections.abc import Mapping
from typing import Any

from dsl._core.precision import is_traced
from dsl._ops import Tensor
from dsl.onnx._short import is_candidate


class Weights:
    def __init__(self, tensors: Mapping[str, Tensor], copies: Mapping[str, Any] = {}) -> None:
        self.tensors = tensors
        self._copies = dict(copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.tensors,)

    def replaced(self, new: Mapping[str, Tensor]) -> "Weights":
        return Weights({**self.tensors, **new}, {name: x for name, x in self._copies.copy().items() if name not in new})

    @functools.cached_property
    def are_traced(self) -> bool:
        return is_traced(self.tensors)

    @functools.cached_property
    def matrices(self) -> frozenset[str]:
        """The names of those whose products may be turned round."""
        return frozenset(name for name, x in self.tensors.items() if isinstance(x, Tensor) and is_candidate(x.array))

    def transposed(self, name: str) -> Any:
        if name not in self._copies:
            self._copies[name] = self.tensors[name].array.T
        return self._copies[name]
