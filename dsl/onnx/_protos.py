"""ONNX's protocol buffers as Python values."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from dsl.onnx._errors import ModelError
from dsl.onnx._schemas import dtype_of
from dsl.onnx._values import Array


def read_tensor(proto: onnx.TensorProto) -> Array:
    dtype_of(proto.data_type)
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        raise ModelError(f"tensor {proto.name!r} is in an external file: load the model by its path")
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("a size is negative")
        return onnx.numpy_helper.to_array(proto)
    except (TypeError, ValueError) as error:
        raise ModelError(f"the data of tensor {proto.name!r} does not fit its shape {proto.dims}: {error}") from None


def read_sparse(proto: onnx.SparseTensorProto) -> Array:
    values, indices = read_tensor(proto.values), read_tensor(proto.indices)
    try:
        dense = np.zeros(math.prod(proto.dims), values.dtype)
        dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), tuple(proto.dims))] = values
    except (IndexError, MemoryError, ValueError) as error:
        raise ModelError(f"sparse tensor {proto.values.name!r} does not fit its shape {proto.dims}: {error}") from None
    return dense.reshape(tuple(proto.dims))


def read_attribute(proto: AttributeProto) -> Any:
    """An attribute's value, with text decoded and tensors as arrays. A graph stays a `GraphProto`."""
    value = onnx.helper.get_attribute_value(proto)
    if proto.type == AttributeProto.TENSOR:
        return read_tensor(value)
    if proto.type == AttributeProto.SPARSE_TENSOR:
        return read_sparse(value)
    try:
        if proto.type == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if proto.type == AttributeProto.STRING else value
    except UnicodeDecodeError:
        raise ModelError(f"attribute {proto.name!r} is not UTF-8 text") from None


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain
