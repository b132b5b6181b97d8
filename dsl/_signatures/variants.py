"""The ways to call a function that its own `def` does not give: its overloads, and the class of a `__post_init__`."""

import dataclasses
import inspect
import typing
from typing import Any

from dsl._core.records import field_scope
from dsl._signatures.reading import deep_parts, read_type
from dsl._signatures.types import ArrayType


def overloads_of(function: Any) -> list[inspect.Signature]:
    """In the order of the source. A default that is written `...` is the implementation's."""
    # Python keeps those of a module's earlier imports too, under the same name.
    home, line, defaults = (
        function.__globals__,
        function.__code__.co_firstlineno,
        inspect.signature(function).parameters,
    )
    stubs = (inspect.unwrap(getattr(stub, "__func__", stub)) for stub in typing.get_overloads(function))
    own = [stub for stub in stubs if stub.__globals__ is home and stub.__code__.co_firstlineno < line]

    def filled(parameter: inspect.Parameter) -> inspect.Parameter:
        default = defaults[parameter.name].default if parameter.name in defaults else parameter.empty
        is_elided = parameter.default is ... and default is not parameter.empty
        return parameter.replace(default=default) if is_elided else parameter

    signatures = (inspect.signature(stub) for stub in sorted(own, key=lambda stub: stub.__code__.co_firstlineno))
    return [python.replace(parameters=[*map(filled, python.parameters.values())]) for python in signatures]


def constructor_of(cls: type) -> inspect.Signature | None:
    """The parameters of the `__init__` that a dataclass generates. A default that a factory makes is ignored."""
    init = inspect.unwrap(cls.__init__)  # type: ignore[misc]
    if not dataclasses.is_dataclass(cls) or not inspect.isfunction(init) or init.__code__.co_filename != "<string>":
        return None
    fields, (receiver, *parameters) = cls.__dataclass_fields__, inspect.signature(init).parameters.values()

    def as_declared(parameter: inspect.Parameter) -> inspect.Parameter:
        field = fields[parameter.name]
        default = parameter.empty if field.default is dataclasses.MISSING else field.default
        return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=field.type, default=default)

    return inspect.Signature([receiver, *(as_declared(p) for p in parameters if p.name in fields)])


def computes_arrays(cls: type) -> bool:
    """Whether a dataclass has a field with a shape that is no argument of its `__init__`."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    computed = (read_type(field.type, field_scope(cls)) for field in fields if not field.init)
    return any(isinstance(part, ArrayType) and part.has_shape for part in deep_parts(computed))
