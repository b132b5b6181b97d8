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
from dsl._cli.baseline import Judged
from dsl._cli.errors import ImportFailed, UsageError


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


class Printer:
    """Reports as text or for GitHub. A fault in a helper is found from each of its callers, and is shown once."""

    def __init__(self, is_for_github: bool, strict: bool) -> None:
        self._is_for_github, self._strict = is_for_github, strict
        self._colour = wants_colour() and not is_for_github
        self._shown: dict[object, tuple[Diagnostic, list[str]]] = {}
        """Each fault as it was first found, with the functions that have it."""

    def lines(self, judged: Judged) -> list[str]:
        report = judged.report
        lines = [line for diagnostic in report.diagnostics for line in self._diagnostic(diagnostic, judged)]
        if not self._is_for_github:
            return lines if report.verdict == "refuted" else [*lines, render_verdict(report, self._colour)]
        if self._strict and report.reason and judged.fails:
            message = f"{report.name} is {report.verdict}, not proved: {report.reason}"
            lines.append(_annotation(Diagnostic("error", report.verdict, report.file, report.line, message)))
        return lines

    def shared_faults(self) -> list[str]:
        return [
            printable(f"{_heading(first)} refutes {len(names)} functions: {', '.join(names)}")
            for first, names in self._shown.values()
            if first.severity == "error" and len(names) > 1
        ]

    def _diagnostic(self, diagnostic: Diagnostic, judged: Judged) -> list[str]:
        is_error = diagnostic.severity == "error"
        if diagnostic in judged.known:
            remark = "is in the baseline"
        else:
            key = diagnostic.file, diagnostic.line, diagnostic.code, is_error and diagnostic.span
            first, names = self._shown.setdefault(key, (diagnostic, []))
            names.append(judged.report.name)
            if len(names) == 1:
                return [_annotation(diagnostic) if self._is_for_github else render_diagnostic(diagnostic, self._colour)]
            remark = "is shown above" + f" (here, {diagnostic.message})" * (diagnostic.message != first.message)
        if self._is_for_github or not is_error:
            return []
        reason = f"{_heading(diagnostic)} {remark}"
        return [render_verdict(dataclasses.replace(judged.report, reason=reason), self._colour)]


def _heading(diagnostic: Diagnostic) -> str:
    return f"the {diagnostic.severity} at {short_path(diagnostic.file)}:{diagnostic.line}"


def problem_as_github(problem: UsageError) -> str:
    if isinstance(problem, ImportFailed):
        return _annotation(Diagnostic("error", "import", str(problem.file), problem.line or 1, str(problem)))
    return f"::error title=dsl::{_escape(str(problem))}"


def as_json(results: Sequence[Judged]) -> str:
    def shorten(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: short_path(value) if name == "file" else value for name, value in fields}

    functions = [dataclasses.asdict(result.report, dict_factory=shorten) for result in results]
    for result, function in zip(results, functions, strict=True):
        for diagnostic, fields in zip(result.report.diagnostics, function["diagnostics"], strict=True):
            fields |= {"in_baseline": True} if diagnostic in result.known else {}
    return json.dumps({"functions": functions}, indent=1)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def summary(reports: Sequence[Report]) -> str:
    counts = collections.Counter[str](report.verdict for report in reports)
    parts = [
        f"{counts[verdict]} {verdict}" for verdict in ("proved", "tested", "refuted", "skipped") if counts[verdict]
    ]
    warnings = {(d.file, d.line, d.code) for r in reports for d in r.diagnostics if d.severity == "warning"}
    parts += [counted(len(warnings), "warning")] if warnings else []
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
