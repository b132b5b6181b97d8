"""Errors that end a command with status 2."""

import dataclasses
from pathlib import Path
from typing import Any

from dsl._checker.report.render import short_path


class UsageError(Exception):
    """A target, an option or a setting cannot be used. The text says why."""


@dataclasses.dataclass
class ImportFailed(UsageError):
    file: Path
    cause: str
    line: int | None = None
    """The line of the file at which importing it stopped."""
    is_repeatable: bool = False
    """Whether it follows from the code and the installed packages alone, as a missing module does."""
    is_skip: bool = False
    """Whether a test module asked to be skipped."""

    def __str__(self) -> str:
        return f"cannot import {short_path(str(self.file))}{f':{self.line}' if self.line else ''}: {self.cause}"

    def __reduce__(self) -> tuple[Any, ...]:
        return ImportFailed, dataclasses.astuple(self)
