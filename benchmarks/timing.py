"""Timing rivals in turn, so that a change in the machine's load falls on all of them alike."""

import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

Clock = Callable[[], float]


class Row(NamedTuple):
    """Seconds for one piece of work, ours and a peer's."""

    work: str
    ours: float
    theirs: float
    ratio: float
    goal: float | None = None
    """The largest ratio that is acceptable."""

    @staticmethod
    def of(work: str, rounds: np.ndarray, goal: float | None = None) -> "Row":
        """Medians. The ratio is taken within each round, where the machine runs at one speed for both."""
        ours, theirs = rounds.T
        return Row(work, np.median(ours), np.median(theirs), np.median(ours / theirs), goal)

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and bool(self.ratio > self.goal)

    def __str__(self) -> str:
        goal = "" if self.goal is None else f"{self.goal:7.2f}" + "  missed" * self.is_missed
        return f"{self.work:46}{duration(self.ours):>11}{duration(self.theirs):>11}{self.ratio:7.2f}{goal}"


HEADER = f"{'':46}{'dsl':>11}{'peer':>11}{'ratio':>7}{'goal':>7}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"


def in_turn(measures: Sequence[Callable[[], float]], rounds: int) -> np.ndarray:
    """What each measure gives in each round. The order alternates, and a first round to warm up is left out."""
    found = np.empty((rounds + 1, len(measures)))
    for number, row in enumerate(found):
        for index in sorted(range(len(measures)), reverse=number % 2 == 1):
            row[index] = measures[index]()
    return found[1:]


def timed(
    runs: Sequence[Callable[[], object] | timeit.Timer], rounds: int, repeats: int = 1, clock: Clock = time.perf_counter
) -> np.ndarray:
    """The seconds that one call of each run took, in each round of `repeats` calls."""
    timers = [run if isinstance(run, timeit.Timer) else timeit.Timer(run, timer=clock) for run in runs]
    return in_turn([lambda timer=timer: timer.timeit(repeats) / repeats for timer in timers], rounds)


def show(*tables: Callable[[], Iterable[Row]]) -> int:
    """Print rows as they come, and give the exit status: 1 if a goal is missed."""
    print(HEADER)
    missed = False
    for table in tables:
        for row in table():
            print(row, flush=True)
            missed |= row.is_missed
    return int(missed)


def require_close(work: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """Stop unless the error, relative to the whole of what is expected, is within the tolerance."""
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected) if found.shape == expected.shape else np.inf
    if not error <= tolerance:
        sys.exit(f"{work} is wrong, so it was not timed: its relative error is {error:.1e}")
    return float(error)
