"""From a signature to its report: every case, and the verdict on them all."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

from dsl._checker.case import CannotBuild, Case
from dsl._checker.plan.enumerating import MAX_CASES, cases_of
from dsl._checker.plan.numbers import check_case
from dsl._checker.plan.signatures import FREE_RANK, HIGHER_RANKS, RANKS
from dsl._checker.plan.uneven import Variations
from dsl._checker.report.codes import unknown_codes
from dsl._checker.report.diagnostics import Diagnostic, Report, Verdict
from dsl._checker.report.places import Place, definition_of, place_of
from dsl._checker.trace import deadline
from dsl._checker.trace.exploring import Explorer, Outcome
from dsl._checker.trace.failures import Kind
from dsl._checker.trace.lemmas import Lemmas
from dsl._checker.trace.refuting import how_to_pair, refutation, uneven_extents
from dsl._checker.trace.subject import Subject
from dsl._checker.traced_floats import traced_float_error
from dsl._signatures.reading import holds_arrays
from dsl._signatures.signature import RESULT, Signature
from dsl._signatures.types import FunctionType, OtherType, Type, parts

_CASES_WITHOUT_PROOF = 16
_UNEVEN_CASES = 2 * MAX_CASES


@dataclasses.dataclass
class _Tally:
    error: Diagnostic | None = None
    skipped: str | None = None
    obstacle: str | None = None
    rejected: tuple[Explorer, Outcome] | None = None
    doubt: tuple[Explorer, Outcome] | None = None
    """A failure at a rank that no annotation gives."""
    covers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    passed: list[Case] = dataclasses.field(default_factory=list)
    joins_namesakes: bool = False

    def cover(self, label: str, value: str) -> None:
        if value not in self.covers.setdefault(label, []):
            self.covers[label].append(value)


def check_signature(
    signature: Signature, ignored: Collection[str] = (), *, warns: bool = True, lemmas: Lemmas | None = None
) -> Report:
    """Without `warns`, look only for errors: no warnings, and no verdicts of callees.

    The check starts from `lemmas`, and leaves in them what it has shown if it is a proof.
    """
    subject, tally = Subject(signature, warns, lemmas), _Tally()
    try:
        if any(test(signature.function) for test in (inspect.iscoroutinefunction, inspect.isgeneratorfunction)):
            raise CannotBuild("the body of a generator or a coroutine does not run when it is called")
        _check_cases(subject, cases_of(subject, RANKS), tally)
        is_open = not (tally.passed or tally.error or tally.skipped)
        if is_open and any(label.startswith("rank of") for label in next(cases_of(subject)).choices):
            _check_cases(subject, cases_of(subject, HIGHER_RANKS), tally)
        if tally.doubt is not None and not (tally.error or tally.skipped):
            _settle_doubt(tally, *tally.doubt)
        if not (tally.passed or tally.error or tally.skipped):
            _explain_rejection(tally)
        if not (tally.error or tally.skipped):
            _check_uneven_cases(subject, tally)
    except CannotBuild as error:
        tally.skipped = str(error)
    except deadline.TimedOut:
        tally.skipped = f"the body did not return within {deadline.limit.seconds:g} s"
    if any(map(_has_lazy_shapes, parts(signature.declared.types[RESULT]))):
        tally.obstacle = tally.obstacle or "the shapes inside a function or an iterator in the result are not checked"
    if warns and not (tally.error or tally.skipped or tally.obstacle):
        tally.obstacle = next(filter(None, (callee.why_it_raises() for callee in subject.lemmas.callees)), None)
    if tally.error or tally.skipped or tally.obstacle:
        subject.lemmas.clear()
    return _report(subject, tally, ignored)


def _has_lazy_shapes(type_: Type) -> bool:
    if isinstance(type_, FunctionType):
        return holds_arrays(type_.result)
    return isinstance(type_, OtherType) and bool(re.search(r"\[(Array|Tensor)\b.*, '", str(type_.annotation)))


def _check_cases(subject: Subject, cases: Iterator[Case], tally: _Tally) -> None:
    for count, case in enumerate(itertools.islice(cases, MAX_CASES)):
        if tally.obstacle and tally.passed and count >= _CASES_WITHOUT_PROOF:
            return
        explorer, outcome = _check_with_namesakes(subject, case, tally)
        if (seen := outcome.fault or outcome.blocker) is not None:
            if not case.has_free_rank or seen.failure.kind is Kind.UNTRACEABLE or count >= _CASES_WITHOUT_PROOF:
                return _stop(tally, explorer, outcome)
            if tally.doubt is None or (tally.passed and _rank(case) > _rank(tally.doubt[0].case)):
                tally.doubt = explorer, outcome
            continue
        if (error := traced_float_error(explorer, outcome)) is not None:
            tally.error = error
            return
        if outcome.passed:
            tally.passed.append(case)
            for label, value in case.choices.items():
                tally.cover(label, value)
        elif outcome.rejection is not None:
            tally.rejected = tally.rejected or (explorer, outcome)
        tally.obstacle = tally.obstacle or outcome.obstacle or _gap(subject, case)
    if next(cases, None) is not None:
        tally.obstacle = tally.obstacle or f"the signature has more than {MAX_CASES} combinations of dtypes and options"


def _check_uneven_cases(subject: Subject, tally: _Tally) -> None:
    counter = itertools.count()

    def check(case: Case) -> Outcome | None:
        extents = [case.extents[name] for name in case.apart if name in case.extents]
        is_unnamed = bool(case.unnamed) and any(extent.family == FREE_RANK for extent in extents)
        is_loose = is_unnamed or bool(case.guesses) or any(extent.is_loose for extent in extents)
        if tally.error or (tally.obstacle and is_loose):
            return None
        if next(counter) >= (_CASES_WITHOUT_PROOF if tally.obstacle else _UNEVEN_CASES):
            tally.obstacle = tally.obstacle or "the signature has too many lists or variadic axes to vary each alone"
            return None
        explorer, outcome = _check_with_namesakes(subject, case, tally)
        if outcome.fault is not None and not is_loose:
            tally.error = refutation(explorer, outcome.fault)
        elif (seen := outcome.fault or outcome.blocker) is not None:
            where = ", ".join(f"{name}={value}" for name, value in uneven_extents(case).items())
            tally.obstacle = tally.obstacle or "; ".join((f"it fails at {where} ({seen.failure})", *how_to_pair(case)))
        else:
            tally.obstacle = tally.obstacle or outcome.obstacle or _gap(subject, case)
            return outcome
        return None

    Variations(check, tally.cover).run(tally.passed)


def _stop(tally: _Tally, explorer: Explorer, outcome: Outcome) -> None:
    if outcome.fault is not None:
        tally.error = refutation(explorer, outcome.fault)
    else:
        tally.skipped = _why_skipped(explorer.case, outcome)


def _rank(case: Case) -> int:
    return int(case.choices[FREE_RANK])


def _settle_doubt(tally: _Tally, explorer: Explorer, outcome: Outcome) -> None:
    """A failure at a rank of our own choosing is excused if the function only needs more axes."""
    rank, seen = _rank(explorer.case), outcome.fault or outcome.blocker
    passed = [int(other) for other in tally.covers.get(FREE_RANK, ())]
    if passed and (explorer.case.guesses or (rank < max(passed) and rank not in passed)):
        assert seen is not None
        tally.obstacle = f"it fails at rank {rank}, which no annotation rules out; name the axes ({seen.failure})"
    else:
        _stop(tally, explorer, outcome)


def _check_with_namesakes(subject: Subject, case: Case, tally: _Tally) -> tuple[Explorer, Outcome]:
    """If a case fails as it is, take same-named dimensions of different classes for one."""
    equations: list[Any] = case.namesakes()
    if not (equations and tally.joins_namesakes):
        explorer, outcome = check_case(subject, case)
        if not equations or (outcome.fault is None and outcome.blocker is None):
            return explorer, outcome
    tally.joins_namesakes = True
    case.facts += equations
    _, first, second = equations[0]
    case.gaps.append(f"`{first}` and `{second}` were taken for one dimension; `dsl.dims` would say so")
    return check_case(subject, case)


def _why_skipped(case: Case, outcome: Outcome) -> str:
    assert outcome.blocker is not None
    failure = outcome.blocker.failure
    if case.guesses and not failure.needs_values:
        return f"{case.guesses[0].advice} (the guess gave {failure})"
    if failure.kind is Kind.FAULT:
        return f"{case.loose_sizes} ({failure})"
    return str(failure)


def _gap(subject: Subject, case: Case) -> str | None:
    """What a case leaves out of the arguments that the signature admits."""
    if advice := next((guess.advice for guess in case.guesses if guess.is_gap), None):
        return advice
    if case.gaps:
        return case.gaps[0]
    unresolved = (p for t in subject.signature.declared.types.values() for p in parts(t) if isinstance(p, OtherType))
    return next((f"an annotation cannot be evaluated ({p.unresolved})" for p in unresolved if p.unresolved), None)


def _explain_rejection(tally: _Tally) -> None:
    """No sizes got through."""
    if tally.rejected is None:
        tally.skipped = tally.obstacle or "no sizes satisfy the preconditions"
        return
    explorer, outcome = tally.rejected
    seen, case = outcome.rejection, explorer.case
    assert seen is not None
    is_certain = not (tally.obstacle or case.guesses or case.minor or explorer.numbers) and case.init_names is None
    if is_certain and seen.failure.is_shape_assertion:
        error = refutation(explorer, seen)
        tally.error = dataclasses.replace(error, notes=("no sizes get past the assertions", *error.notes[:1]))
    else:
        tally.skipped = f"it refuses all the arguments that were tried ({seen.failure})"


def _report(subject: Subject, tally: _Tally, ignored: Collection[str]) -> Report:
    def is_shown(diagnostic: Diagnostic) -> bool:
        place = Place(diagnostic.file, diagnostic.line, diagnostic.span)
        return diagnostic.code not in ignored and not place.ignores(diagnostic.code)

    warnings: dict[tuple[str, int, str], Diagnostic] = {}
    for finding, sizes, _ in sorted(subject.warnings.values(), key=lambda found: not found[2]):
        file, line, span = place_of(finding.site)
        warning = Diagnostic("warning", finding.code, file, line, finding.message, sizes, finding.notes, span)
        warnings.setdefault((file, line, finding.code), warning)
    if subject.warns:
        for warning in unknown_codes(subject.reachable, [tally.error.code] if tally.error else []):
            warnings.setdefault((warning.file, warning.line, warning.code), warning)
    diagnostics = [warnings[key] for key in sorted(warnings) if is_shown(warnings[key])]
    verdict: Verdict = "skipped" if tally.skipped else "tested" if tally.obstacle else "proved"
    reason = tally.skipped or tally.obstacle
    if tally.error is not None and is_shown(tally.error):
        verdict, reason, diagnostics = "refuted", None, [tally.error, *diagnostics]
    elif tally.error is not None:
        place = Place(tally.error.file, tally.error.line)
        verdict, reason = "skipped", f"error[{tally.error.code}] at {place} is ignored"
    file, line, _ = definition_of(subject.code)
    return Report(subject.signature.name, file, line, verdict, reason, diagnostics, tally.covers)
