"""Warnings: rules that find code that runs but is very likely wrong."""

from collections.abc import Iterator
from typing import NamedTuple

from dsl._checker.analyses.interpreter import tolerating
from dsl._checker.ir.graph import Graph, Node, dependents
from dsl._checker.lint import attention, booleans, broadcasts, indices, keys, order, precision, wrapping  # noqa: F401
from dsl._checker.lint.rules import RULES, Rule
from dsl._checker.report.places import place_of
from dsl._compat.frames import Site


class Finding(NamedTuple):
    code: str
    message: str
    notes: tuple[str, ...]
    site: Site
    sizes: dict[str, int]  # the example to show
    dimensions: frozenset[str] | None = None  # those whose sizes it rests on, if it rests on any
    is_foreseen: bool = False  # whatever values the plain ints have


def find_warnings(graph: Graph, only: str | None = None) -> list[Finding]:
    """The warnings for a trace, or those of one code: at most one of a code for each line."""
    findings: dict[object, Finding] = {}
    for rule in (rule for rule in RULES if only in (None, rule.code)):
        with tolerating():
            for finding in _apply(rule, graph) if graph.sizing.is_generic or rule.at_any_sizes else ():
                findings.setdefault((finding.code, *place_of(finding.site)[:2]), finding)
    return list(findings.values())


def _apply(rule: Rule, graph: Graph) -> Iterator[Finding]:
    spoiled: set[Node] = set()
    for node in [node for node in graph.nodes if node.name in rule.primitives]:
        if node in spoiled or (fault := rule.check(node)) is None:
            continue
        if (call := node.call).own_sites and not call.is_derivative and (rule.in_libraries or not call.is_in_library):
            spoiled |= dependents([node]) if rule.spreads else set()
            where = call.own_sites[0], fault.sizes or graph.sizing.sample, fault.dimensions, fault.is_foreseen
            yield Finding(rule.code, fault.message, fault.notes, *where)
