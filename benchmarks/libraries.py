"""`dsl check` on installed packages: a cold run, a run with nothing changed, and a run after an edit to one module.

    python -m benchmarks.libraries dynamax gpjax --beside ../first-release

Each package is copied to a temporary folder. The exit status is 1 if a goal is missed.
"""

import argparse
import collections
import importlib.util
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[1]
MOST_COLD_RATIO = 0.5
MOST_SECONDS_UNCHANGED = 1.5
ROUNDS = 5


class Run(NamedTuple):
    reports: list[dict]
    wall: float
    processor: float
    """Of the command and all its workers."""

    def __str__(self) -> str:
        return f"{self.processor:7.2f} s of processor time, {self.wall:.2f} s of wall time"

    @property
    def verdicts(self) -> str:
        counts = collections.Counter(report["verdict"] for report in self.reports)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("proved", "tested", "refuted", "skipped"))


def check(checkout: Path, package: Path) -> Run:
    command = [sys.executable, "-m", "dsl", "check", package.name, "--format=json", "--timeout=60"]
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    start, used = time.perf_counter(), processor_seconds()
    done = subprocess.run(command, cwd=package.parent, env=variables, capture_output=True, text=True)
    wall, processor = time.perf_counter() - start, processor_seconds() - used
    if not done.stdout:
        sys.exit(f"dsl check gave no report:\n{done.stderr}")
    return Run(json.loads(done.stdout)["functions"], wall, processor)


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def installed(sources: list[Path], folder: Path) -> Path:
    """Copies with their bytecode, as an installation has."""
    for source in sources:
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([sys.executable, "-W", "ignore", "-m", "compileall", "-qq", folder])
    return folder


def cached(package: Path) -> dict[Path, tuple[int, set[str]]]:
    """For each entry of the cache: when it was written, and the package's files that it depends on."""
    found = {}
    for entry in (package.parent / ".dsl_cache").glob("*.json"):
        names = (key.removeprefix("file:") for key in json.loads(entry.read_text())["entry"]["inputs"])
        found[entry] = entry.stat().st_mtime_ns, {name for name in names if name.startswith(f"{package}{os.sep}")}
    return found


def measure(package: Path, ours: Path, other: Path | None) -> bool:
    """Print the figures, and tell whether every goal is met."""
    cold, is_met = check(ours, package), True
    print(f"  cold              {cold}; {cold.verdicts}", flush=True)
    if other is not None:
        theirs = check(other, package)
        ratio = cold.processor / theirs.processor
        is_met = ratio <= MOST_COLD_RATIO
        print(f"  the other's       {theirs}; {theirs.verdicts}")
        print(f"  ratio             {ratio:7.2f} (goal {MOST_COLD_RATIO})", flush=True)

    runs = [check(ours, package) for _ in range(ROUNDS)]
    same = Run(cold.reports, *(statistics.median(times) for times in zip(*(run[1:] for run in runs), strict=True)))
    print(f"  nothing changed   {same} (goal {MOST_SECONDS_UNCHANGED} s)", flush=True)
    if any(run.reports != cold.reports for run in runs):
        sys.exit("the cache changed a report")

    before = cached(package)
    readers = collections.Counter(name for _, names in before.values() for name in names)
    leaf = min(sorted({str(package.parent / report["file"]) for report in cold.reports}), key=readers.__getitem__)
    with open(leaf, "a") as source:
        source.write("\nEDITED = True\n")
    edited, after = check(ours, package), cached(package)
    again = {entry for entry in after if after[entry][0] != before.get(entry, (0,))[0]}
    dependants = {entry for entry, (_, names) in before.items() if leaf in names}
    print(f"  one module edited {edited}; {Path(leaf).relative_to(package.parent)}")
    print(f"  checked again     {len(again):4} of {len(after)} files, and {len(dependants)} load that module")
    return is_met and same.wall <= MOST_SECONDS_UNCHANGED and again == dependants


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("packages", nargs="+", metavar="PACKAGE")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="another version, for the ratio of cold runs")
    args, is_met = parser.parse_args(argv), True
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        ours, other = (
            checkout and installed([checkout / "dsl", checkout / "typeclasses"], scratch / label)
            for label, checkout in (("ours", CHECKOUT), ("other", args.beside))
        )
        for package in args.packages:
            if (spec := importlib.util.find_spec(package)) is None or not spec.submodule_search_locations:
                sys.exit(f"no package {package} is installed")
            print(package, flush=True)
            folder = installed([Path(spec.submodule_search_locations[0])], scratch / "packages" / package)
            is_met &= measure(folder / package, ours, other)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
