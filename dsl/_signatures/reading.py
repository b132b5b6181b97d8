"""Annotations read into types, and classes into their fields."""

import collections.abc
import dataclasses
import enum
import functools
import inspect
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import typing_extensions

from dsl._core.records import INVARIANTS, OWN_CLASS, field_names, field_scope, is_record_class
from dsl._core.scopes import Names, lazy_attribute
from dsl._signatures.arrays import foreign_class, is_dtype_set, limits_of, read_array
from dsl._signatures.formulas import axes_in, with_braces_read
from dsl._signatures.generics import as_inherited, substituted
from dsl._signatures.marks import with_marks
from dsl._signatures.protocols import is_protocol, members_of
from dsl._signatures.shapes import parse_conditions
from dsl._signatures.types import (
    DTYPE,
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
    parts,
)
from dsl._sizes.expressions import Expr, names_in

_COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys((list, collections.abc.MutableSequence), "list"),
    **dict.fromkeys((collections.abc.Iterable, collections.abc.Collection, collections.abc.Reversible), "iterable"),
    **dict.fromkeys((dict, collections.abc.Mapping, collections.abc.MutableMapping), "dict"),
    collections.abc.Sequence: "sequence",
}
_QUALIFIERS = (typing.Final, typing.Required, typing_extensions.ReadOnly)


