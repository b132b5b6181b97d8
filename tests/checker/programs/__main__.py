"""Judge a range of seeds. The exit status is 1 if a verdict is wrong."""

import argparse
import collections
import gc
import sys
import time

import jax

from tests.checker.programs.judging import judge

BETWEEN_CLEARINGS = 1000

parser = argparse.ArgumentParser(prog="python -m tests.checker.programs", description=__doc__)
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=1000, help="how many programs")
arguments = parser.parse_args()

verdicts, faults, started = collections.defaultdict(collections.Counter), collections.Counter(), time.process_time()
for done, seed in enumerate(range(arguments.start, arguments.start + arguments.count), 1):
    judgement = judge(seed)
    print(judgement, end="", flush=True)
    faults.update(kind for kind, _ in judgement.faults)
    for subject, verdict in judgement.verdicts.items():
        verdicts[subject][verdict] += 1
    if done % BETWEEN_CLEARINGS == 0:
        print(f"{done} programs, {faults.total()} wrong verdicts", file=sys.stderr, flush=True)
        jax.clear_caches()
        gc.collect()

print(f"{arguments.count} programs in {time.process_time() - started:.0f} s of processor time")
for subject, counts in {**verdicts, "wrong verdicts": faults}.items():
    print(f"{subject}: {', '.join(f'{count} {name}' for name, count in counts.most_common()) or 'none'}")
sys.exit(bool(faults))
