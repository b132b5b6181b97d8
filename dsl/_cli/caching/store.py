"""The cache's folder. A file that cannot be read or written is a miss, and never an error."""

import contextlib
import dataclasses
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.inferred import Inferred
from dsl._cli.caching.inputs import Inputs, digest, names_in
from dsl._cli.errors import ImportFailed
from dsl._cli.targets import Function

_SECONDS_KEPT = 30 * 86_400
_MARKERS = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}
"""They keep the folder out of git and of backups."""


@dataclasses.dataclass
class Entry:
    """What is known of one file. Reports and types are by the function's position."""

    root: str
    """The folder that the file is imported from."""
    inputs: Inputs = dataclasses.field(default_factory=dict)
    functions: list[Function] | None = None
    failure: ImportFailed | None = None
    reports: dict[int, Report] = dataclasses.field(default_factory=dict)
    inferred: dict[int, list[Inferred]] = dataclasses.field(default_factory=dict)


class Store:
    def __init__(self, root: Path) -> None:
        self._folder = root / ".dsl_cache"
        self._is_prepared = False

    def read(self, key: str) -> Entry | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(self._file(key).read_bytes())
            if stored["checksum"] == _checksum(key, stored["entry"]):
                return _decode(stored["entry"])
        return None

    def write(self, key: str, entry: Entry) -> None:
        """Whole or not at all, so that runs may share the folder."""
        fields, scratch = _encode(entry), self._folder / f"{uuid.uuid4().hex}.entry.part"
        with contextlib.suppress(OSError):
            try:
                self._prepare()
                scratch.write_text(json.dumps({"checksum": _checksum(key, fields), "entry": fields}))
                os.replace(scratch, self._file(key))
            finally:
                scratch.unlink(missing_ok=True)

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.entry.json"

    def _prepare(self) -> None:
        self._folder.mkdir(exist_ok=True)
        for name, text in _MARKERS.items():
            if not (self._folder / name).exists():
                (self._folder / name).write_text(text)
        if not self._is_prepared:
            self._is_prepared = True
            for file in (self._folder / n for n in names_in(str(self._folder)) if ".entry." in n):
                with contextlib.suppress(OSError):  # another run came first
                    if file.stat().st_mtime < time.time() - _SECONDS_KEPT:
                        file.unlink()


def _checksum(key: str, fields: Any) -> str:
    return digest(key + json.dumps(fields))


def _encode(entry: Entry) -> dict[str, Any]:
    return {
        "root": entry.root,
        "inputs": entry.inputs,
        "functions": entry.functions,
        "failure": entry.failure and dataclasses.asdict(entry.failure) | {"file": str(entry.failure.file)},
        "reports": [(position, dataclasses.asdict(report)) for position, report in entry.reports.items()],
        "inferred": list(entry.inferred.items()),
    }


def _decode(fields: dict[str, Any]) -> Entry:
    functions, failure = fields["functions"], fields["failure"]
    return Entry(
        fields["root"],
        fields["inputs"],
        functions and [Function(*function) for function in functions],
        failure and ImportFailed(**failure | {"file": Path(failure["file"])}),
        {position: _report(report) for position, report in fields["reports"]},
        {position: [Inferred(*item) for item in items] for position, items in fields["inferred"]},
    )


def _report(fields: dict[str, Any]) -> Report:
    fields["diagnostics"] = [
        Diagnostic(**each | {"notes": tuple(each["notes"]), "span": each["span"] and tuple(each["span"])})
        for each in fields["diagnostics"]
    ]
    return Report(**fields)
