import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest

from tests.cli.support import BAD, GOOD, HEADER, SKIPPED, TESTED, WARNED, dsl, function, write

FILES = {
    "src/good.py": GOOD,
    "src/bad.py": BAD,
    "src/doubts.py": WARNED + TESTED + SKIPPED,
    "src/dies.py": HEADER + "import os\n" + function("dies", "os._exit(0)"),
    "src/broken.py": GOOD + "import absent\n",
    "src/old.py": BAD,
    "tests/test_own.py": "import sys\ndef test_own():\n    assert 'good' not in sys.modules\n",
    "tests/test_optional.py": "import pytest\npytest.importorskip('absent')\n" + BAD,
}


def run_pytest(folder, *arguments):
    """What was printed, and each test's outcome and its text."""
    done = dsl(folder, "--junitxml=report.xml", *arguments, main=pytest.main)
    cases = ET.parse(folder / "report.xml").iter("testcase")
    return done.out, {
        f"{case.get('classname')}:{case.get('name')}": (case[0].tag, case[0].text) if len(case) else ("passed", "")
        for case in cases
    }


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("plain"), FILES | {"pyproject.toml": '[tool.dsl]\nexclude = ["old.py"]'})
    return run_pytest(folder, "--dsl-check", "-rs")


def test_each_annotated_function_is_a_test_beside_the_others(plain):
    assert {name: outcome for name, (outcome, _) in plain[1].items()} == {
        "src.good:good[dsl]": "passed",
        "src.bad:bad[dsl]": "failure",
        "src.doubts:warned[dsl]": "passed",
        "src.doubts:tested[dsl]": "passed",
        "src.doubts:skipped[dsl]": "skipped",
        "src.dies:dies[dsl]": "skipped",
        "src.broken:import[dsl]": "failure",
        "tests.test_own:test_own": "passed",
        "tests.test_optional:import[dsl]": "skipped",
        ":tests.test_optional": "skipped",
    }


def test_a_failure_is_the_diagnostic(plain):
    assert plain[1]["src.bad:bad[dsl]"][1].startswith("error[result-shape]: bad returns")
    assert "src/broken.py:6: ModuleNotFoundError" in plain[1]["src.broken:import[dsl]"][1]


def test_skips_and_warnings_are_summarised_at_the_users_line(plain):
    assert "SKIPPED [1] src/doubts.py:14: skipped: " in plain[0]
    assert "absent.txt" in plain[1]["src.doubts:skipped[dsl]"][1]
    assert "doubts.py:5: UserWarning: warning[scrambled-reshape]" in plain[0]


def test_strict_checks_of_the_configured_targets_run_under_xdist(tmp_path):
    settings = (
        '[tool.dsl]\ntargets = ["src/good.py", "src/doubts.py"]\n[tool.pytest.ini_options]\ntestpaths = ["tests"]'
    )

    _, results = run_pytest(write(tmp_path, FILES | {"pyproject.toml": settings}), "--dsl-strict", "-n", "2")

    assert {name: outcome for name, (outcome, _) in results.items() if "test_optional" not in name} == {
        "src.good:good[dsl]": "passed",
        "src.doubts:warned[dsl]": "failure",
        "src.doubts:tested[dsl]": "failure",
        "src.doubts:skipped[dsl]": "failure",
        "tests.test_own:test_own": "passed",
    }


def test_the_plugin_heeds_the_cache_the_baseline_and_pytests_own_selection(tmp_path):
    logged = "open('ran', 'w').close()\n"
    files = {"src/a.py": logged + BAD, "src/left/c.py": BAD, "pyproject.toml": '[tool.dsl]\ntargets = ["src"]'}
    dsl(write(tmp_path, files), "check", "src/a.py", "--write-baseline")
    dsl(write(tmp_path, {"src/b.py": logged + GOOD + function("new", "return x")}), "check")
    (tmp_path / "ran").unlink()

    first, last_failed = (run_pytest(tmp_path, "--dsl-check", more)[1] for more in ("--ignore=src/left", "--lf"))

    assert {name: outcome for name, (outcome, _) in first.items()} == {
        "src.a:bad[dsl]": "skipped",  # as JUnit has an expected failure
        "src.b:good[dsl]": "passed",
        "src.b:new[dsl]": "failure",
    }
    assert list(last_failed) == ["src.b:new[dsl]"]
    assert not (tmp_path / "ran").exists()


def test_without_the_flag_nothing_is_checked_and_jax_is_not_imported(tmp_path):
    probe = "import sys\ndef test_light():\n    assert '_dsl_pytest' in sys.modules and 'jax' not in sys.modules\n"

    write(tmp_path, {"test_light.py": probe, "bad.py": BAD})

    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout.splitlines()[-1].startswith("1 passed in")
