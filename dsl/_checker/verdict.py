"""All of the checker's policy: evidence in, one verdict out. Nothing here traces, or reads a file or a message."""

import dataclasses
import enum
from collections.abc import Collection
from typing import NamedTuple

from dsl._checker.case import Case
from dsl._checker.outcome import Attempt, Attempts, Evidence, Failure, Kind, Outcome
from dsl._checker.plan import loose, numbers, uneven
from dsl._checker.plan.arrays import FREE_RANK
from dsl._checker.report.diagnostics import Diagnostic, Indices, Verdict
from dsl._checker.report.places import place_of
from dsl._signatures.decorators import Decorators
from typeclasses import DTypeError, TensorTypeError

_MOST_STOPS = 6
"""Other options or guesses may get past what stops one case."""


class _Is(enum.Enum):
    """What the attempts at one case come to."""

    PASSED = enum.auto()
    REJECTED = enum.auto()
    """The function's own checks let no sizes through."""
    EXCUSED = enum.auto()
    """It failed, and a guess of ours may be why."""
    STOPPED = enum.auto()
    WRONG = enum.auto()


class _Finding(NamedTuple):
    is_: _Is
    attempt: Attempt
    reason: str | None = None
    """Why the case is not proved."""


@dataclasses.dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None = None
    covers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    refuted_by: tuple[Case, Failure] | None = None
    breach: Diagnostic | None = None
    """What refutes it, if that is values and not sizes."""


def decide(evidence: Evidence, decorators: Decorators) -> Decision:
    findings = [_judge(attempts, decorators) for attempts in evidence.cases]
    passed = [finding.attempt for finding in findings if finding.is_ is _Is.PASSED]
    findings, covers = [_at_its_rank(finding, passed) for finding in findings], _covers(evidence, passed)
    has_run = bool(passed) or any(f.is_ is _Is.EXCUSED and f.attempt.outcome.has_run for f in findings)

    def first(*kinds: _Is) -> _Finding | None:
        return next((finding for finding in findings if finding.is_ in kinds), None)

    if (wrong := first(_Is.WRONG) or _under_every_guess(evidence, findings, decorators)) is not None:
        case, outcome = wrong.attempt
        assert outcome.failure is not None
        return Decision("refuted", None, covers, (case, outcome.failure))
    if evidence.breach is not None:
        return Decision("refuted", None, covers, breach=evidence.breach)
    if evidence.skipped:
        return Decision("skipped", evidence.skipped, covers)
    if not has_run and (stopped := first(_Is.STOPPED) or first(_Is.EXCUSED)) is not None:
        return Decision("skipped", stopped.reason, covers)
    reason = next(filter(None, (*(finding.reason for finding in findings), *evidence.gaps)), None)
    if has_run:
        return Decision("tested" if reason else "proved", reason, covers)
    return _on_no_sizes([finding.attempt for finding in findings], reason)


def decide_indices(evidence: Evidence, verdict: Verdict) -> Indices | None:
    """Only a proof has seen every path."""
    if "out-of-range" in evidence.indices:
        return "out-of-range"
    if not evidence.indices:
        return None
    return "in-range" if verdict == "proved" and "unknown" not in evidence.indices else "unknown"


def rests_on_a_guess(case: Case, dimensions: Collection[str], is_symbolic: bool, is_foreseen: bool) -> bool:
    """Whether values that go wrong at some sizes may do so only since we made up a size or a plain int."""
    if case.guesses or case.ties or case.choices.apart or loose.are_loose(case.loose, dimensions):
        return True
    if is_symbolic and not case.is_pinned:
        return not is_foreseen and any(name.lstrip("-") in (*case.ints, *case.sized) for name in dimensions)
    return not is_foreseen and (None in case.ints.values() or bool(case.sized))


def is_settled(evidence: Evidence, decorators: Decorators) -> bool:
    """Whether the cases so far make the later ones needless."""
    latest = _judge(evidence.cases[-1], decorators)
    if latest.is_ not in (_Is.WRONG, _Is.STOPPED) or _may_need_more_axes(latest):
        return False
    stops = (_judge(attempts, decorators).is_ is _Is.STOPPED for attempts in evidence.cases)
    return latest.is_ is _Is.WRONG or sum(stops) >= _MOST_STOPS


