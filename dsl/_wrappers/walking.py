"""The leaves of a pytree, each with its path and with what the records around it declare."""

import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from dsl._core.records import buffer_fields, is_record_class
from dsl._signatures.reading import read_record
from dsl._signatures.types import ArrayType, RecordType, Type, parts
from dsl._wrappers.transforms.trees import Difference, children_of, is_data, is_tensor, show, static_difference
from typeclasses._sets import admits


@dataclasses.dataclass(frozen=True)
class Leaf:
    value: Any
    path: str = ""
    """As in a checkpoint: `blocks.0.weight`."""
    fields: tuple[tuple[type, str], ...] = ()
    """The records' fields that lead to it, outermost first."""

    @property
    def is_data(self) -> bool:
        return is_data(self.value) or isinstance(self.value, jax.ShapeDtypeStruct)

    @property
    def is_buffer(self) -> bool:
        return any(name in buffer_fields(cls) for cls, name in self.fields)

    @property
    def is_trained(self) -> bool:
        return self.is_data and jnp.issubdtype(self.value.dtype, jnp.inexact) and not self.is_buffer

    def admits(self, dtype: Any) -> bool:
        """Whether no annotation on the way here rules a dtype out."""
        declared = (read_record(cls).types.get(name) for cls, name in self.fields)
        return all(_admits(type_, dtype) for type_ in declared if type_ is not None)


def _admits(type_: Type, dtype: Any) -> bool:
    def is_in(dtype_set: Any) -> bool:
        return dtype_set is Any or admits(dtype_set, dtype)

    answers = [
        part.in_category(dtype) and is_in(part.dtype_set)
        if isinstance(part, ArrayType)
        else all(isinstance(argument, TypeVar) or is_in(argument) for _, argument in part.dtype_arguments)
        for part in parts(type_)
        if isinstance(part, ArrayType | RecordType)
    ]
    return any(answers) or not answers


def flatten(tree: Any) -> tuple[list[Leaf], Any]:
    """The leaves, of which a tensor is one, and the structure that puts them together again."""
    return list(_leaves(Leaf(tree))), jax.tree.structure(tree, is_tensor)


def _leaves(node: Leaf) -> Iterator[Leaf]:
    value = node.value
    if is_tensor(value) or jax.tree_util.all_leaves([value]):
        yield node
        return
    for (key,), child in jax.tree.leaves_with_path(value, lambda child: child is not value):
        is_field = isinstance(key, jax.tree_util.GetAttrKey) and is_record_class(type(value))
        fields = (*node.fields, (type(value), key.name)) if is_field else node.fields
        yield from _leaves(Leaf(child, f"{node.path}.{_step(key)}" if node.path else _step(key), fields))


def _step(key: Any) -> str:
    if isinstance(key, jax.tree_util.DictKey) and isinstance(key.key, enum.Enum):
        return key.key.name
    return jax.tree_util.keystr((key,), simple=True)


def structure_difference(first: Any, second: Any, path: str, is_leaf: Callable[[Any], bool]) -> Difference:
    """The first place at which two trees, whose structures are not the same, differ."""
    if type(first) is not type(second) or is_leaf(first):
        return Difference("type", path, show(first), show(second))
    (ours, our_node), (theirs, their_node) = children_of(first), children_of(second)
    if our_node != their_node:
        return static_difference(first, second, path, {key for key, _ in ours})
    key, a, b = next(
        (key, a, b)
        for (key, a), (_, b) in zip(ours, theirs, strict=True)
        if jax.tree.structure(a, is_leaf) != jax.tree.structure(b, is_leaf)  # type: ignore[operator]
    )
    return structure_difference(a, b, path + key, is_leaf)
