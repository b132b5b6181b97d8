"""Watching JAX's symbolic dimensions. This is our one use of a private JAX class.

JAX answers `n == 1` with a quiet False and refuses `n > m`. While a proof runs, the methods here stand
in for that class's own: they hand each such question to the path being traced, and report each use of
a size that a proof cannot follow. Other threads and other sizes get JAX's behaviour.
"""

import contextlib
import functools
import gc
import inspect
import numbers
import sys
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, MethodWrapperType, WrapperDescriptorType
from typing import Any, Literal, Protocol

import jax
import numpy as np

from dsl._compat.bytecode import dropped_call, kind_at
from dsl._compat.frames import Owner, library_of, owner_of
from dsl._compat.ratios import note_product, note_ratio

_Size: Any = type(jax.export.symbolic_shape("n")[0])
_ALGEBRA_FILES = inspect.getfile(_Size).removesuffix(".py")
_NATIVE: dict[str, Any] = dict(vars(_Size))
_MEMBERS: dict[str, Any] = gc.get_referents(vars(_Size))[0]
"""`setattr` cannot give instances a `__class__`. Follow each change here with a `setattr`, which flushes caches."""
_TOO_LARGE = 2**31 - 1
"""Proofs assume that sizes fit an i32."""
_PRINTERS = frozenset({"print", "pprint", "log", "debug", "info", "warn", "warning", "error", "critical"})
_SPECIAL_METHODS = frozenset({"__eq__", "__ne__", "__repr__", "__str__", "__format__"})
_TREE_FILES = frozenset(map(inspect.getfile, (jax.tree.map, jax.tree_util.tree_map)))
"""Their functions call what they are given, so like the standard library's they act for their caller."""
_COMPARERS = frozenset({"eq", "ne", "contains", "count", "index", "countOf", "indexOf", "__eq__", "__ne__"})
_TRUTH_TESTS = ("jump", "TO_BOOL", "UNARY_NOT")
_HASH_HARMLESSLY = ("equinox", "flax")
"""These hash a size only for a cache of traces, or to refuse axes that differ."""

Relation = Literal["==", ">="]


class Path(Protocol):
    """One way through a function's branches on sizes. Each question is about `size <relation> 0`."""

    has_floats: bool
    """Whether arithmetic on a size, such as `n / 2`, gave a traced scalar where an int would give a float."""

    def owns(self, size: Any) -> bool:
        """Whether a symbolic size belongs to this path's trace."""

    def proves(self, size: Any, relation: Relation) -> bool:
        """Whether the claim holds at all sizes that lead down this path."""

    def is_bounded(self, size: Any, of_arrays: bool) -> bool:
        """Whether a size's sign is that of its huge constant, as dimensions fit an i32. `of_arrays`: products too."""

    def holds_at_sample(self, size: Any, relation: Relation) -> bool:
        """Whether the claim holds at the one set of sizes that this path follows."""

    def decide(self, size: Any, relation: Relation) -> bool:
        """Answer the claim, and have the other answer explored too if it is possible."""

    def give_up(self, reason: str, unless_it_raises: bool = False) -> None:
        """Record that this trace is no proof."""

    def show(self, size: Any) -> str:
        """A size in the names of the user's signature."""


class _Current(threading.local):
    path: Path | None = None


_current = _Current()
_paths: list[Path | None] = []
"""Those of every thread."""


def active_path() -> Path | None:
    return _current.path


class SizeAsNumber(TypeError):
    """Python needs the value of a symbolic size."""

    count: Any = None
    """The size, if the code that needs it calls `range`."""


def native_text(size: Any) -> str:
    """A size in JAX's own notation and variable names."""
    return str(_NATIVE["__str__"](size)) if type(size) is _Size else str(size)


def _watcher(size: Any) -> tuple[Path | None, Owner, FrameType]:
    """The path that must hear of an operation on a size, and who asked for the operation."""
    frame, path = sys._getframe(2), _current.path
    if frame.f_code.co_filename.startswith(_ALGEBRA_FILES):
        return None, Owner.JAX, frame
    while (owner := _owner(frame.f_code)) is Owner.PYTHON and frame.f_back is not None:
        frame = frame.f_back
    if path is not None and path.owns(size):
        return path, owner, frame
    for other in _paths.copy():
        if other is not None and other.owns(size) and (path is None or owner is Owner.USER):
            other.give_up("a size is used in another thread")
    return None, Owner.JAX, frame


