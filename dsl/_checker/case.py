"""One case of a function: what the planner hands to a trace."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from dsl._sizes.expressions import Expr, names_in, substitute
from dsl._sizes.space import Space

Sizes: TypeAlias = dict[str, int]


class CannotBuild(Exception):
    """No faithful argument can be made for a parameter. The text says what to change."""


class InitFailed(Exception):
    """A class refused what it was given, so there is no instance to check."""


@dataclasses.dataclass
class Inputs:
    """What one trace fills a case with."""

    arrays: Sequence[Any]
    sizes: dict[str, Any]
    numbers: dict[str, Any]
    """A value for each plain `int` and `float`."""
    validates: bool = False
    alternates: bool = False
    untyped: list[Any] | None = None
    """This trace's own copies of a call's untyped values, once they are made."""
    built: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """The values that `dsl.like` may name, by what built them."""


Build: TypeAlias = Callable[[Inputs], Any]


class Guess(NamedTuple):
    """Something made up for an argument, so that a failure may be our fault and not the program's."""

    advice: str
    is_gap: bool = True
    """Whether it leaves out arguments that the signature admits. A missing shape, taken for `...`, does not."""
    knows_dtypes: bool = False
    has_sizes: bool = True
    """If not, it is not the cause of a failure that goes away at other sizes."""
    label: str | None = None
    """The choice whose other options are other guesses. A fault that stays under all of them is not the guess's."""
    opposite: str | None = None
    """For the structure of a tree: the option that no code can take apart as it does this one."""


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
class Choices:
    """Which of a signature's dtypes, ranks, lengths and options a case has, each under a label."""

    taken: dict[str, str] = dataclasses.field(default_factory=dict)
    unusual: dict[str, str] = dataclasses.field(default_factory=dict)
    """Those that differ from the first case's."""
    minor: set[str] = dataclasses.field(default_factory=set)
    """The labels of dtypes, ranks and lengths, which leave the program's structure alone."""
    of_dtypes: set[str] = dataclasses.field(default_factory=set)
    fallbacks: set[str] = dataclasses.field(default_factory=set)
    """The labels of guesses, which vary only until one fits."""
    of_defaults: set[str] = dataclasses.field(default_factory=set)
    """The labels of a constructor's optional parameters, which vary only for the sake of a proof."""
    alone: set[str] = dataclasses.field(default_factory=set)
    """The labels that vary only while all else is as usual."""
    extents: dict[str, Extent] = dataclasses.field(default_factory=dict)
    apart: dict[str, int] = dataclasses.field(default_factory=dict)
    """The extents that differ from the rest of their family."""
    peers: dict[tuple[type, str], dict[str, str]] = dataclasses.field(default_factory=dict)
    """For each field of a record class that has options, the one that each record took, by its path."""
    vary: Callable[[dict[str, int]], "Case"] | None = None
    """Gives a case with the same choices, and these extents apart."""

    @property
    def unlike_peers(self) -> list[list[str]]:
        """The paths of one field in several records, wherever they took different options."""
        return [list(taken) for taken in self.peers.values() if len(set(taken.values())) > 1]

    @property
    def has_usual_dtypes(self) -> bool:
        return self.of_dtypes.isdisjoint(self.unusual)

    @property
    def varies_one_alone(self) -> bool:
        return not self.alone.isdisjoint(self.unusual)

    @property
    def guessed(self) -> dict[str, str]:
        """The guesses that are not the first."""
        return {label: value for label, value in self.unusual.items() if label in self.fallbacks}

    @property
    def varies_only_options(self) -> bool:
        return self.minor.isdisjoint(self.unusual) and not self.apart


@dataclasses.dataclass
class Loose:
    """The sizes that no annotation relates to the rest, though the code may need them to agree."""

    unnamed: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """Those of `_` and `...`. The ones of the `...` in `"... d"` have their array's path."""
    has_free_rank: bool = False
    """Whether an annotation says nothing of an array's rank."""
    of_init: set[str] | None = None
    """The sizes given to a traced `__init__`, if there is one."""
    init_ints: set[str] = dataclasses.field(default_factory=set)
    """Those of them that it is given as ints, and not as an array's axes."""
    shared: set[str] = dataclasses.field(default_factory=set)
    """Those of them that the function's own signature names too."""
    owners: dict[str, type] = dataclasses.field(default_factory=dict)
    """In plain JAX, the class that each private dimension belongs to."""
    foreign: set[type] = dataclasses.field(default_factory=set)
    """Those of the classes that have no dimension's name in common with the function."""
    of_result: set[str] = dataclasses.field(default_factory=set)
    """The ints given to the `__init__` of `self` that the function's signature names, if only in its result."""


