"""Annotations read into types, and classes into their fields."""

import collections.abc
import dataclasses
import enum
import functools
import inspect
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jaxtyping
import numpy as np

from dsl._core.records import INVARIANTS, field_names, field_scope, is_record_class
from dsl._core.tensor import TensorBase, dtype_set_of
from dsl._signatures.marks import item_types, relabelled, with_marks
from dsl._signatures.protocols import is_protocol, members_of
from dsl._signatures.shapes import Axis, SignatureError, parse_conditions, parse_shape
from dsl._signatures.types import (
    NONE,
    ArrayType,
    CallableType,
    ChoiceType,
    CollectionType,
    ElementType,
    FunctionType,
    LikeType,
    OtherType,
    OuterType,
    RecordType,
    ScalarType,
    TupleType,
    Type,
    UnionType,
    VariableType,
    dimension_names,
    dtype_variables,
    map_parts,
    parts,
)
from dsl._sizes.expressions import Expr, names_in
from typeclasses import Element
from typeclasses._sets import bound_of

_ANY_SHAPE = (Axis(None, variadic=True),)
_COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys((list, collections.abc.MutableSequence), "list"),
    **dict.fromkeys((collections.abc.Iterable, collections.abc.Collection, collections.abc.Reversible), "iterable"),
    **dict.fromkeys((dict, collections.abc.Mapping, collections.abc.MutableMapping), "dict"),
    collections.abc.Sequence: "sequence",
}


