"""The search for two small inputs that break a promise. These are the only data that a check makes."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from dsl._checker.case import Case, Sizes
from dsl._checker.plan.unknowns import has_unknowns
from dsl._checker.promises.axes import Claim
from dsl._checker.promises.captured import lacks_values, with_guessed_values, with_known_values
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import Trace, checking, trace
from dsl._compat.jaxprs import equations
from dsl._core.alarms import CARRIERS, settle
from dsl._core.guards import Role, guard_p
from dsl._core.precision import WIDE
from dsl._sizes.solver import Undecided
from dsl._sizes.space import Space

_SIZES = ((3, 1), (3, 2), (7, 3), (12, 2))
"""The length of the promised dimension, and the size of every other."""
_LONGEST = 512
_MOST_ELEMENTS = 1 << 23
_POSITIONS = 6
_SCALES = (1, 1, 32, 1 / 32)
"""Of the changed values, since a maximum or a threshold lets only some of them through."""
_ELEMENTS_TRIED = 8


class Replay(NamedTuple):
    claim: Claim
    case: Case
    sizes: Sizes
    traced: Trace
    first: list[Any]
    second: list[Any]
    """The arguments of two runs."""
    source: int
    """The one position in which they differ."""
    output: int
    place: tuple[int, ...]
    values: tuple[Any, Any]
    """What the runs give for that element of that output."""


def find_replay(subject: Subject, case: Case, claim: Claim, region: Space, *, guesses: bool = False) -> Replay | None:
    """With `guesses`, it is for a closure that captures traced arrays, and their values are made up."""
    for small, space in _plans(case, region):
        for sizes in _sizes(claim, small, space, subject.reach.constants):
            traced = trace(subject, small, sizes)
            if traced.error is None and _is_cheap(traced.jaxpr) and not has_unknowns(traced.jaxpr):
                jaxpr, sizes = with_known_values(traced.jaxpr), sizes | small.fixed
                if lacks_values(jaxpr) != guesses:
                    return None
                with contextlib.suppress(Exception), evaluating(jaxpr):  # a primitive may have no kernel here
                    traced.jaxpr = with_guessed_values(jaxpr, sizes[claim.dimension]) if guesses else jaxpr
                    if traced.jaxpr is not None and (found := _Search(claim, small, sizes, traced).run()):
                        return found
    return None


@contextlib.contextmanager
def evaluating(jaxpr: Any) -> Iterator[None]:
    """Compute at once and in the trace's own dtypes, whatever the caller is tracing."""
    is_wide = any(getattr(x.aval, "dtype", None) in WIDE for e in equations(jaxpr) for x in (*e.invars, *e.outvars))
    with (
        checking(),
        jax.core.eval_context(),
        jax.enable_x64(is_wide),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.default_matmul_precision("highest"),
    ):
        yield


def as_numpy(array: Any) -> np.ndarray[Any, Any]:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(array).sum(-1))
    return np.asarray(array)


def _plans(case: Case, region: Space) -> Iterator[tuple[Case, Space]]:
    """A call's private dimensions keep their sizes in its proof, but a replay is better at small ones."""
    if case.private:
        released = dataclasses.replace(case, private=())
        yield released, released.space()
    yield case, region


