"""Telling a framework's classes without importing it."""

import functools
import sys
from typing import Any


def loaded(name: str) -> Any:
    """A member such as `flax.nnx.Module`, or None if the user's code has not imported its module."""
    module, _, member = name.rpartition(".")
    return getattr(sys.modules.get(module), member, None)


def derives_from(cls: Any, name: str) -> bool:
    base = loaded(name)
    return base is not None and isinstance(cls, type) and base in cls.__mro__


def is_of_framework(cls: type) -> bool:
    """Whether a class is the framework's own, such as `eqx.nn.Linear`."""
    return cls.__module__.partition(".")[0] in ("equinox", "flax")


@functools.cache
def gradient_descent() -> Any:
    """What the optimisers that the checker makes up are known by. Flax imports Optax."""
    return loaded("optax.sgd")(0.1)
