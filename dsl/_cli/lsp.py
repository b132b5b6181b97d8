"""Serve an editor on standard input and output. Opening a file in it runs the file's top-level code."""

import argparse
import importlib.util
import os
import sys

from dsl._cli.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="the only transport; some editors pass this anyway")


def run(args: argparse.Namespace) -> int:
    if importlib.util.find_spec("pygls") is None:
        raise UsageError('the language server needs another package: run `pip install "pygls>=2"`')
    from dsl._cli.editor.server import serve

    # The protocol moves to descriptors that no child inherits, so nothing else can read or write it.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return serve(requests, replies)
