"""A file's verdicts are those that it gets alone."""

import os
import types
from pathlib import Path

import pytest

from dsl._cli.session import Session
from dsl._cli.settings import Settings
from dsl._cli.targets import Place, Target
from dsl._cli.workers.marks import held_by
from dsl._cli.workers.steps import Steps
from tests.cli.support import GOOD, HEADER, dsl, function, write

X64 = "jax.config.update('jax_enable_x64', True)"
SLOW = "import time\nstart = time.process_time()\nwhile time.process_time() < start + 0.3: pass\n"
COUNTED = "open(__file__ + '.log', 'a').write('.')\n"


def sound_if(condition, top="", name="f"):
    return f"{HEADER}import jax, os, sys\n{top}\n{function(name, f'return x.T if {condition} else x')}"


def meddles(statement, top=""):
    return f"{HEADER}import jax, os\n{top}\n{function('f', statement + chr(10) + 'return x.T')}"


NARROW = "not jax.config.jax_enable_x64"
FILES = {
    "a_sets.py": sound_if("jax.config.jax_enable_x64", f"{X64}\nimport base\nclass Sub(base.Base): ..."),
    "b_options.py": sound_if(NARROW),
    "b_subclasses.py": sound_if("not base.Base.__subclasses__()", "import base"),
    "base.py": "class Base: ...\n",
    "c_body.py": meddles(X64) + function("g", f"return x.T if {NARROW} else x"),
    # A package that imports its files, and starts JAX's threads so that it cannot be forked.
    "whole/__init__.py": COUNTED + "import jax\njax.numpy.ones(2)\nfrom . import a, b, c, d\n",
    "whole/a.py": sound_if("True"),
    "whole/b.py": meddles("SEEN['b'] = 1", "SEEN = {'b': 0}"),
    "whole/c.py": sound_if("not b.SEEN['b']", "from . import b"),
    "whole/d.py": sound_if("'whole.e' not in sys.modules"),
    "whole/e.py": sound_if("True"),
    "library/a.py": sound_if("True", "import costly"),
    "library/b.py": sound_if("True", "from costly import time"),
    "library/c.py": sound_if("'costly' not in sys.modules"),
    "library/d.py": sound_if("costly.MODE == 'own'", "os.environ['MODE'] = 'own'\nimport costly"),
    "library/e.py": sound_if("not WAS_WIDE", "WAS_WIDE = jax.config.jax_enable_x64\nimport widening"),
    "library/shadow/m.py": sound_if("costly.needed.IS_OWN", "import costly"),
    "library/shadow/needed.py": "IS_OWN = True\n",
    "site-packages/costly.py": COUNTED + SLOW + "import needed, os\nMODE = os.environ.get('MODE')\n",
    "site-packages/needed.py": "IS_OWN = False\n",
    "site-packages/widening.py": f"import jax\n{X64}\n",
}
CHECKED = [name for name, source in FILES.items() if "def f" in source]


@pytest.mark.parametrize("jobs", [1, 2])
def test_no_file_bears_on_another_though_imports_are_shared(tmp_path, monkeypatch, jobs):
    monkeypatch.syspath_prepend(write(tmp_path, FILES) / "site-packages")

    result = dsl(tmp_path, "check", ".", "--jobs", jobs, "--format=json")

    assert result.err == ""
    assert result.verdicts == {f"{name}:f": "proved" for name in CHECKED} | {"c_body.py:g": "proved"}
    if jobs == 1:
        assert (tmp_path / "whole/__init__.py.log").read_text() == "." * 3  # for a and b, for c and d, and for e
        assert (tmp_path / "site-packages/costly.py.log").read_text() == "." * 3  # for a and b, for d, and for m


STATE = """
import types
class Config: ...
TABLE, OPTIONS, CONFIG = {"a": [0]}, types.SimpleNamespace(a=0), Config()
def log(entries=[]):
    return entries
"""


@pytest.mark.parametrize(
    "change", ["TABLE['a'][0] = 1", "OPTIONS.a = 1", "CONFIG.a = 1", "Config.a = 1", "log().append(1)"]
)
def test_a_change_deep_in_a_global_leaves_a_mark(change):
    exec(STATE, vars(module := types.ModuleType("state")))
    before, again = held_by([module]), held_by([module])

    exec(change, vars(module))

    assert [*map(id, before)] == [*map(id, again)] != [*map(id, held_by([module]))]


def test_a_system_that_cannot_fork_starts_a_process_ahead_of_time(tmp_path):
    write(tmp_path, {"m.py": sound_if(f"os.getppid() == {os.getpid()}", "import opt_einsum")})
    with Session(Settings(tmp_path), tmp_path) as session:
        session.pool._can_fork = False
        with session.open(Target(tmp_path / "m.py")) as file:
            file.keep_spare()
            (spare,) = session.pool._running

            assert [file.check(each).verdict for each in file.functions()] == ["proved"]
            assert session.pool._running == [spare]


@pytest.mark.parametrize(
    ("source", "libraries"),
    [
        ("import os, numpy.linalg\nfrom . import other", ["numpy", "numpy.linalg", "scipy", "scipy.fft"]),
        ("if False:\n    import numpy\ndef f():\n    import scipy", []),
        ("import numpy, absent, scipy", ["numpy"]),
        ("import os\ndef set_up():\n    os.environ['A'] = ''\nimport numpy\nset_up()\nimport scipy", ["numpy"]),
    ],
)
def test_only_what_is_sure_to_be_imported_is_imported_early(tmp_path, source, libraries):
    write(tmp_path, {"p/__init__.py": "import tqdm", "p/m.py": source, "p/other.py": "from scipy import fft"})

    steps = Steps().of(tmp_path / "p/m.py", Place.of(tmp_path, tmp_path, [str(Path(pytest.__file__).parents[1])]))

    assert steps == ["tqdm", tmp_path / "p/__init__.py", *libraries]


def test_jobs_must_be_a_count(tmp_path):
    result = dsl(write(tmp_path, {"m.py": GOOD}), "check", "m.py", "--jobs=0")

    assert (result.status, "whole number, 1 or more" in result.err) == (2, True)
