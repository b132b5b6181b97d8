"""Values taken apart for JAX, which is only ever handed flat lists of arrays, and compared field by field."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from dsl._core.precision import WIDE, dtypes_in, require_kept
from dsl._core.sizes import describe, is_symbolic
from dsl._core.tensor import TensorBase
from dsl._ops.building import tensor
from dsl._ops.declare import is_traced_scalar
from dsl._ops.tensor import Tensor
from dsl._wrappers.compiling import refuse_strings
from typeclasses import DTypeError, ShapeError, TensorTypeError


def is_tensor(value: Any) -> bool:
    """False for the shell that `eqx.partition` leaves of a tensor, which holds None and so has no leaves."""
    return isinstance(value, TensorBase) and value.array is not None


def is_array(value: Any) -> bool:
    """Whether a value is a tensor or a raw array, such as a key."""
    return is_tensor(value) or (isinstance(value, jax.Array | np.ndarray) and not is_symbolic(value))


def is_data(value: Any) -> bool:
    """Whether a value is an array, and does not merely stand for a Python scalar in a trace."""
    return is_array(value) and not is_traced_scalar(value)


def take_apart(value: Any, is_leaf: Callable[[Any], bool] = is_tensor) -> tuple[list[Any], Any]:
    """The leaves of a value, and its structure, whose class JAX gives no usable type."""
    return jax.tree.flatten(value, is_leaf)


class Parts:
    """The chosen leaves of a value, as arrays, and the rest of it."""

    def __init__(self, value: Any, is_chosen: Callable[[Any], bool] = is_array) -> None:
        self.value = value
        self._leaves, self._structure = take_apart(value)
        self._chosen = [index for index, leaf in enumerate(self._leaves) if is_chosen(leaf)]
        self.leaves = [self._leaves[index] for index in self._chosen]
        self.arrays = [_array_of(leaf) for leaf in self.leaves]

    def path(self, root: str, position: int) -> str:
        """How the user would write the chosen leaf at a position."""
        keys, _ = jax.tree.leaves_with_path(self.value, is_tensor)[self._chosen[position]]
        return root + jax.tree_util.keystr(keys)

    def rebuild(self, arrays: Iterable[Any], other: Callable[[Any], Any] | None = None) -> Any:
        """The value with new arrays in the chosen places, and with `other` applied to the remaining leaves."""
        leaves = [*(self._leaves if other is None else map(other, self._leaves))]
        for index, array in zip(self._chosen, arrays, strict=True):
            leaves[index] = Tensor(array) if is_tensor(self._leaves[index]) else array
        return self._structure.unflatten(leaves)


def _array_of(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and leaf.dtype in WIDE:  # JAX would narrow it
        leaf = tensor(leaf)
    return leaf.array if is_tensor(leaf) else leaf


def take_result(name: str, value: Any) -> Parts:
    """What a traced function returned. It may hold a tensor from its closure, which no operator has seen."""
    refuse_strings(name, value)
    require_kept(name, dtypes_in(value))
    return Parts(value)


def with_tensors(value: Any) -> Any:
    """A value with a tensor for each Python number in it, since a loop or a branch makes them data."""

    def convert(leaf: Any) -> Any:
        is_number = isinstance(leaf, int | float | complex | np.number | np.bool_)
        return tensor(leaf) if is_number or is_symbolic(leaf) or is_traced_scalar(leaf) else leaf

    return jax.tree.map(convert, value, is_leaf=is_tensor)


def require_function(name: str, role: str, value: Any) -> None:
    if not callable(value):
        notes = ["pass the function itself, without calling it, or put `lambda:` in front"] if is_array(value) else []
        raise DTypeError(f"{name} needs a function for {role}, but got {show(value)}", *notes, code="not-a-function")


def show(value: Any) -> str:
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if type(value) is dict:
        return f"a dict of {', '.join(map(repr, value)) or 'nothing'}"
    return f"a raw array {describe(value)}" if is_data(value) and not is_tensor(value) else describe(value)


@dataclasses.dataclass(frozen=True)
class Difference:
    """The first place at which two values differ in type."""

    kind: str
    path: str
    first: str
    second: str

    def error(self, role: str, summary: str, *notes: str) -> TensorTypeError:
        error = ShapeError if self.kind == "shape" else DTypeError
        return error(summary, *notes, code=f"{role}-{self.kind.removeprefix('static-')}")


def difference(first: Any, second: Any, path: str) -> Difference | None:
    if is_array(first) and is_array(second) and is_tensor(first) == is_tensor(second):
        if first.ndim != second.ndim or any(a != b for a, b in zip(first.shape, second.shape, strict=True)):
            return Difference("shape", path, show(first), show(second))
        return None if first.dtype == second.dtype else Difference("dtype", path, show(first), show(second))
    if type(first) is not type(second):
        return Difference("type", path, show(first), show(second))
    (ours, our_node), (theirs, their_node) = children_of(first), children_of(second)
    if jax.tree_util.treedef_is_leaf(our_node) and our_node.num_leaves:
        return None if first == second else Difference("type", path, repr(first), repr(second))
    if our_node != their_node:
        return static_difference(first, second, path, {key for key, _ in ours})
    found = (difference(a, b, path + key) for (key, a), (_, b) in zip(ours, theirs, strict=True))
    return next(filter(None, found), None)


def children_of(node: Any) -> tuple[list[tuple[str, Any]], Any]:
    children, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
    return [(jax.tree_util.keystr(keys), child) for keys, child in children], structure


def static_difference(first: Any, second: Any, path: str, data: set[str]) -> Difference:
    for field in dataclasses.fields(first) if dataclasses.is_dataclass(first) else ():
        a, b = getattr(first, field.name), getattr(second, field.name)
        if f".{field.name}" not in data and a is not b and a != b:
            return Difference("static-type", f"{path}.{field.name}", repr(a), repr(b))
    return Difference("type", path, show(first), show(second))


def common_size(name: str, sources: Iterable[tuple[str, Parts, int]], repair: str) -> Any:
    """The one size of the given axis in all the arrays of some named values, or None if there are no arrays."""
    first: tuple[Any, str, Parts, int] | None = None
    for root, parts, axis in sources:
        for position, leaf in enumerate(parts.leaves):
            if not -leaf.ndim <= axis < leaf.ndim:
                summary = f"{name} needs axis {axis} of {parts.path(root, position)}, but it is {describe(leaf)}"
                raise ShapeError(summary, repair, code="rank")
            first = first or (leaf.shape[axis], root, parts, position)
            size = first[0]
            if leaf.shape[axis] != size:
                here, there = _place(root, parts, position), _place(*first[1:])
                raise ShapeError(
                    f"{name} needs one size along its axis, but it is both `{size}` and `{leaf.shape[axis]}`",
                    f"{there} and {here}",
                    repair,
                    code="mapped-axis",
                )
    return first[0] if first else None


def _place(root: str, parts: Parts, position: int) -> str:
    return f"{parts.path(root, position)} is {describe(parts.leaves[position])}"
