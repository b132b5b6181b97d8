"""Finding sizes that satisfy conditions, or showing that none do."""

import functools
import itertools
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from dsl._sizes.expressions import SIZES, Algebra, Expr, evaluate, holds, names_in

_GUESSES = 60
_LARGE = 2**16
# In the solver's own steps, not in seconds, so that a verdict does not depend on the machine's load.
_EFFORT = 2_000_000
_BACKSTOP_MS = 60_000
"""For the few loops of z3 that count no steps."""
_z3_lock = threading.Lock()


class Undecided(Exception):
    """The solver ran out of effort."""


def solve(facts: tuple[Expr, ...], minimums: Mapping[str, int], wished: Mapping[str, int]) -> dict[str, int] | None:
    """Sizes that satisfy every fact and stay near those wished for, or None if there are none."""
    sizes = dict(wished)
    broken = [fact for fact in facts if not holds(fact, sizes)]
    if not broken:
        return sizes
    # Only the facts tied to a broken one by some name matter, so the cost does not grow with the model.
    names = dict.fromkeys(name for fact in broken for name in names_in(fact))
    tied = dict.fromkeys(broken)
    while more := [fact for fact in facts if fact not in tied and not names.keys().isdisjoint(names_in(fact))]:
        tied.update(dict.fromkeys(more))
        names.update(dict.fromkeys(name for fact in more for name in names_in(fact)))
    found = _solve(tuple(tied), tuple((name, minimums[name], sizes[name]) for name in names))
    if isinstance(found, Undecided):
        raise Undecided
    return None if found is None else sizes | found


@functools.lru_cache(maxsize=4096)
def _solve(facts: tuple[Expr, ...], names: tuple[tuple[str, int, int], ...]) -> dict[str, int] | Undecided | None:
    if not names:
        return None
    for guess in _guesses(facts, {name: wished for name, _, wished in names}):
        if all(guess[name] >= minimum for name, minimum, _ in names) and all(holds(fact, guess) for fact in facts):
            return guess
    with _z3_lock:
        return _ask_z3(facts, names)


def _guesses(facts: tuple[Expr, ...], wished: dict[str, int]) -> Iterator[dict[str, int]]:
    """Likely solutions, those that keep the sizes distinct first. Most questions never need the solver."""
    yield _made_divisible(facts, wished)
    for a, b in itertools.islice(itertools.combinations(wished, 2), _GUESSES):
        yield wished | {a: wished[b], b: wished[a]}
    near = [abs(constant) + step for fact in facts for constant in constants_in(fact) for step in (0, 1, -1)]
    values = list(dict.fromkeys([2 * max(wished.values()), *near, *wished.values(), 3, 2, 1, 0]))
    for value, name in itertools.islice(itertools.product(values, wished), 3 * _GUESSES):
        yield wished | {name: value}
    rng = random.Random(0)
    for _ in range(_GUESSES):
        yield {name: rng.choice(values) for name in wished}


def _made_divisible(facts: tuple[Expr, ...], wished: dict[str, int]) -> dict[str, int]:
    """Enlarge a factor of each size that must be a multiple. Once it is large, take that divisor from it."""
    sizes = dict(wished)
    for fact in facts:
        match fact:
            case ("==", ("%", dividend, divisor), 0) if names_in(dividend) and not holds(fact, sizes):
                if isinstance(divisor, str) and evaluate(dividend, sizes) > _LARGE:
                    sizes[divisor] = min(sizes[name] for name in names_in(dividend))
                elif isinstance(divisor, str | int):
                    sizes[names_in(dividend)[-1]] *= evaluate(divisor, sizes)
    return sizes


def constants_in(expr: Expr) -> Iterator[int]:
    if isinstance(expr, tuple):
        for operand in expr[1:]:
            yield from constants_in(operand)
    elif isinstance(expr, int):
        yield expr


def _ask_z3(facts: tuple[Expr, ...], names: tuple[tuple[str, int, int], ...]) -> dict[str, int] | Undecided | None:
    import z3  # slow to import, and many proofs do without it

    def floor_divide(a: Any, b: Any) -> Any:
        # z3 rounds down only for a positive divisor.
        if isinstance(b, int) and b > 0:
            return a // b if isinstance(a, int) else a / b
        a, b = (z3.IntVal(term, context) if isinstance(term, int) else term for term in (a, b))
        nonzero.append(b != 0)
        return z3.If(b > 0, a / b, -a / -b)

    def power(base: Any, exponent: Any) -> Any:
        if not isinstance(exponent, int) or not 0 <= exponent <= 8:
            raise Undecided
        return z3.Product([base] * exponent) if exponent else 1

    nonzero: list[Any] = []
    context = z3.Context()  # in a shared one, earlier questions would change the steps that this one takes
    algebra: Algebra = {
        **SIZES,
        "//": floor_divide,
        "%": lambda a, b: a - b * floor_divide(a, b),
        "/": lambda a, b: z3.If(b * floor_divide(a, b) == a, floor_divide(a, b), -1, context),
        "**": power,
        "max": lambda a, b: z3.If(a >= b, a, b, context),
        "min": lambda a, b: z3.If(a <= b, a, b, context),
        "and": lambda a, b: z3.And(a, b, context),
        "or": lambda a, b: z3.Or(a, b, context),
        "not": lambda a: z3.Not(a, context),
    }
    variables = {name: z3.Int(f"v{index}", context) for index, (name, _, _) in enumerate(names)}
    solver = z3.Solver(ctx=context)
    solver.set(rlimit=_EFFORT, timeout=_BACKSTOP_MS, ctrl_c=False)  # z3 would swallow the interrupt
    solver.add(*(variables[name] >= minimum for name, minimum, _ in names))
    try:
        for fact in facts:
            solver.add(evaluate(fact, variables, algebra))
            # Behind an `or`, a division by zero may never be reached.
            if not (isinstance(fact, tuple) and fact[0] in ("or", "not")):
                solver.add(*nonzero)
            nonzero.clear()
    except Undecided as undecided:
        return undecided
    verdict = solver.check()
    if verdict != z3.sat:
        return None if verdict == z3.unsat else Undecided()
    model = solver.model()
    for wish in (*(variables[name] == wished for name, _, wished in names), *(v <= 64 for v in variables.values())):
        solver.push()
        solver.add(wish)
        if solver.check() == z3.sat:
            model = solver.model()
        else:
            solver.pop()
    found = {name: model.eval(variable, model_completion=True).as_long() for name, variable in variables.items()}
    return found if all(holds(fact, found) for fact in facts) else Undecided()
