"""Typed calls that a check has already traced. A model's second block, or its next case, need not be traced again."""

import contextlib
import enum
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import get_opaque_trace_state

from dsl._checker.ir.primitives import STAND_IN
from dsl._checker.trace.path import SymbolicPath
from dsl._core.precision import WIDE, settings
from dsl._core.records import INVARIANTS, assemble, field_names, is_named_tuple
from dsl._core.sizes import is_symbolic
from dsl._ops import Tensor
from dsl._sizes.expressions import Expr, evaluate, is_condition, names_in, substitute
from dsl._sizes.polynomials import simplify

_WHOLE = [np.dtype(code) for code in "?" + np.typecodes["AllInteger"]]
_PLAIN = (types.NoneType, bool, int, float, str, type, np.dtype, enum.Enum)


class _Lemma(NamedTuple):
    facts: tuple[Expr, ...]
    """What the trace assumed of the arguments' sizes."""
    result: Any


class _Opaque(Exception):
    """A value has more to it than its type."""


class Lemmas:
    def __init__(self) -> None:
        self._proved: dict[Any, _Lemma] = {}
        self._barred: set[object] = set()
        self._reused: set[object] = set()
        """The code of the functions that the latest trace did not enter."""
        self._latest: list[tuple[set[str], set[Expr]]] = []
        """The names and the facts of the lemmas that the latest trace made."""

    def clear(self) -> None:
        self._proved.clear()

    def bar(self, codes: Iterable[object]) -> bool:
        """Have every call of these functions traced. Gives whether the latest trace left one out."""
        self._barred.update(codes)
        return not self._barred.isdisjoint(self._reused)

    def caller(self, path: SymbolicPath) -> Callable[[tuple[object, ...], Any, Callable[[], Any]], Any]:
        """What makes the typed calls of the trace in progress."""
        self._latest, self._reused = [], set()
        outermost = get_opaque_trace_state()

        def call(function: tuple[object, ...], arguments: Any, run: Callable[[], Any]) -> Any:
            # A transform does more with a call than find its type: `grad` runs its rules for derivatives.
            return self._call(path, function, arguments, run) if get_opaque_trace_state() == outermost else run()

        return call

    def account_for(self, path: SymbolicPath, zeros: Iterable[Any]) -> bool:
        """Whether the latest lemmas have the facts for what was shown to be 0 only after their trace had ended."""
        for size in zeros:
            grounds, about = path.grounds_for_zero(size), names_in(path.expression(size))
            concerned = (facts for names, facts in self._latest if names.issuperset(about))
            if grounds is None or not all(facts.issuperset(grounds) for facts in concerned):
                return False
        return True

    def _call(self, path: SymbolicPath, function: tuple[object, ...], arguments: Any, run: Callable[[], Any]) -> Any:
        """The result of `run`, or a stand-in of its type if such a call passed before under any names."""
        coder = _Coder(path)
        try:
            types_in = coder.encode(arguments)
        except _Opaque:
            return run()
        key = (function, settings(), types_in, tuple(path.space.minimums[name] for name in coder.names))
        lemma = self._proved.get(key)
        is_usable = lemma is not None and self._barred.isdisjoint(function)
        if lemma is not None and is_usable and path.assumes([coder.restore(fact) for fact in lemma.facts]):
            self._reused.update(function)
            return coder.decode(lemma.result)
        used, branches = len(path.used), len(path.branches)
        result = run()
        coder.is_closed = True
        try:
            is_general = len(path.branches) == branches and not (path.gap or path.minor_gap)
            if is_general and coder.encode(arguments) == types_in:
                # What JAX has cached from earlier in the trace rests on the facts that were used then.
                earlier = path.grounds_about(coder.names)
                facts = dict.fromkeys((*earlier, *path.used[used:]))
                self._proved[key] = _Lemma(tuple(map(coder.rename, facts)), coder.encode(result, is_result=True))
                self._latest.append((set(coder.names), set(facts)))
        except _Opaque:
            pass
        return result


class _Coder:
    """Turns values into their types, with the free names numbered in order of appearance."""

    def __init__(self, path: SymbolicPath) -> None:
        self.names: dict[str, str] = {}
        self.is_closed = False
        self._path = path
        self._renamed: dict[Expr, Expr] = {}

    def encode(self, value: Any, is_result: bool = False) -> Any:
        cls = type(value)
        if cls is Tensor or (isinstance(value, jax.core.Tracer) and not is_result):
            array = value.array if cls is Tensor else value
            # A constant's values may be checked, and a stand-in with no axes would be one.
            if not isinstance(array, jax.core.Tracer) or (is_result and not array.shape):
                raise _Opaque
            if is_result and array.dtype in _WHOLE:  # an index may be made of its values
                raise _Opaque
            if cls is Tensor and jax.typeof(array).weak_type:  # raw JAX would promote it unlike a stand-in
                raise _Opaque
            return Tensor if cls is Tensor else jax.typeof(array).weak_type, array.dtype, *map(self._size, array.shape)
        if isinstance(value, _PLAIN):
            return None, cls, value
        if cls in (tuple, list):
            return cls, *(self.encode(item, is_result) for item in value)
        if cls is dict and not is_result and all(type(name) is str for name in value):
            return cls, *((name, self.encode(item)) for name, item in value.items())
        if is_named_tuple(cls) or (INVARIANTS in vars(cls) and len(vars(value)) == len(field_names(cls))):
            return cls, *(self.encode(getattr(value, name), is_result) for name in field_names(cls))
        if is_symbolic(value):
            return int, self._size(value)
        raise _Opaque

    def decode(self, code: Any) -> Any:
        cls, *rest = code
        if cls is None:
            return rest[1]
        if cls is int:
            return evaluate(self.restore(rest[0]), self._path.variables)
        if cls is Tensor:
            shape = [evaluate(self.restore(size), self._path.variables) for size in rest[1:]]
            with jax.enable_x64(True) if rest[0] in WIDE else contextlib.nullcontext():
                return Tensor(jax.lax.broadcast_in_dim(checkpoint_name(np.zeros((), rest[0]), STAND_IN), shape, ()))
        items = map(self.decode, rest)
        return cls(items) if cls in (tuple, list) else assemble(cls, dict(zip(field_names(cls), items, strict=True)))

    def rename(self, expr: Expr) -> Expr:
        if expr not in self._renamed:
            for name in names_in(expr):
                if name not in self.names and (self.is_closed or self._path.is_static(name)):
                    raise _Opaque
                self.names.setdefault(name, f"#{len(self.names)}")
            self._renamed[expr] = _normal(substitute(expr, self.names.__getitem__))
        return self._renamed[expr]

    def restore(self, expr: Expr) -> Expr:
        names = list(self.names)
        return _normal(substitute(expr, lambda number: names[int(number[1:])]))

    def _size(self, size: Any) -> Expr:
        if type(size) is not int and not (is_symbolic(size) and self._path.owns(size)):
            raise _Opaque
        return self.rename(self._path.expression(size))


def _normal(expr: Expr) -> Expr:
    return (expr[0], *map(_normal, expr[1:])) if isinstance(expr, tuple) and is_condition(expr) else simplify(expr)
