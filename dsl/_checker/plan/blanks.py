"""Blanks: what stands for an argument that would have to be guessed, for as long as the code does not use it.

A verdict that was reached with a blank holds for any value in its place. The first use stops the check, which starts
again with a guess.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

import jax

from dsl._compat.frames import is_unknown, library_of
from dsl._core.proof import state
from dsl._signatures.decorators import RUN_TIME_CHECKERS
from dsl._signatures.signature import Signature

_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow")
_OPERATORS = (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift")
_USES = (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), "neg", "pos", "abs", "invert", "lt", "le", "gt", "ge")
_USES += ("bool", "int", "float", "complex", "index", "round", "floor", "ceil", "trunc", "array", "call", "enter")
_USES += ("exit", "len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem", "setattr", "delattr")


class Used(BaseException):
    """Stops a check whose code has used a blank. Not an `Exception`, so that the code does not swallow it."""


class LeftBlank(Exception):
    """Stops the planning of a case, which starts again with one more blank."""


class Blanks:
    """Those of one function, over all the starts of its check."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._paths: dict[str, bool] = {}
        """For each parameter or field that has been planned, whether it is left blank."""
        self._used: set[str] = set()
        self._for_proof: set[str] = set()
        """The blanks that only close a gap, which is of no use once another has opened."""
        self._is_stale = False
        self.trials: dict[Any, bool] = {}
        """What trial plans have shown with these blanks. Nested classes would else take exponential time."""
        self.lookups: dict[Any, Any] = {}
        """What has been read of classes, which every plan of every case needs again."""

    def leaves(self, path: str) -> bool:
        return self._paths.get(path, False)

    def offer(self, path: str, *, is_guess: bool = False, is_gap: bool = False) -> bool:
        """Say how an entry came out when it was planned. Gives whether it is left blank from now on."""
        if path not in self._paths:
            self._paths[path] = path not in self._used and (is_guess or (is_gap and not self._used))
            self._for_proof.update([] if is_guess else [path])
        return self._paths[path]

    def make(self, path: str) -> "Blank":
        blank = object.__new__(Blank)
        object.__setattr__(blank, "origin", (self, path))
        return blank

    def use(self, path: str) -> None:
        self._used.add(path)
        self._is_stale = True
        raise Used

    def glance(self, path: str) -> None:
        """A look that the checker, or a library that builds a record, takes at any value. Only others use it."""
        if state.scope is not None and not self._signature.is_init:
            self.use(path)
        frame: FrameType | None = sys._getframe()
        while frame is not None and not str(frame.f_globals.get("__name__")).startswith("dsl._checker.trace."):
            code, home = frame.f_code, self._signature.body.__code__.co_filename
            is_checked = code is Signature.check_result.__code__ or library_of(code.co_filename) in RUN_TIME_CHECKERS
            if state.checking and (is_checked or code.co_name == "__init__" or is_unknown(code.co_filename, home)):
                self.use(path)
            frame = frame.f_back

    def stop_if_used(self) -> None:
        """For after a trace, in which a bare `except` may have swallowed `Used`."""
        if self._is_stale:
            raise Used

    def started_over(self) -> Self:
        self._paths = dict.fromkeys({*filter(self.leaves, self._paths)} - self._used - self._for_proof, True)
        self._is_stale, self.trials = False, {}
        return self


class Blank:
    """Notices every use but `is`, `type`, `callable` and `match`, which `trace/blind_spots.py` listens for."""

    __slots__ = ("origin",)

    def __getattribute__(self, name: str) -> Any:
        _glance(self)
        if name != "__class__":
            raise AttributeError(name)
        return Blank

    def __eq__(self, other: object) -> bool:
        _glance(self)
        return self is other

    def __hash__(self) -> int:
        _glance(self)
        return id(self)

    def __repr__(self) -> str:
        _glance(self)
        return "<any value>"


def use(blank: Blank, *args: Any, **kwargs: Any) -> None:
    blanks, path = object.__getattribute__(blank, "origin")
    blanks.use(path)


def _glance(blank: Blank) -> None:
    blanks, path = object.__getattribute__(blank, "origin")
    blanks.glance(path)


def _flatten(blank: Blank) -> tuple[tuple[()], Callable[[], Blank]]:
    _glance(blank)
    return (), lambda: blank


for _name in _USES:
    setattr(Blank, f"__{_name}__", use)
jax.tree_util.register_pytree_node(Blank, _flatten, lambda held, children: held())
