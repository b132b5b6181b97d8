"""Evaluating a traced program in another layout: with the rows of its products as columns, or its channels last.

A value is held with one axis moved to the end, and stays so through the operations that have a rule here. Any other
operation gets its operands back in their own order, so a missing rule costs time and never changes a result.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

from dsl._compat.jaxprs import equations
from dsl._ops.kernels.primitive import kernel_p

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The parameter that holds each one's body. Custom derivatives are lost, so no transform may see the result."""


@dataclasses.dataclass(frozen=True)
class _Held:
    """A value whose `axis` is the last of `array`. The other axes keep their order."""

    array: Any
    axis: int | None = None
    is_stretched: bool = False
    """Whether it is a broadcast, which XLA makes in any order at no cost."""


class Columns:
    """One evaluation. `products` has the result of each `x @ w` to turn round, with a copy of `w.T` or else None.

    `copies` has variables whose values were computed beforehand. With `defers`, a transposition that only moves the
    last axis is put off, in the hope that a later one undoes it.
    """

    def __init__(self, products: Mapping[Any, Any], copies: Mapping[Any, Any] = {}, *, defers: bool = False) -> None:
        self._products, self._copies, self._defers = products, copies, defers
        self.reordered = 0
        """The number of elements that had to be moved."""

    def evaluate(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        return [self._with_last(x, None) for x in self._run(closed, list(map(_Held, arguments)))]

    def _run(self, closed: Any, arguments: Sequence[_Held]) -> list[_Held]:
        jaxpr = closed.jaxpr
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_Held, closed.consts), *arguments], strict=True))

        def look_up(variables: Sequence[Any]) -> list[_Held]:
            return [_Held(v.val) if isinstance(v, Literal) else known[v] for v in variables]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self._apply(equation, look_up(equation.invars)), strict=True))
        return look_up(jaxpr.outvars)

    def _apply(self, equation: Any, operands: list[_Held]) -> list[_Held]:
        name = equation.primitive.name
        if equation.outvars and equation.outvars[0] in self._products:
            return [self._by_weight(equation, *operands)]
        if equation.outvars and equation.outvars[0] in self._copies:
            return [_Held(self._copies[equation.outvars[0]])]
        if self._defers and name == "transpose" and operands[0].axis is None:
            axis = _new_place_of_last(equation.params["permutation"])
            if axis is not None:
                return [_Held(operands[0].array, axis)]
        if name in _CALLS:
            return self._run(equation.params[_CALLS[name]], operands)
        moved = [x for x in operands if x.axis is not None]
        if moved and equation.primitive is kernel_p and _has_rules(plain := equation.params["jaxpr"]):
            return self._run(plain, operands)  # its lowering would gain less than the reordering costs
        if moved and name == "dot_general" and _is_stack_of_products(equation, operands[0].axis):
            return [self._by_stack(equation, *operands)]
        if moved and name in _RULES:
            axis = max(moved, key=lambda x: x.array.size).axis
            assert axis is not None
            found = _RULES[name](equation, axis)
            if found is not None:
                last, params = found
                results = _bind(equation, [self._with_last(x, axis) for x in operands], params)
                return [_Held(x, last) for x in results]
        restore = self._operand if name == "dot_general" else self._with_last
        results = _bind(equation, [restore(x, None) for x in operands], {})
        is_stretched = name == "broadcast_in_dim" and results[0].size > jnp.size(operands[0].array)
        return [_Held(x, None, is_stretched) for x in results]

    def _by_weight(self, equation: Any, x: _Held, weight: _Held) -> _Held:
        *leading, depth = equation.invars[0].aval.shape
        axis, transposed = leading.index(math.prod(leading)), self._products[equation.outvars[0]]
        if transposed is None:
            transposed = self._with_last(weight, None).T
        columns = self._operand(x, axis).reshape(depth, -1)
        (result,) = _bind(equation, [transposed, columns], {"dimension_numbers": (((1,), (0,)), ((), ()))})
        return _Held(result.reshape(_moved(equation.outvars[0].aval.shape, axis)), axis)

    def _by_stack(self, equation: Any, a: _Held, b: _Held) -> _Held:
        (result,) = _bind(equation, [self._operand(b, a.axis), a.array], {})
        return _Held(result, a.axis)

    def _operand(self, x: _Held, axis: int | None) -> Any:
        """XLA would fold a transposition into the product, whose kernel for that is far slower than a copy."""
        return x.array if x.axis == axis else lax.optimization_barrier(self._with_last(x, axis))

    def _with_last(self, x: _Held, axis: int | None) -> Any:
        if x.axis == axis or not jnp.ndim(x.array):
            return x.array
        shape = x.array.shape
        held = _moved(range(len(shape)), x.axis)
        order = [held.index(wanted) for wanted in _moved(range(len(shape)), axis)]
        long = [position for position in order if shape[position] > 1]
        if long != sorted(long) and not x.is_stretched:
            self.reordered += math.prod(shape)
        return lax.transpose(x.array, order)


