"""A primitive that means what an operator's plain kernel means, and may run another lowering in its place.

A trace does not know where it will run, so the lowering is confirmed only as the program is compiled. Everything that
reads a trace reads the plain kernel. `vmap` and first derivatives in reverse mode keep the lowering; forward mode and
higher derivatives are those of the plain kernel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jax.interpreters.partial_eval import dce_jaxpr

from dsl._compat.lowering import is_partitioned, platforms_of
from dsl._core.proof import state
from dsl._core.sizes import is_symbolic

Function = Callable[..., Any]
Wanted = tuple[bool, ...]


class Lowering(NamedTuple):
    """Another way to compute a kernel on one platform."""

    serves: Callable[[Any], bool]
    """Whether it may run in the program that is being compiled, given the context of a lowering rule."""
    run: Function
    pull_back: Function | None = None
    """From `(wanted, *operands, *saved, cotangent)` to the gradients. `wanted` says of which operands."""
    save: Function | None = None
    """Like `run`, with what `pull_back` needs after the result. It must run on any platform, and in `shard_map`."""
    fold: Function | None = None
    """Its own rule for `vmap`, if JAX's will not do."""


def is_whole_on(platform: str, context: Any) -> bool:
    """Whether a program is for one platform, and is not split: the partitioner would gather what a lowering slices."""
    return platforms_of(context) == (platform,) and not is_partitioned(context)


def on_cpu(context: Any) -> bool:
    return is_whole_on("cpu", context)


kernel_p = Primitive("dsl_kernel")
kernel_p.multiple_results = True
_tangent_p = Primitive("dsl_kernel_tangent")
"""The derivative of a kernel with one result. It exists to be transposed into the lowering's `pull_back`."""


def lowered_by(choose: Callable[..., Lowering | None]) -> Callable[[Function], Callable[..., jax.Array]]:
    """Decorate a plain kernel of arrays, any of which may be None, and then one hashable value of options.

    `choose` and the functions of its lowerings take the same arguments. It is asked only about concrete sizes.
    """

    def decorate(plain: Function) -> Callable[..., jax.Array]:
        @functools.partial(jax.jit, static_argnums=0, inline=True)
        def compiled(options: Any, *operands: Any) -> Any:
            lowering = choose(*operands, options)
            if lowering is None:
                return plain(*operands, options)
            given = _Given(tuple(x is not None for x in operands), options)
            return apply(given.to(plain), given.to_all(lowering), _chosen(operands, given.present))[0]

        @functools.wraps(plain)
        def kernel(*arguments: Any) -> Any:
            *operands, options = arguments
            sizes = [size for x in operands for size in getattr(x, "shape", ())]
            if state.checking or any(map(is_symbolic, sizes + jax.tree.leaves(options))):
                return plain(*arguments)
            return compiled(options, *operands)

        return kernel

    return decorate


class _Given(NamedTuple):
    """The arguments of a call that are not arrays."""

    present: Wanted
    options: Any

    def call(self, function: Function, arrays: Sequence[Any]) -> Any:
        operands = _merged(arrays, [None] * len(self.present), self.present)
        return function(*operands, *arrays[sum(self.present) :], self.options)

    def to(self, function: Function) -> Function:
        return lambda *arrays: jax.tree.leaves(self.call(function, arrays))

    def to_all(self, lowering: Lowering) -> Lowering:
        def pull_back(wanted: Wanted, *arrays: Any) -> list[Any]:
            assert lowering.pull_back is not None
            wanted = tuple(_merged(wanted, [False] * len(self.present), self.present))
            return _chosen(self.call(functools.partial(lowering.pull_back, wanted), arrays), wanted)

        save = lowering.save and self.to(lowering.save)
        return lowering._replace(run=self.to(lowering.run), pull_back=lowering.pull_back and pull_back, save=save)


