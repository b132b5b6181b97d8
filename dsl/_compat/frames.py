"""Whose code a stack frame runs: ours, JAX's or the user's."""

import enum
import functools
import os
import re
import sys
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

import jax
import jaxlib
import opt_einsum

import typeclasses
from dsl._compat.installed import PACKAGE
from dsl._compat.installed import is_installed as is_installed


class Owner(enum.Enum):
    USER = enum.auto()
    LANGUAGE = enum.auto()
    JAX = enum.auto()
    PYTHON = enum.auto()  # the standard library, which acts for its caller


class Site(NamedTuple):
    """One instruction of the user's code."""

    code: CodeType
    lasti: int


def _folder(file: str | None) -> str:
    return os.path.dirname(file or "") + os.sep


_FOLDERS = (
    (PACKAGE + "nn" + os.sep, Owner.USER),  # written in the language, like any user's library
    (os.path.join(PACKAGE, "_compat", "indexing.py"), Owner.JAX),  # it stands in for one of JAX's functions
    (PACKAGE, Owner.LANGUAGE),
    (_folder(typeclasses.__file__), Owner.LANGUAGE),
    (_folder(jax.__file__), Owner.JAX),
    (_folder(jaxlib.__file__), Owner.JAX),
    (_folder(opt_einsum.__file__), Owner.JAX),
    ("<frozen ", Owner.PYTHON),
)
_GENERATED = "<@"
"""The start of the file name of beartype's wrappers."""
_LIBRARIES = ("dsl", "beartype", "chex", "einops", "equinox", "flax", "jaxtyping", "numpy", "optax", "wadler_lindig")


@functools.lru_cache(maxsize=4096)
def owner_of(filename: str) -> Owner:
    for folder, owner in _FOLDERS:
        if filename.startswith(folder):
            return owner
    if filename.startswith(_folder(os.__file__)) and not is_installed(filename):
        return Owner.PYTHON
    return Owner.USER


def is_own(filename: str, home: str) -> bool:
    """Whether a file is the user's, or belongs to the same installed library as the file `home`. For messages only."""
    if owner_of(filename) is not Owner.USER or filename.startswith(_GENERATED):
        return False
    package = re.match(r".*-packages[/\\][^/\\]+[/\\]?", home)
    is_with_home = is_installed(home) and filename.startswith(package[0] if package else _folder(home))
    return is_with_home or not is_installed(filename)


@functools.lru_cache(maxsize=4096)
def library_of(filename: str) -> str | None:
    """The well-known library that a file belongs to, wherever it is installed.

    These turn sizes into text, and catch errors, only to word their own messages.
    """
    if filename.startswith(_GENERATED):
        return "beartype"
    files = ((name, getattr(sys.modules.get(name), "__file__", None)) for name in _LIBRARIES)
    return next((name for name, file in files if file and filename.startswith(_folder(file))), None)


def is_unknown(filename: str, home: str) -> bool:
    """Whether a proof of a function in the file `home` must assume nothing about the code in a file."""
    return owner_of(filename) is Owner.USER and library_of(filename) in (None, library_of(home))


def user_frame() -> FrameType | None:
    """The innermost frame of the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and owner_of(frame.f_code.co_filename) is not Owner.USER:
        frame = frame.f_back
    return frame


def traceback_entries(error: BaseException) -> list[TracebackType]:
    """An error's traceback, outermost entry first."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries
