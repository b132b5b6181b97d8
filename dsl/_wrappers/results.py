"""Results leave a compiled function as bare arrays, and a function written for their structure wraps them.

JAX would call the class of each tensor and record with keywords, which takes nearly three times as long.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import numpy as np

from dsl._core.alarms import settle
from dsl._core.records import DATA_FIELDS, HOLDS_LAYERS, field_names
from dsl._core.sizes import is_size
from dsl._core.tensor import set_array
from dsl._ops import Tensor
from typeclasses import DTypeError


@jax.tree_util.register_static
class _Rebuilder:
    def __init__(self, run: Callable[[Sequence[Any]], Any]) -> None:
        self.run = run


class _Writer:
    def __init__(self, kept: Container[int]) -> None:
        self._kept = kept
        self.leaves: list[Any] = []
        self._lines: list[str] = []
        # The source holds only numbered names, so nothing of the user's is read as code.
        self._names: dict[str, Any] = {"new": object.__new__, "set_array": set_array}

    def compile(self, result: Any) -> Any:
        last = f"return {self._write(result)}"
        exec("\n ".join(("def rebuild(arrays):", *self._lines, last)), self._names)
        return self._names.pop("rebuild")

    def _write(self, node: Any) -> str:
        """Add the lines that make a node, and give its expression."""
        if _is_tensor(node):
            variable = self._new(Tensor)
            self._lines.append(f"set_array({variable}, {self._leaf(node.array)})")
            return variable
        if _is_record(node):
            values = {name: getattr(node, name) for name in field_names(type(node))}
            data = getattr(node, DATA_FIELDS)
            fields = {self._name(n): self._write(v) if n in data else self._name(v) for n, v in values.items()}
            variable = self._new(type(node))
            self._lines += [f"fields = {variable}.__dict__", *(f"fields[{n}] = {v}" for n, v in fields.items())]
            return variable
        children, tree = jax.tree.flatten(node, lambda child: _is_tensor(child) or _is_record(child))
        if jax.tree_util.treedef_is_leaf(tree) and children:
            return self._leaf(node)
        return f"{self._name(tree)}.unflatten([{', '.join(map(self._write, children))}])"

    def _new(self, cls: type) -> str:
        variable = f"v{len(self._lines)}"
        self._lines.append(f"{variable} = new({self._name(cls)})")
        return variable

    def _leaf(self, leaf: Any) -> str:
        if isinstance(leaf, str) or id(leaf) in self._kept:  # the same at every call of one trace
            return self._name(leaf)
        self.leaves.append(leaf)
        return f"arrays[{len(self.leaves) - 1}]"

    def _name(self, constant: Any) -> str:
        name = f"c{id(constant)}"
        self._names[name] = constant
        return name


def require_returnable(name: str, result: Any, kept: Container[int]) -> None:
    """`kept` has the ids of the static leaves of the models among the arguments, which may come back in a new one."""
    for leaf in (leaf for leaf in jax.tree.leaves(result) if id(leaf) not in kept):
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex | str) and not is_size(
            leaf
        ):
            raise DTypeError(
                f"{name} returns a {type(leaf).__name__}, which cannot leave a compiled function",
                "return tensors, numbers and strings, in records and containers; or use `dsl.typed`",
                code="result-type",
            )


def pack(result: Any, kept: Container[int]) -> Any:
    """A lone tensor as its array. Anything else as a pair: its arrays, and what rebuilds it from them."""
    if _is_tensor(result):
        return result.array
    writer = _Writer(kept)
    return writer.leaves, _Rebuilder(writer.compile(result))


def settling(packed: Any, checked: list[Any]) -> Any:
    """A packed result that first raises if a check failed while it was computed."""
    arrays, rebuild = (packed[0], packed[1].run) if type(packed) is tuple else (packed, Tensor)

    def run(both: Any) -> Any:
        settle(both)
        return rebuild(both[0])

    return (arrays, checked), _Rebuilder(run)


def _is_tensor(node: Any) -> bool:
    return type(node) is Tensor and isinstance(node.array, jax.Array)


def _is_record(node: Any) -> bool:
    return DATA_FIELDS in vars(type(node)) and HOLDS_LAYERS not in vars(type(node))
