"""Rules for the primitives that compute integers and booleans."""

import contextlib
import math
import operator
from collections.abc import Callable

import numpy as np
import z3

from dsl._checker.analyses.elements import Element, Rule
from dsl._checker.analyses.interpreter import Names
from dsl._checker.analyses.moves import first_that_holds
from dsl._checker.analyses.ranges import limits_of
from dsl._checker.analyses.terms import Term, larger, smaller
from dsl._checker.ir.primitives import GUARD
from dsl._compat.jaxprs import searched_axis
from dsl._core.guards import Role

_LISTED = 16
"""The elements of a larger constant are known only by their least and their greatest."""


def as_number(term: Term) -> Term:
    return z3.If(term, 1, 0) if z3.is_bool(term) else term


def _of_numbers(function: Callable[..., Term], may_overflow: bool = False) -> Rule:
    def rule(e: Element) -> Term | None:
        if any(x.kind not in ("b", "i", "u") for x in e.node.inputs):
            return None
        result = function(*(as_number(e.of(x)) for x in e.node.inputs))
        if e.node.kind == "b":
            return result if z3.is_bool(result) else result != 0
        return e.wrapped(result) if may_overflow else result

    return rule


def _literal(e: Element) -> Term | None:
    with contextlib.suppress(TypeError, RuntimeError, ValueError):  # a captured array may be traced, deleted or empty
        array = np.asarray(e.node.literal).astype(e.node.dtype)
        low, high = int(array.min()), int(array.max())
        if low == high:
            value = e.values.number(low)
        elif array.size <= _LISTED:
            places = ((e.values.all(map(operator.eq, e.position, at)), x) for at, x in np.ndenumerate(array))
            value = first_that_holds([(is_here, e.values.number(int(x))) for is_here, x in places])
        else:
            value = e.unknown("constant")
            e.values.facts.append(z3.And(value >= low, value <= high))
        return value != 0 if e.node.kind == "b" else value
    return None


def _convert(e: Element) -> Term | None:
    (source,) = e.node.inputs
    if source.kind not in ("b", "i", "u"):
        return None
    have, want = limits_of(source), limits_of(e.node)
    return _of_numbers(lambda x: x, have.low < want.low or have.high > want.high)(e)


def _divide(e: Element) -> Term:
    """XLA rounds towards zero."""
    a, b = e.of(0), e.of(1)
    if e.node.name == "rem":
        exact = z3.If(a >= 0, a % abs(b), -(-a % abs(b)))
        e.values.facts.append(z3.Implies(abs(a) < abs(b), exact == a))  # the solver is slow to see this
    else:
        exact = e.wrapped(z3.If(a >= 0, a / b, -(-a / b)))
    return z3.If(b == 0, e.anything(), exact)


def _bitwise(e: Element) -> Term:
    operands = [e.of(x) for x in e.node.inputs]
    if e.node.kind == "b":
        return {"and": z3.And, "or": z3.Or, "xor": z3.Xor, "not": z3.Not}[e.node.name](*operands)
    if e.node.name == "not":
        return (-1 if e.node.kind == "i" else limits_of(e.node).high) - operands[0]
    (a, b), result = operands, e.anything()
    if e.node.name == "and":
        e.know(e.values.all(z3.Implies(x >= 0, z3.And(result >= 0, result <= x)) for x in operands))
    else:
        e.know(z3.Implies(z3.And(a >= 0, b >= 0), z3.And(result >= 0, result <= a + b)))
    return result


def _shift(e: Element) -> Term | None:
    a, count = e.of(0), z3.simplify(e.of(1))
    if not (z3.is_int_value(count) and 0 <= count.as_long() < limits_of(e.node).high.bit_length()):
        return None
    scale = 2 ** count.as_long()
    if e.node.name == "shift_left":
        return e.wrapped(a * scale)
    if e.node.name == "shift_right_logical":
        return z3.If(a >= 0, a / scale, e.anything())
    return a / scale if e.node.kind == "i" else None


def _select(e: Element) -> Term:
    which, *cases = (e.of(x) for x in e.node.inputs)
    if z3.is_bool(which):
        return z3.If(which, cases[-1], cases[0])
    return first_that_holds([*((which == i, case) for i, case in enumerate(cases)), (True, e.anything())])


