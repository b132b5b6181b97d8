"""A call's untyped values, copied for each trace so that a proof cannot change the caller's own.

Pickle does the walking, in memory: it knows every kind of object, and keeps what is shared or cyclic so.
"""

import enum
import inspect
import io
import pickle
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from dsl._checker.case import Build, Call, CannotBuild, Inputs
from dsl._compat.frames import is_unknown
from dsl._core.tensor import TensorBase

_MOST_OBJECTS = 200_000
_CONTAINERS = (type(None), bool, str, bytes, tuple, list, dict)


class Copies(pickle.Pickler):
    def __init__(self, values: list[Any], call: Call, plan_array: Callable[[Any], Build]) -> None:
        """Notes in `call` what the values hold. `plan_array` gives a stand-in for an array or a tensor."""
        super().__init__(file := io.BytesIO())
        self._call, self._plan_array, self._count = call, plan_array, 0
        self._parts: list[Build] = []
        self._arrays: dict[int, tuple[Any, Build]] = {}
        try:
            self.dump(values)
        except Exception as error:
            raise CannotBuild(f"a proof needs its own copy of the untyped arguments, but {error}") from None
        self._pickled = file.getvalue()
        call.structure.append(self._pickled)

    def __call__(self, inputs: Inputs) -> list[Any]:
        if inputs.untyped is None:
            inputs.untyped = _Loader(self._pickled, lambda index: self._parts[index](inputs)).load()
        return inputs.untyped

    def persistent_id(self, value: Any) -> int | None:
        self._count += 1
        if self._count > _MOST_OBJECTS:
            raise ValueError(f"they have more than {_MOST_OBJECTS} parts")
        if type(value) in _CONTAINERS or (part := self._plan_part(value)) is None:
            return None
        self._parts.append(part)
        return len(self._parts) - 1

    def _plan_part(self, value: Any) -> Build | None:
        """None for an object that pickle is to take apart."""
        call, array = self._call, value.array if isinstance(value, TensorBase) else value
        if isinstance(array, jax.Array | jax.ShapeDtypeStruct):
            if id(value) not in self._arrays:  # one array in two places stays one
                self._arrays[id(value)] = value, self._plan_array(value)
            return self._arrays[id(value)][1]
        if isinstance(array, np.ndarray):
            call.particulars.append((array.shape, array.dtype))
            call.untyped_sizes.update(array.shape)
            value = np.broadcast_to(array, array.shape, subok=True) if value is array else value  # a read-only view
        elif isinstance(value, int | float | complex | np.generic):
            call.particulars.append((type(value), value))
            call.untyped_sizes.update([abs(int(value))] if isinstance(value, int | np.integer) else ())
        elif isinstance(value, type | np.dtype | enum.Enum):
            call.structure.append(value)
            call.code.append(value)
        elif _is_kept(value) or _is_token(value):
            call.particulars.append(_identity(value))
            call.code.append(value)
        elif hasattr(type(value), "__del__"):
            raise ValueError(f"a {type(value).__name__} cannot be copied safely")
        else:
            return None
        return lambda inputs: value


class _Loader(pickle.Unpickler):
    def __init__(self, pickled: bytes, load_part: Callable[[int], Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._load_part = load_part

    def persistent_load(self, index: int) -> Any:
        return self._load_part(index)


def _is_kept(value: Any) -> bool:
    """Whether a value is code, a sentinel or one of JAX's immutable objects, which a copy could not stand for."""
    if inspect.isroutine(value):
        return isinstance(getattr(value, "__self__", None), ModuleType | type | None)
    is_of_jax = type(value).__module__.partition(".")[0] in ("jax", "jaxlib") and not jax.tree_util.is_tree_node(
        type(value)
    )
    is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
    return is_of_jax or is_wrapper or type(value) is object or isinstance(value, ModuleType | np.ufunc)


def _is_token(value: Any) -> bool:
    """Whether an object of the user's is compared by identity, and holds no more than the check can put back."""
    cls = type(value)
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    is_plain = cls.__eq__ is object.__eq__ and cls.__new__ is object.__new__ and bool(cls.__dictoffset__)  # type: ignore[comparison-overlap]
    return (
        is_plain and is_unknown(file, "") and all(isinstance(v, int | float | str | None) for v in vars(value).values())
    )


def _identity(value: Any) -> Any:
    """A key that keeps nothing alive: a closure may hold a model's weights."""
    try:
        return id(value), weakref.ref(value)
    except TypeError:
        return id(value)
