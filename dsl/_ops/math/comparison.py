"""Elementwise comparison and selection."""

from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from dsl._core.sizes import describe
from dsl._ops.declare import compiled, operator
from dsl._ops.keys import is_key, takes_keys
from dsl._ops.operands import broadcast_shape, default_dtype, operand_list, operands, scalar
from dsl._ops.tensor import Tensor
from dsl._ops.variables import E, Ordered, R, Scalar
from typeclasses import DTypeError, bool_


@operator
def equal(x1: Tensor[E] | Scalar | str | bytes, x2: Tensor[E] | Scalar | str | bytes, /) -> Tensor[bool_]:
    """Whether elements are equal: `x1 == x2`. Strings compare too."""
    return Tensor(jnp.equal(*operands("equal", x1, x2)))


@operator
def not_equal(x1: Tensor[E] | Scalar | str | bytes, x2: Tensor[E] | Scalar | str | bytes, /) -> Tensor[bool_]:
    """Whether elements differ: `x1 != x2`. Strings compare too."""
    return Tensor(jnp.not_equal(*operands("not_equal", x1, x2)))


@operator
def less(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[bool_]:
    """Whether each element of `x1` is below that of `x2`: `x1 < x2`."""
    return Tensor(jnp.less(*operands("less", x1, x2)))


@operator
def less_equal(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[bool_]:
    """Whether each element of `x1` is at most that of `x2`: `x1 <= x2`."""
    return Tensor(jnp.less_equal(*operands("less_equal", x1, x2)))


@operator
def greater(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[bool_]:
    """Whether each element of `x1` is above that of `x2`: `x1 > x2`."""
    return Tensor(jnp.greater(*operands("greater", x1, x2)))


@operator
def greater_equal(x1: Tensor[Ordered] | Scalar, x2: Tensor[Ordered] | Scalar, /) -> Tensor[bool_]:
    """Whether each element of `x1` is at least that of `x2`: `x1 >= x2`."""
    return Tensor(jnp.greater_equal(*operands("greater_equal", x1, x2)))


def _where_keys(condition: Any, x1: Any, x2: Any, /) -> jax.Array:
    if not (is_key(x1) and is_key(x2) and x1.dtype == x2.dtype):
        summary = f"where needs two keys of one kind, but x1 is {describe(x1)} and x2 is {describe(x2)}"
        raise DTypeError(summary, "make both with `dsl.random.key` or `dsl.random.split`", code="key")
    where(condition, True, False)  # for its checks of the condition
    broadcast_shape("where", condition, Tensor(x1), Tensor(x2))
    return jnp.where(condition.array, x1, x2)


@overload
def where(
    condition: Tensor[bool_], x1: Tensor[E] | Scalar | str | bytes, x2: Tensor[E] | Scalar | str | bytes, /
) -> Tensor[E]: ...
@overload
def where(condition: Tensor[bool_], x1: jax.Array, x2: jax.Array, /) -> jax.Array: ...
@operator  # type: ignore[misc]
@takes_keys(_where_keys)
def where(
    condition: Tensor[bool_], x1: Tensor[E] | Scalar | str | bytes, x2: Tensor[E] | Scalar | str | bytes, /
) -> Tensor[E]:
    """Take `x1` where `condition` holds, and `x2` elsewhere. Two scalars give bool, i32, f32, c64 or strings.

    It also chooses between random keys.

    >>> dsl.where(dsl.tensor([True, False]), 1, 0.5).tolist()
    [1.0, 0.5]
    """
    if type(x1) is Tensor and type(x2) is Tensor:
        broadcast_shape("where", condition, x1, x2)
        return Tensor(_where(condition.array, x1.array, x2.array))
    if type(x1) is Tensor:
        mask, array = operands("where", condition, x1)
        return Tensor(_where(mask, array, scalar("where", x2, array.dtype)))
    if type(x2) is Tensor:
        mask, array = operands("where", condition, x2)
        return Tensor(_where(mask, scalar("where", x1, array.dtype), array))
    if isinstance(x1, str | bytes):
        return where(condition, Tensor(np.array(x1, object)), x2)
    dtype = default_dtype(x1, x2)
    return Tensor(_where(condition.array, scalar("where", x1, dtype), scalar("where", x2, dtype)))


_where = compiled(jnp.where)


@operator
def clip(x: Tensor[R], /, min: Tensor[R] | Scalar | None = None, max: Tensor[R] | Scalar | None = None) -> Tensor[R]:
    """Limit each element to the range from `min` to `max`. None leaves that side open.

    >>> dsl.clip(dsl.tensor([-5, 2, 9]), 0, 6).tolist()
    [0, 2, 6]
    """
    array, *bounds = operand_list("clip", x, *[bound for bound in (min, max) if bound is not None])
    return Tensor(jnp.clip(array, None if min is None else bounds[0], None if max is None else bounds[-1]))
