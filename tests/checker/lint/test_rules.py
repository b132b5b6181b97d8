import runpy

import jax.numpy as jnp
import pytest

from dsl._checker import lint
from dsl._checker.ir.flattening import flatten
from dsl._checker.lint.rules import RULES
from dsl._checker.report.codes import CODES
from tests.checker.lint.harness import codes, findings, trace


def test_every_rule_has_a_code_that_a_comment_can_name():
    assert {rule.code for rule in RULES} <= CODES


@pytest.fixture
def broken_rule(monkeypatch):
    broken = RULES[0]._replace(primitives={"sub"}, check=lambda node: node.params["renamed"])
    monkeypatch.setattr(lint, "RULES", [broken, *RULES])


@pytest.mark.usefixtures("broken_rule")
def test_a_rule_that_crashes_fails_a_test():
    with pytest.raises(KeyError, match="renamed"):
        findings("n 1, n", lambda a, b: (a - b).sum())


@pytest.mark.usefixtures("broken_rule")
def test_a_rule_that_crashes_costs_a_user_only_its_own_warnings(monkeypatch):
    monkeypatch.delenv("DSL_STRICT_RULES")

    assert codes("n 1, n", lambda a, b: (a - b).sum()) == ["outer-product"]


@pytest.mark.parametrize(
    ("folder", "is_installed", "expected"),
    [("src", False, 1), ("site-packages", False, 1), ("src", True, 0), ("site-packages", True, 0)],
)
def test_a_library_is_told_by_its_metadata_and_not_by_its_folder(tmp_path, folder, is_installed, expected):
    (root := tmp_path / folder).mkdir()
    (root / "helper.py").write_text("def turn(x):\n    return x.reshape(x.shape[::-1])\n")
    if is_installed:
        (root / "helper-1.0.dist-info").mkdir()
    turn = runpy.run_path(str(root / "helper.py"))["turn"]

    assert len(findings("n m", lambda x: turn(x))) == expected
    assert len(lint.find_warnings(flatten(*trace("n m", turn), str(root / "helper.py")))) == 1


def test_no_rule_needs_the_source_text():
    source = "lambda y: (jnp.full_like(  # a half\n y,\n 0.5\n), y.astype('uint8') < (\n256))"

    assert sorted(codes("i32: n", eval(source, {"jnp": jnp}))) == ["constant-range", "lossy-write"]


def test_a_count_that_an_assertion_bounds_is_exact():
    def positions(x, n, most):
        assert n <= most
        return x * jnp.arange(n, dtype=x.dtype)

    (finding,) = findings("bf16: n", lambda x, n: positions(x, n, 300), symbolic=True)

    assert 257 < finding.sizes["n"] <= 300
    assert findings("bf16: n", lambda x, n: positions(x, n, 256), symbolic=True) == []
