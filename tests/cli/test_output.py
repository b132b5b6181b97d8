import contextlib
import os
import termios

import pytest

from tests.cli.support import BAD, GOOD, HEADER, NOISE, SKIPPED, TESTED, WARNED, dsl, function, start, write

CALLERS = WARNED + function("caller", "return warned(x)")
ACCENTS = HEADER + function("größe", 'é = "日本"; return x @ x')


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"good.py": GOOD, "bad.py": BAD, "warned.py": WARNED, "tested.py": TESTED, "skipped.py": SKIPPED}
    files |= {"noisy.py": NOISE + HEADER + function("f", "shout()\nreturn x.T"), "callers.py": CALLERS}
    files |= {"slow.py": "import time\ntime.sleep(2.5)\n" + GOOD, "sub/a,b%.py": BAD, "broken.py": "\n1 / 0\n"}
    return write(tmp_path_factory.mktemp("project"), files | {"accents.py": ACCENTS, "empty.py": ""})


@pytest.mark.parametrize(
    ("file", "summary", "status", "strict_status"),
    [
        ("good.py", "1 proved", 0, 0),
        ("bad.py", "1 refuted", 1, 1),
        ("warned.py", "1 proved, 1 warning", 0, 1),
        ("tested.py", "1 tested", 0, 1),
        ("skipped.py", "1 skipped", 0, 1),
        ("empty.py", "no function with a tensor annotation was found", 0, 0),
    ],
)
def test_the_status_follows_the_verdict(project, file, summary, status, strict_status):
    result = dsl(project, "check", file)

    assert (result.status, result.out.splitlines()[-1]) == (status, summary)
    assert dsl(project, "check", file, "--strict").status == strict_status


def test_an_error_shows_the_line_and_marks_the_expression(project):
    lines = dsl(project, "check", "accents.py").out.splitlines()

    assert lines[1:4] == ["  --> accents.py:5", '   |     é = "日本"; return x @ x', "   | " + " " * 23 + "^^^^^"]


def test_a_warning_in_a_helper_is_shown_once(project):
    out = dsl(project, "check", "callers.py").out

    assert (out.count("warning["), out.splitlines()[-1]) == (1, "2 proved, 1 warning")


def test_an_error_in_a_helper_is_shown_once_with_the_functions_that_it_refutes(tmp_path):
    callers = {f"{n}.py": f"{HEADER}from helper import square\n{function(n, 'return square(x)')}" for n in "ab"}

    out = dsl(write(tmp_path, callers | {"helper.py": "def square(x):\n    return x @ x\n"}), "check", ".").out

    assert out.count("error[") == out.count("return x @ x") == 1
    assert out.splitlines()[-2:] == ["the error at helper.py:2 refutes 2 functions: a, b", "2 refuted"]


def test_a_long_report_ends_with_the_commonest_reasons_for_skipped(tmp_path):
    waits = "".join(function(f"waits{n}", "return x.T if x.sum() > 0 else x.T") for n in range(3))
    reads = "".join(function(f"reads{n}", f"open('{n}.txt')\nreturn x.T") for n in range(7))

    lines = dsl(write(tmp_path, {"m.py": HEADER + waits + reads}), "check", "m.py").out.splitlines()

    assert lines[-7:-2] == [
        "The commonest reasons for `skipped`:",
        "    7  [Errno ...] No such file or directory: ..., as in reads0",
        "       = `dsl explain FILE:FUNCTION` shows how far the body gets",
        "    3  the body branches on traced data, as in waits0",
        "       = use `where` or `cond` in place of `if`",
    ]


def test_json_has_the_promised_fields(project):
    (report,) = dsl(project, "check", "bad.py", "--format", "json").functions
    (error,) = report["diagnostics"]

    assert report.items() >= {"name": "bad", "file": "bad.py", "line": 4, "verdict": "refuted", "reason": None}.items()
    assert error.items() >= {"severity": "error", "code": "result-shape", "file": "bad.py", "line": 5}.items()
    assert error["message"].startswith("bad returns")
    assert error["counterexample"]["n"] != error["counterexample"]["m"]


