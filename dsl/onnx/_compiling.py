"""What the compiled forms of a graph share: XLA's options, and the values that they are specialised to."""

from typing import Any, TypeAlias

import numpy as np

from dsl._ops import Tensor
from dsl.onnx._values import HOST_ONLY, Value, host, is_known, is_small

Frozen: TypeAlias = tuple[np.dtype[Any], tuple[int, ...], bytes]
"""A small tensor, as a key."""


def cpu_options(*kinds: str) -> dict[str, Any]:
    """Vectors as wide as the processor has, and YNNPACK for lone operations of these kinds only.

    When YNNPACK fuses a product into a reduction, JAX 0.10 and 0.11 read garbage for an operand that is one constant.
    """
    fusions = ",".join(f"LIBRARY_FUSION_TYPE_INDIVIDUAL_{kind}" for kind in kinds)
    return {"xla_cpu_experimental_ynn_fusion_type": fusions, "xla_cpu_prefer_vector_width": 512}


def can_freeze(value: Value) -> bool:
    return isinstance(value, Tensor) and is_known(value) and is_small(value.shape) and value.dtype not in HOST_ONLY


def freeze(x: Any) -> Frozen:
    array = np.asarray(x.array)
    return array.dtype, array.shape, array.tobytes()


def thaw(frozen: Frozen) -> Tensor:
    dtype, shape, data = frozen
    return host(np.frombuffer(data, dtype).reshape(shape))
