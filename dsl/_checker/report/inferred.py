"""The type that something in a function's source was found to have."""

from typing import Literal, NamedTuple


class Inferred(NamedTuple):
    line: int
    start: int
    end: int
    """The columns of the name, of `return` or of what is called, in characters."""
    name: str
    type: str
    kind: Literal["statement", "parameter", "call"] = "statement"
