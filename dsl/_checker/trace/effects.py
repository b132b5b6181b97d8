"""Undoing what a trace does outside itself: a counter in a closure, a log in a global, a generator's draws."""

import collections
import contextlib
import functools
import itertools
import random
import threading
from collections.abc import Callable, Iterator
from types import CellType
from typing import Any

import numpy as np

from dsl._checker.case import CannotBuild
from dsl._checker.reach import Reach, contents
from dsl._compat.bytecode import writes_outside
from dsl._compat.linen import is_building_module, is_of_linen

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
    for value, parts in contents([*reach.cells, *reach.values]):
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            undo.append(_saved_draws(value))
        elif hasattr(type(value), "__next__") and not {"next", "__next__"}.isdisjoint(reach.names):
            raise CannotBuild(f"it may advance a {type(value).__name__}, which a proof could not put back")
        elif may_write and isinstance(parts, dict | list | set | collections.deque):
            undo.append(_saved(value if isinstance(value, CellType) else parts))
    return undo + [functools.partial(names.__setitem__, name, names[name]) for names, name in reach.stored_globals]


def _saved(holder: Any) -> Callable[[], object]:
    if isinstance(holder, CellType):
        return functools.partial(setattr, holder, "cell_contents", holder.cell_contents)

    def items() -> list[Any]:
        return [*itertools.chain.from_iterable(holder.items())] if isinstance(holder, dict) else [*holder]

    before = items()

    def restore() -> None:
        if any(a is not b for a, b in itertools.zip_longest(before, items(), fillvalue=_MISSING)):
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
