"""What a wrapper remembers of the calls that it has seen: their types, and never their data."""

import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

V = TypeVar("V")

CALLS_KEPT = 256

_flatten = jax.tree_util.default_registry.flatten
_BY_VALUE = frozenset({int, bool, str})
_VIEWS = frozenset(map(type, ({}.keys(), {}.values(), {}.items())))
_BY_CLASS = frozenset({float, complex})


def remember(calls: dict[Any, V], key: Any, value: V) -> V:
    """Store a value in a bounded dict. Each step is atomic, so threads need no lock and a look-up is a bare `get`."""
    if len(calls) >= CALLS_KEPT:
        calls.clear()
    calls[key] = value
    return value


def is_iterator(node: Any) -> bool:
    """JAX warns of one in a tree, unless it is told that it is a leaf."""
    return hasattr(node, "__next__") or type(node) in _VIEWS


def types_of(value: Any, is_leaf: Callable[[Any], bool] | None = is_iterator) -> tuple[Any, ...] | None:
    """All that a check can see of a value, as a key, or None if there is an object in it that a key cannot capture.

    It is quicker without `is_leaf`, which only a value that may hold an iterator needs.
    """
    try:
        leaves, tree = _flatten(value, is_leaf)
    except (TypeError, ValueError):  # a dict whose keys have no order
        return None
    key: list[Any] = [tree]
    for leaf in leaves:
        cls = type(leaf)
        if cls in _BY_VALUE:
            key += cls, leaf
        elif cls in _BY_CLASS:
            key.append(cls)
        elif cls is types.FunctionType:
            key.append(weakref.ref(leaf))  # two closures of one `def` are two families
        elif hasattr(cls, "aval") and isinstance(leaf, jax.Array):
            aval = leaf.aval
            key += aval.shape, aval.dtype
        elif isinstance(leaf, type | np.dtype):
            key += cls, leaf
        else:
            return None
    return tuple(key)


def is_safe_to_keep(key: tuple[Any, ...] | None) -> bool:
    """Whether a key's static fields are plain. A closure could keep a tensor alive, and an array has no `==`."""
    pending = [key[0]] if key is not None else []
    for tree in pending:
        pending += tree.children()
        if (node := tree.node_data()) is not None and not all(map(_is_plain, jax.tree.leaves(node[1]))):
            return False
    return key is not None


def _is_plain(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return "<" not in value.__qualname__
    return isinstance(value, int | float | str | type | np.dtype)