def _owner(code: CodeType) -> Owner:
    is_of_dataclass = code.co_filename == "<string>" and code.co_name in ("__eq__", "__hash__", "__repr__")
    return Owner.PYTHON if is_of_dataclass or code.co_filename in _TREE_FILES else owner_of(code.co_filename)


def _behind(frame: FrameType, depth: int) -> FrameType | None:
    """The user's frame, if a size is asked about only because they compare or print an object that holds it."""
    for _ in range(depth):
        caller = frame.f_back
        while caller is not None and _owner(caller.f_code) is Owner.PYTHON:
            caller = caller.f_back
        if caller is None:
            return None
        if _owner(caller.f_code) is Owner.USER:
            return caller if frame.f_code.co_name in _SPECIAL_METHODS else None
        frame = caller
    return None


def _compares_for_user(frame: FrameType) -> bool:
    """Whether a comparison that seems to be JAX's is the user's: of objects that hold sizes, or by a C function."""
    if (user := _behind(frame, 3)) is not None:
        return _is_at(user, "compare") or not _COMPARERS.isdisjoint(user.f_code.co_names)
    # A function written in C, such as `operator.eq`, has no frame to tell it from the wrapper that calls it.
    return _is_at(frame, "call") and any(map(_is_comparer, frame.f_locals.values()))


def _is_comparer(value: Any) -> bool:
    function = value.func if type(value) is functools.partial else value
    is_native = type(function) in (BuiltinFunctionType, MethodWrapperType, WrapperDescriptorType)
    return is_native and function.__name__ in _COMPARERS


def _is_at(frame: FrameType, kind: str) -> bool:
    return kind_at(frame.f_code, frame.f_lasti) == kind


def _as_size(path: Path, value: Any) -> Any:
    """The other operand if it is an integer or a size of this path, or else None."""
    if type(value) is int or (type(value) is _Size and path.owns(value)):
        return value
    is_whole = isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value.is_integer())
    return int(value) if is_whole else None


def _equality(wanted: bool) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        if type(other) is _Size and other.scope is not self.scope:  # a cache compares the keys of two traces
            return not wanted
        path, asker, frame = _watcher(self)
        size = None if path is None else _as_size(path, other)
        if path is None or size is None:
            if path is not None and asker is Owner.USER and isinstance(other, np.ndarray | numbers.Number):
                path.give_up(f"a size is compared with a {type(other).__name__}")
            if asker is not Owner.JAX and hasattr(other, "shape"):
                return NotImplemented  # an array compares elementwise, as with an int
            return _NATIVE["__eq__"](self, other) == wanted
        difference = self - size
        if type(difference) is int:
            return (difference == 0) == wanted
        if asker is Owner.JAX and _compares_for_user(frame):
            asker = Owner.USER
        # JAX's own code is right for all sizes when told "unequal", except in its tests for an empty axis.
        if asker is Owner.JAX and not (type(size) is int and size == 0) and not path.holds_at_sample(difference, "=="):
            return not wanted
        # Its caches compare keys at random, and must not take this trace for one at the sample's sizes.
        if asker is Owner.JAX and type(size) is int and size > 0:
            return path.proves(difference, "==") == wanted
        return path.decide(difference, "==") == wanted

    return compare


def _ordering(name: str, sign: int, margin: int) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        path, asker, _ = _watcher(self)
        size = None if path is None else _as_size(path, other)
        if path is None or size is None:
            if path is not None and asker is Owner.USER and isinstance(other, np.ndarray):
                path.give_up("a size is compared with a NumPy array")
            if path is not None and asker is not Owner.JAX and hasattr(other, "shape") and not np.isscalar(other):
                return NotImplemented
            if path is not None and isinstance(other, float | np.floating):
                return _refuse(path, f"a size is compared with {other}")
            return _NATIVE[name](self, other)
        if type(size) is int and abs(size) >= _TOO_LARGE and path.is_bounded(self - size, asker is not Owner.USER):
            return (size < 0) == (sign > 0)
        return path.decide(sign * (self - size) - margin, ">=")

    return compare


