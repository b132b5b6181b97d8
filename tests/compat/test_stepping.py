import sys
from typing import NamedTuple

import pytest

from dsl._compat.bytecode import steps_of
from dsl._compat.stepping import UNKNOWN, first_argument, operands, silent_tests, stepping


class Pair(NamedTuple):
    first: object
    second: object

    @property
    def computed(self):
        return 7


def heard(body, wanted, read):
    """What `read` gives at each step that runs and is `wanted`."""
    names, found, outer = {}, [], sys.gettrace()
    exec(f"def f(p, flag):\n {body}", names)
    code = names["f"].__code__

    def listen(frame, position):
        found.extend([read(frame, position)] if position in wanted(code) else [])

    with stepping({code}, listen):
        names["f"](Pair(1, [2, 3]), True)
    names["f"](Pair(1, [2, 3]), True)
    assert sys.gettrace() is outer
    return found


def steps(kind, argument=None):
    return lambda code: [i for i, s in enumerate(steps_of(code)) if s.kind == kind and argument in (None, s.argument)]


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("return p.first is flag", [[1, True]]),
        ("return p.second[1] is len", [[3, len]]),
        ("return p.computed is flag", [[UNKNOWN, True]]),
        ("return flag is (p.first if flag else p.second)", [[UNKNOWN, UNKNOWN]]),
        ("return flag or p is flag", []),
    ],
)
def test_the_operands_of_a_step_that_runs(body, values):
    assert heard(body, steps("is"), lambda frame, position: operands(frame, position, 2)) == values


@pytest.mark.parametrize(
    ("call", "value"), [("p.first, (int, str)", 1), ("flag, int | str", True), ("abs(p.first), int", UNKNOWN)]
)
def test_the_first_argument_of_a_call(call, value):
    assert heard(f"return isinstance({call})", steps("global", "isinstance"), first_argument) == [value]


def test_a_test_for_none_is_heard_behind_a_long_jump():
    body = "if p.first is None:\n" + "  flag = p.first\n" * 200

    assert heard(body, silent_tests, lambda frame, position: operands(frame, position, 1))[:1] == [[1]]


def test_code_is_adopted_as_it_starts_and_equal_code_is_told_apart():
    first, second, third = (eval("lambda value: value is None") for _ in range(3))
    ran = []

    with stepping([first.__code__], lambda frame, _: ran.append(frame.f_code), lambda code: code is third.__code__):
        first(1), second(2), third(3)

    assert first.__code__ == second.__code__
    assert set(map(id, ran)) == {id(first.__code__), id(third.__code__)}
