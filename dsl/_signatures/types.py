"""The types that annotations are read into."""

import dataclasses
import re
from collections.abc import Callable, Iterator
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
    def is_key(self) -> bool:
        return self.category_dtypes == ("prng_key",)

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
    type_arguments: tuple[tuple[TypeVar, "Type"], ...] = ()
    """From `Step[Float[Tensor, "d"]]` or `Residual[Linear]`."""


@dataclasses.dataclass(frozen=True)
class TupleType:
    items: tuple["Type", ...]


@dataclasses.dataclass(frozen=True)
class CollectionType:
    """Any number of items of one type."""

    item: "Type"
    kind: Literal["list", "tuple", "sequence", "iterable", "dict", "pytree"]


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
class VariableType:
    """A `TypeVar` that stands for a whole type. Until it is given one, it is read as its bound."""

    variable: TypeVar
    bound: "Type"


@dataclasses.dataclass(frozen=True)
class OuterType:
    """A generic record's type argument, whose names are those of the scope around the record."""

    type_: "Type"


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
    | VariableType
    | OuterType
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
        case CollectionType(child) | VariableType(_, child):
            yield from parts(child)
        case RecordType():
            for _, child in type_.type_arguments:
                yield from parts(child)


def map_parts(type_: Type, change: Callable[[Type], Type]) -> Type:
    """A type with `change` applied to the types that it is directly made of."""
    match type_:
        case TupleType(children) | UnionType(children):
            return type(type_)(tuple(map(change, children)))
        case CollectionType(item):
            return dataclasses.replace(type_, item=change(item))
        case FunctionType(result):
            return dataclasses.replace(type_, result=change(result))
        case RecordType():
            return dataclasses.replace(type_, type_arguments=tuple((v, change(t)) for v, t in type_.type_arguments))
    return type_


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


def show_type(type_: Type) -> str:
    match type_:
        case RecordType(cls) | ScalarType(cls):
            return cls.__name__
        case TupleType(items):
            return f"({', '.join(map(show_type, items))})"
        case CollectionType(item, kind):
            return f"{'an' if kind == 'iterable' else 'a'} {kind} of {show_type(item)}"
        case UnionType(options):
            return " | ".join(dict.fromkeys(map(show_type, options)))
        case ChoiceType(values):
            return " | ".join(map(repr, values))
        case VariableType(_, inner) | OuterType(inner):
            return show_type(inner)
    return str(type_) if isinstance(type_, ArrayType) else "anything"
