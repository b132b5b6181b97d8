"""The named axes of collectives such as `pmean`: which one JAX misses, and how one can have a symbolic size."""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax

from dsl._compat.frames import Owner, owner_of, traceback_entries

LAX: Any = sys.modules["jax._src.lax.lax"]


class Unbound(NamedTuple):
    name: Hashable
    bound: tuple[Hashable, ...]
    """The axes that were mapped at that point."""


def unbound_axis(exception: BaseException) -> Unbound | None:
    """JAX raises a plain `NameError`, from a frame that holds the name and the axes."""
    entries = traceback_entries(exception) if type(exception) is NameError else []
    if not entries or owner_of(entries[-1].tb_frame.f_code.co_filename) is not Owner.JAX:
        return None
    held = entries[-1].tb_frame.f_locals
    name, axes = held.get("name", held.get("axis_name")), held.get("axis_env", held.get("self"))
    sizes = getattr(axes, "axis_sizes", None)
    return None if name is None or sizes is None else Unbound(name, tuple(sizes))


def constant_like(example: Any, value: Any) -> Any:
    """In place of `LAX._const`, by which every collective that needs the size of its axis turns it into an int."""
    is_size = type(example) in (int, float) and jax.export.is_symbolic_dim(value)
    return value if is_size else LAX._const(example, value)
