"""Small projects, and the `dsl` command run on them in a process of its own."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

from dsl._cli.main import main as dsl_main

HEADER = "import jax.numpy as jnp\nfrom jax import Array\nfrom jaxtyping import Float\n"

# Each run is a fork of one process that has imported JAX, which saves seconds a test.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["dsl._cli.main", "dsl._cli.check", "dsl._cli.workers.serving", "dsl._checker.analyses.loops", "tqdm", "pytest"]
)


def function(name="f", body="return x.T", result="m n"):
    """The source of a function of `x: [n m]`, which is right unless an argument makes it wrong."""
    return f'def {name}(x: Float[Array, "n m"]) -> Float[Array, "{result}"]:\n{textwrap.indent(body, "    ")}\n'


GOOD = HEADER + function("good")
BAD = HEADER + function("bad", "return x")
WARNED = HEADER + function("warned", "return x.reshape(x.shape[1], x.shape[0])")
TESTED = HEADER + function("tested", "return jnp.stack([x[i] for i in range(len(x))], axis=1)")
SKIPPED = HEADER + function("skipped", "open('absent.txt')\nreturn x.T")
NOISE = """
import atexit, ctypes, os, subprocess, sys

def shout():
    print("from print")
    sys.__stdout__.write("from the first stdout\\n")
    sys.__stdout__.flush()
    os.write(1, b"from a descriptor\\n")
    ctypes.CDLL(None).puts(b"from C")
    ctypes.CDLL(None).fflush(None)
    subprocess.run(["echo", "from a child"])

shout()
atexit.register(shout)
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def functions(self):
        return json.loads(self.out)["functions"]

    @property
    def verdicts(self):
        return {f"{report['file']}:{report['name']}": report["verdict"] for report in self.functions}

    def reason(self, name):
        return next(report["reason"] for report in self.functions if report["name"] == name)


def start(folder, arguments, out, err, environment, main=dsl_main):
    """Start `dsl ARGUMENTS` or another program, writing to the files or terminals with these paths."""
    process = _PROCESSES.Process(target=_main, args=(main, folder, [*map(str, arguments)], out, err, environment))
    process.start()
    return process


def dsl(folder, *arguments, main=dsl_main, **environment):
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "out"), Path(scratch, "err")
        process = start(folder, arguments, out, err, environment, main)
        process.join()
        return Result(process.exitcode, out.read_text(), err.read_text())


def _main(main, folder, arguments, out, err, environment):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job is started with it ignored
    os.chdir(folder)
    for name in (
        "NO_COLOR",
        "FORCE_COLOR",
        "GITHUB_WORKSPACE",
        *(name for name in os.environ if name.startswith("PYTEST")),
    ):
        os.environ.pop(name, None)
    os.environ.update(environment)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOCTTY), descriptor)
    sys.stdout, sys.stderr = (open(descriptor, "w", buffering=1, closefd=False) for descriptor in (1, 2))  # noqa: SIM115
    sys.argv = ["dsl", *arguments]
    sys.exit(main())
