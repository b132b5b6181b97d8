"""Print functions with the inferred type of each assignment beside it."""

import argparse
import inspect
import itertools
import linecache
from pathlib import Path

from dsl._checker.report.diagnostics import Report
from dsl._checker.report.inferred import Inferred
from dsl._checker.report.render import paint, printable, render_report, short_path
from dsl._cli.errors import UsageError
from dsl._cli.formats import wants_colour
from dsl._cli.session import Session, near_names
from dsl._cli.settings import read_settings
from dsl._cli.targets import find_targets

_LAST_COLUMN = 88


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE[:FUNCTION]", help="it is imported, so its top-level code runs")


def run(args: argparse.Namespace) -> int:
    settings, colour = read_settings(Path.cwd()), wants_colour()
    targets, verdicts, functions = find_targets(args.target, settings, Path.cwd()), [], []
    with Session(settings, Path.cwd(), uses_cache=False) as session:
        session.pool.shares_imports = len(targets) > 1
        if args.owns_process:
            session.pool.start_by_forking()
        for target in targets:
            with session.open(target) as file:
                functions += file.functions()
                for function in file.functions([target]):
                    report = file.check(function)
                    verdicts.append(report.verdict)
                    print(f"{printable(short_path(report.file))}:{report.line}")
                    print(*_annotated(report, file.infer(function, with_expressions=False), colour), sep="\n")
                    print(render_report(report, colour), end="\n\n", flush=True)
    if not verdicts:
        near = near_names(targets[0].function if targets else None, functions)
        raise UsageError(f"{args.target} is no function with a tensor annotation{near or ', and has none'}")
    return int("refuted" in verdicts)


def _annotated(report: Report, inferred: list[Inferred], colour: bool) -> list[str]:
    first = report.line
    source = [printable(line.rstrip()) for line in inspect.getblock(linecache.getlines(report.file)[first - 1 :])]
    types = {
        line: ", ".join(item.type if item.name == "return" else f"{item.name}: {item.type}" for item in items)
        for line, items in itertools.groupby(inferred, key=lambda item: item.line)
    }
    width = min(max((len(text) for n, text in enumerate(source, first) if n in types), default=0), _LAST_COLUMN)
    return [
        f"{paint(f'{number:4} |', 'margin', colour)} "
        + (f"{text:{width}}  {paint('# ' + printable(types[number]), 'proved', colour)}" if number in types else text)
        for number, text in enumerate(source, first)
    ]
