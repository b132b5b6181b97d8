import contextlib
import json
import os
import py_compile
import shutil
import sqlite3
import subprocess
import sys

import pytest

from tests.cli.support import GOOD, HEADER, dsl, function, write

FLIP = "def move(x):\n    return x.T\n"
KEEP = "def move(x):\n    return x+0\n"
LOG = "open(__file__ + '.ran', 'w').close()\n"


def model(top, body="return move(x)"):
    return HEADER + LOG + top + "\n" + function("f", body)


def choosing(condition):
    return model("import glob, os", f"return x if {condition} else x.T")


def check(folder, *arguments, **environment):
    """The verdict on each file, and the files whose code ran."""
    result = dsl(folder, "check", *(arguments or ["."]), "--format=json", **environment)
    marks = list(folder.rglob("*.ran"))
    for mark in marks:
        mark.unlink()
    verdicts = {report["file"]: report["verdict"] for report in result.functions}
    return verdicts, {str(mark.relative_to(folder)).removesuffix(".ran") for mark in marks}


NEEDS = "try:\n    import missing\nexcept ImportError:\n    raise ImportError('install it')\n"
FALLBACK = "try:\n    from optional import move\nexcept Exception:\n    move = jnp.transpose"
TABLES = "sqlite3.connect('database/db').execute('select * from sqlite_master').fetchall()"

# Each is a folder in which `m.py` is right at first: its files, and the edits that make it wrong.
CHANGES = {
    "itself": ({"m.py": model("", "return x.T")}, {"m.py": model("", "return x+0")}),
    "indirect": ({"m.py": model("from a import move"), "a.py": "from b import *", "b.py": FLIP}, {"b.py": KEEP}),
    "compiled": ({"m.py": model("from a import move"), "a.py": FLIP}, {"a.py": KEEP}),
    "late": ({"m.py": model("", "from a import move\nreturn move(x)"), "a.py": FLIP}, {"a.py": KEEP}),
    "shadowed": ({"m.py": model("from common import move"), "../common.py": FLIP}, {"common.py": KEEP}),
    "library_shadowed": ({"m.py": model("import colorsys", "return getattr(colorsys, 'move', jnp.transpose)(x)")},
                         {"colorsys.py": KEEP}),
    "now_a_package": ({"m.py": model("from p.a import move"), "p/a.py": FLIP}, {"p/a/__init__.py": KEEP}),
    "now_in_a_package": ({"m.py": choosing("'.' in __name__")}, {"__init__.py": ""}),
    "was_absent": ({"m.py": model(FALLBACK)}, {"optional.py": KEEP}),
    "was_broken": ({"m.py": model(FALLBACK), "optional.py": "1 / 0"}, {"optional.py": KEEP}),
    "added_path": ({"m.py": model("import sys\nsys.path.insert(0, 'added_path/lib')\n" + FALLBACK)},
                   {"lib/optional.py": KEEP}),
    "data": ({"m.py": choosing("open('data/flag').read()"), "flag": ""}, {"flag": "1"}),
    "listing": ({"m.py": choosing("glob.glob('listing/flags/*')"), "flags/.keep": ""}, {"flags/a": ""}),
    "existence": ({"m.py": choosing("os.path.exists('existence/flag')")}, {"flag": ""}),
    "pattern": ({"m.py": choosing("glob.glob('pattern/flag')")}, {"flag": ""}),
    "access": ({"m.py": choosing("os.access('access/flag', os.R_OK)")}, {"flag": ""}),
    "size": ({"m.py": choosing("os.path.getsize('size/flag')"), "flag": ""}, {"flag": "1"}),
    "status": ({"m.py": choosing("os.stat('status/flag').st_size"), "flag": ""}, {"flag": "1"}),
    "hidden": ({"m.py": choosing("'.b' in os.listdir('hidden/flags')"), "flags/a": ""}, {"flags/.b": ""}),
    "link": ({"m.py": choosing("os.path.realpath('link/latest').endswith('b')")}, {}),
    "database": ({"m.py": model("import sqlite3", f"return x if {TABLES} else x.T"), "db": ""}, {}),
    "variable": ({"m.py": choosing("os.environ.get('TOKEN')")}, {}),
    "any_variable": ({"m.py": choosing("'hunter2' in os.environ.values()")}, {}),
}  # fmt: skip
FILES = {f"{name}/m.py" for name in CHANGES}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = write(tmp_path_factory.mktemp("cached"), {"alone.py": model("", "return x.T * 2")})
    write(project, {"needs.py": LOG + NEEDS + GOOD})
    for name, (files, _) in CHANGES.items():
        write(project / name, files)
    source = project / "compiled/a.py"
    py_compile.compile(str(source), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    (project / "link/latest").symlink_to("a")
    first, again, saved = check(project), check(project), source.stat()
    write(project.parent, {f"{project.name}.txt": "beside the project"})
    for name, (_, edits) in CHANGES.items():
        write(project / name, edits)
    (project / "link/latest").unlink()
    (project / "link/latest").symlink_to("b")
    with contextlib.closing(sqlite3.connect(project / "database/db")) as database:
        database.execute("create table flags (name)")
    os.utime(source, ns=(saved.st_atime_ns, saved.st_mtime_ns))  # as after two saves in one second
    return project, first, again, check(write(project, {"missing.py": ""}), TOKEN="hunter2")


def test_a_second_run_gives_the_same_and_runs_nothing(runs):
    _, first, again, _ = runs

    assert first == (dict.fromkeys(FILES | {"alone.py"}, "proved"), FILES | {"alone.py", "needs.py"})
    assert again == (first[0], set())


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_what_a_file_read_is_seen(runs, name):
    assert runs[3][0][f"{name}/m.py"] == "refuted"


def test_only_what_depends_on_a_change_is_checked_again(runs):
    verdicts, ran = runs[3]

    assert (verdicts["alone.py"], verdicts["needs.py"], ran) == ("proved", "proved", FILES | {"needs.py"})


def test_the_cache_is_json_with_no_secret_and_ignores_itself(runs):
    folder = runs[0] / ".dsl_cache"
    entries = [json.loads(file.read_text()) for file in folder.glob("*.json")]

    assert len(entries) == len(list(folder.iterdir())) - 2 > len(CHANGES)
    assert "hunter2" not in json.dumps(entries)
    assert (folder / ".gitignore").read_text() == "*\n"


@pytest.fixture
def project(tmp_path):
    assert check(write(tmp_path / "project", {"m.py": model("from a import move"), "a.py": FLIP}))[1] == {"m.py"}
    return tmp_path / "project"


def test_options_settings_and_versions_are_part_of_an_entry(project):
    assert check(project, JAX_NUMPY_RANK_PROMOTION="raise")[1] == {"m.py"}
    assert check(write(project, {"pyproject.toml": "[tool.dsl]\nignore = ['shape']"}))[1] == {"m.py"}
    assert check(write(project, {"library-2.0.dist-info/METADATA": "Version: 2.0"}))[1] == {"m.py"}
    assert check(project, UNRELATED="1")[1] == set()


def test_a_copied_project_does_not_go_by_the_originals_files(project):
    copy = write(shutil.copytree(project, project.with_name("copy")), {"a.py": KEEP})

    assert check(copy)[0] == {"m.py": "refuted"}


def test_a_damaged_or_unwritable_cache_is_a_miss(project):
    (entry,) = (project / ".dsl_cache").glob("*.json")
    whole = entry.read_text()
    for damaged in (whole[:99], whole.replace("proved", "tested")):
        entry.write_text(damaged)
        assert check(project) == ({"m.py": "proved"}, {"m.py"})

    shutil.rmtree(entry.parent)
    assert check(write(project, {".dsl_cache": "not a folder"})) == ({"m.py": "proved"}, {"m.py"})


def test_no_cache_neither_reads_nor_writes(project):
    (entry,) = (project / ".dsl_cache").glob("*.json")
    written = entry.stat().st_mtime_ns

    assert check(project, ".", "--no-cache")[1] == {"m.py"}
    assert entry.stat().st_mtime_ns == written


def test_a_run_from_the_cache_imports_no_jax(tmp_path):
    write(tmp_path, {"m.py": choosing("not os.environ['TF_CPP_MIN_LOG_LEVEL']")})  # importing JAX sets it
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-X", "importtime", "-m", "dsl", "check", "."]

    cold, warm = (subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True) for _ in "12")

    assert cold.stdout == warm.stdout == "proved f (Float: f32)\n1 proved\n"
    assert ("numpy" in cold.stderr, "numpy" in warm.stderr) == (True, False)


