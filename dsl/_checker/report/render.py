"""Reports as text."""

import linecache
import os
import sys
import unicodedata
from typing import TYPE_CHECKING

from dsl._core.markup import printable as printable

if TYPE_CHECKING:
    from dsl._checker.report.diagnostics import Diagnostic, Report

_COLOURS = {"error": 31, "refuted": 31, "warning": 33, "tested": 33, "skipped": 35, "proved": 32, "margin": 34}


def paint(text: str, role: str, colour: bool) -> str:
    return f"\x1b[1;{_COLOURS[role]}m{text}\x1b[0m" if colour else text


def short_path(file: str) -> str:
    """A path from the working folder, if the file is under it."""
    return file.removeprefix(os.path.join(os.getcwd(), ""))


def cell_place(file: str, line: int) -> str | None:
    """A line of a notebook's cell, as IPython's tracebacks name it."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name = shell.compile.format_code_name(file) if shell else None
    return name and f"{' '.join(name)}, line {line}"


def render_diagnostic(diagnostic: "Diagnostic", colour: bool = False) -> str:
    head = paint(f"{diagnostic.severity}[{diagnostic.code}]", diagnostic.severity, colour)
    return "\n".join((f"{head}: {printable(diagnostic.message)}", *render_details(diagnostic, colour)))


def render_details(diagnostic: "Diagnostic", colour: bool = False) -> list[str]:
    """The lines below the message: the place, the source and the notes."""
    arrow, bar, equals = (paint(mark, "margin", colour) for mark in ("  -->", "   |", "   ="))
    place = cell_place(diagnostic.file, diagnostic.line) or f"{short_path(diagnostic.file)}:{diagnostic.line}"
    lines = [f"{arrow} {printable(place)}"]
    if source := linecache.getline(diagnostic.file, diagnostic.line).rstrip():
        lines.append(f"{bar} {printable(source)}")
        if diagnostic.span is not None:
            start, last_line, end = diagnostic.span
            marked = source[start : end if last_line == diagnostic.line else None]
            carets = paint("^" * max(_width(marked), 1), diagnostic.severity, colour)
            lines.append(f"{bar} {' ' * _width(source[:start])}{carets}")
    return lines + [f"{equals} {printable(note)}" for note in diagnostic.notes]


def render_verdict(report: "Report", colour: bool = False) -> str:
    covers = "; ".join(f"{label}: {', '.join(values)}" for label, values in report.covers.items())
    detail = f": {report.reason}" if report.reason else f" ({covers})" if covers and report.verdict == "proved" else ""
    return f"{paint(report.verdict, report.verdict, colour)} {printable(report.name + detail)}"


def render_report(report: "Report", colour: bool = False) -> str:
    return "\n".join((*(render_diagnostic(d, colour) for d in report.diagnostics), render_verdict(report, colour)))


def _width(text: str) -> int:
    visible = (c for c in printable(text) if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)