def read_type(annotation: Any, names: dict[str, Any], expanding: tuple[Any, ...] = ()) -> Type:
    """The type that an annotation states. Strings in it are evaluated with `names`."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str) or type(annotation).__name__ == "TypeAliasType":
        if annotation in expanding:  # a recursive alias
            return OtherType(annotation)
        try:
            value = eval(annotation, names) if isinstance(annotation, str) else lazy_attribute(annotation, "__value__")
        except Exception as error:
            return OtherType(annotation, unresolved=f"{type(error).__name__}: {error}")
        scope = names if isinstance(annotation, str) else _at_home(annotation, names)
        return read_type(value, scope, (*expanding, annotation))
    if annotation is typing.Self and OWN_CLASS in names:
        annotation = names[OWN_CLASS]
    if isinstance(annotation, dataclasses.InitVar):
        return read_type(annotation.type, names, expanding)

    read = functools.partial(read_type, names=names, expanding=expanding)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, TypeVar):
        return VariableType(annotation, _read_bound(annotation, names, expanding))
    if origin is None:
        return _read_plain(annotation, read)
    if type(origin).__name__ == "TypeAliasType":
        given = dict(zip(origin.__type_params__, arguments, strict=False))
        return substituted(read(origin), {v: read(a) for v, a in given.items()}, given)
    if origin is typing.Annotated:
        return with_marks(read(arguments[0]), arguments[1:])
    if origin in _QUALIFIERS:
        return read(arguments[0])
    if origin is typing.NotRequired:
        return UnionType((read(arguments[0]), NONE))
    if origin in (typing.Union, types.UnionType):
        return _read_union(annotation, [read(option) for option in arguments])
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
    if origin is type and arguments and is_dtype_set(arguments[0]):
        return ElementType(arguments[0])
    if is_record_class(origin) or _is_typed_protocol(origin):
        pairs = [(v, a) for v, a in zip(getattr(origin, "__parameters__", ()), arguments, strict=False) if a is not Any]
        of_types = tuple((v, read(a)) for v, a in pairs if not is_dtype_set(a) and not is_dtype_set(v))
        of_dtypes = tuple((v, a) for v, a in pairs if v not in dict(of_types) or isinstance(a, TypeVar))
        return RecordType(origin, dtype_arguments=of_dtypes, type_arguments=of_types)
    # A generic class of the user's is built like any other, unless its arguments have shapes that this would drop.
    is_users = isinstance(origin, type) and issubclass(origin, typing.Generic)
    is_plain = origin in (np.ndarray, np.dtype) or (is_users and not hides_shapes(OtherType(annotation)))
    return _read_plain(origin, read) if is_plain else OtherType(annotation)


def _at_home(definition: Any, names: dict[str, Any]) -> dict[str, Any]:
    """The names for the strings in an alias or a `TypeVar`, which another module may have defined."""
    return names if definition.__module__ in (names.get("__name__"), "typing") else Names.of(definition)


def _read_bound(variable: TypeVar, names: dict[str, Any], expanding: tuple[Any, ...]) -> Type:
    if is_dtype_set(variable):
        return OtherType(variable.__bound__ or Any)
    read = functools.partial(read_type, names=_at_home(variable, names), expanding=expanding)
    try:
        limits = limits_of(variable) or (Any,)
    except Exception as error:
        return OtherType(variable, unresolved=f"{type(error).__name__}: {error}")
    return _read_union(variable, [*map(read, limits)]) if limits[1:] else read(limits[0])


def _read_union(annotation: Any, options: list[Type]) -> Type:
    if _is_any_tree(options):
        return OtherType(annotation)
    options = [option for type_ in options for option in (type_.options if isinstance(type_, UnionType) else (type_,))]
    if DTYPE in options and not any(isinstance(option, ArrayType) for option in options):  # the rest spell a dtype too
        return UnionType((DTYPE, NONE)) if NONE in options else DTYPE
    if any(isinstance(option, ArrayType) and option.is_of_any_library for option in options):  # NumPy's `ArrayLike`
        options = [option for option in options if not foreign_class(option)]
    return UnionType(tuple(options))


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
    if array := read_array(annotation):
        return array
    if annotation.__name__.startswith("PyTree[") and hasattr(annotation, "leaftype"):
        return CollectionType(read(annotation.leaftype), "pytree", structure=getattr(annotation, "structure", None))
    return (
        RecordType(annotation)
        if is_record_class(annotation) or _is_typed_protocol(annotation)
        else OtherType(annotation)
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

    @functools.cached_property
    def has_formulas(self) -> bool:
        return any(axis.formula for type_ in self.types.values() for axis in axes_in(type_))

    @property
    def unresolved(self) -> list[tuple[str, OtherType]]:
        every = ((name, part) for name, type_ in self.types.items() for part in parts(type_))
        return [(name, part) for name, part in every if isinstance(part, OtherType) and part.unresolved]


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
    return dataclasses.replace(fields, types={n: substituted(t, given, {}) for n, t in fields.types.items()})


@functools.lru_cache(maxsize=1024)
def _read_resolved_record(cls: type) -> Declared:
    wanted = [n for base in cls.__mro__ for n, _ in members_of(base)] if is_protocol(cls) else field_names(cls)
    found: dict[str, Type] = {}
    conditions: list[Expr] = []
    for base in reversed(cls.__mro__):
        conditions += parse_conditions(vars(base).get(INVARIANTS, ""))
        scope = field_scope(base)
        read = functools.partial(read_type, names=scope)
        for parent in generic_parents(base):
            found |= {name: as_inherited(found[name], parent) for name in field_names(parent.cls) if name in found}
        for name, written in members_of(base) if is_protocol(cls) else inspect.get_annotations(base).items():
            if name in wanted:
                type_ = _read_callable(written, read) if isinstance(written, inspect.Signature) else read(written)
                found[name] = with_braces_read(type_, dict.fromkeys(wanted, NONE), scope)
    record = Declared(cls.__name__, {name: found.get(name, OtherType(Any)) for name in wanted}, tuple(conditions))
    if record.unresolved:
        raise _Unresolved(record)
    return record


def generic_parents(cls: type) -> list[RecordType]:
    """The records that a class inherits from with arguments, as in `class Head(Linear[f32])`."""
    given = (parent for parent in vars(cls).get("__orig_bases__", ()) if is_record_class(typing.get_origin(parent)))
    return [type_ for parent in given if isinstance(type_ := read_type(parent, field_scope(cls)), RecordType)]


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
    if foreign_class(type_):
        return True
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
