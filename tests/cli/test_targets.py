import pytest

from tests.cli.support import BAD, GOOD, HEADER, dsl, function, write

FLIP = "def move(x):\n    return x.T\n"
KEEP = "def move(x):\n    return x\n"
MUST_NOT_RUN = "raise RuntimeError('this file was imported')\n"


def uses(imports, name="f"):
    return f"{HEADER}{imports}\n{function(name, 'return move(x)')}"


LATE = HEADER + function("f", "from late_helper import move\nreturn move(x)")
CLASSES = f"""{HEADER}
import abc, dataclasses, jax
from typing import NamedTuple
from elsewhere import good

@dataclasses.dataclass
class Layer:
    w: Float[Array, "a b"]

    def __call__(self, x: Float[Array, "a"]) -> Float[Array, "b"]:
        return x @ self.w

    @property
    def flipped(self) -> Float[Array, "b a"]:
        return self.w.T

    @staticmethod
    def same(x: Float[Array, "n"]) -> Float[Array, "n"]:
        return x

    def name(self) -> str:
        return "layer"

    @abc.abstractmethod
    def later(self, x: Float[Array, "a"]) -> Float[Array, "b"]: ...

@jax.jit
{function("compiled")}
alias = compiled

def plain(n: int) -> int:
    return n
"""

# For each file, the verdict on its function `f`, or None where it must not be checked.
LAYOUT = {
    "same/a/model.py": (uses("from helper import move"), "proved"),
    "same/a/helper.py": (FLIP, None),
    "same/b/model.py": (uses("from helper import move"), "refuted"),
    "same/b/helper.py": (KEEP, None),
    "same/c/model.py": (uses("from helper.inner import move"), "proved"),
    "same/c/helper/inner.py": (FLIP, None),
    "same/d/model.py": (uses("from helper.inner import move"), "refuted"),
    "same/d/helper/inner.py": (KEEP, None),
    "late/a/model.py": (LATE, "proved"),
    "late/a/late_helper.py": (FLIP, None),
    "late/b/model.py": (LATE, "refuted"),
    "late/b/late_helper.py": (KEEP, None),
    "shared.py": (FLIP, None),
    "shadow/a/model.py": (uses("from shared import move"), "proved"),
    "shadow/b/model.py": (uses("from shared import move"), "refuted"),
    "shadow/b/shared.py": (KEEP, None),
    "shadow/c/model.py": (uses("from shared import move"), "proved"),
    "one/package/__init__.py": (uses("from .ops import move"), "proved"),
    "one/package/ops.py": (FLIP, None),
    "one/package/sub/__init__.py": ("", None),
    "one/package/sub/model.py": (uses("from ..ops import move"), "proved"),
    "one/package/bare/model.py": (uses("from ..ops import move"), "proved"),
    "one/package/model.v2.py": (uses("from package.ops import move"), "proved"),
    "two/package/__init__.py": ("", None),
    "two/package/ops.py": (KEEP, None),
    "two/package/model.py": (uses("from .ops import move"), "refuted"),
    "no-init/model.py": (uses("from .ops import move"), "proved"),
    "no-init/ops.py": (FLIP, None),
    "standard/a/random.py": (HEADER + "import random\nrandom.seed(0)\n" + function(), "proved"),
    "standard/a/colorsys.py": (HEADER + function(), "proved"),
    "standard/b/model.py": (HEADER + "from colorsys import rgb_to_hsv\n" + function(), "proved"),
    "standard/c/types/__init__.py": ("", None),
    "standard/c/types/ops.py": (FLIP, None),
    "standard/c/types/model.py": (uses("from .ops import move"), "proved"),
    "odd names/01-intro é.py": (HEADER + function(), "proved"),
    "odd names/twin.py": (HEADER + function(), "proved"),
    "odd names/twin/__init__.py": (HEADER + function(body="return x"), "refuted"),
    "script/a.py": (HEADER + "import argparse, os\nargparse.ArgumentParser().parse_args()\nos.chdir('/')\n"
                    + function(), "proved"),
    "script/b.py": (HEADER + "open('shared.py').close()\n" + function(), "proved"),
    "unwanted/train.py": ("from pathlib import Path\ndef f(p: Path | None) -> list[int]: ...\n" + MUST_NOT_RUN, None),
    "unwanted/setup.py": (GOOD + MUST_NOT_RUN, None),
    "unwanted/.hidden/model.py": (GOOD + MUST_NOT_RUN, None),
    "unwanted/build/model.py": (GOOD + MUST_NOT_RUN, None),
    "unwanted/env/pyvenv.cfg": ("", None),
    "unwanted/env/model.py": (GOOD + MUST_NOT_RUN, None),
    "aliased/shapes.py": (HEADER + 'Matrix = Float[Array, "n m"]\n', None),
    "aliased/model.py": ("import shapes\ndef f(x: 'shapes.Matrix'):\n    return x @ x\n", "refuted"),
}  # fmt: skip


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write(tmp_path_factory.mktemp("project"), {name: source for name, (source, _) in LAYOUT.items()})


@pytest.fixture(scope="module")
def whole(project):
    return dsl(project, "check", ".", "--format", "json")


@pytest.mark.parametrize("folder", sorted({name.split("/")[0] for name in LAYOUT if "/" in name}))
def test_each_file_is_checked_with_its_own_imports(whole, folder):
    expected = {f"{name}:f": verdict for name, (_, verdict) in LAYOUT.items() if name.startswith(folder) and verdict}

    assert {name: verdict for name, verdict in whole.verdicts.items() if name.startswith(folder)} == expected


def test_a_folder_imports_nothing_that_it_should_not(whole):
    assert (whole.status, whole.err) == (1, "")


def test_a_file_does_not_see_the_folder_of_an_earlier_target(project, tmp_path):
    write(tmp_path, {"lonely.py": uses("from helper import move")})

    result = dsl(project, "check", "same/a/model.py", tmp_path / "lonely.py")

    assert "lonely.py:4: ModuleNotFoundError: No module named 'helper'" in result.err


def test_modules_and_packages_are_named_with_dots(project):
    result = dsl(project / "one", "check", "package.sub.model", "package.sub", "package.bare", "--format=json")

    assert [report["file"] for report in result.functions] == ["package/sub/model.py", "package/bare/model.py"]
    assert result.status == 0


def test_a_file_that_is_named_twice_or_through_a_link_is_reported_once(tmp_path):
    write(tmp_path, {"src/model.py": GOOD})
    (tmp_path / "link").symlink_to("src")
    (tmp_path / "src/dangling.py").symlink_to("nowhere.py")

    result = dsl(tmp_path, "check", "src", "./src/../src/model.py", "link", "src.model:good")

    assert (result.status, result.out.splitlines()[1:], result.err) == (0, ["1 proved"], "")


def test_linked_folders_are_followed_once_and_never_back_up(tmp_path):
    write(tmp_path, {"src/own/model.py": GOOD, "common/model.py": BAD, "outside.py": MUST_NOT_RUN + GOOD})
    links = {"src/a": "own", "src/common": "../common", "src/up": "..", "common/loop": ".", "common/back": "../src"}
    for link, target in (links | {"src/self": "self"}).items():
        (tmp_path / link).symlink_to(target)

    result = dsl(tmp_path, "check", "src", "--format=json")

    assert (result.err, list(result.verdicts)) == ("", ["src/own/model.py:good", "src/common/model.py:bad"])


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("model.py", ["Layer.__call__", "Layer.flipped", "Layer.same", "compiled"]),
        ("model.py:Layer", ["Layer.__call__", "Layer.flipped", "Layer.same"]),
        ("model.py::Layer.same", ["Layer.same"]),
        ("model:compiled", ["compiled"]),
    ],
)
def test_functions_and_methods_are_found_in_the_order_of_the_source(tmp_path, target, names):
    result = dsl(write(tmp_path, {"model.py": CLASSES, "elsewhere.py": GOOD}), "check", target, "--format=json")

    assert result.verdicts == {f"model.py:{name}": "proved" for name in names}
    assert [report["name"] for report in result.functions] == names


BROKEN = {
    "absent.py": (None, "there is no file, folder or module absent.py"),
    "no.such.module": (None, "there is no file, folder or module no.such.module"),
    "x" * 300: (None, "there is no file, folder or module xxx"),
    "": (None, "the target '' names no file"),
    "notes.ipynb": ("{}", "notes.ipynb is not a Python file"),
    "bad.py:nothing": (None, "bad.py:nothing is no function or class with a tensor annotation"),
    "syntax.py": ("x = 1\ndef f(:\n", "cannot import syntax.py:2: SyntaxError: invalid syntax"),
    "needs.py": ("\nimport absent\n", "cannot import needs.py:2: ModuleNotFoundError: No module named 'absent'"),
    "through.py": ("import syntax\n", "cannot import through.py:1: SyntaxError: invalid syntax (at syntax.py:2)"),
    "raises.py": ("raise ValueError('\\x1b[2J')\n", "cannot import raises.py:1: ValueError: \\x1b[2J"),
    "reads.py": ("input()\n", "cannot import reads.py:1: EOFError"),
    "exits.py": ("import sys\nsys.exit(0)\n", "cannot import exits.py:2: it exits with 0; put a script's work under"),
    "dies.py": ("import os\nos._exit(0)\n", "cannot import dies.py: it ended the process with status 0"),
    "wide.py": (GOOD.encode("utf-16"), "cannot import wide.py: Python cannot read a file with null bytes, such as one"),
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    files = {name: source for name, (source, _) in BROKEN.items() if source} | {"bad.py": BAD, "good.py": GOOD}
    return dsl(write(tmp_path_factory.mktemp("broken"), files), "check", "bad.py", *BROKEN, "good.py", "--format=json")


@pytest.mark.parametrize("target", BROKEN, ids=lambda target: target[:20])
def test_a_target_that_cannot_be_used_is_explained(broken, target):
    assert f"dsl: {BROKEN[target][1]}" in broken.err


def test_the_other_targets_are_still_reported_with_status_2(broken):
    assert (broken.status, broken.verdicts) == (2, {"bad.py:bad": "refuted", "good.py:good": "proved"})
    assert len(broken.err.splitlines()) == len(BROKEN)
