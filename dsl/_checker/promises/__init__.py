"""Holding a function to `independent=` and `causal=`: a proof on each path, or else a replay."""

import contextlib
import os

from dsl._checker.case import Case
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.graph import Graph
from dsl._checker.outcome import Attempts, Evidence, Proved
from dsl._checker.plan.unknowns import SEES_MORE, has_unknowns
from dsl._checker.promises.axes import Claim, claims
from dsl._checker.promises.replaying import find_replay
from dsl._checker.promises.wording import leak_error
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import place_of
from dsl._checker.trace.path import TooManyBranches
from dsl._checker.trace.subject import Subject
from dsl._compat.jaxprs import equations, has_hidden_state
from dsl._sizes.space import Space

_SEARCHES = 4
"""For each claim. Each compiles the function a few times, and later cases are much like the first."""


class Promises:
    """The promises of one check. What it finds goes into the evidence."""

    def __init__(self, subject: Subject, evidence: Evidence) -> None:
        self._subject, self._evidence = subject, evidence
        self._searches: list[tuple[Claim, Space]] = []
        self._graphs: dict[int, Graph] = {}
        self._idle = dict.fromkeys(subject.signature.promises)

    def hold(self, attempts: Attempts) -> None:
        for case, outcome in (attempt for attempt in attempts if not attempt.outcome.failure):
            may_search = case is attempts[-1].case and not case.guesses and not case.choices.apart
            for claim in claims(self._subject.signature.promises, case):
                regions = [case.space()] if outcome.gap and outcome.passed else []
                for path in outcome.proved:
                    if self._evidence.breach is None and (gap := self._gap(claim, case, path, may_search)):
                        self._evidence.gaps.append(f"`{claim.promise}` is not proved: {gap}")
                        regions.append(path.sizing.space)
                for region in regions if may_search else ():
                    self._finds_leak(claim, case, region)
        self._graphs.clear()

    def finish(self) -> None:
        for promise in self._idle:
            needs = f"an argument and a result that each have an axis `{promise.name}`"
            self._evidence.gaps.append(f"`{promise}` says nothing without {needs}")

    def _gap(self, claim: Claim, case: Case, path: Proved, may_search: bool) -> str | None:
        """Why a claim is not proved on a path."""
        if (size := claim.unclear_axis(case, path.declared)) is not None:
            return f"nothing says which position of `{claim.dimension}` an element of an axis `{size}` belongs to"
        if claim.is_idle(case, path.declared):
            return None
        self._idle.pop(claim.promise, None)
        if has_hidden_state(path.jaxpr):
            return "values may pass through a mutable array or a callback"
        if any(equation.params.get("name") == SEES_MORE for equation in equations(path.jaxpr)):
            return "it calls a function of which only the type is known"
        from dsl._checker.analyses.dependence import Dependence  # it imports Z3, which is slow

        def is_refuted() -> bool:
            is_first = all(claim != searched for searched, _ in self._searches)
            return may_search and is_first and self._finds_leak(claim, case, path.sizing.space)

        # A primitive that a newer JAX has changed may cost the proof, but never make one.
        tolerated = () if os.environ.get("DSL_STRICT_RULES") else (Exception,)
        with contextlib.suppress(TooManyBranches, RecursionError, *tolerated):
            if id(path) not in self._graphs:
                self._graphs[id(path)] = flatten(path.jaxpr, path.sizing, self._subject.code.co_filename)
            graph = self._graphs[id(path)]
            sources, targets = claim.ends(graph, case, path.declared)
            dependence = Dependence(graph, claim.promise.may_reach, sources, self._subject.answers, is_refuted)
            for result, axes in targets:
                if not dependence.keeps_order(result, axes):
                    cause = dependence.first_disorder(result)
                    where = "".join(f" at {place_of(site)}" for site in cause.call.own_sites[:1])
                    if cause.name == "pure_callback" and has_unknowns(path.jaxpr):
                        return f"it calls a function of which only the type is known{where}"
                    return f"positions may mix{where}; a proof sees through masks of `-inf` and of 0, and no others"
            return None
        return "its trace cannot be read"

    def _finds_leak(self, claim: Claim, case: Case, region: Space) -> bool:
        earlier = [space for searched, space in self._searches if searched == claim]
        if self._evidence.breach is None and len(earlier) < _SEARCHES and all(x is not region for x in earlier):
            self._searches.append((claim, region))
            replay = find_replay(self._subject, case, claim, region)
            self._evidence.breach = replay and leak_error(self._subject, replay)
        return self._evidence.breach is not None


def likely_leak(subject: Subject, case: Case) -> Diagnostic | None:
    """Of a closure that captures traced arrays: a leak at values that were made up for them. It refutes nothing."""
    for claim in () if case.guesses else claims(subject.signature.promises, case):
        if (replay := find_replay(subject, case, claim, case.space(), guesses=True)) is not None:
            return leak_error(subject, replay)
    return None
