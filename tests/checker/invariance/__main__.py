"""Try each rewrite on all Python files in some folders. The exit status is 1 if a verdict or a code changes."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.checker.invariance.comparing import VARIANTS, differences, findings, read

parser = argparse.ArgumentParser(prog="python -m tests.checker.invariance", description=__doc__)
parser.add_argument("folders", nargs="+", type=Path)
parser.add_argument("--only", choices=VARIANTS, help="one rewrite in place of each in turn")
arguments = parser.parse_args()

changes = 0
for folder in arguments.folders:
    if not (sources := read(sorted(folder.rglob("*.py")), folder)):
        parser.error(f"{folder} has no Python files")
    with tempfile.TemporaryDirectory() as scratch:
        before = findings(sources, scratch)
        for variant in [arguments.only] if arguments.only else VARIANTS:
            found = differences(before, findings(sources, scratch, variant))
            print(
                f"{folder}, {variant}: {len(found)} of {len(before)} functions changed", *found, sep="\n  ", flush=True
            )
            changes += len(found)
sys.exit(bool(changes))
