"""A graph's inputs and outputs as the types of a signature."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from dsl._signatures.shapes import Axis
from dsl._signatures.types import NONE, ArrayType, CollectionType, Type, UnionType
from dsl.onnx._errors import ModelError
from dsl.onnx._schemas import dtype_of
from typeclasses._elements import element_of


def dimension_names(graph: onnx.GraphProto) -> dict[str, str]:
    """The name in a signature of each symbolic dimension. Texts that differ stay apart, as `a.b` and `a_b` do.

    Anything but a name, such as `past + 1` or `?`, is a remark that ONNX gives no meaning to.
    """
    texts = dict.fromkeys(text for value in (*graph.input, *graph.output) for text in _texts(value.type))
    names: dict[str, str] = {}
    for text in texts:
        name = re.sub(r"[ .:]", "_", text)
        if name.isidentifier() and name != "None":
            while name != text and (name in texts or name in names.values()):
                name += "_"
            names[text] = name
    return names


def untied(names: Mapping[str, str], loose: Iterable[str]) -> dict[str, str]:
    """The names without those in `loose`, which may be written as in the file or as in the signature."""
    loose = set(loose)
    for unknown in sorted(loose - {*names, *names.values()}, key=str):
        raise ModelError(f"it has no dimension {unknown!r} to untie; it has {', '.join(names.values()) or 'none'}")
    return {text: name for text, name in names.items() if loose.isdisjoint((text, name))}


def _texts(proto: onnx.TypeProto) -> list[str]:
    if proto.HasField("optional_type"):
        return _texts(proto.optional_type.elem_type)
    return [dim.dim_param for dim in proto.tensor_type.shape.dim]


def read_type(name: str, proto: onnx.TypeProto, names: Mapping[str, str], *, is_item: bool = False) -> Type:
    kind = proto.WhichOneof("value")
    if kind == "sequence_type" and not is_item:
        return CollectionType(read_type(name, proto.sequence_type.elem_type, {}, is_item=True), "list")
    if kind == "optional_type" and not is_item:
        return UnionType((read_type(name, proto.optional_type.elem_type, names), NONE))
    if kind not in ("tensor_type", None):
        raise ModelError(f"{name!r} holds a {kind.removesuffix('_type')}, which is not supported there")
    tensor = proto.tensor_type
    dtype_set = element_of(dtype_of(tensor.elem_type)) if tensor.elem_type else Any
    # Exporters give a sequence's items an empty shape when they mean any.
    if not tensor.HasField("shape") or (is_item and not tensor.shape.dim):
        return ArrayType("tensor", (Axis(None, variadic=True),), dtype_set)
    return ArrayType("tensor", tuple(Axis(_size(dim, names)) for dim in tensor.shape.dim), dtype_set)


def _size(dim: onnx.TensorShapeProto.Dimension, names: Mapping[str, str]) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return names.get(dim.dim_param)
