"""A function's signature: its types and preconditions, and the checks of a call against them."""

import collections.abc
import contextlib
import dataclasses
import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import jax

from dsl._core.proof import Scope
from dsl._core.records import DATA_FIELDS, class_names
from dsl._core.scopes import Names
from dsl._signatures.binding import Binder, Fault
from dsl._signatures.formulas import axes_in, with_braces_read
from dsl._signatures.generators import receives, relayed
from dsl._signatures.generics import as_inherited, substituted
from dsl._signatures.kinds import is_kind
from dsl._signatures.namespace import Namespace
from dsl._signatures.owners import Owner
from dsl._signatures.promises import Promise
from dsl._signatures.reading import Declared, deep_parts, generic_parents, holds_arrays, read_record, read_type
from dsl._signatures.shapes import parse_conditions
from dsl._signatures.types import (
    INT,
    ArrayType,
    CollectionType,
    LikeType,
    OtherType,
    RecordType,
    Type,
    VariableType,
    map_parts,
)
from dsl._signatures.validating import validate
from typeclasses import DTypeError, ShapeError, TensorTypeError

RESULT = "return"


@dataclasses.dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    """What a call runs, with its decorators."""
    python: inspect.Signature
    declared: Declared
    """The parameters, and the result under the name `RESULT`."""
    owner: Owner | None
    is_compiled: bool = False
    """Whether calls go through `dsl.jit`, which traces floats."""
    described: Callable[..., Any] | None = None
    """If the outermost decorator is ours, and so holds the others to the annotations: what it decorates."""
    added: frozenset[str] = frozenset()
    """The dimensions that `vmap` put in. The body knows nothing of them, and may use their names in its patterns."""
    promises: tuple[Promise, ...] = ()
    is_trusted: bool = False
    """Whether proofs take the annotations' word, and stay out of the body."""
    is_constructor: bool = False
    """Whether it is a `__post_init__` with the parameters of its class."""
    earlier: tuple["Signature", ...] = ()
    """If it is an overload: those above it, which take the calls that fit both."""

    @property
    def name(self) -> str:
        return self.declared.name

    @functools.cached_property
    def body(self) -> Any:
        """The function that was written."""
        return inspect.unwrap(self.function)

    @property
    def is_init(self) -> bool:
        """Whether a check calls the class, and then looks at the instance."""
        return self.owner is not None and (self.name.endswith(".__init__") or self.is_constructor)

    @functools.cached_property
    def builds_self(self) -> bool:
        """Whether `self` may still lack fields."""
        return self.owner is not None and self.name.endswith((".__init__", ".__post_init__"))

    @functools.cached_property
    def namespace(self) -> Namespace:
        return Namespace.outermost(self.declared, self.record)

    @property
    def record(self) -> Declared | None:
        """The fields that a method shares its names with."""
        return read_record(self.owner.cls) if self.owner and self.owner.is_record else None

    @functools.cached_property
    def codes(self) -> frozenset[CodeType]:
        code = getattr(self.body, "__code__", None)
        return frozenset(nested_codes(code) if code else ())

    @functools.cached_property
    def classes(self) -> list[type]:
        """The class of a method, and those of the records in the signature, at any depth."""
        found = [self.owner.cls] if self.owner else []
        return found + [part.cls for part in deep_parts(self.declared.types.values()) if isinstance(part, RecordType)]

    @functools.cached_property
    def throughs(self) -> list[Callable[..., Any]]:
        """The functions that `dsl.like` traces for the signature's types."""
        return [p.through for p in deep_parts(self.declared.types.values()) if isinstance(p, LikeType) and p.through]

    @functools.cached_property
    def uses_tensors(self) -> bool:
        """Whether the function is written in the language, as against plain JAX."""
        return any(isinstance(p, ArrayType) and p.kind == "tensor" for p in deep_parts(self.declared.types.values()))

    @functools.cached_property
    def reads_values(self) -> bool:
        """Whether a size such as `{len(self.names)}` may depend on more than the types of the arguments."""
        return bool(self.computed) or self.declared.has_formulas

    @functools.cached_property
    def may_hold_iterators(self) -> bool:
        every = deep_parts(self.declared.types.values())
        return any(isinstance(p, OtherType) or (isinstance(p, CollectionType) and p.kind == "iterable") for p in every)

    @functools.cached_property
    def has_bounds(self) -> bool:
        """Whether it has a `dsl.within`, so that a call's types do not tell whether it is admitted."""
        return any(isinstance(p, ArrayType) and p.within for p in deep_parts(self.declared.types.values()))

    @functools.cached_property
    def computed(self) -> dict[str, str]:
        """Python source for each name that the arguments give only by evaluation: `{cfg.d}`, `{len(xs)}`."""
        first = next(iter(self.python.parameters), "")
        texts = (axis.text for type_ in self.declared.types.values() for axis in axes_in(type_))
        of_self = re.findall(r"\bself\.(\w+)", " ".join((str(self.python), *texts))) if self.owner else ()
        sources = {}
        for name in self.declared.names:
            root = name.partition(".")[0]
            if name.startswith("{") or ("." in name and root in self.python.parameters):
                sources[name] = name.strip("{}")
            elif root in of_self:
                sources[name] = f"{first}.{name}"
        return sources

    def validate(self) -> None:
        validate(self.declared, {*(self.record.linkable if self.record else ()), *self.computed})
        for promise in self.promises:
            promise.validate(self.name, {*self.declared.names, *(self.record.names if self.record else ())})

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Each parameter's value in a call."""
        if not kwargs and len(args) == len(self.positional) == len(self.python.parameters):
            return dict(zip(self.positional, args, strict=True))
        call = self.bind(args, kwargs)
        call.apply_defaults()
        return call.arguments

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            return self.python.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None

    @functools.cached_property
    def positional(self) -> list[str]:
        return [p.name for p in self.python.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def check_arguments(self, arguments: Mapping[str, Any]) -> Binder:
        if any(overload.admits(arguments) for overload in self.earlier):
            raise TensorTypeError(f"an earlier overload of {self.name} takes these arguments", code="argument-type")
        binder = Binder()
        # `x: Tensor = None` is an optional in all but name.
        given = {n: v for n, v in arguments.items() if v is not None or self.python.parameters[n].default is not None}
        if self.builds_self:
            given.pop(next(iter(self.python.parameters)), None)
        binder.bind_entries(self.declared, given, self.namespace)
        for name, source in self.computed.items():
            binder.bind_size(name, eval(source, dict(arguments)), source)
        binder.settle()
        if binder.faults:
            raise argument_error(self.name, binder.faults[0])
        # Copies of the containers, which the body may change.
        named = {source.partition(".")[0] for like in self.declared.likes.get(RESULT, ()) for source in like.sources}
        binder.entries = {name: jax.tree.map(lambda leaf: leaf, arguments.get(name)) for name in named}
        binder.entries = {**arguments, **binder.entries} if self.declared.has_formulas else binder.entries
        return binder

    def admits(self, arguments: Mapping[str, Any]) -> bool:
        """Whether an overload takes a call. `arguments` are by name, and may be those of another overload."""
        parameters = self.python.parameters
        values = {name: arguments.get(name, parameter.default) for name, parameter in parameters.items()}
        if arguments.keys() - parameters.keys() or any(value is inspect.Parameter.empty for value in values.values()):
            return False
        given = (name for name, value in values.items() if value is not None or parameters[name].default is not None)
        with contextlib.suppress(TensorTypeError):
            if all(is_kind(self.declared.types[name], values[name]) for name in given):
                return dataclasses.replace(self, earlier=()).check_arguments(values) is not None
        return False

    def check_result(self, binder: Binder, result: Any) -> None:
        self._check_output(binder, self.declared.types[RESULT], result, "returns")

    @functools.cached_property
    def can_be_drained(self) -> bool:
        """Whether it is a generator of arrays that expects nothing to be sent to it."""
        return self.yielded is not None and inspect.isgeneratorfunction(self.body) and not receives(self.body.__code__)

    @functools.cached_property
    def yielded(self) -> Type | None:
        """The type of the items, if the result is an iterator of arrays."""
        result = self.declared.types[RESULT]
        is_lazy = isinstance(result, CollectionType) and result.kind == "iterable" and holds_arrays(result)
        return typing.cast(CollectionType, result).item if is_lazy else None

    def items_of(self, binder: Binder, result: Any) -> Any:
        """The result of a call, or if that is a generator of arrays, one that checks each as it passes."""
        if self.yielded is None or not inspect.isgenerator(result):
            return result
        return relayed(result, functools.partial(self.check_item, binder))

    def check_item(self, binder: Binder, item: Any) -> Binder:
        """A name that only the result has may be another size in each item."""
        assert self.yielded is not None
        self._check_output(own := binder.fork(), self.yielded, item, "yields")
        return own

    def _check_output(self, binder: Binder, type_: Type, value: Any, verb: str) -> None:
        binder.bind(type_, value, "result", self.namespace.holding(self.declared, binder.entries))
        binder.settle()
        if binder.faults:
            fault = binder.faults[0]
            if fault.kind == "precondition":
                raise argument_error(self.name, fault)
            part = "" if fault.path == "result" else f" for {fault.path}"
            summary = f"{self.name} {verb} {fault.found}{part}, but declares {fault.declared}"
            raise error_for(fault, summary, "result")

    def scope(self, binder: Binder) -> Scope:
        return Scope(
            self.name, self.codes, {name: size for name, size in binder.sizes.items() if name not in self.added}
        )


def argument_error(function: str, fault: Fault, role: str = "argument") -> TensorTypeError:
    if fault.kind == "precondition":
        summary = f"{fault.path} requires `{fault.declared}`, which does not hold"
        return ShapeError(summary, *fault.notes, code="precondition")
    return error_for(fault, f"{function} expects {fault.path}: {fault.declared}, but got {fault.found}", role)


def error_for(fault: Fault, summary: str, role: str) -> TensorTypeError:
    error = ShapeError if fault.kind == "shape" else DTypeError
    return error(summary, *fault.notes, code=f"{role}-{fault.kind}")


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def read_signature(
    function: Callable[..., Any],
    where: str = "",
    owner: Owner | None = None,
    local_names: Mapping[str, Any] | None = None,
    python: inspect.Signature | None = None,
) -> Signature:
    """Read a function's annotations, or those in `python` as if they were its own."""
    python = python or inspect.signature(function)
    names = names_for(function, owner, local_names or {})
    braced = set(re.findall(r"\{(\w+)\}", str(python)))
    types = {p.name: _parameter_type(p, names, braced) for p in python.parameters.values()}
    types[RESULT] = _result_type(python.return_annotation, names)
    entries = {**(read_record(owner.cls).types if owner and owner.is_record else {}), **types}
    types = {name: with_braces_read(type_, entries, names) for name, type_ in types.items()}
    if owner is not None:
        types = _as_method(types, owner, python, names)
    negatives = frozenset(p.name for p in python.parameters.values() if type(p.default) is int and p.default < 0)
    declared = Declared(display_name(function), types, parse_conditions(where), negatives - braced)
    return Signature(function, python, declared, owner)


def names_for(function: Any, owner: Owner | None, local_names: Mapping[str, Any]) -> Names:
    """What the string annotations of a function can use."""
    inner = inspect.unwrap(function)
    classes = (class_names(cls) for cls in ((owner.written_in, owner.cls) if owner else ()) if cls)
    parameters = {parameter.__name__: parameter for parameter in getattr(inner, "__type_params__", ())}
    return Names(getattr(inner, "__globals__", {}), local_names, *classes, parameters)


def _result_type(annotation: Any, names: dict[str, Any]) -> Type:
    type_ = read_type(annotation, names)
    written = type_.annotation if isinstance(type_, OtherType) else None
    if typing.get_origin(written) in (collections.abc.Iterator, collections.abc.Generator) and typing.get_args(written):
        item = read_type(typing.get_args(written)[0], names)
        return CollectionType(item, "iterable") if holds_arrays(item) else type_
    return type_


def _as_method(types: dict[str, Type], owner: Owner, python: inspect.Signature, names: Names) -> dict[str, Type]:
    receiver = next(iter(types))
    has_self = owner.receiver == "instance"
    for heir in reversed(owner.cls.__mro__) if owner.written_in else ():
        for parent in (p for p in generic_parents(heir) if owner.written_in in p.cls.__mro__):
            types = {name: as_inherited(type_, parent) for name, type_ in types.items()}
    if has_self and isinstance(first := types[receiver], VariableType):  # `self: T` is the older spelling of `Self`
        itself = {first.variable: read_type(owner.cls, names)}
        types = {name: substituted(type_, itself, {}) for name, type_ in types.items()}
    if not owner.is_record:
        return types
    if has_self:
        types[receiver] = RecordType(owner.cls, is_self=True)
    # In other libraries' classes, `Self` promises the class and not the sizes.
    if has_self and hasattr(owner.cls, DATA_FIELDS) and _is_self(python.return_annotation):
        types[RESULT] = types[receiver]
    fields = read_record(owner.cls).types.keys() - types.keys() if has_self else set()
    return {name: _through_self(type_, receiver, fields) for name, type_ in types.items()}


def _is_self(annotation: Any) -> bool:
    return annotation is typing.Self or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Self")


def _through_self(type_: Type, receiver: str, fields: set[str]) -> Type:
    """In a method, `dsl.like` names a field as a shape names a dimension: without `self.`."""
    if isinstance(type_, LikeType):
        sources = tuple(f"{receiver}.{name}" if name.partition(".")[0] in fields else name for name in type_.sources)
        type_ = dataclasses.replace(type_, sources=sources)
    return map_parts(type_, lambda part: _through_self(part, receiver, fields))


def display_name(function: Any) -> str:
    """`attend` or `Class.method`."""
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]


def _parameter_type(parameter: inspect.Parameter, names: dict[str, Any], braced: set[str]) -> Type:
    if parameter.annotation is parameter.empty:
        return INT if parameter.name in braced else OtherType(Any)
    type_ = read_type(parameter.annotation, names)
    if parameter.kind is parameter.VAR_POSITIONAL:
        return CollectionType(type_, "tuple")
    return CollectionType(type_, "dict") if parameter.kind is parameter.VAR_KEYWORD else type_
