import json
import os
import re
import subprocess
import sys

import pytest

from tests.cli.support import write

LIBRARY = """
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

CALLS = []


def project(config, x: Float[Array, "n d"], w: Float[Array, "d d"]) -> Float[Array, "n d"]:
    return (x.T if config["is_faulty"] else x) @ w


@jax.jit
def normalise(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
    return x / x.sum(1, keepdims=True)


def apply(f, x: Float[Array, "n"], *more, scale=1.0, **options) -> Float[Array, "n"]:
    CALLS.append(x)
    print("applied")
    return f(x) * scale


def strict(x: Float[Array, "n"], shape) -> Float[Array, "n"]:
    return x.reshape(shape).ravel()


hook = jnp.atleast_2d


def hooked(x: Float[Array, "n"]) -> Float[Array, "n"]:
    return hook(x)


def positives(x: Float[Array, "n"]) -> Float[Array, "n"]:
    return x[x > 0]


def vector(x: Float[Array, "n"]) -> Float[Array, "n"]:
    return x


def unused(x: Float[Array, "n"]) -> Float[Array, "n"]:
    return x


class Pool:
    def __init__(self, axis):
        self.axis = axis

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "d"]:
        return x.mean(self.axis)
"""

TESTS = """
import threading
from unittest import mock

import jax.numpy as jnp
import pytest
from library import model

SQUARE = jnp.ones((3, 3))


def test_right():
    model.project({"is_faulty": False}, SQUARE, SQUARE)
    model.normalise(SQUARE)


def test_square():
    for _ in range(300):
        model.project({"is_faulty": False}, SQUARE, SQUARE)
    assert model.project({"is_faulty": True}, SQUARE, SQUARE).shape == (3, 3)


def test_effects(capsys):
    model.apply(jnp.exp, jnp.ones(2), 1, scale=2.0, other=3)
    assert capsys.readouterr().out == "applied\\n"


def test_no_trace_is_left():
    assert len(model.CALLS) <= 1


def test_bad_call():
    with pytest.raises(TypeError):
        model.strict(jnp.ones(5), (2, 2))


def test_patched():
    with mock.patch.object(model, "hook", jnp.sin):
        model.hooked(jnp.ones(2))


def test_values():
    model.positives(jnp.array([1.0, -1.0]))
    model.vector(SQUARE)


def test_thread():
    thread = threading.Thread(target=model.Pool(1), args=(SQUARE,))
    thread.start()
    thread.join()
"""
FILES = {"library/__init__.py": "", "library/model.py": LIBRARY, "test_model.py": TESTS}


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write(tmp_path_factory.mktemp("observed"), FILES)


@pytest.fixture(scope="module")
def run(project):
    return run_pytest(project, "--dsl-observe", "library", "-v")


@pytest.fixture(scope="module")
def verdicts(run):
    lines = re.findall(r"^(proved|tested|refuted|skipped) ([\w.]+)(.*)", run.stdout, re.MULTILINE)
    return {name: verdict + reason for verdict, name, reason in lines}


def test_the_tests_pass_as_usual_and_a_refuted_family_fails_the_run(run):
    assert "8 passed" in run.stdout
    assert run.returncode == 1
    assert "the tests call 7 of 9 annotated functions: 2 proved, 3 refuted, 2 skipped" in run.stdout


def test_a_square_test_finds_a_transposition(run, verdicts):
    assert verdicts["project"] == "refuted"
    assert re.search(r"library/model.py:10\n(.*\n){3,6}.*from a call in test_model.py::test_square", run.stdout)


def test_calls_are_seen_under_jit_and_with_any_kind_of_parameter(verdicts):
    assert verdicts["normalise"].startswith("proved")
    assert verdicts["apply"].startswith("proved")


def test_a_call_in_another_thread_is_seen(verdicts):
    assert verdicts["Pool.__call__"] == "refuted"


def test_a_call_that_raises_is_no_family(verdicts):
    assert verdicts["strict"] == verdicts["unused"] == "skipped: no test calls it"


def test_a_failure_that_the_real_call_did_not_have_refutes_nothing(verdicts):
    assert verdicts["hooked"].startswith("skipped: the call cannot be traced again")


def test_a_wrong_result_refutes_a_function_that_cannot_be_traced(run, verdicts):
    assert verdicts["positives"] == "refuted"
    assert "positives returns f32[1], but declares" in run.stdout


def test_a_call_that_does_not_fit_is_named(verdicts):
    assert verdicts["vector"].startswith("skipped: a call does not fit its annotations (vector expects x")


def test_workers_of_xdist_report_to_the_main_process_and_heed_the_baseline(tmp_path):
    fault = {"file": "library/model.py", "function": "Pool.__call__", "code": "result-shape"}
    baseline = json.dumps({"faults": [fault | {"source": "x.mean(self.axis)"}]})
    project = write(tmp_path, FILES | {"dsl-baseline.json": baseline})

    done = run_pytest(project, "--dsl-observe", "library", "-n", "1", "-k", "thread")

    assert done.returncode == 0
    assert "refuted Pool.__call__: its error is in the baseline" in done.stdout
    assert "the tests call 1 of 9 annotated functions: 1 refuted" in done.stdout


def test_a_package_that_no_test_imports_is_an_error(project):
    done = run_pytest(project, "--dsl-observe", "library", "--dsl-observe", "libary", "-k", "right")

    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "no test imports `libary`" in done.stdout
    assert "2 proved" in done.stdout
