"""The check of a call's inputs against the types that the graph declares."""

from collections.abc import Iterable, Mapping

import onnx

from dsl._compat.symbolic import active_path
from dsl._signatures.binding import Binder, Fault
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import Declared
from dsl._signatures.signature import argument_error
from dsl._signatures.types import UnionType
from dsl.onnx._errors import printable
from dsl.onnx._types import read_type
from dsl.onnx._values import Value


class Inputs:
    def __init__(self, model: str, values: Iterable[onnx.ValueInfoProto], names: Mapping[str, str]) -> None:
        self._model, self._names = model, names
        # A part of a proto keeps the whole alive, with its weights.
        self._values = [onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in values]
        self.types = {value.name: read_type(value.name, value.type, names) for value in self._values}
        self._declared = Declared(model, self.types, ())
        self._namespace = Namespace.outermost(self._declared)

    def checked(self, given: Mapping[str, Value], required: list[str]) -> dict[str, Value]:
        """The inputs in the graph's order. One that also has an initializer is not `required`."""
        given = {name: None for name in required if isinstance(self.types[name], UnionType)} | dict(given)
        missing, unknown = [n for n in required if n not in given], [n for n in given if n not in self.types]
        if missing or unknown:
            problem = f"has no input {unknown[0]!r}" if unknown else f"needs the input {missing[0]!r}"
            raise TypeError(f"{self._model} {problem}; it takes {', '.join(map(repr, required)) or 'none'}")
        ordered = {name: given[name] for name in self.types if name in given}
        for fault in self._faults(ordered):
            error = argument_error(self._model, fault)
            if active_path() is None and (tied := self._wrongly_tied(ordered)):
                error.notes += (f"if these axes may differ, pass `dsl.onnx.load(..., untie={tied})`",)
            raise error
        return ordered

    def _faults(self, given: Mapping[str, Value]) -> list[Fault]:
        binder = Binder()
        binder.bind_entries(self._declared, given, self._namespace, printable)
        binder.settle()
        return binder.faults

    def _wrongly_tied(self, given: Mapping[str, Value]) -> list[str]:
        """The names that stand for several sizes, if nothing else is wrong."""

        def fits(names: Mapping[str, str]) -> bool:
            return not Inputs(self._model, self._values, names)._faults(given)

        return [name for text, name in self._names.items() if not fits({text: name})] if fits({}) else []
