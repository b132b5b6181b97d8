"""The `dsl` command. Each subcommand is a module with `add_arguments` and `run`, and its docstring is the help."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import dsl
from dsl._checker.report.render import printable
from dsl._cli.errors import UsageError

_COMMANDS = ("check", "explain", "lsp", "export", "inspect", "convert")
_WITH_WORKERS = ("check", "explain", "lsp")
"""These leave JAX to other processes."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dsl", description="Prove the shapes and dtypes of tensor programs.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    first = next(iter(sys.argv[1:] if argv is None else argv), None)
    if first not in _WITH_WORKERS:
        dsl._load_names()
    for name in [first] if first in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"dsl._cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run, owns_process=argv is None)
    args = parser.parse_args(argv)
    if args.version:
        print(importlib.import_module("importlib.metadata").version("tensor-dsl"))
        return 0
    if not hasattr(args, "run"):
        parser.print_help(sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run(args))
    except UsageError as error:
        print(f"dsl: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
