"""Operators that onnxruntime and exporters put in the standard's domain, at opsets where the standard lacks them."""

import functools

import onnx
from onnx.defs import OpSchema

from dsl.onnx._schemas import OPTIONAL, find_schema

_SAME_AS = {
    "DynamicSlice": ("Slice", 10),
    "MemcpyFromHost": ("Identity", 16),
    "MemcpyToHost": ("Identity", 16),
    "ThresholdedRelu": ("ThresholdedRelu", 10),
}
_FLOATS = ["tensor(float16)", "tensor(bfloat16)", "tensor(float)", "tensor(double)"]


def dialect_schema(name: str, version: int) -> OpSchema | None:
    """The schema of an operator that the standard does not have at this opset."""
    if name in _SAME_AS:
        return find_schema(*_SAME_AS[name])
    if name == "GroupNormalization" and version >= 18:
        return onnx.defs.get_schema(name, 18)  # withdrawn, since it has a scale for each group and not each channel
    if name == "LayerNormalization":
        return _norm(name, ("B",), ("Mean", "InvStdDev"))
    if name == "SimplifiedLayerNormalization":
        return _norm(name, (), ("inv_std_var",))
    return None


@functools.cache
def _norm(name: str, shifts: tuple[str, ...], statistics: tuple[str, ...]) -> OpSchema:
    """Unlike the standard's norms, these let the input differ in dtype from the scale and the result."""
    formal, defaults = OpSchema.FormalParameter, {"axis": -1, "epsilon": 1e-5, "stash_type": onnx.TensorProto.FLOAT}
    return OpSchema(
        name,
        "",
        1,
        inputs=[formal("X", "T"), formal("Scale", "V"), *(formal(one, "V", param_option=OPTIONAL) for one in shifts)],
        outputs=[formal("Y", "V"), *(formal(one, "U", param_option=OPTIONAL) for one in statistics)],
        type_constraints=[(variable, _FLOATS, "") for variable in "TUV"],
        attributes=[OpSchema.Attribute(key, onnx.helper.make_attribute(key, value)) for key, value in defaults.items()],
    )