def _has_rules(closed: Any) -> bool:
    return all(equation.primitive.name in (*_RULES, *_CALLS) for equation in equations(closed))


def _bind(equation: Any, operands: Sequence[Any], changes: Mapping[str, Any]) -> Sequence[Any]:
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params({**equation.params, **changes}))
    return result if primitive.multiple_results else [result]


def _is_stack_of_products(equation: Any, axis: int | None) -> bool:
    """Whether it is `a @ b` on equal stacks of matrices, with the rows of `a` along `axis`."""
    if axis is None or any(x.aval.ndim != axis + 2 for x in equation.invars):
        return False
    stack = tuple(range(axis))
    return bool(equation.params["dimension_numbers"] == (((axis + 1,), (axis,)), (stack, stack)))


def _new_place_of_last(order: Sequence[int]) -> int | None:
    """Where a permutation puts the last axis, if that is all that it does."""
    return next((axis for axis in range(len(order) - 1) if _moved(order, axis) == tuple(range(len(order)))), None)


def _moved(items: Sequence[int], axis: int | None) -> tuple[int, ...]:
    return tuple(items) if axis is None else (*items[:axis], *items[axis + 1 :], items[axis])


def _places(axes: Sequence[int], axis: int, rank: int) -> tuple[int, ...]:
    """Where some axes are once `axis` is last."""
    return tuple(map(_moved(range(rank), axis).index, axes))


_Found = tuple[int | None, dict[str, Any]] | None
"""For operands with an axis moved: which axis of the results is then last, and the parameters that change."""


def _elementwise(equation: Any, axis: int) -> _Found:
    return axis, {}


def _dropping(parameter: str) -> Callable[[Any, int], _Found]:
    def rule(equation: Any, axis: int) -> _Found:
        axes = equation.params[parameter]
        last = None if axis in axes else axis - sum(other < axis for other in axes)
        return last, {parameter: tuple(sorted(_places(axes, axis, equation.invars[0].aval.ndim)))}

    return rule


def _along(parameter: str) -> Callable[[Any, int], _Found]:
    def rule(equation: Any, axis: int) -> _Found:
        return axis, {parameter: _places([equation.params[parameter]], axis, equation.invars[0].aval.ndim)[0]}

    return rule


def _slice(equation: Any, axis: int) -> _Found:
    bounds = {name: equation.params[name] for name in ("start_indices", "limit_indices", "strides")}
    return axis, {name: _moved(items, axis) for name, items in bounds.items() if items is not None}


def _pad(equation: Any, axis: int) -> _Found:
    return axis, {"padding_config": _moved(equation.params["padding_config"], axis)}


def _reverse(equation: Any, axis: int) -> _Found:
    return axis, {"dimensions": _places(equation.params["dimensions"], axis, equation.invars[0].aval.ndim)}


def _broadcast(equation: Any, axis: int) -> _Found:
    shape, targets = equation.params["shape"], equation.params["broadcast_dimensions"]
    last = targets[axis]
    return last, {
        "shape": _moved(shape, last),
        "broadcast_dimensions": _places(_moved(targets, axis), last, len(shape)),
    }


def _transpose(equation: Any, axis: int) -> _Found:
    order = equation.params["permutation"]
    last = order.index(axis)
    return last, {"permutation": _places(_moved(order, last), axis, len(order))}


def _reshape(equation: Any, axis: int) -> _Found:
    """The moved axis must come through whole, with as many elements before it."""
    old, new = equation.invars[0].aval.shape, equation.params["new_sizes"]
    if equation.params["dimensions"] is None:
        for last, size in enumerate(new):
            if size == old[axis] and math.prod(new[:last]) == math.prod(old[:axis]):
                return last, {"new_sizes": _moved(new, last)}
    return None


_ELEMENTWISE = """
    abs add and convert_element_type cos div eq erf erfc exp expm1 ge gt integer_pow is_finite le log log1p logistic lt
    max min mul ne neg not or pow rsqrt select_n sign sin sqrt square stop_gradient sub tanh
"""
_RULES: dict[str, Callable[[Any, int], _Found]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(("reduce_max", "reduce_min", "reduce_sum"), _dropping("axes")),
    "broadcast_in_dim": _broadcast,
    "concatenate": _along("dimension"),
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _along("axis"),
    "squeeze": _dropping("dimensions"),
    "transpose": _transpose,
}
