"""What stands between the object that users call and the function that its annotations were written for."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from dsl._compat.frames import Owner, library_of, owner_of
from dsl._compat.linen import is_method_wrapper

TRUSTED = "__dsl_trusted__"
"""The attribute of a wrapper whose body no proof enters."""
RUN_TIME_CHECKERS = ("beartype", "jaxtyping")


class Decorators(NamedTuple):
    bare: Callable[..., Any]
    """What the annotations are sure to describe."""
    may_change_it: bool = False
    """Whether there is a decorator around `bare` that may take or return something else, as `jax.vmap` does."""
    only_check: bool = False
    """Whether each of those is a run-time type checker."""


def decorators_of(function: Any) -> Decorators:
    outer: list[Any] = []

    def is_described(wrapper: Any) -> bool:
        if is_ours(wrapper) or isinstance(wrapper, jax.custom_vjp | jax.custom_jvp):
            return True
        outer.extend(() if is_method_wrapper(wrapper) else [wrapper])
        return False

    bare = inspect.unwrap(function, stop=is_described)
    only_check = all(inspect.isfunction(f) and library_of(f.__code__.co_filename) in RUN_TIME_CHECKERS for f in outer)
    return Decorators(bare, bool(outer), only_check)


def is_ours(wrapper: Any) -> bool:
    """Whether a function is a wrapper that `dsl.typed`, `dsl.jit` or one of our transforms made."""
    return inspect.isfunction(wrapper) and owner_of(wrapper.__code__.co_filename) is Owner.LANGUAGE


def is_opted_out(function: Any) -> bool:
    """Whether `typing.no_type_check` is among a function's decorators."""
    marked = inspect.unwrap(function, stop=lambda wrapper: hasattr(wrapper, "__no_type_check__"))
    return bool(getattr(marked, "__no_type_check__", False))
