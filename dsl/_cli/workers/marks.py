"""What the user's modules hold, so as to tell whether a check has changed something that another file could see."""

import collections
import gc
import itertools
from collections.abc import Collection, Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

_MOST_OBJECTS = 200_000
_CONTAINERS = (list, tuple, set, collections.deque)
_NAMESPACES = ("SimpleNamespace", "Namespace")


def held_by(modules: Collection[ModuleType]) -> list[Any]:
    """Their globals and what those hold, in order. A library's instances are not opened, since they keep caches."""
    own = {vars(module).get("__name__") for module in modules}
    found, seen = [value for module in modules for value in _attributes(module)], set[int]()
    for value in itertools.islice(found, _MOST_OBJECTS):  # it grows as it is read
        if id(value) not in seen:
            seen.add(id(value))
            found += *_parts(value, own), None  # or an item could move to the next list unnoticed
    return found


def _parts(value: Any, own: Collection[object]) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, dict):
        return itertools.chain.from_iterable(dict.items(value))
    for container in (container for container in _CONTAINERS if issubclass(cls, container)):
        return container.__iter__(value)
    if cls is FunctionType and value.__globals__.get("__name__") in own:
        return value.__defaults__, value.__kwdefaults__, value.__closure__, *_attributes(value)
    if cls is CellType:
        return gc.get_referents(value)  # it may be empty
    if issubclass(cls, type):
        return _attributes(value)
    return _attributes(value) if cls.__module__ in own or cls.__name__ in _NAMESPACES else ()


def _attributes(value: Any) -> list[Any]:
    """Read past any `__getattr__`, which may compute anything."""
    try:
        names = vars(value) if issubclass(type(value), type) else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return []
    return [part for name, part in list(names.items()) if not str(name).startswith("__")]
