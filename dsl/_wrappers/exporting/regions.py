"""The sizes that one exported program serves, and the conditions on them that it checks when it is called."""

import itertools
import operator
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from dsl._checker.case import Case
from dsl._checker.outcome import Kind
from dsl._checker.report.places import Place, place_of
from dsl._checker.trace.exploring import start_path
from dsl._checker.trace.path import SymbolicPath
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._compat import symbolic
from dsl._compat.frames import Owner, Site, owner_of, user_frame
from dsl._compat.symbolic import Relation
from dsl._core.sizes import max_size, min_size
from dsl._sizes import expressions
from dsl._sizes.expressions import SIZES, Algebra, Expr, evaluate, holds, names_in, show
from dsl._sizes.polynomials import collapse, expand
from dsl._sizes.space import Space
from typeclasses import ShapeError

FIX_SIZES = "fix the sizes that this depends on with `sizes=`"

# JAX's constraints are inequalities, so each condition becomes a size that is negative exactly where it is false.
_MARGINS: Algebra = {
    **SIZES,
    "/": lambda a, b: a // b - (a // b + 1) * min_size(a % b, 1),
    ">=": operator.sub,
    ">": lambda a, b: a - b - 1,
    "<=": lambda a, b: b - a,
    "<": lambda a, b: b - a - 1,
    "==": lambda a, b: min_size(a - b, b - a),
    "!=": lambda a, b: max_size(a - b, b - a) - 1,
    "and": min_size,
    "or": max_size,
    "not": lambda margin: -margin - 1,
}
_RESERVED = ("_", "max", "min", "mod", "floordiv", "non_negative")


class ExportPath(SymbolicPath):
    """A path whose variables have the signature's names, in a scope that knows the space's facts."""

    def __init__(self, space: Space, sample: dict[str, int]) -> None:
        super().__init__(space, sample, ())
        self.places: list[Place | None] = []
        """Where each branch was taken."""

    def _declare(self) -> tuple[Any, dict[str, str]]:
        names: dict[str, str] = {}
        for name, least in self.space.minimums.items():
            variable = "_".join(re.findall(r"\w+", name.replace("//", " over "))) + ("" if least else "_plus_1")
            while variable in names or variable in _RESERVED or not variable.isidentifier():
                variable = f"size_{variable}"
            names[variable] = name
        variables = jax.export.symbolic_shape(",".join(names)) if names else ()
        sizes = {n: v + (least - 1) for (n, least), v in zip(self.space.minimums.items(), variables, strict=True)}
        constraints = [f"{evaluate(fact, sizes, _MARGINS)} >= 0" for fact in self.space.facts]
        return jax.export.SymbolicScope(constraints), names

    def decide(self, size: Any, relation: Relation) -> bool:
        frame: Any = sys._getframe(1)
        while frame.f_code.co_filename == symbolic.__file__:
            frame = frame.f_back
        # JAX tests sizes for equality to take shortcuts. Its general way serves every size, as in its own exports.
        if relation == "==" and owner_of(frame.f_code.co_filename) is Owner.JAX:
            return self.proves(size, relation)
        while frame.f_code.co_filename == expressions.__file__:
            if frame.f_code is holds.__code__:  # a precondition, which is proved whichever side of an `or` makes it so
                return super().holds_at_sample(size, relation)
            frame = frame.f_back
        answer = super().decide(size, relation)
        if len(self.places) < len(self.branches):
            frame = user_frame()
            self.places.append(frame and place_of(Site(frame.f_code, frame.f_lasti)))
        return answer


def narrow(name: str, case: Case, fixed: Mapping[str, int], conditions: tuple[Expr, ...]) -> None:
    """Add to a case's facts the sizes and the conditions that the caller gave."""
    for unknown in (n for condition in conditions for n in names_in(condition) if n not in case.names):
        raise ShapeError(f"`where` names `{unknown}`, which is not a dimension of {name}", code="export")
    facts = (*case.facts, *conditions)
    for fact in facts:
        if fixed.keys() >= set(names_in(fact)) and not holds(fact, fixed):
            given = ", ".join(f"`{size}` is {fixed[size]}" for size in names_in(fact))
            raise ShapeError(f"{name} requires `{show(fact)}`, which does not hold", given, code="precondition")
    case.names |= dict.fromkeys(fixed, 0)
    # The sizes come first, so that `d % heads == 0` makes `d` a multiple of a constant, which JAX can solve.
    case.facts[:] = [*(("==", size, value) for size, value in fixed.items()), *facts]


