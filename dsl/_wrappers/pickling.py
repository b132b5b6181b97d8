"""Pickling `dsl.jit(f)` where the name `f` still means the bare function.

Pickle saves a function by its name and offers it no hook, so such a wrapper is an object that passes for a function.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from dsl._wrappers.contract import ATTRIBUTE

D = TypeVar("D", bound=Callable[..., Any])


class _Function(functools.partial[Any]):
    __slots__ = ("_recipe",)
    _recipe: Callable[[], Any]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__qualname__ if _has_its_name(self) else (self._recipe, ())

    def __repr__(self) -> str:
        return repr(self.func)


def picklable(decorator: D) -> D:
    """Have what a decorator makes of a named function pickle as the call that made it."""

    @functools.wraps(decorator)
    def decorate(function: Any = None, /, **options: Any) -> Any:
        made = decorator(function, **options)
        if type(made) is not types.FunctionType or not (type(function) is _Function or _has_its_name(function)):
            return made
        wrapper = _Function(made)
        vars(wrapper).update(vars(made), __module__=made.__module__, __doc__=made.__doc__)
        wrapper._recipe = functools.partial(decorate, function, **options)
        if (contract := getattr(made, ATTRIBUTE)).wrapper is made:
            contract.wrapper = wrapper
        return wrapper

    return cast(D, decorate)


def _has_its_name(function: Any) -> bool:
    module, path = sys.modules.get(function.__module__), getattr(function, "__qualname__", "").split(".")
    return functools.reduce(lambda outer, name: getattr(outer, name, None), path, module) is function
