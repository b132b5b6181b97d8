"""What a rule reports."""

from typing import NamedTuple

from dsl._checker.ir.program import Step
from dsl._compat.frames import Site


class Finding(NamedTuple):
    """Code that runs but is very likely wrong."""

    code: str
    message: str
    notes: tuple[str, ...]
    site: Site
    sizes: dict[str, int]


class Fault(NamedTuple):
    """A finding before it is placed in the user's code."""

    step: Step
    code: str
    message: str
    notes: tuple[str, ...]
