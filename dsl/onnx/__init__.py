"""ONNX: any model as a typed function, and the standard's operators with the constraints of each version."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ModuleNotFoundError('dsl.onnx needs another package: run `pip install "onnx>=1.24"`', name="onnx")

from dsl.onnx import backend
from dsl.onnx._errors import ModelError
from dsl.onnx._model import Model, load
from dsl.onnx._opsets import opset

__all__ = ["Model", "ModelError", "backend", "load", "opset"]
