"""A function's signature: its types and preconditions, and the checks of a call against them."""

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
from dsl._core.records import class_names, is_record_class
from dsl._signatures.binding import Binder, Fault
from dsl._signatures.namespace import Namespace
from dsl._signatures.owners import Owner
from dsl._signatures.promises import Promise
from dsl._signatures.reading import Declared, deep_parts, read_record, read_type
from dsl._signatures.shapes import parse_conditions
from dsl._signatures.types import (
    INT,
    ArrayType,
    CollectionType,
    LikeType,
    OtherType,
    RecordType,
    Type,
    map_parts,
)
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

    @property
    def name(self) -> str:
        return self.declared.name

    @functools.cached_property
    def body(self) -> Any:
        """The function that was written."""
        return inspect.unwrap(self.function)

    @property
    def is_init(self) -> bool:
        return self.owner is not None and self.name.endswith(".__init__")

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
        return read_record(self.owner.cls) if self.owner and is_record_class(self.owner.cls) else None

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
    def has_bounds(self) -> bool:
        """Whether it has a `dsl.within`, so that a call's types do not tell whether it is admitted."""
        return any(isinstance(p, ArrayType) and p.within for p in deep_parts(self.declared.types.values()))

    @functools.cached_property
    def computed(self) -> dict[str, str]:
        """Python source for each name that the arguments give only by evaluation: `{cfg.d}`, `{len(xs)}`."""
        first = next(iter(self.python.parameters), "")
        sources = {}
        for name in self.declared.names:
            root = name.partition(".")[0]
            if name.startswith("{") or ("." in name and root in self.python.parameters):
                sources[name] = name.strip("{}")
            elif self.owner and f"self.{root}" in str(self.python):
                sources[name] = f"{first}.{name}"
        return sources

    def validate(self) -> None:
        self.declared.validate({*(self.record.linkable if self.record else ()), *self.computed})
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
        return binder

    def check_result(self, binder: Binder, result: Any) -> None:
        binder.bind(
            self.declared.types[RESULT], result, "result", self.namespace.holding(self.declared, binder.entries)
        )
        binder.settle()
        if binder.faults:
            fault = binder.faults[0]
            if fault.kind == "precondition":
                raise argument_error(self.name, fault)
            part = "" if fault.path == "result" else f" for {fault.path}"
            summary = f"{self.name} returns {fault.found}{part}, but declares {fault.declared}"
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
) -> Signature:
    """Read a function's annotations."""
    python = inspect.signature(function)
    inner = inspect.unwrap(function)
    names = {
        **getattr(inner, "__globals__", {}),
        **(local_names or {}),
        **(class_names(owner.cls) if owner else {}),
        **{parameter.__name__: parameter for parameter in getattr(inner, "__type_params__", ())},
    }
    braced = set(re.findall(r"\{(\w+)\}", str(python)))
    types = {p.name: _parameter_type(p, names, braced) for p in python.parameters.values()}
    types[RESULT] = read_type(python.return_annotation, names)
    if owner is not None and is_record_class(owner.cls):
        if owner.receiver == "instance":
            types[next(iter(python.parameters))] = RecordType(owner.cls, is_self=True)
        if python.return_annotation in (typing.Self, "Self"):
            types[RESULT] = RecordType(owner.cls, is_self=owner.receiver == "instance")
        fields = read_record(owner.cls).types.keys() - types.keys() if owner.receiver == "instance" else set()
        types = {name: _through_self(type_, next(iter(types)), fields) for name, type_ in types.items()}
    negatives = frozenset(p.name for p in python.parameters.values() if type(p.default) is int and p.default < 0)
    declared = Declared(display_name(function), types, parse_conditions(where), negatives - braced)
    return Signature(function, python, declared, owner)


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
