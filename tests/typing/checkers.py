"""Running mypy and pyright, and reading what they report."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.manual import ROOT


class Complaint(NamedTuple):
    place: str
    rule: str
    message: str


def mypy(files, *options):
    """The errors in these files. As for an installed package, those in what they import are not reported."""
    run = _run("mypy", "--config-file=", "--output=json", "--follow-imports=silent", *options, *files)
    found = (json.loads(line) for line in run.stdout.splitlines() if line)
    return [
        Complaint(f"{Path(each['file']).name}:{each['line']}", each["code"], each["message"])
        for each in found
        if each["severity"] == "error"
    ]


def pyright(files):
    """The errors in these files, at pyright's default settings."""
    run = _run("pyright", "--outputjson", "--pythonpath", sys.executable, *files)
    return [
        Complaint(f"{Path(each['file']).name}:{each['range']['start']['line'] + 1}", each.get("rule"), each["message"])
        for each in json.loads(run.stdout)["generalDiagnostics"]
        if each["severity"] == "error"
    ]


def ignored_lines(file):
    """The places of a file's `# type: ignore` comments, and its text without them."""
    text, comment = file.read_text(encoding="utf-8"), re.compile(r"  # type: ignore\[.*")
    places = {f"{file.name}:{number}" for number, line in enumerate(text.splitlines(), 1) if comment.search(line)}
    return places, comment.sub("", text)


def _run(checker, *arguments):
    # Without the second variable, pyright's launcher asks the network for its latest version.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", checker, *map(str, arguments)]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stdout + run.stderr
    assert run.returncode == 0 or run.stdout, run.stderr
    return run
