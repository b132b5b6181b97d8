"""The types that annotations are read into."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np

from dsl._signatures.shapes import Axis
from dsl._signatures.within import Within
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
    within: Within | None = None
    is_of_any_library: bool = False
    """As `Float[Any, "n"]` is. A proof takes it for a JAX array."""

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


class Links(NamedTuple):
    """From `dsl.chain`: each item's `end` is the next one's `start`."""

    start: str
    end: str
    ends: tuple[tuple[str, Expr | None], ...]
    """What the first item's `start` and the last item's `end` are in the enclosing scope, if that is given."""


@dataclasses.dataclass(frozen=True)
class CollectionType:
    """Any number of items of one type."""

    item: "Type"
    kind: Literal["list", "tuple", "sequence", "iterable", "dict", "pytree"]
    chain: Links | None = None
    structure: str | None = None
    """The `T` of `PyTree[..., "T"]`."""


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
    """A `Callable` whose annotation does not tell the shapes of its arguments and of its result."""

    result: "Type"


@dataclasses.dataclass(frozen=True)
class CallableType:
    """A `Callable` with shapes, or a method of a `Protocol`. Any function or record that fits is one."""

    parameters: tuple["Type", ...]
    result: "Type"
    python: inspect.Signature = dataclasses.field(hash=False)
    """The names, kinds and defaults of the parameters."""


@dataclasses.dataclass(frozen=True)
class LikeType:
    """From `dsl.like`: the type of other entries of the scope, or of what `through` returns for them."""

    base: "Type"
    sources: tuple[str, ...]
    through: Callable[..., Any] | None = dataclasses.field(default=None, hash=False)

    def __str__(self) -> str:
        names = ", ".join(self.sources)
        return f"{getattr(self.through, '__name__', 'through')}({names})" if self.through else names


@dataclasses.dataclass(frozen=True)
class VariableType:
    """A `TypeVar` that stands for a whole type. Until it is given one, it is read as its bound."""

    variable: TypeVar
    bound: "Type"
    renames: tuple[tuple[str, Expr | None], ...] = ()
    leading: tuple[Axis, ...] = ()
    """What `dims` says of it, which `bound` already has."""


@dataclasses.dataclass(frozen=True)
class OuterType:
    """A generic record's type argument, whose names are those of the scope around the record."""

    type_: "Type"
    renames: tuple[tuple[str, Expr | None], ...] = ()
    leading: tuple[Axis, ...] = ()
    """What `dims` says of it in the record, and so in the record's names."""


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
    | CallableType
    | LikeType
    | VariableType
    | OuterType
    | OtherType
)

INT = ScalarType(int)
FLOAT = ScalarType(float)
NONE = ChoiceType((None,))
DTYPE = OtherType(np.dtype)
"""A dtype, in any spelling that `DTypeLike` admits."""


def parts(type_: Type) -> Iterator[Type]:
    """A type and all that it is made of, short of records' fields."""
    yield type_
    match type_:
        case TupleType(children) | UnionType(children):
            for child in children:
                yield from parts(child)
        case CollectionType(child) | VariableType(_, child) | LikeType(child):
            yield from parts(child)
        case CallableType(parameters, result):
            for child in (*parameters, result):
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
        case CallableType(parameters, result):
            return dataclasses.replace(type_, parameters=tuple(map(change, parameters)), result=change(result))
        case LikeType(base):
            return dataclasses.replace(type_, base=change(base))
        case RecordType():
            return dataclasses.replace(type_, type_arguments=tuple((v, change(t)) for v, t in type_.type_arguments))
    return type_


def dimension_names(type_: Type) -> Iterator[str]:
    """The names that a type mentions in shapes and in `dims`."""
    for part in parts(type_):
        sizes: list[Expr | None] = []
        if isinstance(part, ArrayType):
            sizes = [axis.size for axis in part.axes]
            sizes += [part.within.low, part.within.end] if part.within else []
        elif isinstance(part, RecordType | VariableType):
            sizes = [axis.size for axis in part.leading] + [size for _, size in part.renames]
        elif isinstance(part, CollectionType) and part.chain:
            sizes = [size for _, size in part.chain.ends]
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
        case CallableType(parameters, result):
            return f"({', '.join(map(show_type, parameters))}) -> {show_type(result)}"
        case LikeType():
            return f"the type of {type_}"
        case _ if type_ == DTYPE:
            return "a dtype"
    return str(type_) if isinstance(type_, ArrayType) else "anything"
