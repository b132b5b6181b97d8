"""`dsl.jacobian` and `dsl.hessian`."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import lax

from dsl._core.frames import boundary
from dsl._core.precision import widening
from dsl._core.sizes import describe
from dsl._ops.keys import is_key
from dsl._ops.tensor import Tensor
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import ArrayType, OtherType, TupleType, Type
from dsl._wrappers.compiling import refuse_strings
from dsl._wrappers.transforms.deriving import Original, with_types
from dsl._wrappers.transforms.gradients import is_inexact, read_positions, require_positional, take_input
from dsl._wrappers.transforms.linearizing import Flat
from dsl._wrappers.transforms.trees import Parts, is_array, is_tensor, require_function, show
from typeclasses import DTypeError

P = ParamSpec("P")
_UNKNOWN = OtherType(Any)


@boundary
def jacobian(
    fun: Callable[P, Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[P, Any]:
    """The derivative of each element of a function's result by each element of an argument, in reverse mode.

    Its axes are the result's and then the argument's. For containers it is a tree like the result, of trees like the
    argument. With `has_aux` the function returns `(value, aux)`, and the result is `(jacobian, aux)`.

    >>> jacobian(lambda x: x * x)(dsl.tensor([1.0, 3.0])).tolist()
    [[2.0, 0.0], [0.0, 6.0]]
    """
    return _differentiate("jacobian", fun, argnums, has_aux, holomorphic, allow_int)


@boundary
def hessian(
    fun: Callable[P, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[P, Any]:
    """The second derivatives of a function. Their axes are the result's, and then the argument's twice.

    >>> hessian(lambda x: x[0] * x[1] ** 2)(dsl.tensor([1.0, 3.0])).tolist()
    [[0.0, 6.0], [6.0, 2.0]]
    """
    return _differentiate("hessian", fun, argnums, has_aux, holomorphic, allow_int=False)


def _differentiate(
    name: str, function: Any, argnums: Any, has_aux: bool, holomorphic: bool, allow_int: bool
) -> Callable[..., Any]:
    require_function(name, "its first argument", function)
    original = Original(function)
    positions = read_positions(name, argnums, original)
    is_single, is_second = type(argnums) is int, name == "hessian"

    @boundary
    def call(*args: Any, **kwargs: Any) -> Any:
        require_positional(name, original, positions, args)
        chosen = tuple(args[position] for position in positions)
        refuse_strings(name, chosen)
        for position in () if allow_int else positions:
            label = original.name_at(position)
            if is_second or holomorphic:
                _require_kind(name, take_input(name, label, args[position]), label, holomorphic)
            else:
                take_input(name, label, args[position])

        def evaluate(value: Any) -> Any:
            given = dict(zip(positions, (value,) if is_single else value, strict=True))
            return original.function(*(given.get(index, arg) for index, arg in enumerate(args)), **kwargs)

        def first(value: Any) -> tuple[Any, Any]:
            inputs = Parts(value, is_inexact)
            flat = Flat(name, evaluate, inputs, has_aux)
            return widening(name, lambda: _reverse(name, flat, inputs, holomorphic), (args, kwargs, inputs.arrays))

        def second(value: Any) -> tuple[Any, Any]:
            inputs = Parts(value, is_inexact)
            flat = Flat(name, first, inputs, has_aux=True)
            return widening(name, lambda: _forward(flat, inputs), (args, kwargs, inputs.arrays))

        derivative, aux = (second if is_second else first)(chosen[0] if is_single else chosen)
        return (derivative, aux) if has_aux else derivative

    def retype(signature: Signature) -> Signature:
        types = signature.declared.types
        value: Type = types[RESULT]
        aux: Type = _UNKNOWN
        if has_aux:
            value, aux = value.items if isinstance(value, TupleType) and len(value.items) == 2 else (_UNKNOWN,) * 2
        wanted = tuple(types.get(original.name_at(position), _UNKNOWN) for position in positions)
        for _ in range(1 + is_second):
            value = _derivative_type(value, wanted[0] if is_single else TupleType(wanted))
        return with_types(signature, {**types, RESULT: TupleType((value, aux)) if has_aux else value})

    return original.finish(name, call, retype, original.is_typed)  # type: ignore[no-any-return]


def _reverse(name: str, flat: Flat, inputs: Parts, holomorphic: bool) -> tuple[Any, Any]:
    values, transposed, arrays = jax.vjp(flat, inputs.arrays, has_aux=True)
    if not values:
        summary = f"{name} needs a function that returns a floating tensor, but it returns {show(flat.result.value)}"
        raise DTypeError(summary, "a count or a comparison has no derivative", code="result-dtype")
    _require_kind(name, flat.result, "the result", holomorphic)
    (rows,) = jax.vmap(transposed)(_basis(values))
    blocks = [[_cut(row, 0, *span) for row in rows] for span in _spans(values)]
    value, aux = flat.outputs(arrays)
    return _nest(value, inputs.value, blocks), aux


def _forward(flat: Flat, inputs: Parts) -> tuple[Any, Any]:
    def push(directions: list[Any]) -> Any:
        return jax.jvp(flat, (inputs.arrays,), (directions,), has_aux=True)[1:]

    columns, arrays = jax.vmap(push, out_axes=(-1, None))(_basis(inputs.arrays))
    blocks = [[_cut(column, column.ndim - 1, *span) for span in _spans(inputs.arrays)] for column in columns]
    value, aux = flat.outputs(arrays)
    return _nest(value, inputs.value, blocks), aux


def _spans(arrays: list[Any]) -> list[tuple[Any, Any, tuple[int, ...]]]:
    """Where each array starts and stops if all their elements are laid in one row, and its shape."""
    shapes = [jnp.shape(array) for array in arrays]
    edges = itertools.accumulate(map(math.prod, shapes), initial=0)
    return [(*ends, shape) for ends, shape in zip(itertools.pairwise(edges), shapes, strict=True)]


def _basis(arrays: list[Any]) -> list[Any]:
    """For each element of any of the arrays, along a new first axis: arrays that are 1 there and 0 elsewhere."""
    spans = _spans(arrays)
    count, basis = spans[-1][1] if spans else 0, []
    for array, (start, stop, shape) in zip(arrays, spans, strict=True):
        rows, columns = (lax.broadcasted_iota("int32", (count, stop - start), axis) for axis in (0, 1))
        ones = rows == columns + jnp.asarray(start, "int32")
        basis.append(lax.reshape(ones.astype(jnp.result_type(array)), (count, *shape)))
    return basis


def _cut(array: Any, axis: int, start: int, stop: int, shape: tuple[int, ...]) -> Any:
    """A span of an axis, laid out in a shape."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    piece = lax.slice(array, (*[0] * axis, start, *[0] * len(after)), (*before, stop, *after))
    return lax.reshape(piece, (*before, *shape, *after))


