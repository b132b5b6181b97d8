"""Keeping 64 bits while `jax_enable_x64` is off, without changing JAX's defaults in the user's code.

An operator turns the flag on for its own kernel, in `exactly`. That is exact outside any transform, and under a
transform that is ready for 64 bits. Our transforms get ready in `widening`, which finds the least `Width` that
will do, and they call the user's function through `as_body`.
"""

import contextlib
import enum
import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from dsl._compat.x64 import explicit_x64_dtypes
from dsl._core.guards import run_guarded
from dsl._core.tensor import TensorBase
from typeclasses import DTypeError, TensorTypeError

P = ParamSpec("P")
R = TypeVar("R")

_DOUBLES = frozenset(map(np.dtype, (np.float64, np.complex128)))
WIDE = _DOUBLES | frozenset(map(np.dtype, (np.int64, np.uint64)))
_NAMES_WIDE = re.compile(r"(?:int|float|[iuf])64\b|(?:c|complex)128\b")


class Width(enum.IntEnum):
    """How much of a call keeps 64 bits."""

    NONE = 0
    """The user's own settings."""
    INTEGERS = 1
    """The flag stays off, and JAX lets an array that has 64 bits keep them."""
    FLOATS = 2
    """The flag is on around the transform, so that a Python float comes in whole, and off in the body.

    There JAX raises if code computes on a raw 64-bit array, since it would round that code's constants to f32.
    """
    ALL = 3
    """The flag is on in the body too. Only code on raw arrays needs this."""


_width = jax.make_user_context(Width.NONE)  # part of the key of JAX's caches

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


class _Eager(threading.local):
    state: Any = None
    """The state of a proof's trace that stands for a call outside any transform."""


_eager = _Eager()


class NeedsX64(DTypeError):
    """A 64-bit operation ran under a transform that would narrow it."""

    code = "x64"
    width = Width.ALL


def x64_enabled() -> bool:
    return bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]


def settings() -> tuple[bool, Width, bool]:
    """What a trace depends on, as a key."""
    return x64_enabled(), _width.value, _stands_for_eager()


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_transformed() -> bool:
    """Whether any of JAX's transforms is in progress."""
    return bool(get_opaque_trace_state() != _UNTRANSFORMED)


def dtypes_in(tree: Any) -> list[Any]:
    """The dtypes of the arrays. JAX narrows a NumPy array by its own rules, so that asks for nothing."""
    leaves = (leaf for leaf in jax.tree.leaves(tree) if not isinstance(leaf, np.ndarray | np.generic))
    return [getattr(leaf, "dtype", None) for leaf in leaves]


def require_kept(name: str, dtypes: Iterable[Any]) -> None:
    """Raise `NeedsX64` unless the transform in progress keeps these dtypes."""
    if not x64_enabled() and _width.value < (needed := _width_for(dtypes)) and not _stands_for_eager():
        raise _needs(name, needed)


def require_widened(name: str, inputs: Any) -> None:
    """For a compiled function, which skips `widening` if it can: raise `NeedsX64` if this trace should not have."""
    needed = _width_for(dtypes_in(inputs))
    if not x64_enabled() and (_width.value < needed or _width.value == Width.FLOATS):
        raise _needs(name, needed)


def exactly(name: str, compute: Callable[[], R], inputs: Any, dtypes: Iterable[Any]) -> R:
    """Run a kernel that involves these dtypes on `inputs` exactly, or raise `NeedsX64`."""
    needed = _width_for(dtypes)
    if not needed or x64_enabled():
        return compute()
    if _width.value == needed == Width.FLOATS and _has_rounded_scalar(inputs):
        raise _needs(name, Width.ALL)
    is_kept = _width.value >= needed or _stands_for_eager()
    if is_kept or not is_traced(inputs):
        with jax.enable_x64(True):
            result = compute()
        if is_kept or not is_traced(result):
            return result
    raise _needs(name, needed)


def flag_on_if_widened() -> contextlib.AbstractContextManager[Any]:
    """For an ONNX graph, which may use any dtype, and for tracing on a `ShapeDtypeStruct`, which JAX would narrow."""
    is_on = x64_enabled() or bool(_width.value) or _stands_for_eager()
    return jax.enable_x64(is_on)  # type: ignore[no-any-return]


