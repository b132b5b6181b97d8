"""Tracing one case: every way through its branches on sizes, and concrete sizes where the proof cannot go."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from types import CodeType
from typing import Any

import jax

from dsl._checker.case import Case, Sizes
from dsl._checker.ir.sizing import Sizing
from dsl._checker.ir.sources import codes_given_numbers, user_codes
from dsl._checker.outcome import Error, Failure, Kind, Outcome, Proved
from dsl._checker.plan.arrays import ON_THE_HOST
from dsl._checker.report.places import place_of
from dsl._checker.trace.blind_spots import Spot, blind_spots, identity_tests
from dsl._checker.trace.path import SymbolicPath, TooManyBranches
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import Trace, trace
from dsl._checker.trace.witnesses import admitted, find_claim, witnesses
from dsl._compat.frames import Site
from dsl._compat.jaxprs import equations
from dsl._compat.symbolic import SizeAsNumber
from dsl._sizes.expressions import Expr, names_in
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space, primes

MAX_PATHS = 64
_PATHS_WITHOUT_PROOF, _FEW_PATHS = 16, 4
_WITNESSES, _FEW_WITNESSES, _LEAST_WITNESSES = 80, 3, 5
_GENERIC_TRACES = 2
_EXPLOSIVE_GROWTH = 6
"""From sizes of 2 to sizes of 3. No product of up to four sizes grows as much."""
_INCONCLUSIVE = jax.errors.InconclusiveDimensionOperation


def explore(subject: Subject, case: Case, *assumed: Expr) -> Outcome:
    return _Explorer(subject, case).explore(assumed)


def start_path(subject: Subject, case: Case, space: Space, known: Sizes) -> SymbolicPath | None:
    """A path through a space, at sizes that are as unlike as can be, or None if it is empty. May raise `Undecided`."""
    unused = (prime for prime in primes() if prime not in subject.reach.constants)
    wish = dict(zip(space.minimums, unused, strict=False))
    for name in unknown_ints(case)[::2]:
        wish |= {name: 1 + max(case.numbers[name], 0), f"-{name}": 1 + max(-case.numbers[name], 0)}
    try:
        sample = space.near(wish)
    except Undecided:
        sample = space.near(wish | known)
    return None if sample is None else SymbolicPath(space, sample, unknown_ints(case))


def unknown_ints(case: Case) -> list[str]:
    """An unknown int is a difference of two names, since JAX takes every name to be positive."""
    return [] if case.is_pinned else [name for plain in case.ints for name in (plain, f"-{plain}")]


class _Explorer:
    def __init__(self, subject: Subject, case: Case) -> None:
        self._subject, self._case, self._outcome = subject, case, Outcome()
        self._is_endless = False
        choices = case.choices
        self._lints = subject.is_thorough and not (case.guesses or choices.apart or case.ties)
        # An axis of size 1 that stands for `#n` would look like one that is written in the program.
        self._is_stretched = any(value == "1" for label, value in choices.taken.items() if label.startswith("#"))
        self._generic_left = _GENERIC_TRACES
        is_near_usual = len(choices.unusual) <= 1 and choices.varies_only_options
        is_plain = not subject.signature.uses_tensors and choices.has_usual_dtypes
        self._lints_proofs = self._lints and (is_near_usual or is_plain)

    def explore(self, assumed: Iterable[Expr]) -> Outcome:
        root, outcome = self._case.space(*unknown_ints(self._case)).assume(*assumed), self._outcome
        if self._is_told_by_samples(root):
            return outcome
        pending: collections.deque[tuple[Space, Sizes]] = collections.deque([(root, {})])
        for count in itertools.count():
            if not pending or self._is_over or (count >= _FEW_PATHS and self._is_spent and outcome.passed):
                break
            if count == MAX_PATHS or self._is_endless or (outcome.gap and count >= _PATHS_WITHOUT_PROOF):
                self._give_up(f"more than {MAX_PATHS} paths depend on sizes")
                self._witness(root, is_needed=count == MAX_PATHS or self._is_endless)
                break
            try:
                path = start_path(self._subject, self._case, *pending.popleft())
            except Undecided:
                self._give_up("the conditions on the sizes are too hard for the solver")
            else:
                pending += self._follow(path) if path else ()
        return outcome

    def _is_told_by_samples(self, root: Space) -> bool:
        """Where no proof can come of a case, see whether a concrete trace or two say all that there is to say."""
        subject, case, outcome = self._subject, self._case, self._outcome
        if subject.seeks_proof or not subject.effort_is_bounded or not (case.guesses or subject.effort >= 1):
            return False
        equal = (dict.fromkeys(root.minimums, size) for size in (3, 1))
        result, failure, may_refute = None, None, all(guess.label for guess in case.guesses)
        distinct = itertools.count(2)  # small, since the body may loop over them
        for sizes in admitted(root, [dict(zip(root.minimums, distinct, strict=False)), *equal]):
            result = trace(subject, case, sizes)
            if result.error is None:
                outcome.fits_guesses = failure is not None
                break
            failure = failure or Failure(result.error, sizes, root)
            if failure.is_of_overloads(case):
                outcome.failures.append(failure)
                return True
            if not case.guesses or result.error.kind in (Kind.UNTRACEABLE, Kind.OTHER):
                break
        if result is None or (failure and (not case.guesses or (failure.error.kind is Kind.FAULT and may_refute))):
            return False
        outcome.failures += [failure] if failure else []
        if result.error is None:
            self._record(result, sizes, root)
        outcome.is_sampled = True
        return True

    @property
    def _is_over(self) -> bool:
        outcome = self._outcome
        needs_numbers = outcome.gap is not None and self._is_only_for_proof
        is_spent = outcome.gap is not None and not self._subject.can_trace_more
        return bool(outcome.fault or outcome.first(Kind.UNTRACEABLE) or needs_numbers or is_spent)

    @property
    def _is_spent(self) -> bool:
        """Whether no proof can come of it, and the search for a fault has had its share."""
        return self._subject.effort >= 1 and not (self._subject.seeks_proof and self._outcome.gap is None)

    @property
    def _is_only_for_proof(self) -> bool:
        """Whether nothing else is asked, or another plan will give the plain numbers values if this is no proof."""
        has_numbers = self._case.has_unknown_numbers or bool(self._case.sized or self._outcome.count)
        return has_numbers or self._subject.wants_only_proof

    def _follow(self, path: SymbolicPath) -> list[tuple[Space, Sizes]]:
        """Trace one path, and return the sizes that remain."""
        has_promises = bool(self._subject.signature.promises)
        result, blind_spot = self._trace_watched(path, is_whole=self._lints_proofs or has_promises)
        region, sizes = path.space.assume(*path.branches), path.space.complete(path.sample)
        gap, error = path.gap, result.error
        self._is_endless |= isinstance(result.exception, TooManyBranches)
        self._outcome.deciding_int = self._outcome.deciding_int or path.deciding_int
        if (count := self._count_in(result, path)) is not None:
            self._outcome.count, gap = count, gap or (f"`{count}` bounds a loop", None)
        if error is None:
            self._outcome.lengths.update(_lengths(result.jaxpr, path) if self._case.sized else ())
            gap = gap or (None if self._subject.reach.is_whole else ("it reaches too much code to read", None))
            gap = gap or path.minor_gap or blind_spot
            if gap is None:
                self._record(result, sizes, region)
                if self._lints_proofs:
                    self._keep(result, Sizing.symbolic(region, sizes, path.expression))
                elif result.has_indices:
                    self._outcome.indexed.append((result.jaxpr, Sizing.symbolic(region, sizes, path.expression)))
                if has_promises:
                    sizing = Sizing.symbolic(region, sizes, path.expression)
                    self._outcome.proved.append(Proved(result.jaxpr, sizing, result.declared))
                self._cross_check(path.sample, region, result.calls_jax)
                return path.others
        elif error.cls is SizeAsNumber and self._explodes(region):
            self._give_up(error.message, error.site)
            self._try(region, admitted(region, [dict(zip(region.minimums, itertools.cycle((2, 3))))]), lints=False)
            return path.others
        elif not (gap and self._is_only_for_proof):
            replay = trace(self._subject, self._case, sizes)
            replayed, claim = replay.error, result.claim and path.space.declared(result.claim)
            if replayed and error.is_like(replayed) and error.cls not in (SizeAsNumber, _INCONCLUSIVE):
                branches = tuple(map(path.space.declared, path.branches))
                self._fail(Failure(replayed, sizes, region, error, claim, branches))
                if gap is None and replayed.kind is not Kind.OTHER:
                    return path.others
            elif not self._case.has_unknown_numbers:  # else their values may be the cause
                # JAX has an error of its own for symbols that do not divide, as in a reshape with -1.
                is_same = replayed is not None and (error.cls, error.site) == (_INCONCLUSIVE, replayed.site)
                self._record(replay, sizes, region, claim if is_same and claim and len(names_in(claim)) == 1 else None)
            gap = gap or (_why_untraced(error), error.site)
        assert gap is not None
        self._give_up(*gap)
        self._witness(region)
        return path.others

    def _explodes(self, region: Space) -> bool:
        """Whether the usual sizes would fill the memory, as with `itertools.product(points, repeat=d)`."""
        subject = self._subject
        if subject.explodes is None and subject.effort_is_bounded:
            least = admitted(region, [dict.fromkeys(region.minimums, size) for size in (2, 3)])
            longest = [_longest_axis(trace(subject, self._case, sizes).jaxpr) for sizes in least]
            subject.explodes = len(longest) == 2 and longest[1] > _EXPLOSIVE_GROWTH * longest[0]
        return bool(subject.explodes)

    def _trace_watched(self, path: SymbolicPath, is_whole: bool) -> tuple[Trace, tuple[str, Site] | None]:
        """Trace a path, again if it ran code whose blind spots nobody listened at. Gives the first that mattered."""
        subject, case = self._subject, self._case
        has_floats = bool(case.floats) and not case.is_pinned
        self._watch(self._spots(subject.reach.codes, () if has_floats else None))
        while True:
            result = trace(subject, case, path, is_whole=is_whole)
            if result.error is not None:
                return result, None
            codes, result.calls_jax = user_codes(result.jaxpr)
            given_floats = codes_given_numbers(result.jaxpr) if has_floats else () if path.has_floats else None
            spots = self._spots((*subject.reach.codes, *codes, *subject.watch.started.values()), given_floats)
            met = subject.watch.first_met(spots)
            if met or path.gap or not subject.seeks_proof or not self._watch(spots):
                return result, met

    def _spots(self, codes: Collection[CodeType], given_floats: Collection[CodeType] | None) -> list[Spot]:
        home = self._subject.code.co_filename
        of_stand_ins = identity_tests(codes, home) if self._case.has_stand_ins else ()
        return [*blind_spots(codes, home, given_floats), *of_stand_ins]

    def _watch(self, spots: Iterable[Spot]) -> bool:
        if is_new := self._subject.watch.add(spots):
            self._subject.lemmas.clear()
        return is_new

    def _count_in(self, result: Trace, path: SymbolicPath) -> str | None:
        loose, size = self._case.loose, result.exception.count if isinstance(result.exception, SizeAsNumber) else None
        names = names_in(path.expression(size)) if size is not None else ()
        return next((n for n in names if n in loose.init_ints - loose.shared and n not in self._case.counts), None)

    def _cross_check(self, sample: Sizes, region: Space, calls_jax: bool) -> None:
        """Trace a proved path at concrete sizes, where that can show what the proof cannot."""
        subject, case = self._subject, self._case
        needs_calls = subject.is_thorough and subject.has_typed_callees
        # JAX treats the least sizes specially, whatever the dtype. Operators check the value of a plain number.
        least = [dict.fromkeys(region.minimums, n) for n in (1, 2) if calls_jax and case.choices.has_usual_dtypes]
        has_values = any(
            (case.has_unknown_numbers, case.jit_floats, case.choices.varies_one_alone, subject.conversions.modules)
        )
        usual = [sample] if least or needs_calls or has_values else []
        wishes = [*usual, *least][: int(has_values) if self._is_spent else None]
        self._try(region, admitted(region, wishes), lints=self._lints_proofs and case.has_unknown_numbers)

    def _witness(self, region: Space, is_needed: bool = False) -> None:
        if self._is_only_for_proof:
            return
        subject, case = self._subject, self._case
        is_full = is_needed or (case.is_bare and subject.signature.uses_tensors) or subject.has_witnesses_left
        # What a guess would excuse is not worth a search.
        most = _WITNESSES if is_full and not (case.guesses or case.ties) else _FEW_WITNESSES
        least = 0 if self._outcome.passed and subject.witnesses else 1 if subject.witnesses else _LEAST_WITNESSES
        candidates = enumerate(itertools.islice(witnesses(region, subject.reach.constants, case.call), most))
        found = itertools.takewhile(lambda item: item[0] < least or subject.effort < 1, candidates)
        subject.witnesses += self._try(region, (sizes for _, sizes in found), self._lints)

    def _try(self, region: Space, candidates: Iterable[Sizes], lints: bool) -> int:
        """Gives how many were traced."""
        subject, case, count = self._subject, self._case, 0
        for count, sizes in enumerate(candidates, 1):
            if self._outcome.fault or self._outcome.first(Kind.UNTRACEABLE) or not subject.can_trace_more:
                break
            lists_calls = count == 1 and subject.is_thorough and subject.has_typed_callees
            result = trace(subject, case, sizes, is_whole=lists_calls)
            self._record(result, sizes, region)
            self._outcome.calls += result.calls if count == 1 else ()
            if lints and result.error is None:
                named = {name: size for name, size in sizes.items() if name not in unknown_ints(case)}
                self._keep(result, Sizing.concrete(region, named, subject.reach.constants))
        return count

    def _keep(self, result: Trace, sizing: Sizing) -> None:
        """Keep a trace for the warnings. Further witnesses are like the first, so they serve only for indices."""
        is_generic = sizing.is_generic and not self._is_stretched and (sizing.is_symbolic or self._generic_left > 0)
        self._generic_left -= is_generic and not sizing.is_symbolic
        self._outcome.traces.append((result.jaxpr, dataclasses.replace(sizing, is_generic=is_generic)))

    def _record(self, result: Trace, sizes: Sizes, region: Space, claim: Expr | None = None) -> None:
        if result.error is not None:
            return self._fail(Failure(result.error, sizes, region, None, claim))
        self._outcome.passed = True
        self._outcome.assumed += result.assumed
        if result.unchecked:
            self._give_up(result.unchecked)

    def _fail(self, failure: Failure) -> None:
        error = failure.error
        if any(error.is_like(earlier.error) for earlier in self._outcome.failures):
            return
        if error.kind in (Kind.FAULT, Kind.OTHER) and self._rests_on_data(failure):
            message = f"it depends on the data in a NumPy array; check its calls with `jaxtyped` ({error.message})"
            error = dataclasses.replace(error, kind=Kind.UNTRACEABLE, message=message)
            failure = failure._replace(error=error)
        is_unexplained = failure.claim is None and (not failure.branches or bool(self._case.loose.owners))
        is_of_sizes = error.kind not in (Kind.UNTRACEABLE, Kind.EXCLUDED) and not failure.is_of_overloads(self._case)
        if is_unexplained and is_of_sizes:

            def fails(sizes: Sizes) -> bool:
                return error.is_like(trace(self._subject, self._case, sizes).error)

            named = {int(number) + step for number in re.findall(r"\d+", error.message) for step in (0, 1)}
            failure = failure._replace(claim=find_claim(self._case, failure.sizes, fails, named))
        self._outcome.failures.append(failure)

    def _rests_on_data(self, failure: Failure) -> bool:
        """Whether other values in the NumPy arrays change a failure, as they do the shape of `np.unique(x)`."""
        if failure.symbolic or ON_THE_HOST not in self._case.choices.taken.values():
            return False
        other = trace(self._subject, dataclasses.replace(self._case, alternates=True), failure.sizes).error
        return other is None or other.message != failure.error.message

    def _give_up(self, reason: str, site: Site | None = None) -> None:
        self._outcome.gap = self._outcome.gap or (f"{place_of(site)}: {reason}" if site else reason)


def _lengths(jaxpr: Any, path: SymbolicPath) -> Iterator[str]:
    for equation in equations(jaxpr):
        sizes = [size for result in equation.outvars for size in getattr(result.aval, "shape", ())]
        sizes += [equation.params["length"]] if equation.primitive.name == "scan" else []
        yield from (name for size in sizes for name in names_in(path.expression(size)))


def _longest_axis(jaxpr: Any) -> int:
    results = (result for equation in (equations(jaxpr) if jaxpr else ()) for result in equation.outvars)
    return max((size for result in results for size in getattr(result.aval, "shape", ())), default=1)


def _why_untraced(error: Error) -> str:
    if error.needs_values:
        return "a float, or a value computed from a size, is used where Python needs a number"
    return error.message if error.cls is SizeAsNumber else f"JAX cannot trace this at symbolic sizes ({error.message})"
