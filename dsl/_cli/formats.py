"""The output of `dsl check`: text for people, JSON for programs, and annotations for GitHub."""

import collections
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.render import printable, render_diagnostic, render_verdict, short_path
from dsl._cli.errors import ImportFailed, UsageError


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def as_text(report: Report, colour: bool) -> list[str]:
    lines = [render_diagnostic(diagnostic, colour) for diagnostic in report.diagnostics]
    return lines if report.verdict == "refuted" else [*lines, render_verdict(report, colour)]


def as_github(report: Report, strict: bool) -> list[str]:
    lines = [_annotation(diagnostic) for diagnostic in report.diagnostics]
    if strict and report.reason:
        message = f"{report.name} is {report.verdict}, not proved: {report.reason}"
        lines.append(_annotation(Diagnostic("error", report.verdict, report.file, report.line, message)))
    return lines


def problem_as_github(problem: UsageError) -> str:
    if isinstance(problem, ImportFailed):
        return _annotation(Diagnostic("error", "import", str(problem.file), problem.line or 1, str(problem)))
    return f"::error title=dsl::{_escape(str(problem))}"


def as_json(reports: Sequence[Report]) -> str:
    def shorten(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: short_path(value) if name == "file" else value for name, value in fields}

    return json.dumps({"functions": [dataclasses.asdict(r, dict_factory=shorten) for r in reports]}, indent=1)


def summary(reports: Sequence[Report]) -> str:
    counts = collections.Counter[str](report.verdict for report in reports)
    parts = [
        f"{counts[verdict]} {verdict}" for verdict in ("proved", "tested", "refuted", "skipped") if counts[verdict]
    ]
    warnings = {(d.file, d.line, d.code) for r in reports for d in r.diagnostics if d.severity == "warning"}
    parts += [f"{len(warnings)} warning{'s' * (len(warnings) > 1)}"] if warnings else []
    return ", ".join(parts) or "no function with a tensor annotation was found"


def _annotation(diagnostic: Diagnostic) -> str:
    """A workflow command. GitHub's escapes keep the user's text from starting another."""
    repository = os.path.join(os.environ.get("GITHUB_WORKSPACE") or os.getcwd(), "")  # a step may run in a subfolder
    place = {"file": diagnostic.file.removeprefix(repository).replace(os.sep, "/"), "line": diagnostic.line}
    if diagnostic.span is not None and diagnostic.span[1] == diagnostic.line:
        place |= {"col": diagnostic.span[0] + 1, "endColumn": diagnostic.span[2]}
    fields = {**place, "title": f"dsl {diagnostic.code}"}
    escaped = {name: _escape(str(value)).replace(":", "%3A").replace(",", "%2C") for name, value in fields.items()}
    message = "%0A".join(map(_escape, (diagnostic.message, *diagnostic.notes)))
    return f"::{diagnostic.severity} {','.join(f'{name}={value}' for name, value in escaped.items())}::{message}"


def _escape(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