def apply(plain: Function, lowering: Lowering, operands: Sequence[Any]) -> list[Any]:
    """The results of `plain`. It and the lowering's functions take arrays only, and give lists of them."""
    if any(jax.typeof(x).sharding.mesh.explicit_axes for x in operands):
        return list(plain(*operands))
    operands = vary_alike(operands)
    types = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in map(jax.typeof, operands)]
    # It is traced now since JAX must find cuDNN's primitives beforehand, or it lowers without the devices they need.
    with jax.enable_x64(any(t.dtype.itemsize == 8 for t in types)):
        program = jax.make_jaxpr(lowering.run)(*types)
    live, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
    params = {"jaxpr": jax.make_jaxpr(plain)(*operands), "program": ClosedJaxpr(live, program.consts)}
    return list(kernel_p.bind(*operands, **params, lowering=lowering))


def vary_alike(operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, the transpose of this cast sums the gradient of an operand that the shards have in common."""
    varying = [frozenset(jax.typeof(x).manual_axis_type.varying) for x in operands]
    lacking = [tuple(sorted(frozenset().union(*varying) - own, key=str)) for own in varying]
    return [lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(operands, lacking, strict=True)]


def _run_plain(*operands: Any, jaxpr: Any, **_: Any) -> Any:
    return jaxpr_as_fun(jaxpr)(*operands)


def _lower(context: Any, *operands: Any, jaxpr: Any, program: Any, lowering: Lowering) -> Any:
    if lowering.serves(context):
        jaxpr, context = program, context.replace(avals_in=program.in_avals, avals_out=program.out_avals)
    return mlir.lower_fun(jaxpr_as_fun(jaxpr))(context, *operands)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, jaxpr: Any, lowering: Lowering, **_: Any) -> Any:
    if lowering.fold is not None:
        results = lowering.fold(operands, axes)
    else:
        results = _mapped(jaxpr, lowering, tuple(axes))(*operands)
    return results, [0] * len(results)


def _staged(derive: Callable[..., tuple[Function, Lowering]]) -> Callable[..., Function]:
    """A kernel that is derived from another is traced once, however many layers of a model use it."""

    @functools.lru_cache(maxsize=128)
    def stage(*arguments: Any) -> Function:
        plain, lowering = derive(*arguments)
        return jax.jit(lambda *operands: apply(plain, lowering, operands), inline=True)

    return stage


@_staged
def _mapped(jaxpr: Any, inner: Lowering, axes: tuple[int | None, ...]) -> tuple[Function, Lowering]:
    def pull_back(wanted: Wanted, *arrays: Any) -> list[Any]:
        assert inner.pull_back is not None
        all_axes = axes + (0,) * (len(arrays) - len(axes))
        gradients = jax.vmap(functools.partial(inner.pull_back, wanted), all_axes)(*arrays)
        pairs = zip(gradients, _chosen(axes, wanted), strict=True)
        return [x.sum(0) if axis is None else jnp.moveaxis(x, 0, axis) for x, axis in pairs]

    return jax.vmap(jaxpr_as_fun(jaxpr), axes), inner._replace(
        run=jax.vmap(inner.run, axes),
        pull_back=inner.pull_back and pull_back,
        save=inner.save and jax.vmap(inner.save, axes),
    )


@_staged
def _saving(jaxpr: Any, lowering: Lowering) -> tuple[Function, Lowering]:
    def plain(*operands: Any) -> list[Any]:
        # No derivative passes through what is saved: the plain form of the backward pass does not read it.
        saved = lowering.save(*lax.stop_gradient(operands))[1:] if lowering.save else []
        return [*jaxpr_as_fun(jaxpr)(*operands), *saved]

    return plain, Lowering(lowering.serves, lowering.save or lowering.run)


@_staged
def _pulling_back(jaxpr: Any, lowering: Lowering, wanted: Wanted) -> tuple[Function, Lowering]:
    def plain(*arrays: Any) -> list[Any]:
        operands = arrays[: len(wanted)]
        return list(jax.vjp(_of_wanted(jaxpr, operands, wanted), *_chosen(operands, wanted))[1]([arrays[-1]]))

    assert lowering.pull_back is not None
    return plain, Lowering(lowering.serves, functools.partial(lowering.pull_back, wanted))


def _chosen(items: Sequence[Any], wanted: Wanted) -> list[Any]:
    return [item for item, is_wanted in zip(items, wanted, strict=True) if is_wanted]


def _merged(chosen: Sequence[Any], others: Sequence[Any], wanted: Wanted) -> list[Any]:
    remaining = iter(chosen)
    return [next(remaining) if is_wanted else other for other, is_wanted in zip(others, wanted, strict=True)]


def _of_wanted(jaxpr: Any, operands: Sequence[Any], wanted: Wanted) -> Function:
    """A jaxpr as a function of some of its operands."""
    return lambda *chosen: jaxpr_as_fun(jaxpr)(*_merged(chosen, operands, wanted))


def _are_perturbed(tangents: Sequence[Any]) -> Wanted:
    return tuple(type(x) is not ad.Zero and x.dtype != jax.dtypes.float0 for x in tangents)


def _jvp_of_plain(jaxpr: Any, operands: Sequence[Any], tangents: Sequence[Any]) -> Any:
    wanted = _are_perturbed(tangents)
    results, slopes = jax.jvp(_of_wanted(jaxpr, operands, wanted), _chosen(operands, wanted), _chosen(tangents, wanted))
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, _merged(_chosen(slopes, _are_perturbed(slopes)), zeros, _are_perturbed(slopes))


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, lowering: Lowering, **_: Any) -> Any:
    wanted = _are_perturbed(tangents)
    if lowering.pull_back is None or not any(wanted):
        return _jvp_of_plain(jaxpr, operands, tangents)
    result, *saved = _saving(jaxpr, lowering)(*operands)
    arrays = *operands, *saved, *_chosen(tangents, wanted)
    return [result], [_tangent_p.bind(*arrays, jaxpr=jaxpr, lowering=lowering, wanted=wanted)]


def _transpose(cotangents: Sequence[Any], *operands: Any, jaxpr: Any, **_: Any) -> list[Any]:
    """For a kernel that is linear, and is transposed without being differentiated."""
    wanted = tuple(map(ad.is_undefined_primal, operands))
    transposed = jax.linear_transpose(_of_wanted(jaxpr, operands, wanted), *_chosen(jaxpr.in_avals, wanted))
    return _merged(transposed([ad.instantiate_zeros(x) for x in cotangents]), [None] * len(operands), wanted)


def _plain_tangent(*arrays: Any, jaxpr: Any, lowering: Lowering, wanted: Wanted) -> Any:
    operands, tangents = arrays[: len(wanted)], list(arrays[-sum(wanted) :])
    return jax.jvp(_of_wanted(jaxpr, operands, wanted), _chosen(operands, wanted), tangents)[1][0]


def _lower_tangent(context: Any, *arrays: Any, **params: Any) -> Any:
    return mlir.lower_fun(functools.partial(_plain_tangent, **params), multiple_results=False)(context, *arrays)


def _batch_tangent(arrays: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    return jax.vmap(functools.partial(_plain_tangent, **params), tuple(axes))(*arrays), 0


def _jvp_of_tangent(arrays: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    expanded = jax.make_jaxpr(functools.partial(_plain_tangent, **params))(*arrays)
    (result,), (slope,) = _jvp_of_plain(expanded, arrays, tangents)
    return result, slope


def _transpose_tangent(cotangent: Any, *arrays: Any, jaxpr: Any, lowering: Lowering, wanted: Wanted) -> list[Any]:
    known, tangents = arrays[: -sum(wanted)], arrays[-sum(wanted) :]
    if type(cotangent) is ad.Zero:
        return [None] * len(arrays)
    gradients = _pulling_back(jaxpr, lowering, wanted)(*known, cotangent)
    return [None] * len(known) + [
        g if ad.is_undefined_primal(x) else None for x, g in zip(tangents, gradients, strict=True)
    ]


kernel_p.def_impl(_run_plain)
kernel_p.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals)
mlir.register_lowering(kernel_p, _lower)
batching.primitive_batchers[kernel_p] = _batch
ad.primitive_jvps[kernel_p] = _jvp
ad.primitive_transposes[kernel_p] = _transpose

_tangent_p.def_impl(_plain_tangent)
_tangent_p.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals[0].to_tangent_aval())
mlir.register_lowering(_tangent_p, _lower_tangent)
batching.primitive_batchers[_tangent_p] = _batch_tangent
ad.primitive_jvps[_tangent_p] = _jvp_of_tangent
ad.primitive_transposes[_tangent_p] = _transpose_tangent