def _sizes(claim: Claim, case: Case, space: Space, constants: Any) -> Iterator[Sizes]:
    windows = sorted(constant for constant in constants if _SIZES[-1][0] // 2 < constant <= _LONGEST // 2)[-2:]
    seen, size = [], case.fixed.get(claim.dimension, claim.dimension)
    for length, other in (*_SIZES, *((2 * window, 2) for window in windows), (2, 2)):
        wish = dict.fromkeys(space.minimums, other) | {claim.dimension: length}
        with contextlib.suppress(Undecided):
            free = space.near(wish, space.resolve((">=", size, length)))
            if free is not None and free not in seen:
                seen.append(free)
                yield space.complete(free)


def _is_cheap(jaxpr: Any) -> bool:
    """Whether a trace is small, and runs none of the user's Python."""
    if any(equation.primitive.name == "pure_callback" for equation in equations(jaxpr)):
        return False
    arrays = (*jaxpr.in_avals, *(x.aval for equation in equations(jaxpr) for x in equation.outvars))
    return not jaxpr.effects and sum(math.prod(getattr(x, "shape", ())) for x in arrays) <= _MOST_ELEMENTS


class _Search:
    def __init__(self, claim: Claim, case: Case, sizes: Sizes, traced: Trace) -> None:
        self._claim, self._case, self._sizes, self._traced = claim, case, sizes, traced
        self._length = sizes[claim.dimension]
        self._types = traced.jaxpr.in_avals[: len(case.arrays)]
        floats = (case.numbers[name] for name in case.floats if name in case.traced)
        self._floats = [np.asarray(number, traced.jaxpr.in_avals[-1].dtype) for number in floats]
        self._function: Callable[..., Any] = jax.jit(jaxpr_as_fun(traced.jaxpr))
        premises = (x for x in traced.jaxpr.eqns if x.primitive is guard_p and x.params["demand"].role is Role.PREMISE)
        self._bounds = {x.invars[0]: (x.params["low"], x.params["end"]) for x in premises}
        self._random = np.random.default_rng(0)

    def run(self) -> Replay | None:
        if self._claim.is_idle(self._case, self._traced.declared):
            return None
        sources = sorted({*np.linspace(0, self._length - 1, _POSITIONS).round().astype(int).tolist(), 1})
        for is_positive, scale in itertools.product((False, True), _SCALES):
            first = [self._draw(index, is_positive, 1) for index in range(len(self._types))]
            for source, (index, (shape, _)) in itertools.product(sources, enumerate(self._case.arrays)):
                if axes := self._claim.axes(shape):
                    indices = np.indices(self._types[index].shape, sparse=True)
                    is_there = sum(indices[axis] == source for axis in axes) > 0
                    if found := self._change(first, source, index, is_there, self._draw(index, is_positive, scale)):
                        return found
        return None

    def _change(self, first: list[Any], source: int, index: int, where: Any, other: Any) -> Replay | None:
        """Change one argument at one position. If that shows a leak, see whether one element will do."""

        def replay(where: Any) -> Replay | None:
            changed = (np.where if isinstance(other, np.ndarray) else jnp.where)(where, other, first[index])
            return self._compare(first, [*first[:index], changed, *first[index + 1 :]], source)

        where = np.broadcast_to(where, other.shape)
        if (whole := replay(where)) is None:
            return None
        places = np.arange(where.size).reshape(where.shape)
        return next(filter(None, (replay(places == one) for one in places[where][:_ELEMENTS_TRIED])), whole)

    def _compare(self, first: list[Any], second: list[Any], source: int) -> Replay | None:
        try:
            runs = [self._function(*arguments, *self._floats) for arguments in (first, second)]
            settle(runs)
        except (IndexError, ZeroDivisionError, *CARRIERS):  # these values set off a guard
            return None
        for output, declaration in enumerate(self._traced.declared):
            a, b = (as_numpy(run[output]) for run in runs)
            if axes := self._claim.axes(declaration.shape):
                indices = np.indices(a.shape, sparse=True)
                is_safe = sum(self._claim.promise.may_reach(source, indices[axis]) for axis in axes) == 0
                for place in map(tuple, np.argwhere(is_safe & _differs(a, b))[:1].tolist()):
                    if as_numpy(self._function(*first, *self._floats)[output])[place] == a[place]:  # no chance decides
                        inputs = [*first, *self._floats], [*second, *self._floats]
                        origin = self._claim, self._case, self._sizes, self._traced
                        return Replay(*origin, *inputs, source, output, place, (a[place], b[place]))
        return None

    def _draw(self, index: int, is_positive: bool, scale: float) -> Any:
        """Values that print exactly. Integers are small, as they may be indices."""
        shape, dtype = self._types[index].shape, self._types[index].dtype
        if jnp.issubdtype(dtype, jax.dtypes.prng_key):
            keys = jax.random.split(jax.random.key(self._random.integers(1 << 30)), shape)
            return keys if keys.dtype == dtype else None
        if jnp.issubdtype(dtype, jnp.inexact):
            signs = 1 if is_positive else self._random.choice([-1, 1], shape)
            return np.asarray(signs * self._random.integers(1, 9, shape) / 4 * scale).astype(dtype)
        low, end = self._bounds.get(self._traced.jaxpr.jaxpr.invars[index], (0, self._length + 2))
        count = 2 if scale == 1 or dtype == np.bool_ else self._length
        return self._random.integers(low, min(low + count, end), shape).astype(dtype)


def _differs(a: Any, b: Any) -> Any:
    """Where two results are finite, and further apart than rounding could put them."""
    if not jnp.issubdtype(a.dtype, jnp.inexact):
        return a != b
    tolerance = math.sqrt(jnp.finfo(a.dtype).eps)
    a, b = a.astype(np.complex128), b.astype(np.complex128)
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(is_finite, a, 0), np.where(is_finite, b, 0)
    return np.abs(a - b) > tolerance * _largest([a, b])


def _largest(arrays: Sequence[Any]) -> float:
    return max(float(np.abs(array).max(initial=1)) for array in arrays)
