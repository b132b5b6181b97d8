"""List the tensors of a checkpoint, or summarize an ONNX model."""

import argparse
import collections
import json
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsl.io import Checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a checkpoint's file, prefix or folder, or an .onnx file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--verify", action="store_true", help="read every tensor of a checkpoint, to find damage")


def run(args: argparse.Namespace) -> int:
    path = Path(os.path.expanduser(args.path))
    if path.suffix.lower() == ".onnx":
        from dsl.onnx._summary import print_summary

        return print_summary(path, as_json=args.json)

    import dsl.io

    try:
        with dsl.io.open(path) as checkpoint:
            report = _report(checkpoint, args.verify)
    except dsl.io.CheckpointError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    text = json.dumps(report, indent=1) if args.json else _table(report)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    for message in report["errors"]:
        print(f"error: {message}", file=sys.stderr)
    return 1 if report["errors"] else 0


def _report(checkpoint: "Checkpoint", verify: bool) -> dict[str, Any]:
    from tqdm import tqdm

    from dsl.io import CheckpointError
    from typeclasses._elements import dtype_name

    errors: list[CheckpointError] = []
    paths = collections.defaultdict(list)
    try:
        for path, key in {**checkpoint.paths, **checkpoint._ties}.items():
            paths[key].append(path)
    except CheckpointError as error:
        errors.append(error)

    tensors: list[dict[str, Any]] = []
    readable = {}
    for key in checkpoint:
        try:
            dtype, shape = checkpoint._type(key)
            name = dtype if isinstance(dtype, str) else dtype_name(dtype)
            size = checkpoint._stored_size(key)
            tensors.append({"name": key, "dtype": name, "shape": shape, "bytes": size, "paths": paths[key]})
            checkpoint._check_stored(key)
            if not isinstance(dtype, str):
                readable[key] = size
        except CheckpointError as error:
            # A missing or short shard is one fault, however many tensors it held.
            if error.file == str(checkpoint._path) or all(error.file != other.file for other in errors):
                errors.append(error)

    verified = 0
    if verify:
        with tqdm(total=sum(readable.values()), unit="B", unit_scale=True, leave=False, disable=None) as progress:
            for key, size in readable.items():
                try:
                    checkpoint._array(key)
                    verified += 1
                except CheckpointError as error:
                    errors.append(error)
                progress.update(size)
    return {
        "file": str(checkpoint._path),
        "format": checkpoint._format,
        "tensors": tensors,
        "elements": sum(math.prod(tensor["shape"]) for tensor in tensors),
        "bytes": sum(tensor["bytes"] for tensor in tensors),
        "checksums": checkpoint._has_checksums,
        "verified": verified if verify else None,
        "errors": list(dict.fromkeys(map(str, errors))),
    }


def _table(report: dict[str, Any]) -> str:
    from dsl._core.sizes import show_shape
    from dsl.io._errors import counted, printable

    tensors = report["tensors"]
    names = [printable(tensor["name"]) for tensor in tensors]
    types = [printable(tensor["dtype"]) + show_shape(tensor["shape"]) for tensor in tensors]
    name_width, type_width = (min(100, max(map(len, column), default=0)) for column in (names, types))
    lines = [f"{printable(report['file'])}: {report['format']}"]
    for tensor, name, shown in zip(tensors, names, types, strict=True):
        lines.append(f"  {name:{name_width}}  {shown:{type_width}}  {_size(tensor['bytes']):>9}")
        lines += [f"    also {printable(p)}" for p in tensor["paths"] if not tensor["name"].startswith(p + "/.")]
    lines.append(
        f"{counted(len(tensors), 'tensor')}, {counted(report['elements'], 'element')}, {_size(report['bytes'])}"
    )
    if report["verified"] is not None:
        how = "with checksums" if report["checksums"] else "but this file has no checksums"
        lines.append(f"read {report['verified']:,} of {counted(len(tensors), 'tensor')}, {how}")
    return "\n".join(lines)


def _size(count: int) -> str:
    power = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"
