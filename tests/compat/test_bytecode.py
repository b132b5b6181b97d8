import sys

import pytest

from dsl._compat.bytecode import assertion_at, assertions, dropped_call, kind_at, steps_of
from dsl._compat.frames import traceback_entries


def compiled(source):
    """Not rewritten by pytest."""
    names = {}
    exec(source, names)
    return names["f"]


def stop_of(function, *args):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*args)
    last = traceback_entries(caught.value)[-1]
    return last.tb_frame.f_code, last.tb_lasti


@pytest.mark.parametrize(
    ("body", "kind"),
    [("raise ValueError", "raise"), ("assert not x", "raise"), ("a, b = x", "unpack"), ("x[5]", "[]"), ("x()", "call")],
)
def test_the_kind_of_instruction_that_failed(body, kind):
    assert kind_at(*stop_of(compiled(f"def f(x):\n {body}"), (1,))) == kind


def test_locals_and_small_constants_are_one_step_each():
    steps = steps_of(compiled("def f(a, b):\n return a % b + 3").__code__)

    assert [step[:2] for step in steps[:4]] == [("local", "a"), ("local", "b"), ("%", None), ("constant", 3)]


def rewritten(x, p):
    assert x.real % p == 0
    return x.imag


@pytest.mark.parametrize("function", [rewritten, compiled("def f(x, p):\n assert (x.real\n % p == 0)\n return x.imag")])
def test_an_assertion_has_its_own_instructions_however_it_is_written(function):
    steps = assertion_at(*stop_of(function, 3, 2))
    arguments = [step.argument for step in steps]

    assert [steps] == assertions(function.__code__)
    assert "real" in arguments
    assert "imag" not in arguments
    assert arguments[[step.kind for step in steps].index("%") - 1] == "p"


class Asker:
    def __str__(self):
        frame = sys._getframe(1)
        self.called = dropped_call(frame.f_code, frame.f_lasti)
        return ""

    def __format__(self, _):
        frame = sys._getframe(1)
        self.called = dropped_call(frame.f_code, frame.f_lasti)
        return ""


@pytest.mark.parametrize(
    ("body", "called"),
    [
        ("print(x, end='')", "print"),
        ("y = 1\n ''.join([f'{x}']).strip", None),
        ("y = []\n y.append(f'{x}')", "append"),
        ("y = str(x)", None),
        ("return len(f'{x}')", None),
    ],
)
def test_the_call_whose_result_is_dropped(body, called):
    compiled(f"def f(x):\n {body}")(asker := Asker())

    assert asker.called == called
