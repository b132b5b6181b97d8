"""Convert a checkpoint to safetensors, one tensor at a time."""

import argparse
import fnmatch
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsl.io import Checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, help="a checkpoint's file, prefix or folder")
    parser.add_argument("destination", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="GLOB", help="leave out the keys that match; may be repeated"
    )


def run(args: argparse.Namespace) -> int:
    import dsl.io
    from dsl.io._errors import counted, printable
    from dsl.io._files import as_path

    try:
        # Swapped arguments must not cost anyone their checkpoint.
        if args.destination.suffix != ".safetensors":
            raise dsl.io.CheckpointError(args.destination, "the destination must end in `.safetensors`")
        with dsl.io.open(args.source) as checkpoint:
            count = _convert(checkpoint, as_path(args.destination), args.exclude)
    except dsl.io.CheckpointError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    left_out = f", and left out {len(checkpoint) - count:,}" if args.exclude else ""
    print(f"wrote {counted(count, 'tensor')} to {printable(str(args.destination))}{left_out}")
    return 0


def _convert(checkpoint: "Checkpoint", destination: Path, exclude: list[str]) -> int:
    from tqdm import tqdm

    from dsl.io import CheckpointError
    from dsl.io._writer import write_safetensors

    if os.path.exists(destination) and any(map(destination.samefile, filter(os.path.exists, checkpoint._files()))):
        raise CheckpointError(destination, "the destination is part of the source; choose another name")
    keys = [key for key in checkpoint if not any(fnmatch.fnmatchcase(key, glob) for glob in exclude)]
    tensors = {key: checkpoint._type(key) for key in keys}
    for key, (dtype, _) in tensors.items():
        if isinstance(dtype, str):
            reason = f"its type, {dtype}, cannot be read as a tensor; leave it out with `--exclude`"
            raise CheckpointError(checkpoint._path, reason, key)
        checkpoint._check_stored(key)

    with tqdm(total=sum(map(checkpoint._stored_size, keys)), unit="B", unit_scale=True, disable=None) as progress:

        def read(key: str) -> Any:
            array = checkpoint._array(key)
            progress.update(checkpoint._stored_size(key))
            return array

        write_safetensors(destination, tensors, read, checkpoint._notes, checkpoint._metadata)
    return len(keys)