@dataclasses.dataclass
class Call:
    """What a case that was planned from a real call knows of it."""

    sizes: Sizes
    keywords: frozenset[str]
    """The parameters that were passed by name."""
    untyped: list[str] = dataclasses.field(default_factory=list)
    """The paths of the values that are more than their annotations say."""
    untyped_sizes: set[int] = dataclasses.field(default_factory=set)
    """The sizes and the ints that no dimension stands for."""
    of_callables: set[str] = dataclasses.field(default_factory=set)
    """The dimensions in the types of the callables among the arguments, which need only fit at the call's sizes."""
    code: list[Any] = dataclasses.field(default_factory=list)
    """The functions and the classes among the arguments."""
    structure: list[Any] = dataclasses.field(default_factory=list)
    """A key of the family's trees, dtypes, ranks, classes and options."""
    particulars: list[Any] = dataclasses.field(default_factory=list)
    """A key of the rest: numbers, private sizes and functions, which may be new at every call."""


@dataclasses.dataclass
class Case:
    arguments: dict[str, Build] = dataclasses.field(default_factory=dict)
    arrays: list[tuple[tuple[Expr, ...], Any]] = dataclasses.field(default_factory=list)
    """The shape and the dtype of each of `Inputs.arrays`."""
    labels: dict[int, str] = dataclasses.field(default_factory=dict)
    """For messages: the parameter that holds each of them."""
    weak: set[int] = dataclasses.field(default_factory=set)
    """The positions of the weakly typed ones."""
    dtypes: set[Any] = dataclasses.field(default_factory=set)
    names: dict[str, int] = dataclasses.field(default_factory=dict)
    """Every dimension, with its least size."""
    facts: list[Expr] = dataclasses.field(default_factory=list)
    ints: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The plain ints, each with its default or None."""
    floats: dict[str, Any] = dataclasses.field(default_factory=dict)
    jit_floats: list[str] = dataclasses.field(default_factory=list)
    """The floats that `dsl.jit` would trace at every call."""
    has_validators: bool = False
    """Whether a record among the arguments checks its own fields."""
    has_blanks: bool = False
    """Whether anything that would have to be guessed is left blank."""
    has_overloads: bool = False
    """Whether a callable has one of several signatures. No annotation can say which goes with the other arguments."""
    has_stand_ins: bool = False
    """Whether a callable among the arguments is made from its declared signature."""

    choices: Choices = dataclasses.field(default_factory=Choices)
    loose: Loose = dataclasses.field(default_factory=Loose)
    call: Call | None = None
    guesses: list[Guess] = dataclasses.field(default_factory=list)
    gaps: list[str] = dataclasses.field(default_factory=list)
    """What the case leaves out of the arguments that the signature admits. A failure in it is real all the same."""
    assumed: list[str] = dataclasses.field(default_factory=list)

    # What a second plan changes:
    numbers: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The plain ints and floats in a trace at concrete sizes."""
    is_pinned: bool = False
    """Whether they have those values at symbolic sizes too, and are not left unknown."""
    sized: tuple[str, ...] = ()
    """The plain ints that are taken for dimensions, since the body uses them as sizes."""
    counts: tuple[str, ...] = ()
    """The ints for an `__init__` that are known to bound a loop."""
    traced: tuple[str, ...] = ()
    """The floats that are traced whatever their values, as under `jax.jit`."""
    ties: tuple[Expr, ...] = ()
    """Guessed conditions that make loose sizes agree."""
    held: tuple[str, ...] = ()
    """The dimensions of a call that keep their sizes, since an untyped value fixes them."""
    private: tuple[str, ...] = ()
    """The dimensions of a call that keep their sizes, since only a record names them."""
    axes: tuple[Hashable, ...] = ()
    """The named axes that its caller maps."""
    validates: bool = False
    alternates: bool = False
    """Whether its NumPy arrays have two values in turn, and not one."""
    is_bare: bool = False
    """Whether the function runs without the decorators that may change its signature."""

    @property
    def fixed(self) -> Sizes:
        return {name: self.call.sizes[name] for name in (*self.held, *self.private)} if self.call else {}

    @property
    def guessed_numbers(self) -> list[str]:
        return [name for name, default in (self.ints | self.floats).items() if default is None]

    @property
    def has_unknown_numbers(self) -> bool:
        return bool(self.numbers) and not self.is_pinned

    @property
    def gap(self) -> str | None:
        return next((guess.advice for guess in self.guesses if guess.is_gap), next(iter(self.gaps), None))

    def guess(self, advice: str) -> None:
        self.guesses.append(Guess(advice))

    def declare(self, expr: Expr) -> None:
        for name in names_in(expr):
            self.names.setdefault(name, 1)

    def space(self, *more_names: str) -> Space:
        fixed = self.fixed
        free = {name: least for name, least in self.names.items() if name not in fixed}
        facts = (fact for fact in (*self.facts, *self.ties) if not fixed or not free.keys().isdisjoint(names_in(fact)))
        space = Space(free | dict.fromkeys(more_names, 1))
        return space.assume(*(substitute(fact, lambda name: fixed.get(name, name)) for fact in facts))