def _nest(result: Any, argument: Any, blocks: list[list[Any]]) -> Any:
    """A tree like `result` of trees like `argument`. `blocks` has an array for each pair of floating leaves."""
    rows = iter(blocks)

    def by_argument(output: Any) -> Any:
        if not is_array(output):
            return output
        row = iter(next(rows)) if is_inexact(output) else None
        return jax.tree.map(lambda leaf: _block(output, leaf, row), argument, is_leaf=is_tensor)

    return jax.tree.map(by_argument, result, is_leaf=is_tensor)


def _block(output: Any, leaf: Any, row: Iterator[Any] | None) -> Any:
    if row is not None and is_inexact(leaf):
        array = next(row)
    elif not is_array(leaf):
        return leaf
    elif is_key(leaf):
        return jnp.broadcast_to(leaf, (*output.shape, *leaf.shape))
    else:
        array = jnp.zeros((*output.shape, *leaf.shape), leaf.dtype)
    return Tensor(array) if is_tensor(leaf) or (is_tensor(output) and is_inexact(leaf)) else array


def _require_kind(name: str, parts: Parts, label: str, holomorphic: bool) -> None:
    for position, array in enumerate(parts.arrays):
        if jnp.issubdtype(jnp.result_type(array), jnp.complexfloating) != holomorphic:
            found = f"{parts.path(label, position)} is {describe(array)}"
            if holomorphic:
                summary, repair = "with holomorphic, {} needs complex tensors", "convert it with `.astype(dsl.c64)`"
            else:
                summary = "{} needs real tensors"
                repair = (
                    "split it into real and imaginary parts, or pass `holomorphic=True` if the function is holomorphic"
                )
            raise DTypeError(f"{summary.format(name)}, but {found}", repair, code="dtype-set")


def _derivative_type(result: Type, argument: Type) -> Type:
    """The type of a Jacobian, or no type where it has no spelling."""
    if isinstance(result, TupleType):
        return TupleType(tuple(_derivative_type(item, argument) for item in result.items))
    if isinstance(result, ArrayType) and isinstance(argument, TupleType):
        return TupleType(tuple(_derivative_type(result, item) for item in argument.items))
    if not (isinstance(result, ArrayType) and isinstance(argument, ArrayType) and result.kind == argument.kind):
        return _UNKNOWN
    axes = (*result.axes, *argument.axes)
    return dataclasses.replace(argument, axes=axes) if sum(axis.variadic for axis in axes) < 2 else _UNKNOWN
