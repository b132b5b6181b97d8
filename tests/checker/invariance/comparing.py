"""What `dsl check` says of some files, and of rewritten copies."""

import collections
import itertools
import json
import subprocess
import sys
from pathlib import Path

from tests.checker.invariance import rewriting

# Each rewrite, and the folder that its copies go under.
VARIANTS = {
    "reformatted": (rewriting.reformat, "project"),
    "with comments": (rewriting.add_comments, "project"),
    "locals renamed": (rewriting.rename_locals, "project"),
    "dimensions renamed": (rewriting.rename_dimensions, "project"),
    "moved": (list, "site-packages"),
    "all at once": (rewriting.all_at_once, "site-packages"),
}


def findings(sources, scratch, variant=None):
    """The verdict and the codes of each function. `sources` maps relative paths to their text."""
    rewrite, folder = VARIANTS[variant] if variant else (list, "project")
    root = Path(scratch, (variant or "original").replace(" ", "_"), folder).resolve()
    for parent, group in itertools.groupby(sorted(sources, key=lambda path: path.parent), lambda path: path.parent):
        paths = list(group)
        (root / parent).mkdir(parents=True, exist_ok=True)
        for path, source in zip(paths, rewrite([sources[path] for path in paths]), strict=True):
            (root / path).write_text(source, encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "dsl",
        "check",
        "--no-cache",
        "--format",
        "json",
        *(root / path for path in sources),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    found = collections.defaultdict(list)
    for function in json.loads(done.stdout)["functions"]:
        name = f"{Path(function['file']).resolve().relative_to(root)}:{function['name']}"
        found[name].append((function["verdict"], *sorted(d["code"] for d in function["diagnostics"])))
    return dict(found)


def differences(before, after):
    names = sorted(before.keys() | after.keys())
    return [
        f"{name}: {before.get(name)} became {after.get(name)}" for name in names if before.get(name) != after.get(name)
    ]


def read(files, base):
    """A rewrite may drop comments, so files where one has a meaning are left out."""
    sources = {file.relative_to(base): file.read_text(encoding="utf-8") for file in files}
    return {path: source for path, source in sources.items() if "dsl: ignore" not in source}
