"""Models and other pytrees as data: map over their tensors, split them, edit them and stack them.

Here a tensor is one leaf. JAX's own `jax.tree` goes one level further, to the raw array inside it.
"""

import builtins
import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.frames import boundary
from dsl._core.records import DATA_FIELDS, assemble, field_names, is_named_tuple
from dsl._core.sizes import describe
from dsl._ops.building import tensor
from dsl._ops.keys import is_key
from dsl._ops.layout import joining
from dsl._ops.tensor import Tensor
from dsl._ops.variables import NumpyDType
from dsl._signatures.signature import argument_error
from dsl._wrappers.stacks import field_faults, stack_depth
from dsl._wrappers.transforms.mapping import vmap
from dsl._wrappers.transforms.trees import (
    Parts,
    difference,
    is_array,
    is_tensor,
    require_function,
    show,
    take_apart,
    with_tensors,
)
from dsl._wrappers.walking import Leaf, flatten, structure_difference
from typeclasses import DTypeError, Inexact, ShapeError
from typeclasses._elements import dtype_name, element_of

__all__ = ["cast", "combine", "map", "partition", "replace", "stack", "summary"]

Tree = TypeVar("Tree")


@boundary
def map(f: Callable[..., Any], tree: Tree, /, *others: Any) -> Tree:
    """Call `f` on each tensor, key or other leaf of a tree, with the leaves in the same place in `others`.

    >>> map(lambda a, b: a + b, {"w": dsl.tensor([1, 2])}, {"w": dsl.tensor([10, 20])})["w"].tolist()
    [11, 22]
    """
    require_function("tree.map", "its first argument", f)
    leaves, structure = take_apart(tree)
    columns = [leaves]
    for number, other in enumerate(others, 2):
        leaves, found = take_apart(other)
        if found != structure:
            place = structure_difference(tree, other, "tree", is_tensor)
            summary = f"{place.path} is {place.first} in the first and {place.second} in number {number}"
            raise DTypeError(f"tree.map needs trees of one structure, but {summary}", code="tree-type")
        columns.append(leaves)
    return structure.unflatten([f(*row) for row in zip(*columns, strict=True)])  # type: ignore[no-any-return]


@boundary
def partition(tree: Tree, predicate: Callable[[str, Any], bool] | None = None) -> tuple[Tree, Tree]:
    """Split a tree into `(chosen, rest)`. Each has the tree's structure, with None in place of the other's leaves.

    `predicate` gets the path of each tensor or key, such as `"blocks.0.weight"`, and the tensor. By default it
    chooses what can be trained: the floating and complex tensors that are not buffers.

    >>> chosen, rest = partition({"w": dsl.tensor(0.5), "steps": dsl.tensor(3)})
    >>> chosen["w"].item(), chosen["steps"], rest["w"], rest["steps"].item()
    (0.5, None, None, 3)
    """
    if predicate is not None:
        require_function("tree.partition", "predicate", predicate)
    leaves, structure = flatten(tree)
    choices = [(leaf.value, is_array(leaf.value) and _is_chosen(leaf, predicate)) for leaf in leaves]
    chosen = structure.unflatten([value if is_chosen else None for value, is_chosen in choices])
    return chosen, structure.unflatten([None if is_chosen else value for value, is_chosen in choices])


def _is_chosen(leaf: Leaf, predicate: Callable[[str, Any], Any] | None) -> bool:
    if predicate is None:
        return leaf.is_trained
    answer = predicate(leaf.path, leaf.value)
    if is_array(answer):
        summary = f"tree.partition's predicate must give a Python bool, but gives {show(answer)} for `{leaf.path}`"
        repair = "choose by path, shape or dtype; to choose elements by their values, use `dsl.where`"
        raise DTypeError(summary, repair, code="result-type")
    return bool(answer)


@boundary
def combine(tree: Tree, /, *others: Tree) -> Tree:
    """Join the parts that `partition` made. No two of them may hold a leaf in the same place.

    >>> combine({"w": dsl.tensor(0.5), "steps": None}, {"w": None, "steps": dsl.tensor(3)})["steps"].item()
    3
    """
    leaves, structure = take_apart(tree, _is_slot)
    for other in others:
        theirs, found = take_apart(other, _is_slot)
        if found != structure:
            place = structure_difference(tree, other, "tree", _is_slot)
            summary = f"tree.combine needs parts of one tree, but {place.path} is {place.first} and {place.second}"
            raise DTypeError(summary, code="tree-type")
        for index, leaf in enumerate(theirs):
            if leaves[index] is None:
                leaves[index] = leaf
            elif leaf is not None:
                path = jax.tree_util.keystr(jax.tree.leaves_with_path(tree, _is_slot)[index][0])
                summary = f"tree.combine got two values for tree{path}: {show(leaves[index])} and {show(leaf)}"
                raise DTypeError(summary, "pass the chosen part and the rest of one `partition`", code="tree-type")
    return structure.unflatten(leaves)  # type: ignore[no-any-return]


def _is_slot(value: Any) -> bool:
    return value is None or is_tensor(value)


