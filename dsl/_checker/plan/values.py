"""Planning the one case of a call's family, from its values."""

import copy
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from dsl._checker.case import Build, Call, CannotBuild, Case, Inputs
from dsl._checker.plan.arrays import admitted_empty, size_of
from dsl._checker.plan.classes import has_validator, instance_of
from dsl._checker.plan.copies import Copies
from dsl._checker.plan.frameworks import linen
from dsl._checker.plan.unknowns import built_once, plan_like
from dsl._core.records import field_defaults, field_names, is_named_tuple
from dsl._core.sizes import is_size
from dsl._core.tensor import TensorBase
from dsl._ops import Tensor
from dsl._signatures.kinds import is_kind, is_lazy, is_leaf
from dsl._signatures.namespace import Namespace, field_path
from dsl._signatures.protocols import is_layer_type
from dsl._signatures.reading import Declared, deep_parts, holds_arrays, read_fields
from dsl._signatures.signature import Signature
from dsl._signatures.types import (
    FLOAT,
    ArrayType,
    CollectionType,
    FunctionType,
    LikeType,
    OtherType,
    RecordType,
    TupleType,
    Type,
    UnionType,
    dimension_names,
)
from dsl._sizes.expressions import Expr, names_in

_SOME_FLOAT = 0.5


