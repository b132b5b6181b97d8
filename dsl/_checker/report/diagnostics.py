"""What the checker says of a function."""

import dataclasses
from typing import Any, Literal, TypeAlias

from dsl._checker.report.notebook import as_html
from dsl._checker.report.render import render_report

Verdict: TypeAlias = Literal["proved", "tested", "refuted", "skipped"]
Indices: TypeAlias = Literal["in-range", "out-of-range", "unknown"]

IS_TRUSTED = "it is trusted, so only its calls are checked"
IS_OPTED_OUT = "it is marked `no_type_check`"
IS_NESTED = "it runs only in the check of the function around it, whose variables it uses; move it out, and pass them"
NO_FAULT_OF_ITS_OWN = (IS_TRUSTED, IS_OPTED_OUT, IS_NESTED)
"""The reasons for `skipped` that `--strict` lets pass."""


@dataclasses.dataclass(frozen=True)
class Diagnostic:
    """An error or a warning at one place in the user's code."""

    severity: Literal["error", "warning"]
    code: str
    file: str
    line: int
    message: str
    counterexample: dict[str, int] | Any = None
    """A size for every dimension, at which the fault was seen, or None. `Any` spares readers a test for None."""
    notes: tuple[str, ...] = ()
    """The types involved, the sizes that matter and the repair."""
    span: tuple[int, int, int] | None = None
    """The first column, the last line, and the column past the end. Columns count characters from 0."""


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The verdict on one function. Its attributes are the fields of `dsl check --format json`."""

    name: str
    file: str
    line: int
    verdict: Verdict
    reason: str | None = None
    """Why the verdict is `tested` or `skipped`."""
    diagnostics: list[Diagnostic] = dataclasses.field(default_factory=list)
    covers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The dtypes, variadic ranks, list lengths and options that were checked."""
    indices: Indices | None = None
    """Whether every computed index is proved to be in range, or one was seen out of range. None if there is none."""

    def __repr__(self) -> str:
        return render_report(self)

    def _repr_html_(self) -> str:
        return as_html(render_report(self, colour=True))
