"""The loop: plan a case, trace it, and either record the outcome or ask for another plan."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from dsl._checker.case import CannotBuild, Case
from dsl._checker.outcome import Attempts, Evidence, Kind
from dsl._checker.plan.blanks import Blanks, Used
from dsl._checker.plan.enumerating import plan_signature
from dsl._checker.plan.replanning import replan
from dsl._checker.plan.values import plan_call
from dsl._checker.promises import Promises
from dsl._checker.ranging import Reader
from dsl._checker.reach import Reach, reach_of
from dsl._checker.report.codes import unknown_codes
from dsl._checker.report.diagnostics import IS_TRUSTED, Diagnostic, Report
from dsl._checker.report.places import Place, definition_of, is_ignored
from dsl._checker.trace import deadline
from dsl._checker.trace.effects import snapshot
from dsl._checker.trace.refuting import narrowing_assert, refutation, traced_float_error
from dsl._checker.trace.sized_ints import attempt
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._checker.trace.variables import wrong_annotations
from dsl._checker.verdict import Decision, decide, decide_indices, is_settled, rests_on_a_guess
from dsl._signatures.signature import Signature

_MOST_ON_GUESSES = 4
"""The effort after which a case that rests on a guess is not planned again."""


def check_signature(signature: Signature, ignored: Collection[str] = ()) -> Report:
    blanks = None if signature.uses_tensors else Blanks(signature)
    reach = reach_of(signature)
    while True:
        with contextlib.suppress(Used):
            return _check_with(Check(signature, reach=reach), blanks, ignored)


def _check_with(check: "Check", blanks: Blanks | None, ignored: Collection[str]) -> Report:
    signature = check.subject.signature
    check.subject.blanks = blanks and blanks.started_over()
    decision = check.decide(lambda: plan_signature(signature, check.subject.reach, check.evidence, blanks))
    return check.report(decision, ignored)


def check_call(signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Report:
    try:
        case = plan_call(signature, args, kwargs)
    except CannotBuild as error:
        return Report(signature.name, *definition_of(signature.body.__code__)[:2], "skipped", str(error))
    check = Check(signature, case)
    return check.report(check.decide(lambda: [case]))


class Check:
    """One check of a function. `case` is that of a call, if it is of one."""

    def __init__(
        self, signature: Signature, case: Case | None = None, *, is_thorough: bool = True, reach: Reach | None = None
    ) -> None:
        reach = reach or reach_of(signature, case.call.code if case and case.call else ())
        self.subject, self.evidence = Subject(signature, reach, is_thorough), Evidence()
        self._warnings: dict[tuple[str, int, str], tuple[bool, Diagnostic]] = {}
        self._callees: list[Any] = []
        self._reader = Reader(self.subject, self.evidence, rests_on_a_guess)

    def decide(self, plan: Callable[[], Iterable[Case]]) -> Decision:
        subject, evidence, body = self.subject, self.evidence, self.subject.signature.body
        promises = Promises(subject, evidence)
        try:
            if inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body):
                raise CannotBuild("the body of a coroutine does not run when it is called; move its arithmetic out")
            # A waiting call checks each item instead: a generator's body often reads files, or never ends.
            if inspect.isgeneratorfunction(body) and not (subject.is_thorough and subject.signature.can_be_drained):
                raise CannotBuild("a generator is run only if it is an `Iterator` of arrays, and is sent no values")
            if subject.signature.is_trusted:
                raise CannotBuild(IS_TRUSTED)
            for case in plan():
                subject.undo = snapshot(subject.reach) if case.call else []
                attempts: Attempts = []
                planned: Case | None = case
                while planned is not None and not (attempts and planned.guesses and subject.effort > _MOST_ON_GUESSES):
                    subject.seeks_proof = evidence.may_be_proof and planned.gap is None
                    attempts.append(attempt(subject, planned))
                    planned = replan(attempts, subject.reach, subject.decorators)
                evidence.cases.append(attempts)
                evidence.effort = subject.effort
                promises.hold(attempts)
                self._read_traces(attempts)
                if evidence.breach or is_settled(evidence, subject.decorators):
                    break
            promises.finish()
        except CannotBuild as error:
            evidence.skipped = str(error)
        except deadline.TimedOut:
            evidence.skipped = f"the body did not return within {deadline.limit.seconds:g} s"
        return decide(evidence, subject.decorators)

    def error(self, decision: Decision) -> Diagnostic | None:
        if decision.refuted_by is None:
            return decision.breach
        case, failure = decision.refuted_by
        if case.has_blanks and failure.symbolic is None:
            trace(self.subject, case, failure.sizes, is_whole=True)  # raises `Used` if a blank chose the way here
        if case.is_bare and case.traced:
            return traced_float_error(self.subject, case, failure)
        error = refutation(self.subject, case, failure)
        if failure.error.kind is Kind.ASSERTED:
            return dataclasses.replace(error, notes=("no sizes get past the assertions", *error.notes[:1]))
        return error

    def fails_as_called(self, decision: Decision) -> bool:
        """Whether the failure shows at the call's own sizes too, so that running the call would settle it."""
        if decision.refuted_by is None:
            return False
        case, failure = decision.refuted_by
        return case.call is not None and failure.error.is_like(trace(self.subject, case, case.call.sizes).error)

    def report(self, decision: Decision, ignored: Collection[str] = ()) -> Report:
        verdict, reason, error = decision.verdict, decision.reason, self.error(decision)
        for warning in unknown_codes(self.subject.reach.codes, [error.code] if error else []):
            self._warn(warning)
        shown = [warning for _, (_, warning) in sorted(self._warnings.items()) if not is_ignored(warning, ignored)]
        if error is not None and is_ignored(error, ignored):
            verdict, reason = "skipped", f"error[{error.code}] at {Place(error.file, error.line)} is ignored"
        elif error is not None:
            shown.insert(0, error)
        (file, line, _), indices = definition_of(self.subject.code), decide_indices(self.evidence, verdict)
        return Report(self.subject.signature.name, file, line, verdict, reason, shown, decision.covers, indices)

    def _read_traces(self, attempts: Attempts) -> None:
        """Find the warnings and the refuted callees of a case, and let go of its traces."""
        case, outcome = attempts[-1]
        for _, earlier in attempts:
            for warning, has_names in self._reader.read(case, earlier) if not earlier.failure else ():
                self._warn(warning, has_names)
        if self.subject.is_thorough and outcome.passed and case.choices.has_usual_dtypes and not case.guesses:
            for warning, dimensions, is_symbolic in wrong_annotations(self.subject, case):
                if not (case.loose.has_free_rank or rests_on_a_guess(case, dimensions, is_symbolic, False)):
                    self._warn(warning, is_symbolic)
        for failure in outcome.failures if self.subject.is_thorough else ():
            if (narrowing := narrowing_assert(case, failure)) is not None:
                self._warn(narrowing)
        if self.subject.is_thorough and self.evidence.may_be_proof and (callee := self.refuted_callee(outcome.calls)):
            self.evidence.gaps.append(f"it calls {callee[0]}, which is refuted, and so raises at any sizes")
        for _, earlier in attempts:
            earlier.traces, earlier.indexed, earlier.calls, earlier.proved = [], [], [], []

    def _warn(self, warning: Diagnostic, has_names: bool = True) -> None:
        key = warning.file, warning.line, warning.code
        if key not in self._warnings or has_names > self._warnings[key][0]:
            self._warnings[key] = has_names, warning

    def refuted_callee(self, calls: Iterable[Any]) -> tuple[str, Diagnostic] | None:
        """A typed function whose own proof would stop one of these calls: its name and its error."""
        for signature, args, kwargs in calls:
            with contextlib.suppress(CannotBuild, TypeError):
                case = plan_call(signature, args, kwargs)
                assert case.call is not None
                family = id(signature), case.call.structure, case.call.particulars
                if signature.body is self.subject.signature.body or case.call.untyped or family in self._callees:
                    continue
                self._callees.append(family)
                check = Check(signature, case, is_thorough=False)
                check.subject.answers = self.subject.answers
                decision = check.decide(lambda: [case])  # noqa: B023
                if (error := check.error(decision)) and not is_ignored(error):
                    return signature.name, error
                is_local = "<locals>" in signature.body.__qualname__  # so it has no report of its own
                if signature.promises and is_local and decision.verdict in ("tested", "skipped"):
                    self.evidence.gaps.append(f"it calls {signature.name}, where {decision.reason}")
        return None
