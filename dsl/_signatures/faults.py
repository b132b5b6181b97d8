"""How a value does not fit its type."""

import dataclasses
from typing import Any, Literal

from dsl._core.mistakes import raw_array_repair
from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase
from dsl._signatures.protocols import is_protocol
from dsl._signatures.reading import read_record
from dsl._signatures.types import NONE, ArrayType, RecordType, Type, UnionType, show_type


@dataclasses.dataclass(frozen=True)
class Fault:
    """One way in which a value does not fit its type."""

    kind: Literal["shape", "dtype", "type", "precondition"]
    path: str
    declared: str
    found: str
    notes: tuple[str, ...] = ()
    is_swap: bool = False
    """In a proof: whether an axis is one dimension of the signature, where another is declared."""


def wrong_kind(type_: Type, value: Any, path: str) -> Fault:
    found, notes = describe(value), tuple[str, ...]()
    wanted = next((o for o in type_.options if o != NONE), type_) if isinstance(type_, UnionType) else type_
    if isinstance(value, tuple | list):
        found = f"a {type(value).__name__} of {len(value)}"
    if isinstance(wanted, ArrayType) and isinstance(value, TensorBase):
        found, notes = f"a Tensor {found}", ("the annotation is of a raw array: take the tensor's `.array`",)
    elif isinstance(wanted, ArrayType) and wanted.kind == "tensor" and value is not None:
        found = f"a raw array {found}" if hasattr(value, "shape") else found
        notes = (raw_array_repair() if hasattr(value, "shape") else "wrap it in `dsl.tensor(...)`",)
    elif isinstance(wanted, RecordType) and is_protocol(wanted.cls):
        notes = tuple(f"it has no `{name}`" for name in read_record(wanted.cls).types if not hasattr(value, name))
    elif isinstance(wanted, RecordType) and wanted.cls.__name__ == found:
        repair = "in a notebook, run the cells that define this function and build the value again"
        found, notes = f"another {found}", (f"`{found}` has been defined more than once; {repair}",)
    return Fault("type", path, show_type(type_), found, notes)
