"""`@dsl.record`: a frozen dataclass that is a pytree, and whose fields must agree."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform, overload

import jax

from dsl._checker.plan.fitting import try_out
from dsl._compat.frames import user_frame
from dsl._compat.symbolic import active_path
from dsl._core.frames import boundary
from dsl._core.guards import check_level
from dsl._core.proof import state
from dsl._core.records import DATA_FIELDS, HOLDS_LAYERS, INVARIANTS, LOCALS, RECORDS, field_names
from dsl._core.scopes import defining
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import is_static, read_record
from dsl._signatures.signature import argument_error
from dsl._signatures.validating import validate
from dsl._wrappers.callables import register_with_layers, takes_layers
from dsl._wrappers.contract import local_names
from dsl._wrappers.memory import is_safe_to_keep, remember, types_of
from dsl._wrappers.notebook import add_display
from dsl._wrappers.stacks import stack_depth
from typeclasses import DTypeError

C = TypeVar("C", bound=type)

_REBUILT = "_dsl_rebuilt"
"""A constant field that only JAX knows of. JAX rebuilds records around placeholders by calling the class,
and this keyword tells such a call from the user's."""

_STACKED = (
    "these are the fields of a stack of records, and the class checks one record",
    "to change a stack, write `dsl.tree.replace(stack, field=value)`; to build one, `dsl.vmap({})(...)`",
)

_set_attribute = object.__setattr__


@overload
@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: C, /, *, where: str = "") -> C: ...
@overload
def record(*, where: str = "") -> Callable[[C], C]: ...
@boundary
def record(cls: Any = None, /, *, where: str = "") -> Any:
    """Make a class a frozen dataclass that is a pytree.

    Its fields and methods share dimension names, and `where` states invariants on them. Fields of type `int`,
    `float`, `str`, `bool`, `Literal` or `Callable` are static: they are not leaves. A `Callable` with
    shapes, or a `Protocol`, may also hold a record, which is data.

    A record with only static fields, such as a config, is compared by value. Any other is compared by identity.
    """
    if cls is None:
        return functools.partial(record, where=where)
    if not isinstance(cls, type):
        raise TypeError(f"dsl.record takes a class, but got {describe(cls)}")
    if "__init__" in vars(cls):
        raise TypeError(f"the record {cls.__name__} gets its `__init__` from its fields; write a classmethod instead")
    setattr(cls, INVARIANTS, where)
    setattr(cls, LOCALS, local_names(inspect.get_annotations(cls), user_frame()))
    add_display(cls)
    return _as_pytree(dataclasses.dataclass(frozen=True, eq=False)(cls))


@defining()
def _as_pytree(cls: Any) -> Any:
    fields = read_record(cls)
    if not fields.unresolved:
        validate(fields)
    marked = {field.name: field.metadata.get("static") for field in dataclasses.fields(cls)}
    static = [name for name, type_ in fields.types.items() if marked[name] or is_static(type_, floats=True)]
    RECORDS.add(cls)
    _guard_init(cls, static)
    if cls.__eq__ in (object.__eq__, _are_equal):
        # JAX compares such a record as a static field of another, and a copy must give the same tree structure.
        is_settings = len(static) == len(fields.types)
        cls.__eq__, cls.__hash__ = (_are_equal, _hash) if is_settings else (object.__eq__, object.__hash__)
    _register(cls, [name for name in fields.types if name not in static], static)
    return cls


def _are_equal(record: Any, other: Any) -> Any:
    return _settings(record) == _settings(other) if type(record) is type(other) else NotImplemented


def _hash(record: Any) -> int:
    return hash(tuple(value for cls, value in _settings(record) if cls in (int, float, str, bool)))


def _settings(record: Any) -> list[tuple[type, Any]]:
    """`1` and `1.0` may trace differently. In a proof a float is traced, and has no value to compare."""
    values = (getattr(record, name) for name in field_names(type(record)))
    return [(type(value), id(value) if isinstance(value, jax.Array) else value) for value in values]


def _guard_init(cls: Any, static: list[str]) -> None:
    generated, is_checked = cls.__init__, check_level() != "off"
    check = boundary(_validate)
    passed: dict[Any, None] = {}

    @functools.wraps(generated)
    def initialize(self: Any, /, *args: Any, **fields: Any) -> None:
        if fields.pop(_REBUILT, False):
            _set_attribute(self, "__dict__", fields)
            return
        generated(self, *args, **fields)
        if state.checking:
            check(self, cls, static)
        elif is_checked and (key := types_of(vars(self))) not in passed:
            check(self, cls, static)
            if is_safe_to_keep(key):
                remember(passed, key, None)

    cls.__init__ = initialize


def _validate(instance: Any, cls: type, static: list[str]) -> None:
    fields, binder = read_record(cls), Binder()
    values = {name: getattr(instance, name) for name in fields.types}
    binder.bind_entries(fields, values, Namespace.outermost(fields))
    binder.settle()
    if binder.faults:
        fault, makers = binder.faults[0], [n for n, member in vars(cls).items() if isinstance(member, classmethod)]
        if makers and fault.found == "int":  # other libraries' layers are made by calling the class with sizes
            repair = f"the class takes its fields; to make one from sizes, see `{fields.name}.{makers[0]}(...)`"
            fault = dataclasses.replace(fault, notes=(repair,))
        elif fault.kind == "shape" and stack_depth(instance):
            fault = dataclasses.replace(fault, notes=tuple(note.format(fields.name) for note in _STACKED))
        raise argument_error(fields.name, fault, "field")
    for given in binder.callables:
        try_out(given, binder)
    for name in static:
        leaves = jax.tree.leaves(values[name], lambda node: isinstance(node, TensorBase))
        for leaf in leaves:
            # In a proof, a plain float is traced so that it stands for any value.
            if isinstance(leaf, TensorBase) or (isinstance(leaf, jax.Array) and active_path() is None):
                raise DTypeError(
                    f"the field `{name}` of {fields.name} is static, but holds {describe(leaf)}",
                    'annotate it as a tensor, such as `Float[Tensor, ""]`, as the record that it is, '
                    "or as a `Callable` with shapes",
                    code="field-type",
                )


def _register(cls: Any, data: list[str], static: list[str]) -> None:
    setattr(cls, _REBUILT, True)
    setattr(cls, DATA_FIELDS, frozenset(data))
    if layers := [name for name in data if takes_layers(read_record(cls).types[name])]:
        setattr(cls, HOLDS_LAYERS, True)
        register_with_layers(cls, data, static, layers)
        return
    # JAX insists that the names be those of the dataclass's `__init__`, so it is shown such a dataclass.
    fields = cls.__dataclass_fields__
    cls.__dataclass_fields__ = vars(dataclasses.make_dataclass("_", [*data, *static, _REBUILT]))["__dataclass_fields__"]
    try:
        jax.tree_util.register_dataclass(cls, data, [*static, _REBUILT])
    finally:
        cls.__dataclass_fields__ = fields