def _extreme(name: str, sign: int) -> Callable[[Any, Any], Any]:
    def choose(self: Any, other: Any) -> Any:
        path, _, _ = _watcher(self)
        if path is not None and _as_size(path, other) is not None:
            if path.proves(sign * (self - other), ">="):
                return self
            if path.proves(sign * (other - self), ">="):
                return other
        return _NATIVE[name](self, other)

    return choose


def _division(name: str, reflected: bool) -> Callable[[Any, Any], Any]:
    def divide(self: Any, other: Any) -> Any:
        path, _, _ = _watcher(self)
        is_number = isinstance(other, int | float) or type(other) is _Size
        if path is not None and is_number:
            divisor = _as_size(path, self if reflected else other)
            if divisor is not None and path.decide(divisor, "=="):
                raise ZeroDivisionError("division by zero")
        result = _NATIVE[name](self, other)
        if path is not None and "truediv" in name and (whole := _as_size(path, other)) is not None:
            note_ratio(result, *((whole, self) if reflected else (self, whole)))
        return result

    return divide


def _product(name: str) -> Callable[[Any, Any], Any]:
    def multiply(self: Any, other: Any) -> Any:
        result = _NATIVE[name](self, other)
        if isinstance(other, float) and isinstance(result, jax.core.Tracer):
            note_product(result, self, other)
        return result

    return multiply


def _power(self: Any, exponent: Any, modulo: Any = None) -> Any:
    if type(exponent) is int and exponent >= 0:
        return _NATIVE["__pow__"](self, exponent, modulo)
    if not isinstance(exponent, int | float | np.number):
        return self.__jax_array__() ** exponent
    path, _, _ = _watcher(self)
    if path is not None and not path.proves(self - int(exponent < 0), ">="):
        _refuse(path, f"`{path.show(self)}` is raised to the power {exponent}, and may not be positive")
    # Like the Python float that an int would give, this is weakly typed. A branch on it stops the trace.
    return (self * 1.0) ** float(exponent)


def _exponent(self: Any, base: Any, modulo: Any = None) -> Any:
    path, _, _ = _watcher(self)
    if path is not None and type(base) is int and not path.proves(self, ">="):  # Python would give a float
        _refuse(path, f"`{path.show(self)}` is an exponent, and may be negative")
    return _NATIVE["__rpow__"](self, base, modulo)


def _truth(self: Any) -> bool:
    path, _, _ = _watcher(self)
    return path is None or not path.decide(self, "==")


def _hash(self: Any) -> Any:
    path, asker, frame = _watcher(self)
    if path is not None and asker is Owner.USER and library_of(frame.f_code.co_filename) not in _HASH_HARMLESSLY:
        path.give_up("a size is looked up in a dict, a set or a cache")
    return _NATIVE["__hash__"](self)


def _conversion(use: str, is_index: bool = False) -> Callable[[Any], Any]:
    def convert(self: Any) -> Any:
        path, asker, frame = _watcher(self)
        if frame.f_code.co_filename.startswith(_ALGEBRA_FILES) and use.startswith("as a Python int;"):
            return _NATIVE["__int__"](self)  # inside JAX's algebra, a size may be a constant
        if path is not None and frame is sys._getframe(1) and kind_at(frame.f_code, frame.f_lasti) in _TRUTH_TESTS:
            return int(not path.decide(self, "=="))  # `if parameter:` asks for its length
        if path is None or asker is Owner.JAX:  # JAX asks in order to learn whether a size is constant
            raise (TypeError if is_index else jax.errors.InconclusiveDimensionOperation)(
                "a symbolic size cannot stand for a number here"
            )
        if asker is Owner.USER and library_of(frame.f_code.co_filename):
            path.give_up(f"the size `{path.show(self)}` is used {use}")  # a library may catch the error
        # Only a propagating error stops the proof: NumPy tries conversions that it can do without.
        error = SizeAsNumber(f"the size `{path.show(self)}` is used {use}")
        error.count = self if is_index and "range" in frame.f_code.co_names else None
        raise error

    return convert


