import pytest

from dsl._cli.main import main
from dsl._cli.settings import Settings
from tests.cli.support import BAD, GOOD, WARNED, dsl, write

SETTINGS = '[tool.dsl]\ntargets = ["src"]\nexclude = ["src/old", "*_draft.py"]\nignore = ["scrambled-reshape"]\n'
FILES = {"src/good.py": GOOD, "src/warned.py": WARNED, "src/old/bad.py": BAD, "src/a_draft.py": BAD, "bad.py": BAD}


@pytest.mark.parametrize("saved", [SETTINGS.encode(), SETTINGS.replace("\n", "\r\n").encode("utf-8-sig")], ids=len)
def test_settings_apply_from_a_subfolder(tmp_path, saved):
    write(tmp_path, FILES | {"pyproject.toml": saved})

    result = dsl(tmp_path / "src", "check", "--strict", "--format=json")

    assert (result.status, result.verdicts) == (0, {"good.py:good": "proved", "warned.py:warned": "proved"})


def test_a_named_file_replaces_the_targets_and_is_never_excluded(tmp_path):
    write(tmp_path, FILES | {"pyproject.toml": SETTINGS})

    assert dsl(tmp_path, "check", "src/old/bad.py", "--format=json").verdicts == {"src/old/bad.py:bad": "refuted"}


@pytest.mark.parametrize(
    ("pattern", "excluded"),
    [
        *(
            (pattern, True)
            for pattern in ("old", "src/old", "src/old/", "./src/old", "src\\old", "**/old", "src/*/a.py")
        ),
        *((pattern, True) for pattern in ("a.py", "**/src/**", "/src/old")),
        *((pattern, False) for pattern in ("ol", "old/a", "other/old", "*.pyi", "/old", "")),
    ],
)
def test_exclusion_patterns(tmp_path, pattern, excluded):
    assert Settings(tmp_path, exclude=(pattern,)).excludes(tmp_path / "src/old/a.py") == excluded


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "name a file, folder or module, or list `targets`"),
        ("[tool.dsl\n", "(at line 1, column 10)"),
        ("tool.dsl = 3\n", "must be a table"),
        ("[tool.dsl]\ntarget = ['a']\n", "has the key `target`; the keys are targets, exclude, ignore, timeout,"),
        ("[tool.dsl]\ntargets = 'src'\n", 'must be a list of strings, as in targets = ["..."]'),
        ("[tool.dsl]\ntargets = ['absent']\n", "there is no file, folder or module absent"),
        ("[tool.dsl]\ntimeout = '5'\n", "must be in seconds"),
        ("[tool.dsl]\ntimeout = nan\n", "must be in seconds"),
        (SETTINGS.encode("utf-16"), "is not UTF-8"),
        ("[tool.dsl]\nexlude = ['a']\n", "did you mean `exclude`?"),
        ("[tool.dsl]\nignore = ['outer_product']\n", "is no diagnostic's code; did you mean `outer-product`?"),
        ("[tool.tensor-dsl]\ntargets = ['a']\n", "write [tool.dsl]"),
    ],
    ids=range(12),
)
def test_bad_settings_are_explained(tmp_path, monkeypatch, capsys, saved, cause):
    monkeypatch.chdir(write(tmp_path, {"pyproject.toml": saved}))

    assert main(["check"]) == 2
    assert cause in capsys.readouterr().err
