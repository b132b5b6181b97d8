"""A model's weights, and what is worked out from them once for all its calls."""

import functools
from collections.abc import Mapping
from typing import Any

from dsl._core.precision import is_traced
from dsl._ops import Tensor
from dsl.onnx._reordering import Recipe, is_on_one_cpu, reordered
from dsl.onnx._short import is_candidate


class Weights:
    def __init__(self, tensors: Mapping[str, Tensor], copies: Mapping[tuple[str, Recipe | None], Any] = {}) -> None:
        self.tensors = tensors
        self._copies = dict(copies)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self.tensors,)

    def replaced(self, new: Mapping[str, Tensor]) -> "Weights":
        kept = {key: x for key, x in self._copies.copy().items() if key[0] not in new}
        return Weights({**self.tensors, **new}, kept)

    @functools.cached_property
    def are_traced(self) -> bool:
        return is_traced(self.tensors)

    @functools.cached_property
    def matrices(self) -> frozenset[str]:
        """The names of those whose products may be turned round."""
        return frozenset(name for name, x in self.tensors.items() if isinstance(x, Tensor) and is_candidate(x.array))

    @functools.cached_property
    def kernels(self) -> dict[int, str]:
        """The names of those that may be a convolution's, by the identity of their arrays."""
        return {id(x.array): name for name, x in self.tensors.items() if x.ndim > 2 and is_on_one_cpu(x.array)}

    def transposed(self, name: str) -> Any:
        if (name, None) not in self._copies:
            self._copies[name, None] = self.tensors[name].array.T
        return self._copies[name, None]

    def reordered(self, name: str, recipe: Recipe) -> Any:
        if (name, recipe) not in self._copies:
            self._copies[name, recipe] = reordered(self.tensors[name].array, recipe)
        return self._copies[name, recipe]
