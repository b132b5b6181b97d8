"""The built-in instances of `TensorBuilder`, and `register_builder`. `dsl` adds those for JAX and tensors."""

import array
import collections
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from typeclasses._arrays import read_array_like, read_dlpack, read_numpy
from typeclasses._builder import TensorBuilder, add_instance, instance_for
from typeclasses._nesting import SCALAR, SEQUENCE, Derived, unbuildable

Builder = TypeVar("Builder", bound=Callable[[Any], object] | TensorBuilder[Any] | type[TensorBuilder[Any]])


def register_builder(cls: type, *, replace: bool = False) -> Callable[[Builder], Builder]:
    """Let values of `cls` and its subclasses become tensors, alone or at any depth in other data.

    Decorate a function that returns anything buildable, or a subclass or an instance of `TensorBuilder`.
    The most specific registered class wins. A second builder for one class needs `replace=True`.
    """
    if not isinstance(cls, type) or cls is Any:
        raise TypeError(f"register_builder needs a class, as in `@register_builder(Point)`, but got {cls!r}")
    try:
        issubclass(object, cls)
    except TypeError as error:
        raise TypeError(f"register_builder cannot tell the subclasses of {cls.__qualname__}: {error}") from None

    def register(builder: Builder) -> Builder:
        add_instance(cls, _as_instance(builder), replace=replace)
        return builder

    return register


def builder_of(value: object) -> TensorBuilder[Any]:
    """The instance that builds a value.

    >>> builder_of([[1, 2, 3]]).shape([[1, 2, 3]])
    (1, 3)
    """
    builder = instance_for(type(value))
    if builder is None:
        raise unbuildable(value, "the value")
    return builder


def _as_instance(builder: Any) -> TensorBuilder[Any]:
    if isinstance(builder, type) and issubclass(builder, TensorBuilder):
        builder = builder()
    if isinstance(builder, TensorBuilder):
        return builder
    if not callable(builder):
        raise TypeError(f"register_builder needs a function or a TensorBuilder, but got {type(builder).__qualname__}")
    return Derived(lambda value, site, dtype: builder(value))


@runtime_checkable
class _HasArray(Protocol):
    def __array__(self) -> Any: ...


@runtime_checkable
class _HasDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


_BUFFER = _as_instance(lambda buffer: np.asarray(memoryview(buffer)))

NUMPY = Derived(read_numpy)
# From the lowest priority to the highest. NumPy's scalars are last only because they have `__array__` too.
_BUILT_IN: dict[type, TensorBuilder[Any]] = {
    **dict.fromkeys((bool, int, float, complex, str, bytes), SCALAR),
    Sequence: SEQUENCE,
    collections.UserString: _as_instance(str),
    **dict.fromkeys((array.array, bytearray, memoryview), _BUFFER),
    _HasDLPack: Derived(read_dlpack),
    _HasArray: Derived(read_array_like),
    np.ndarray: NUMPY,
    np.generic: SCALAR,
}
for _class, _builder in _BUILT_IN.items():
    add_instance(_class, _builder, built_in=True)
