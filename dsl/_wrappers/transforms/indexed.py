"""`switch`, `fori_loop` and `associative_scan`: branches and loops that go by a position."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import lax

from dsl._core.frames import boundary
from dsl._core.precision import as_body, widening
from dsl._core.sizes import describe, is_size, is_symbolic, max_size
from dsl._ops.declare import is_traced_scalar, mixed_dtypes
from dsl._ops.operands import scalar
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.control import Carry, WithNumbers, Y, branch_repair, next_carry
from dsl._wrappers.transforms.trees import (
    Parts,
    common_size,
    difference,
    is_array,
    is_data,
    is_tensor,
    require_function,
    show,
    take_result,
    with_tensors,
)
from typeclasses import DTypeError, Integral, ShapeError, i32


@overload
def switch(
    index: Tensor[Integral] | int, branches: Sequence[Callable[..., Tensor[E] | complex]], *operands: Any
) -> Tensor[E]: ...
@overload
def switch(index: Tensor[Integral] | int, branches: Sequence[Callable[..., Y]], *operands: Any) -> Y: ...
@boundary
def switch(index: Any, branches: Any, *operands: Any) -> Any:
    """`branches[index](*operands)`, by an integer that may be traced. All the branches must give one type.

    As in JAX, an index below 0 takes the first branch, and one past the end takes the last.

    >>> switch(dsl.tensor(1), [dsl.abs, dsl.square], dsl.tensor(-3)).item()
    9
    """
    if not isinstance(branches, Sequence) or not branches:
        summary = f"switch needs a list of functions for branches, but got {show(branches)}"
        raise DTypeError(summary, "write `dsl.switch(index, [first, second], *operands)`", code="not-a-function")
    for number, function in enumerate(branches):
        require_function("switch", f"branches[{number}]", function)
    choice = _integer("switch", "index", with_tensors(index))
    refuse_strings("switch", operands)
    inputs = Parts(operands, is_data)
    results: dict[int, Parts] = {}

    def branch(number: int) -> Callable[[list[Any]], list[Any]]:
        def compute(arrays: list[Any]) -> list[Any]:
            result = take_result("switch", with_tensors(as_body(branches[number])(*inputs.rebuild(arrays))))
            results[number] = result
            other, first = next(iter(results.items()))
            if found := difference(first.value, result.value, "the result"):
                path = found.path if found.path == "the result" else found.path.removeprefix("the ")
                summary = f"{path} is {found.first} in branch {other}, but {found.second} in branch {number}"
                raise found.error("branch", f"switch's branches differ: {summary}", branch_repair(found))
            return result.arrays

        return compute

    def clamp() -> Any:
        # JAX converts to i32 before it clamps, which would wrap a wide index around.
        last = min(len(branches) - 1, jnp.iinfo(choice.dtype).max)
        return jnp.clip(choice, 0, last).astype(i32.dtype)

    def run() -> Any:
        results.clear()
        return lax.switch(clamp(), [*map(branch, range(len(branches)))], inputs.arrays)

    arrays = widening("switch", run, (choice, inputs.arrays))
    return results[0].rebuild(arrays)


@boundary
def fori_loop(
    lower: Tensor[Integral] | int,
    upper: Tensor[Integral] | int,
    body_fun: Callable[[Tensor[Any], Carry], Carry],
    init_val: Carry | WithNumbers,
    *,
    unroll: int | bool | None = None,
) -> Carry:
    """Run `carry = body_fun(i, carry)` for each `i` from `lower` up to `upper`. The carry must keep its type.

    `i` is a tensor with no axes. `grad` can pass through the loop if its bounds are ints or sizes, and not tensors.

    >>> fori_loop(1, 5, lambda i, product: product * i, dsl.tensor(1)).item()
    24
    """
    require_function("fori_loop", "body_fun", body_fun)
    refuse_strings("fori_loop", init_val)
    start, is_counted = Parts(with_tensors(init_val)), is_size(lower) and is_size(upper)
    first, stop = _bounds(lower, upper)
    if not is_counted and (unroll is True or (unroll or 1) != 1):
        raise TypeError("fori_loop can unroll only between ints or sizes: pass those, or leave out `unroll=`")

    def advance(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
        i, carry = state
        return i + 1, next_carry("fori_loop's body", start, as_body(body_fun)(Tensor(i), start.rebuild(carry)))

    def run() -> Any:
        state = jnp.asarray(first), start.arrays
        if not is_counted:
            return lax.while_loop(lambda state: state[0] < stop, advance, state)
        # JAX takes a symbolic length only from an array.
        steps = lax.full((max_size(upper - lower, 0), 0), False)
        return lax.scan(lambda state, _: (advance(state), None), state, steps, unroll=unroll or 1)[0]

    _, last = widening("fori_loop", run, (first, stop, lower, upper, start.arrays))
    return start.rebuild(last)  # type: ignore[no-any-return]


def _bounds(lower: Any, upper: Any) -> list[Any]:
    """Both as arrays of one dtype. A number takes the dtype of a tensor."""
    given = {"lower": lower, "upper": upper}
    numbers = [role for role, x in given.items() if is_size(x) or (is_traced_scalar(x) and x.dtype.kind == "i")]
    arrays = {role: _integer("fori_loop", role, x) for role, x in given.items() if role not in numbers}
    dtype, *others = [array.dtype for array in arrays.values()] or [i32.dtype]
    if others and others != [dtype]:
        raise mixed_dtypes("fori_loop", "lower", lower, "upper", upper)
    return [scalar("fori_loop", x, dtype) if role in numbers else arrays[role] for role, x in given.items()]


def _integer(name: str, role: str, value: Any) -> Any:
    if not is_array(value) or not jnp.issubdtype(value.dtype, jnp.integer):
        repair = "pass an int or an integer tensor; `.astype(dsl.i32)` converts a tensor"
        raise DTypeError(f"{name} needs an integer for {role}, but got {show(value)}", repair, code="dtype-set")
    if value.ndim:
        repair = "take one element, or `vmap` over them"
        raise ShapeError(f"{name} needs one integer for {role}, but got {describe(value)}", repair, code="scalar")
    return value.array if is_tensor(value) else value


@boundary
def associative_scan(fn: Callable[[Y, Y], Y], elems: Y, reverse: bool = False, axis: int = 0) -> Y:
    """The running results of an associative function along an axis, in a number of steps that grows as its logarithm.

    `fn` gets two slices of `elems`, which keep that axis as in JAX, and must give one of the same type.

    >>> associative_scan(dsl.maximum, dsl.tensor([1, 3, 2, 5])).tolist()
    [1, 3, 3, 5]
    """
    name = "associative_scan"
    require_function(name, "fn", fn)
    if type(axis) is not int:
        raise TypeError(f"{name} needs an int for axis, but got {show(axis)}")
    refuse_strings(name, elems)
    parts = Parts(elems, is_data)
    size = common_size(name, [("elems", parts, axis)], "let `fn` close over what stays the same")
    if size is None:
        summary = f"{name} needs tensors for elems, but got {show(elems)}"
        raise DTypeError(summary, "wrap the data in `dsl.tensor(...)`", code="not-a-tensor")

    def join(left: list[Any], right: list[Any]) -> list[Any]:
        """`fn` sees one position at a time, so its types do not depend on how JAX groups the positions."""
        a, b = (parts.rebuild([jnp.expand_dims(array, axis) for array in side]) for side in (left, right))
        result = take_result(name, as_body(fn)(a, b))
        if found := difference(a, result.value, "elems"):
            summary = f"{name}'s function changes a slice of {found.path} from {found.first} to {found.second}"
            raise found.error("carry", summary, "its result is combined again, so it must have its arguments' type")
        return [jnp.squeeze(array, axis) for array in Parts(result.value, is_data).arrays]

    def run() -> list[Any]:
        rows = [jnp.moveaxis(array, axis, 0) for array in parts.arrays]
        if is_symbolic(size):
            rows = _in_sequence(join, rows, reverse) if size != 0 else rows
        else:
            rows = lax.associative_scan(jax.vmap(join), rows, reverse)
        return [jnp.moveaxis(array, 0, axis) for array in rows]

    return parts.rebuild(widening(name, run, parts.arrays))  # type: ignore[no-any-return]


def _in_sequence(join: Callable[..., list[Any]], rows: list[Any], reverse: bool) -> list[Any]:
    """The same values by a plain loop, since JAX's recursion needs to know the length."""

    def step(state: tuple[Any, list[Any]], row: list[Any]) -> tuple[tuple[Any, list[Any]], list[Any]]:
        has_begun, before = state
        after = lax.cond(has_begun, join, lambda _, row: row, before, row)
        return (jnp.array(True), after), after

    blank = [jnp.zeros(array.shape[1:], array.dtype) for array in rows]
    return lax.scan(step, (jnp.array(False), blank), rows, reverse=reverse)[1]
