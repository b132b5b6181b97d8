"""`dsl.jvp` and `dsl.vjp`, and what every derivative needs: a function of flat arrays, and tangents that fit."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, overload

import jax
import jax.numpy as jnp

from dsl._core.frames import boundary
from dsl._core.precision import Width, as_body, widening
from dsl._ops.declare import is_traced_scalar
from dsl._ops.operands import scalar
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.gradients import is_inexact, with_buffers_frozen, zero_gradient
from dsl._wrappers.transforms.trees import (
    Parts,
    difference,
    is_array,
    is_tensor,
    require_function,
    show,
    take_apart,
    take_result,
    with_tensors,
)
from dsl._wrappers.walking import structure_difference
from typeclasses import DTypeError

R = TypeVar("R")
Aux = TypeVar("Aux")


class Flat:
    """A function as JAX differentiates it: from the floating arrays of `inputs` to those of its result, and the rest.

    After a call, `result` has the floating leaves of what it returned.
    """

    def __init__(self, name: str, function: Callable[[Any], Any], inputs: Parts, has_aux: bool) -> None:
        self._name, self._function, self._inputs, self._has_aux = name, function, inputs, has_aux
        self.result: Parts
        self._all: Parts

    def __call__(self, arrays: list[Any]) -> tuple[list[Any], list[Any]]:
        returned = as_body(self._function)(with_buffers_frozen(self._inputs, arrays))
        if self._has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            summary = f"with has_aux, {self._name} needs a function that returns a pair, but it returns "
            repair = "return `(value, aux)`, or leave out `has_aux`"
            raise DTypeError(summary + show(returned), repair, code="result-type")
        value, aux = returned if self._has_aux else (returned, None)
        self.result = Parts(value := with_tensors(value), is_inexact)
        self._all = take_result(self._name, (value, aux))
        return self.result.arrays, self._all.arrays

    def outputs(self, arrays: list[Any]) -> tuple[Any, Any]:
        """The function's value and its `aux`, from the second list that a call gave."""
        return self._all.rebuild(arrays)  # type: ignore[no-any-return]


@overload
def jvp(
    fun: Callable[..., R], primals: Sequence[Any], tangents: Sequence[Any], has_aux: Literal[False] = False
) -> tuple[R, R]: ...
@overload
def jvp(
    fun: Callable[..., tuple[R, Aux]], primals: Sequence[Any], tangents: Sequence[Any], has_aux: Literal[True]
) -> tuple[R, R, Aux]: ...
@boundary
def jvp(fun: Any, primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative in the direction of `tangents`, which have the types of `primals`.

    With `has_aux` the function returns `(value, aux)`, and `aux` comes third in the result.

    >>> value, slope = jvp(lambda x: x * x, (dsl.tensor([1.0, 3.0]),), (dsl.ones(2),))
    >>> slope.tolist()
    [2.0, 6.0]
    """
    require_function("jvp", "its first argument", fun)
    for role, given in (("primals", primals), ("tangents", tangents)):
        if type(given) not in (tuple, list):
            summary = f"jvp needs a tuple for {role}, with one item for each argument, but got {show(given)}"
            raise DTypeError(summary, "for one argument, write `(x,)`", code="argument-type")
    inputs = _take_primals("jvp", tuple(primals))
    flat = Flat("jvp", lambda values: fun(*values), inputs, has_aux)

    def run() -> Any:
        directions = tangents_for("jvp", inputs, tuple(tangents), "tangents", "its primal")
        _, slopes, arrays = jax.jvp(flat, (inputs.arrays,), (directions,), has_aux=True)
        value, aux = flat.outputs(arrays)
        return value, Parts(value, is_inexact).rebuild(slopes, zero_gradient), aux

    return widening("jvp", run, (primals, inputs.arrays, tangents))[: 2 + has_aux]


@overload
def vjp(
    fun: Callable[..., R], *primals: Any, has_aux: Literal[False] = False
) -> tuple[R, Callable[[R], tuple[Any, ...]]]: ...
@overload
def vjp(
    fun: Callable[..., tuple[R, Aux]], *primals: Any, has_aux: Literal[True]
) -> tuple[R, Callable[[R], tuple[Any, ...]], Aux]: ...
@boundary
def vjp(fun: Any, *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from a cotangent of that value's type to a gradient for each primal.

    With `has_aux` the function returns `(value, aux)`, and `aux` comes third in the result.

    >>> value, pull_back = vjp(lambda x: x * x, dsl.tensor([1.0, 3.0]))
    >>> pull_back(dsl.ones(2))[0].tolist()
    [2.0, 6.0]
    """
    require_function("vjp", "its first argument", fun)
    inputs = _take_primals("vjp", primals)
    flat = Flat("vjp", lambda values: fun(*values), inputs, has_aux)
    width: list[Width] = []
    _, transposed, arrays = widening(
        "vjp", lambda: jax.vjp(flat, inputs.arrays, has_aux=True), (primals, inputs.arrays), width
    )

    @boundary
    def pull_back(transposed: Any, /, *given: Any) -> Any:
        if len(given) != 1:
            raise TypeError(f"vjp's function takes one cotangent, but got {len(given)}: pass several as one tuple")
        seeds = tangents_for("vjp's function", flat.result, given[0], "cotangent", "the value that it belongs to")

        def run() -> Any:
            return inputs.rebuild(transposed(seeds)[0], zero_gradient)

        return widening("vjp", run, (transposed, seeds, primals), width.copy())

    value, aux = flat.outputs(arrays)
    return (value, jax.tree_util.Partial(pull_back, transposed), aux)[: 2 + has_aux]


def _take_primals(name: str, primals: tuple[Any, ...]) -> Parts:
    refuse_strings(name, primals)
    parts = Parts(primals, is_inexact)
    if not parts.leaves:
        summary = f"{name} needs a floating tensor among its primals, but got {', '.join(map(show, primals)) or 'none'}"
        raise DTypeError(summary, "convert one with `.astype(dsl.f32)`", code="dtype-set")
    return parts


def tangents_for(name: str, primals: Parts, given: Any, label: str, whose: str) -> list[Any]:
    """An array from `given` for each floating leaf of `primals`, once their types are known to be the same."""
    (ours, structure), (theirs, given_structure) = take_apart(primals.value), take_apart(given)
    found = None if structure == given_structure else structure_difference(primals.value, given, label, is_tensor)
    pairs = [] if found else [(a, b) for a, b in zip(ours, theirs, strict=True) if is_inexact(a)]
    arrays = []
    for position, (primal, tangent) in enumerate(pairs):
        if _is_number(tangent) and not getattr(primal, "ndim", 0):
            arrays.append(scalar(name, tangent, jnp.result_type(primals.arrays[position])))
        elif _is_number(primal) and is_array(tangent) and is_inexact(tangent) and not tangent.ndim:
            arrays.append(Parts(tangent).arrays[0].astype(jnp.result_type(primal)))  # a number has no width of its own
        elif found := difference(primal, tangent, primals.path(label, position)):
            break
        else:
            arrays.append(Parts(tangent).arrays[0])
    if found:
        summary = f"{name} got {found.second} for {found.path}, but {whose} is {found.first}"
        repair = "convert it with `.astype(...)`" if found.kind == "dtype" else "the two must have the same type"
        raise found.error("tangent", summary, repair)
    return arrays


def _is_number(value: Any) -> bool:
    return is_traced_scalar(value) if is_array(value) else isinstance(value, int | float | complex)
