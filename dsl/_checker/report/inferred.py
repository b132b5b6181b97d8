"""The type that something in a function's source was found to have."""

from typing import NamedTuple


class Inferred(NamedTuple):
    line: int
    start: int
    end: int
    """The columns of the name, of `return` or of what is called, in characters."""
    name: str
    type: str
    is_expression: bool = False
    """Whether it is a parameter, a value that is read or a call, as against what a statement assigns or returns."""
