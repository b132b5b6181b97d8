from pathlib import Path

import pytest

from tests.manual import PAGES, ROOT, source_of
from tests.typing.checkers import ignored_lines, mypy, pyright

SAMPLES = Path(__file__).with_name("samples.py")
EXAMPLES = sorted((ROOT / "examples").rglob("*.py"))

# A page shows a function and then its repair under one name. Some examples import what the tests do not install.
REDEFINED = {"no-redef", "reportRedeclaration"}
NOT_INSTALLED = {"import-not-found", "import-untyped", "reportMissingImports"}


def test_mypy_accepts_the_correct_samples_and_rejects_each_faulty_line():
    assert mypy([SAMPLES], "--strict") == []


def test_pyright_accepts_the_correct_samples_and_rejects_each_faulty_line(tmp_path):
    faulty, text = ignored_lines(SAMPLES)
    (copy := tmp_path / SAMPLES.name).write_text(text, encoding="utf-8")

    complaints = pyright([copy])

    assert [each for each in complaints if each.place not in faulty] == []
    assert faulty - {each.place for each in complaints} == set()


@pytest.mark.parametrize("check", [lambda files: mypy(files, "--check-untyped-defs"), pyright], ids=["mypy", "pyright"])
def test_the_manual_and_the_examples_get_no_error(check, tmp_path):
    pages = [tmp_path / f"{page.stem}_md.py" for page in PAGES]
    for file, page in zip(pages, PAGES, strict=True):
        file.write_text(source_of(page), encoding="utf-8")

    complaints = check([*pages, *EXAMPLES])

    errors = [each for each in complaints if each.rule not in REDEFINED | NOT_INSTALLED]
    assert not errors, "\n".join(f"{each.place}: {each.message.splitlines()[0]}" for each in errors)
