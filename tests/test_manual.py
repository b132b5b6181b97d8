import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl._checker.report.codes import CODES
from tests.manual import PAGES, ROOT, rows, run_page


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_and_its_links_lead_somewhere(page):
    run_page(page)

    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


ARRAYS = {
    "x": np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4),
    "v": np.float32([3, 1, 4, 2]),
    "i": np.int32([2, 0, 3]),
}


def assert_both_sides_agree(page, names, convert):
    sides = [names | {name: make(array) for name, array in ARRAYS.items()} for make in (convert, dsl.tensor)]

    for theirs, ours in rows(ROOT / "docs" / page):
        expected, actual = (np.asarray(eval(*side)) for side in zip((theirs, ours), sides, strict=True))

        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), ours
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=1e-5, atol=1e-6, err_msg=ours)


def test_the_two_sides_of_the_cheat_sheet_agree():
    names = {"jax": jax, "jnp": jnp, "np": np, "dsl": dsl, "key": jax.random.key(0)}
    assert_both_sides_agree("cheatsheet.md", names, jnp.asarray)


def test_the_two_sides_of_the_table_for_pytorch_agree():
    torch = pytest.importorskip("torch")
    assert_both_sides_agree("pytorch.md", {"torch": torch, "F": torch.nn.functional, "dsl": dsl}, torch.tensor)


def test_each_error_has_an_example_that_raises_it_and_a_repair_that_runs():
    page = ROOT / "docs" / "errors.md"
    names = run_page(page)

    for code, _, failing, repaired in rows(page):
        with pytest.raises((dsl.TensorTypeError, IndexError)) as caught:
            eval(failing, names)
        assert getattr(caught.value, "code", "index") == code, failing
        eval(repaired, names)


def test_every_code_in_the_source_is_in_the_manual():
    sources = (
        file.read_text(encoding="utf-8") for top in ("dsl", "typeclasses") for file in (ROOT / top).rglob("*.py")
    )
    codes = {code for source in sources for code in re.findall(r'\bcode ?= ?"([a-z0-9-]+)"', source)}
    manual = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("errors.md", "warnings.md"))

    assert sorted(code for code in codes if f"`{code}`" not in manual) == []
    assert sorted(code for code in CODES if f"`{code}`" not in manual) == []
    assert codes.union(re.findall(r"(?m)^\| \[?`([a-z0-9-]+)`", manual)) <= CODES
