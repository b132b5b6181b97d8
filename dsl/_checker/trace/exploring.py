"""Checking one case: every way through its branches on sizes, with witnesses where the proof cannot go."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from dsl._checker import lint
from dsl._checker.blind_spots import blind_spot
from dsl._checker.case import Case
from dsl._checker.ir.sizing import Sizing
from dsl._checker.ir.sources import user_codes
from dsl._checker.pairing import is_stated
from dsl._checker.report.places import place_of
from dsl._checker.trace.failures import Failure, Kind, failure_of
from dsl._checker.trace.path import SymbolicPath, TooManyBranches
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import Trace, has_indexing
from dsl._checker.trace.witnesses import Sizes, admitted, is_generic, witnesses
from dsl._compat.symbolic import SizeAsNumber
from dsl._sizes.expressions import Expr, names_in
from dsl._sizes.polynomials import expand
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space, primes
from typeclasses import TensorTypeError

MAX_PATHS = 64
_WITNESSES = 80
"""After this many for one function, each further path or case gets only a few."""
_PATHS_WITHOUT_PROOF = 16
_GENERIC_TRACES = 2


class Seen(NamedTuple):
    """A failure at concrete sizes."""

    failure: Failure
    sizes: Sizes
    region: Space
    """Sizes that take the same branches."""
    symbolic: Failure | None = None
    """The same failure in the signature's names."""
    claim: Expr | None = None
    """What would have had to hold."""


@dataclasses.dataclass
class Outcome:
    fault: Seen | None = None
    blocker: Seen | None = None
    """Why some sizes could not be checked."""
    rejection: Seen | None = None
    """The first sizes that the function, or an `__init__`, turned away."""
    obstacle: str | None = None
    """Why this is no proof."""
    passed: bool = False
    samples: list[Sizes] = dataclasses.field(default_factory=list)
    """Sizes that passed, from every path."""

    @property
    def is_proof(self) -> bool:
        return not (self.fault or self.blocker or self.obstacle)


