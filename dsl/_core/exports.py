"""A step that only an export takes: `jax.export` lowers a trace that was made with guards, but leaves them out."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from dsl._compat.lowering import is_for_export
from dsl._core.guards import are_guards_on
from dsl._core.proof import state

unguarded_p = Primitive("dsl_if_unguarded")


def if_unguarded(repair: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`value` where guards have checked what it was made from, and else `repair(value, *others)`, of the same type.

    `repair` must be affine in its floating operands, and close over no array.
    """
    if not are_guards_on():
        return repair(value, *others)
    return value if state.checking else unguarded_p.bind(value, *others, repair=repair)


def _lower(context: Any, *operands: Any, repair: Callable[..., Any]) -> Any:
    if not is_for_export(context):
        return operands[:1]
    is_wide = any(x.dtype.itemsize >= 8 for x in context.avals_in)
    with jax.enable_x64(True) if is_wide else contextlib.nullcontext():
        return mlir.lower_fun(repair, multiple_results=False)(context, *operands)


def _batch(operands: Any, axes: Any, repair: Callable[..., Any]) -> tuple[Any, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    value = batching.bdim_at_front(operands[0], axes[0], size)
    return unguarded_p.bind(value, *operands[1:], repair=jax.vmap(repair, (0, *axes[1:]))), 0


def _differentiate(primals: Any, tangents: Any, repair: Callable[..., Any]) -> tuple[Any, Any]:
    is_floating = [jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact) for x in primals]

    def linear_part(*operands: Any) -> Any:
        varied = {i: x for i, x in enumerate(operands) if is_floating[i]}
        return jax.jvp(functools.partial(_with, repair, operands), (_zeros(varied),), (varied,))[1]

    result = unguarded_p.bind(*primals, repair=repair)
    operands = [ad.instantiate_zeros(t) if is_ else x for x, t, is_ in zip(primals, tangents, is_floating, strict=True)]
    return result, unguarded_p.bind(*operands, repair=linear_part)


def _transpose(cotangent: Any, *operands: Any, repair: Callable[..., Any]) -> list[Any]:
    cotangent = ad.instantiate_zeros(cotangent)
    linear = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
    known = {i: x for i, x in enumerate(operands) if i not in linear}

    def pulled_back(place: int, _: Any, cotangent: Any, *rest: Any) -> Any:
        given = [dict(zip(known, rest, strict=True)).get(i) for i in range(len(linear) + len(known))]
        return jax.vjp(functools.partial(_with, repair, given), _zeros(linear))[1](cotangent)[0][place]

    def of(place: int) -> Any:
        guarded = cotangent if place == 0 else ad.instantiate_zeros(ad.Zero(linear[place]))
        return unguarded_p.bind(guarded, cotangent, *known.values(), repair=functools.partial(pulled_back, place))

    return [of(place) if place in linear else None for place in range(len(operands))]


def _with(repair: Callable[..., Any], operands: Any, replaced: dict[int, Any]) -> Any:
    return repair(*(replaced.get(place, x) for place, x in enumerate(operands)))


def _zeros(arrays: dict[int, Any]) -> dict[int, Any]:
    return {place: jnp.zeros(x.shape, x.dtype) for place, x in arrays.items()}


unguarded_p.def_impl(lambda value, *_, **__: value)
unguarded_p.def_abstract_eval(lambda value, *_, **__: value)
mlir.register_lowering(unguarded_p, _lower)
batching.primitive_batchers[unguarded_p] = _batch
ad.primitive_jvps[unguarded_p] = _differentiate
ad.primitive_transposes[unguarded_p] = _transpose
