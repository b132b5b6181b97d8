"""Reading a case's traces: their warnings, and what they show of indices and of `dsl.within`."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Literal

from dsl._checker.analyses.bounds import Bound, bounds_of, is_computed, is_proved
from dsl._checker.analyses.budget import Budget
from dsl._checker.analyses.interpreter import tolerating
from dsl._checker.case import Case
from dsl._checker.ir.flattening import flatten
from dsl._checker.ir.graph import Graph, Node
from dsl._checker.ir.primitives import CONTROL, GUARD
from dsl._checker.ir.sources import indexing_codes, is_an_operators_own
from dsl._checker.lint import Finding, find_warnings
from dsl._checker.lint.indices import breach_of
from dsl._checker.outcome import Evidence, Outcome
from dsl._checker.report.diagnostics import Diagnostic, Indices
from dsl._checker.report.places import place_of
from dsl._checker.trace.path import TooManyBranches
from dsl._checker.trace.subject import Subject
from dsl._compat.frames import Site
from dsl._core.guards import Role


class Reader:
    """For the traces of one check. All that it finds but the warnings goes into the evidence."""

    def __init__(
        self, subject: Subject, evidence: Evidence, is_guessed: Callable[[Case, Collection[str], bool, bool], bool]
    ) -> None:
        """`is_guessed` is the verdict's rule for which findings may be of our own making."""
        self._subject, self._evidence, self._is_guessed = subject, evidence, is_guessed
        self._budget = Budget()

    def read(self, case: Case, outcome: Outcome) -> list[tuple[Diagnostic, bool]]:
        """The warnings, each with whether it is worded in the signature's names."""
        warnings: list[tuple[Diagnostic, bool]] = []
        for place, (jaxpr, sizing) in enumerate((*outcome.traces, *outcome.indexed)):
            with tolerating(), contextlib.suppress(TooManyBranches):  # a size too deeply nested to read
                graph = flatten(jaxpr, sizing, self._subject.code.co_filename)
                graph.labels = {graph.nodes[index]: label for index, label in case.labels.items()}
                graph.facts[Budget] = self._budget
                if self._subject.is_thorough:
                    is_usual = place < len(outcome.traces)
                    warnings += [(x, is_usual and sizing.is_generic) for x in self._warnings(case, graph, is_usual)]
                    if self._evidence.indices <= {"in-range"}:
                        self._evidence.indices.update(indices_of(graph))
                self._hold_claims(case, graph)
                continue
            self._evidence.indices.add("unknown")
            if indexing_codes(jaxpr, claims_only=True) is not None:
                self._evidence.gaps.append("cannot read the trace, so as to prove a `dsl.within`")
        return warnings

    def _warnings(self, case: Case, graph: Graph, is_usual: bool) -> Iterator[Diagnostic]:
        """Indices are read in every case, and the other warnings only in the usual ones."""
        if not is_usual and (case.guesses or "out-of-range" in self._evidence.indices):
            return
        for finding in find_warnings(graph, None if is_usual else "index-range"):
            if self._is_sure(finding, case, graph):
                self._evidence.indices.update(["out-of-range"] if finding.code == "index-range" else [])
                yield _diagnostic("warning", finding, case)

    def _hold_claims(self, case: Case, graph: Graph) -> None:
        if has_unread(graph, claims_only=True):
            self._evidence.gaps.append("cannot prove a `dsl.within` inside a primitive such as `shard_map`")
        for claim in unproved_claims(graph) if self._evidence.breach is None else ():
            if (found := breach(claim, Site(self._subject.code, 0))) and self._is_sure(found, case, graph):
                self._evidence.breach = _diagnostic("error", found, case)
                return
            self._evidence.gaps.append(doubt_about(claim))

    def _is_sure(self, finding: Finding, case: Case, graph: Graph) -> bool:
        if finding.dimensions is None:
            return True
        names = finding.dimensions if graph.sizing.is_symbolic else graph.sizing.sample
        return not self._is_guessed(case, names, graph.sizing.is_symbolic, finding.is_foreseen)


def _diagnostic(severity: Literal["error", "warning"], finding: Finding, case: Case) -> Diagnostic:
    file, line, span = place_of(finding.site)
    sizes = {name: size for name, size in (finding.sizes | case.fixed).items() if name in case.names}
    return Diagnostic(severity, finding.code, file, line, finding.message, sizes, finding.notes, span)


def indices_of(graph: Graph) -> Iterator[Indices]:
    """One for each computed index, up to the first that is not proved."""
    if has_unread(graph, claims_only=False) or any(map(_indexes_a_mutable_array, graph.nodes)):
        yield "unknown"
        return
    for bound in (bound for node in graph.nodes for bound in bounds_of(node)):
        if bound.role in (Role.INDEX, Role.MEANT) or (bound.role is None and not is_an_operators_own(bound.node.call)):
            if not is_proved(bound):
                yield "unknown"
                return
            if is_computed(bound):
                yield "in-range"


def _indexes_a_mutable_array(node: Node) -> bool:
    """The operands of a write are the array, the value, and then any computed indices."""
    return len(node.inputs) > {"get": 1, "swap": 2, "addupdate": 2}.get(node.name, len(node.inputs))


def has_unread(graph: Graph, *, claims_only: bool) -> bool:
    """Whether an index or a claim is inside a primitive that the graph does not open."""
    closed = (node for node in graph.nodes if node.equations and node.name not in CONTROL)
    params = (param for node in closed for param in node.equations[0].params.values())
    parts = (part for param in params for part in (param if isinstance(param, tuple) else (param,)))
    inner = (part for part in parts if hasattr(part, "eqns"))
    return any(indexing_codes(jaxpr, claims_only=claims_only) is not None for jaxpr in inner)


def unproved_claims(graph: Graph) -> Iterator[Bound]:
    bounds = (bound for node in graph.nodes if node.name == GUARD for bound in bounds_of(node))
    return (bound for bound in bounds if bound.role is Role.CLAIM and not is_proved(bound))


def doubt_about(claim: Bound) -> str:
    demand = claim.node.params["demand"]
    return f"cannot prove the values that {demand.before.strip()}{demand.after.splitlines()[0]}"


def breach(claim: Bound, definition: Site) -> Finding | None:
    """It is placed at the call, or else where the result was made."""
    if (fault := breach_of(claim)) is None:
        return None
    site = next((site for node in claim.node.upstream(bool) for site in node.call.own_sites), definition)
    return Finding("within", fault.message, fault.notes, site, fault.sizes or {}, fault.dimensions)
