"""Calling ONNX's operators on tensors: `opset(11).SplitToSequence(x, split, axis=1)`."""

import difflib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx.defs import OpSchema

from dsl._core.frames import boundary
from dsl._core.precision import as_body, flag_on_if_widened, is_traced
from dsl._core.sizes import describe, is_size, is_symbolic
from dsl._ops import Tensor
from dsl._ops.building import tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._graph import Node
from dsl.onnx._nodes import is_supported
from dsl.onnx._schemas import NEWEST, OLDEST, VARIADIC, Parameter, code_of, constraints_of, find_schema, label
from dsl.onnx._values import Value, from_sizes, host, is_tracing, map_tensors, result_of, to_host
from typeclasses import DTypeError
from typeclasses._sets import admits, members

_Kind = OpSchema.AttrType
_DTYPE_ATTRIBUTES = {
    "to",
    "dtype",
    "output_dtype",
    "output_datatype",
    "output_type",
    "precision",
    "softmax_precision",
    "stash_type",
}


class Opset:
    """The operators of one version of ONNX's standard, as attributes under ONNX's names."""

    def __init__(self, version: int) -> None:
        self.version = version

    def __repr__(self) -> str:
        return f"dsl.onnx.opset({self.version})"

    def __dir__(self) -> list[str]:
        schemas = (find_schema(name, self.version) for name in _standard_names())
        return [schema.name for schema in schemas if schema is not None and is_supported(schema)]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)  # `copy` and `pickle` look into an instance that is still empty
        schema = find_schema(name, self.version)
        if schema is None or not is_supported(schema):
            raise AttributeError(self._absence(name, schema))

        @boundary
        def call(*inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
            return _call(schema, self.version, inputs, keywords, outputs)

        call.__name__, call.__qualname__, call.__doc__ = name, f"opset({self.version}).{name}", schema.doc
        setattr(self, name, call)
        return call

    def _absence(self, name: str, schema: OpSchema | None) -> str:
        if schema is not None:
            return f"{label(schema)} is not supported"
        versions = [version for version in range(OLDEST, NEWEST + 1) if find_schema(name, version)]
        if versions:
            nearest = min(versions, key=lambda version: abs(version - self.version))
            return f"opset {self.version} has no {name}; opset {nearest} has it"
        close = difflib.get_close_matches(name, _standard_names(), 1)
        return f"ONNX has no operator {name!r}" + (f"; did you mean {close[0]}?" if close else "")


@functools.cache
def _standard_names() -> list[str]:
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""})


_opset = functools.cache(Opset)


def opset(version: int) -> Opset:
    """The operators of a version of ONNX, with that version's meaning and dtype constraints.

    Inputs go by position or by name, and attributes by name. An operator gives its required outputs, as a tuple
    if there are several; `outputs=` asks for another number.

    >>> import dsl.onnx
    >>> dsl.onnx.opset(13).ReduceSum(dsl.tensor([[1, 2], [3, 4]]), [1], keepdims=0).tolist()
    [3, 7]
    """
    if not isinstance(version, int | np.integer) or not OLDEST <= version <= NEWEST:
        raise ModelError(f"the opsets are {OLDEST} to {NEWEST}, but got {version!r}")
    return _opset(int(version))


def _call(schema: OpSchema, version: int, given: Sequence[Any], keywords: dict[str, Any], outputs: int | None) -> Any:
    inputs = _read_inputs(schema, given, keywords)
    keywords = {name: value for name, value in keywords.items() if value is not None}
    graphs = [name for name in keywords if name in schema.attributes and schema.attributes[name].type == _Kind.GRAPH]
    bodies = {name: _body(keywords[name]) for name in graphs if callable(keywords[name])}
    attributes = [_attribute(schema, name, onnx.GraphProto() if name in bodies else v) for name, v in keywords.items()]
    count = outputs if outputs is not None else _usual_outputs(schema, inputs, keywords)
    proto = onnx.NodeProto(
        op_type=schema.name,
        input=["" if value is None else f"input {position}" for position, value in enumerate(inputs)],
        output=[f"output {position}" for position in range(count or 1)],
        attribute=attributes,
    )
    node = _node(proto.SerializeToString(), version, count is None)
    # Scoping the flag is exact only outside any transform, and a Python body may close over one's tracers.
    with flag_on_if_widened() if bodies or is_tracing() or is_traced(inputs) else jax.enable_x64(True):
        results = node.run(inputs[: len(node.inputs)], {}, bodies)
        values = [map_tensors(result_of, value) for value in results]
    return values[0] if len(values) == 1 and schema.name != "Split" else tuple(values)


@functools.lru_cache(maxsize=1024)
def _node(proto: bytes, version: int, has_any_outputs: bool) -> Node:
    node = Node(onnx.NodeProto.FromString(proto), {"": version})
    node.name = None
    if has_any_outputs:
        node.operation.outputs = None
    return node


