"""Tracebacks that end at the user's line."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

import typeclasses
from dsl._compat.frames import Owner, owner_of, traceback_entries
from dsl._core.proof import state
from dsl._core.spellings import suggest_keyword

P = ParamSpec("P")
R = TypeVar("R")


def hide_internals(error: BaseException) -> None:
    """Leave only the user's frames in the traceback of an error that the language raised.

    Follow it with a bare `raise`, which does not add the current frame again.
    """
    entries = traceback_entries(error)
    raised_by_us = bool(entries) and owner_of(entries[-1].tb_frame.f_code.co_filename) is Owner.LANGUAGE
    if raised_by_us:
        suggest_keyword(error, (value for entry in reversed(entries) for value in entry.tb_frame.f_locals.values()))
    if state.checking:  # the checker reads who raised the error
        return
    if raised_by_us or isinstance(error, typeclasses.TensorTypeError):
        kept = None
        for entry in reversed(entries):
            if owner_of(entry.tb_frame.f_code.co_filename) is Owner.USER:
                kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error.__traceback__ = kept
        # JAX's offer to show its own frames cannot be kept.
        if notes := [note for note in vars(error).pop("__notes__", ()) if "JAX_TRACEBACK_FILTERING" not in note]:
            error.__notes__ = notes


def boundary(function: Callable[P, R]) -> Callable[P, R]:
    """Make the tracebacks of a public function's errors end at the line that called it."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            hide_internals(error)
            raise

    return call


def call_jax(function: Callable[..., R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
    """Call a function on raw arrays for the user. By this frame the checker knows that no operator guards the call."""
    return function(*args, **kwargs)
