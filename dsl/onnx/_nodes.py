"""One use of an operator: its checks, and the choice of where to compute it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from onnx.defs import OpSchema

from dsl._compat.symbolic import active_path
from dsl._core.precision import NeedsX64
from dsl._core.sizes import is_symbolic
from dsl._ops import Tensor
from dsl.onnx import _lowerings  # noqa: F401  fills the table
from dsl.onnx._dialect import dialect_schema
from dsl.onnx._errors import ModelError
from dsl.onnx._host import on_sizes
from dsl.onnx._protos import read_attribute
from dsl.onnx._schemas import OLDEST, constraints_of, find_schema, label
from dsl.onnx._table import LOWERINGS, Lowering
from dsl.onnx._values import Value, is_known, is_small, map_tensors, on_host, tensors_in, to_host

_NEVER_FOLDED = frozenset({"ConstantOfShape", "Expand", "Range", "Tile", "OneHot", "Pad", "Resize", "Dropout"})
"""Operators whose results a compiled program should not store: large tensors made from small ones, and random masks."""


def lowering_of(schema: OpSchema) -> Lowering | None:
    entry = LOWERINGS.get(schema.name) if schema.domain == "" else None
    return entry if entry is not None and entry.takes(list(schema.attributes)) else None


def is_supported(schema: OpSchema) -> bool:
    """Whether a version has a lowering or a function body. Those that opset 7 replaced have other rules."""
    if schema.domain == "" and schema.since_version < OLDEST:
        current = find_schema(schema.name, 7)
        if current is not None and current.since_version > schema.since_version:
            return False
    return lowering_of(schema) is not None or schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


class Operation:
    """A version of an operator, with its attributes and the number of outputs wanted."""

    def __init__(self, schema: OpSchema, attributes: dict[str, Any], inputs: int, outputs: int) -> None:
        self.schema = schema
        self.name = schema.name
        self.label = label(schema)
        self.outputs: int | None = outputs
        """None for as many as its body gives."""
        self.constraints = constraints_of(schema)
        self.lowering = lowering_of(schema)
        self._check_counts("input", inputs, schema.min_input, schema.max_input)
        self._check_counts("output", outputs, schema.min_output, schema.max_output)
        declared = schema.attributes
        for name in attributes.keys() - declared.keys():
            raise ModelError(f"{self.label} has no attribute {name!r}; it has {', '.join(sorted(declared)) or 'none'}")
        for name, attribute in declared.items():
            if attribute.required and name not in attributes:
                raise ModelError(f"{self.label} needs the attribute {name!r}")
        defaults = {name: read_attribute(a.default_value) for name, a in declared.items() if a.default_value.type}
        self.attributes = defaults | attributes
        self._given = attributes, inputs, outputs

    def __reduce__(self) -> tuple[Any, ...]:
        """A schema cannot be pickled, so it is looked up again."""
        schema = self.schema
        return _restored, (schema.name, schema.since_version, schema.domain, *self._given), {"outputs": self.outputs}

    def _check_counts(self, what: str, count: int, least: int, most: int) -> None:
        if not least <= count <= most:
            wanted = least if least == most else f"at least {least}" if most > 1000 else f"{least} to {most}"
            raise ModelError(f"{self.label} takes {wanted} {what}{'s' * (most != 1)}, but got {count}")

    def lower(self, inputs: Sequence[Value], bodies: dict[str, Any]) -> list[Value]:
        """Compute the outputs: on the host if the inputs are there, so that shapes stay known under a trace."""
        assert self.lowering is not None
        given = [x for x in inputs if x is not None]
        may_fold = self.lowering.compiles and not bodies
        if may_fold and given and all(isinstance(x, Tensor) and on_host(x) and is_small(x.shape) for x in given):
            result = on_sizes(self.name, inputs, self.attributes)
            if result is not None:
                return [result]
            if self.name not in _NEVER_FOLDED and all(map(is_known, tensors_in(given))):
                return self._fold(inputs)
        try:
            return self._call(inputs, bodies)
        except NeedsX64:
            if not (may_fold and all(map(is_known, tensors_in(given)))):
                raise
        return self._fold(inputs)

    def _fold(self, inputs: Sequence[Value]) -> list[Value]:
        """Compute now, even under a trace, where 64 bits are safe whatever JAX's setting is."""
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return [map_tensors(to_host, value) for value in self._call(inputs, {})]

    def _call(self, inputs: Sequence[Value], bodies: dict[str, Any]) -> list[Value]:
        entry = self.lowering
        assert entry is not None
        operands = tensors_in(inputs)
        path = active_path()
        if path is not None and not entry.provable and any(map(_has_symbolic_sizes, operands)):
            path.give_up(f"ONNX's {self.name} is not proved for all sizes")
        arguments = [
            None if value is None else entry.reader(position)(value, self.label, self.constraints.input(position).name)
            for position, value in enumerate(inputs)
        ]
        result = entry.function(*arguments, **(self._keywords | bodies))
        results = list(result[: self.outputs]) if type(result) is tuple else [result]
        if self.outputs not in (None, len(results)):
            raise ModelError(f"{self.label} gives {len(results)} outputs here, but {self.outputs} are named")
        return results

    @functools.cached_property
    def _keywords(self) -> dict[str, Any]:
        context = {"version": self.schema.since_version, "outputs": self.outputs}
        assert self.lowering is not None
        return self.attributes | {name: value for name, value in context.items() if name in self.lowering.parameters}


def _has_symbolic_sizes(x: Tensor) -> bool:
    return any(map(is_symbolic, x.shape)) or (on_host(x) and not is_known(x))


def _restored(name: str, version: int, domain: str, *given: Any) -> Operation:
    schema = find_schema(name, version, domain) or dialect_schema(name, version)
    if schema is None:
        raise ModelError(f"this version of onnx does not know {name} of opset {version}")
    return Operation(schema, *given)
