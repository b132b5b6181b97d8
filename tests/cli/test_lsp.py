import os

import pytest
from lsprotocol import types
from pygls.workspace import PositionCodec

from dsl._cli.editor.text import Placer, split_lines
from tests.cli.editor import Editor
from tests.cli.support import BAD, GOOD, HEADER, NOISE, WARNED, dsl, function

PID = "import os\nopen(__file__ + '.pid', 'w').write(str(os.getpid()))\n"
STEPS = HEADER + function("f", 'größe = "😀"; y = x @ x.T\nreturn x.T')


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("my projëct #1"))
    yield editor
    editor.quit()


@pytest.fixture
def editor(session):
    yield session
    assert session.faults == []


def corners(place):
    return place.start.line, place.start.character, place.end.line, place.end.character


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def worker_of(editor, name):
    return int((editor.folder / f"{name}.pid").read_text())


def test_an_error_is_published_on_open_at_its_expression_with_the_counterexample(editor):
    (error,) = editor.open("sub folder/modèle.py", HEADER + function("f", 'é = "😀日本"; return x @ x'))

    assert corners(error.range) == (4, 23, 4, 28)  # the emoji is two units of UTF-16
    assert (error.severity, error.source) == (types.DiagnosticSeverity.Error, "dsl")
    assert "fails at, for example, " in error.message
    assert error.data["counterexample"]["n"] != error.data["counterexample"]["m"]


def test_each_save_is_checked_in_a_new_worker_and_the_last_is_gone(editor):
    assert codes(editor.open("saved.py", PID + BAD)) == ["result-shape"]
    first = worker_of(editor, "saved.py")

    assert editor.save("saved.py", PID + GOOD) == []
    assert [warning.severity for warning in editor.save("saved.py", PID + WARNED)] == [types.DiagnosticSeverity.Warning]
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


def test_closing_a_file_clears_its_diagnostics(editor):
    editor.open("closed.py", BAD)

    editor.close("closed.py")

    assert editor.published("closed.py")[-1] == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_hints_and_hover_give_types_and_verdicts(editor, ending):
    name = f"hinted{len(ending)}.py"
    editor.open(name, STEPS.replace("\n", ending))

    assert editor.hints(name) == [(3, 53, "proved"), (4, 19, ": f32[n n]"), (5, 10, "f32[m n]:")]
    assert editor.hover(name, 4, 18) == "y: f32[n n]"
    assert editor.hover(name, 3, 4).startswith("proved f")
    assert editor.hover(name, 0, 0) is None


HOVERED = f"""{HEADER}import jax
@jax.jit
def f(x: Float[Array, "n m"], ys: tuple[Float[Array, "m"], Float[Array, "k"]]):
    def row(r):
        return jnp.outer(r, ys[1])
    return jax.vmap(row)(x.T.T).sum(1)
"""


def test_hover_gives_the_types_of_parameters_variables_and_calls(editor):
    editor.open("hovered.py", HOVERED)
    lines = HOVERED.splitlines()
    expected = {
        (5, "x:"): "x: f32[n m]",
        (5, "ys:"): "ys: (f32[m], f32[k])",
        (6, "r)"): "r: f32[m]",
        (7, "outer"): "jnp.outer(...): f32[m k]",
        (8, "T."): "x.T: f32[m n]",
        (8, ").sum"): "jax.vmap(row)(...): f32[n m k]",
        (8, "sum"): "jax.vmap(row)(x.T.T).sum(...): f32[n k]",
    }

    assert {at: editor.hover("hovered.py", at[0], lines[at[0]].index(at[1])) for at in expected} == expected


def test_the_server_and_the_command_share_the_cache(editor):
    editor.open("shared.py", PID + BAD)
    (editor.folder / "shared.py.pid").unlink()

    assert dsl(editor.folder, "check", "shared.py").status == 1
    assert not (editor.folder / "shared.py.pid").exists()


def test_hints_follow_unsaved_edits_and_leave_edited_lines(editor):
    editor.open("typed_in.py", STEPS)

    editor.type("typed_in.py", "# one\n# two\n" + STEPS.replace("x @ x.T", "x"))

    assert editor.hints("typed_in.py") == [(5, 53, "proved"), (7, 10, "f32[m n]:")]


def test_saving_an_imported_file_checks_its_open_users_again(editor):
    editor.open("lib/moves.py", "def move(x):\n    return x.T\n")
    assert editor.open("lib/user.py", HEADER + "from moves import move\n" + function("f", "return move(x)")) == []

    editor.save("lib/moves.py", "def move(x):\n    return x@x\n")

    (error,) = editor.settled("lib/user.py")
    (link,) = error.related_information
    assert error.message.startswith("moves.py:2: ")
    assert corners(error.range) == (4, 4, 4, 5)
    assert (link.location.uri, link.location.range.start.line) == (editor.uri("lib/moves.py"), 1)


def test_an_edit_outside_the_editor_is_picked_up_and_records_are_defined_anew(editor):
    layer = HEADER + 'import dsl\n@dsl.record\nclass Layer:\n    w: Float[Array, "{}"]\n'
    user = HEADER + 'from .layer import Layer\ndef f(layer: Layer, x: Float[Array, "a"]):\n    return x @ layer.w\n'
    editor.write("package/__init__.py", "")
    editor.write("package/layer.py", layer.format("a b"))
    assert editor.open("package/model.py", user) == []

    editor.write("package/layer.py", layer.format("b a"))

    assert len(editor.save("package/model.py", user)) == 1