def widening(name: str, compute: Callable[[], R], inputs: Any, found: list[Width] | None = None) -> R:
    """Run one of our transforms on `inputs`. A caller that keeps `found` spares the next such call the search."""
    if not is_transformed():
        compute = functools.partial(run_guarded, compute)
    if x64_enabled():
        with _scope(Width.ALL if _width.value else Width.NONE):  # a body sees the flag as its caller does
            return compute()
    needed = found[0] if found else _width_for(dtypes_in(inputs))
    outer = _width.value if is_transformed() and not _stands_for_eager() else None
    if outer is None:
        return _search(compute, needed, found)
    if needed <= outer:
        try:
            with _scope(outer):
                return compute()
        except NeedsX64 as error:
            needed = error.width
    # The transform around this one must widen, unless this one has no part in it.
    if not is_traced(inputs) and not is_traced(result := _search(compute, needed, found)):
        return result
    raise _needs(name, needed)


def widening_afresh(
    compute: Callable[[], R], dtypes: Iterable[Any], error_in: Callable[[R], BaseException | None] = lambda _: None
) -> R:
    """Run a trace of its own, such as a proof's, as `widening` would run a first call with these dtypes.

    `error_in` is for a trace that returns its error and does not raise it.
    """
    return compute() if x64_enabled() and not _width.value else _search(compute, _width_for(dtypes), None, error_in)


def as_body(function: Callable[P, R]) -> Callable[P, R]:
    """The user's function, for a transform to call under `widening`."""

    def body(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(False) if _width.value in (Width.INTEGERS, Width.FLOATS) else contextlib.nullcontext():
            return function(*args, **kwargs)

    return body


@contextlib.contextmanager
def as_if_eager(arguments: Any) -> Iterator[None]:
    """Inside a trace under `widening_afresh`, give the body the settings of a call that no transform surrounds.

    A raw 64-bit array among the arguments shows that the caller has the flag on, so then nothing changes.
    """
    raw = (x for x in jax.tree.leaves(arguments, _is_tensor) if not _is_tensor(x))
    if not _width.value or _width_for(dtypes_in(list(raw))):
        yield
        return
    outer, _eager.state = _eager.state, get_opaque_trace_state()
    try:
        with _scope(Width.NONE):
            yield
    finally:
        _eager.state = outer


def _stands_for_eager() -> bool:
    return _eager.state is not None and not _width.value and _eager.state == get_opaque_trace_state()


def _is_tensor(value: Any) -> bool:
    return isinstance(value, TensorBase)


def _search(
    compute: Callable[[], R], width: Width, found: list[Width] | None, error_in: Callable[[R], Any] = lambda _: None
) -> R:
    while True:
        try:
            with _scope(width):
                result = compute()
        except Exception as error:
            if (wider := _width_after(error, width)) is None:
                raise
        else:
            if (wider := _width_after(error_in(result), width)) is None:
                if found is not None:
                    found[:] = [width]
                return result
        width = wider


def _width_after(error: BaseException | None, width: Width) -> Width | None:
    """The next width to try, if the error may be due to this one."""
    if width == Width.ALL or not isinstance(error, TypeError | ValueError | OverflowError):
        return None
    if isinstance(error, NeedsX64):
        return max(error.width, Width(width + 1))
    # Beside f64, one of our errors may be about an f32 array that `jnp` made by default.
    is_ours = isinstance(error, TensorTypeError) and not (width == Width.FLOATS and isinstance(error, DTypeError))
    # JAX has no class for these errors.
    is_about_bits = isinstance(error, OverflowError) or _NAMES_WIDE.search(str(error))
    return Width(width + 1) if width and is_about_bits and not is_ours else None


@contextlib.contextmanager
def _scope(width: Width) -> Iterator[None]:
    if not (width or _width.value):
        yield
        return
    explicit = explicit_x64_dtypes("allow" if width == Width.INTEGERS else "error" if width else "warn")
    with _width(width), jax.enable_x64(width >= Width.FLOATS), explicit:
        yield


def _width_for(dtypes: Iterable[Any]) -> Width:
    wide = WIDE.intersection(dtypes)
    return Width.NONE if not wide else Width.INTEGERS if _DOUBLES.isdisjoint(wide) else Width.FLOATS


def _has_rounded_scalar(inputs: Any) -> bool:
    """Whether `jnp` made a scalar such as `jnp.sqrt(2.0)`, which would take a tensor's f64 with the digits of f32."""
    traced = (jax.typeof(leaf) for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer))
    return any(type_.weak_type and type_.dtype in (np.float32, np.complex64) for type_ in traced)


def _needs(name: str, width: Width) -> NeedsX64:
    error = NeedsX64(
        f"{name} cannot keep 64 bits under JAX's own transforms while `jax_enable_x64` is off",
        'call `jax.config.update("jax_enable_x64", True)`, or use dsl.jit, dsl.grad and dsl.vmap',
    )
    error.width = width
    return error