def read_type(annotation: Any, names: dict[str, Any], expanding: tuple[Any, ...] = ()) -> Type:
    """The type that an annotation states. Strings in it are evaluated with `names`."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str) or type(annotation).__name__ == "TypeAliasType":
        if annotation in expanding:  # a recursive alias
            return OtherType(annotation)
        try:
            value = eval(annotation, names) if isinstance(annotation, str) else annotation.__value__
        except Exception as error:
            return OtherType(annotation, unresolved=f"{type(error).__name__}: {error}")
        return read_type(value, names, (*expanding, annotation))

    read = functools.partial(read_type, names=names, expanding=expanding)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, TypeVar):
        constraints = tuple(map(read, annotation.__constraints__))
        bound = UnionType(constraints) if constraints else read(annotation.__bound__ or Any)
        is_of_arrays = any(isinstance(part, ArrayType | RecordType) for part in parts(bound))
        return VariableType(annotation, bound if is_of_arrays else OtherType(annotation.__bound__ or Any))
    if origin is None:
        return _read_plain(annotation, read)
    if type(origin).__name__ == "TypeAliasType":
        given = dict(zip(origin.__type_params__, arguments, strict=False))
        return _substituted(read(origin), {v: read(a) for v, a in given.items()}, given)
    if origin is typing.Annotated:
        return with_marks(read(arguments[0]), arguments[1:])
    if origin in (typing.Final, typing.Required):
        return read(arguments[0])
    if origin is typing.NotRequired:
        return UnionType((read(arguments[0]), NONE))
    if origin in (typing.Union, types.UnionType):
        options = [read(option) for option in arguments]
        if _is_any_tree(options):
            return OtherType(annotation)
        return UnionType(tuple(o for t in options for o in (t.options if isinstance(t, UnionType) else (t,))))
    if origin is typing.Literal:
        return ChoiceType(arguments)
    if origin is tuple and arguments:
        is_open = arguments[-1] is Ellipsis
        return CollectionType(read(arguments[0]), "tuple") if is_open else TupleType(tuple(map(read, arguments)))
    if origin in _COLLECTIONS and arguments:
        return CollectionType(read(arguments[-1]), _COLLECTIONS[origin])
    if origin is collections.abc.Callable and arguments:
        if not isinstance(arguments[0], list):
            return FunctionType(read(arguments[-1]))
        unnamed = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_ONLY)
        parameters = [unnamed(f"argument{index}", annotation=a) for index, a in enumerate(arguments[0], 1)]
        return _read_callable(inspect.Signature(parameters, return_annotation=arguments[-1]), read)
    if origin is type and arguments and _is_dtype_set(arguments[0]):
        return ElementType(arguments[0])
    if is_record_class(origin) or _is_typed_protocol(origin):
        pairs = [(v, a) for v, a in zip(getattr(origin, "__parameters__", ()), arguments, strict=False) if a is not Any]
        of_types = tuple((v, read(a)) for v, a in pairs if not _is_dtype_set(a) and not _is_dtype_set(v))
        of_dtypes = tuple((v, a) for v, a in pairs if v not in dict(of_types) or isinstance(a, TypeVar))
        return RecordType(origin, dtype_arguments=of_dtypes, type_arguments=of_types)
    return _read_plain(origin, read) if origin is np.ndarray else OtherType(annotation)


def _is_any_tree(options: list[Type]) -> bool:
    """Whether a union is a recursive alias for any tree of arrays, such as `optax.OptState`, which tells nothing."""
    items = (option.item for option in options if isinstance(option, CollectionType))
    has_bare_array = any(isinstance(option, ArrayType) and not option.has_shape for option in options)
    return has_bare_array and any(isinstance(item, OtherType | UnionType) for item in items)


def _read_callable(python: inspect.Signature, read: collections.abc.Callable[[Any], Type]) -> Type:
    parameters = tuple(read(Any if p.annotation is p.empty else p.annotation) for p in python.parameters.values())
    result = read(Any if python.return_annotation is python.empty else python.return_annotation)
    is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in python.parameters.values())
    # Records' fields are not read here, since the record may be the one that is being defined.
    has_shapes = any(isinstance(p, RecordType) or (isinstance(p, ArrayType) and p.has_shape) for p in parts(result))
    return CallableType(parameters, result, python) if has_shapes and not is_variadic else FunctionType(result)


_protocols_being_read: set[type] = set()


def _is_typed_protocol(cls: Any) -> bool:
    if not is_protocol(cls) or cls in _protocols_being_read:
        return is_protocol(cls)
    _protocols_being_read.add(cls)
    try:
        return any(isinstance(type_, CallableType) for type_ in read_record(cls).types.values())
    finally:
        _protocols_being_read.discard(cls)


def _substituted(type_: Type, types: Mapping[TypeVar, Type], dtypes: Mapping[TypeVar, Any]) -> Type:
    match type_:
        case VariableType(variable):
            return relabelled(types[variable], dict(type_.renames), type_.leading) if variable in types else type_
        case ArrayType(dtype_set=TypeVar() as variable) | ElementType(TypeVar() as variable):
            return dataclasses.replace(type_, dtype_set=dtypes.get(variable, variable))
        case RecordType(dtype_arguments=arguments):
            type_ = dataclasses.replace(type_, dtype_arguments=tuple((v, dtypes.get(a, a)) for v, a in arguments))
    return map_parts(type_, lambda part: _substituted(part, types, dtypes))


def _read_plain(annotation: Any, read: collections.abc.Callable[[Any], Type]) -> Type:
    if annotation is None or annotation is types.NoneType:
        return NONE
    if isinstance(annotation, typing.NewType):
        return read(annotation.__supertype__)
    if not isinstance(annotation, type):
        return OtherType(annotation)
    if annotation is bool:
        return ChoiceType((False, True))
    if annotation in (int, float, complex, str):
        return ScalarType(annotation)
    if issubclass(annotation, enum.Enum) and len(annotation):
        return ChoiceType(tuple(annotation))
    if issubclass(annotation, jaxtyping.AbstractArray) and hasattr(annotation, "dim_str"):
        return _read_array(annotation)
    if kind := _array_kind(annotation):
        return ArrayType(kind, _ANY_SHAPE, dtype_set_of(annotation), has_shape=False)
    if annotation.__name__.startswith("PyTree[") and hasattr(annotation, "leaftype"):
        return CollectionType(read(annotation.leaftype), "pytree")
    return (
        RecordType(annotation)
        if is_record_class(annotation) or _is_typed_protocol(annotation)
        else OtherType(annotation)
    )


def _is_dtype_set(annotation: Any) -> bool:
    is_open = annotation is Any or (
        isinstance(annotation, TypeVar) and not (annotation.__bound__ or annotation.__constraints__)
    )
    listed = typing.get_args(bound_of(annotation)) or (bound_of(annotation),)
    return not is_open and all(isinstance(member, type) and issubclass(member, Element) for member in listed)


def _array_kind(cls: Any) -> typing.Literal["tensor", "jax", "numpy"] | None:
    if cls is jax.Array:
        return "jax"
    if not isinstance(cls, type):
        return None
    return "tensor" if issubclass(cls, TensorBase) else "numpy" if issubclass(cls, np.ndarray) else None


def _read_array(annotation: Any) -> Type:
    kind = "jax" if annotation.array_type is Any else _array_kind(annotation.array_type)
    if kind is None:
        return OtherType(annotation)  # another framework's array
    dtypes = annotation.dtypes if isinstance(annotation.dtypes, tuple | list) else None
    return ArrayType(
        kind,
        parse_shape(annotation.dim_str),
        dtype_set_of(annotation.array_type),
        annotation.dtype.__name__,
        None if dtypes is None else tuple(dtypes),
    )


@dataclasses.dataclass(frozen=True)
class Declared:
    """The named, typed entries of a record or a signature, with the conditions on their sizes."""

    name: str
    types: Mapping[str, Type]
    conditions: tuple[Expr, ...]
    negatives: frozenset[str] = frozenset()
    """The ints with a negative default, such as an axis, which are no sizes whatever they are called."""

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The dimensions that this scope names, in a shape, a condition or `dims`."""
        in_types = (name for type_ in self.types.values() for name in dimension_names(type_))
        return tuple(dict.fromkeys((*in_types, *(name for c in self.conditions for name in names_in(c)))))

    @functools.cached_property
    def variables(self) -> tuple[TypeVar, ...]:
        return tuple(dict.fromkeys(v for type_ in self.types.values() for v in dtype_variables(type_)))

    @functools.cached_property
    def int_entries(self) -> tuple[str, ...]:
        return tuple(name for name, type_ in self.types.items() if _is_int(type_) and name not in self.negatives)

    @functools.cached_property
    def linkable(self) -> frozenset[str]:
        """What an enclosing scope can name: the dimensions, and the `int` entries that would become sizes."""
        return frozenset((*self.names, *self.int_entries))

    @functools.cached_property
    def likes(self) -> dict[str, list[LikeType]]:
        """The entries that have `dsl.like` in their types."""
        found = {name: [p for p in parts(type_) if isinstance(p, LikeType)] for name, type_ in self.types.items()}
        return {name: likes for name, likes in found.items() if likes}

    @property
    def unresolved(self) -> list[tuple[str, OtherType]]:
        every = ((name, part) for name, type_ in self.types.items() for part in parts(type_))
        return [(name, part) for name, part in every if isinstance(part, OtherType) and part.unresolved]

    def validate(self, known: collections.abc.Container[str] = ()) -> None:
        """Refuse a misspelt name in `where` or `dims`, and a tensor annotation that cannot be evaluated."""
        for name, part in self.unresolved:
            if re.search(r"Tensor|\[.*,\s*['\"]", str(part.annotation)):
                raise SignatureError(
                    f"cannot evaluate the annotation of `{name}` in {self.name}: {part.unresolved}",
                    "import its names at run time, outside `if TYPE_CHECKING:`",
                    code="annotation",
                )
        defined = {name for type_ in self.types.values() for name in dimension_names(type_)}.union(self.int_entries)
        every = [part for type_ in self.types.values() for part in parts(type_)]
        chained = [item_types(part, 2, "") for part in every if isinstance(part, CollectionType) and part.chain]
        every += (part for items in chained for item in items for part in parts(item))
        for name in self.likes:
            self._validate_likes([name])
        for record in (part for part in every if isinstance(part, RecordType)):
            fields = read_record(record.cls)
            verb = f"dims or chain in {self.name} names" if chained else f"dims in {self.name} renames"
            defined |= fields.linkable
            for name in (name for name, _ in record.renames if name not in fields.linkable):
                raise SignatureError(
                    f"{verb} `{name}`, but {fields.name} has no such dimension",
                    f"its dimensions are {', '.join(fields.names) or 'none'}",
                )
        for name in self.names:
            if name not in defined and name not in known and name.isidentifier():
                raise SignatureError(
                    f"the precondition of {self.name} names `{name}`, which is no dimension or `int` of it",
                    f"the names are {', '.join(sorted(defined)) or 'none'}",
                )

    def _validate_likes(self, trail: list[str]) -> None:
        for source in (source.partition(".")[0] for like in self.likes.get(trail[-1], ()) for source in like.sources):
            if source not in self.types or source == "return":
                names = ", ".join(name for name in self.types if name not in ("return", trail[-1])) or "none"
                summary = f"like in {self.name} names `{source}`, which is no parameter or field of it"
                raise SignatureError(summary, f"the names are {names}")
            if source in trail:
                raise SignatureError(f"`{source}` in {self.name} is like itself", "give one of them a type of its own")
            self._validate_likes([*trail, source])