def require_solvable(name: str, case: Case, space: Space) -> None:
    """When the program is called, JAX works out each size from one axis at a time, and only by linear equations."""
    needed: dict[str, int] = {}
    in_shapes = {size for shape, _ in case.arrays for axis in shape for size in names_in(axis)}
    while unsolved := _unsolved(case, space):
        candidates = [size for size in case.names if unsolved.intersection(names_in(space.resolve(size)))]
        # An `int` parameter is the natural one to fix, and then a factor, such as `heads` in `d % heads == 0`.
        chosen = min(candidates, key=lambda size: (size in in_shapes, size not in unsolved))
        needed[chosen] = space.complete(space.near(dict.fromkeys(space.minimums, 2)) or space.minimums)[chosen]
        space = space.assume(("==", chosen, needed[chosen]))
        if len(needed) > len(case.names) or unsolved == _unsolved(case, space):
            break
    if needed:
        listed = ", ".join(dict.fromkeys(f"`{size.rpartition('.')[2]}`" for size in needed))
        example = {size.rpartition(".")[2]: value for size, value in needed.items()}
        raise ShapeError(
            f"{name} cannot be exported with {listed} left open",
            "JAX works out each size from an input axis such as `n` or `2*n+1`, but not from a product such as `h*e`",
            f"give a value to each size that has no such axis, as in `sizes={example}`",
            code="export",
        )


def _unsolved(case: Case, space: Space) -> set[str]:
    unsolved = set(space.minimums)
    axes = [expand(space.resolve(axis)) for axis in {axis for shape, _ in case.arrays for axis in shape}]
    while True:
        open_terms = ([p for p in axis if any(unsolved.intersection(names_in(f)) for f in p)] for axis in axes)
        solved = {terms[0][0] for terms in open_terms if len(terms) == 1 and len(terms[0]) == 1} & unsolved
        if not solved:
            return unsolved
        unsolved -= solved


class _Fork(NamedTuple):
    """A branch, and the path that met it."""

    path: ExportPath
    number: int


def sole_region(subject: Subject, case: Case) -> ExportPath:
    """The sizes that get through a proved function, if they all take one way. An `assert` turns the others away."""
    signature = subject.signature
    passing: list[tuple[ExportPath, list[_Fork]]] = []
    pending: list[tuple[Space, dict[str, int], list[_Fork]]] = [(case.space(), {}, [])]
    for space, known, forks in pending:
        if (start := start_path(subject, case, space, known)) is None:
            continue
        path = ExportPath(start.space, start.sample)
        failure = trace(subject, case, path, is_whole=True).error
        pending += [(*other, [*forks, _Fork(path, number)]) for number, other in enumerate(path.others)]
        if path.gap is not None:
            raise ShapeError(f"{signature.name} cannot be exported: {path.gap[0]}", FIX_SIZES, code="export")
        if failure is None:
            passing.append((path, forks))
        elif failure.kind not in (Kind.EXCLUDED, Kind.ASSERTED):
            cause = "a decorator departs from the signature; `dsl.vmap` and `dsl.grad` derive their own"
            raise ShapeError(f"{signature.name} cannot be exported: {failure}", cause, code="export")
        if len(passing) > 1:
            # Two paths part at the first branch that only one of them left by.
            apart = [next((f for f in a if f not in b), None) for (_, a), (_, b) in itertools.permutations(passing)]
            raise _branching(signature.name, case, min(filter(None, apart), key=lambda fork: fork.number))
    if not passing:
        raise ShapeError(f"{signature.name} cannot be exported: no sizes satisfy its preconditions", code="export")
    path = passing[0][0]
    start = start_path(subject, case, path.space.assume(*path.branches), path.sample)
    assert start is not None
    return ExportPath(start.space, start.sample)


def _branching(name: str, case: Case, fork: _Fork) -> ShapeError:
    space, branch, place = fork.path.space, fork.path.branches[fork.number], fork.path.places[fork.number]
    assert isinstance(branch, tuple)
    terms = expand(branch[1])
    sides = (collapse({product: n * sign for product, n in terms.items() if n * sign > 0}) for sign in (1, -1))
    condition = f" {branch[0]} ".join(map(space.show, sides))
    names = [size for size in case.names if set(names_in(space.resolve(size))) & set(names_in(branch))]
    return ShapeError(
        f"{name} branches on `{condition}`{f' at {place}' if place else ''}, so no one program serves all sizes",
        f'fix `{"` and `".join(names[:3])}` with `sizes=`, or keep to one side with `where="{condition}"`',
        code="export",
    )
