"""Prove the shapes and dtypes of every annotated function in files, folders or modules."""

import argparse
import contextlib
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from dsl._checker.report.codes import CODES
from dsl._checker.report.render import printable, short_path
from dsl._cli import formats, reasons
from dsl._cli.baseline import Baseline, Fault, Judged
from dsl._cli.errors import UsageError
from dsl._cli.running import Run, usable_cores
from dsl._cli.session import Session
from dsl._cli.settings import MOST_SECONDS, Settings, read_settings
from dsl._cli.targets import Target, find_targets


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
    parser.add_argument("-j", "--jobs", type=_count, metavar="N", help="files to check at once (default: the cores)")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write .dsl_cache")
    parser.add_argument("--baseline", metavar="FILE", help="the faults to accept (default: dsl-baseline.json, if any)")
    parser.add_argument("--write-baseline", action="store_true", help="accept the faults that this run finds")


def run(args: argparse.Namespace) -> int:
    settings = _settings(args)
    baseline = Baseline.read(settings.baseline_file, must_exist=bool(settings.baseline) and not args.write_baseline)
    problems: list[UsageError] = []
    named: dict[str, list[Target]] = {}
    for text in args.targets or settings.targets:
        try:
            named[text] = find_targets(text, settings, Path.cwd() if args.targets else settings.root)
        except UsageError as error:
            problems.append(error)

    results: list[Judged] = []
    printer = formats.Printer(args.format == "github", args.strict)
    with Session(settings, Path.cwd(), uses_cache=not args.no_cache) as session:
        checks = Run(session, named)
        with checks.started(args.jobs or usable_cores(), may_fork=args.owns_process) as coming:
            for report in coming:
                results.append(baseline.judge(report, args.strict))
                if args.format != "json" and (lines := printer.lines(results[-1])):
                    print(*lines, sep="\n", flush=True)
    reports, problems = [result.report for result in results], [*problems, *checks.problems()]

    for problem in problems:
        print(f"dsl: {printable(str(problem))}", file=sys.stderr)
        if args.format == "github":
            print(formats.problem_as_github(problem))
    for code in settings.ignore:
        if code not in CODES and not any(f"error[{code}]" in (report.reason or "") for report in reports):
            print(printable(f"dsl: `ignore` under [tool.dsl] has `{code}`, which silenced nothing"), file=sys.stderr)
    if args.write_baseline:
        count = baseline.write(reports, args.strict, checks.whole_files())
        remarks = [f"wrote {formats.counted(count, 'fault')} to {short_path(str(baseline.file))}"]
    else:
        remarks = list(_about(baseline, baseline.stale(checks.whole_files())))
    if args.format == "json":
        print(formats.as_json(results))
        sys.stderr.writelines(f"{printable(remark)}\n" for remark in remarks)
    elif reports or not problems:
        closing = *printer.shared_faults(), *reasons.commonest(reports), *map(printable, remarks)
        print(*closing, formats.summary(reports), sep="\n")
    return 2 if problems else int(any(result.fails for result in results) and not args.write_baseline)


def _settings(args: argparse.Namespace) -> Settings:
    settings = read_settings(Path.cwd())
    if not (args.targets or settings.targets):
        raise UsageError("name a file, folder or module, or list `targets` under [tool.dsl] in pyproject.toml")
    baseline = str(Path(args.baseline).absolute()) if args.baseline else settings.baseline
    return dataclasses.replace(settings, timeout=args.timeout or settings.timeout, baseline=baseline)


def _about(baseline: Baseline, stale: list[Fault]) -> Iterator[str]:
    name = short_path(str(baseline.file))
    if baseline.count:
        yield f"{name} accepts {formats.counted(baseline.count, 'fault')}"
    if stale:
        yield f"{name} has {formats.counted(len(stale), 'stale fault')}, which `--write-baseline` would remove:"
        yield from (f"  {fault}" for fault in stale)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number, 1 or more")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= MOST_SECONDS:
            return float(text)
    raise argparse.ArgumentTypeError("it must be a number of seconds, above 0 and up to a day")
