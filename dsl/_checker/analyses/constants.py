"""The elements of small values that the sizes alone decide."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dsl._checker.analyses.axes import COPIES, MAX_CHAIN, VIEWS
from dsl._checker.ir.program import Program, Step, Value
from dsl._checker.ir.walk import as_numpy

Array = np.ndarray[Any, Any]

_MAX_ELEMENTS = 1 << 15
_MAX_DEPTH = 40


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases),
    **dict.fromkeys(COPIES, lambda x: x),
}


def _spread(x: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    sizes = dict(zip(axes, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _evaluate(step: Step, operands: list[Array]) -> Any:
    name, params, shape = step.name, step.params, step.output.shape
    if name in _PLAIN:
        return _PLAIN[name](*operands)
    if name == "iota":
        return _spread(np.arange(shape[params["dimension"]]), (params["dimension"],), shape)
    if name == "broadcast_in_dim":
        return _spread(operands[0], params["broadcast_dimensions"], shape)
    if name in ("reshape", "squeeze"):
        return (operands[0].transpose(params.get("dimensions")) if name == "reshape" else operands[0]).reshape(shape)
    if name == "transpose":
        return operands[0].transpose(params["permutation"])
    if name == "rev":
        return np.flip(operands[0], params["dimensions"])
    if name == "concatenate":
        return np.concatenate(operands, params["dimension"])
    if name == "stack":
        return np.stack(operands, params["axis"])
    if name == "slice":
        strides = params["strides"] or (1,) * len(shape)
        return operands[0][tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]
    return None


def fold(program: Program, value: Value, depth: int = 0) -> Array | None:
    """The elements of a value, if they are few and do not depend on the arguments."""
    if value.is_data or value.is_random or depth > _MAX_DEPTH or math.prod(value.shape) > _MAX_ELEMENTS:
        return None
    if value not in program.folded:
        program.folded[value] = as_numpy(value) if value.source is None else _fold_step(program, value.source, depth)
    return program.folded[value]  # type: ignore[no-any-return]


def _fold_step(program: Program, step: Step, depth: int) -> Array | None:
    operands = []
    for value in step.inputs:
        operand = fold(program, value, depth + 1)
        if operand is None:
            return None
        operands.append(operand)
    with np.errstate(all="ignore"):
        result = _evaluate(step, operands)
        if result is None or np.iscomplexobj(result):
            return None
        return np.asarray(result).astype(step.output.dtype)


def fold_in_loop(program: Program, value: Value) -> Array | None:
    """What a scalar is at each turn of a loop, if the loop's counter and the sizes decide it."""
    known: dict[Value, Array | None] = {}
    loops: set[object] = set()

    def at_each_turn(value: Value) -> Array | None:
        step = value.source
        if step is None or value.is_data or math.prod(value.shape) != 1 or len(known) > _MAX_DEPTH:
            return fold(program, value) if math.prod(value.shape) == 1 else None
        if value not in known:
            known[value] = None
            known[value] = evaluate(step, value)
        return known[value]

    def evaluate(step: Step, value: Value) -> Array | None:
        if step.name == "scan_in" or "stride" in step.params:
            loops.add(step.frames)
            start = fold(program, step.inputs[step.outputs.index(value)])
            if start is None or step.name == "scan_in":
                return None if start is None else start.ravel()
            turns = step.params["length"]
            return start + step.params["stride"] * np.arange(turns) if turns <= _MAX_ELEMENTS else None
        operands = [at_each_turn(x) for x in step.inputs]
        if len(loops) > 1 or any(x is None for x in operands) or not (step.name in _PLAIN or step.name in VIEWS):
            return None
        with np.errstate(all="ignore"):
            return np.asarray(_PLAIN.get(step.name, np.ravel)(*operands)).astype(value.dtype)

    return at_each_turn(value)


def unviewed(value: Value) -> Value:
    """A value as it was before any broadcast, reshape or transpose."""
    for _ in range(MAX_CHAIN):
        if value.source is None or value.source.name not in VIEWS:
            break
        value = value.source.inputs[0]
    return value


def scalar(program: Program, value: Value) -> float | None:
    """The one real number that fills a value, if there is one."""
    if value.is_data:
        return None
    value = unviewed(value)
    elements = fold(program, value) if value.kind != "c" and math.prod(value.shape) == 1 else None
    return None if elements is None else elements.item()
