"""What Flax's own errors say about the program."""

from collections.abc import Sequence
from types import FrameType
from typing import Any

from dsl._checker.outcome import Kind
from dsl._checker.plan.frameworks.loaded import derives_from, gradient_descent, loaded
from dsl._compat.frames import library_of

_TAKE_AN_OPTION = ("flax.linen.merge_param", "flax.nnx.module.first_from")
"""These raise if an option such as `deterministic` is given neither to a layer nor to its call."""


def kind_of(exception: BaseException, raiser: FrameType) -> Kind | None:
    if derives_from(type(exception), "flax.errors.ScopeParamShapeError"):
        return Kind.FAULT
    codes = (function.__code__ for function in map(loaded, _TAKE_AN_OPTION) if function)
    return Kind.REFUSED if raiser.f_code in codes else None


def unprepared(frames: Sequence[FrameType]) -> str | None:
    """If an error is that of an object which a caller would have prepared otherwise, what to do about it."""
    held = [frame.f_locals if library_of(frame.f_code.co_filename) == "flax" else {} for frame in frames]
    optimizers = (names["self"] for names in held if derives_from(type(names.get("self")), "flax.nnx.Optimizer"))
    if any(getattr(optimizer, "tx", None) is gradient_descent() for optimizer in optimizers):
        return "the optimiser was taken for plain gradient descent on every `Param`; check a call with your own"
    module: Any = held[-1].get("self") if held else None
    if derives_from(type(module), "flax.nnx.MultiHeadAttention") and held[-1].get("decode") is True:
        return "check a call after `init_cache`" if getattr(module, "cached_key", ...) is None else None
    if derives_from(type(module), "flax.linen.Module") and module.scope is None:
        return "it needs a module that is bound to its variables; check a call or a caller"
    return None
