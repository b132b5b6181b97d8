"""What Flax's own errors say about the program."""

from types import FrameType

from dsl._checker.outcome import Kind
from dsl._checker.plan.frameworks.loaded import derives_from, loaded

_TAKE_AN_OPTION = ("flax.linen.merge_param", "flax.nnx.module.first_from")
"""These raise if an option such as `deterministic` is given neither to a layer nor to its call."""


def kind_of(exception: BaseException, raiser: FrameType) -> Kind | None:
    if derives_from(type(exception), "flax.errors.ScopeParamShapeError"):
        return Kind.FAULT
    codes = (function.__code__ for function in map(loaded, _TAKE_AN_OPTION) if function)
    return Kind.REFUSED if raiser.f_code in codes else None
