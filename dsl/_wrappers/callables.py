"""Values that may be functions, which are static, or records, which are data. JAX must be told which each is."""

import collections.abc
import dataclasses
import inspect
import itertools
import typing
from collections.abc import Collection, Sequence
from typing import Any

import jax

from dsl._checker.plan.fitting import bare
from dsl._checker.plan.frameworks.loaded import derives_from
from dsl._signatures.likeness import is_array
from dsl._signatures.protocols import is_layer_type
from dsl._signatures.types import FunctionType, OtherType, Type, VariableType, parts


def takes_layers(type_: Type) -> bool:
    """Whether a field's type admits both functions and records."""
    return any(is_layer_type(part) or isinstance(part, VariableType) for part in parts(type_))


def takes_callables(type_: Type) -> bool:
    """Whether a parameter's type does. There a `Callable` needs no shapes."""
    return any(map(_is_callable, parts(type_)))


def _is_callable(type_: Type) -> bool:
    if isinstance(type_, OtherType):
        return (typing.get_origin(type_.annotation) or type_.annotation) is collections.abc.Callable
    return is_layer_type(type_) or isinstance(type_, FunctionType)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Function:
    value: Any = dataclasses.field(metadata={"static": True})


def is_function(value: Any) -> bool:
    return callable(value) and jax.tree_util.all_leaves([value])


def has_settings(value: Any) -> bool:
    """Whether a model has a leaf that cannot be traced: an activation, or an Equinox layer's `inference` flag."""
    nodes = jax.tree.leaves(value, lambda node: derives_from(type(node), "equinox.Module"))
    of_modules = (leaf for node in nodes for leaf in jax.tree.leaves(node) if leaf is not node)
    return any(map(is_function, jax.tree.leaves(nodes))) or any(type(leaf) in (bool, str) for leaf in of_modules)


def _hide(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_hide, value))
    if type(value) is dict:
        return {key: _hide(item) for key, item in value.items()}
    return _Function(bare(value)) if is_function(value) else value


def _show(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_show, value))
    if type(value) is dict:
        return {key: _show(item) for key, item in value.items()}
    return value.value if type(value) is _Function else value


def register_with_layers(cls: Any, data: list[str], static: list[str], layers: list[str]) -> None:
    """Make a record a pytree in which a function in one of the `layers` fields is no leaf."""
    keys = [jax.tree_util.GetAttrKey(name) for name in data]

    def flatten(record: Any) -> tuple[list[Any], tuple[Any, ...]]:
        fields = vars(record)
        return [_hide(fields[n]) if n in layers else fields[n] for n in data], tuple(fields[n] for n in static)

    def flatten_with_keys(record: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        children, settings = flatten(record)
        return list(zip(keys, children, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], children: Any) -> Any:
        record = object.__new__(cls)
        vars(record).update({n: _show(c) if n in layers else c for n, c in zip(data, children, strict=True)})
        vars(record).update(zip(static, settings, strict=True))
        return record

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


@jax.tree_util.register_pytree_node_class
class Boxed:
    """An argument of a compiled function whose arrays are traced, and whose other leaves are static."""

    def __init__(self, arrays: Any, rest: tuple[Any, ...]) -> None:
        self._arrays, self._rest = arrays, rest

    @staticmethod
    def of(value: Any) -> "Boxed":
        leaves, tree = jax.tree.flatten(jax.tree.map(_with_receiver, value))
        static = tuple(None if is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        hash(static)
        return Boxed([leaf for leaf in leaves if is_array(leaf)], (tree, static))

    def open(self) -> Any:
        (tree, static), arrays = self._rest, iter(self._arrays)
        return tree.unflatten([next(arrays) if leaf is None else leaf[1] for leaf in static])

    def tree_flatten(self) -> tuple[Any, tuple[Any, ...]]:
        return self._arrays, self._rest

    @classmethod
    def tree_unflatten(cls, rest: tuple[Any, ...], arrays: Any) -> "Boxed":
        return cls(arrays, rest)


def box(names: Collection[str], positional: Sequence[str], args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """A call with the arguments of these parameters boxed."""
    pairs = itertools.zip_longest(args, positional[: len(args)])
    named = {name: Boxed.of(value) if name in names else value for name, value in kwargs.items()}
    return [Boxed.of(value) if name in names else value for value, name in pairs], named


def _with_receiver(leaf: Any) -> Any:
    """A record's method, as a pytree that holds the record."""
    leaf = bare(leaf)
    is_of_record = inspect.ismethod(leaf) and not jax.tree_util.all_leaves([leaf.__self__])
    return jax.tree_util.Partial(leaf.__func__, leaf.__self__) if is_of_record else leaf
