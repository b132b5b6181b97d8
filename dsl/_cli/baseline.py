"""A file of the faults that a project has accepted for now, so that only new ones fail the check."""

import collections
import dataclasses
import json
import os
import re
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from dsl._checker.report.diagnostics import NO_FAULT_OF_ITS_OWN, Diagnostic, Report
from dsl._checker.report.places import Place
from dsl._checker.report.render import short_path
from dsl._cli.errors import UsageError

_NOT_PROVED = "not-proved"
"""In place of a diagnostic's code, for a verdict that only `--strict` fails."""
_COMMENT = re.compile(r"(^|\s)#.*")
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})", re.MULTILINE)
_LAYOUT = re.compile(r"[\s,'\"]")
"""What a formatter may change."""


@dataclasses.dataclass(frozen=True, order=True)
class Fault:
    """It has no line number, so it is the same after the code has moved."""

    file: str
    """That of the function, from the baseline's folder."""
    function: str
    code: str
    source: str = dataclasses.field(compare=False)
    """The expression at fault."""
    _essence: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_essence", _LAYOUT.sub("", self.source))

    def __str__(self) -> str:
        return f"{self.code} in {self.file}:{self.function}"


class Judged(NamedTuple):
    report: Report
    known: list[Diagnostic]
    """Those of its diagnostics that the baseline has."""
    fails: bool
    is_accepted: bool
    """Whether it would fail but for the baseline."""

    @property
    def news(self) -> Report:
        return dataclasses.replace(self.report, diagnostics=[d for d in self.report.diagnostics if d not in self.known])


class Baseline:
    def __init__(self, file: Path, faults: Iterable[Fault] = ()) -> None:
        self.file, self._faults = file, collections.Counter(faults)
        self._unmet = self._faults.copy()
        self._checked: set[tuple[str, str]] = set()
        self._skipped: set[tuple[str, str]] = set()
        self.count = 0
        """Of the faults that have been met."""

    @staticmethod
    def read(file: Path, must_exist: bool) -> "Baseline":
        try:
            entries = json.loads(file.read_bytes())["faults"]  # in any of Unicode's encodings, with or without a BOM
            return Baseline(file, [Fault(**{name: str(value) for name, value in each.items()}) for each in entries])
        except FileNotFoundError:
            if must_exist:
                raise UsageError(f"there is no baseline {short_path(str(file))}; `--write-baseline` makes it") from None
            return Baseline(file)
        except OSError as error:
            raise UsageError(f"cannot read the baseline {short_path(str(file))}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{short_path(str(file))} {_defect(error)}") from None

    def afresh(self) -> "Baseline":
        """With nothing judged yet."""
        return Baseline(self.file, self._faults)

    def judge(self, report: Report, strict: bool) -> Judged:
        """Each entry accepts one fault, so a function is judged once."""
        self._checked.add((self._name_of(report.file), report.name))
        is_silenced = report.reason in NO_FAULT_OF_ITS_OWN or str(report.reason).startswith("error[")
        if report.verdict == "skipped" and not is_silenced:
            self._skipped.add((self._name_of(report.file), report.name))
        known, failing = [], []
        for diagnostic, fault in self._faults_of(report):
            if is_known := self._unmet[fault] > 0:
                self._unmet[fault] -= 1
                self.count += 1
                known += [diagnostic] if diagnostic else []
            if strict or (diagnostic is not None and diagnostic.severity == "error"):
                failing.append(not is_known)
        return Judged(report, known, any(failing), bool(failing) and not any(failing))

    def stale(self, whole_files: Collection[Path] = ()) -> list[Fault]:
        """The entries that were not met, though their function was checked or is gone."""
        whole = {self._name_of(str(file)) for file in whole_files}
        return [
            fault
            for fault in sorted(self._unmet.elements())
            if (fault.file, fault.function) not in self._skipped  # it may be there still
            if (fault.file, fault.function) in self._checked
            or fault.file in whole
            or not os.path.exists(self.file.parent / fault.file)
        ]

    def stale_of(self, report: Report) -> list[Fault]:
        function = self._name_of(report.file), report.name
        unmet = () if function in self._skipped else self._unmet.elements()
        return [fault for fault in unmet if (fault.file, fault.function) == function]

    def write(self, reports: Iterable[Report], strict: bool, whole_files: Collection[Path]) -> int:
        """Accept all that these judged reports have, and keep the entries of what was not checked."""
        kept = self._unmet - collections.Counter(self.stale(whole_files))
        found = (pair for report in reports for pair in self._faults_of(report))
        faults = [*kept.elements(), *(f for diagnostic, f in found if diagnostic or strict or f in self._faults)]
        fields = ({"file": f.file, "function": f.function, "code": f.code, "source": f.source} for f in sorted(faults))
        lines = ",".join(f"\n {json.dumps(each)}" for each in fields)  # one a line, for the sake of merges
        file = self.file.resolve()
        scratch = file.with_name(f".{uuid.uuid4().hex}.part")
        try:
            scratch.write_text(f'{{"faults": [{lines}\n]}}\n', encoding="utf-8")
            os.replace(scratch, file)
        except OSError as error:
            raise UsageError(f"cannot write the baseline {short_path(str(self.file))}: {error.strerror}") from None
        finally:
            if os.path.exists(scratch):
                scratch.unlink()
        return len(faults)

    def _faults_of(self, report: Report) -> list[tuple[Diagnostic | None, Fault]]:
        file = self._name_of(report.file)
        found: list[tuple[Diagnostic | None, Fault]] = [
            (diagnostic, Fault(file, report.name, diagnostic.code, _source_of(diagnostic)))
            for diagnostic in report.diagnostics
        ]
        if report.verdict in ("tested", "skipped") and report.reason not in NO_FAULT_OF_ITS_OWN:
            found.append((None, Fault(file, report.name, _NOT_PROVED, "")))
        return found

    def _name_of(self, file: str) -> str:
        try:
            return Path(os.path.relpath(os.path.realpath(file), os.path.realpath(self.file.parent))).as_posix()
        except ValueError:  # it is on another drive
            return Path(file).as_posix()


def _defect(error: Exception) -> str:
    place = ""
    if isinstance(error, json.JSONDecodeError):
        if marker := _CONFLICT.search(error.doc):
            line = error.doc.count("\n", 0, marker.start()) + 1
            return f"has a merge conflict at line {line}; take either side, and run `dsl check --write-baseline`"
        place = f" (its JSON breaks at line {error.lineno})"
    return f"is not a baseline{place}; mend it, or remove it and run `dsl check --write-baseline`"


def _source_of(diagnostic: Diagnostic) -> str:
    return " ".join(_COMMENT.sub("", Place(diagnostic.file, diagnostic.line, diagnostic.span).text).split())
