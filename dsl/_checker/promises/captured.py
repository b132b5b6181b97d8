"""Values for the arrays that a closure captures from a transform around it, without which no replay can run."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal


def with_known_values(jaxpr: Any) -> Any:
    """Under `grad` alone, a traced array has its value."""
    values = [x.to_concrete_value() if _is_traced(x) else None for x in jaxpr.consts]
    return jaxpr.replace(consts=[x if value is None else value for x, value in zip(jaxpr.consts, values, strict=True)])


def lacks_values(jaxpr: Any) -> bool:
    return any(map(_is_traced, jaxpr.consts))


def with_guessed_values(jaxpr: Any, length: int) -> Any | None:
    """None if one of the arrays may be a mask, since a made-up mask would show a leak in code that is right."""
    traced = {name for name, x in zip(jaxpr.jaxpr.constvars, jaxpr.consts, strict=True) if _is_traced(x)}
    if not all(_is_key(x.aval) or jnp.issubdtype(x.aval.dtype, jnp.floating) for x in traced):
        return None
    tables, data = {x for x in traced if x.aval.shape}, set(jaxpr.jaxpr.invars)
    for equation in jaxpr.jaxpr.eqns:  # a mask may be cut from a larger one, or be made from a vector
        operands = {x for x in equation.invars if not isinstance(x, Literal)}
        if operands & data:
            data.update(equation.outvars)
        elif operands & tables:
            tables.update(equation.outvars)
    if any(x.aval.shape.count(length) > 1 for x in tables):
        return None
    random = np.random.default_rng(0)
    return jaxpr.replace(consts=[_guess(jax.typeof(x), random) if _is_traced(x) else x for x in jaxpr.consts])


def _guess(type_: Any, random: np.random.Generator) -> Any:
    with jax.core.eval_context():
        if _is_key(type_):
            return jax.random.split(jax.random.key(0, dtype=type_.dtype), type_.shape)
        return np.asarray(random.integers(1, 9, type_.shape) / 4).astype(type_.dtype)


def _is_key(type_: Any) -> bool:
    return bool(jnp.issubdtype(type_.dtype, jax.dtypes.prng_key))


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)
