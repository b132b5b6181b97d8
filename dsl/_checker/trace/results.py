"""The arrays in a call's result, each with the sizes that its annotation gives its axes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax

from dsl._checker.outcome import Declaration
from dsl._core.tensor import TensorBase
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import Namespace
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import ArrayType
from dsl._sizes.expressions import Expr

Arrays: TypeAlias = list[tuple[Declaration, Any]]


class _Lister(Binder):
    def __init__(self) -> None:
        super().__init__()
        self.listed: Arrays = []

    def bind_array(self, type_: ArrayType, value: Any, path: str, names: Namespace) -> None:
        super().bind_array(type_, value, path, names)
        axes, shape = names.resolve_axes(type_.axes), list[Expr | None]()
        rank = len(value.shape) - sum(not axis.variadic for axis in axes)
        for axis in axes:
            parts = [axis.size and f"{str(axis.size).replace('*', '')}[{index}]" for index in range(rank)]
            shape += parts if axis.variadic else [axis.size]
        array = value.array if isinstance(value, TensorBase) else value
        if isinstance(array, jax.Array):  # anything else is a constant
            self.listed.append((Declaration(path, tuple(shape)), array))


def declared_arrays(signature: Signature, arguments: Mapping[str, Any], result: Any) -> Arrays:
    """For a call that has passed its checks."""
    lister = _Lister()
    lister.bind_entries(signature.declared, arguments, signature.namespace)
    lister.listed.clear()
    lister.bind(signature.declared.types[RESULT], result, "result", signature.namespace)
    return lister.listed
