"""`pytest --dsl-check`: each annotated function is a test, checked in a worker as `dsl check` would."""

import collections
import functools
import os
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from dsl._checker.report.render import printable, render_diagnostic, render_report, short_path
from dsl._cli.baseline import Baseline, Judged
from dsl._cli.errors import ImportFailed, UsageError
from dsl._cli.session import OpenFile, Session
from dsl._cli.settings import read_settings
from dsl._cli.targets import Function, Target, configured_targets, is_wanted


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._configured: dict[Path, list[Target]] | None = None
        """What `[tool.dsl]` lists, which stands in for pytest's own search when no path is given."""
        try:
            self._settings = settings = read_settings(config.invocation_params.dir)
            self.baseline = Baseline.read(settings.baseline_file, must_exist=bool(settings.baseline))
            if settings.targets and config.args_source is not pytest.Config.ArgsSource.ARGS:
                self._configured = {}
                for target in configured_targets(settings):
                    self._configured.setdefault(target.file, []).append(target)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        self._open: OpenFile | None = None
        self._judged: dict[tuple[Path, Function], Judged] = {}

    @functools.cached_property
    def _session(self) -> Session:
        """Made as late as can be, since `conftest.py` may change the environment and `sys.path`."""
        session = Session(self._settings, self._config.invocation_params.dir, not self._config.option.dsl_no_cache)
        self._config.add_cleanup(session.close)
        self._config.add_cleanup(self._close_file)
        return session

    def open(self, target: Target) -> OpenFile:
        """One file at a time, since each has a process."""
        if self._open is None or self._open.file != target.file:
            self._close_file()
            self._open = self._session.open(target)
        return self._open

    def judge(self, target: Target, function: Function) -> Judged:
        if (key := (target.file, function)) not in self._judged:  # a test may be run again
            file = self.open(target)
            try:
                file.functions()
            except ImportFailed as error:
                raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
            self._judged[key] = self.baseline.judge(file.check(function), self._config.option.dsl_strict)
        return self._judged[key]

    def _close_file(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if self._configured is not None or file_path.suffix != ".py":
            return None
        if parent.session.isinitpath(file_path) or is_wanted(file_path, self._settings):
            return SourceFile.from_parent(parent, path=file_path, plugin=self, targets=[Target(file_path)])
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            # Were they added to pytest's arguments, it would import them as test modules too.
            for file, targets in (self._configured or {}).items():
                if not _is_ignored(file, collector):
                    name = _node_name(file, collector.config.rootpath)
                    node = SourceFile.from_parent(collector, path=file, nodeid=name, plugin=self, targets=targets)
                    report.result.append(node)
        return report


class SourceFile(pytest.File):
    def __init__(self, *, plugin: Plugin, targets: list[Target], **options: Any) -> None:
        super().__init__(**options)
        self.plugin, self.targets = plugin, targets

    def collect(self) -> Iterator[pytest.Item]:
        try:
            functions = self.plugin.open(self.targets[0]).functions(self.targets)
        except ImportFailed as error:
            # An item, since an error in collection would keep every other test from running.
            yield FailedImport.from_parent(self, **self._names("import"), error=error)
            return
        counts = collections.Counter[str]()
        for function in functions:
            counts[function.name] += 1  # a property's setter has the name of its getter
            name = function.name + f"-{counts[function.name]}" * (counts[function.name] > 1)
            yield Check.from_parent(self, **self._names(name), source=self, function=function)

    def _names(self, name: str) -> dict[str, str]:
        """Given as text, the id is read as `--lf` will read it from pytest's cache: `dsl` is a parameter."""
        return {"name": f"{name}[dsl]", "nodeid": f"{self.nodeid}::{name}[dsl]"}


class Check(pytest.Item):
    def __init__(self, *, source: SourceFile, function: Function, **options: Any) -> None:
        super().__init__(**options)
        self._plugin, self._target, self._function = source.plugin, source.targets[0], function

    def runtest(self) -> None:
        judged, baseline = self._plugin.judge(self._target, self._function), self._plugin.baseline
        report, name = judged.news, short_path(str(baseline.file))
        if judged.fails:
            pytest.fail(render_report(report, self.config.get_terminal_writer().hasmarkup), pytrace=False)
        for diagnostic in report.diagnostics:
            warnings.warn_explicit(render_diagnostic(diagnostic), UserWarning, diagnostic.file, diagnostic.line)
        for fault in baseline.stale_of(report):
            message = f"{name} has the stale fault {fault}; `dsl check --write-baseline` removes it"
            warnings.warn_explicit(printable(message), UserWarning, report.file, report.line)
        if judged.is_accepted:
            pytest.xfail(printable(f"{name} accepts it"))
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


def _is_ignored(file: Path, session: pytest.Session) -> bool:
    """As by `--ignore`, `--ignore-glob` or `collect_ignore`, of the file or of a folder above it."""
    config = session.config
    folders = [folder for folder in file.parents if config.rootpath in folder.parents]
    # `norecursedirs` says where tests are not, which is often just where the targets are.
    asked = [f for f in folders if not any(f.match(pattern) for pattern in config.getini("norecursedirs"))]
    hooks = ((path, session.gethookproxy(path.parent)) for path in (*asked, file))
    named = {Path(os.path.abspath(config.invocation_params.dir / name)) for name in config.getoption("ignore") or ()}
    return not named.isdisjoint(file.parents) or any(
        hook.pytest_ignore_collect(collection_path=path, config=config) for path, hook in hooks
    )
