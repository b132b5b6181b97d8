"""Random programs that compute an index, held to their reports on real data.

python -m tests.checker.programs.indexing 2000
"""

import collections
import itertools
import random
import sys
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float32, Int32

import dsl

LEAVES = ("ids", "ids", "free", "arange(t)", "mask.astype(int32)", "scores.argmax(1)", "scores[:, 0].argsort()")
NUMBERS = ("1", "2", "-1", "n", "t", "(n - 1)", "(t - 1)", "2**30")
STEPS = (
    *("({a} + {k})", "({a} - {k})", "({a} * {k})", "({a} + {b})", "({a} - {b})", "({a} * {b})", "(-{a})", "abs({a})"),
    *("({a} % n)", "({a} % t)", "({a} // 2)", "({a} // n)", "({a} >> 1)", "({a} & {k})", "({a} | {b})", "(~{a})"),
    *("minimum({a}, {k})", "maximum({a}, {k})", "clip({a}, 0, n - 1)", "clip({a}, -n, {k})", "sort({a})"),
    *("where(mask, {a}, {b})", "where({a} < {k}, {a}, {k})", "where({a} >= 0, {a}, {b})", "{a}[::-1]", "roll({a}, 1)"),
    *("cumsum({a} > 0, dtype=int32)", "cumsum({a})", "({a} * 0 + ({b} > 0).sum(dtype=int32))", "({a} * 0 + {b}.max())"),
    *("{a}.astype(int8).astype(int32)", "{a}[{b} % t]", "pad({a}, (1, 0))[:-1]", "concatenate([{a}, {b}])[::2]"),
    *("scan(lambda c, v: (c + 1, c), 0, {a})", "scan(lambda c, v: (v, c), 0, {a})"),
    *("scan(lambda c, v: (c + (v > 0), c), 0, {a})", "scan(lambda c, v: (maximum(c, v), c - 1), 1, {a})"),
    *("scan(lambda c, v: ((c + v) % n, c), 0, {a})", "scan(lambda c, v: (c * 2, c), 1, {a})"),
    "({a} * 0 + repeat_while(lambda c: c < {k} % 5, lambda c: c + 2, 0))",
    "repeat_while(lambda s: s[0] < 2, lambda s: (s[0] + 1, minimum(s[1] + 1, {k})), (0, {a}))[1]",
    "choose(mask[0], lambda: {a}, lambda: {b})",
)
_SHARED = ("arange", "minimum", "maximum", "clip", "sort", "where", "roll", "cumsum", "pad", "concatenate")
_JAX = {name: getattr(jnp, name) for name in _SHARED} | {
    "scan": lambda *given: lax.scan(*given)[1],
    "repeat_while": lax.while_loop,
    "choose": lax.cond,
}


def _scan(step, state, rows):
    state, outputs = np.int32(state), []
    for row in rows:
        state, output = step(state, row)
        outputs.append(output)
    return np.array(outputs, np.int32)


def _while(condition, body, state):
    while condition(state):
        state = body(state)
    return state


def _in_32_bits(function):
    return lambda *args, **kwargs: np.asarray(function(*args, **kwargs)).astype(np.int32)


_NUMPY = {name: _in_32_bits(getattr(np, name)) for name in _SHARED} | {
    "scan": _scan,
    "repeat_while": _while,
    "choose": lambda condition, yes, no: yes() if condition else no(),
}


def expression(rng, depth):
    if depth == 0:
        leaf = rng.choice(LEAVES)
        return f"{leaf}.astype(int32)" if "arg" in leaf else leaf
    return rng.choice(STEPS).format(
        a=expression(rng, depth - 1), b=expression(rng, rng.randrange(depth)), k=rng.choice(NUMBERS)
    )


def _index(source, names, ids, free, mask, scores):
    t, n = scores.shape
    given = {"ids": ids, "free": free, "mask": mask, "scores": scores, "t": t, "n": n}
    return eval(source, names | given | {"int32": np.int32, "int8": np.int8})


def report_of(source):
    def program(
        x: Float32[Array, "n"],
        ids: Annotated[Int32[Array, "t"], dsl.within("n")],
        free: Int32[Array, "t"],
        mask: Bool[Array, "t"],
        scores: Float32[Array, "t n"],
    ):
        return x[_index(source, _JAX, ids, free, mask, scores)]

    return dsl.check(program)


def leaves_its_axis(source, sizes, trials):
    """Whether NumPy finds an index out of range."""
    rng, limits = np.random.default_rng(0), np.iinfo(np.int32)
    for (t, n), trial in itertools.product(sizes, range(trials)):
        extremes = [limits.min, limits.max, -n - 1, n, 0, 1, -1]
        free = (rng.choice(extremes, t) if trial % 2 else rng.integers(-70, 70, t)).astype(np.int32)
        ids = (rng.integers(0, n, t) if trial % 3 else rng.choice([0, n - 1], t)).astype(np.int32)
        ids = np.full_like(ids, rng.integers(n)) if trial % 7 == 6 else ids  # some overruns need them all alike
        scores = rng.normal(size=(t, n)) + (trial % 5 == 0) * 9 * np.arange(n)
        with np.errstate(all="ignore"):
            index = _index(source, _NUMPY, ids, free, rng.random(t) < rng.choice([0, 0.5, 1]), scores)
        if ((index < -n) | (index >= n)).any():
            return True
    return False


def judge(seed):
    """The report's `indices`, having held it to its word."""
    rng = random.Random(seed)
    source = expression(rng, rng.randint(1, 3))
    report = report_of(source)
    if report.indices == "in-range":
        assert not leaves_its_axis(source, itertools.product((1, 2, 3, 7, 200), repeat=2), 12), (seed, source)
    if report.indices == "out-of-range":
        (sizes,) = (x.counterexample for x in report.diagnostics if x.code == "index-range")
        assert leaves_its_axis(source, [(sizes["t"], sizes["n"])], 3000), (seed, source)
    return report.indices


if __name__ == "__main__":
    print(collections.Counter(map(judge, range(*map(int, sys.argv[1:])))))
