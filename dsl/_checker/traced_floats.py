"""A body that needs the value of a float, which `dsl.jit` traces."""

import re

from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import definition_of, place_of
from dsl._checker.trace.exploring import Explorer, Outcome
from dsl._checker.trace.failures import failure_of
from dsl._signatures.reading import is_static

_SAMPLES = 16


def traced_float_error(explorer: Explorer, outcome: Outcome) -> Diagnostic | None:
    """Replay sizes that passed with Python floats, with each float traced in turn. A proof has traced them already."""
    subject, case = explorer.subject, explorer.case
    if not subject.signature.is_compiled or outcome.is_proof or case.guesses:
        return None
    for name in case.bare_floats:
        parameter = subject.signature.python.parameters.get(re.split(r"\W", name)[0])
        if parameter is None or parameter.default is not parameter.empty:  # a default that is left alone is not traced
            continue
        if is_static(subject.signature.declared.types[parameter.name], floats=False):  # a NamedTuple of settings
            continue
        numbers = {other: value for other, value in explorer.numbers.items() if other != name}
        for sizes in outcome.samples[:: len(outcome.samples) // _SAMPLES + 1]:
            result = subject.trace(case, sizes, numbers)
            failure = failure_of(subject.signature, result)
            if failure is None or result.stage == "arguments":
                continue
            place = place_of(failure.site) if failure.site else definition_of(subject.code)
            message = f"this needs the value of `{name}`, but `dsl.jit` traces a float, so it has none"
            notes = (
                *(() if failure.needs_values else (failure.message,)),
                "choose with `dsl.where` or `dsl.cond`, and compute with operators in place of `math`",
                f"or make `{name}` static, as a `bool`, a `Literal` or a field of a record; or use `dsl.typed`",
            )
            counterexample = {dimension: sizes[dimension] for dimension in case.names}
            return Diagnostic(
                "error", "traced-float", place.file, place.line, message, counterexample, notes, place.span
            )
    return None
