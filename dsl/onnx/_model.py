"""A loaded model: a typed function, and a pytree of its weights."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import onnx

from dsl._core.frames import boundary
from dsl._core.sizes import describe
from dsl._ops import Tensor
from dsl._signatures.types import show_type
from dsl.onnx._errors import ModelError, printable
from dsl.onnx._program import Program
from dsl.onnx._reading import inlined, load_external_data, read_proto
from dsl.onnx._support import require_supported
from dsl.onnx._weights import Weights
from typeclasses import DTypeError, ShapeError


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """An ONNX model. Call it with tensors by input name, as keywords or in a dict, for a dict by output name.

    It is a pytree whose leaves are its weights, so it can be an argument of `jit` and `grad`.
    """

    __module__ = "dsl.onnx"

    def __init__(self, program: Program, weights: Weights) -> None:
        self._program = program
        self._weights = weights

    @boundary
    def __call__(self, /, *unnamed: Any, **inputs: Any) -> dict[str, Any]:
        if len(unnamed) > 1 or not all(isinstance(given, Mapping) for given in unnamed):
            raise TypeError(f"{self._program.name} takes its inputs by name: {', '.join(map(repr, self.inputs))}")
        return self._program(self._weights, dict(*unnamed, **inputs))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the inputs that have no default, in the graph's order."""
        return tuple(self._program.graph.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the outputs, in the graph's order."""
        return tuple(self._program.graph.outputs)

    @property
    def weights(self) -> dict[str, Tensor[Any]]:
        """The floating initializers that have axes, apart from options such as `scales` and running statistics."""
        return dict(self._weights.tensors)

    @boundary
    def with_weights(self, weights: Mapping[str, Tensor[Any]]) -> "Model":
        """The same model with some or all of its weights replaced, each by a tensor of the same type."""
        for name, new in weights.items():
            if name not in self._weights.tensors:
                raise ModelError(f"{self._program.name} has no weight {name!r}")
            old = self._weights.tensors[name]
            summary = f"the weight {name!r} is {describe(old)}, but got {describe(new)}"
            if not isinstance(new, Tensor):
                raise DTypeError(f"{summary}, which is no tensor", "wrap it in `dsl.tensor(...)`", code="not-a-tensor")
            if new.dtype != old.dtype or new.shape != old.shape:
                raise (DTypeError if new.dtype != old.dtype else ShapeError)(summary)
        return Model(self._program, self._weights.replaced(weights))

    def __repr__(self) -> str:
        program = self._program
        inputs = ", ".join(f"{name}: {show_type(program.inputs.types[name])}" for name in self.inputs)
        outputs = ", ".join(f"{name}: {show_type(type_)}" for name, type_ in program.outputs.items())
        return printable(f"{program.name}({inputs}) -> {{{outputs}}}")

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Tensor[Any]]], Program]:
        return [(jax.tree_util.DictKey(name), x) for name, x in self._weights.tensors.items()], self._program

    @classmethod
    def tree_unflatten(cls, program: Program, weights: Any) -> "Model":
        return cls(program, Weights(dict(zip(program.weight_names, weights, strict=True))))


def from_proto(proto: onnx.ModelProto, name: str, untie: Iterable[str] = ()) -> Model:
    program = Program(inlined(proto), printable(name), untie)
    return Model(program, Weights(program.place_constants()))


@boundary
def load(path: str | os.PathLike[str], *, untie: str | Iterable[str] = ()) -> Model:
    """Read a model, with any external data in its folder, and place its weights on the default device.

    `untie` names the symbolic dimensions that the file puts on axes of different sizes.

    Raises `ModelError` if the file is damaged or the model uses operators that are not supported.
    """
    file = Path(path).expanduser()
    try:
        proto = inlined(read_proto(file))
        require_supported(proto)  # before gigabytes are read in vain
        load_external_data(proto, file)
        return from_proto(proto, file.name, [untie] if isinstance(untie, str) else untie)
    except ModelError as error:
        raise ModelError(f"cannot load {printable(str(file))}: {error}") from None
