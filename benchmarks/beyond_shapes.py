"""What indices, keys and promises cost: `python -m benchmarks.beyond_shapes [proofs] [runs] [toy]`.

proofs  The processor time of checking each example in a new process, imports included, beside a checker without them.
runs    That of GPT-2 small with its checks at run time, beside the same code under `DSL_CHECK=off`.
toy     The same checks in a model that does almost no work, which shows their own cost.
"""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import dsl
from benchmarks.timing import Row, require_close, show, timed
from dsl._checker.lint import RULES
from dsl._cli.collecting import collect
from dsl._wrappers.checking import check_contract

ROOT = Path(__file__).parent.parent
EXAMPLES = [*sorted(ROOT.glob("examples/*.py")), ROOT / "examples/digits/model.py"]
PROOF_ROUNDS, RUN_ROUNDS = 3, 100
BATCH, SEQ = 2, 64


def load(file: Path, name: str):
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def shapes_only() -> Iterator[None]:
    RULES[:] = [rule for rule in RULES if rule.code not in ("index-range", "key-reuse")]
    with (
        mock.patch("dsl._wrappers.typed.read_promises", return_value=()),
        mock.patch("dsl._checker.trace.tracing.indexing_codes", return_value=None),
        mock.patch("dsl._checker.ranging.indices_of", return_value=()),
        mock.patch("dsl._checker.ranging.unproved_claims", return_value=()),
    ):
        yield


def check(file: Path, is_full: bool) -> None:
    sys.path.insert(0, str(file.parent))  # one example imports another
    with contextlib.nullcontext() if is_full else shapes_only():
        reports = [check_contract(contract) for contract in collect(load(file, "example"))]
    assert all(report.verdict != "refuted" for report in reports), reports
    print(time.process_time())


def time_checks(file: Path) -> list[float]:
    """Both run at once, so that the machine is as fast for one as for the other."""
    command = [sys.executable, "-m", "benchmarks.beyond_shapes", "--check", file]
    children = [subprocess.Popen([*command, mode], cwd=ROOT, stdout=subprocess.PIPE) for mode in ("full", "shapes")]
    return [float(child.communicate()[0]) for child in children]


def proofs() -> Iterator[Row]:
    times = []
    for file in EXAMPLES:
        times.append([time_checks(file) for _ in range(PROOF_ROUNDS)])
        yield Row.of(f"Checking {file.relative_to(ROOT)}", np.array(times[-1]))
    yield Row.of("Checking all the examples", np.sum(times, 0), 1.25)


def runs(model_name: str = "GPT-2", rounds: int = RUN_ROUNDS, goal: float | None = 1.02, **sizes: int) -> Iterator[Row]:
    ids = dsl.tensor(jax.random.randint(jax.random.key(0), (BATCH, SEQ + 1), 0, sizes.get("vocab", 50257)))
    weights, works, results = None, [], []
    for level in ("full", "off"):
        with mock.patch.dict(os.environ, DSL_CHECK=level):  # it is read at definitions and while tracing
            gpt2 = load(ROOT / "examples/gpt2.py", f"gpt2_{level}")
            weights = weights or jax.tree.leaves(gpt2.untrained(**sizes))
            model = jax.tree.unflatten(
                jax.tree.structure(jax.eval_shape(functools.partial(gpt2.untrained, **sizes))), weights
            )
            works.append(works_of(gpt2, model, ids))
            results.append([np.asarray(work()) for work in works[-1]])
    for index, name in enumerate(("forward", "training step")):
        require_close(name, results[0][index], results[1][index], 1e-5)
        times = timed([work[index] for work in works], rounds, clock=time.process_time)
        yield Row.of(f"{model_name} {name}, checks on and off", times, goal)


def toy() -> Iterator[Row]:
    return runs("A toy's", 500, None, vocab=8, context=SEQ, d=2, heads=1, layers=1)


def works_of(gpt2, model, ids):
    prompt, state = ids[:, :-1], [jax.tree.map(jax.numpy.copy, model)]

    @dsl.jit(donate="model", prove=False)
    def step(model, ids):
        loss, gradient = dsl.value_and_grad(gpt2.loss)(model, ids)
        return jax.tree.map(lambda weight, slope: weight - 1e-4 * slope, model, gradient), loss

    def train():
        state[0], loss = jax.block_until_ready(step(state[0], ids))
        return loss

    return lambda: jax.block_until_ready(model(prompt)), train


if __name__ == "__main__":
    if sys.argv[1:2] == ["--check"]:
        check(Path(sys.argv[2]), sys.argv[3] == "full")
    else:
        tables = {"proofs": proofs, "runs": runs, "toy": toy}
        sys.exit(show(*(tables[name] for name in sys.argv[1:] or tables)))
