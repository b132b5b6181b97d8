"""What every check depends on: Python, the installed packages, the checker and the options of JAX."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dsl._cli.caching.inputs import digest, names_in
from dsl._compat.installed import PACKAGE

_READ_EARLY = ("JAX", "XLA_", "DSL_", "NPY_", "CUDA_VISIBLE_DEVICES", "TPU_", "PYTHONHASHSEED")
"""Variables that are read before a worker starts to record, or by compiled code."""
_ABOUT_A_PACKAGE = {".dist-info": "RECORD", ".egg-info": "PKG-INFO"}
"""`RECORD` has a hash of each file, so it also tells apart two builds with one version."""


def fingerprint(folders: Iterable[str], environment: Mapping[str, str]) -> str:
    """`folders` are those that packages are imported from."""
    variables = sorted((name, value) for name, value in environment.items() if name.startswith(_READ_EARLY))
    files = sorted({*_descriptions(folders), *_own_sources()})
    return digest(repr((sys.version, sys.flags.optimize, sys.warnoptions, variables, [*map(_identity, files)])))


def _descriptions(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        for name in names_in(folder):
            if description := _ABOUT_A_PACKAGE.get(os.path.splitext(name)[1]):
                yield os.path.join(folder, name, description)
                yield os.path.join(folder, name, "METADATA")


def _own_sources() -> Iterator[str]:
    """In an editable installation they change without the version."""
    for package in (Path(PACKAGE), Path(PACKAGE).with_name("typeclasses")):
        yield from map(str, package.rglob("*.py"))


def _identity(file: str) -> tuple[str, str | None]:
    with contextlib.suppress(OSError):
        return file, digest(Path(file).read_bytes())
    return file, None