def plan_call(signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Case:
    """Raises what the check of arguments raises, or `CannotBuild`."""
    return _Planner(signature, signature.arguments(args, kwargs), frozenset(kwargs)).plan()


class _Planner:
    def __init__(self, signature: Signature, arguments: dict[str, Any], keywords: frozenset[str]) -> None:
        self._signature, self._arguments = signature, arguments
        self._binder = signature.check_arguments(arguments)
        self._named = signature.namespace.named.union(signature.record.linkable if signature.record else ())
        self._call = Call({}, keywords)
        self._case = Case(call=self._call, is_pinned=True)
        self._held = set(signature.computed)
        self._untyped: list[Any] = []
        self._records: list[tuple[type, int, int]] = []
        """Each typed record's class, and the range of its arrays."""
        self._depth = 0
        self._copies: Copies

    def plan(self) -> Case:
        signature, case, call = self._signature, self._case, self._call
        defaults = {name: parameter.default for name, parameter in signature.python.parameters.items()}
        values = dict(self._arguments)
        if signature.owner and (signature.builds_self or signature.owner.receiver == "class"):
            first = next(iter(values))
            receiver = values.pop(first)
            case.arguments[first] = self._plan_plain(signature.owner.cls if signature.is_init else receiver)
        case.arguments |= self._plan_entries(signature.declared, values, signature.namespace, str, defaults)
        self._copies = Copies(self._untyped, call, self._plan_unshaped)
        # A value that holds a record like a typed one was most likely made from it. Holding spares a failed trace.
        twins = (case.arrays[start:end] for cls, start, end in self._records if cls in call.code)
        self._held.update(name for arrays in twins for shape, _ in arrays for size in shape for name in names_in(size))
        call.code += (cls for cls, _, _ in self._records)
        of_callables = (p.names.resolve(name) for p in self._binder.callables for name in dimension_names(p.type_))
        call.of_callables.update(name.replace("*", "") for size in of_callables for name in names_in(size))
        empty = [name for name, least in case.names.items() if call.sizes[name] < least]
        case.held = tuple(name for name in case.names if name not in case.private and name in {*self._held, *empty})
        call.particulars += (*case.fixed.items(), *case.numbers.values(), *(shape for shape, _ in case.arrays))
        call.structure += (*case.weak, *((len(shape), dtype) for shape, dtype in case.arrays))
        return case

    def _plan_entries(
        self, scope: Declared, values: Mapping[str, Any], names: Namespace, paths: Any, defaults: Mapping[str, Any]
    ) -> dict[str, Build]:
        builds: dict[str, Build] = {}
        names = names.holding(scope, builds)
        for name, value in values.items():
            path, size = paths(name), names.resolve(name)
            is_sized = name in scope.int_entries and (name in names.named or path in self._signature.computed)
            if is_sized and is_size(value) and self._declare(size):
                self._held.discard(path)
                builds[name] = size_of(size)
            elif name in defaults and value is defaults[name] and not holds_arrays(scope.types[name]):
                builds[name] = self._plan_default(value)
            else:
                builds[name] = self._plan(scope.types[name], value, path, names)
        for condition in filter(self._declare, map(names.resolve, scope.conditions)):
            self._case.facts.append(condition)
            self._case.names |= dict.fromkeys(admitted_empty(condition), 0)
        return built_once(scope, builds)

    def _declare(self, expr: Expr, size: int | None = None) -> bool:
        """Whether the call gives a size to every name in an expression. Those that it does are declared."""
        known = self._binder.sizes if size is None else {expr: size}
        for name in (name for name in names_in(expr) if name in known and name not in self._case.names):
            self._case.declare(name)
            self._call.sizes[name] = known[name]
            root = name if size is None else name.rpartition("[")[0]
            if {root, f"*{root}"}.isdisjoint(self._named):
                self._case.private += (name,)
        return all(name in known for name in names_in(expr))

    def _plan(self, type_: Type, value: Any, path: str, names: Namespace) -> Build:
        type_, names = names.open(type_)
        if isinstance(type_, UnionType) and (option := self._binder.option_for(type_, value, path, names)):
            return self._plan(option, value, path, names)
        if value is not None and is_kind(type_, value):
            match type_:
                case ArrayType() if type_.has_shape and _is_traceable(value):
                    return self._plan_array(type_, value, path, names)
                case ArrayType(kind="tensor") if isinstance(value, jax.ShapeDtypeStruct):
                    value = Tensor(value)
                case LikeType():
                    return plan_like(type_, path, names)
                case _ if is_layer_type(type_):
                    return self._plan_plain(value)
                case RecordType():
                    return self._plan_record(type_, value, path, names)
                case TupleType(items):
                    return self._plan_items(items, value, path, names)
                case CollectionType() if holds_arrays(type_) and not is_lazy(type_, value):
                    return self._plan_collection(type_, value, path, names)
                case _ if type_ == FLOAT and not self._depth and isinstance(value, float | jax.core.Tracer):
                    return self._plan_float(value, path)
        if not isinstance(value, type | np.dtype | None) and any(map(_says_less, deep_parts([type_]))):
            self._call.untyped.append(path)
        return self._plan_plain(value)

    def _plan_plain(self, value: Any) -> Build:
        index = len(self._untyped)
        self._untyped.append(value)
        return lambda inputs: self._copies(inputs)[index]

    def _plan_default(self, value: Any) -> Build:
        self._untyped.append(...)  # marks the place in the family's key
        self._call.code += [value] if callable(value) else []
        self._call.untyped_sizes.update([abs(value)] if type(value) is int else ())
        return lambda inputs: value

    def _plan_float(self, value: Any, path: str) -> Build:
        case, is_traced = self._case, isinstance(value, jax.core.Tracer)
        if is_traced and not (jax.typeof(value).weak_type and value.dtype.kind == "f"):
            return self._plan_plain(value)
        case.floats[path] = case.numbers[path] = _SOME_FLOAT if is_traced else value
        case.traced += (path,) if is_traced else ()
        case.jit_floats += [path] if self._signature.is_compiled else []
        return lambda inputs: inputs.numbers[path]

    def _plan_array(self, type_: ArrayType, value: Any, path: str, names: Namespace) -> Build:
        axes, shape, sizes = names.resolve_axes(type_.axes), list[Expr](), list(value.shape)
        spare = len(sizes) - sum(not axis.variadic for axis in axes)
        for axis in axes:
            own = [sizes.pop(0) for _ in range(spare if axis.variadic else 1)]
            whole = self._binder.sizes[str(axis.size)] if axis.variadic and axis.size else ()
            for index, size in enumerate(own, len(whole) - len(own)):
                expr = f"{str(axis.size).replace('*', '')}[{index}]" if whole else axis.size
                is_stretched = axis.broadcasts and size == 1
                if expr is not None and not is_stretched and self._declare(expr, whole[index] if whole else None):
                    shape.append(expr)
                    self._case.facts += [(">=", expr, 0)] if isinstance(expr, tuple) else []
                else:
                    shape.append(size)
                    self._held.update(names_in(expr) if expr and not is_stretched else ())
                    self._call.untyped_sizes.update(() if is_stretched else [size])
        if isinstance(value, np.ndarray):
            note = self._case.guess if type_.kind == "numpy" else self._case.gaps.append
            note(f"a JAX array stood for the NumPy array `{path}`")
        return self._add_array(shape, value, type_.kind == "tensor")

    def _plan_unshaped(self, value: Any) -> Build:
        self._call.untyped_sizes.update(value.shape)
        return self._add_array(value.shape, value, isinstance(value, TensorBase))

    def _add_array(self, shape: Collection[Expr], value: Any, is_tensor: bool) -> Build:
        array, case, index = value.array if isinstance(value, TensorBase) else value, self._case, len(self._case.arrays)
        if not all(type(size) is int for size in array.shape):
            raise CannotBuild("the sizes of the call are symbolic already")
        dtype = jax.dtypes.canonicalize_dtype(array.dtype) if isinstance(array, np.ndarray) else array.dtype
        case.arrays.append((tuple(shape), dtype))
        case.dtypes.add(dtype)
        case.weak.update([index] if getattr(array, "weak_type", False) else ())
        return lambda inputs: Tensor(inputs.arrays[index]) if is_tensor else inputs.arrays[index]

    def _plan_record(self, type_: RecordType, value: Any, path: str, names: Namespace) -> Build:
        value = linen.detached(value)
        record, cls, start = read_fields(type_), type(value), len(self._case.arrays)
        if isinstance(value, dict):
            fields = dict(value)
        else:  # a subclass may have more fields, and a property may have left its value among them
            fields = {name: getattr(value, name) for name in field_names(cls) if hasattr(value, name)}
            fields |= getattr(value, "__dict__", {})
        more = {name: OtherType(Any) for name in fields if name not in record.types}
        record = dataclasses.replace(record, types={**record.types, **more})
        self._call.structure += (cls, *fields)
        is_static = not (isinstance(value, dict) or is_named_tuple(cls))  # `jax.jit` traces the floats of those
        self._depth += is_static
        defaults, inner = field_defaults(cls), names.enter(type_, path)
        builds = self._plan_entries(record, fields, inner, lambda name: field_path(type_, path, name), defaults)
        self._depth -= is_static
        self._records.append((cls, start, len(self._case.arrays)))
        self._case.has_validators |= has_validator(cls)

        def build(inputs: Inputs) -> Any:
            built = {name: field(inputs) for name, field in builds.items()}
            return built if isinstance(value, dict) else instance_of(cls, built, inputs.validates)

        return build

    def _plan_items(self, types: Collection[Type], value: Any, path: str, names: Namespace) -> Build:
        cls = type(value) if isinstance(value, list | tuple) else list
        builds = [self._plan(t, v, f"{path}[{i}]", names) for i, (t, v) in enumerate(zip(types, value, strict=True))]
        self._call.structure += cls, len(builds)
        return lambda inputs: getattr(cls, "_make", cls)(build(inputs) for build in builds)

    def _plan_collection(self, type_: CollectionType, value: Any, path: str, names: Namespace) -> Build:
        if type_.kind == "pytree":
            leaves, tree = jax.tree.flatten_with_path(value, lambda node: is_leaf(type_.item, node))
            builds = [self._plan(type_.item, leaf, path + jax.tree_util.keystr(key), names) for key, leaf in leaves]
            self._call.particulars.append(hash(tree))  # its static parts may hold a closure
            return lambda inputs: jax.tree.unflatten(tree, [build(inputs) for build in builds])
        if type_.kind != "dict":
            return self._plan_items(names.item_types(type_, len(value), path), value, path, names)
        items = {key: self._plan(type_.item, item, f"{path}[{key!r}]", names) for key, item in value.items()}
        self._call.structure += (type(value), *items)

        def build(inputs: Inputs) -> Any:
            built = {key: item(inputs) for key, item in items.items()}
            if not isinstance(value, dict):
                return type(value)(built)
            (same := copy.copy(value)).update(built)
            return same

        return build


def _is_traceable(value: Any) -> bool:
    """Not a number, nor a tensor of strings."""
    array = value.array if isinstance(value, TensorBase) else value
    return isinstance(array, jax.Array | jax.ShapeDtypeStruct) or (isinstance(value, np.ndarray) and bool(value.ndim))


def _says_less(type_: Type) -> bool:
    """Whether the values of a type may have sizes that it does not give."""
    return isinstance(type_, OtherType | FunctionType) or (isinstance(type_, ArrayType) and not type_.has_shape)
