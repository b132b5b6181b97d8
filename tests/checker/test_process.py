"""A proof leaves the process as it found it."""

import gc
import io
import pickle
import signal
import subprocess
import sys
import threading
import warnings

import cloudpickle
import jax
import pytest
from jaxtyping import Float

import dsl
from dsl import Tensor

Vector = Float[Tensor, "n"]


def settings():
    return list(warnings.filters), gc.get_threshold(), signal.getsignal(signal.SIGALRM), sys.gettrace()


def test_filters_signals_the_collector_and_jaxs_caches_stay_as_they_were():
    traces, out = [], io.StringIO()
    cached = jax.jit(lambda x: traces.append(x) or x)

    @dsl.typed
    def wrong(x: Float[Tensor, "n m"]) -> Float[Tensor, "n m"]:
        print(gc.get_threshold(), file=out)
        return x.T

    cached(1.0)
    before = settings()
    with pytest.raises(dsl.ShapeError):
        dsl.jit(lambda x: wrong(x))(dsl.ones((2, 2)))
    cached(1.0)

    assert (settings(), len(traces), set(out.getvalue().splitlines())) == (before, 1, {str(before[1])})


def test_only_the_proofs_own_warnings_are_silenced():
    inside, warned = threading.Event(), threading.Event()

    def slow(x: Vector) -> Vector:
        warnings.warn("in the proof", stacklevel=1)
        inside.set()
        warned.wait(10)
        return x

    with warnings.catch_warnings(record=True, action="always") as caught:
        (thread := threading.Thread(target=dsl.check, args=(slow,))).start()
        inside.wait(10)
        warnings.warn("meanwhile", stacklevel=1)
        warned.set()
        thread.join()

    assert [str(warning.message) for warning in caught] == ["meanwhile"]


def test_a_real_call_is_not_served_from_the_proofs_trace():
    @dsl.typed
    def wrong(x: Float[Tensor, "n m"]) -> Float[Tensor, "n m"]:
        return x.T

    jitted = jax.jit(wrong)

    def caller(x: Float[Tensor, "3 3"]) -> Float[Tensor, "3 3"]:
        return jitted(x)

    assert dsl.check(caller).verdict == "tested"
    with pytest.raises(dsl.ShapeError):
        jitted(dsl.ones((3, 3)))


@pytest.mark.parametrize("decorator", [dsl.typed, dsl.jit])
def test_a_function_that_has_been_proved_can_be_pickled(decorator):
    @decorator
    def double(x: Vector) -> Vector:
        return x * 2

    double(dsl.ones(1))
    copy = pickle.loads(cloudpickle.dumps(double))

    assert copy(dsl.ones(1)).tolist() == [2]


INTERRUPTED = """
import os, signal, sys, threading, time
from dsl._sizes.expressions import parse
from dsl._sizes.solver import Undecided, solve

def interrupt(main=threading.get_ident()):
    while "check" not in sys._current_frames()[main].f_code.co_name:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

import z3
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
try:
    solve((parse("a**3 + b**3 == c**3"),), dict.fromkeys("abc", 1), dict(a=2, b=3, c=5))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_reaches_python_from_inside_the_solver():
    result = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=300)

    assert result.stdout == "interrupted\n", result.stderr
