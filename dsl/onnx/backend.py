"""ONNX's standard backend API, on NumPy arrays: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx.backend import base

from dsl._ops.building import tensor
from dsl.onnx._errors import ModelError
from dsl.onnx._model import Model, from_proto
from dsl.onnx._reading import inlined
from dsl.onnx._schemas import NEWEST
from dsl.onnx._support import unsupported
from dsl.onnx._types import dimension_names
from dsl.onnx._values import HOST_ONLY, host

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_PLATFORMS = {"CPU": "cpu", "CUDA": "cuda"}


class _Prepared(base.BackendRep):
    def __init__(self, model: Model, device: Any) -> None:
        self._model = model
        self._device = device

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take arrays in the graph's order or by name, and give the outputs in order and by name."""
        names = self._model.inputs
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(given) != len(names):
                raise TypeError(f"the model takes {len(names)} inputs, but got {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        with jax.default_device(self._device):
            results = self._model(**{name: _to_value(data) for name, data in inputs.items()})
        outputs = self._model.outputs
        return base.namedtupledict("Outputs", outputs)(*(_to_numpy(results[name]) for name in outputs))


def _to_value(data: Any) -> Any:
    if data is None or isinstance(data, list):
        return data and [_to_value(item) for item in data]
    return host(data) if getattr(data, "dtype", None) in HOST_ONLY else tensor(data)


def _to_numpy(value: Any) -> Any:
    return [np.array(x) for x in value] if isinstance(value, list) else None if value is None else np.array(value)


def _find_device(device: str) -> Any:
    kind, _, number = device.partition(":")
    try:
        return jax.devices(_PLATFORMS[kind])[int(number or 0)]
    except (LookupError, RuntimeError, ValueError):
        return None


def supports_device(device: str) -> bool:
    """Whether there is such a device: "CPU", "CUDA" or "CUDA:1"."""
    return _find_device(device) is not None


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the device is there, and all the model's operators are supported."""
    return supports_device(device) and not unsupported(inlined(model))


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
    """Check a model and place its weights, so that it can be run many times. Names of dimensions tie nothing."""
    found = _find_device(device)
    if found is None:
        raise ModelError(f"there is no device {device!r}")
    with jax.default_device(found):
        return _Prepared(from_proto(model, model.graph.name or "the model", dimension_names(model.graph)), found)


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepare a model and run it once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
) -> tuple[Any, ...]:
    """Run one node on tensors, at the opset `opset_version` or else the newest."""
    names = [name for name in node.input if name]
    inputs = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
    sources, results = (
        [onnx.ValueInfoProto(name=n) for n in dict.fromkeys(part) if n] for part in (names, node.output)
    )
    opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", NEWEST))
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], node.op_type, sources, results), opset_imports=[opset]
    )
    return run_model(model, inputs, device)
