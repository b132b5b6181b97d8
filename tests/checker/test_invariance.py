"""Only behaviour decides a verdict. `python -m tests.checker.invariance FOLDER` tries each rewrite on any code."""

import ast
import random
from pathlib import Path

import pytest

from tests.checker.invariance import rewriting
from tests.checker.invariance.comparing import differences, findings, read
from tests.checker.programs.growing import generate

ROOT = Path(__file__).parents[2]
EXAMPLES = ("digits/model.py", "digits/faulty.py")
PROGRAMS, PAIRS = 20, 8

# The verdicts on these depend on how a size or a failure is read, where the text is a tempting clue.
SUBTLE = """
from jaxtyping import Array, Float

def lookup(x: Float[Array, "n"]) -> Float[Array, "n"]:
    key = f"n={x.shape[0]}"
    return x[:1] if key in {"n=4": 1} else x

def missing_axis(x: Float[Array, "n"]) -> Float[Array, "n"]:
    sizes = x.shape
    return x * sizes[1]
"""

SAMPLE = """
@dsl.typed(where="seq % heads == 0")
def f(x: Float[Tensor, "*batch seq"], heads: int) -> Float[Tensor, "*batch"]:
    total = dsl.sum(x, "... [seq]")
    return total / heads
"""


def test_no_rewrite_changes_a_verdict_or_a_code(tmp_path):
    bugs = sorted((ROOT / "tests").rglob("bug.py"))
    pairs = [file for bug in random.Random(0).sample(bugs, min(PAIRS, len(bugs))) for file in bug.parent.glob("*.py")]
    sources = read([*(ROOT / "examples" / name for name in EXAMPLES), *pairs], ROOT) | {Path("subtle.py"): SUBTLE}
    sources |= {Path(f"random/program_{seed}.py"): generate(random.Random(seed)).module for seed in range(PROGRAMS)}

    before, after = findings(sources, tmp_path), findings(sources, tmp_path, "all at once")

    assert not differences(before, after)
    assert {"proved", "refuted"} <= {verdict for functions in before.values() for verdict, *_ in functions}


@pytest.mark.parametrize("rewrite", [rewriting.reformat, rewriting.add_comments])
def test_layout_and_comments_change_the_text_alone(rewrite):
    (rewritten,) = rewrite([SUBTLE])

    assert rewritten != SUBTLE
    assert ast.dump(ast.parse(rewritten)) == ast.dump(ast.parse(SUBTLE))


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        (rewriting.rename_locals, SAMPLE.replace("total", "local000")),
        (rewriting.rename_dimensions, SAMPLE.replace("seq", "axis000").replace("batch", "axis001")),
    ],
    ids=["locals", "dimensions"],
)
def test_a_renaming_is_consistent_and_spares_parameters(rewrite, expected):
    assert ast.dump(ast.parse(*rewrite([SAMPLE]))) == ast.dump(ast.parse(expected))
