"""The hooks: watch each test, check its calls when it is over, and sum up at the end."""

import collections
import contextlib
import io
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import pytest

from dsl._checker.report.diagnostics import Report
from dsl._checker.report.render import printable, render_diagnostic, render_verdict, short_path
from dsl._checker.trace import deadline
from dsl._cli.baseline import Baseline
from dsl._cli.errors import UsageError
from dsl._cli.observing.observer import Observer
from dsl._cli.settings import read_settings
from dsl._compat.watching import Watch

_WORST_FIRST = ("refuted", "tested", "proved", "skipped")
"""A function has the first verdict that one of its families has. A skipped family says nothing of the others."""


class Row(NamedTuple):
    """A report, as plain data that a worker of pytest-xdist can send."""

    place: str
    verdict: str
    line: str
    diagnostics: tuple[str, ...]
    test: str | None
    """None for a function that is only listed."""
    fails: bool


class Plugin:
    def __init__(self, config: pytest.Config, packages: list[str]) -> None:
        try:
            settings = read_settings(config.invocation_params.dir)
            self._baseline = Baseline.read(settings.baseline_file, must_exist=bool(settings.baseline))
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        self._config, self._packages, self._seconds = config, packages, settings.timeout
        self._observer = Observer(packages, settings.ignore)
        self._watch = Watch(self._observer)
        self._rows: list[Row] = []
        self._imported: set[str] = set()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, Any]:
        with self._watch.on():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        with self._watch.on():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """The test's outcome is settled, and what its fixtures set up is still there."""
        with self._checking():
            self._rows += [self._row(report, item.nodeid) for report in self._observer.check()]
        return (yield)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        rows, imported = getattr(node, "workeroutput", {}).get("dsl", ((), ()))
        self._rows += map(Row._make, rows)
        self._imported.update(imported)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._rows += [self._row(report, None) for report in self._observer.annotated()]
        self._imported.update(module.__name__ for module in self._observer.modules())
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["dsl"] = [tuple(row) for row in self._rows], sorted(self._imported)
        elif session.exitstatus == pytest.ExitCode.OK and not self._config.option.collectonly:
            if self._unknown_packages():
                session.exitstatus = pytest.ExitCode.USAGE_ERROR
            elif any(row.fails for row in self._rows):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._config.option.collectonly:
            return
        terminalreporter.section("dsl: proofs of the observed calls")
        for package in self._unknown_packages():
            problem = f"no test imports `{package}`; give --dsl-observe the name that follows `import`"
            terminalreporter.write_line(printable(problem), red=True)
        for line in summary(self._rows, is_verbose=self._config.option.verbose > 0):
            terminalreporter.write_line(line)

    def _unknown_packages(self) -> list[str]:
        return [package for package in self._packages if package not in self._imported]

    def _row(self, report: Report, test: str | None) -> Row:
        has_terminal = self._config.pluginmanager.has_plugin("terminalreporter")
        colour = has_terminal and self._config.get_terminal_writer().hasmarkup
        judged = self._baseline.afresh().judge(report, strict=False)  # a function has a report for each family
        place = f"{short_path(report.file)}:{report.line:06}"
        line = render_verdict(report, colour) + ": its error is in the baseline" * judged.is_accepted
        diagnostics = tuple(render_diagnostic(diagnostic, colour) for diagnostic in judged.news.diagnostics)
        return Row(place, report.verdict, line, diagnostics, test, judged.fails)

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        """What a body prints in a trace is no part of the test's output."""
        seconds, deadline.limit.seconds = deadline.limit.seconds, self._seconds
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                yield
        finally:
            deadline.limit.seconds = seconds


def summary(rows: list[Row], is_verbose: bool) -> Iterator[str]:
    """Each diagnostic once, with the first test that led to it, and then the counts."""
    rows = sorted(rows, key=lambda row: (row.place, row.test is None, _WORST_FIRST.index(row.verdict)))
    shown, by_function = set[str](), dict[str, Row]()
    for row in rows:
        for diagnostic in (diagnostic for diagnostic in row.diagnostics if diagnostic not in shown):
            shown.add(diagnostic)
            yield f"{diagnostic}\n   = from a call in {printable(row.test or '')}"
        if by_function.setdefault(row.place, row) is row and (is_verbose or row.verdict == "refuted"):
            yield row.line
    counts = collections.Counter(row.verdict for row in by_function.values() if row.test is not None)
    verdicts = ", ".join(f"{counts[v]} {v}" for v in ("proved", "tested", "refuted", "skipped") if counts[v])
    yield f"the tests call {counts.total()} of {len(by_function)} annotated functions{': ' * bool(counts)}{verdicts}"
    if not is_verbose and counts["proved"] + counts["refuted"] < len(by_function):
        yield "add -v for each function's verdict and its reason"
