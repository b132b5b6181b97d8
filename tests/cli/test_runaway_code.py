import os
import select
import signal

import pytest

from tests.cli.support import GOOD, HEADER, dsl, function, start, write

BODIES = {
    "exits": ("sys.exit(3)", "exit"),
    "interrupts": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    "ends": ("os._exit(0)", "the body ended the process with status 0"),
    "leaves_a_child": ("subprocess.Popen(['sleep', '30'], close_fds=False)\nos._exit(4)", "with status 4"),
    "crashes": ("os.kill(os.getpid(), signal.SIGKILL)", "the body crashed the process (Killed"),
    "recurses": ("return recurses(x)", "recursion"),
}
HANGS = {
    "hangs": ("while True:\n    time.sleep(0.01)", "the body did not return within 0.5 s"),
    "recovers": ("with contextlib.suppress(BaseException):\n    time.sleep(9)\nreturn x", "did not return"),
    "swallows": ("while True:\n    with contextlib.suppress(BaseException):\n        time.sleep(9)", "did not return"),
}
IMPORTS = "import contextlib, os, signal, subprocess, sys, time\n"


def source_of(bodies):
    return HEADER + IMPORTS + "".join(function(name, body) for name, (body, _) in bodies.items())


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    files = {"a.py": source_of(BODIES) + function("after"), "b.py": GOOD}
    return dsl(write(tmp_path_factory.mktemp("ended"), files), "check", ".", "--format=json")


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    files = {"a.py": source_of(HANGS), "b.py": "import time\ntime.sleep(60)\n" + GOOD}
    return dsl(write(tmp_path_factory.mktemp("hung"), files), "check", ".", "--format=json", "--timeout=0.5")


@pytest.mark.parametrize("name", BODIES)
def test_a_body_that_ends_the_process_is_skipped(ended, name):
    assert ended.verdicts[f"a.py:{name}"] == "skipped"
    assert BODIES[name][1] in ended.reason(name)


def test_the_run_goes_on_after_them(ended):
    assert (ended.verdicts["a.py:after"], ended.verdicts["b.py:good"], ended.status) == ("proved", "proved", 0)


@pytest.mark.parametrize("name", HANGS)
def test_a_body_that_hangs_is_skipped(hung, name):
    assert hung.verdicts[f"a.py:{name}"] == "skipped"
    assert HANGS[name][1] in hung.reason(name)


def test_a_top_level_that_hangs_is_a_failed_import(hung):
    assert hung.status == 2
    assert "cannot import b.py:2: its top level did not finish within 3 s" in hung.err


LEAVES_A_CHILD = """
import os, subprocess, time
alive = os.open("alive", os.O_WRONLY)
subprocess.Popen(["sleep", "60"], pass_fds=[alive])
os.write(alive, b"started")
"""


@pytest.mark.parametrize(
    ("sent", "status"), [(None, 0), (signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)], ids=str
)
def test_no_process_outlives_the_command(tmp_path, sent, status):
    os.mkfifo(write(tmp_path, {"m.py": LEAVES_A_CHILD + "time.sleep(60)" * bool(sent)}) / "alive")
    process = start(tmp_path, ["check", "m.py"], tmp_path / "out", tmp_path / "err", {})
    with open(tmp_path / "alive", "rb", buffering=0) as alive:  # it ends when the worker and its child have
        assert alive.read(7) == b"started"

        if sent:
            os.kill(process.pid, sent)
        process.join()

        assert select.select([alive], [], [], 30)[0]
        assert (process.exitcode, (tmp_path / "err").read_text(), alive.read()) == (status, "", b"")
