"""Sizes in normal form: sums of products, whose factors are names or what does not multiply out."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from dsl._sizes.expressions import Expr, evaluate, names_in

Product: TypeAlias = tuple[Expr, ...]
Polynomial: TypeAlias = dict[Product, int]


def expand(expr: Expr) -> Polynomial:
    match expr:
        case int():
            return {(): expr} if expr else {}
        case ("+" | "-" as symbol, a, b):
            total = Counter(expand(a))
            (total.update if symbol == "+" else total.subtract)(expand(b))
            return {product: count for product, count in total.items() if count}
        case ("*", a, b):
            total = Counter()
            for left, m in expand(a).items():
                for right, n in expand(b).items():
                    total[tuple(sorted(left + right, key=str))] += m * n
            return {product: count for product, count in total.items() if count}
        case ("**", base, int(exponent)) if 0 <= exponent <= 8:
            return expand(("*", base, ("**", base, exponent - 1)) if exponent else 1)
        case (str(symbol), a, b):
            a, b = simplify(a), simplify(b)
            if isinstance(a, int) and isinstance(b, int) and b > 0:
                return expand(evaluate((symbol, a, b), {}))
            if symbol in ("//", "%") and len(expand(b)) == 1 and min(expand(b).values()) > 0:
                return _divide(symbol, a, b)
            return {((symbol, a, b),): 1}
    return {(expr,): 1}


def _divide(symbol: str, dividend: Expr, divisor: Expr) -> Polynomial:
    """Take whole multiples out, so that `(n-2)//2+1` and `n//2` get the same form, as do `n//2//2` and `n//4`."""
    ((factors, scale),) = expand(divisor).items()
    quotients = ((without(product, factors), count) for product, count in expand(dividend).items())
    whole = collapse({q: n // scale for q, n in quotients if q is not None and (n % scale == 0 or not q + factors)})
    rest = simplify(("-", dividend, ("*", divisor, whole)))
    if rest == 0 or (isinstance(rest, int) and not factors):
        return expand(whole if symbol == "//" else rest)
    if symbol == "%":
        return {(("%", rest, divisor),): 1}
    quotient: Polynomial = {(("//", rest, divisor),): 1}
    match [(product, count) for product, count in expand(rest).items() if product]:
        case [((("//", inner, int(earlier)),), 1)] if earlier > 0 and not factors:
            quotient = expand(("//", ("+", inner, earlier * expand(rest).get((), 0)), earlier * scale))
    total = Counter(quotient)
    total.update(expand(whole))
    return {product: count for product, count in total.items() if count}


def without(product: Product, factors: Product) -> Product | None:
    """A product with some factors taken out, or None if it lacks one."""
    rest = list(product)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def collapse(polynomial: Polynomial, order: Sequence[str] = ()) -> Expr:
    """An expression for a polynomial, with names in the given order and subtractions last."""

    def rank(factor: Expr) -> int:
        return min((order.index(name) for name in names_in(factor) if name in order), default=len(order))

    result: Expr = 0
    for product, count in sorted(polynomial.items(), key=lambda t: (t[1] < 0, not t[0], sorted(map(rank, t[0])))):
        factors = ([abs(count)] if abs(count) != 1 or not product else []) + sorted(product, key=rank)
        term = functools.reduce(lambda a, b: ("*", a, b), factors)
        result = term if result == 0 and count > 0 else ("+" if count > 0 else "-", result, term)
    return result


@functools.lru_cache(maxsize=8192)
def simplify(expr: Expr) -> Expr:
    polynomial = expand(expr)
    return polynomial.get((), 0) if set(polynomial) <= {()} else collapse(polynomial)