def test_what_was_edited_is_checked_first_and_other_errors_stay_meanwhile(editor):
    logged = "open(__file__ + '.log', 'a').write('{} ')\nreturn {}"
    first, last = function("first", logged.format("first", "x")), function("last", logged.format("last", "x.T"))
    editor.open("ordered.py", HEADER + first + last)
    (editor.folder / "ordered.py.log").unlink()
    editor.history.clear()

    editor.save("ordered.py", "\n" + HEADER + first + last.replace("x.T", "x"))

    assert (editor.folder / "ordered.py.log").read_text().split()[0] == "last"
    assert {tuple(error.range.start.line for error in shown) for shown in editor.published("ordered.py")} == {(6, 9)}


def test_an_error_in_a_callee_is_shown_once_and_goes_as_soon_as_it_is_mended(editor):
    source = HEADER + function("callee", "return x @ x") + function("caller", "return callee(x.T).T")
    (error,) = editor.open("callers.py", source)
    editor.history.clear()

    editor.save("callers.py", source.replace("x @ x", "x.T"))

    assert (error.range.start.line, editor.published("callers.py")) == (4, [[]])


def test_nothing_that_a_file_prints_or_reads_touches_the_protocol(editor):
    forged = "os.write(1, b'Content-Length: 99999\\r\\n\\r\\n')\nassert os.read(0, 9) == b''\n"

    assert codes(editor.open("noisy.py", NOISE + forged + BAD)) == ["result-shape"]


def test_a_file_that_cannot_be_imported_says_so_at_the_line(editor):
    (error,) = editor.open("broken.py", GOOD + "import absent\n")
    assert (error.range.start.line, error.code) == (5, "import")
    assert "No module named 'absent'" in error.message

    assert "SyntaxError" in editor.save("broken.py", GOOD + "def (\n")[0].message
    assert editor.save("broken.py", GOOD) == []


def test_settings_and_jax_options_of_one_save_do_not_outlive_it(editor):
    editor.open(
        "options.py", "import jax, os\njax.config.update('jax_enable_x64', True)\nos.environ['A'] = ''\n" + GOOD
    )

    probe = "import jax, os\nassert not jax.config.jax_enable_x64 and 'A' not in os.environ\n"
    assert editor.save("options.py", probe + GOOD) == []


def test_a_registration_that_a_library_remembers_is_not_an_error_on_the_next_save(editor):
    registers = "import fractions, jax\njax.tree_util.register_static(fractions.Fraction)\n"
    editor.open("registers.py", registers + GOOD)

    assert codes(editor.save("registers.py", registers + BAD)) == ["result-shape"]


@pytest.mark.parametrize("name", ["scripts/run.py", "src/old/run.py", "src/plain.py"])
def test_a_file_that_dsl_check_would_pass_over_is_not_run(editor, name):
    editor.write("scoped/pyproject.toml", '[tool.dsl]\ntargets = ["src"]\nexclude = ["old"]\n')
    editor.write("scoped/src/__init__.py", "")

    assert editor.open(f"scoped/{name}", PID + ("def f(n: int): ..." if "plain" in name else BAD)) == []
    assert not (editor.folder / f"scoped/{name}.pid").exists()


def test_bad_settings_are_shown_in_the_file(editor):
    editor.write("misset/pyproject.toml", "[tool.dsl]\nignored = []\n")

    assert "has the key `ignored`" in editor.open("misset/model.py", GOOD)[0].message
    editor.close("misset/model.py")


def test_a_worker_that_dies_is_replaced(editor):
    found = editor.open("dies.py", HEADER + "import os\n" + function("dies", "os._exit(1)") + BAD)

    assert codes(found) == ["result-shape"]
    assert editor.hover("dies.py", 4, 5) == "skipped dies: the body ended the process with status 1"


def test_a_save_replaces_a_worker_that_hangs(editor):
    editor.open("hangs.py", GOOD)
    editor.save("hangs.py", PID + "import time\ntime.sleep(600)\n" + GOOD, wait=False)
    editor.until((editor.folder / "hangs.py.pid").exists)
    assert editor.hover("hangs.py", 0, 0) is None  # the server still answers

    editor.save("hangs.py", BAD)

    assert codes(editor.settled("hangs.py")) == ["result-shape"]


def test_quitting_ends_a_busy_worker(tmp_path):
    editor = Editor(tmp_path)
    editor.open("busy.py", "")
    editor.save("busy.py", PID + "import time\ntime.sleep(600)\n" + GOOD, wait=False)
    editor.until(lambda: (tmp_path / "busy.py.pid").exists() and (tmp_path / "busy.py.pid").read_text())

    editor.quit()

    assert editor.status == 0
    with pytest.raises(ProcessLookupError):
        os.kill(worker_of(editor, "busy.py"), 0)


@pytest.mark.parametrize(("encoding", "column"), [("utf-8", 9), ("utf-16", 4), ("utf-32", 3)])
def test_columns_are_in_the_units_that_the_editor_chose(encoding, column):
    lines = split_lines("\x0c\u2028\né日😀x")

    assert corners(Placer(lines, lines, PositionCodec(encoding)).near(2, (3, 2, 4))) == (1, column, 1, column + 1)


def test_a_diagnostic_on_an_edited_line_marks_the_line_that_took_its_place():
    placer = Placer(("a", "  b", "c"), ("new", "a", "  edited", "c"), PositionCodec())

    assert corners(placer.near(2, (2, 2, 3))) == (2, 2, 2, 8)
