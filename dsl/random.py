"""Random tensors from explicit keys.

A key is an ordinary JAX key array, annotated with jaxtyping's `PRNGKeyArray`. One key always gives the same
values, so `split` it for each draw. Arguments have the names and the order of `jax.random`.
"""

import math
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._core.frames import boundary
from dsl._core.precision import is_traced
from dsl._core.sizes import describe, is_size, is_symbolic, max_size
from dsl._ops.axes import resolve_axis
from dsl._ops.creation import Shape, read_shape, read_size, result_dtype
from dsl._ops.declare import operator
from dsl._ops.drawing.arguments import check_key, draw, read_parameter, require_fit, require_values, working
from dsl._ops.drawing.continuous import (
    beta,
    cauchy,
    chisquare,
    dirichlet,
    gamma,
    laplace,
    logistic,
    lognormal,
    multivariate_normal,
    t,
)
from dsl._ops.drawing.counts import binomial, poisson
from dsl._ops.math.sorting import searchsorted
from dsl._ops.tensor import Tensor
from dsl._ops.variables import Axis, E, F, I, NumpyDType
from typeclasses import DTypeError, Floating, Integral, ShapeError, bool_, f32, i32

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "gumbel",
    "key",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "randint",
    "split",
    "t",
    "truncated_normal",
    "uniform",
]


@boundary
def key(seed: int | Tensor[Integral]) -> jax.Array:
    """The key for a seed from 0 to `2**64 - 1`. Every bit counts, with or without x64."""
    number = _read_number("key", "seed", seed, 64)
    if is_traced(number):
        return jax.random.key(number)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.random.key(number)


@boundary
def split(key: jax.Array, num: Shape = 2) -> jax.Array:
    """An array of `num` independent keys, to unpack or to `vmap` over.

    >>> first, second = split(key(0))
    """
    check_key("split", key)
    return jax.random.split(key, read_shape("split", num))


@boundary
def fold_in(key: jax.Array, data: int | Tensor[Integral]) -> jax.Array:
    """A new key for each `data` from 0 to `2**32 - 1`, such as the number of a step."""
    check_key("fold_in", key)
    return jax.random.fold_in(key, _read_number("fold_in", "data", data, 32))


