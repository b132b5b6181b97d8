"""What `dsl.dims`, `dsl.within`, `dsl.chain` and `dsl.like` make of the type that they annotate."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsl._core.records import Dims
from dsl._core.relations import Chain, Like
from dsl._signatures.shapes import Axis, SignatureError, parse_shape, parse_size
from dsl._signatures.types import (
    NONE,
    ArrayType,
    CallableType,
    CollectionType,
    FunctionType,
    LikeType,
    Links,
    OuterType,
    RecordType,
    TupleType,
    Type,
    UnionType,
    VariableType,
    map_parts,
    show_type,
)
from dsl._signatures.within import Within
from dsl._sizes.expressions import Expr


def with_marks(type_: Type, marks: Sequence[Any]) -> Type:
    type_ = functools.reduce(_with_bounds, (mark for mark in marks if isinstance(mark, Within)), type_)
    type_ = functools.reduce(with_dims, (mark for mark in marks if isinstance(mark, Dims)), type_)
    type_ = functools.reduce(_with_chain, (mark for mark in marks if isinstance(mark, Chain)), type_)
    return functools.reduce(_with_like, (mark for mark in marks if isinstance(mark, Like)), type_)


def _with_bounds(type_: Type, within: Within) -> Type:
    if isinstance(type_, ArrayType) and not type_.within:
        if any(type_.in_category(np.dtype(code)) for code in np.typecodes["AllInteger"]):
            return dataclasses.replace(type_, within=within)
    elif isinstance(type_, UnionType | CollectionType | TupleType):
        return map_parts(type_, lambda part: part if part == NONE else _with_bounds(part, within))
    repair = f'write it once, as in `Annotated[Int[Tensor, "n"], dsl.{within}]`'
    raise SignatureError(f"{within} needs an array of integers, but is given to {show_type(type_)}", repair)


def with_dims(type_: Type, dims: Dims) -> Type:
    """Apply `dsl.dims(...)` to every record and array in a type."""
    leading = parse_shape(dims.leading)
    if any(axis.variadic or axis.broadcasts for axis in leading):
        raise SignatureError(f"dims({dims.leading!r}) can only put plain axes in front")
    return relabelled(type_, {name: _size(size, "dims") for name, size in dims.renames}, leading)


def relabelled(type_: Type, renames: Mapping[str, Expr | None], leading: tuple[Axis, ...] = ()) -> Type:
    match type_:
        case ArrayType():
            if renames:
                raise SignatureError(f"dims renames a record's dimensions, but {type_} is no record")
            return dataclasses.replace(type_, axes=leading + type_.axes)
        case RecordType() | VariableType() | OuterType():
            merged = tuple({**dict(type_.renames), **renames}.items())
            if isinstance(type_, VariableType):
                type_ = dataclasses.replace(type_, bound=relabelled(type_.bound, renames, leading))
            return dataclasses.replace(type_, renames=merged, leading=leading + type_.leading)
        case FunctionType() | CallableType():
            return type_
    return map_parts(type_, lambda part: relabelled(part, renames, leading))


def _size(text: str, context: str) -> Expr | None:
    return None if text == "_" else parse_size(text, context)


def _with_chain(type_: Type, chain: Chain) -> Type:
    if isinstance(type_, UnionType):
        chained = (_with_chain(o, chain) if isinstance(o, CollectionType) else o for o in type_.options)
        if (union := UnionType(tuple(chained))) != type_:
            return union
    if not isinstance(type_, CollectionType) or type_.kind in ("dict", "pytree"):
        raise SignatureError(
            f"chain links the items of a list, but it is on {show_type(type_)}",
            'write it as in `Annotated[list[Linear], dsl.chain("d_in", "d_out")]`',
        )
    options = type_.item.options if isinstance(type_.item, UnionType) else (type_.item,)
    if not all(isinstance(option, RecordType | VariableType) for option in options):
        raise SignatureError(
            f"chain links the dimensions of records, but an item may be {show_type(type_.item)}",
            "give the items a record's type, or a `Protocol` with typed methods",
        )
    given = ((chain.start, chain.first), (chain.end, chain.last))
    ends = tuple((name, _size(size, "chain")) for name, size in given if size is not None)
    return dataclasses.replace(type_, chain=Links(chain.start, chain.end, ends))


def item_types(type_: CollectionType, count: int, place: str) -> list[Type]:
    """The type of each item. In a chain, the size between two items is named for the first, in the list at `place`."""
    if type_.chain is None:
        return [type_.item] * count
    start, end, ends = type_.chain
    items = []
    for index in range(count):
        renames = {name: size for name, size in ends if index == (0 if name == start else count - 1)}
        renames |= {start: f"{place}[{index - 1}].{end}"} if index else {}
        renames |= {end: f"{place}[{index}].{end}"} if index < count - 1 else {}
        items.append(relabelled(type_.item, renames))
    return items


def _with_like(type_: Type, like: Like) -> Type:
    return LikeType(type_, like.sources, like.through)
