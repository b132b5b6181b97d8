"""A guard: a primitive that hands on an array of integers, and says what its elements have to be.

The checker reads guards as claims to prove. `dsl.jit` removes those that it can prove, and the rest check as they run.
"""

import contextlib
import enum
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from dsl._compat.frames import user_frame
from dsl._compat.lowering import device_count, is_for_export
from dsl._core import alarms
from dsl._core.proof import state

R = TypeVar("R")
_LEVELS = ("off", "calls", "full")


class Role(enum.Enum):
    INDEX = enum.auto()
    MEANT = enum.auto()
    """An index that may be out of range. Only the checker sees it."""
    DIVISOR = enum.auto()
    """Its elements must be outside the range, which holds only 0."""
    CLAIM = enum.auto()
    """`dsl.within`, of a result or of a callee's argument."""
    PREMISE = enum.auto()
    """`dsl.within`, of an argument of the function that is being proved. Only the checker sees it."""


class Demand(NamedTuple):
    role: Role
    before: str
    after: str
    """The words of the error, on each side of the value."""
    also: int | None = None
    """One more value that is admitted."""
    place: str = ""

    def error(self, value: int) -> Exception:
        if self.role is Role.DIVISOR:
            return ZeroDivisionError(self.before + self.place + self.after)
        summary, _, notes = self.after.partition("\n")
        return IndexError(f"{self.before}{value}{summary}{self.place}\n{notes}".rstrip())


_are_on = jax.make_user_context(None)  # part of the key of JAX's caches
guard_p = Primitive("dsl_guard")
"""Its operands are the array and, if only some elements count, a mask of those."""


def check_level() -> str:
    """`DSL_CHECK`, which relaxes a whole process."""
    level = os.environ.get("DSL_CHECK", "").strip().lower() or "full"
    if level not in _LEVELS:
        raise ValueError(f"DSL_CHECK is {level!r}, but must be `calls`, `off` or unset")
    return level


def are_guards_on() -> bool:
    return state.checking if _are_on.value is None else bool(_are_on.value)


def with_guards() -> contextlib.AbstractContextManager[Any]:
    """For code that `dsl` compiles."""
    return _are_on(_are_on.value is not False)  # type: ignore[no-any-return]


def without_guards() -> contextlib.AbstractContextManager[Any]:
    """For an export, which cannot call back into Python."""
    return _are_on(False)  # type: ignore[no-any-return]


def run_guarded(compute: Callable[[], R]) -> R:
    """Run one of our transforms that no other surrounds."""
    if check_level() == "off":
        return compute()
    try:
        with with_guards():
            result = compute()
    except alarms.CARRIERS as carrier:
        alarms.raise_carried(carrier)
        raise
    alarms.settle(result)
    return result


def guard(array: Any, low: Any, end: Any, demand: Demand) -> Any:
    """A traced array, whose elements have to be in `low <= x < end`."""
    if not are_guards_on() or (demand.role is Role.MEANT and not state.checking):
        return array
    # A compiled function is traced for its first caller, so a claim on its arguments can name no line.
    if not state.checking and demand.role is not Role.CLAIM and (frame := user_frame()) is not None:
        demand = demand._replace(place=f"\n  --> {frame.f_code.co_filename}:{frame.f_lineno}")
    return guard_p.bind(array, low=low, end=end, demand=demand)


def breaches(array: Any, low: int, end: int, demand: Demand) -> Any:
    """A mask of the elements of a NumPy or JAX array that break a demand."""
    limits = jnp.iinfo(array.dtype)
    least, most = max(low, limits.min), min(end - 1, limits.max)
    inside = (array >= array.dtype.type(least)) & (array <= array.dtype.type(most)) if least <= most else array != array
    if demand.also is not None and limits.min <= demand.also <= limits.max:
        inside |= array == array.dtype.type(demand.also)
    return inside if demand.role is Role.DIVISOR else ~inside


def check_now(array: Any, *counted: Any, low: int, end: int, demand: Demand) -> Any:
    values = np.asarray(array)
    wrong = values[functools.reduce(np.logical_and, counted, breaches(values, low, end, demand))]
    if wrong.size:
        raise demand.error(int(wrong.max()))
    return array


def _check(array: Any, *counted: Any, low: int, end: int, demand: Demand, is_on_several_devices: bool) -> Any:
    def fail(octets: Any) -> Any:
        alarms.sound(demand.error(int(np.frombuffer(np.asarray(octets), dtype)[0])), is_on_several_devices)
        return np.zeros((), np.int8)

    def call_back(worst: Any) -> Any:
        # JAX would narrow 64 bits on their way to the callback.
        return jax.pure_callback(fail, jax.ShapeDtypeStruct((), np.int8), lax.bitcast_convert_type(worst, np.uint8))

    dtype = array.dtype
    with jax.enable_x64(True) if dtype.itemsize == 8 else contextlib.nullcontext():
        wrong = functools.reduce(jnp.logical_and, counted, breaches(array, low, end, demand))
        worst = jnp.max(array, where=wrong, initial=dtype.type(jnp.iinfo(dtype).min))
        zero = lax.cond(wrong.any(), call_back, lambda _: np.zeros((), np.int8), worst)
        return array + zero.astype(dtype)  # or XLA would remove the callback


def _lower(context: Any, array: Any, *counted: Any, **params: Any) -> Any:
    if is_for_export(context) or params["demand"].role in (Role.MEANT, Role.PREMISE) or not context.avals_in[0].size:
        return [array]
    is_on_several_devices = device_count(context) > 1
    alarms.expect(is_on_several_devices)
    check = functools.partial(_check, **params, is_on_several_devices=is_on_several_devices)
    return mlir.lower_fun(check, multiple_results=False)(context, array, *counted)


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[Any, int]:
    if len(operands) == 1:
        return guard_p.bind(*operands, **params), axes[0]
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    return guard_p.bind(*(batching.bdim_at_front(x, axis, size) for x, axis in pairs), **params), 0


guard_p.def_impl(check_now)
guard_p.def_abstract_eval(lambda array, *_, **__: array)
mlir.register_lowering(guard_p, _lower)
batching.primitive_batchers[guard_p] = _batch