def _under_every_guess(evidence: Evidence, findings: list[_Finding], decorators: Decorators) -> _Finding | None:
    """A fault that stays when each guess is replaced by another, such as one subclass by the next."""
    if not findings or any(finding.attempt.outcome.passed for finding in findings):
        return None
    case, outcome = findings[0].attempt
    if (fault := outcome.fault) is None or not case.guesses:
        return None
    others = [f.attempt for f in findings if f.attempt.case.choices.guessed]
    alike = [c for c, o in others if o.fault and fault.error.is_like(o.fault.error)]
    for guess in case.guesses:
        options = {other.choices.guessed[guess.label] for other in alike if guess.label in other.choices.guessed}
        # Code that wants one structure, as `a, b, c = tree` does, fails alike on all others, and at all sizes.
        is_of_sizes = fault.claim is not None or issubclass(fault.error.cls, TensorTypeError)
        if not options or (guess.opposite and not (guess.opposite in options and is_of_sizes)):
            return None
    sure = [Attempt(dataclasses.replace(c, guesses=[]), o) for c, o in evidence.cases[0]]
    finding = _at_its_rank(_judge(sure, decorators), [])
    return finding if finding.is_ is _Is.WRONG else None


def _judge(attempts: Attempts, decorators: Decorators) -> _Finding:
    outer = _judge_runs([attempt for attempt in attempts if not attempt.case.is_bare])
    if not attempts[-1].case.is_bare:
        return outer
    if not decorators.may_change_it:  # it ran without `dsl.jit`, to find a float whose value it needs
        case, outcome = attempts[-1]
        return _Finding(_Is.WRONG, attempts[-1]) if case.traced and outcome.failure else outer
    bare = _judge_runs([attempt for attempt in attempts if attempt.case.is_bare])
    failure = outer.attempt.outcome.failure or outer.attempt.outcome.rejection
    if bare.is_ is _Is.WRONG and outer.is_ is not _Is.PASSED and not decorators.only_check:
        return outer  # wrong on either reading, and a counterexample must be one for the object that users call
    if bare.is_ is not _Is.PASSED or outer.is_ is _Is.PASSED or failure is None:
        return bare
    return bare._replace(reason=f"only the function under its decorators fits the annotations ({failure.error})")


def _judge_runs(attempts: Attempts) -> _Finding:
    # A tie may leave no sizes at all, and a case with names for its private sizes is only there for the words.
    told = [a for a in attempts if a.outcome.passed or a.outcome.failures or a.outcome.gap] or attempts
    *_, attempt = (a for a in told if a.case.private == attempts[0].case.private)
    case, outcome = attempt
    if outcome.fits_guesses and outcome.fault and outcome.fault.claim is not None:
        case = dataclasses.replace(case, guesses=[guess for guess in case.guesses if guess.has_sizes])
    failure, tried = outcome.failure, numbers.guesses_tried(told)
    if failure is None:
        return _Finding(_Is.PASSED if outcome.passed else _Is.REJECTED, attempt, _gap(attempt, told))
    if case.choices.apart and (not outcome.fault or uneven.is_loose(case) or _excuse(case, failure, tried)):
        where = ", ".join(f"{name}={value}" for name, value in uneven.uneven_extents(case.choices).items())
        reason = "; ".join((f"it fails at {where} ({failure.error})", *uneven.how_to_pair(case.choices)))
        return _Finding(_Is.EXCUSED, attempt, reason)
    if not failure.error.needs_values and (excuse := _excuse(case, failure, tried)):
        return _Finding(_Is.EXCUSED, attempt, excuse)
    if failure.error.is_of_another_package and outcome.passed and 1 in failure.sizes.values():
        return _Finding(_Is.EXCUSED, attempt, f"a library that it calls refuses a size of 1 ({failure.error})")
    if outcome.fault is None:
        return _Finding(_Is.STOPPED, attempt, str(failure.error))
    if (named := told[-1].outcome.fault) is not None and named.error.is_like(failure.error):
        attempt = told[-1]
    return _Finding(_Is.WRONG, tried[0] if numbers.rests_on_numbers(case, failure) else attempt)


