"""What a graph shows of its indices and of its `dsl.within`, short of the warnings."""

from collections.abc import Iterator

from dsl._checker.analyses.bounds import Bound, bounds_of, is_computed, is_proved
from dsl._checker.ir.graph import Graph
from dsl._checker.ir.primitives import CONTROL, GUARD
from dsl._checker.ir.sources import indexing_codes, is_an_operators_own
from dsl._checker.lint import Finding
from dsl._checker.lint.indices import breach_of
from dsl._checker.report.diagnostics import Indices
from dsl._compat.frames import Site
from dsl._core.guards import Role


def indices_of(graph: Graph) -> Iterator[Indices]:
    """One for each computed index, up to the first that is not proved."""
    if has_unread(graph, claims_only=False):
        yield "unknown"
        return
    for bound in (bound for node in graph.nodes for bound in bounds_of(node)):
        if bound.role in (Role.INDEX, Role.MEANT) or (bound.role is None and not is_an_operators_own(bound.node.call)):
            if not is_proved(bound):
                yield "unknown"
                return
            if is_computed(bound):
                yield "in-range"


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
