"""The elements of small arrays that the sizes alone decide."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dsl._checker.analyses.interpreter import table
from dsl._checker.ir.graph import Branch, Graph, Loop, Node
from dsl._checker.ir.primitives import COPIES, FORMS, VIEWS
from dsl._sizes.expressions import Expr, evaluate

Array = np.ndarray[Any, Any]

_MAX_ELEMENTS = 1 << 16
_MAX_DEPTH = 40


class Unknown(Exception):
    pass


class Run:
    """A run of a graph without its data: at some sizes, and at the first (0), last (-1) or any turn of its loops."""

    def __init__(self, sizes: dict[str, int], turn: int | None) -> None:
        self.sizes, self.turn = sizes, turn
        self._elements: dict[Node, Array | None] = {}
        self._depth = 0

    def size(self, size: Expr) -> int:
        return int(evaluate(size, self.sizes))

    def shape(self, node: Node) -> list[int]:
        return [self.size(size) for size in node.shape]

    def elements(self, node: Node) -> Array | None:
        if node.is_data or node.name not in RULES or node.kind in ("", "c") or self._depth > _MAX_DEPTH:
            return None
        if node not in self._elements and math.prod(self.shape(node)) <= _MAX_ELEMENTS:
            self._depth += 1
            with contextlib.suppress(Unknown), np.errstate(all="ignore"):
                self._elements[node] = None
                self._elements[node] = np.asarray(RULES[node.name](self, node)).astype(node.dtype)
            self._depth -= 1
        return self._elements.get(node)

    def __getitem__(self, node: Node) -> Array:
        if (elements := self.elements(node)) is None:
            raise Unknown
        return elements

    def scalar(self, node: Node) -> float | None:
        """The one real number that fills an array, if there is one."""
        base = node.before(VIEWS)
        elements = self.elements(base) if set(base.shape) <= {1} else None
        return None if elements is None else elements.item()

    def turns(self, loop: Loop) -> int:
        match loop:
            case Loop(length=length) if length is not None:
                return self.size(length)
            case Loop(condition=Node(name="lt", inputs=[counter, end])) if loop not in end.scopes and not end.shape:
                if counter.scopes[-1:] == (loop,) and self.stride(counter) == 1:  # `fori_loop` up to a symbolic size
                    return int(self[end]) - int(self[counter.inputs[0]])
        raise Unknown

    def stride(self, carry: Node) -> Array:
        match carry:
            case Node(name="carry", inputs=[_, Node(name="add", inputs=[same, Node(name="literal") as step])]):
                if same is carry and carry.kind == "i" and not carry.shape:
                    return self[step]
        raise Unknown

    def position(self, node: Node) -> int:
        """How many turns the loop of a `carry` has made, or which row a `scan_in` reads."""
        loop = node.scopes[-1]
        if self.turn is None or isinstance(loop, Branch) or self.turns(loop) < 1:
            raise Unknown
        return (~self.turn if loop.is_reversed and node.name == "scan_in" else self.turn) % self.turns(loop)


def run_at(graph: Graph, sizes: Mapping[str, int] | None = None, turn: int | None = None) -> Run:
    """By default, at the sizes of the graph's sample."""
    key = (Run, sizes and tuple(sizes.items()), turn)
    run: Run = graph.facts.get(key) or graph.facts.setdefault(key, Run(dict(sizes or graph.sizing.sample), turn))
    return run


def scalar(node: Node) -> float | None:
    return None if node.is_data else run_at(node.graph).scalar(node)


def size_in(node: Node) -> Expr | None:
    """The size that fills an array of integers."""
    if (base := node.before(FORMS)).name == "dim_as_value":
        return base.params["dim"]  # type: ignore[no-any-return]
    return node.graph.sizing.size(number) if isinstance(number := scalar(node), int) else None


def _literal(_: Run, node: Node) -> Array:
    with contextlib.suppress(TypeError, RuntimeError):  # a captured array may be traced, or deleted
        return np.asarray(node.literal)
    raise Unknown


def _spread(x: Array, axes: tuple[int, ...], shape: list[int]) -> Array:
    return np.broadcast_to(np.expand_dims(x, [axis for axis in range(len(shape)) if axis not in axes]), shape)


def _iota(run: Run, node: Node) -> Array:
    axis = node.params["dimension"]
    return _spread(np.arange(run.size(node.shape[axis])), (axis,), run.shape(node))


def _reshape(run: Run, node: Node) -> Array:
    operand, order = run[node.inputs[0]], node.name == "reshape" and node.params["dimensions"]
    return (operand.transpose(order) if order else operand).reshape(run.shape(node))


def _slice(run: Run, node: Node) -> Array:
    bounds = (node.params[name] or [1] * len(node.shape) for name in ("start_indices", "limit_indices", "strides"))
    return run[node.inputs[0]][tuple(slice(*map(run.size, axis)) for axis in zip(*bounds, strict=True))]


def _of_operands(function: Callable[..., Any]) -> Callable[[Run, Node], Any]:
    return lambda run, node: function(*(run[x] for x in node.inputs))


_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "rem": np.fmod, "neg": np.negative, "abs": np.abs}
_UFUNCS |= {"sign": np.sign, "floor": np.floor, "ceil": np.ceil, "max": np.maximum, "min": np.minimum, "eq": np.equal}
_UFUNCS |= {"ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert}
RULES: dict[str, Callable[[Run, Node], Any]] = table(
    {
        **{name: _of_operands(ufunc) for name, ufunc in _UFUNCS.items()},
        COPIES: _of_operands(lambda x, *_: x),
        "div": _of_operands(lambda a, b: (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b),
        "clamp": _of_operands(lambda low, x, high: np.minimum(np.maximum(x, low), high)),
        "select_n": _of_operands(lambda which, *cases: np.choose(which.astype(int), cases, mode="clip")),
        "literal": _literal,
        "dim_as_value": lambda run, node: run.size(node.params["dim"]),
        "iota": _iota,
        "broadcast_in_dim": lambda run, x: _spread(run[x.inputs[0]], x.params["broadcast_dimensions"], run.shape(x)),
        "reshape squeeze": _reshape,
        "transpose": lambda run, node: run[node.inputs[0]].transpose(node.params["permutation"]),
        "rev": lambda run, node: np.flip(run[node.inputs[0]], node.params["dimensions"]),
        "concatenate": lambda run, node: np.concatenate([run[x] for x in node.inputs], node.params["dimension"]),
        "stack": lambda run, node: np.stack([run[x] for x in node.inputs], node.params["axis"]),
        "slice": _slice,
        "carry": lambda run, node: run.stride(node) * run.position(node) + run[node.inputs[0]],
        "scan_in": lambda run, node: run[node.inputs[0]][run.position(node)],
    }
)
