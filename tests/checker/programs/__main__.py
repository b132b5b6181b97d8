"""Judge a range of seeds. The exit status is 1 if a verdict is wrong."""

import argparse
import collections
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.checker.programs.judging import tally

# JAX never forgets a class of pytree, so memory stays flat only if each batch has a process of its own.
BATCH = 1000

parser = argparse.ArgumentParser(prog="python -m tests.checker.programs", description=__doc__)
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=BATCH, help="how many programs")
parser.add_argument("--jobs", type=int, default=1, help="how many processes")
arguments = parser.parse_args()

seeds = range(arguments.start, arguments.start + arguments.count)
batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
counts, seconds = collections.Counter(), 0.0
with ProcessPoolExecutor(arguments.jobs, max_tasks_per_child=1) as pool:
    for batch, (found, used) in zip(batches, pool.map(tally, batches), strict=True):
        counts, seconds = counts + found, seconds + used
        print(f"seeds {batch[0]} to {batch[-1]} are done", file=sys.stderr, flush=True)

print(f"{len(seeds)} programs in {seconds:.0f} s of processor time")
for subject in ("signature", "call", "first call", "faults"):
    listed = [f"{count} {outcome}" for (of, outcome), count in counts.most_common() if of == subject]
    print(f"{subject}: {', '.join(listed) or 'none'}")
sys.exit(any(of == "faults" for of, _ in counts))
