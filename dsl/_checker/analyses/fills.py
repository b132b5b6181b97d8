"""Where an array surely holds a known constant, as masked scores hold `-inf` and their softmax holds 0.

`0 * x` counts as 0, and `-inf + x` as `-inf`. If `x` is not finite they are NaN, so a constant that data took part in
is never compared.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import z3

from dsl._checker.analyses.elements import Element
from dsl._checker.analyses.interpreter import Analysis
from dsl._checker.analyses.reads import COPYING, Read, absorbing, reads
from dsl._checker.analyses.terms import Term
from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import FORMS

Recipes: TypeAlias = dict[float, list[dict[int, float]]]
"""For each constant that a node may hold, the values of operands, by their places, that give it."""

_MOST_CONSTANTS = 6
_MOST_BANDS = 4
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "exp": np.exp, "exp2": np.exp2, "log": np.log},
    **{"not": np.logical_not, "and": np.logical_and, "or": np.logical_or},
    **dict.fromkeys(("convert_element_type", "stop_gradient", "copy", "name", "sharding_constraint"), np.asarray),
    "reduce_precision": np.asarray,
}
_ROUNDED = ("exp", "exp2", "log", "div", "reduce_precision")
"""XLA may differ from NumPy in the last bits, but not on 0 and the infinities."""
_COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
_COMPARISONS |= {"ge": np.greater_equal}


def is_filled(e: Element, value: float, ask: Callable[[Element, Read, float], Term]) -> Term:
    """A condition under which an element is this value. `ask` gives the same for an element that it reads."""
    node, options = e.node, []
    if node.kind in ("b", "i", "u") and math.isfinite(value):
        options.append(e.values.at(node, e.position, e.turns) == (bool(value) if node.kind == "b" else int(value)))
    ways = (recipes(node) or {}).get(value, [])
    if ways and node.name == "literal":
        options.append(_in_bands(e, value))
    elif ways:
        operands = reads(e)
        for way in ways if node.name not in COPYING else [{i: value} for i, x in enumerate(operands) if x.is_copied]:
            conditions = [when for i in way if (when := operands[i].when) is not None]
            options.append(e.values.all([*conditions, *(ask(e, operands[i], held) for i, held in way.items())]))
    return e.values.any(options)


def constants(node: Node) -> list[float]:
    """The values that `is_filled` may know of."""
    return [0, 1] if node.kind in ("b", "i", "u") else list(recipes(node) or ())


def _bands(node: Node) -> list[tuple[int, float]]:
    """For a constant such as `np.tril(np.ones(...))`: each run of equal diagonals, by its last, with its value."""
    with contextlib.suppress(TypeError, RuntimeError, ValueError):  # a captured array may be traced, deleted or empty
        array = np.asarray(node.literal).astype(node.dtype) if node.kind in ("b", "i", "u", "f") else None
        if array is not None and array.min() == array.max():
            return [(0, array.flat[0].item())]
        if array is not None and array.ndim >= 2 and math.prod(array.shape[:-2]) == 1:
            matrix = array.reshape(array.shape[-2:])
            if (matrix[1:, 1:] == matrix[:-1, :-1]).all():
                diagonals = [*matrix[:0:-1, 0].tolist(), *matrix[0].tolist()]
                runs = itertools.groupby(enumerate(diagonals, 1 - len(matrix)), lambda item: item[1])
                return bands if len(bands := [[*run][-1] for _, run in runs]) <= _MOST_BANDS else []
    return []


def _in_bands(e: Element, value: float) -> Term:
    bands, inside = _bands(e.node), z3.BoolVal(True, e.values.context)
    if len(bands) == 1:
        return inside
    diagonal, options = e.position[-1] - e.position[-2], []
    for last, held in bands:
        options += [z3.And(inside, diagonal <= last)] if held == value else []
        inside = diagonal > last
    return e.values.any(options)


def _literal(node: Node) -> Recipes:
    bands = _bands(node)
    return {value: [{}] for _, value in bands if value == value and (node.kind == "f" or len(bands) > 1)}


def _computed(node: Node) -> Recipes:
    """Integers and booleans have an analysis of their own, so here they only pass on what it cannot know."""
    is_of_floats = node.kind == "f" or any(x.kind == "f" for x in node.inputs)
    if node.kind not in ("b", "f") or not (is_of_floats or any(map(recipes, node.inputs))):
        return {}
    if node.kind == "b" and is_of_floats and any(x.is_data for x in node.inputs):
        return {}
    found: Recipes = {}
    for value, way in _ways(node):
        if value == value and (value in found or len(found) < _MOST_CONSTANTS):
            found.setdefault(value, []).append(way)
    return found


def _ways(node: Node) -> Iterator[tuple[float, dict[int, float]]]:
    for place, value in enumerate(absorbing(node)):
        if value is not None and value in constants(node.inputs[place]):
            yield (-value if (node.name, place) == ("sub", 1) else value), {place: value}
    for place in (0, 1) if node.name == "mul" else (0,) if node.name == "div" else ():
        if -math.inf in constants(node.inputs[place]) and _is_of_a_size(node.inputs[1 - place]):
            yield -math.inf, {place: -math.inf}
    function = (_FUNCTIONS | _COMPARISONS)[node.name]
    for values in itertools.product(*map(constants, node.inputs)):
        with np.errstate(all="ignore"):
            operands = [np.asarray(value).astype(x.dtype) for value, x in zip(values, node.inputs, strict=True)]
            result = np.asarray(function(*operands)).astype(node.dtype).item()
        if node.name not in _ROUNDED or (result in (0, math.inf, -math.inf) and values[0] in (0, 1, -math.inf)):
            yield result, dict(enumerate(values))


def _is_of_a_size(node: Node) -> bool:
    """Whether it is a scale such as `sqrt(d)`, which is never negative."""
    size = node.before(FORMS | {"sqrt", "rsqrt"})
    return size.name == "dim_as_value" and isinstance(size.params["dim"], str)


def _selected(node: Node) -> Recipes:
    found: Recipes = {}
    for case, operand in enumerate(node.inputs[1:] if node.inputs[0].kind == "b" else ()):
        for value in recipes(operand) or ():
            found.setdefault(value, []).append({0: case, case + 1: value})
    return found


def _copied(node: Node) -> Recipes:
    return {value: [{}] for x in node.inputs if x.dtype == node.dtype for value in recipes(x) or ()}


recipes: Analysis[Recipes] = Analysis(
    {"literal": _literal, frozenset(_FUNCTIONS | _COMPARISONS): _computed, "select_n": _selected, COPYING: _copied}
)
