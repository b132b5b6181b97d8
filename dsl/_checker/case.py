"""One case of a signature, and how its arguments are built for a trace."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from dsl._sizes.expressions import Expr
from dsl._sizes.space import Space


class CannotBuild(Exception):
    """No faithful argument can be made for a parameter. The text says what to change."""


class InitFailed(Exception):
    """An `__init__` refused the sizes that it was given, so there is no instance to check."""


@dataclasses.dataclass
class Inputs:
    """What one trace fills a case with."""

    arrays: Sequence[Any]
    sizes: dict[str, Any]
    numbers: dict[str, Any]
    """A value for each plain `int` and `float`."""


Build: TypeAlias = Callable[[Inputs], Any]


class Guess(NamedTuple):
    """Something made up for an argument, so that an error may be our fault and not the program's."""

    advice: str
    is_gap: bool = True
    """Whether it leaves out arguments that the signature admits. A missing shape, taken for `...`, does not."""
    knows_dtypes: bool = False


class Extent(NamedTuple):
    """The length of one list or the rank of one array's variadic axes, which the usual cases share with others."""

    family: str
    """The label of the choice that they share."""
    path: str
    value: int
    others: tuple[int, ...]
    """The values that it may have while the rest of its family keep theirs."""
    is_loose: bool = False
    """Whether code that we do not see may tie it to the rest."""


@dataclasses.dataclass
class Case:
    choices: dict[str, str] = dataclasses.field(default_factory=dict)
    unusual: dict[str, str] = dataclasses.field(default_factory=dict)
    """The choices that differ from the first case's."""
    minor: set[str] = dataclasses.field(default_factory=set)
    """The choices of a dtype, a rank or a length, which leave the program's structure alone."""
    of_dtypes: set[str] = dataclasses.field(default_factory=set)
    """The choices of a dtype."""
    arrays: list[tuple[tuple[Expr, ...], Any]] = dataclasses.field(default_factory=list)
    dtypes: set[Any] = dataclasses.field(default_factory=set)
    names: dict[str, int] = dataclasses.field(default_factory=dict)
    """Every dimension, with its least size."""
    facts: list[Expr] = dataclasses.field(default_factory=list)
    ints: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The plain ints, each with its default or None."""
    floats: dict[str, Any] = dataclasses.field(default_factory=dict)
    guesses: list[Guess] = dataclasses.field(default_factory=list)
    gaps: list[str] = dataclasses.field(default_factory=list)
    """What the case leaves out of the arguments that the signature admits. An error in it is real all the same."""
    unnamed: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """The sizes of which an annotation says nothing. Those of the `...` in `"... d"` have their array's path."""
    has_free_rank: bool = False
    """Whether an annotation says nothing of an array's rank."""
    init_names: set[str] | None = None
    """The sizes given to a traced `__init__`, if there is one. No annotation ties them to the function's."""
    shared_names: set[str] = dataclasses.field(default_factory=set)
    """Those of them that the function's own signature names too."""
    owners: dict[str, type] = dataclasses.field(default_factory=dict)
    """In plain JAX, the class that each private dimension belongs to."""
    arguments: dict[str, Build] = dataclasses.field(default_factory=dict)
    extents: dict[str, Extent] = dataclasses.field(default_factory=dict)
    apart: dict[str, int] = dataclasses.field(default_factory=dict)
    """The extents that differ from the rest of their family."""
    vary: Callable[[dict[str, int]], "Case"] | None = None
    """Gives a case with the same choices, and these extents apart."""
    bare_floats: list[str] = dataclasses.field(default_factory=list)
    """The floats that no record holds as a static field, and that `jax.jit` therefore traces."""

    def guess(self, advice: str) -> None:
        self.guesses.append(Guess(advice))

    def namesakes(self) -> list[Expr]:
        """Equations for private dimensions of one name in different classes, which existing code means as one."""
        groups = collections.defaultdict(list)
        for name in self.names:
            if name in self.owners or name.isidentifier():
                groups[name.rpartition(".")[2]].append(name)
        alike = (group for group in groups.values() if len({self.owners.get(name) for name in group}) == len(group))
        return [("==", first, name) for first, *rest in alike for name in rest]

    def loose_among(self, names: Collection[str]) -> list[str]:
        """Those of some clashing sizes that no annotation relates to the rest."""
        given = (self.init_names or set()).intersection(names)
        is_named_alike = bool(given) and given <= self.shared_names
        if self.init_names is not None and not is_named_alike and len(given) < len(set(names)):
            return [name for name in names if name not in given]
        arrays = {self.unnamed.get(name) for name in names}
        is_of_batches = None not in arrays and len(arrays) > 1
        return [name for name in names if name in self.unnamed and (is_of_batches or self.unnamed[name] is None)]

    @property
    def loose_sizes(self) -> str:
        """Why sizes that must agree may differ here, and the repair."""
        if self.unnamed:
            return "it needs sizes to agree that `_`, `...` or a missing shape leaves free; name those axes"
        return "no annotation ties the sizes to those that `__init__` was given; annotate the fields"

    def space(self) -> Space:
        return Space(self.names).assume(*self.facts)
