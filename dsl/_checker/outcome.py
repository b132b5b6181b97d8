"""What tracing a case showed, as plain values. `verdict.py` says what they mean."""

import dataclasses
import enum
from typing import Any, NamedTuple, TypeAlias

from dsl._checker.case import Case, Sizes
from dsl._checker.ir.sizing import Sizing
from dsl._checker.report.diagnostics import Diagnostic, Indices
from dsl._checker.report.places import place_of
from dsl._compat.axes import Unbound
from dsl._compat.frames import Site
from dsl._sizes.expressions import Expr
from dsl._sizes.space import Space
from typeclasses import DTypeError


class Kind(enum.Enum):
    FAULT = enum.auto()
    """An error about shapes or dtypes."""
    EXCLUDED = enum.auto()
    """No such arguments exist, so there is nothing to check."""
    ASSERTED = enum.auto()
    """An `assert` that is a precondition."""
    REFUSED = enum.auto()
    """The function's own `raise`."""
    UNTRACEABLE = enum.auto()
    """The body needs the values of its data, or something that this machine lacks."""
    OTHER = enum.auto()
    """A fault only if other sizes get past it."""


@dataclasses.dataclass(frozen=True)
class Error:
    """An exception in a trace. Its texts only word a diagnostic."""

    kind: Kind
    cls: type[BaseException]
    site: Site | None
    """The innermost instruction of the user's code. A result has none."""
    callers: tuple[Site, ...]
    code: str
    message: str
    notes: tuple[str, ...]
    needs_values: bool = False
    """Whether Python asked for the values of something traced."""
    asserts_shapes: bool = False
    asserts_on_a_result: bool = False
    """Whether an `assert` looks at an array that the body computed, and not only at its arguments."""
    is_of_another_package: bool = False
    """Whether it is a `raise` in a package that is neither the function's nor a well-known one."""
    needs_where: bool = False
    """Whether it is a `raise` in code on tensors, which states its preconditions in the signature."""
    swaps_axes: bool = False
    """Whether the result has one dimension in place of another, which no size of an untyped value explains."""
    unbound: Unbound | None = None
    """The named axis that a collective missed."""

    @property
    def is_of_dtypes(self) -> bool:
        """For messages only, since JAX has no class for such errors."""
        return issubclass(self.cls, DTypeError) or self.code == "dtype"

    def is_like(self, other: "Error | None") -> bool:
        return other is not None and (self.site, self.kind, self.cls) == (other.site, other.kind, other.cls)

    def __str__(self) -> str:
        return f"{place_of(self.site)}: {self.message}" if self.site else self.message


class Failure(NamedTuple):
    """An error at concrete sizes."""

    error: Error
    sizes: Sizes
    region: Space
    """Sizes that take the same branches."""
    symbolic: Error | None = None
    """The same error in the signature's names, if the proof met it."""
    claim: Expr | None = None
    """What would have had to hold, as far as we can tell."""
    branches: tuple[Expr, ...] = ()
    """The answers about sizes that led to it."""

    def is_of_overloads(self, case: Case) -> bool:
        """Whether a call does not fit the one of a callable's signatures that the case took."""
        return case.has_overloads and self.error.code == "argument-type"


class Declaration(NamedTuple):
    """An array in a call, with the size that its annotation gives each axis."""

    path: str
    shape: tuple[Expr | None, ...]


class Proved(NamedTuple):
    """The whole trace of a path whose shapes are proved. The first of its results are the declared ones."""

    jaxpr: Any
    sizing: Sizing
    declared: list[Declaration]


@dataclasses.dataclass
class Outcome:
    passed: bool = False
    """Whether any sizes got through."""
    failures: list[Failure] = dataclasses.field(default_factory=list)
    """The first of each error."""
    gap: str | None = None
    """Why this is no proof."""
    is_sampled: bool = False
    """Whether it was only traced at a size or two, since no proof was to be had."""
    fits_guesses: bool = False
    """Whether a case with guesses, which fails, passes once all its sizes are equal."""
    deciding_int: str | None = None
    """A plain int that is why, as it affects a shape or a branch."""
    count: str | None = None
    """An int for an `__init__` that is why, as it bounds a loop. The search for faults is left to another plan."""
    lengths: set[str] = dataclasses.field(default_factory=set)
    """If ints were taken for dimensions: the names in the lengths of the axes and the loops that were traced."""
    traces: list[Any] = dataclasses.field(default_factory=list)
    """For the warnings: pairs of a jaxpr that passed and its `Sizing`."""
    indexed: list[Any] = dataclasses.field(default_factory=list)
    """Likewise, each other trace at symbolic sizes that has an index or a claim of `dsl.within`."""
    calls: list[Any] = dataclasses.field(default_factory=list)
    """The calls of typed functions, which are proved before they run: a signature, `args` and `kwargs` each."""
    proved: list[Proved] = dataclasses.field(default_factory=list)
    """Every path, if the function has promises."""
    assumed: list[str] = dataclasses.field(default_factory=list)
    """What the traces took on trust."""

    def first(self, *kinds: Kind) -> Failure | None:
        return next((failure for failure in self.failures if failure.error.kind in kinds), None)

    @property
    def fault(self) -> Failure | None:
        """A failure of the program, if the arguments are right."""
        partial = (f for f in self.failures if self.passed and (f.error.kind is Kind.OTHER or f.error.needs_where))
        return self.first(Kind.FAULT) or next(partial, None)

    @property
    def failure(self) -> Failure | None:
        """A fault, or whatever else stopped the body, short of its own checks of its arguments."""
        return self.fault or self.first(Kind.UNTRACEABLE, Kind.OTHER)

    @property
    def rejection(self) -> Failure | None:
        """The first sizes that the function, or a class, turned away."""
        return self.first(Kind.EXCLUDED, Kind.ASSERTED, Kind.REFUSED)

    @property
    def has_run(self) -> bool:
        return self.passed or self.fits_guesses

    @property
    def is_proof(self) -> bool:
        return not (self.failure or self.gap)


class Attempt(NamedTuple):
    case: Case
    outcome: Outcome


Attempts: TypeAlias = list[Attempt]
"""The first plan of one case, and each plan that its outcomes asked for."""


@dataclasses.dataclass
class Evidence:
    """All that a verdict rests on."""

    cases: list[Attempts] = dataclasses.field(default_factory=list)
    covers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """What the cases cover beyond their own choices, and what was assumed in planning them."""
    gaps: list[str] = dataclasses.field(default_factory=list)
    skipped: str | None = None
    """Why the check could not go on."""
    indices: set[Indices] = dataclasses.field(default_factory=set)
    """What was found of each index."""
    breach: Diagnostic | None = None
    """A promise or a `dsl.within` that a replay broke."""
    effort: float = 0
    """How much has been traced, as a share of what a function gets that cannot be proved."""

    def cover(self, label: str, value: str) -> None:
        if value not in self.covers.setdefault(label, []):
            self.covers[label].append(value)

    @property
    def passed(self) -> list[Case]:
        return [case for *_, (case, outcome) in self.cases if outcome.passed and not outcome.failure]

    @property
    def may_be_proof(self) -> bool:
        return not self.gaps and all(outcome.is_proof and not case.gap for *_, (case, outcome) in self.cases)
