"""A digest of a value that a file cannot hold, by which `load` tells whether the program's value is the saved one.

Equal values have equal digests in any process, so no address or hash of a string may go into one.
"""

import copyreg
import dataclasses
import functools
import hashlib
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from dsl._core.tensor import TensorBase
from dsl.io._encoding import is_key

_MAX_DEPTH = 40
_NUMBERS = bool | int | float | complex


def fingerprint(value: Any) -> str:
    return _Digests().of(value, 0)


class _Digests:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # the value is held so that its id stays its own

    def of(self, value: Any, depth: int) -> str:
        if type(value) is float and value.is_integer():
            value = int(value)  # optax's schedules turn their own ints into floats when first called
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return ascii(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "cycle"
            try:
                digests = [self.of(part, depth + 1) for part in _parts(value)] if depth < _MAX_DEPTH else []
            except Exception:  # a lock or a device has no state to give, and refuses in its own way
                digests = []
            if isinstance(value, set | frozenset):
                digests.sort()
            text = f"{type(value).__name__}({','.join(digests)})"
            self._known[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()[:16]
        return self._known[id(value)][1]


def _parts(value: Any) -> Iterator[Any]:
    """What a value's behaviour depends on, short of globals."""
    if isinstance(value, TensorBase):
        yield value.array
    elif isinstance(value, jax.Array | np.ndarray | np.generic):
        array = np.asarray(
            jax.random.key_data(value) if isinstance(value, jax.Array) and is_key(value.dtype) else value
        )
        yield from (array.dtype.name, array.shape)
        yield array.tolist() if array.dtype.kind in "OT" else hashlib.sha256(array.tobytes()).hexdigest()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, type | types.ModuleType | np.ufunc):
        yield value.__name__
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, sorted(value.keywords.items()))
    elif isinstance(value, types.MethodType | types.BuiltinFunctionType):
        is_bound = not isinstance(value.__self__, types.ModuleType)
        yield from (value.__name__, value.__self__ if is_bound else None)
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_names, value.co_consts)
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    elif callable(value) and hasattr(value, "__wrapped__"):
        # Beside its options, a wrapper holds caches, which change as it is called.
        yield from (value.__wrapped__, [cell for cell in _cells(value) if isinstance(cell, _NUMBERS)])
    elif isinstance(value, types.FunctionType):
        # Bytecode changes with Python's version, so it stands in only for a missing name.
        yield value.__code__ if value.__name__ == "<lambda>" else value.__name__
        yield from (value.__defaults__, value.__kwdefaults__, _cells(value))
    else:
        yield from _state(value)


def _cells(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if cell != types.CellType()]


def _state(value: Any) -> list[Any]:
    """What `copy` would make an object from."""
    reduce: Any = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except TypeError:
        return [re.sub(r"0x[0-9a-fA-F]+", "", repr(value))]
    if isinstance(reduced, str):
        return [reduced]
    cached = [name for name in dir(type(value)) if isinstance(getattr(type(value), name), functools.cached_property)]
    arguments, state, *items = (*reduced[1:5], None, None, None)[:4]
    if isinstance(state, dict):
        state = {name: state[name] for name in sorted(state, key=str) if name not in cached}
    return [arguments, state, *(list(each or ()) for each in items)]
