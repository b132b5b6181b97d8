"""The structure in `PyTree[Float[Array, "?n"], "T"]`, and the sizes that go with each of its leaves."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax

from dsl._signatures.shapes import Axis
from dsl._signatures.types import ArrayType, CollectionType, Type, map_parts


def at_leaf(type_: Type, structure: str, index: int) -> Type:
    """The type of one leaf, in which `?n` has a name that the same leaf of each tree of this structure shares."""

    def named(axis: Axis) -> Axis:
        name = f"{'*' * axis.variadic}{structure}[{index}].{axis.per_leaf}"
        return Axis(name, axis.variadic, axis.broadcasts) if axis.per_leaf else axis

    if isinstance(type_, ArrayType):
        return dataclasses.replace(type_, axes=tuple(map(named, type_.axes)))
    if isinstance(type_, CollectionType) and type_.structure:
        return type_
    return map_parts(type_, lambda part: at_leaf(part, structure, index))


def fits_structure(found: Any, text: str, pieces: Sequence[Any]) -> bool:
    """`"S T"` is `S` with a `T` at each leaf. `"T ..."` has `T` at the top, and `"... T"` has it at the bottom."""
    tree = skeleton(found)
    wanted = functools.reduce(lambda outer, inner: jax.tree.map(lambda _: skeleton(inner), outer), pieces, 0)
    structure: Any = jax.tree.structure(wanted)

    def has_it(node: Any) -> bool:
        return bool(jax.tree.structure(node) == structure)

    if text.startswith("..."):
        return all(map(has_it, jax.tree.leaves(tree, has_it)))
    if not text.endswith("..."):
        return has_it(tree)
    try:
        structure.flatten_up_to(tree)
    except ValueError:
        return False
    return True


def skeleton(structure: Any) -> Any:
    return structure.unflatten([0] * structure.num_leaves)


def show_structure(structure: Any) -> str:
    return str(structure).removeprefix("PyTreeDef(").removesuffix(")")
