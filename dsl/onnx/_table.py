"""The table of lowerings: for each operator, a function from its inputs and attributes to its outputs.

A lowering takes inputs by position and attributes by ONNX's names, with the schema's defaults filled in. It may also
ask for `version`, that of its schema, and `outputs`, the number wanted. It returns one value or a tuple of them.

Annotations say how an input arrives. A `Tensor` is ready for a kernel and a `Value` is passed as it is. The aliases
below give its elements, so it must be known while tracing. Where an older version has an attribute in place of such
an input, the attribute arrives in the same parameter.
"""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import jax
import numpy as np

from dsl._core.precision import x64_enabled
from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._values import INT64, Array, Sizes, Value, from_sizes, host, known, known_sizes, to_device
from typeclasses import ShapeError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def read_numbers(x: Tensor, operator: str, name: str) -> list[Any]:
    if x.ndim > 1:
        raise ShapeError(f"{operator} needs a vector for {name}, but got {describe(x)}", code="rank")
    return known_sizes(x, f"{operator} needs the values of {name}").reshape(-1).tolist()


def read_number(x: Any, operator: str, name: str) -> Any:
    if any(size != 1 for size in x.shape):
        raise ShapeError(f"{operator} needs one number for {name}, but got {describe(x)}", code="rank")
    return known_sizes(x, f"{operator} needs the value of {name}").item()


def _data(x: Tensor, operator: str, name: str) -> Array:
    return known(x, f"what {operator} gives depends on the values in {name}")


def _indices(x: Tensor, operator: str, name: str) -> Tensor:
    """Known indices need no 64 bits to be exact, which lets a lookup by token ids run under JAX's own transforms."""
    if x.dtype == INT64 and not x64_enabled() and not isinstance(x.array, jax.core.Tracer):
        items = known_sizes(x, name)
        if isinstance(x.array, Sizes):
            x = from_sizes(items, np.dtype(np.int32))
        elif np.array_equal(items.astype(np.int32), items):
            x = host(items, np.int32)
    return to_device(x, operator)


Indices: TypeAlias = Annotated[Tensor, _indices]
Int: TypeAlias = Annotated[int, read_number]
Ints: TypeAlias = Annotated[list[int], read_numbers]
Float: TypeAlias = Annotated[float, read_number]
Floats: TypeAlias = Annotated[list[float], read_numbers]
Data: TypeAlias = Annotated[Array, _data]
"""The whole of an input that decides the size of the output, or that is processed on the host."""
Body: TypeAlias = Callable[..., list[Value]]
"""An attribute that is a graph."""


@dataclasses.dataclass
class Lowering:
    function: Callable[..., Any]
    provable: bool
    """Whether every condition on sizes is an explicit check, so that a trace on symbolic sizes is a proof."""
    compiles: bool
    """False if it never runs under `jit`, for a reason other than a `Data` input."""
    options: tuple[int, ...]
    """The inputs whose values it reads itself."""

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def readers(self) -> list[Any]:
        """For each positional parameter, the function that prepares its argument."""
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        return [_reader(p.annotation) for p in self.parameters.values() if p.kind in kinds]

    def reader(self, position: int) -> Any:
        return self.readers[min(position, len(self.readers) - 1)]

    def is_option(self, position: int) -> bool:
        """Whether an input is a shape, a list of axes or the like, which a compiled program is specialised to."""
        return self.reader(position) in (read_number, read_numbers) or position in self.options

    def is_data(self, position: int) -> bool:
        return self.reader(position) is _data

    def is_index(self, position: int) -> bool:
        return self.reader(position) is _indices

    @property
    def reads_data(self) -> bool:
        return not self.compiles or _data in self.readers

    def takes(self, attributes: Sequence[str]) -> bool:
        open_ended = any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())
        return open_ended or all(name in self.parameters for name in attributes)


def _reader(hint: Any) -> Any:
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else ()
    for option in (hint, *options):
        if typing.get_origin(option) is Annotated:
            return option.__metadata__[0]
    return _on_device if Tensor in (hint, *options) else _as_it_is


def _on_device(x: Tensor, operator: str, name: str) -> Tensor:
    return to_device(x, operator)


def _as_it_is(value: Value, operator: str, name: str) -> Value:
    return value


LOWERINGS: dict[str, Lowering] = {}


def lowering(
    *names: str, provable: bool = True, compiles: bool = True, options: tuple[int, ...] = ()
) -> Callable[[F], F]:
    """Enter a function in the table, for every version of the operators named."""

    def enter(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, provable, compiles, options)))
        return function

    return enter


def choose(attribute: str, value: Any, options: Mapping[Any, T]) -> T:
    """What an attribute that has a fixed set of values stands for."""
    one_of(attribute, value, *options)
    return options[value]


def one_of(attribute: str, value: Any, *options: Any) -> None:
    if value not in options:
        raise ModelError(f"{attribute} must be one of {', '.join(map(repr, options))}, but it is {value!r}")


def require(holds: Any, summary: str, *operands: Tensor) -> None:
    """A precondition on shapes."""
    if not holds:
        raise ShapeError(summary + (", but got " if operands else "") + " and ".join(map(describe, operands)))
