"""Reading the manual's pages, and running their code."""

import doctest
import linecache
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)


def run_page(page):
    """Run a page's blocks in the working folder, and return the names that they define."""
    text = page.read_text(encoding="utf-8")
    module = sys.modules[f"manual_{page.stem}"] = types.ModuleType(f"manual_{page.stem}")
    linecache.cache[str(page)] = (len(text), None, text.splitlines(keepends=True), str(page))
    for block in _BLOCK.finditer(text):
        language, title, code = block.groups()
        line = text.count("\n", 0, block.start(3))
        if language == "python" and re.search(r"(?m)^(from|import) flax\b", code):
            pytest.importorskip("flax.nnx", exc_type=ImportError)  # it may lag behind the newest JAX
        if title:
            Path(title).write_text(code, encoding="utf-8")
        if language == "python":
            exec(compile("\n" * line + code, str(page), "exec"), vars(module))
        elif language == "pycon":
            _run_doctest(code, vars(module), page, line)
        elif language == "console":
            _run_commands(code)
    return vars(module)


def source_of(page):
    """A page's code as one module with the page's line numbers, without the doctests that raise."""
    text = page.read_text(encoding="utf-8")
    lines = [""] * len(text.splitlines())
    for block in _BLOCK.finditer(text):
        language, _, code = block.groups()
        parts = [(0, code)] if language == "python" else []
        if language == "pycon":
            parts = [
                (each.lineno, each.source) for each in doctest.DocTestParser().get_examples(code) if not each.exc_msg
            ]
        for offset, source in parts:
            start = text.count("\n", 0, block.start(3)) + offset
            lines[start : start + source.count("\n")] = source.splitlines()
    return "\n".join(lines)


def rows(page):
    """The cells of each table row that starts with code, without their backticks."""
    lines = (line for line in page.read_text(encoding="utf-8").splitlines() if line.startswith("| `"))
    return [[cell.strip().removeprefix("`").removesuffix("`") for cell in line.split("|")[1:-1]] for line in lines]


def _run_doctest(code, names, page, line):
    test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
    test.globs, output = names, []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=output.append, clear_globs=False).failed, "".join(output)


def _run_commands(code):
    for command, expected in re.findall(r"^\$ dsl (.*)\n((?:[^$].*\n|\n)*)", code, re.M):
        arguments = shlex.split(command)
        if any(Path(argument.partition(":")[0]).is_file() for argument in arguments):
            done = subprocess.run([sys.executable, "-m", "dsl", *arguments], capture_output=True, text=True)
            is_same = doctest.OutputChecker().check_output(expected.strip(), done.stdout.strip(), doctest.ELLIPSIS)
            assert is_same, f"dsl {command} printed:\n{done.stdout}{done.stderr}"
