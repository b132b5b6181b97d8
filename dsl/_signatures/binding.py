"""Binding values to types: sizes to dimension names, and dtypes to variables."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax

from dsl._core.mistakes import explain_malformed, is_malformed
from dsl._core.sizes import describe, is_size, is_symbolic, show_shape, surely_equal
from dsl._signatures import likeness
from dsl._signatures.faults import Fault as Fault
from dsl._signatures.faults import wrong_kind
from dsl._signatures.formulas import evaluate_formula
from dsl._signatures.kinds import elements, is_exact_kind, is_kind, is_lazy, is_leaf, is_number_of, kind_of
from dsl._signatures.namespace import DTypeVariable, Namespace, field_path
from dsl._signatures.reading import Declared, hides_shapes, holds_arrays, read_fields
from dsl._signatures.shapes import Axis
from dsl._signatures.sizing import degree, merge
from dsl._signatures.structures import fits_structure, show_structure
from dsl._signatures.types import (
    ArrayType,
    CallableType,
    ChoiceType,
    CollectionType,
    ElementType,
    LikeType,
    RecordType,
    TupleType,
    Type,
    UnionType,
    show_type,
)
from dsl._signatures.within import Within
from dsl._sizes.expressions import Expr, evaluate, holds, names_in, show
from typeclasses._elements import dtype_name, element_of
from typeclasses._sets import admits, members, set_name

_MOST_STACKED = 3


@dataclasses.dataclass(frozen=True)
class _Place:
    """An array or a size in the value being bound."""

    path: str
    declared: Any
    value: Any
    variable: DTypeVariable | None = None
    is_dtype: bool = False

    @property
    def found(self) -> str:
        if self.is_dtype:
            return dtype_name(self.value.dtype)
        return str(self.value) if is_size(self.value) else describe(self.value)

    def __str__(self) -> str:
        return f"{self.path}{' = ' if is_size(self.value) else ': '}{self.found}"


class TypedCallable(NamedTuple):
    """A callable among the values, and the signature that it is declared to have."""

    type_: CallableType
    value: Any
    path: str
    names: Namespace


class Binder:
    """Collects bindings and faults from any number of values, in any order. Call `settle` after the last."""

    def __init__(self) -> None:
        self.sizes: dict[str, Any] = {}
        self.dtypes: dict[str, Any] = {}
        self.dtypes_seen: dict[Any, None] = {}
        self.faults: list[Fault] = []
        self.unchecked: list[str] = []
        """What was let through, though it is not known to be what its type says."""
        self.callables: list[TypedCallable] = []
        """A callable shows its type only in a call, so these are left to the caller."""
        self.entries: Mapping[str, Any] = {}
        """The arguments that the result's type names."""
        self._likes: list[tuple[LikeType, Any, str, Namespace]] = []
        self.bounded: list[tuple[Within, Any, str]] = []
        """The arrays whose values have still to be checked, with their paths."""
        self._origins: dict[str, _Place] = {}
        self._stretchable: set[str] = set()  # names seen only as `#n`
        self._arithmetic: list[tuple[Axis, Any, _Place]] = []
        self._formulas: list[tuple[Axis, Any, _Place, Namespace]] = []
        self._structures: dict[str, tuple[Any, str]] = {}
        """Each named structure of pytrees, and the path of the first that had it."""
        self._composed: list[tuple[str, Any, str, Namespace]] = []
        self._conditions: list[tuple[Expr, str]] = []

    def bind_entries(
        self, scope: Declared, values: Mapping[str, Any], names: Namespace, paths: Callable[[str], str] = str
    ) -> None:
        """Bind the arguments of a call or the fields of a record. `paths` gives each entry's path."""
        self._conditions += [(names.resolve(condition), scope.name) for condition in scope.conditions]
        names = names.holding(scope, values)
        for name, value in values.items():
            if name in names.named and name in scope.int_entries and value is not None:
                self.bind_size(names.resolve(name), value, paths(name))
            else:
                self.bind(scope.types[name], value, paths(name), names)

    def bind_size(self, size: Expr, value: Any, path: str) -> None:
        if not is_size(value):
            is_traced = isinstance(value, jax.core.Tracer)
            repair = "a size cannot be traced: use `dsl.jit`, or make it static" if is_traced else "it is a size"
            self.faults.append(Fault("type", path, "int", describe(value), (repair,)))
        elif value < 0:
            self.faults.append(Fault("shape", path, "a size", str(value), ("a size cannot be negative",)))
        else:
            self._bind_axis(Axis(size), value if is_symbolic(value) else int(value), _Place(path, show(size), value))

    def bind(self, type_: Type, value: Any, path: str, names: Namespace) -> None:
        type_, names = names.open(type_)
        if isinstance(type_, ArrayType) and is_malformed(value):
            content, notes = explain_malformed(value)
            self.faults.append(Fault("type", path, show_type(type_), f"a Tensor that holds {content}", notes))
        elif isinstance(type_, ArrayType) and is_kind(type_, value):
            if not is_exact_kind(type_, value):
                self.unchecked.append(f"`{path}` is {kind_of(value)}, where {type_} is declared")
            self.bind_array(type_, value if hasattr(value, "shape") else jax.typeof(value), path, names)
            if type_.within:
                self.bounded.append((type_.within.resolved(names.resolve), value, path))
        elif isinstance(type_, ElementType):
            dtype_set, array = names.resolve_dtype(type_), jax.ShapeDtypeStruct((), element_of(value).dtype)
            declared = ArrayType("tensor", (), type_.dtype_set)
            variable = dtype_set if isinstance(dtype_set, DTypeVariable) else None
            self._bind_dtype(declared, dtype_set, _Place(path, declared.dtype_text, array, variable, is_dtype=True))
        elif isinstance(type_, LikeType):
            self._likes.append((type_, value, path, names))
            self.bind(self._stacked_to_fit(type_.base, value, path, names), value, path, names)
        elif isinstance(type_, CallableType) and callable(value):
            self.callables.append(TypedCallable(type_, value, path, names))
        elif isinstance(type_, UnionType):
            self._bind_union(type_, value, path, names)
        elif not is_kind(type_, value):
            if holds_arrays(type_):
                self.faults.append(wrong_kind(type_, value, path))
            elif isinstance(type_, ChoiceType) and type(value) is type(type_.values[0]):  # no proof covers it
                self.faults.append(Fault("type", path, show_type(type_), repr(value)))
        elif hides_shapes(type_) or (isinstance(type_, CollectionType) and is_lazy(type_, value)):
            self.unchecked.append(f"the shapes inside `{path}`, a {type(value).__name__}, are not checked")
        elif isinstance(type_, RecordType):
            record = read_fields(type_)
            fields = {n: value.get(n) if isinstance(value, dict) else getattr(value, n, None) for n in record.types}
            self.bind_entries(record, fields, names.enter(type_, path), lambda name: field_path(type_, path, name))
        elif isinstance(type_, TupleType):
            for index, (item, element) in enumerate(zip(type_.items, value, strict=True)):
                self.bind(item, element, f"{path}[{index}]", names)
        elif isinstance(type_, CollectionType):
            if type_.structure and value is not None:
                self._bind_structure(type_, type_.structure, value, path, names)
            found = elements(type_, value)
            for item, (label, element) in zip(names.item_types(type_, len(found), path), found, strict=True):
                self.bind(item, element, path + label, names)

    def bind_array(self, type_: ArrayType, value: Any, path: str, names: Namespace) -> None:
        """Bind anything that has a `shape` and a `dtype`."""
        axes, dtype_set, shape = names.resolve_axes(type_.axes), names.resolve_dtype(type_), value.shape
        declared = type_ if axes == type_.axes else dataclasses.replace(type_, axes=axes)
        if dtype_set is not type_.dtype_set and not isinstance(dtype_set, DTypeVariable):  # as in `Linear[bf16]`
            declared = dataclasses.replace(declared, dtype_set=dtype_set)
        place = _Place(path, declared, value, dtype_set if isinstance(dtype_set, DTypeVariable) else None)
        self._bind_dtype(type_, dtype_set, place)
        spare = len(shape) - sum(not axis.variadic for axis in axes)
        if spare < 0 or (spare > 0 and not any(axis.variadic for axis in axes)):
            stacked = ["if these records are stacked, use `dsl.vmap` or `dsl.scan`, or declare it with `dsl.dims`"]
            notes = stacked if spare > 0 and names.around else []
            self._fault("shape", place, f"it has {_count_axes(len(shape))}, not {len(shape) - spare}", *notes)
            return
        start = 0
        for axis in axes:
            if axis.formula:
                self._formulas.append((axis, shape[start], place, names))
            self._bind_axis(axis, tuple(shape[start : start + spare]) if axis.variadic else shape[start], place)
            start += spare if axis.variadic else 1

    def settle(self) -> None:
        """Check the arithmetic axes and the conditions, now that the plain names are bound."""
        while self._arithmetic:
            pending, self._arithmetic = self._arithmetic, []
            for axis, size, place in pending:
                self._bind_arithmetic(axis, size, place)
            if len(self._arithmetic) == len(pending):
                # Nothing gives the names away, as in `h*d` alone, so the expression acts as one name.
                axis, size, place = self._arithmetic.pop(0)
                assert axis.size is not None
                self._bind_axis(dataclasses.replace(axis, size=show(axis.size)), size, place)
        if self._formulas or self._composed:
            self._formulas = [pending for pending in self._formulas if not self._check_formula(*pending)]
            self._composed = [pending for pending in self._composed if not self._check_structure(*pending)]
        while self._likes and not self.faults:  # `through` is only given values that fit their own types
            self._compare(*self._likes.pop(0))
        conditions, self._conditions = self._conditions, []
        for condition, owner in conditions:
            if self.faults:
                return
            if not all(name in self.sizes for name in names_in(condition)):
                self._conditions.append((condition, owner))  # the result may bind the rest
            elif not holds(condition, self.sizes):
                sources = self._sources(names_in(condition))
                self.faults.append(Fault("precondition", owner, show(condition), "", sources))

    def fork(self) -> "Binder":
        """A binder that knows what this one does, and whose findings stay its own."""
        other = Binder()
        vars(other).update({name: copy.copy(state) for name, state in vars(self).items()})
        return other

    def _fits(self, type_: Type, value: Any, path: str, names: Namespace) -> bool:
        trial = self.fork()
        trial._likes = []  # they may name values that are not checked yet
        trial.bind(type_, value, path, names)
        trial.settle()
        return len(trial.faults) == len(self.faults)

    def _stacked_to_fit(self, base: Type, value: Any, path: str, names: Namespace) -> Type:
        """Under `dsl.like`, a record has the axes in front that its source has, with no `dims` to repeat them."""
        if not isinstance(base, RecordType) or base.leading:
            return base
        stacks = (dataclasses.replace(base, leading=(Axis(None),) * depth) for depth in range(_MOST_STACKED + 1))
        return next((stack for stack in stacks if Binder()._fits(stack, value, path, names)), base)

    def _bind_structure(self, type_: CollectionType, text: str, value: Any, path: str, names: Namespace) -> None:
        found = jax.tree.structure(value, lambda node: is_leaf(type_.item, node))
        if text.isidentifier():
            self._structures.setdefault(names.prefix + text, (found, path))
        self._composed.append((text, found, path, names))

    def _check_structure(self, text: str, found: Any, path: str, names: Namespace) -> bool:
        """False if it has to wait for a name."""
        pieces = {piece: self._structures.get(names.prefix + piece) for piece in text.split() if piece != "..."}
        known = {piece: bound for piece, bound in pieces.items() if bound is not None}
        if len(known) < len(pieces):
            self.unchecked.append(f"nothing gives the structure `{text}` of `{path}`")
        elif not fits_structure(found, text, [known[piece][0] for piece in text.split() if piece != "..."]):
            notes = tuple(f"`{piece}` is {show_structure(tree)}, from {at}" for piece, (tree, at) in known.items())
            self.faults.append(Fault("type", path, f"a pytree of structure `{text}`", show_structure(found), notes))
        return len(known) == len(pieces)

    def _check_formula(self, axis: Axis, size: Any, place: _Place, names: Namespace) -> bool:
        """False if it has to wait for a name."""

        def size_of(name: str) -> Any:
            expr = names.resolve(name)
            return evaluate(expr, self.sizes) if self.sizes.keys() >= {*names_in(expr)} else None

        if self.faults or (axis.broadcasts and size == 1):
            return True
        if (wanted := evaluate_formula(str(axis.formula), names.entries, size_of)) is None:
            self.unchecked.append(f"nothing gives the names in the axis `{axis}` of `{place.path}`")
        elif size != wanted:
            self._fault("shape", place, f"`{axis.formula}` is {wanted}")
        return wanted is not None

    def _compare(self, type_: LikeType, value: Any, path: str, names: Namespace) -> None:
        wanted = likeness.expected(type_, names.entries.get, len(names.leading))
        if (found := likeness.mismatch(wanted, value)) is not None:
            note = f"`{path}` must have the type of `{type_}`"
            self.faults.append(Fault(found.kind, path + found.path, found.wanted, found.found, (note,)))

    def _bind_dtype(self, type_: ArrayType, dtype_set: Any, place: _Place) -> None:
        dtype, variable = place.value.dtype, place.variable
        self.dtypes_seen[dtype] = None
        allowed = dtype_set if variable is None else variable.variable
        if not type_.in_category(dtype):
            self._fault("dtype", place, f"{dtype_name(dtype)} is not {type_.category}")
        elif allowed is not Any and not admits(allowed, dtype):
            first, *others = members(allowed)
            target = "..." if others else f"dsl.{first.__name__}"
            repair = "" if place.is_dtype else f"; convert it with `.astype({target})`"
            self._fault("dtype", place, f"it must be {set_name(allowed)}{repair}")
        elif variable is not None:
            origin = self._origins.setdefault(f"dtype {variable.name}", place)
            if self.dtypes.setdefault(variable.name, dtype) != dtype:
                name = dtype_name(origin.value.dtype)
                self._fault(
                    "dtype", place, f"`{variable.name}` is {name}, from {origin}; nothing is promoted implicitly"
                )

    def _bind_axis(self, axis: Axis, size: Any, place: _Place) -> None:
        name = axis.size
        if name is None or (axis.broadcasts and not axis.variadic and surely_equal(size, 1) and name in self.sizes):
            return
        if not isinstance(name, str):
            self._arithmetic.append((axis, size, place))
        elif name not in self.sizes:
            self.sizes[name], self._origins[name] = size, place
            if axis.broadcasts:
                self._stretchable.add(name)
        else:
            merged = merge(self.sizes[name], name in self._stretchable, size, axis.broadcasts)
            if merged is None:
                is_swap = is_symbolic(size) and str(size) in self.sizes and not axis.broadcasts
                self._fault("shape", place, *self._sources([name], size), is_swap=is_swap)
            else:
                self.sizes[name] = merged
                if not axis.broadcasts:
                    self._stretchable.discard(name)

    def _bind_arithmetic(self, axis: Axis, size: Any, place: _Place) -> None:
        assert axis.size is not None
        names = names_in(axis.size)
        unknown = [name for name in names if name not in self.sizes]
        if axis.broadcasts and surely_equal(size, 1):
            return
        if len(unknown) == 1 and degree(axis.size, unknown[0]) == 1:
            offset, at_one = (evaluate(axis.size, {**self.sizes, unknown[0]: value}) for value in (0, 1))
            if at_one != offset:
                if (size - offset) % (at_one - offset) != 0 or (size - offset) // (at_one - offset) < 0:
                    cause = f"no size `{unknown[0]}` makes `{show(axis.size)}` equal {size}"
                    self._fault("shape", place, cause, *self._sources([n for n in names if n not in unknown]))
                else:
                    self._bind_axis(Axis(unknown[0]), (size - offset) // (at_one - offset), place)
                return
        if unknown:
            self._arithmetic.append((axis, size, place))
        elif not holds(("==", axis.size, "="), {**self.sizes, "=": size}) and not (axis.broadcasts and size == 1):
            self._fault("shape", place, *self._sources(names))

    def _bind_union(self, union: UnionType, value: Any, path: str, names: Namespace) -> None:
        if (option := self.option_for(union, value, path, names)) is not None:
            self.bind(option, value, path, names)
        elif holds_arrays(union):
            self.faults.append(wrong_kind(union, value, path))

    def option_for(self, union: UnionType, value: Any, path: str, names: Namespace) -> Type | None:
        """The option of a union that a value is held to: the first that it fits, or else the first of its kind."""
        if (number := next((option for option in union.options if is_number_of(option, value)), None)) is not None:
            return number
        options = [option for option in union.options if is_kind(option, value)]
        # An option that admits anything must not excuse a tensor from the options that describe one.
        options = [option for option in options if holds_arrays(option)] or options
        options = [option for option in options if is_exact_kind(option, value)] or options
        fitting = (option for option in options if len(options) > 1 and self._fits(option, value, path, names))
        return next(fitting, next(iter(options), None))

    def _sources(self, names: Sequence[str], other: Any = None) -> tuple[str, ...]:
        """Where each name got its size. In a proof a name is its own size, which needs no saying."""
        here = "" if other is None else f", but here it is {_show_size(other)}"
        told = [name for name in names if _show_size(self.sizes[name]) != name]
        origins = {name: f", from {self._origins[name]}" if name in self._origins else "" for name in told}
        return tuple(f"`{name}` is {_show_size(self.sizes[name])}{origins[name]}{here}" for name in told)

    def _fault(self, kind: Literal["shape", "dtype"], place: _Place, *notes: str, is_swap: bool = False) -> None:
        found = place.found
        if kind == "shape" and place.variable is not None and any(map(is_symbolic, place.value.shape)):
            found = place.declared.dtype_text + show_shape(place.value.shape)
        declared = str(place.declared)
        if kind == "shape" and "[" in found and declared.partition("[")[2] == found.partition("[")[2]:
            # The caller has dimensions of the same names, and the two shapes would read alike.
            names = (name for axis in place.declared.axes if axis.size is not None for name in names_in(axis.size))
            others = {name: _show_size(self.sizes[name]) for name in names if name in self.sizes}
            declared += "".join(f", with {name}={size}" for name, size in others.items() if size != name)
        self.faults.append(Fault(kind, place.path, declared, found, notes, is_swap))


def _show_size(size: Any) -> str:
    return show_shape(size) if isinstance(size, tuple) else str(size)


def _count_axes(rank: int) -> str:
    return "1 axis" if rank == 1 else f"{rank} axes"
