"""`dsl.vmap`."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import jax

from dsl._core.frames import boundary
from dsl._core.guards import check_level
from dsl._core.names import check_pattern_names, enclosing_scope
from dsl._core.precision import as_body, widening
from dsl._core.proof import state
from dsl._core.sizes import describe
from dsl._signatures.shapes import Axis
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import (
    ArrayType,
    CollectionType,
    LikeType,
    OtherType,
    RecordType,
    TupleType,
    Type,
    UnionType,
    VariableType,
    map_parts,
)
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.contract import ATTRIBUTE
from dsl._wrappers.transforms.deriving import Original, with_types
from dsl._wrappers.transforms.trees import Parts, common_size, is_data, require_function, show, take_result
from typeclasses import ShapeError

P = ParamSpec("P")
R = TypeVar("R")

InAxes = int | Sequence[int | None] | Mapping[str, int | None]
_REPAIR = "to leave an argument unmapped, give it None in `in_axes`"


@boundary
def vmap(
    function: Callable[P, R], name: str | None = None, /, *, in_axes: InAxes = 0, out_axes: int = 0
) -> Callable[P, R]:
    """Apply a function to each slice along an axis, which its signature gains under `name`.

    `in_axes` says where that axis is in the arguments, with None for one that is left whole, such as weights.
    It is one position for all, one for each positional argument, or a dict by parameter name, in which those left out
    are 0. Numbers and other values that are not tensors are never mapped. `out_axes` is the place in the result.

    >>> rows, w = dsl.tensor([[1, 2], [3, 4], [5, 6]]), dsl.tensor([10, 1])
    >>> vmap(lambda x, w: x @ w, "batch", in_axes={"w": None})(rows, w).tolist()
    [12, 34, 56]
    """
    require_function("vmap", "its first argument", function)
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        repair = "write one name, or map once for each axis" if isinstance(name, str) else "positions go in `in_axes=`"
        raise TypeError(f'vmap needs a name for its axis, such as "batch", but got {name!r}: {repair}')
    if type(out_axes) is not int:
        raise TypeError(f"vmap needs one int for out_axes, but got {show(out_axes)}")
    original = Original(function)
    axes = _Axes(original, in_axes)
    is_checked = original.is_typed and check_level() != "off"
    home = enclosing_scope() if state.checking else None

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == len(original.receiver) and not kwargs:
            raise TypeError("a function under vmap is missing 1 required positional argument: what to map over")
        axes.require_enough(len(args))
        if is_checked:
            _check_call(getattr(call, ATTRIBUTE).signature(args[0] if args else None), args, kwargs, original)
        labels = [*map(original.name_at, range(len(args))), *kwargs]
        values = [*args, *kwargs.values()]
        mapped = {
            i: (labels[i], Parts(v, is_data), a) for i, v in enumerate(values) if (a := axes.of(labels[i])) is not None
        }
        size = common_size("vmap", mapped.values(), _REPAIR)
        if size is None:
            found = ", ".join(f"{label} is {show(parts.value)}" for label, parts, _ in mapped.values())
            raise ShapeError("vmap got no tensor to map over", *filter(None, [found]), code="mapped-axis")
        if name is not None and home is not None and home is state.scope:
            check_pattern_names("vmap", next(p.leaves[0] for _, p, _ in mapped.values() if p.leaves), {name: size})
        results: list[Parts] = []

        def apply(*slices: list[Any]) -> list[Any]:
            for (index, (_, parts, _)), arrays in zip(mapped.items(), slices, strict=True):
                values[index] = parts.rebuild(arrays)
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            result = as_body(original.function)(*values[: len(args)], **named)
            results.append(take_result("vmap", result))
            _require_room(results[-1], out_axes)
            return results[-1].arrays

        refuse_strings("vmap", [parts.value for _, parts, _ in mapped.values()])
        inputs = [parts.arrays for _, parts, _ in mapped.values()]
        run = jax.vmap(apply, [axis for _, _, axis in mapped.values()], out_axes)
        stacked = widening("vmap", lambda: run(*inputs), (args, kwargs, inputs))
        return results[-1].rebuild(stacked)

    def retype(signature: Signature) -> Signature:
        return _add_axis(signature, name or _unused_name(signature), axes, out_axes)

    return original.finish("vmap", call, retype, original.is_typed)  # type: ignore[no-any-return]


class _Axes:
    """`in_axes`, read into a position for each parameter."""

    def __init__(self, original: Original, in_axes: InAxes) -> None:
        skipped = len(original.receiver)
        self._given: dict[str, int | None] = dict.fromkeys(original.positional[:skipped])
        self._default, self._count = 0, None
        if type(in_axes) is int:
            self._default = in_axes
        elif isinstance(in_axes, Mapping):
            parameters = list(original.python.parameters.values())[skipped:]
            known = [parameter.name for parameter in parameters]
            for label in in_axes:
                if label not in known and not any(p.kind is p.VAR_KEYWORD for p in parameters):
                    raise TypeError(f"vmap's in_axes names `{label}`, but the parameters are {', '.join(known)}")
            self._given |= in_axes
        elif isinstance(in_axes, tuple | list):
            self._count = skipped + len(in_axes)
            if self._count > len(original.positional) and not original.variadic:
                known = original.positional[skipped:]
                raise TypeError(f"vmap's in_axes has {len(in_axes)} entries, but the parameters are {', '.join(known)}")
            self._given |= {original.name_at(skipped + index): axis for index, axis in enumerate(in_axes)}
        else:
            raise TypeError(f"vmap needs an int, a tuple or a dict for in_axes, but got {describe(in_axes)}")
        self._name_at = original.name_at
        for label, axis in self._given.items():
            if axis is not None and type(axis) is not int:
                raise TypeError(f"vmap needs an int or None for all of `{label}` in in_axes, but got {show(axis)}")

    def of(self, label: str) -> int | None:
        return self._given.get(label, self._given.get(label.partition("[")[0], self._default))

    def varies_within(self, label: str) -> bool:
        """Whether the items of `*args` were given positions one by one."""
        return f"{label}[0]" in self._given

    def require_enough(self, arguments: int) -> None:
        if self._count is not None and arguments > self._count:
            raise TypeError(f"vmap's in_axes has no entry for `{self._name_at(self._count)}`: add 0 or None")


def _check_call(signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], original: Original) -> None:
    try:
        signature.check_arguments(signature.arguments(args, kwargs))
    except ShapeError as error:
        if error.code != "argument-shape":
            raise
        stacked = f"; to map over stacked records, write `dsl.vmap({original.function.__qualname__})(records, ...)`"
        repair = _REPAIR + stacked * bool(original.receiver)
        raise ShapeError(error.summary, *error.notes, repair, code=error.code) from None


def _require_room(result: Parts, axis: int) -> None:
    for position, leaf in enumerate(result.leaves):
        if not -leaf.ndim - 1 <= axis <= leaf.ndim:
            found = f"{result.path('result', position)}, which is {describe(leaf)} for each slice"
            raise ShapeError(f"vmap cannot put its axis at position {axis} of {found}", code="rank")


def _unused_name(signature: Signature) -> str:
    taken = {*signature.declared.linkable, *(signature.record.linkable if signature.record else ())}
    return next(name for count in itertools.count(1) if (name := f"mapped{count}".removesuffix("1")) not in taken)


def _add_axis(signature: Signature, name: str, axes: _Axes, out_axis: int) -> Signature:
    positions = {label: out_axis if label == RESULT else axes.of(label) for label in signature.declared.types}
    types = dict(signature.declared.types)
    owner, record = signature.owner, signature.record
    if owner is not None and record is not None:
        # Once `self` has an axis more it is a parameter like any other, which shares its names by saying so.
        names = dict.fromkeys((*record.names, *(n for n in record.int_entries if n in signature.declared.names)))
        plain = RecordType(owner.cls, tuple((n, n) for n in names), (), tuple((v, v) for v in record.variables))
        for label, type_ in types.items():
            if isinstance(type_, RecordType) and type_.is_self and positions[label] is not None:
                types[label], owner = plain, owner if label == RESULT else None
    for label, position in positions.items():
        types[label] = _mapped_likes(types[label], position, positions)
        if axes.varies_within(label):
            types[label] = OtherType(Any)
        elif position is not None:
            types[label] = _with_axis(types[label], Axis(name), position)
    return dataclasses.replace(with_types(signature, types), owner=owner)


def _mapped_likes(type_: Type, position: int | None, positions: Mapping[str, int | None]) -> Type:
    """`dsl.like` still holds between values that gain the same axis. Else only the function inside checks it."""
    if not isinstance(type_, LikeType):
        return map_parts(type_, lambda part: _mapped_likes(part, position, positions))
    if any(positions[source.partition(".")[0]] != position for source in type_.sources):
        return OtherType(Any)
    if position is None or type_.through is None:
        return type_
    return dataclasses.replace(type_, through=vmap(type_.through, in_axes=position, out_axes=position))


def _with_axis(type_: Type, axis: Axis, position: int) -> Type:
    """A type with an axis more in each array, or no type where that place has no spelling."""
    match type_:
        case ArrayType(axes=old):
            index = position if position >= 0 else len(old) + 1 + position
            passed = old[:index] if position >= 0 else old[index:]
            if not 0 <= index <= len(old) or any(other.variadic for other in passed):
                return OtherType(Any)
            return dataclasses.replace(type_, axes=(*old[:index], axis, *old[index:]))
        case RecordType(leading=old):
            if not 0 <= position <= len(old):
                return OtherType(Any)
            return dataclasses.replace(type_, leading=(*old[:position], axis, *old[position:]))
        case TupleType(children) | UnionType(children):
            return type(type_)(tuple(_with_axis(child, axis, position) for child in children))
        case VariableType(_, bound):
            return _with_axis(bound, axis, position)
        case CollectionType() | LikeType():
            return map_parts(type_, lambda part: _with_axis(part, axis, position))
    return type_
