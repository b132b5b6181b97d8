"""The least and the greatest value that a size can take, from the least size of each name."""

import itertools
import math
from collections.abc import Mapping

from dsl._sizes.expressions import Expr
from dsl._sizes.polynomials import simplify

_ANY = (-math.inf, math.inf)


def bounds(expr: Expr, minimums: Mapping[str, int]) -> tuple[float, float]:
    if not isinstance(expr, tuple):
        return (minimums[expr], math.inf) if isinstance(expr, str) else (expr, expr)
    (a_low, a_high), (b_low, b_high) = (bounds(operand, minimums) for operand in expr[1:])
    match expr[0]:
        case "+":
            return a_low + b_low, a_high + b_high
        case "-":
            return a_low - b_high, a_high - b_low
        case "*":
            products = [a * b if a and b else 0 for a, b in itertools.product((a_low, a_high), (b_low, b_high))]
            return min(products), max(products)
        case "//" if a_low >= 0 and b_low > 0:
            return a_low // b_high, a_high if math.isinf(a_high) else a_high // b_low
        case "%" if b_low > 0:
            return 0, b_high - 1
        case "max":
            return max(a_low, b_low), max(a_high, b_high)
        case "min":
            return min(a_low, b_low), min(a_high, b_high)
    return _ANY


def implies(fact: Expr, claim: Expr, minimums: Mapping[str, int]) -> bool:
    """Whether one inequality plainly follows from another, as `m - n + 1 > 0` does from `n <= m`."""
    spare, needed = _slack(fact), _slack(claim)
    return spare is not None and needed is not None and bounds(simplify(("-", needed, spare)), minimums)[0] >= 0


def _slack(condition: Expr) -> Expr | None:
    """A size that is at least 0 just when an inequality holds."""
    match condition:
        case (">=", more, less) | ("<=", less, more):
            return "-", more, less
        case (">", more, less) | ("<", less, more):
            return "-", more, ("+", less, 1)
    return None
