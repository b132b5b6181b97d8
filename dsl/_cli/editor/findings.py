"""What is known of one open file, and how it is put to the editor."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.inferred import Inferred
from dsl._checker.report.render import render_verdict
from dsl._cli.editor.text import Lines, Placer

Key = tuple[str, int]
"""A function's name, and its position among those of that name."""

_DEFINED_NAME = re.compile(r"\bdef\s+(\w+)")
_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


@dataclasses.dataclass
class Finding:
    """One function's report, with the text that its line numbers refer to."""

    report: Report
    checked: Lines
    source: Lines
    """The function's own lines."""
    inferred: Sequence[Inferred] = ()

    def holds(self, diagnostic: Diagnostic) -> bool:
        """Whether a diagnostic is on the function's own lines."""
        return diagnostic.file == self.report.file and 0 <= diagnostic.line - self.report.line < len(self.source)


@dataclasses.dataclass
class Document:
    uri: str
    path: Path
    codec: PositionCodec
    current: Lines
    findings: dict[Key, Finding] = dataclasses.field(default_factory=dict)
    failure: tuple[Diagnostic, Lines] | None = None
    """Why the file could not be checked. The findings are kept, though not shown, to tell what has changed."""
    imports: frozenset[Path] = frozenset()
    published: list[types.Diagnostic] | None = None

    def diagnostics(self) -> list[types.Diagnostic]:
        if self.failure is not None:
            error, checked = self.failure
            return [_diagnostic(error, Placer(checked, self.current, self.codec).near(error.line, None))]
        found: dict[tuple[int, int, str, str], types.Diagnostic] = {}
        for finding, placer in self._shown():
            for diagnostic in finding.report.diagnostics:
                if diagnostic.file == finding.report.file:
                    shown = _diagnostic(diagnostic, placer.near(diagnostic.line, diagnostic.span))
                else:
                    name = _name_span(finding.report, placer)
                    shown = _from_elsewhere(diagnostic, placer.near(finding.report.line, name))
                # A fault is also found from each caller of its function, whose own wording is the best.
                key = shown.range.start.line, shown.range.start.character, diagnostic.file, diagnostic.code
                if key not in found or finding.holds(diagnostic):
                    found[key] = shown
        return [found[key] for key in sorted(found)]

    def hints(self, within: types.Range) -> list[types.InlayHint]:
        hints, seen = [], set[tuple[int, int]]()
        for finding, placer in self._shown():
            if (key := (id(placer), finding.report.line)) in seen:  # the same function again, under a transform
                continue
            seen.add(key)
            line, end = finding.report.line, len(placer.text(finding.report.line))
            if place := placer.exact(line, end, line, end):
                verdict, tooltip = finding.report.verdict, render_verdict(finding.report)
                hints.append(types.InlayHint(place.end, verdict, tooltip=tooltip, padding_left=True))
            for item, place in (pair for pair in _placed(finding, placer) if not pair[0].is_expression):
                label, padded = (f"{item.type}:", True) if item.name == "return" else (f": {item.type}", False)
                hints.append(types.InlayHint(place.end, label, types.InlayHintKind.Type, padding_left=padded))
        return [hint for hint in hints if within.start <= hint.position <= within.end]

    def hover(self, position: types.Position) -> types.Hover | None:
        for finding, placer in self._shown():
            texts = [(f"{item.name}: {item.type}", place) for item, place in _placed(finding, placer)]
            if (span := _name_span(finding.report, placer)) and (name := placer.exact(finding.report.line, *span)):
                messages = (diagnostic.message for diagnostic in finding.report.diagnostics)
                texts.append(("\n".join((render_verdict(finding.report), *messages)), name))
            for text, place in sorted(texts, key=lambda pair: pair[1].end == position):  # a word's end comes last
                if place.start <= position <= place.end:
                    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), place)
        return None

    def _shown(self) -> Iterator[tuple[Finding, Placer]]:
        placers: dict[int, Placer] = {}
        for finding in () if self.failure else (self.findings[key] for key in sorted(self.findings)):
            if id(finding.checked) not in placers:
                placers[id(finding.checked)] = Placer(finding.checked, self.current, self.codec)
            yield finding, placers[id(finding.checked)]


def _placed(finding: Finding, placer: Placer) -> Iterator[tuple[Inferred, types.Range]]:
    for item in finding.inferred:
        if place := placer.exact(item.line, item.start, item.line, item.end):
            yield item, place


def _name_span(report: Report, placer: Placer) -> tuple[int, int, int] | None:
    match = _DEFINED_NAME.search(placer.text(report.line))
    return match and (match.start(1), report.line, match.end(1))


def _diagnostic(diagnostic: Diagnostic, place: types.Range) -> types.Diagnostic:
    message = "\n".join((diagnostic.message, *diagnostic.notes)).encode(errors="backslashreplace").decode()
    severity, data = _SEVERITIES[diagnostic.severity], {"counterexample": diagnostic.counterexample}
    return types.Diagnostic(place, message, severity, diagnostic.code, source="dsl", data=data)


def _from_elsewhere(diagnostic: Diagnostic, place: types.Range) -> types.Diagnostic:
    """A fault in another file is shown at the function that leads to it, with a link."""
    file, start = Path(diagnostic.file).absolute(), types.Position(diagnostic.line - 1, 0)
    message = f"{file.name}:{diagnostic.line}: {diagnostic.message}"
    shown = _diagnostic(dataclasses.replace(diagnostic, message=message), place)
    location = types.Location(file.as_uri(), types.Range(start, start))
    shown.related_information = [types.DiagnosticRelatedInformation(location, diagnostic.message)]
    return shown