@overload
def normal(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def normal(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def normal(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Normal values with mean 0 and variance 1.

    >>> normal(split(key(0), 4), (3,))
    Traceback (most recent call last):
    dsl.ShapeError: normal needs one key, but got a batch of keys of shape [4]
      = take one, as in `keys[0]`, or `vmap` over them
    """
    return draw("normal", jax.random.normal, key, shape, dtype)


@overload
def gumbel(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def gumbel(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def gumbel(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Gumbel values with location 0 and scale 1."""
    return draw("gumbel", jax.random.gumbel, key, shape, dtype)


@overload
def exponential(key: jax.Array, shape: Shape = (), dtype: None = None) -> Tensor[f32]: ...
@overload
def exponential(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType = ...) -> Tensor[F]: ...
@operator
def exponential(key: jax.Array, shape: Shape = (), dtype: type[F] | NumpyDType | None = None) -> Tensor[F]:
    """Exponential values with mean 1."""
    return draw("exponential", jax.random.exponential, key, shape, dtype)


@operator
def uniform(
    key: jax.Array,
    shape: Shape = (),
    dtype: type[F] | NumpyDType | None = None,
    minval: Tensor[F] | float = 0.0,
    maxval: Tensor[F] | float = 1.0,
) -> Tensor[F]:
    """Uniform values from `minval` up to but not including `maxval`, f32 by default."""
    check_key("uniform", key)
    shape, result = read_shape("uniform", shape), result_dtype("uniform", dtype, f32, minval=minval, maxval=maxval)
    low, high = _read_interval("uniform", shape, result, minval=minval, maxval=maxval)
    if any(isinstance(bound, np.ndarray) and np.isinf(bound) for bound in (low, high)):
        raise ValueError(f"uniform needs finite bounds, but got {minval} and {maxval}")
    work = working(result)
    values = jax.random.uniform(key, shape, work, low.astype(work), high.astype(work)).astype(result)
    # Rounding can reach the upper bound.
    return Tensor(jnp.where(values < high, values, _next_after(high, low)))


@operator
def truncated_normal(
    key: jax.Array,
    lower: Tensor[F] | float,
    upper: Tensor[F] | float,
    shape: Shape = (),
    dtype: type[F] | NumpyDType | None = None,
) -> Tensor[F]:
    """Standard normal values, given that they lie between `lower` and `upper`; f32 by default."""
    name = "truncated_normal"
    check_key(name, key)
    shape, result = read_shape(name, shape), result_dtype(name, dtype, f32, lower=lower, upper=upper)
    low, high = (
        bound.astype(working(result)) for bound in _read_interval(name, shape, result, lower=lower, upper=upper)
    )
    return Tensor(jax.random.truncated_normal(key, low, high, shape, working(result)).astype(result))


@operator
def randint(
    key: jax.Array,
    shape: Shape,
    minval: Tensor[I] | int,
    maxval: Tensor[I] | int,
    dtype: type[I] | NumpyDType | None = None,
) -> Tensor[I]:
    """Uniform integers from `minval` up to but not including `maxval`, i32 by default."""
    check_key("randint", key)
    shape, result = read_shape("randint", shape), result_dtype("randint", dtype, i32, minval=minval, maxval=maxval)
    limits, work = jnp.iinfo(result), result if result.itemsize >= 4 else i32.dtype
    if not (isinstance(maxval, int | np.integer) and maxval == limits.max + 1):
        low, high = _read_interval("randint", shape, result, minval=minval, maxval=maxval)
        return Tensor(jax.random.randint(key, shape, low.astype(work), high.astype(work), work).astype(result))
    # The dtype cannot hold this `maxval`, so draw one lower, or take plain bits for the whole range.
    low = jnp.asarray(read_parameter("randint", "minval", minval, shape, result))
    lower = jax.random.randint(key, shape, (low - 1).astype(work), np.array(limits.max, work), work).astype(result)
    bits = jax.random.bits(key, shape, np.dtype(f"u{result.itemsize}"))
    return Tensor(jnp.where(low == np.array(limits.min, result), lax.bitcast_convert_type(bits, result), lower + 1))


@operator
def bernoulli(key: jax.Array, p: Tensor[Floating] | float = 0.5, shape: Shape | None = None) -> Tensor[bool_]:
    """True with probability `p`. The shape is that of `p` by default."""
    check_key("bernoulli", key)
    shape = getattr(p, "shape", ()) if shape is None else read_shape("bernoulli", shape)
    dtype = result_dtype("bernoulli", None, f32, p=p)
    chance = read_parameter("bernoulli", "p", p, shape, dtype).astype(working(dtype))
    require_values("bernoulli", "p", p, chance, "from 0 to 1", lambda p: (p >= 0) & (p <= 1))
    return Tensor(jax.random.uniform(key, shape, chance.dtype) < chance)


@operator
def categorical(key: jax.Array, logits: Tensor[Floating], axis: Axis = -1, shape: Shape | None = None) -> Tensor[i32]:
    """Positions along `axis`, drawn with the probabilities `softmax(logits, axis)`.

    The result has the other axes of `logits`. For several draws, give a `shape` that ends in those axes.
    """
    check_key("categorical", key)
    scores = jnp.moveaxis(logits.array, resolve_axis("categorical", logits, axis), -1).astype(working(logits.dtype))
    *batch, classes = scores.shape
    if classes < 1:
        raise ShapeError(f"categorical needs at least one class, but logits is {describe(logits)}", code="empty")
    shape = tuple(batch) if shape is None else read_shape("categorical", shape)
    require_fit("categorical", "the other axes of logits", tuple(batch), shape)
    noise = jax.random.gumbel(key, (*shape, classes), scores.dtype)
    return Tensor(lax.argmax(noise + jnp.broadcast_to(scores, noise.shape), len(shape), np.int32))


@overload
def permutation(key: jax.Array, x: int, axis: Axis = 0) -> Tensor[i32]: ...
@overload
def permutation(key: jax.Array, x: Tensor[E], axis: Axis = 0) -> Tensor[E]: ...
@operator
def permutation(key: jax.Array, x: Tensor[E] | int, axis: Axis = 0) -> Tensor[E]:
    """`x` shuffled along an axis, or for an int the numbers below it in a random order."""
    check_key("permutation", key)
    if not isinstance(x, Tensor):
        return Tensor(_shuffled(key, read_size("permutation", "x", x)))
    along = resolve_axis("permutation", x, axis)
    return Tensor(jnp.take(x.array, _shuffled(key, x.shape[along]), along, mode="clip"))


@operator
def choice(
    key: jax.Array,
    a: Tensor[E] | int,
    shape: Shape = (),
    replace: bool = True,
    p: Tensor[Floating] | None = None,
    axis: Axis = 0,
) -> Tensor[E]:
    """Slices of `a` along an axis, or for an int numbers below it, drawn in proportion to the weights `p`.

    `shape` takes the place of the axis. Without `replace`, nothing is drawn twice.
    """
    check_key("choice", key)
    shape = read_shape("choice", shape)
    along = resolve_axis("choice", a, axis) if isinstance(a, Tensor) else 0
    size, count = a.shape[along] if isinstance(a, Tensor) else read_size("choice", "a", a), math.prod(shape)
    if size < 1 and count > 0:
        raise ShapeError(f"choice cannot draw `{count}` from an empty set", code="empty")
    if not replace and count > size:
        raise ShapeError(f"choice cannot draw `{count}` from `{size}` without replacement", code="size")
    if p is not None:
        _check_weights(p, size, 1 if replace else count)
    if p is None and replace:
        drawn = jax.random.randint(key, shape, 0, max_size(size, 1), np.int32)
    elif p is None:
        drawn = _shuffled(key, size)
    else:
        weights = p.array.astype(working(p.dtype))
        drawn = _weighted(key, weights, shape) if replace else _weighted_order(key, weights)
    if not replace:
        drawn = drawn.at[lax.iota(np.int32, count)].get(mode="clip").reshape(shape)
    return Tensor(jnp.take(a.array, drawn, along, mode="clip") if isinstance(a, Tensor) else drawn)


def _read_number(name: str, label: str, value: Any, bits: int) -> Any:
    """An unsigned integer of at most `bits` bits."""
    number: Any = value.array if isinstance(value, Tensor) else jnp.asarray(value) if is_symbolic(value) else value
    is_array = isinstance(number, jax.Array | np.ndarray) and jnp.issubdtype(number.dtype, jnp.integer)
    is_integer = is_size(number) or (is_array and not number.ndim)
    if not is_integer:
        raise DTypeError(f"{name} needs one integer for {label}, but got {describe(value)}", code="key")
    if not is_traced(number):
        if not 0 <= int(number) < 2**bits:
            raise ValueError(f"{name} needs {label} to be from 0 to 2**{bits} - 1, but it is {number}")
        return np.dtype(f"u{bits // 8}").type(int(number))
    if number.dtype.itemsize * 8 > bits and not number.weak_type:
        repair = "convert it with `.astype(dsl.u32)`"
        raise DTypeError(f"{name} takes {bits} bits, but {label} is {describe(value)}", repair, code="key")
    return number.astype(np.uint64 if bits == number.dtype.itemsize * 8 == 64 else np.uint32)


def _read_interval(name: str, shape: tuple[int, ...], dtype: np.dtype[Any], **bounds: Any) -> tuple[Any, Any]:
    low, high = (read_parameter(name, label, value, shape, dtype) for label, value in bounds.items())
    first, second = bounds.values()
    if is_size(first) and is_size(second):
        is_empty = first >= second
    else:
        is_empty = not is_traced((low, high)) and not (np.asarray(low) < np.asarray(high)).all()
    if is_empty:
        found = " and ".join(describe(b) if isinstance(b, Tensor) else f"`{b}`" for b in bounds.values())
        raise ValueError(f"{name} needs {' < '.join(bounds)}, but got {found}")
    return low, high


def _next_after(start: Any, towards: Any) -> Any:
    return jnp.nextafter(lax.stop_gradient(jnp.asarray(start)), lax.stop_gradient(jnp.asarray(towards)))


def _check_weights(p: Tensor[Any], size: int, needed: int) -> None:
    if p.ndim != 1 or p.shape[0] != size:
        raise ShapeError(f"choice needs a weight for each of `{size}` options, but p is {describe(p)}", code="size")
    if not is_traced(p):
        weights = np.asarray(p.array).astype(np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("choice needs finite weights that are at least 0; for logits, use `categorical`")
        positive = int(np.count_nonzero(weights))
        if positive < needed:
            raise ValueError(f"choice needs at least `{needed}` weights above 0, but p has {positive}")


def _shuffled(key: jax.Array, size: int) -> jax.Array:
    # A sort by 64 random bits: JAX's own shuffle needs a concrete size to count its rounds.
    high, low = jax.random.bits(key, (2, size), np.uint32)
    return lax.sort((high, low, lax.iota(np.int32, size)), num_keys=2)[2]


def _weighted(key: jax.Array, weights: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    # A parallel sum can change by rounding where a weight is 0; the running maximum cannot.
    totals = lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))
    targets = totals.max(initial=0) * (1 - jax.random.uniform(key, shape, weights.dtype))
    return searchsorted(Tensor(totals), Tensor(targets)).array


def _weighted_order(key: jax.Array, weights: jax.Array) -> jax.Array:
    scores = jnp.log(weights) + jax.random.gumbel(key, weights.shape, weights.dtype)
    return lax.sort((-scores, lax.iota(np.int32, weights.shape[0])), num_keys=1)[1]