def _usual_outputs(schema: OpSchema, inputs: Sequence[Value], keywords: dict[str, Any]) -> int | None:
    """None if it is for a body to say."""
    if schema.name == "Split":
        lengths = inputs[1] if len(inputs) > 1 else None
        count = (
            lengths.size if isinstance(lengths, Tensor) else keywords.get("num_outputs", len(keywords.get("split", ())))
        )
        if not count:
            raise TypeError(f"{label(schema)} needs the lengths in `split`, or the number of parts in `outputs=`")
        return count
    if schema.outputs[-1].option == VARIADIC:
        return None
    return schema.min_output or schema.max_output


def _read_inputs(schema: OpSchema, given: Sequence[Any], keywords: dict[str, Any]) -> list[Value]:
    """The inputs as values. Those that were passed by name are taken out of `keywords`."""
    constraints, inputs = constraints_of(schema), list(given)
    for position, parameter in enumerate(constraints.inputs):
        if parameter.name in keywords and parameter.name not in schema.attributes:
            if position < len(given):
                raise TypeError(f"{label(schema)} got {parameter.name} both by position and by name")
            inputs += [None] * (position - len(inputs)) + [keywords.pop(parameter.name)]
    if len(inputs) > schema.max_input:
        raise ModelError(f"{label(schema)} takes at most {schema.max_input} inputs, but got {len(inputs)}")
    parameters = [constraints.input(position) for position in range(len(inputs))]
    dtypes = {
        p.variable: x.dtype for p, x in zip(parameters, inputs, strict=True) if p.variable and isinstance(x, Tensor)
    }
    return [_value(schema, p, x, dtypes.get(p.variable or "")) for p, x in zip(parameters, inputs, strict=True)]


def _value(schema: OpSchema, parameter: Parameter, given: Any, dtype: np.dtype[Any] | None) -> Value:
    """A tensor, a list of them or None. Python's numbers take the dtype that the schema leaves for them."""
    is_list = isinstance(given, list | tuple)
    if is_list and parameter.sequences and all(isinstance(item, Tensor) for item in given):
        return given if isinstance(given, list) else list(given)
    if given is None or isinstance(given, Tensor):
        return map_tensors(_hosted, given)  # type: ignore[no-any-return]
    items = list(given) if is_list else [given]
    if not parameter.tensors or not all(
        is_size(item) or isinstance(item, int | float | str | np.generic) for item in items
    ):
        if is_list and all(isinstance(item, Tensor) for item in items):
            return items  # which the constraints refuse
        wanted = "a tensor" if parameter.tensors else "a list of tensors"
        found = f"a raw array {describe(given)}" if hasattr(given, "shape") else describe(given)
        repair = "wrap data in `dsl.tensor(...)`"
        raise DTypeError(
            f"{label(schema)} needs {wanted} for {parameter.name}, but got {found}", repair, code="not-a-tensor"
        )
    if dtype is None and len(members(parameter.tensors)) == 1:
        dtype = members(parameter.tensors)[0].dtype
    if dtype is None and all(map(is_size, items)):
        dtype = np.dtype(np.int64 if admits(parameter.tensors, np.int64) else np.float32)
    if any(map(is_symbolic, items)):
        return from_sizes(given, dtype or np.dtype(np.int64))
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return host(tensor(given, dtype))


def _hosted(x: Tensor) -> Tensor:
    """Integers and flags may be shapes or conditions, which must stay known under a trace."""
    return to_host(x) if x.dtype.kind in "bi" else x


def _body(function: Callable[..., Any]) -> Callable[..., list[Value]]:
    """A Python function in the place of a graph."""

    def run(*inputs: Value) -> list[Value]:
        result = as_body(function)(*(map_tensors(result_of, value) for value in inputs))
        results = [
            host(value) if isinstance(value, bool) else value
            for value in (result if isinstance(result, tuple) else (result,))
        ]
        for value in results:
            if not all(
                isinstance(x, Tensor) for x in (value if isinstance(value, list) else [] if value is None else [value])
            ):
                raise DTypeError(f"a body must return tensors, but it returns {describe(value)}", code="not-a-tensor")
        return [map_tensors(_hosted, value) for value in results]

    return run


def _attribute(schema: OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    if name not in schema.attributes:
        names = ", ".join(sorted(schema.attributes)) or "none"
        raise ModelError(f"{label(schema)} has no attribute {name!r}; it has {names}")
    kind: Any = schema.attributes[name].type
    convert: Any = {
        _Kind.INT: operator.index,
        _Kind.FLOAT: float,
        _Kind.INTS: lambda items: [operator.index(item) for item in items],
        _Kind.FLOATS: lambda items: [float(item) for item in items],
        _Kind.TENSOR: lambda x: (
            x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(tensor(x)))
        ),
    }.get(kind, lambda same: same)
    if name in _DTYPE_ATTRIBUTES and not is_size(value):
        value = code_of(value)
    if any(map(is_symbolic, value if isinstance(value, list | tuple) else [value])):
        convert(value)  # raises the proof's own account of why it stops here
    try:
        with jax.ensure_compile_time_eval():
            return onnx.helper.make_attribute(name, convert(value), attr_type=kind.value)
    except (TypeError, ValueError):
        raise ModelError(f"{label(schema)} needs {kind.name} for {name!r}, but got {value!r}") from None