def _is_int(type_: Type) -> bool:
    if isinstance(type_, UnionType):
        return all(_is_int(option) or option == NONE for option in type_.options)
    return type_ == ScalarType(int)


class _Unresolved(Exception):
    """Carries a record past the cache, since a name that it lacks now may be defined later."""


def read_record(cls: type) -> Declared:
    try:
        return _read_resolved_record(cls)
    except _Unresolved as partial:
        return typing.cast(Declared, partial.args[0])


def read_fields(record: RecordType) -> Declared:
    """A record's fields, with its type arguments in place."""
    fields = read_record(record.cls)
    if not record.type_arguments:
        return fields
    given = {variable: OuterType(type_) for variable, type_ in record.type_arguments}
    return dataclasses.replace(fields, types={n: _substituted(t, given, {}) for n, t in fields.types.items()})


@functools.lru_cache(maxsize=1024)
def _read_resolved_record(cls: type) -> Declared:
    wanted = [n for base in cls.__mro__ for n, _ in members_of(base)] if is_protocol(cls) else field_names(cls)
    found: dict[str, Type] = {}
    conditions: list[Expr] = []
    for base in reversed(cls.__mro__):
        conditions += parse_conditions(vars(base).get(INVARIANTS, ""))
        read = functools.partial(read_type, names=field_scope(base))
        for parent in vars(base).get("__orig_bases__", ()):  # as in `class Rollout(Step[Float[Tensor, "d"]])`
            if is_record_class(typing.get_origin(parent)) and isinstance(given := read(parent), RecordType):
                found = {name: _substituted(type_, dict(given.type_arguments), {}) for name, type_ in found.items()}
        for name, written in members_of(base) if is_protocol(cls) else inspect.get_annotations(base).items():
            if name in wanted:
                found[name] = _read_callable(written, read) if isinstance(written, inspect.Signature) else read(written)
    record = Declared(cls.__name__, {name: found.get(name, OtherType(Any)) for name in wanted}, tuple(conditions))
    if record.unresolved:
        raise _Unresolved(record)
    return record


