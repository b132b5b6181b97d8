"""`einsum` and `rearrange`."""

import functools
import string
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.proof import state
from dsl._core.sizes import describe, is_size
from dsl._ops.declare import operator
from dsl._ops.halves import widen_half
from dsl._ops.patterns.binding import Binding, Shape
from dsl._ops.patterns.parsing import Label, Term, labels_of, parse
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E, N
from typeclasses import ShapeError


class _Type(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


@operator
def einsum(pattern: str, /, *tensors: Tensor[N]) -> Tensor[N]:
    """Multiply tensors along the axes that share a name, and sum over the names that the result lacks.

    The pattern lists each tensor's axes, then `->`, then the result's. Names are whole words, and each is
    one size: nothing broadcasts. `...` or `*batch` stands for any number of axes, `1` for an axis of size 1,
    and `(heads d)` for one axis made of two. A name used twice in one tensor takes the diagonal.

    >>> x, w = dsl.tensor([[1, 2, 3], [4, 5, 6]]), dsl.tensor([1, 0, 1])
    >>> einsum("batch feature, feature -> batch", x, w).tolist()
    [4, 10]
    >>> einsum("batch feature, batch -> feature", x, w)
    Traceback (most recent call last):
    dsl.ShapeError: einsum needs one size for `batch`, but it is both `2` and `3`
      = 'batch feature' is i32[2 3], 'batch' is i32[3]
      = axes that share a name share a size: rename one, or reorder the names to match the operand
    """
    parsed = parse("einsum", pattern)
    if len(tensors) != len(parsed.inputs):
        raise ShapeError(
            f"einsum's pattern {pattern!r} describes {len(parsed.inputs)} tensors, but it got {len(tensors)}",
            "separate the tensors' axes with commas",
            code="pattern",
        )
    arrays = [tensor.array for tensor in tensors]
    types = tuple([_Type(array.shape, array.dtype) for array in arrays])
    if _is_eager(*arrays):
        return Tensor(_compiled_einsum(pattern, types)(*arrays))
    return Tensor(_plan_einsum(pattern, types)(*arrays))


@operator
def rearrange(x: Tensor[E], pattern: str, /, **sizes: int) -> Tensor[E]:
    """Reorder, split and merge axes: `rearrange(x, "batch seq (heads d) -> batch heads seq d", heads=8)`.

    The pattern lists the axes of `x`, then `->`, then the result's; each name appears once on each side.
    `(a b)` is one axis with `a` varying slowest, and `sizes` gives all but one factor of each group on the
    left. `...` or `*batch` stands for any number of axes, and `1` or `()` for an axis of size 1.

    >>> rearrange(dsl.tensor([0, 1, 2, 3, 4, 5]), "(row column) -> column row", row=2).tolist()
    [[0, 3], [1, 4], [2, 5]]
    >>> rearrange(dsl.tensor([0, 1, 2, 3, 4]), "(row column) -> column row", row=2)
    Traceback (most recent call last):
    dsl.ShapeError: rearrange cannot split `5` into `(row column)`: `2` does not divide it
      = '(row column)' is i32[5], with row=2
    """
    array = x.array
    if type(pattern) is str and _is_eager(array) and all(type(size) is int for size in sizes.values()):
        return Tensor(_compiled_rearrange(pattern, array.shape, array.dtype, *sizes.items())(array))
    return Tensor(_plan_rearrange(pattern, array.shape, array.dtype, *sizes.items())(array))


def _is_eager(*arrays: Any) -> bool:
    """Whether a plan may be cached: under a trace, sizes may be symbolic and names must be checked anew."""
    for array in arrays:
        if isinstance(array, jax.core.Tracer):
            return False
    return not state.checking


def _plan_einsum(text: str, types: tuple[_Type, ...]) -> Any:
    pattern = parse("einsum", text)
    binding = Binding(pattern, types, {})
    letters: dict[tuple[str, int], str] = {}

    def subscripts(term: Term) -> str:
        return "".join(letters.setdefault(axis, _letter(len(letters))) for axis in binding.axes(term))

    equation = f"{','.join(map(subscripts, pattern.inputs))}->{subscripts(pattern.output)}"
    # JAX adds up an axis that only one operand has in that operand's dtype, even if it has 16 bits.
    terms = [subscripts(term) for term in (*pattern.inputs, pattern.output)]
    has_plain_sum = any(sum(letter in term for term in terms) == 1 for letter in letters.values())

    def contract(*arrays: jax.Array) -> jax.Array:
        operands = map(widen_half, arrays) if has_plain_sum else arrays
        result = jnp.einsum(equation, *(_split(binding, *pair) for pair in zip(pattern.inputs, operands, strict=True)))
        return _merge(binding, pattern.output, result.astype(arrays[0].dtype))

    return contract


def _letter(index: int) -> str:
    return string.ascii_letters[index] if index < len(string.ascii_letters) else chr(0x100 + index)


def _plan_rearrange(text: str, shape: Shape, dtype: np.dtype[Any], *sizes: tuple[str, int]) -> Any:
    pattern = parse("rearrange", text)
    (source,), target = pattern.inputs, pattern.output
    names = [label.text for label in labels_of(source) if not label.is_variadic]
    for name, size in sizes:
        if name not in names:
            raise ShapeError(f"rearrange was given `{name}=`, which {text!r} does not name", code="pattern")
        if not is_size(size):
            raise TypeError(f"rearrange needs an int for `{name}`, but got {describe(size)}")
        if size < 0:
            repair = "leave a size out to have it inferred"
            raise ShapeError(f"rearrange got the negative size {name}={size}", repair, code="pattern")
    given = {name: int(size) if isinstance(size, np.integer) else size for name, size in sizes}
    binding = Binding(pattern, [_Type(shape, dtype)], given)
    order = list(map(binding.axes(source).index, binding.axes(target)))

    def move(array: jax.Array) -> jax.Array:
        return _merge(binding, target, jax.lax.transpose(_split(binding, source, array), order))

    return move


def _split(binding: Binding, term: Term, array: jax.Array) -> jax.Array:
    return jax.lax.reshape(array, binding.split_shape(term)) if _has_groups(term) else array


def _merge(binding: Binding, term: Term, array: jax.Array) -> jax.Array:
    return jax.lax.reshape(array, binding.merged_shape(term)) if _has_groups(term) else array


def _has_groups(term: Term) -> bool:
    return not all(isinstance(entry, Label) for entry in term)


@functools.lru_cache(maxsize=512)
def _compiled_einsum(*key: Any) -> Any:
    return jax.jit(_plan_einsum(*key), inline=True)


@functools.lru_cache(maxsize=512)
def _compiled_rearrange(*key: Any) -> Any:
    return jax.jit(_plan_rearrange(*key), inline=True)
