"""Undoing what a trace does outside itself: a counter in a closure, a log in a global, a generator's draws."""

import collections
import contextlib
import functools
import itertools
import random
import threading
from collections.abc import Callable, Iterator
from types import CellType, ModuleType
from typing import Any

import numpy as np

from dsl._checker.case import CannotBuild
from dsl._checker.reach import Reach
from dsl._compat.bytecode import writes_outside
from dsl._compat.linen import is_building_module, is_of_linen

_MOST_OBJECTS = 20_000
_ITEMS_ENTERED = 256
_MISSING = object()


@contextlib.contextmanager
def emptying(caches: list[Any]) -> Iterator[None]:
    """A table that the body cached in a trace has no data, and must not reach a real call."""
    misses = [cache.cache_info().misses for cache in caches]
    try:
        yield
    finally:
        for cache, before in zip(caches, misses, strict=True):
            if cache.cache_info().misses != before:
                cache.cache_clear()


def snapshot(reach: Reach) -> list[Callable[[], object]]:
    """Functions that put back what the code can reach. Raises `CannotBuild` if that cannot be done.

    Code that changes nothing has only its random generators saved, so that what other threads write is left alone.
    """
    if is_building_module():
        raise CannotBuild("it runs inside a Linen module, in which a second run would make more layers")
    may_write = any(map(writes_outside, reach.codes)) or any(map(is_of_linen, reach.values))
    undo: list[Callable[[], object]] = []
    if "random" in reach.names and threading.active_count() == 1:
        undo += functools.partial(random.setstate, random.getstate()), _saved_draws(np.random)
    pending, seen = [*reach.cells, *reach.values], set[int]()
    for value in itertools.islice(pending, _MOST_OBJECTS):  # grows as it is read
        if id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            undo.append(_saved_draws(value))
        elif hasattr(type(value), "__next__") and not {"next", "__next__"}.isdisjoint(reach.names):
            raise CannotBuild(f"it may advance a {type(value).__name__}, which a proof could not put back")
        elif (parts := _parts_of(value)) is not None:
            pending += itertools.islice(parts.values() if isinstance(parts, dict) else parts, _ITEMS_ENTERED)
            undo += [_saved(value if isinstance(value, CellType) else parts)] if may_write else []
    return undo + [functools.partial(names.__setitem__, name, names[name]) for names, name in reach.stored_globals]


def _parts_of(value: Any) -> Any:
    if isinstance(value, dict | list | set | tuple | collections.deque):
        return value
    if isinstance(value, CellType):
        return [value.cell_contents]
    if type(value).__module__ not in ("threading", "queue", "logging"):  # these have their own locks
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(value, "__dict__")  # past a `__getattr__`, which may compute anything
    return None


def _saved(holder: Any) -> Callable[[], object]:
    if isinstance(holder, CellType):
        return functools.partial(setattr, holder, "cell_contents", holder.cell_contents)

    def contents() -> list[Any]:
        return [*itertools.chain.from_iterable(holder.items())] if isinstance(holder, dict) else [*holder]

    before = contents()

    def restore() -> None:
        if any(a is not b for a, b in itertools.zip_longest(before, contents(), fillvalue=_MISSING)):
            holder.clear()
            if isinstance(holder, dict):
                holder.update(dict(zip(before[::2], before[1::2], strict=True)))
            else:
                (holder.update if isinstance(holder, set) else holder.extend)(before)

    return restore


def _saved_draws(generator: Any) -> Callable[[], object]:
    if isinstance(generator, random.Random):
        return functools.partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.Generator):
        return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return functools.partial(generator.set_state, generator.get_state(legacy=False))
