"""`scan`, `while_loop` and `cond`: loops and branches on data, which keep one type."""

from collections.abc import Callable
from typing import Any, TypeAlias, overload

import jax
from typing_extensions import TypeVar

from dsl._core.frames import boundary
from dsl._core.precision import as_body, widening
from dsl._core.sizes import describe
from dsl._ops.creation import read_size
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.trees import (
    Difference,
    Parts,
    common_size,
    difference,
    is_array,
    is_data,
    require_function,
    show,
    take_result,
    with_tensors,
)
from typeclasses import DTypeError, ShapeError, bool_

Carry = TypeVar("Carry", default=Any)
X = TypeVar("X", default=Any)
Y = TypeVar("Y", default=Any)
WithNumbers: TypeAlias = complex | tuple[Any, ...] | list[Any] | dict[Any, Any]
"""A start whose Python numbers become tensors, so that its static type is not the carry's."""

_STATIC = 'a static field cannot depend on data: make it a tensor, such as `Int[Tensor, ""]`'
_LIST = "scan cuts each item of a list along its first axis; to go from item to item, stack them or use a `for` loop"
_NUMBERS = "a Python number counts as f32 or i32, so write `dsl.full((), number, dtype)` for another dtype"


@overload
def scan(
    step: Callable[[Carry, X], tuple[Carry, Y]],
    init: WithNumbers,
    xs: X = ...,
    *,
    length: int | None = ...,
    reverse: bool = ...,
    unroll: int | bool = ...,
) -> tuple[Carry, Y]: ...
@overload
def scan(
    step: Callable[[Carry, X], tuple[Carry, Y]],
    init: Carry,
    xs: X = ...,
    *,
    length: int | None = ...,
    reverse: bool = ...,
    unroll: int | bool = ...,
) -> tuple[Carry, Y]: ...
@boundary
def scan(
    step: Any, init: Any, xs: Any = None, *, length: int | None = None, reverse: bool = False, unroll: int | bool = 1
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each `x` along the first axis of `xs`. Give the last carry and the `y`s.

    `step` is traced once, so the carry must keep its type. The carry, `xs` and `y` may be records, tuples, lists,
    dicts or None. `length` is the number of steps, which is needed when there is no `xs`.

    >>> total, totals = scan(lambda total, x: (total + x, total + x), dsl.tensor(0), dsl.tensor([1, 2, 3]))
    >>> totals.tolist()
    [1, 3, 6]
    >>> scan(lambda total, x: (total + x, None), dsl.tensor(0.0), dsl.zeros((5, 3)))
    Traceback (most recent call last):
    dsl.ShapeError: scan's step changes carry from f32[] to f32[3]
      = the carry must keep its type: give the initial value the shape that each step returns
    """
    require_function("scan", "step", step)
    refuse_strings("scan", (init, xs))
    start, sequence = Parts(with_tensors(init)), Parts(xs)
    count = _count_steps(sequence, length)
    outputs: list[Parts] = []

    def advance(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        try:
            pair: Any = as_body(step)(start.rebuild(carry), sequence.rebuild(x if sequence.arrays else []))
        except (TypeError, AttributeError) as error:
            if type(xs) is list:
                error.add_note(_LIST)
            raise
        if type(pair) not in (tuple, list) or len(pair) != 2:
            summary = f"scan's step must return a pair, the carry and an output, but it returns {show(pair)}"
            repair = "with no output, write `return carry, None`; with several, `return carry, (a, b)`"
            raise DTypeError(summary, repair, code="result-type")
        outputs.append(take_result("scan", with_tensors(pair[1])))
        return next_carry("scan's step", start, pair[0]), outputs[-1].arrays

    def run() -> Any:
        # JAX takes a symbolic length only from an array.
        steps = sequence.arrays or [jax.lax.full((count, 0), False)]
        return jax.lax.scan(advance, start.arrays, steps, reverse=reverse, unroll=unroll)

    last, stacked = widening("scan", run, (start.arrays, sequence.arrays))
    return start.rebuild(last), outputs[-1].rebuild(stacked)


@overload
def while_loop(
    condition: Callable[[Tensor[Any]], Tensor[bool_]], body: Callable[[Tensor[Any]], Tensor[Any]], init: complex
) -> Tensor[Any]: ...
@overload
def while_loop(
    condition: Callable[[Carry], Tensor[bool_]], body: Callable[[Carry], Carry], init: WithNumbers
) -> Carry: ...
@overload
def while_loop(condition: Callable[[Carry], Tensor[bool_]], body: Callable[[Carry], Carry], init: Carry) -> Carry: ...
@boundary
def while_loop(condition: Any, body: Any, init: Any) -> Any:
    """Run `carry = body(carry)` for as long as `condition(carry)` is true. The carry must keep its type.

    `grad` cannot pass through it: use `scan` where the number of steps has a bound.

    >>> while_loop(lambda n: n < 100, lambda n: 2 * n, dsl.tensor(1)).item()
    128
    """
    require_function("while_loop", "condition", condition)
    require_function("while_loop", "body", body)
    refuse_strings("while_loop", init)
    start = Parts(with_tensors(init))

    def goes_on(carry: list[Any]) -> Any:
        return _predicate("while_loop", as_body(condition)(start.rebuild(carry)))

    def advance(carry: list[Any]) -> list[Any]:
        return next_carry("while_loop's body", start, as_body(body)(start.rebuild(carry)))

    last = widening("while_loop", lambda: jax.lax.while_loop(goes_on, advance, start.arrays), start.arrays)
    return start.rebuild(last)


@overload
def cond(
    predicate: Tensor[bool_] | bool,
    if_true: Callable[..., Tensor[E] | complex],
    if_false: Callable[..., Tensor[E] | complex],
    *operands: Any,
) -> Tensor[E]: ...
@overload
def cond(
    predicate: Tensor[bool_] | bool, if_true: Callable[..., Y], if_false: Callable[..., Y], *operands: Any
) -> Y: ...
@boundary
def cond(predicate: Any, if_true: Any, if_false: Any, *operands: Any) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, by a bool that may be traced. Both must give one type.

    >>> x = dsl.tensor([3.0, -4.0])
    >>> cond(x.sum() < 0, lambda: -x, lambda: x).tolist()
    [-3.0, 4.0]
    """
    require_function("cond", "if_true", if_true)
    require_function("cond", "if_false", if_false)
    choice = _predicate("cond", predicate)
    refuse_strings("cond", operands)
    inputs = Parts(operands, is_data)
    results: dict[bool, Parts] = {}

    def branch(side: bool) -> Callable[[list[Any]], list[Any]]:
        def compute(arrays: list[Any]) -> list[Any]:
            result = as_body(if_true if side else if_false)(*inputs.rebuild(arrays))
            results[side] = take_result("cond", with_tensors(result))
            if len(results) == 2 and (found := difference(results[True].value, results[False].value, "the result")):
                raise _branches_differ(found)
            return results[side].arrays

        return compute

    def run() -> Any:
        results.clear()
        return jax.lax.cond(choice, branch(True), branch(False), inputs.arrays)

    arrays = widening("cond", run, inputs.arrays)
    return next(iter(results.values())).rebuild(arrays)


def _count_steps(sequence: Parts, length: Any) -> Any:
    repair = "`xs` is cut along its first axis; let `step` close over any tensor that all steps share"
    if type(sequence.value) is range or (type(sequence.value) is list and sequence.value and not sequence.leaves):
        summary = f"scan needs tensors for xs, but got {show(sequence.value)}"
        raise DTypeError(summary, "use `dsl.arange(n)` or `dsl.tensor(...)`", code="not-a-tensor")
    size = common_size("scan", [("xs", sequence, 0)], repair)
    if length is None:
        if size is None:
            raise ShapeError("scan needs a tensor in xs, or a `length=`, to know how many steps to take", code="size")
        return size
    length = read_size("scan", "length", length)
    if size is not None and size != length:
        raise ShapeError(f"scan got length=`{length}`, but xs has `{size}` steps", "leave out `length=`", code="size")
    return length


def next_carry(whose: str, start: Parts, carry: Any) -> list[Any]:
    parts = take_result(whose.partition("'")[0], with_tensors(carry))
    found = difference(start.value, parts.value, "carry")
    if found is None:
        return parts.arrays
    repairs = {
        "shape": "the carry must keep its type: give the initial value the shape that each step returns",
        "dtype": "the carry must keep its type: start in that dtype, or convert it back with `.astype(...)`",
        "type": "the carry must keep its type: return the same structure that the step is given",
        "static-type": _STATIC,
    }
    summary = f"{whose} changes {found.path} from {found.first} to {found.second}"
    raise found.error("carry", summary, repairs[found.kind])


def _branches_differ(found: Difference) -> Exception:
    path = found.path if found.path == "the result" else found.path.removeprefix("the ")
    summary = f"cond's branches differ: {path} is {found.first} if true, but {found.second} if false"
    return found.error("branch", summary, branch_repair(found))


def branch_repair(found: Difference) -> str:
    repairs = {"static-type": _STATIC, "dtype": f"convert one with `.astype(...)`; {_NUMBERS}"}
    return repairs.get(found.kind, "both are traced, and must return the same type")


def _predicate(name: str, value: Any) -> Any:
    array = with_tensors(value)
    if not is_array(array) or array.dtype != bool_.dtype:
        notes = ["make one by comparing, as in `x != 0`"] if is_array(array) else []
        raise DTypeError(f"{name} needs a bool for its condition, but got {show(value)}", *notes, code="dtype-set")
    if array.ndim:
        raise ShapeError(
            f"{name} needs one bool for its condition, but got {describe(value)}",
            "reduce it with `.any()` or `.all()`" + ", or choose each element with `dsl.where`" * (name == "cond"),
            code="scalar",
        )
    return array.array if isinstance(array, Tensor) else array
