"""Which of JAX's functions has brought a value to us, for an error that names the cause."""

import inspect
import itertools
import sys
from collections.abc import Iterator
from types import FrameType

import jax

from dsl._compat.frames import Owner, owner_of

_MAPS = frozenset(
    inspect.unwrap(function).__code__ for function in (jax.tree_util.tree_map, jax.tree_util.tree_map_with_path)
)


def _frames() -> Iterator[FrameType]:
    """The stack, from the innermost frame that is not ours."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _owner(frame) is Owner.LANGUAGE:
        frame = frame.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def _owner(frame: FrameType) -> Owner:
    return owner_of(frame.f_code.co_filename)


def is_under_tree_map() -> bool:
    """Whether a function that was given to `jax.tree.map` is running."""
    return any(frame.f_code in _MAPS for frame in _frames())


def is_called_by_jax() -> bool:
    frame = next(_frames(), None)
    return frame is not None and _owner(frame) is Owner.JAX


def is_array_demanded() -> bool:
    """Whether `jax.numpy` is testing an argument, and will raise unless it is an array."""
    frames = itertools.takewhile(lambda frame: _owner(frame) is Owner.JAX, _frames())
    return any(f.f_code.co_name == "check_arraylike" and not f.f_locals.get("emit_warning") for f in frames)
