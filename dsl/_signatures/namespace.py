"""Which dimension a name means: a record's names join the enclosing scope only where that scope uses them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from dsl._signatures.marks import item_types, relabelled
from dsl._signatures.reading import Declared, read_record
from dsl._signatures.shapes import Axis
from dsl._signatures.structures import at_leaf
from dsl._signatures.types import ArrayType, CollectionType, ElementType, OuterType, RecordType, Type, VariableType
from dsl._sizes.expressions import Expr, substitute


@dataclasses.dataclass(frozen=True)
class DTypeVariable:
    name: str
    variable: TypeVar
    is_private: bool = False
    """Whether only a record's own fields use it, so that the signature promises nothing about it."""


@dataclasses.dataclass(frozen=True)
class Namespace:
    """Maps one scope's names to those of the outermost scope, where private ones read `block.attention.heads`."""

    named: frozenset[str]
    dtypes: Mapping[TypeVar, Any]
    """A `DTypeVariable` or a dtype set for each `TypeVar` that this scope or one around it uses."""
    prefix: str = ""
    links: Mapping[str, Expr] = dataclasses.field(default_factory=dict)
    leading: tuple[Axis, ...] = ()
    around: "Namespace | None" = None
    """For a record's fields, the scope that the record is in."""
    entries: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What `dsl.like` can name: the values of the parameters or the fields, or what builds them."""

    @staticmethod
    def outermost(scope: Declared, record: Declared | None = None) -> "Namespace":
        """The namespace of a signature or a record; `record` is the class of a method."""
        variables = dict.fromkeys((*scope.variables, *(record.variables if record else ())))
        shared = set(scope.int_entries).intersection(record.names if record else ())
        dtypes: dict[TypeVar, Any] = {}
        for variable in variables:
            # Two modules may each call theirs `T`.
            twins = sum(other.__name__ == variable.__name__ for other in dtypes)
            dtypes[variable] = DTypeVariable(variable.__name__ + "'" * twins, variable)
        return Namespace(frozenset((*scope.names, *shared)), dtypes)

    def holding(self, scope: Declared, entries: Mapping[str, Any]) -> "Namespace":
        return dataclasses.replace(self, entries=entries) if scope.likes or scope.has_formulas else self

    def item_types(self, type_: CollectionType, count: int, path: str) -> list[Type]:
        if type_.structure:
            return [at_leaf(type_.item, type_.structure, index) for index in range(count)]
        return item_types(type_, count, path.removeprefix(self.prefix))

    def resolve(self, expr: Expr) -> Expr:
        if not self.prefix and not self.links:
            return expr
        return substitute(expr, lambda name: self.links.get(name, self.prefix + name))

    def resolve_axes(self, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        """Axes in the outermost names, behind those that `dims` put in front."""
        if self.prefix or self.links:
            axes = tuple(a if a.size is None else Axis(self.resolve(a.size), a.variadic, a.broadcasts) for a in axes)
        return self.leading + axes

    def resolve_dtype(self, array: ArrayType | ElementType) -> Any:
        return self.dtypes[array.dtype_set] if isinstance(array.dtype_set, TypeVar) else array.dtype_set

    def open(self, type_: Type) -> tuple[Type, "Namespace"]:
        """What a type variable stands for, and the names that it is written in."""
        if isinstance(type_, OuterType):
            assert self.around is not None
            # The record's `dims` are in its own names, so they reach the scope around it under names that it lacks.
            sizes = {name: size for name, size in type_.renames if size is not None}
            links = {**self.around.links, **{f"@{name}": self.resolve(size) for name, size in sizes.items()}}
            inner = relabelled(type_.type_, {name: f"@{name}" if name in sizes else None for name, _ in type_.renames})
            return dataclasses.replace(self.around, leading=self.resolve_axes(type_.leading), links=links).open(inner)
        return self.open(type_.bound) if isinstance(type_, VariableType) else (type_, self)

    def enter(self, record: RecordType, path: str) -> "Namespace":
        """The namespace of the fields of the record at `path`."""
        fields = read_record(record.cls)
        if record.is_self:
            return Namespace(frozenset(fields.names) | (fields.linkable & self.named), self.dtypes, around=self)
        links = {name: self.resolve(name) for name in fields.linkable & self.named}
        for name, size in record.renames:
            links[name] = f"{path}.{name}" if size is None else self.resolve(size)
        dtypes = dict(self.dtypes)
        for variable, argument in record.dtype_arguments:
            dtypes[variable] = self.dtypes.get(argument, Any) if isinstance(argument, TypeVar) else argument
        for variable in fields.variables:
            dtypes.setdefault(variable, DTypeVariable(f"{path}.{variable.__name__}", variable, is_private=True))
        named = frozenset((*fields.names, *links))
        return Namespace(named, dtypes, f"{path}.", links, self.resolve_axes(record.leading), self)


def field_path(record: RecordType, path: str, field: str) -> str:
    """Where a field is. Those of `self` go by their own names, as in `{self.d}` and in a method's shapes."""
    return field if record.is_self or not path else f"{path}.{field}"
