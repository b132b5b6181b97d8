"""Prove the shapes and dtypes of every annotated function in files, folders or modules."""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from dsl._checker.report.diagnostics import IS_TRUSTED, Report
from dsl._checker.report.render import printable, short_path
from dsl._cli import formats
from dsl._cli.errors import ImportFailed, UsageError
from dsl._cli.settings import MOST_SECONDS, read_settings
from dsl._cli.targets import Target, find_targets
from dsl._cli.worker import Worker

_SECONDS_BEFORE_PROGRESS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a file, folder or module, with an optional :FUNCTION; it is imported, so its top-level code runs",
    )
    parser.add_argument("--format", choices=("text", "json", "github"), default="text")
    parser.add_argument("--strict", action="store_true", help="fail on any warning, and on anything not proved")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="how long one trace of a body may take")


def run(args: argparse.Namespace) -> int:
    settings = read_settings(Path.cwd())
    settings = dataclasses.replace(settings, timeout=args.timeout or settings.timeout)
    if not (args.targets or settings.targets):
        raise UsageError("name a file, folder or module, or list `targets` under [tool.dsl] in pyproject.toml")
    problems: list[UsageError] = []
    named: dict[str, list[Target]] = {}
    for text in args.targets or settings.targets:
        try:
            named[text] = find_targets(text, settings, Path.cwd() if args.targets else settings.root)
        except UsageError as error:
            problems.append(error)

    reports: list[Report] = []
    shown = set[tuple[str, int, str]]()
    with Worker(settings, args.owns_process) as worker:
        for report in _check(worker, named, problems):
            reports.append(report)
            if args.format != "json" and (lines := _lines(report, shown, args)):
                print(*lines, sep="\n", flush=True)

    for problem in problems:
        print(f"dsl: {printable(str(problem))}", file=sys.stderr)
        if args.format == "github":
            print(formats.problem_as_github(problem))
    if args.format == "json" or reports or not problems:
        print(formats.as_json(reports) if args.format == "json" else formats.summary(reports))
    return 2 if problems else int(any(fails(report, args.strict) for report in reports))


def fails(report: Report, strict: bool) -> bool:
    is_open = report.verdict != "proved" and report.reason != IS_TRUSTED
    return report.verdict == "refuted" or (strict and (is_open or bool(report.diagnostics)))


def _check(worker: Worker, named: dict[str, list[Target]], problems: list[UsageError]) -> Iterator[Report]:
    """Each function once, however many targets name it. A terminal shows progress in between."""
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread, since the worker may be forked
    total, seen, broken = sum(map(len, named.values())), set[tuple[Path, int]](), set[Path]()
    with tqdm(total=total, unit="file", delay=_SECONDS_BEFORE_PROGRESS, leave=False, disable=None, miniters=0) as bar:
        worker.on_wait = lambda seconds: bar.update(0)
        for text, targets in named.items():
            is_found = False
            for target in targets:
                bar.set_postfix_str(printable(short_path(str(target.file))), refresh=False)
                try:
                    functions = [] if target.file in broken else worker.functions(target)
                except ImportFailed as error:
                    functions = []
                    problems.append(error)
                    broken.add(target.file)
                is_found = is_found or bool(functions) or target.file in broken
                for function in functions:
                    if (key := (target.file.resolve(), function.position)) not in seen:
                        seen.add(key)
                        bar.set_postfix_str(printable(function.name), refresh=False)
                        report = worker.check(function)
                        bar.clear()
                        yield report
                        bar.update(0)
                bar.update()
            if not is_found and targets and targets[0].function is not None:
                problems.append(
                    UsageError(f"{text} is no function or class with a tensor annotation{worker.near_names(targets)}")
                )


def _lines(report: Report, shown: set[tuple[str, int, str]], args: argparse.Namespace) -> list[str]:
    """A warning in a helper is found from each of its callers, and is shown once."""
    fresh = [d for d in report.diagnostics if d.severity == "error" or (d.file, d.line, d.code) not in shown]
    shown.update((d.file, d.line, d.code) for d in fresh)
    report = dataclasses.replace(report, diagnostics=fresh)
    if args.format == "github":
        return formats.as_github(report, args.strict)
    return formats.as_text(report, formats.wants_colour())


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= MOST_SECONDS:
            return float(text)
    raise argparse.ArgumentTypeError("it must be a number of seconds, above 0 and up to a day")
