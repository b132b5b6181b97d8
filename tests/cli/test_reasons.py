"""The advice at the end of a report goes by the words of each reason, so it is held to what the checker says."""

import abc
import sys
import time
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import equinox as eqx
import pytest
from jaxtyping import Array, Float32

import dsl
from dsl._checker.trace import deadline
from dsl._cli import reasons
from dsl._cli.workers.process import _cause_of_death

Vector = Float32[Array, "n"]
Foreign = type("Tensor", (), {"__module__": "torch", "shape": (), "dtype": None})


class Layer(abc.ABC):
    weight: Vector

    @abc.abstractmethod
    def apply(self): ...


def taking(annotation):
    def function(x: Vector, other: annotation) -> Vector:
        return x * other.weight.value

    return function


def ignored(x: Vector) -> Vector:
    return x[None]  # dsl: ignore[result-shape]


def hangs(x: Vector):
    time.sleep(60)


def exits(x: Vector):
    sys.exit(1)


def refuses(x: Vector):
    raise ValueError("not yet")


def branches(x: Vector):
    return x if x[0] > 0 else -x


def guessed(x: Vector, count: int):
    return x + [0, 1][count + 1000]


CASES = {
    "an error is ignored": ignored,
    "the body ran out of time": hangs,
    "the body ends the process": exits,
    "an annotation cannot be evaluated": taking("Absent"),
    "a parameter has no type": taking(Any),
    "a parameter is a function": taking(Callable),
    "an argument is of an abstract class": taking(Layer),
    "a parameter may be any tree": taking(Array | Iterable["Tree"] | Mapping[Any, "Tree"]),
    "a parameter may be any module": taking(eqx.Module),
    "it takes another library's arrays": taking(Float32[Foreign, "n"]),
    "a list has no known length": taking(dict[str, int]),
    "an argument cannot be built": taking(types.FrameType),
    "it refuses every made-up argument": refuses,
    "the body branches on traced data": branches,
    "it fails on a guessed argument": guessed,
}


@pytest.mark.parametrize("cause", [kind.cause for kind in reasons._KINDS.values()])
def test_each_kind_of_reason_is_one_that_the_checker_gives(cause, monkeypatch):
    if CASES[cause] is hangs:
        monkeypatch.setattr(deadline.limit, "seconds", 0.05)

    report = dsl.check(CASES[cause])

    assert (report.verdict, reasons._sort(report.reason).cause) == ("skipped", cause), report.reason


@pytest.mark.parametrize("status", [-9, 3, None])
def test_each_death_of_a_worker_is_of_one_kind(status):
    assert reasons._sort(f"the body {_cause_of_death(status, False)}").cause == "the body ends the process"