def deep_parts(types: collections.abc.Iterable[Type]) -> collections.abc.Iterator[Type]:
    """Types and all that they are made of, records' fields included."""
    pending, seen = list(types), set()
    for type_ in pending:
        for part in parts(type_):
            yield part
            if isinstance(part, RecordType) and part.cls not in seen:
                seen.add(part.cls)
                pending += read_record(part.cls).types.values()
            elif isinstance(part, OuterType):
                pending.append(part.type_)


def holds_arrays(type_: Type) -> bool:
    """Whether a type has a tensor or an array in it, in records' fields too."""
    return any(isinstance(part, ArrayType | LikeType) for part in deep_parts([type_]))


def hides_shapes(type_: Type) -> bool:
    """Whether a type gives shapes that no check of a value can reach, as `Iterator[Float[Array, "n"]]` does."""
    if isinstance(type_, FunctionType):
        inner = [type_.result]
    elif isinstance(type_, OtherType) and not type_.unresolved:
        arguments = (item for a in typing.get_args(type_.annotation) for item in (a if type(a) is list else [a]))
        inner = [read_type(argument, {}) for argument in arguments]
    else:
        return False
    return any((isinstance(part, ArrayType) and part.has_shape) or hides_shapes(part) for part in deep_parts(inner))


def is_static(type_: Type, *, floats: bool) -> bool:
    """Whether values of a type are settings that a trace may depend on, as against data."""
    for part in deep_parts([type_]):
        if isinstance(part, ArrayType) or (part in (ScalarType(float), ScalarType(complex)) and not floats):
            return isinstance(type_, RecordType) and not holds_arrays(type_)
        if isinstance(part, VariableType | LikeType | CallableType) or (
            isinstance(part, CollectionType) and part.kind == "iterable"
        ):
            return False
        if isinstance(part, OtherType):
            origin = typing.get_origin(part.annotation) or part.annotation
            if origin not in (type, np.dtype, collections.abc.Callable, bytes):
                return False
    return True