def test_what_may_not_happen_again_is_not_kept(tmp_path):
    once = "if not os.path.exists(__file__ + '.seen'):\n    os.mkdir(__file__ + '.seen')\n    {}\n"
    files = {
        "slow.py": model("import os, time", once.format("time.sleep(60)") + "return x.T"),
        "dies.py": model("import os", once.format("os._exit(3)") + "return x.T"),
        "offline.py": model("import os\n" + once.format("raise OSError"), "return x.T"),
        "edited.py": model(f"from a import move\nopen('a.py', 'w').write({KEEP!r})"),
        "a.py": FLIP,
    }

    first, second = (check(write(tmp_path, {} if again else files), ".", "--timeout=2")[0] for again in (0, 1))

    assert first == {"slow.py": "skipped", "dies.py": "skipped", "edited.py": "proved"}
    assert second == {"slow.py": "proved", "dies.py": "proved", "offline.py": "proved", "edited.py": "refuted"}


def test_what_a_program_said_is_not_kept(tmp_path):
    write(tmp_path, {"m.py": choosing("os.system('test -f flag') == 0")})

    assert [check(write(tmp_path, files))[0]["m.py"] for files in ({}, {"flag": ""})] == ["proved", "refuted"]


def test_one_function_from_the_cache_does_not_stand_for_its_file(tmp_path):
    write(tmp_path, {"m.py": GOOD + function("bad", "return x")})

    assert [dsl(tmp_path, "check", target).status for target in ("m.py:good", "m.py", "m.py:good")] == [0, 1, 0]
