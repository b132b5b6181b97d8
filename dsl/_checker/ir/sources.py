"""The user's code behind a trace."""

from collections.abc import Iterator
from types import CodeType
from typing import Any

from jax.extend.core import ClosedJaxpr, Literal

from dsl._checker.ir.primitives import GUARD, INDEXING
from dsl._compat.calls import Call
from dsl._compat.frames import Owner, owner_of
from dsl._compat.jaxprs import equations, frames_of, opened
from dsl._core.frames import call_jax
from dsl._core.guards import Role


def codes_given_numbers(jaxpr: ClosedJaxpr) -> set[CodeType]:
    """The code that computed with what may stand for a Python number: a traced scalar that is weakly typed."""
    given = (e for e in equations(jaxpr) if any(map(_is_number, e.invars)))
    return set({id(code): code for equation in given for code, _ in frames_of(equation)}.values())


def _is_number(operand: Any) -> bool:
    return not isinstance(operand, Literal) and getattr(operand.aval, "weak_type", False) and not operand.aval.shape


def user_codes(jaxpr: ClosedJaxpr) -> tuple[set[CodeType], bool]:
    """The user's code that took part in a trace, and whether any of it called JAX other than through an operator."""
    codes: dict[int, CodeType] = {}  # by identity, since hashing a code object hashes all of its parts
    calls_jax = False
    for equation in equations(jaxpr):
        in_jax = True
        for code, _ in frames_of(equation):
            owner = owner_of(code.co_filename)
            if owner is Owner.USER:
                codes[id(code)] = code
                calls_jax |= in_jax
            calls_jax |= in_jax and code is call_jax.__code__
            in_jax &= owner in (Owner.JAX, Owner.PYTHON)
    return set(codes.values()), calls_jax


def is_an_operators_own(call: Call) -> bool:
    """Whether an operator indexes, for its own ends or behind a guard. `dsl.lift` only passes a call on."""
    return call.caller is Owner.LANGUAGE and call_jax.__name__ not in call.names


def indexing_codes(jaxpr: ClosedJaxpr, *, claims_only: bool) -> set[CodeType] | None:
    """The user's code that indexes or that makes a claim of `dsl.within`, or None if a trace has neither."""
    names = {GUARD} if claims_only else INDEXING | {GUARD, "eq"}
    if not any(equation.primitive.name.replace("-", "_") in names for equation in equations(jaxpr)):
        return None
    found = [path for path in _paths(jaxpr, (), {}) if path[0].primitive.name.replace("-", "_") in names]
    calls = [Call(path, "") for path in found if _counts(path, claims_only)]
    return {site.code for call in calls for site in call.sites} if calls else None


def _counts(path: tuple[Any, ...], claims_only: bool) -> bool:
    if path[0].primitive.name == GUARD:
        return path[0].params["demand"].role in ([Role.CLAIM] if claims_only else [Role.CLAIM, Role.INDEX, Role.MEANT])
    if path[0].primitive.name == "eq":
        return is_one_hot(path)
    return not is_an_operators_own(Call(path, ""))


def is_one_hot(path: tuple[Any, ...]) -> bool:
    """Whether an equation is directly inside `jax.nn.one_hot`."""
    return any(equation.params.get("name") == "_one_hot" for equation in path[1:2])


def _paths(closed: Any, around: tuple[Any, ...], seen: dict[tuple[int, int], None]) -> Iterator[tuple[Any, ...]]:
    """Each equation with those that hold it. A jaxpr that one outermost equation calls twice is read once."""
    for equation in opened(closed).eqns:
        yield (path := (equation, *around))
        for param in equation.params.values():
            for inner in param if isinstance(param, tuple) else (param,):
                if hasattr(inner, "eqns") and (key := (id(inner), id(path[-1]))) not in seen:
                    seen[key] = None
                    yield from _paths(inner, path, seen)
