"""`dsl.like`: the type that it stands for, as a value without data, and how another value differs from that."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from dsl._core.precision import as_body, flag_on_if_widened, widening_afresh
from dsl._core.records import field_names, is_record_class
from dsl._core.sizes import describe, is_size, is_symbolic
from dsl._core.tensor import TensorBase
from dsl._signatures.types import LikeType


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | np.ndarray | np.generic) and not is_symbolic(leaf)


def abstract(leaf: Any) -> Any:
    """An array's shape and dtype. Any other leaf stays as it is."""
    if not is_array(leaf) or leaf.dtype == object:
        return leaf
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=getattr(leaf, "weak_type", False))


def expected(type_: LikeType, entry: Callable[[str], Any], stacked: int = 0) -> Any:
    """A value of the type. `entry` gives a parameter or a field, whose arrays have `stacked` more axes in front."""
    sources = [functools.reduce(_field, source.split(".")[1:], entry(source.split(".")[0])) for source in type_.sources]
    if type_.through is None:
        return sources[0]
    tree: Any
    leaves, tree = jax.tree.flatten(jax.tree.map(abstract, sources))
    arrays = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}
    front = next((array.shape[:stacked] for array in arrays.values()), ())
    arrays = {index: array.update(shape=array.shape[stacked:]) for index, array in arrays.items()}
    through, results = as_body(type_.through), []

    def stack(leaf: Any) -> Any:
        return leaf.update(shape=(*front, *leaf.shape)) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf

    def run(traced: dict[int, Any]) -> None:
        result = through(*tree.unflatten([traced.get(index, leaf) for index, leaf in enumerate(leaves)]))
        results.append(jax.tree.map(lambda leaf: stack(abstract(leaf)), result))

    def trace() -> None:
        with flag_on_if_widened():
            jax.eval_shape(lambda traced: run(traced), arrays)  # a new function, so that JAX runs it

    widening_afresh(trace, [array.dtype for array in arrays.values()])
    return results[-1]


def _field(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, Mapping) else getattr(value, name)


class Mismatch(NamedTuple):
    kind: Literal["shape", "dtype", "type"]
    path: str
    """From the root, as in `[0].mu.weight`."""
    wanted: str
    found: str


def mismatch(wanted: Any, found: Any) -> Mismatch | None:
    """The first difference of structure, class, static field, shape or dtype."""
    return _compare(wanted, found, "", False, {})


def _compare(wanted: Any, found: Any, path: str, is_static: bool, seen: dict[Any, Any]) -> Mismatch | None:
    if wanted is found or (id(wanted), id(found)) in seen:
        return None
    other_type = functools.partial(Mismatch, "type", path)
    if (kinds := {_number_kind(wanted), _number_kind(found)}) != {None} and len(kinds) == 1 and not is_static:
        return None  # `jit` turns a Python number into a weakly typed array
    if not is_static and (_array_in(wanted) is not None or _array_in(found) is not None):
        return _compare_arrays(wanted, found, path)
    if type(wanted) is not type(found) and not (is_static and None not in kinds):
        return other_type(_show(wanted), _show(found))
    ours, theirs = _level(wanted), _level(found)
    if ours is None or theirs is None:
        return None if _is_equal(wanted, found) else other_type(f"{wanted!r:.60}", f"{found!r:.60}")
    if ours.children.keys() != theirs.children.keys():
        return other_type(_show(wanted), _show(found))
    seen[id(wanted), id(found)] = wanted, found
    for step, child in ours.children.items():
        if difference := _compare(child, theirs.children[step], path + step, is_static or step in ours.static, seen):
            return difference
    return None if _is_equal(ours.node, theirs.node) else other_type(_show(wanted), "one with other settings")


def _compare_arrays(wanted: Any, found: Any, path: str) -> Mismatch | None:
    ours, theirs = _array_in(wanted), _array_in(found)
    is_open = isinstance(found, jax.ShapeDtypeStruct)  # it may stand for a tensor
    if ours is None or theirs is None or (_is_tensor(wanted) != _is_tensor(found) and not is_open):
        return Mismatch("type", path, _show(wanted), _show(found))
    if len(ours.shape) != len(theirs.shape) or any(a != b for a, b in zip(ours.shape, theirs.shape, strict=True)):
        return Mismatch("shape", path, describe(ours), describe(theirs))
    return None if ours.dtype == theirs.dtype else Mismatch("dtype", path, describe(ours), describe(theirs))


class _Level(NamedTuple):
    children: dict[str, Any]
    static: frozenset[str] = frozenset()
    """The children that JAX keeps in the structure, so that their values are part of the type."""
    node: Any = None


def _level(value: Any) -> _Level | None:
    """The parts of a container, a record or a plain object."""
    opened = iter([False])
    pairs, tree = jax.tree.flatten_with_path(value, lambda _: next(opened, True))
    is_node = not pairs or bool(pairs[0][0])
    children = {jax.tree_util.keystr(path): child for path, child in pairs} if is_node else {}
    if is_record_class(type(value)):
        fields = {f".{name}": getattr(value, name, None) for name in field_names(type(value))}
        is_by_field = dataclasses.is_dataclass(value) and is_node and children.keys() <= fields.keys()
        return _Level(fields, frozenset(fields.keys() - children.keys() if is_by_field else ()))
    if is_node:
        return _Level(children, node=None if isinstance(value, dict) else tree)
    is_plain = hasattr(value, "__dict__") and not (inspect.isroutine(value) or isinstance(value, type))
    is_plain = is_plain and type(value).__eq__ is object.__eq__ and not is_array(value)  # type: ignore[comparison-overlap]
    return _Level({f".{name}": part for name, part in vars(value).items()}) if is_plain else None


def _is_equal(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except (TypeError, ValueError):  # an array, or a float that a proof leaves unknown
        return False


def _number_kind(value: Any) -> str | None:
    if is_size(value):
        return "i"
    if is_array(value) and getattr(value, "weak_type", False) and not value.shape:
        return str(value.dtype.kind)
    return {float: "f", complex: "c"}.get(type(value))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorBase)


def _array_in(value: Any) -> Any:
    array = value.array if _is_tensor(value) else value
    return array if is_array(array) else None


def _show(value: Any) -> str:
    if _array_in(value) is not None:
        return describe(value) if _is_tensor(value) else f"a raw array {describe(value)}"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Mapping):
        return f"a {type(value).__name__} of {', '.join(map(repr, value)) or 'nothing'}"
    return "an empty tensor" if _is_tensor(value) else describe(value)
