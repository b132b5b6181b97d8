"""What a rule is: a check that looks at one node, and says what is wrong there if anything is."""

from collections.abc import Callable
from typing import NamedTuple

from dsl._checker.ir.graph import Node
from dsl._checker.ir.primitives import named


class Fault:
    def __init__(self, message: str, *notes: str, sizes: dict[str, int] | None = None) -> None:
        """The notes give the effect and the repair. `sizes` show the fault, if not all sizes do."""
        self.message, self.notes, self.sizes = message, notes, sizes
        self.dimensions: frozenset[str] | None = None
        """Those whose sizes the fault rests on, if it rests on any."""
        self.is_foreseen = False
        """Whether the program itself shows that its plain ints may have values that lead to the fault."""


class Rule(NamedTuple):
    code: str
    primitives: frozenset[str]
    check: Callable[[Node], Fault | None]
    at_any_sizes: bool = False  # and not only where equal sizes are one dimension
    in_libraries: bool = True  # and not only in the user's own code
    spreads: bool = False  # to what depends on the node, where the fault is not reported again


RULES: list[Rule] = []


def rule(code: str, on: str | frozenset[str], **options: bool) -> Callable[[Callable[[Node], Fault | None]], None]:
    """Run a check on each node of these primitives."""
    return lambda check: RULES.append(Rule(code, named(on), check, **options))