@boundary
def replace(record: Tree, /, **fields: Any) -> Tree:
    """A copy of a record with new fields, which are checked. A stack of records is checked as a stack.

    >>> layer = dsl.nn.Linear.init(dsl.random.key(0), 2, 3)
    >>> replace(layer, bias=dsl.ones(3)).bias.tolist()
    [1.0, 1.0, 1.0]
    """
    cls = type(record)
    if not (dataclasses.is_dataclass(cls) or is_named_tuple(cls)):
        repair = ["for a dict, write `old | {name: value}`"] if isinstance(record, dict) else []
        raise DTypeError(f"tree.replace needs a record, but got {show(record)}", *repair, code="argument-type")
    old = {name: getattr(record, name) for name in field_names(cls)}
    for name in fields:
        if name not in old:
            raise TypeError(f"{cls.__name__} has no field `{name}`; its fields are {', '.join(old)}")
    depth = stack_depth(record)
    new = assemble(cls, old | fields)
    if depth is None:  # such as half of a partition, which its annotations do not describe
        found = stack_depth(new) is None and difference(record, new, cls.__name__)
        if found:
            summary = f"tree.replace cannot change {found.path} from {found.first} to {found.second}"
            raise found.error("field", summary, "this record does not fit its annotations, so a field keeps its type")
        return new  # type: ignore[no-any-return]
    if faults := field_faults(new, depth):
        raise argument_error(f"a stack of {cls.__name__}" if depth else cls.__name__, faults[0], "field")
    if DATA_FIELDS not in vars(cls):  # another library's constructor need not take the fields
        return new  # type: ignore[no-any-return]
    # The constructor runs `__post_init__`, which is written for one record.
    build: Callable[..., Tree] = _construct
    for _ in range(depth):
        build = vmap(build)
    return build(new)


def _construct(record: Any) -> Any:
    return dataclasses.replace(record)


@boundary
def stack(records: Iterable[Tree], /) -> Tree:
    """One tree from several of one type, whose tensors gain a leading axis for `vmap` or `scan` to go along.

    >>> stack([{"w": dsl.tensor([1, 2])}, {"w": dsl.tensor([3, 4])}])["w"].tolist()
    [[1, 2], [3, 4]]
    """
    if not isinstance(records, Iterable) or isinstance(records, dict) or is_array(records):
        summary = f"tree.stack needs a list of records, but got {show(records)}"
        raise DTypeError(summary, "pass a list, as in `dsl.tree.stack([a, b])`", code="argument-type")
    items = [Parts(with_tensors(record)) for record in records]
    if not items:
        raise ShapeError("tree.stack needs at least one record", code="empty")
    for index, item in enumerate(items[1:], 1):
        if found := difference(items[0].value, item.value, f"records[{index}]"):
            summary = f"tree.stack needs one type, but {found.path} is {found.second}, and {found.first} in records[0]"
            raise found.error("tree", summary, "records that differ can stay in a list, for a `for` loop")
    columns = zip(*(item.arrays for item in items), strict=True)
    return items[0].rebuild([_stack_arrays(column) for column in columns])  # type: ignore[no-any-return]


def _stack_arrays(arrays: tuple[Any, ...]) -> Any:
    return jnp.stack(arrays) if is_key(arrays[0]) else joining.stack([Tensor(array) for array in arrays]).array


@boundary
def cast(tree: Tree, dtype: type[Inexact] | NumpyDType) -> Tree:
    """Convert the floating tensors of a tree to a floating dtype, or the complex ones to a complex dtype.

    A field whose annotation rules that dtype out, as `Float[Tensor[f32], "c"]` does, stays as it is.

    >>> tree = cast({"w": dsl.tensor(0.5), "steps": dsl.tensor(3)}, dsl.bf16)
    >>> tree["w"].dtype.name, tree["steps"].dtype.name
    ('bfloat16', 'int32')
    """
    target = element_of(dtype).dtype
    kind = next((kind for kind in (jnp.floating, jnp.complexfloating) if jnp.issubdtype(target, kind)), None)
    if kind is None:
        repair = "to convert every tensor, write `dsl.tree.map(lambda x: x.astype(...), tree)`"
        raise DTypeError(f"tree.cast needs a floating dtype, but got {dtype_name(target)}", repair, code="dtype-set")

    def convert(leaf: Leaf) -> Any:
        value = leaf.value
        if not (leaf.is_data and jnp.issubdtype(value.dtype, kind) and leaf.admits(target)):
            return value
        if is_tensor(value) or isinstance(value, np.ndarray):
            return value.astype(target)
        return tensor(value).astype(dtype).array

    leaves, structure = flatten(tree)
    return structure.unflatten([convert(leaf) for leaf in leaves])  # type: ignore[no-any-return]


@boundary
def summary(tree: Any) -> str:
    """A table of the paths, types and numbers of elements of a tree's tensors, with totals. It reads no values.

    >>> print(summary(dsl.nn.Linear.init(dsl.random.key(0), 100, 30)))
    weight     f32[100 30]  3,000
    bias       f32[30]         30
    total                   3,030
    trainable               3,030
    """
    leaves = [leaf for leaf in flatten(tree)[0] if leaf.is_data]
    counts = [math.prod(leaf.value.shape) for leaf in leaves]
    rows = [
        (leaf.path, describe(leaf.value), _count(count), "buffer" * leaf.is_buffer)
        for leaf, count in zip(leaves, counts, strict=True)
    ]
    trained = sum(count for leaf, count in zip(leaves, counts, strict=True) if leaf.is_trained)
    rows += [("total", "", _count(sum(counts)), ""), ("trainable", "", _count(trained), "")]
    paths, types, numbers, _ = (max(builtins.map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(f"{a:<{paths}}  {b:<{types}}  {c:>{numbers}}  {d}".rstrip() for a, b, c, d in rows)


def _count(count: int) -> str:
    return f"{count:,}" if type(count) is int else str(count)