def _attribute(self: Any, name: str) -> Any:
    path, asker, _ = _watcher(self)
    if path is not None and asker is Owner.USER and hasattr(int, name):
        path.give_up(f"`.{name}` is taken of a size")
    raise AttributeError(f"a symbolic size has no attribute {name!r}")


def _pickled(self: Any, protocol: Any) -> Any:
    if (path := _watcher(self)[0]) is not None:
        path.give_up("a size is pickled")
    return object.__reduce_ex__(self, protocol)


def _as_array(self: Any) -> Any:
    if (path := _current.path) is not None and sys._getframe(1).f_code.co_filename.startswith(_ALGEBRA_FILES):
        path.has_floats = True
    return _NATIVE["__jax_array__"](self)


def _class(self: Any) -> type:
    """`isinstance` asks for this, and must tell the user's code what it would tell it of an int."""
    path, asker, _ = _watcher(self)
    return int if path is not None and asker is Owner.USER else type(self)


def _text(self: Any) -> str:
    path, asker, frame = _watcher(self)
    if path is None:
        return native_text(self)
    if asker is not Owner.USER and (user := _behind(frame, 8)) is not None:
        asker, frame = Owner.USER, user
    is_users = asker is Owner.USER and library_of(frame.f_code.co_filename) is None
    if is_users and dropped_call(frame.f_code, frame.f_lasti) not in _PRINTERS:
        path.give_up("a size is turned into text", unless_it_raises=True)
    return path.show(self)


def _refuse(path: Path, reason: str) -> Any:
    path.give_up(reason)
    raise jax.errors.InconclusiveDimensionOperation(reason)


_WATCHED: dict[str, Any] = {
    "__eq__": _equality(True),
    "__ne__": _equality(False),
    "__ge__": _ordering("__ge__", 1, 0),
    "__gt__": _ordering("__gt__", 1, 1),
    "__le__": _ordering("__le__", -1, 0),
    "__lt__": _ordering("__lt__", -1, 1),
    **{name: _extreme(name, 1 if "max" in name else -1) for name in ("max", "rmax", "min", "rmin")},
    **{f"__{name}__": _division(f"__{name}__", False) for name in ("floordiv", "mod", "divmod", "truediv")},
    **{f"__r{name}__": _division(f"__r{name}__", True) for name in ("floordiv", "mod", "divmod", "truediv")},
    **{name: _product(name) for name in ("__mul__", "__rmul__")},
    "__pow__": _power,
    "__rpow__": _exponent,
    "__bool__": _truth,
    "__abs__": lambda self: self.max(-self),
    "__pos__": lambda self: self,
    "__hash__": _hash,
    "__int__": _conversion("as a Python int; leave out `int(...)`"),
    "__index__": _conversion("as a Python int, as by `range(n)`, a loop or `len(x)`", is_index=True),
    "__float__": _conversion("as a Python float; compute with `n * 1.0` and operators in its place"),
    "__getattr__": _attribute,
    "__copy__": lambda self: self,
    "__deepcopy__": lambda self, memo: self,
    "__reduce_ex__": _pickled,
    "__jax_array__": _as_array,
    "__str__": _text,
    "__repr__": _text,
}

_lock = threading.Lock()


@contextlib.contextmanager
def watching(path: Path | None) -> Iterator[None]:
    """Hand this thread's questions about sizes to `path`. With no path, only `n ** -0.5` changes."""
    with _lock:
        if not _paths:
            _MEMBERS["__class__"] = property(_class)
            for name, method in _WATCHED.items():
                setattr(_Size, name, method)
        _paths.append(path)
    outer, _current.path = _current.path, path
    try:
        yield
    finally:
        _current.path = outer
        with _lock:
            _paths.remove(path)
            if not _paths:
                del _MEMBERS["__class__"]
            for name in () if _paths else _WATCHED:
                if name in _NATIVE:
                    setattr(_Size, name, _NATIVE[name])
                else:
                    delattr(_Size, name)
