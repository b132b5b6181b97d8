"""Type arguments, put in place of their variables."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from dsl._signatures.marks import relabelled
from dsl._signatures.types import ArrayType, ElementType, RecordType, Type, VariableType, map_parts


def substituted(type_: Type, types: Mapping[TypeVar, Type], dtypes: Mapping[TypeVar, Any]) -> Type:
    match type_:
        case VariableType(variable):
            return relabelled(types[variable], dict(type_.renames), type_.leading) if variable in types else type_
        case ArrayType(dtype_set=TypeVar() as variable) | ElementType(TypeVar() as variable):
            return dataclasses.replace(type_, dtype_set=dtypes.get(variable, variable))
        case RecordType(dtype_arguments=arguments):
            type_ = dataclasses.replace(type_, dtype_arguments=tuple((v, dtypes.get(a, a)) for v, a in arguments))
    return map_parts(type_, lambda part: substituted(part, types, dtypes))


def as_inherited(type_: Type, parent: RecordType) -> Type:
    """The type of a parent's field or parameter, in a subclass such as `class Rollout(Step[Float[Tensor, "d"]])`."""
    return substituted(type_, dict(parent.type_arguments), dict(parent.dtype_arguments))
