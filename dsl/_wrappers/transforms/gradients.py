"""`dsl.grad` and `dsl.value_and_grad`."""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from dsl._core.frames import boundary
from dsl._core.precision import as_body, widening
from dsl._core.sizes import describe
from dsl._ops.tensor import Tensor
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import OtherType, TupleType, Type
from dsl._wrappers.transforms.deriving import Original, with_types
from dsl._wrappers.transforms.trees import Parts, is_array, is_tensor, require_function, show, take_result
from dsl._wrappers.walking import flatten
from typeclasses import DTypeError, ShapeError

P = ParamSpec("P")
R = TypeVar("R")


@boundary
def grad(function: Callable[P, Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """The gradient of a function that returns a floating scalar. It has the type of the argument at `argnums`.

    Several `argnums` give a tuple of gradients. Inside a record or another container, a tensor of integers or bools
    has a gradient of zeros in its own dtype. With `has_aux` the function returns `(scalar, aux)`, and the result is
    `(gradient, aux)`.

    >>> grad(lambda x: (x * x).sum())(dsl.tensor([1.0, 3.0])).tolist()
    [2.0, 6.0]
    >>> grad(lambda x: x * x)(dsl.tensor([1.0, 3.0]))
    Traceback (most recent call last):
    dsl.ShapeError: grad needs a function that returns a scalar, but it returns f32[2]
      = reduce it with `.sum()` or `.mean()`, or `vmap` the gradient
    """

    def arrange(value: Any, aux: Any, gradient: Any, pair: Callable[[Any, Any], Any]) -> Any:
        return pair(gradient, aux) if has_aux else gradient

    return _differentiate("grad", function, argnums, has_aux, arrange)


@boundary
def value_and_grad(
    function: Callable[P, R], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[P, tuple[R, Any]]:
    """What the function returns, and its gradient as `grad` gives it, from one pass.

    >>> value, gradient = value_and_grad(lambda x: x * x)(dsl.tensor(3.0))
    >>> value.item(), gradient.item()
    (9.0, 6.0)
    """

    def arrange(value: Any, aux: Any, gradient: Any, pair: Callable[[Any, Any], Any]) -> Any:
        return pair(pair(value, aux) if has_aux else value, gradient)

    return _differentiate("value_and_grad", function, argnums, has_aux, arrange)


def _differentiate(
    name: str, function: Any, argnums: Any, has_aux: bool, arrange: Callable[..., Any]
) -> Callable[..., Any]:
    """`arrange` lays out the result, from values or from their types."""
    require_function(name, "its first argument", function)
    original = Original(function)
    positions = read_positions(name, argnums, original)
    is_single = type(argnums) is int

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        require_positional(name, original, positions, args)
        inputs = [take_input(name, original.name_at(position), args[position]) for position in positions]
        primals = [parts.arrays for parts in inputs]
        results: list[Parts] = []

        def evaluate(arrays: list[list[Any]]) -> tuple[Any, list[Any]]:
            values = list(args)
            for position, parts, traced in zip(positions, inputs, arrays, strict=True):
                values[position] = with_buffers_frozen(parts, traced)
            result = as_body(original.function)(*values, **kwargs)
            results.append(take_result(name, _split_result(name, result, has_aux)))
            return results[-1].arrays[0], results[-1].arrays[1:]

        def run() -> Any:
            (value, aux), gradients = jax.value_and_grad(evaluate, has_aux=True)(primals)
            gradients = [parts.rebuild(arrays, zero_gradient) for parts, arrays in zip(inputs, gradients, strict=True)]
            return *results[-1].rebuild([value, *aux]), gradients[0] if is_single else tuple(gradients)

        return arrange(*widening(name, run, (args, kwargs, primals)), lambda *pair: pair)

    def retype(signature: Signature) -> Signature:
        types, unknown = signature.declared.types, OtherType(Any)
        value: Type = types[RESULT]
        aux: Type = unknown
        if has_aux:
            value, aux = value.items if isinstance(value, TupleType) and len(value.items) == 2 else (unknown, unknown)
        wanted = tuple(types.get(original.name_at(position), unknown) for position in positions)
        result = arrange(value, aux, wanted[0] if is_single else TupleType(wanted), lambda *pair: TupleType(pair))
        return with_types(signature, {**types, RESULT: result})

    return original.finish(name, call, retype, original.is_typed)  # type: ignore[no-any-return]


def read_positions(name: str, argnums: Any, original: Original) -> list[int]:
    numbers = list(argnums) if isinstance(argnums, tuple | list) else [argnums]
    if not numbers or any(type(n) is not int or n < 0 for n in numbers) or len(set(numbers)) < len(numbers):
        raise TypeError(f"{name} needs a position from 0 for argnums, or several distinct ones, but got {argnums!r}")
    known = original.positional[len(original.receiver) :]
    if max(numbers) >= len(known) and not original.variadic:
        raise TypeError(f"{name} got argnums={argnums}, but the positional parameters are {', '.join(known) or 'none'}")
    return [number + len(original.receiver) for number in numbers]


def require_positional(name: str, original: Original, positions: list[int], args: tuple[Any, ...]) -> None:
    if max(positions) >= len(args):
        label = original.name_at(max(positions))
        raise TypeError(f"{name} differentiates with respect to `{label}`: pass it as a positional argument")


def with_buffers_frozen(parts: Parts, arrays: list[Any]) -> Any:
    """The value with new arrays for its floating leaves. A buffer keeps its own, for outer derivatives alone."""
    leaves = (leaf for leaf in flatten(parts.value)[0] if is_inexact(leaf.value))
    triples = zip(leaves, parts.arrays, arrays, strict=True)
    return parts.rebuild(own if leaf.is_buffer else new for leaf, own, new in triples)


def is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, float | complex) or (is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.inexact))


def take_input(name: str, label: str, value: Any) -> Parts:
    parts = Parts(value, is_inexact)
    if not parts.leaves:
        repair = "convert it with `.astype(dsl.f32)`, or choose" if is_array(value) else "choose"
        raise DTypeError(
            f"{name} differentiates with respect to {label}, but it is {show(value)} and holds no floating tensor",
            f"{repair} another argument with `argnums=`",
            code="dtype-set",
        )
    return parts


def zero_gradient(leaf: Any) -> Any:
    """The gradient of what has none, in a form that an optimiser can add to it."""
    if not is_array(leaf):
        return type(leaf)() if isinstance(leaf, int) else leaf
    if not (jnp.issubdtype(leaf.dtype, jnp.integer) or leaf.dtype == bool):
        return leaf
    zeros = jnp.zeros(leaf.shape, leaf.dtype)
    return Tensor(zeros) if is_tensor(leaf) else zeros


def _split_result(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if has_aux and not is_pair:
        summary = f"with has_aux, {name} needs a function that returns a pair, but it returns {show(result)}"
        raise DTypeError(summary, "return `(scalar, aux)`, or leave out `has_aux`", code="result-type")
    value, aux = result if has_aux else (result, None)
    wanted = f"{name} needs a function that returns a"
    if not is_array(value):
        notes = ["to return more beside it, write `return scalar, aux` and pass `has_aux=True`"]
        notes = notes if isinstance(value, tuple | list | dict) else []
        raise DTypeError(f"{wanted} scalar tensor, but it returns {show(value)}", *notes, code="result-type")
    if value.ndim:
        repair = "reduce it with `.sum()` or `.mean()`, or `vmap` the gradient"
        raise ShapeError(f"{wanted} scalar, but it returns {describe(value)}", repair, code="scalar")
    if not jnp.issubdtype(value.dtype, jnp.floating):
        is_complex = jnp.issubdtype(value.dtype, jnp.complexfloating)
        repair = "take `dsl.real(...)` or `abs(...)`" if is_complex else "a count or a comparison has no gradient"
        raise DTypeError(f"{wanted} floating scalar, but it returns {describe(value)}", repair, code="result-dtype")
    return value, aux
