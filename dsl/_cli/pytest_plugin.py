"""`pytest --dsl-check`: each annotated function is a test, checked in a worker as `dsl check` would."""

import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from dsl._checker.report.render import printable, render_diagnostic, render_report
from dsl._cli.check import fails
from dsl._cli.errors import ImportFailed, UsageError
from dsl._cli.serving import Function
from dsl._cli.settings import read_settings
from dsl._cli.targets import Target, configured_targets, is_wanted
from dsl._cli.worker import Worker


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._configured: dict[Path, list[Target]] | None = None
        """What `[tool.dsl]` lists, which stands in for pytest's own search when no path is given."""
        try:
            settings = read_settings(config.invocation_params.dir)
            if settings.targets and config.args_source is not pytest.Config.ArgsSource.ARGS:
                self._configured = {}
                for target in configured_targets(settings):
                    self._configured.setdefault(target.file, []).append(target)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        self._worker = Worker(settings)
        config.add_cleanup(self._worker.stop)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if self._configured is not None or file_path.suffix != ".py":
            return None
        if parent.session.isinitpath(file_path) or is_wanted(file_path, self._worker.settings):
            return SourceFile.from_parent(parent, path=file_path, worker=self._worker, targets=[Target(file_path)])
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            # Were they added to pytest's arguments, it would import them as test modules too.
            for file, targets in (self._configured or {}).items():
                name = _node_name(file, collector.config.rootpath)
                node = SourceFile.from_parent(collector, path=file, nodeid=name, worker=self._worker, targets=targets)
                report.result.append(node)
        return report


class SourceFile(pytest.File):
    def __init__(self, *, worker: Worker, targets: list[Target], **options: Any) -> None:
        super().__init__(**options)
        self.worker, self.targets = worker, targets

    def collect(self) -> Iterator[pytest.Item]:
        try:
            found = {f.position: f for target in self.targets for f in self.worker.functions(target)}
        except ImportFailed as error:
            # An item, since an error in collection would keep every other test from running.
            yield FailedImport.from_parent(self, name="import[dsl]", error=error)
            return
        for _, function in sorted(found.items()):
            yield Check.from_parent(self, name=f"{function.name}[dsl]", worker=self.worker, function=function)


class Check(pytest.Item):
    def __init__(self, *, worker: Worker, function: Function, **options: Any) -> None:
        super().__init__(**options)
        self._worker, self._function = worker, function

    def runtest(self) -> None:
        report = self._worker.check(self._function)
        if fails(report, self.config.option.dsl_strict):
            pytest.fail(render_report(report, self.config.get_terminal_writer().hasmarkup), pytrace=False)
        for diagnostic in report.diagnostics:
            warnings.warn_explicit(render_diagnostic(diagnostic), UserWarning, diagnostic.file, diagnostic.line)
        if report.verdict == "skipped":
            _skip(f"{report.name}: {report.reason}")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._function.line - 1, self.name


class FailedImport(pytest.Item):
    def __init__(self, *, error: ImportFailed, **options: Any) -> None:
        super().__init__(**options)
        self._error = error

    def runtest(self) -> None:
        if self._error.is_skip:
            _skip(str(self._error))
        pytest.fail(printable(str(self._error)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self._error.line or 1) - 1, self.name


def _skip(reason: str) -> None:
    """Skip, and have the summary give the user's line where it would give this one."""
    raise pytest.skip.Exception(printable(reason), _use_item_location=True)


def _node_name(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