def test_json_stays_pure_whatever_the_target_prints(project):
    result = dsl(project, "check", "noisy.py", "--format", "json", FORCE_COLOR="1")

    assert list(result.verdicts) == ["noisy.py:f"]
    assert {"from print", "from the first stdout", "from a descriptor", "from C", "from a child"} == set(
        result.err.splitlines()
    )


def test_github_annotations_are_placed_from_the_repository_root_and_escaped(project):
    arguments = (
        "a,b%.py",
        "../warned.py",
        "../tested.py",
        "../broken.py",
        "absent\n::x",
        "--format=github",
        "--strict",
    )

    lines = dsl(project / "sub", "check", *arguments, GITHUB_WORKSPACE=str(project)).out.splitlines()

    assert [line.split("::")[1].partition(",title")[0] for line in lines[:-1]] == [
        "error file=sub/a%2Cb%25.py,line=5,col=12,endColumn=12",
        "warning file=warned.py,line=5,col=12,endColumn=44",
        "error file=tested.py,line=4",
        "error title=dsl",
        "error file=broken.py,line=2",
    ]
    assert "%0Afails at" in lines[0]


def on_a_terminal(project, *arguments, **environment):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = start(project, arguments, os.ttyname(terminal), os.ttyname(terminal), {"TERM": "xterm", **environment})
    process.join()
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            shown += chunk
    return shown.decode()


def test_colour_is_for_terminals_only(project):
    assert "\x1b[1;31merror[result-shape]" in on_a_terminal(project, "check", "bad.py")
    assert "\x1b[1" not in on_a_terminal(project, "check", "bad.py", NO_COLOR="1")
    assert "\x1b" not in dsl(project, "check", "bad.py").out


def test_a_long_run_shows_what_it_waits_for_and_then_clears_it(project):
    shown = on_a_terminal(project, "check", "good.py", "slow.py", NO_COLOR="1")

    assert "1/2" in shown
    assert "slow.py" in shown
    assert [line.rpartition("\r")[2][:8] for line in shown.split("\r\n")] == ["proved g", "proved g", "2 proved", ""]


EXPLAINED = f"""{HEADER}
def attend(q: Float[Array, "query d"], k: Float[Array, "key d"]) -> Float[Array, "query"]:
    scores = q @ k.T
    top, rows = scores.max(1), q.shape[0]
    return top

def broken(x: Float[Array, "n m"]):
    y = x.T
    z = y @ y
    return z
"""


def test_explain_puts_each_type_beside_its_assignment(tmp_path):
    result = dsl(write(tmp_path, {"model.py": EXPLAINED}), "explain", "model.py:attend")

    assert result.status == 0
    assert result.out.splitlines()[2:5] == [
        "   6 |     scores = q @ k.T                       # scores: f32[query key]",
        "   7 |     top, rows = scores.max(1), q.shape[0]  # top: f32[query], rows: int = query",
        "   8 |     return top                             # f32[query]",
    ]
    assert result.out.splitlines()[5].startswith("proved attend")


def test_explain_goes_as_far_as_the_error(tmp_path):
    result = dsl(write(tmp_path, {"model.py": EXPLAINED}), "explain", "model.py")

    assert result.status == 1
    assert "  11 |     y = x.T  # y: f32[m n]\n  12 |     z = y @ y\n" in result.out
    assert "--> model.py:12" in result.out


@pytest.mark.parametrize("command", ["explain", "check"])
def test_a_misspelt_function_gets_the_near_names(tmp_path, command):
    project = write(tmp_path, {"model.py": EXPLAINED})

    assert "; did you mean attend?" in dsl(project, command, "model.py:atend").err
    assert "; there are attend, " in dsl(project, command, "model.py:zzz").err


@pytest.mark.parametrize(("target", "cause"), [("good.py:absent", "is no function"), ("broken.py", "ZeroDivision")])
def test_explain_says_why_it_has_nothing_to_show(project, target, cause):
    result = dsl(project, "explain", target)

    assert (result.status, result.out) == (2, "")
    assert cause in result.err
