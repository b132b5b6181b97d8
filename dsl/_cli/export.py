"""Compile a proved function for all sizes, and write it as a serialised `jax.export.Exported`."""

import argparse
import ast
import contextlib
import functools
import importlib.util
import sys
from pathlib import Path
from typing import Any

import jax

from dsl._checker.report.render import printable
from dsl._cli.errors import UsageError
from dsl._cli.importing import Importer, importing
from dsl._cli.settings import read_settings
from dsl._cli.targets import Place, find_targets
from dsl._core.sizes import describe
from dsl._wrappers.exporting.lowering import PLATFORMS, export
from typeclasses._elements import ELEMENTS, dtype_name

_SETTINGS = {
    "size": "fix a size, as in heads=12, len(blocks)=4 or batch=None,8",
    "dtype": "choose the dtype of a TypeVar, a category or a parameter, as in T=bf16",
    "static": "give a parameter or a field its value, as in causal=True",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE:FUNCTION", help="a function, a method, or a model in the file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the file to write")
    parser.add_argument("--platforms", default=",".join(PLATFORMS), help="separated by commas (default: %(default)s)")
    for name, text in _SETTINGS.items():
        parser.add_argument(f"--{name}", action="append", default=[], type=_setting, metavar="NAME=VALUE", help=text)
    parser.add_argument("--where", default="", metavar="CONDITIONS", help="more preconditions on the sizes")


def run(args: argparse.Namespace) -> int:
    import dsl.io
    from dsl.io._writer import _replacing

    if importlib.util.find_spec("flatbuffers") is None:
        raise UsageError("writing an exported function needs another package: run `pip install flatbuffers`")
    if args.output.suffix == ".py":  # swapped arguments must not cost anyone their source
        raise UsageError(f"{args.output} is a Python file; name another for the output")
    dtypes = {name: _dtype(value) for name, value in args.dtype}
    with contextlib.redirect_stdout(sys.stderr):
        function = _find(args.target)
        try:
            exported = export(
                function,
                platforms=[name.strip() for name in args.platforms.split(",")],
                sizes=dict(args.size),
                dtypes=dtypes,
                static=dict(args.static),
                where=args.where,
            )
        except (TypeError, ValueError) as error:
            print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
            if any(f"`{keyword}=" in str(error) for keyword in ("sizes", "static", "where")):
                print("  = on the command line: --size NAME=N, --static NAME=VALUE, --where TEXT", file=sys.stderr)
            return 1
    try:
        with _replacing(args.output) as stream:
            stream.write(exported.serialize())
    except dsl.io.CheckpointError as error:
        raise UsageError(str(error)) from None
    inputs, _ = jax.tree.unflatten(exported.in_tree, [_Shown(describe(aval)) for aval in exported.in_avals])
    result = jax.tree.unflatten(exported.out_tree, [_Shown(describe(aval)) for aval in exported.out_avals])
    print(printable(f"wrote {args.output} for {', '.join(exported.platforms)}"))
    print(printable(f"{exported.fun_name}({', '.join(map(repr, inputs))}) -> {result!r}"))
    return 0


class _Shown(str):
    __repr__ = str.__str__


def _find(text: str) -> Any:
    targets = find_targets(text, read_settings(Path.cwd()), Path.cwd())
    if len(targets) != 1 or not targets[0].function:
        raise UsageError(f"name one function, as in model.py:forward, not {text}")
    importer, file = Importer(), targets[0].file
    with importing(file):
        importer.enter(file, Place.of(targets[0].import_root(), Path.cwd(), sys.path))
        module = importer.load(file)
    try:
        return functools.reduce(getattr, targets[0].function.split("."), module)
    except AttributeError:
        raise UsageError(f"{text.rpartition(':')[0]} has no {targets[0].function}") from None


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _dtype(name: Any) -> Any:
    for element in ELEMENTS:
        if name in (dtype_name(element), element.dtype.name):
            return element
    raise UsageError(f"{name} is no dtype; write one such as f32, bf16 or i64")
