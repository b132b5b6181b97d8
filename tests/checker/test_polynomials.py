import itertools
import random

import pytest

from dsl._sizes import solver
from dsl._sizes.bounds import bounds, implies
from dsl._sizes.expressions import evaluate, holds, parse, show
from dsl._sizes.polynomials import simplify
from dsl._sizes.space import Space

NAMES = ("a", "b", "c")


def expression(rng, depth):
    if depth == 0:
        return rng.choice([*NAMES, rng.randint(0, 5)])
    symbol = rng.choice(["+", "-", "*", "//", "//", "%", "max", "min"])
    right = rng.choice([rng.randint(1, 4), "c"]) if symbol in ("//", "%") else expression(rng, rng.randrange(depth))
    return (symbol, expression(rng, depth - 1), right)


def grid(limit):
    return (dict(zip(NAMES, sizes, strict=True)) for sizes in itertools.product(range(1, limit), repeat=3))


def test_the_normal_form_and_its_text_keep_the_value():
    rng = random.Random(0)
    for _ in range(600):
        expr = expression(rng, rng.randint(1, 4))
        normal = simplify(expr)
        for _ in range(6):
            sizes = {name: rng.randint(1, 40) for name in NAMES}
            assert evaluate(normal, sizes) == eval(show(normal), dict(sizes)) == eval(show(expr), dict(sizes))


def test_a_size_lies_within_its_bounds():
    rng = random.Random(2)
    for _ in range(600):
        expr = expression(rng, rng.randint(1, 4))
        low, high = bounds(expr, dict.fromkeys(NAMES, 1))
        assert all(low <= evaluate(expr, sizes) <= high for sizes in grid(4)), expr


def test_an_inequality_that_is_said_to_follow_from_another_does():
    rng, followed = random.Random(3), 0
    for _ in range(1500):
        left, right = expression(rng, rng.randint(0, 2)), expression(rng, rng.randint(0, 1))
        fact = (rng.choice(["<", "<=", ">", ">=", "!="]), left, right)
        claim = (rng.choice(["<", "<=", ">", ">=", "=="]), ("-", left, right), rng.choice([-1, 0, 1, "a"]))
        if implies(fact, claim, dict.fromkeys(NAMES, 1)):
            followed += 1
            assert all(holds(claim, sizes) for sizes in grid(5) if holds(fact, sizes)), (fact, claim)
    assert followed > 100


@pytest.mark.parametrize(
    ("left", "right"),
    [("(n-2)//2+1", "n//2"), ("n//2//2", "n//4"), ("((n+1)//2+1)//2", "(n+3)//4"), ("(2*n+1)%2", "1")],
)
def test_the_sizes_of_strided_layers_have_one_form(left, right):
    assert simplify(parse(left)) == simplify(parse(right))


def test_a_space_admits_just_the_sizes_that_satisfy_its_conditions():
    rng = random.Random(1)
    for _ in range(120):
        conditions = [
            (rng.choice(["==", "==", ">=", "!=", "<"]), expression(rng, rng.randint(0, 2)), expression(rng, 0))
            for _ in range(rng.randint(1, 2))
        ]
        space = Space(dict.fromkeys(NAMES, 1)).assume(*conditions)
        try:
            found = space.generic
        except solver.Undecided:
            continue
        if found is None:
            assert not any(all(holds(c, sizes) for c in conditions) for sizes in grid(9)), conditions
        else:
            sizes = space.complete(found)
            assert all(holds(c, sizes) for c in conditions), conditions
            assert all(sizes[name] >= 1 for name in NAMES), conditions