def _excuse(case: Case, failure: Failure, tried: list[Attempt]) -> str | None:
    """The guess that a failure may rest on, with the repair."""
    is_of_dtypes = issubclass(failure.error.cls, DTypeError)
    for guess in case.guesses:
        if not (is_of_dtypes and guess.knows_dtypes):
            return f"{guess.advice} (the guess gave {failure.error})"
    if failure.error.kind is Kind.UNTRACEABLE:
        return None
    if failure.is_of_overloads(case):
        return f"a callable may have one of several signatures, and not all of them fit ({failure.error})"
    if loose.rests_on_loose_sizes(case, failure):
        return f"{loose.advice(case)} ({failure.error})"
    if numbers.rests_on_numbers(case, failure) and not numbers.fails_at_any_value(tried):
        guessed, first = ", ".join(f"`{name}`" for name in case.guessed_numbers), tried[0].outcome.failure or failure
        advice = f"no value that was tried for {guessed} fits all sizes; name a size in a shape or `where`"
        return f"{advice} (the guess gave {first.error})"
    return None


def _gap(attempt: Attempt, attempts: Attempts) -> str | None:
    """Why a case that did not fail is no proof."""
    case, outcome = attempt
    for earlier, failure in ((a.case, a.outcome.failure or a.outcome.rejection) for a in attempts):
        if failure is not None and earlier.numbers != case.numbers:
            return f"it was tested at {_show(case)}, and fails at {_show(earlier)} ({failure.error})"
    if case.choices.varies_one_alone and (gap := next(iter(case.gaps), outcome.gap)):
        return f"{case.guesses[0].advice} ({gap})"
    refusal = outcome.first(Kind.REFUSED)
    refuses = refusal and f"it refuses some arguments that its signature admits ({refusal.error})"
    pinned = f"it was tested at {_show(case)}" if case.is_pinned and case.numbers and not case.call else None
    return (case.gaps[0] if pinned and case.gaps else None) or outcome.gap or refuses or case.gap or pinned


def _show(case: Case) -> str:
    return ", ".join(f"{name}={value}" for name, value in case.numbers.items())


def _may_need_more_axes(finding: _Finding) -> bool:
    case, outcome = finding.attempt
    is_untraceable = outcome.failure is not None and outcome.failure.error.kind is Kind.UNTRACEABLE
    return case.loose.has_free_rank and not is_untraceable and not case.choices.apart


def _at_its_rank(finding: _Finding, passed: list[Attempt]) -> _Finding:
    """A failure at a rank of our own choosing is excused if the function only needs more axes."""
    case, outcome = finding.attempt
    if outcome.failure is None or not _may_need_more_axes(finding):
        return finding
    rank = int(case.choices.taken[FREE_RANK])
    ranks = {int(other.choices.taken[FREE_RANK]) for other, _ in passed if FREE_RANK in other.choices.taken}
    if rank in ranks or (rank > max(ranks, default=-1) and not (ranks and finding.is_ is _Is.EXCUSED)):
        return finding
    reason = f"it fails at rank {rank}, which no annotation rules out; name the axes ({outcome.failure.error})"
    return _Finding(_Is.EXCUSED, finding.attempt, reason)


def _on_no_sizes(attempts: list[Attempt], gap: str | None) -> Decision:
    for case, outcome in attempts:
        if (rejection := outcome.rejection) is not None:
            is_guessed = case.guesses or case.choices.minor or case.numbers or case.loose.of_init is not None
            if rejection.error.asserts_shapes and not (gap or is_guessed):
                return Decision("refuted", None, {}, (case, rejection))
            return Decision("skipped", f"it refuses all the arguments that were tried ({rejection.error})")
    return Decision("skipped", gap or "no sizes satisfy the preconditions")


def _paired(case: Case, outcome: Outcome) -> list[str]:
    """Records that the body pairs field by field must have the same options."""
    is_paired = any(f.error.kind is Kind.EXCLUDED and f.error.site for f in outcome.failures) and not case.choices.apart
    return [f"{' and '.join(paths)} have the same option" for paths in case.choices.unlike_peers if is_paired]


def _covers(evidence: Evidence, passed: list[Attempt]) -> dict[str, list[str]]:
    covered = Evidence()
    for case, _ in passed:
        for label, value in () if case.choices.apart else case.choices.taken.items():
            covered.cover(label, value)
        for name in case.held:
            covered.cover("held", f"{name} == {case.fixed[name]}")
    for label, value in ((label, value) for label, values in evidence.covers.items() for value in values):
        covered.cover(label, value)
    for *_, (case, outcome) in evidence.cases:
        sites = (failure.error.site for failure in outcome.failures if failure.error.kind is Kind.ASSERTED)
        for assumption in (
            *case.assumed,
            *outcome.assumed,
            *_paired(case, outcome),
            *(f"the assertion at {place_of(site)}" for site in sites if site),
        ):
            covered.cover("assumed", assumption)
    return covered.covers