class Explorer:
    def __init__(self, subject: Subject, case: Case, numbers: dict[str, Any], *, pinned: bool, thorough: bool) -> None:
        """`numbers` has a value for each plain int and float; unless `pinned`, the proof leaves them unknown.

        With `thorough`, paths that are proved are traced at concrete sizes too, for the warnings.
        """
        self.subject = subject
        self.case = case
        self.numbers = numbers
        self.outcome = Outcome()
        self._pinned = pinned
        self._thorough = thorough
        self._static = [] if pinned else [name for plain in case.ints for name in (plain, f"-{plain}")]
        self._suspect: Seen | None = None
        self._is_loose = bool(case.unnamed) or case.init_names is not None
        self._has_tied = False
        self._is_endless = False

    def explore(self, *assumed: Expr) -> Outcome:
        # An unknown int is a difference of two names, since JAX takes every name to be positive.
        root = Space(self.case.names | dict.fromkeys(self._static, 1)).assume(*self.case.facts, *assumed)
        pending: collections.deque[tuple[Space, Sizes]] = collections.deque([(root, {})])
        for count in range(MAX_PATHS + 1):
            if not pending or self.outcome.fault or self.outcome.blocker or (self.outcome.obstacle and self._may_pin):
                break
            if count == MAX_PATHS or self._is_endless or (self.outcome.obstacle and count >= _PATHS_WITHOUT_PROOF):
                self._give_up(f"more than {MAX_PATHS} paths depend on sizes")
                self._witness(root, force=count == MAX_PATHS or self._is_endless)
                break
            elif (path := self.start(*pending.popleft())) is not None:
                pending += self._follow(path)
        if self._suspect and not self.outcome.fault:
            if self.outcome.passed or self._suspect.failure.is_shape_assertion:
                self._blame(self._suspect)
            elif self._suspect.failure.kind is Kind.REFUSED:  # of these options, whatever the sizes
                self._reject(self._suspect)
            else:
                self.outcome.blocker = self.outcome.blocker or self._suspect
        return self.outcome

    def replay(self, sizes: Sizes) -> tuple[Trace, Failure | None]:
        result = self.subject.trace(self.case, sizes, self.numbers)
        return result, self._failure(result)

    def _failure(self, result: Trace) -> Failure | None:
        failure = failure_of(self.subject.signature, result)
        is_excluded = failure is not None and self.case.apart and is_stated(failure)
        return dataclasses.replace(failure, kind=Kind.EXCLUDED) if failure and is_excluded else failure

    def equated(self, seen: Seen) -> list[str]:
        """The two dimensions whose difference caused a failure, if it is that simple."""
        claim: Any = seen.claim
        terms = expand(claim[1]) if seen.symbolic and claim and claim[0] == "==" else {}
        names = [name for name in self.case.names if (name,) in terms]
        return names if len(names) == len(terms) == 2 and sum(terms.values()) == 0 else []

    @property
    def _may_pin(self) -> bool:
        return not self._pinned and bool(self.numbers)

    def start(self, space: Space, known: Sizes) -> SymbolicPath | None:
        unused = (prime for prime in primes() if prime not in self.subject.constants)
        wish = dict(zip(space.minimums, unused, strict=False))
        for name in self._static[::2]:
            wish |= {name: 1 + max(self.numbers[name], 0), f"-{name}": 1 + max(-self.numbers[name], 0)}
        for attempt in (wish, wish | known):
            try:
                sample = space.near(attempt)
            except Undecided:
                continue
            return None if sample is None else SymbolicPath(space, sample, self._static)
        self._give_up("the conditions on the sizes are too hard for the solver")
        return None

    def _follow(self, path: SymbolicPath) -> list[tuple[Space, Sizes]]:
        """Trace one path, and return the sizes that remain."""
        home = self.subject.code.co_filename
        result = self.subject.trace(self.case, path, self.numbers if self._pinned else {})
        failure = self._failure(result)
        region, sizes = path.space.assume(*path.branches), path.space.complete(path.sample)
        obstacle = path.obstacle
        self._is_endless |= isinstance(result.error, TooManyBranches)
        if failure is None:
            codes, calls_jax = user_codes(result.jaxpr)
            obstacle = (
                obstacle
                or path.minor_obstacle
                or blind_spot((*self.subject.reachable, *codes), home, bool(self.case.floats))
            )
            if obstacle is None:
                self.outcome.passed = True
                self.outcome.samples.append(sizes)
                self._cross_check(path, region, result, calls_jax)
                return path.others
        elif not (obstacle and self._may_pin):
            _, replayed = self.replay(sizes)
            # A fault that the symbolic trace did not reach may come from the values given to the plain numbers.
            if replayed and (replayed.is_like(failure) or (replayed.kind is Kind.FAULT and not self._may_pin)):
                seen = Seen(replayed, sizes, region, failure if failure.is_like(replayed) else None, result.claim)
                if (narrowed := self._tie(seen)) is not None:
                    return [*path.others, (narrowed, path.sample)]
                self._record(seen)
                if obstacle is None and replayed.kind is not Kind.OTHER:
                    return path.others
            obstacle = obstacle or (_cause(failure), failure.site)
        assert obstacle is not None
        self._give_up(f"{place_of(obstacle[1])}: {obstacle[0]}" if obstacle[1] else obstacle[0])
        if not self._may_pin:
            self._witness(region)
        return path.others

    def _cross_check(self, path: SymbolicPath, region: Space, result: Trace, calls_jax: bool) -> None:
        """Trace a proved path at concrete sizes: for the warnings, and since JAX treats the least sizes specially."""
        calls_jax &= self.case.of_dtypes.isdisjoint(self.case.unusual)  # the usual dtype has the same sizes
        if calls_jax or (self._thorough and self.subject.warns):
            wishes = [path.sample, *(dict.fromkeys(region.minimums, n) for n in (1, 2) if calls_jax)]
            # Which of two sizes is larger decides what is in range.
            if self.subject.warns and (calls_jax or not self.case.unusual) and has_indexing(result.jaxpr):
                wishes.append(dict(zip(path.sample, reversed(path.sample.values()), strict=True)))
            self._try(region, admitted(region, wishes))

    def _give_up(self, reason: str) -> None:
        self.outcome.obstacle = self.outcome.obstacle or reason

    def _witness(self, region: Space, force: bool = False) -> None:
        is_full = force or self.subject.witnessed < _WITNESSES
        found = list(itertools.islice(witnesses(region, self.subject.constants), _WITNESSES if is_full else 3))
        self.subject.witnessed += len(found)
        self._try(region, found)

    def _try(self, region: Space, candidates: Iterable[Sizes]) -> None:
        is_stretched = any(value == "1" for label, value in self.case.choices.items() if label.startswith("#"))
        generic_left = 0 if is_stretched else _GENERIC_TRACES
        for sizes in candidates:
            result, failure = self.replay(sizes)
            if failure is not None:
                seen = Seen(failure, sizes, region)
                if (narrowed := self._tie(seen)) is not None:
                    return self._witness(narrowed, force=True)
                self._record(seen)
                if self.outcome.fault or failure.kind is Kind.UNTRACEABLE:
                    return
                continue
            self.outcome.passed = True
            self.outcome.samples.append(sizes)
            plain = {name: size for name, size in sizes.items() if name not in self._static}
            named = dataclasses.replace(region, minimums={n: m for n, m in region.minimums.items() if n in plain})
            generic = generic_left > 0 and is_generic(named, plain)
            generic_left -= generic
            if self.subject.warns and not (self.case.guesses or self.case.apart or self._has_tied):
                self._find_warnings(
                    result,
                    dataclasses.replace(Sizing.concrete(named, plain, self.subject.constants), is_generic=generic),
                )

    def _find_warnings(self, result: Trace, sizing: Sizing) -> None:
        generic, sizes, home = sizing.is_generic, sizing.sample, self.subject.code.co_filename
        is_guessed = self.case.loose_among(sizes) or None in self.case.ints.values()
        for finding in lint.find_warnings(result.jaxpr, sizing, home):
            if not (is_guessed and finding.code == "index-range"):
                self.subject.warnings.setdefault((finding.code, finding.site, generic), (finding, sizes, generic))

    def _record(self, seen: Seen) -> None:
        kind, outcome = seen.failure.kind, self.outcome
        if kind is Kind.FAULT:
            self._blame(seen)
        elif kind is Kind.UNTRACEABLE:
            outcome.blocker = outcome.blocker or seen
        elif kind is Kind.OTHER or (kind is not Kind.EXCLUDED and self.subject.signature.uses_tensors):
            self._suspect = self._suspect or seen
        else:
            self._reject(seen)

    def _reject(self, seen: Seen) -> None:
        self.outcome.rejection = self.outcome.rejection or seen
        if seen.failure.guards_a_result and seen.failure.site and (names := self.equated(seen)):
            message = f"this assertion on a computed array holds only if {names[0]} == {names[1]}"
            repair = "if they are one dimension, give them one name; if not, an axis above is misplaced"
            sizes = {name: seen.sizes[name] for name in self.case.names}
            finding = lint.Finding("narrowing-assert", message, (repair,), seen.failure.site, sizes)
            self.subject.warnings.setdefault((finding.code, finding.site, True), (finding, sizes, True))
        if seen.failure.kind is Kind.REFUSED:
            self._give_up(f"it refuses some arguments that its signature admits ({seen.failure})")

    def _blame(self, seen: Seen) -> None:
        """Refute, unless the arguments that we made up may be at fault."""
        guesses = self.case.guesses
        is_excused = not all(g.knows_dtypes for g in guesses) if seen.failure.is_dtype else bool(guesses)
        if is_excused or not self._is_tied(seen):
            self.outcome.blocker = self.outcome.blocker or seen
        else:
            self.outcome.fault = seen

    def _is_tied(self, seen: Seen) -> bool:
        """Whether a failure is more than a clash of sizes that no annotation relates."""
        if not self._is_loose or seen.failure.kind is Kind.EXCLUDED or seen.failure.is_dtype:
            return True
        if seen.symbolic is not None:
            return seen.claim is None or (not self._has_tied and not self.case.loose_among(names_in(seen.claim)))
        return not self._has_tied and not self.case.loose_among(_mentioned(seen) or self.case.names)

    def _tie(self, seen: Seen) -> Space | None:
        """The sizes at which the arguments fit each other, as far as this failure tells."""
        if self._is_tied(seen):
            return None
        claim, mentioned = seen.claim, _mentioned(seen)
        if seen.symbolic is None:
            loose = self.case.loose_among(mentioned)
            others = sorted((name for name in mentioned if [name] != loose[-1:]), key=lambda name: name not in loose)
            claim = ("==", loose[-1], others[-1]) if loose and others else None
        if claim is None:
            return None
        self._has_tied = True
        self._give_up(f"{self.case.loose_sizes} ({seen.failure})")
        return seen.region.assume(claim)


def _mentioned(seen: Seen) -> list[str]:
    """The names whose sizes an error's text has, in its order, if the sizes are such that one can tell."""
    if not is_generic(seen.region, seen.sizes):
        return []
    names = {seen.sizes[name]: name for name in seen.region.minimums}
    notes = seen.failure.notes if isinstance(seen.failure.error, TensorTypeError) else ()
    numbers = map(int, re.findall(r"\b\d+\b", " ".join((seen.failure.message, *notes))))
    return [names[number] for number in numbers if number in names]


def _cause(failure: Failure) -> str:
    if failure.needs_values:
        return "a float, or a value computed from a size, is used where Python needs a number"
    is_ours = isinstance(failure.error, SizeAsNumber)
    return failure.message if is_ours else f"JAX cannot trace this at symbolic sizes ({failure.message})"
