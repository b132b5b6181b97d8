"""How the sizes in a trace relate to the signature's names."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from dsl._sizes.expressions import Expr
from dsl._sizes.space import Space

_LEAST_GENERIC = 5
_NAMES_IN_SUMS = 12


@dataclasses.dataclass(frozen=True)
class Sizing:
    space: Space
    sample: dict[str, int]
    """A size for every name."""
    expression: Callable[[Any], Expr]
    """A size of the trace in the free names."""
    is_symbolic: bool
    is_generic: bool
    """Whether equal sizes are one dimension, and a size of 1 is written in the program."""

    @classmethod
    def symbolic(cls, space: Space, sample: Mapping[str, int], expression: Callable[[Any], Expr]) -> "Sizing":
        """For a trace that holds at all sizes of a space."""
        return cls(space, dict(sample), expression, is_symbolic=True, is_generic=True)

    @classmethod
    def concrete(cls, space: Space, sizes: Mapping[str, int], constants: Collection[int]) -> "Sizing":
        """For a trace at these sizes alone. `constants` are the ints that the traced code mentions."""
        free = {name: sizes[name] for name in space.minimums if name in sizes}
        is_distinct = len(set(free.values())) == len(free) and 1 not in sizes.values()
        is_generic = is_distinct and all(size >= _LEAST_GENERIC for size in free.values())
        return cls(space, dict(sizes), _Namer(free if is_generic else {}, constants), False, is_generic)


class _Namer:
    def __init__(self, sizes: dict[str, int], constants: Collection[int]) -> None:
        self._sizes = sizes
        self._constants = constants

    def __call__(self, size: int) -> Expr:
        if size in self._constants or size < _LEAST_GENERIC:
            return size
        rest, product = size, list[Expr]()
        for name, value in sorted(self._sizes.items(), key=lambda item: -item[1]):
            while rest % value == 0:
                rest //= value
                product.append(name)
        if rest >= _LEAST_GENERIC and (total := self._sums.get(size)):
            return total
        count: Expr = rest
        return functools.reduce(lambda a, b: ("*", a, b), product, count)

    @functools.cached_property
    def _sums(self) -> dict[int, Expr | None]:
        """The sizes that just one short sum gives."""
        found: dict[int, Expr | None] = {}
        items = list(self._sizes.items())[:_NAMES_IN_SUMS]
        sums = [(value + step, ("+", name, step)) for name, value in items for step in (1, -1)]
        pairs = [(m + n, ("+", a, b)) for (a, m), (b, n) in itertools.combinations(items, 2)]
        for size, expr in (*sums, *pairs):
            found[size] = None if size in found else expr
        return found
