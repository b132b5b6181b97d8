import json

import pytest

from dsl._checker.report.diagnostics import Report
from dsl._cli.baseline import Baseline
from dsl._cli.errors import UsageError
from tests.cli.support import BAD, GOOD, HEADER, TESTED, WARNED, dsl, function, write

OLD = HEADER + function("old", "return jnp.dot(x, x)")


@pytest.fixture
def project(tmp_path):
    write(tmp_path, {"a.py": OLD, "b.py": BAD, "pyproject.toml": '[tool.dsl]\ntargets = ["."]'})
    result = dsl(tmp_path, "check", "--write-baseline")
    assert (result.status, result.out.splitlines()[-2]) == (0, "wrote 2 faults to dsl-baseline.json")
    return tmp_path


def entries(file):
    return [(each["function"], each["code"]) for each in json.loads(file.read_text())["faults"]]


def test_an_old_error_passes_after_it_has_moved_and_been_reformatted(project):
    moved = GOOD + function("old", "return jnp.dot(\n    x,  # first\n    x,\n)")
    (write(project, {"a.py": moved}) / "sub").mkdir()

    result = dsl(project / "sub", "check")
    reports = dsl(project / "sub", "check", "--format=json").functions

    assert (result.status, "error[" in result.out) == (0, False)
    assert f"refuted old: the error at {project}/a.py:7 is in the baseline" in result.out
    assert [(r["verdict"], r["diagnostics"][0]["in_baseline"]) for r in reports[1:]] == [("refuted", True)] * 2


def test_a_new_error_fails_even_in_the_same_function_or_with_the_same_text(project):
    write(project, {"a.py": OLD.replace("(x, x)", "(x.T, x.T)"), "b.py": BAD + function("twin", "return x")})

    result = dsl(project, "check")

    assert (result.status, result.out.count("error[")) == (1, 2)


def test_stale_entries_are_named_and_rewriting_keeps_what_was_not_checked(project):
    write(project, {"a.py": GOOD})

    stale = dsl(project, "check")
    dsl(project, "check", "a.py", "--write-baseline")

    assert stale.status == 0
    assert "has 1 stale fault, which `--write-baseline` would remove:\n  shape in a.py:old\n" in stale.out
    assert entries(project / "dsl-baseline.json") == [("bad", "result-shape")]


def test_a_strict_baseline_accepts_warnings_and_open_verdicts(tmp_path):
    arguments = write(tmp_path, {"a.py": WARNED + TESTED}), "check", "a.py", "--strict", "--baseline=known.json"

    statuses = [dsl(*arguments, *more).status for more in ([], ["--write-baseline"], [])]

    assert statuses == [2, 0, 0]
    assert entries(tmp_path / "known.json") == [("tested", "not-proved"), ("warned", "scrambled-reshape")]


def test_a_file_that_is_no_baseline_is_refused_and_left_alone(tmp_path):
    result = dsl(write(tmp_path, {"a.py": BAD}), "check", "a.py", "--baseline=a.py", "--write-baseline")

    assert (result.status, "a.py is not a baseline" in result.err, (tmp_path / "a.py").read_text()) == (2, True, BAD)


SAVED = '{"faults": [\r\n {"file": "a.py", "function": "f", "code": "shape", "source": "x @ x"}\r\n]}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("verdict", "kept"), [("skipped", [("f", "shape")]), ("proved", [])])
def test_an_entry_is_dropped_only_if_its_function_was_checked(tmp_path, encoding, verdict, kept):
    write(tmp_path, {"a.py": "", "known.json": SAVED.encode(encoding)})
    baseline = Baseline.read(tmp_path / "known.json", must_exist=True)
    report = Report("f", str(tmp_path / "a.py"), 1, verdict, None)

    baseline.judge(report, strict=False)
    baseline.write([report], False, [tmp_path / "a.py"])

    assert entries(tmp_path / "known.json") == kept


@pytest.mark.parametrize(("line", "cause"), [("<<<<<<< HEAD", "merge conflict at line 3"), ("{}", "breaks at line 3")])
def test_a_bad_merge_is_refused_with_its_line(tmp_path, line, cause):
    write(tmp_path, {"known.json": SAVED.replace("]}", line + "\n]}")})

    with pytest.raises(UsageError, match=cause):
        Baseline.read(tmp_path / "known.json", must_exist=True)
