"""The user's code behind a trace."""

from types import CodeType
from typing import Any

from jax.extend.core import ClosedJaxpr, Literal

from dsl._compat.frames import Owner, owner_of
from dsl._compat.jaxprs import equations, frames_of
from dsl._core.frames import call_jax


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