def _guard(e: Element) -> Term:
    """A run goes no further than a guard that fails."""
    value, params = e.of(0), e.node.params
    if params["demand"].role in (Role.MEANT, Role.DIVISOR) or len(e.node.inputs) > 1:
        return value
    is_admitted = e.values.keeps_to(value, params["low"], params["end"], params["demand"].also)
    if params["demand"].role is Role.PREMISE:
        e.know(is_admitted)
        return value
    return z3.If(is_admitted, value, e.values.size(params["low"]))


def _argmax(e: Element) -> Term:
    index = e.unknown("index")
    e.know(e.values.inside([index], [e.node.inputs[0].shape[e.node.params["axes"][0]]]))
    return e.wrapped(index)


def _insertion_point(e: Element) -> Term | None:
    if (axis := searched_axis(e.node.equations[0])) is None:
        return None
    index = e.unknown("index")
    e.know(z3.And(index >= 0, index <= e.values.axis(e.node.inputs[0].shape[axis])))
    return e.wrapped(index)


def _total(e: Element, axes: list[int], rest: list[Term], count: Term) -> Term:
    """A sum of `count` elements of a line, which is bounded by the line's least and greatest."""
    operand, total = e.node.inputs[0], e.unknown("total")
    least, most = (e.of(operand, e.somewhere(operand, axes, rest, label)) for label in ("least", "most"))
    bounds = [z3.Implies(least >= -step, total >= -step * count) for step in (0, 1)]
    bounds += [z3.Implies(most <= step, total <= step * count) for step in (0, 1)]
    e.know(e.values.all([*bounds, z3.Implies(least >= 1, total >= count), z3.Implies(count == 0, total == 0)]))
    return total


def _sum(e: Element) -> Term:
    axes, shape = list(e.node.params["axes"]), e.node.inputs[0].shape
    count = math.prod((e.values.axis(shape[axis]) for axis in axes), start=e.values.number(1))
    return e.wrapped(_total(e, axes, list(e.position), count))


def _running_sum(e: Element) -> Term:
    axis, rest = e.node.params["axis"], list(e.position)
    here = rest.pop(axis)
    before = e.values.axis(e.node.shape[axis]) - 1 - here if e.node.params["reverse"] else here
    return e.wrapped(e.of(0) + _total(e, [axis], rest, before))


ARITHMETIC: dict[Names, Rule] = {
    "literal": _literal,
    "iota": lambda e: e.wrapped(e.position[e.node.params["dimension"]]),
    "dim_as_value": lambda e: e.wrapped(e.values.size(e.node.params["dim"])),
    "copy stop_gradient name sharding_constraint pvary": lambda e: e.of(0) if len(e.node.inputs) == 1 else None,
    "device_put optimization_barrier": lambda e: e.of(e.node.output),
    "convert_element_type": _convert,
    "add": _of_numbers(operator.add, may_overflow=True),
    "sub": _of_numbers(operator.sub, may_overflow=True),
    "mul": _of_numbers(operator.mul, may_overflow=True),
    "neg": _of_numbers(operator.neg, may_overflow=True),
    "abs": _of_numbers(abs, may_overflow=True),
    "square": _of_numbers(lambda x: x * x, may_overflow=True),
    "integer_pow": lambda e: e.wrapped(e.of(0) * e.of(0)) if e.node.params["y"] == 2 else None,
    "sign": _of_numbers(lambda x: z3.If(x > 0, 1, z3.If(x < 0, -1, 0))),
    "max": _of_numbers(larger),
    "min": _of_numbers(smaller),
    "clamp": _of_numbers(lambda low, x, high: smaller(larger(x, low), high)),
    **{name: _of_numbers(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "div rem": _divide,
    "and or xor not": _bitwise,
    "shift_left shift_right_logical shift_right_arithmetic": _shift,
    "select_n": _select,
    GUARD: _guard,
    "argmax argmin": _argmax,
    "call_hi_primitive": _insertion_point,
    "reduce_sum": _sum,
    "cumsum": _running_sum,
}
