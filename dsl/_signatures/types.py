"""The types that annotations are read into."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, TypeVar

import jax

from dsl._signatures.shapes import Axis
from dsl._sizes.expressions import Expr, names_in
from typeclasses._elements import dtype_name
from typeclasses._sets import members


@dataclasses.dataclass(frozen=True)
class ArrayType:
    kind: Literal["tensor", "jax", "numpy"]
    axes: tuple[Axis, ...]
    dtype_set: Any = Any
    """The argument of `Tensor[...]`."""
    category: str = "Shaped"
    category_dtypes: tuple[str | re.Pattern[str], ...] | None = None
    has_shape: bool = True
    """False for a bare `Tensor` or `jax.Array`, whose `...` is our guess and not the author's promise."""

    def in_category(self, dtype: Any) -> bool:
        if self.category_dtypes is None:
            return True
        name = "prng_key" if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) else dtype.name  # type: ignore[attr-defined]
        return any(name == listed if isinstance(listed, str) else listed.match(name) for listed in self.category_dtypes)

    @property
    def dtype_text(self) -> str:
        if isinstance(self.dtype_set, TypeVar):
            return self.dtype_set.__name__
        if self.dtype_set is not Any:
            names = [dtype_name(element) for element in members(self.dtype_set)]
            return names[0] if len(names) == 1 else f"({' | '.join(names)})"
        is_single = self.category_dtypes is not None and len(self.category_dtypes) == 1
        return dtype_name(self.category_dtypes[0]) if is_single else self.category  # type: ignore[index]

    def __str__(self) -> str:
        return f"{self.dtype_text}[{' '.join(map(str, self.axes))}]"


@dataclasses.dataclass(frozen=True)
class ElementType:
    """`dtype: type[T]`, whose value is an element type or a NumPy dtype."""

    dtype_set: Any


@dataclasses.dataclass(frozen=True)
class RecordType:
    cls: type
    renames: tuple[tuple[str, Expr | None], ...] = ()
    """What each renamed dimension is in the enclosing scope; None unlinks it."""
    leading: tuple[Axis, ...] = ()
    dtype_arguments: tuple[tuple[TypeVar, Any], ...] = ()
    """From `Linear[T]` or `Linear[bf16]`."""
    is_self: bool = False


@dataclasses.dataclass(frozen=True)
class TupleType:
    items: tuple["Type", ...]


@dataclasses.dataclass(frozen=True)
class CollectionType:
    """Any number of items of one type."""

    item: "Type"
    kind: Literal["list", "tuple", "dict", "pytree"]


@dataclasses.dataclass(frozen=True)
class UnionType:
    options: tuple["Type", ...]


@dataclasses.dataclass(frozen=True)
class ChoiceType:
    """One of a few known values: None, a `bool`, a `Literal` or an `Enum`."""

    values: tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class ScalarType:
    cls: type


@dataclasses.dataclass(frozen=True)
class FunctionType:
    result: "Type"


@dataclasses.dataclass(frozen=True)
class OtherType:
    """Anything that says nothing about tensors, or no annotation at all."""

    annotation: Any
    unresolved: str | None = None
    """Why a string annotation could not be evaluated."""


Type: TypeAlias = (
    ArrayType
    | ElementType
    | RecordType
    | TupleType
    | CollectionType
    | UnionType
    | ChoiceType
    | ScalarType
    | FunctionType
    | OtherType
)

INT = ScalarType(int)
FLOAT = ScalarType(float)
NONE = ChoiceType((None,))


def parts(type_: Type) -> Iterator[Type]:
    """A type and all that it is made of, short of records' fields."""
    yield type_
    match type_:
        case TupleType(children) | UnionType(children):
            for child in children:
                yield from parts(child)
        case CollectionType(child):
            yield from parts(child)


def dimension_names(type_: Type) -> Iterator[str]:
    """The names that a type mentions in shapes and in `dims`."""
    for part in parts(type_):
        sizes: list[Expr | None] = []
        if isinstance(part, ArrayType):
            sizes = [axis.size for axis in part.axes]
        elif isinstance(part, RecordType):
            sizes = [axis.size for axis in part.leading] + [size for _, size in part.renames]
        yield from (name for size in sizes if size is not None for name in names_in(size))


def dtype_variables(type_: Type) -> Iterator[TypeVar]:
    for part in parts(type_):
        if isinstance(part, ArrayType | ElementType) and isinstance(part.dtype_set, TypeVar):
            yield part.dtype_set
        elif isinstance(part, RecordType):
            yield from (argument for _, argument in part.dtype_arguments if isinstance(argument, TypeVar))
