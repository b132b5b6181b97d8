"""Convolutions of `[batch *spatial channels]` for which XLA's CPU code is slow: in groups, and a kernel's gradient.

A tap is one position in the window. What it sees at all the places is a strided slice of the padded input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dsl._ops.kernels.blocks import fold_blocks
from dsl._ops.kernels.primitive import Function, Lowering, Wanted, on_cpu
from dsl._ops.neural.common import expand, widen
from dsl._ops.neural.windows import Plan, convolve

MOST_UNROLLED = 64
"""More taps than this take a loop."""
PLACES = 4096
"""About how many places add to a kernel's gradient at a time."""
MOST_HELD = 2**25
"""Fewer places do if a slice of them for each tap would make more elements than this."""


class Methods(NamedTuple):
    """The choice of a method for each of the convolutions that a call and its gradient are made of."""

    for_result: Callable[[jax.Array, jax.Array, Plan], Function]
    """Given the input and the kernel, `convolve`, `by_groups` or `by_slices`."""
    for_kernel: Callable[[jax.Array, jax.Array, Plan], Function]
    """Given the input and the cotangent, one of the `gradient_by` functions."""

    def lowering(self) -> Lowering:
        return Lowering(on_cpu, functools.partial(_run, self), functools.partial(_pull_back, self))


def _run(methods: Methods, x: jax.Array, kernel: jax.Array, plan: Plan) -> Any:
    return methods.for_result(x, kernel, plan)(widen(x), widen(kernel), plan).astype(x.dtype)


def by_groups(x: jax.Array, kernel: jax.Array, plan: Plan) -> jax.Array:
    """XLA's convolution, for one group at a time."""
    parts = [jnp.moveaxis(_grouped(array, plan.groups), -2, 0) for array in (x, kernel)]
    results = lax.map(lambda pair: convolve(pair[0], pair[1], plan._replace(groups=1)), parts)
    return lax.collapse(jnp.moveaxis(results, 0, -2), -2)


def by_slices(x: jax.Array, kernel: jax.Array, plan: Plan) -> jax.Array:
    """A sum of slices, each times its weights."""
    *window, inputs, out = kernel.shape
    # For each input channel of a group, a copy of it in the place of each output channel.
    copies = jnp.repeat(jnp.moveaxis(_grouped(x, plan.groups), -1, 0), out // plan.groups, -1)
    padded = plan.pad(copies)

    def add_tap(total: jax.Array, tap: Any) -> tuple[jax.Array, None]:
        start, weights = tap
        seen = _seen(padded, start, plan.places, plan)
        return functools.reduce(jnp.add, (seen[i] * expand(weights[i], x.ndim) for i in range(inputs)), total), None

    total = jnp.zeros((len(x), *plan.places, out), x.dtype)
    taps = _starts(window, plan), kernel.reshape(-1, inputs, out)
    if math.prod(window) * inputs > MOST_UNROLLED:
        return lax.scan(add_tap, total, taps, unroll=8 // inputs)[0]
    return functools.reduce(lambda total, tap: add_tap(total, tap)[0], zip(*taps, strict=True), total)


def _grouped(x: jax.Array, groups: int) -> jax.Array:
    return x.reshape(*x.shape[:-1], groups, -1)


def _starts(window: Sequence[int], plan: Plan) -> np.ndarray[Any, Any]:
    """Where each tap's slice starts."""
    return np.indices(window, np.int32).reshape(len(window), -1).T * np.array(plan.kernel_dilations, np.int32)


def _seen(padded: jax.Array, start: Any, places: Sequence[int], plan: Plan, last: int = -2) -> jax.Array:
    """A tap's slice, of an array whose spatial axes end with the axis `last`."""
    starts, sizes, strides = [np.int32(0)] * padded.ndim, list(padded.shape), [1] * padded.ndim
    for i, axis in enumerate(range(last + 1 - len(places), last + 1)):
        starts[axis], sizes[axis], strides[axis] = start[i], (places[i] - 1) * plan.strides[i] + 1, plan.strides[i]
    return lax.slice(
        lax.dynamic_slice(padded, starts, sizes, allow_negative_indices=False), [0] * len(sizes), sizes, strides
    )


def _pull_back(methods: Methods, _: Wanted, x: jax.Array, kernel: jax.Array, cotangent: jax.Array, plan: Plan) -> Any:
    window, adjoint = kernel.shape[:-2], _adjoint(plan, x.shape[1:-1], kernel.shape[:-2])
    if math.prod(plan.input_dilations) == 1:
        d_kernel = _kernel_gradient(methods, widen(x), widen(cotangent), window, plan)
    else:  # the adjoint has strides in place of the zeros between elements
        d_kernel = _turned(_kernel_gradient(methods, widen(cotangent), widen(x), window, adjoint), plan.groups)
    return _run(methods, cotangent, _turned(kernel, plan.groups), adjoint), d_kernel.astype(kernel.dtype)


def _adjoint(plan: Plan, sizes: Sequence[int], window: Sequence[int]) -> Plan:
    """The convolution that takes the result's gradient to the input's."""
    padding = []
    for axis, (before, _) in enumerate(plan.padding):
        reach = (window[axis] - 1) * plan.kernel_dilations[axis]
        unused = (sizes[axis] - 1) * plan.input_dilations[axis] - (plan.places[axis] - 1) * plan.strides[axis]
        padding.append((reach - before, unused + before))
    return Plan(plan.input_dilations, tuple(padding), plan.strides, plan.kernel_dilations, plan.groups, tuple(sizes))


def _turned(kernel: jax.Array, groups: int) -> jax.Array:
    """The adjoint's kernel: flipped, with the inputs and the outputs of each group swapped."""
    return lax.collapse(jnp.swapaxes(_grouped(lax.rev(kernel, range(kernel.ndim - 2)), groups), -1, -3), -2)


def _kernel_gradient(
    methods: Methods, x: jax.Array, cotangent: jax.Array, window: Sequence[int], plan: Plan
) -> jax.Array:
    """A sum over blocks of images, or of their rows, that stay in the cache."""
    starts, inputs = _starts(window, plan), x.shape[-1] // plan.groups
    method = methods.for_kernel(x, cotangent, plan)
    places = min(PLACES, MOST_HELD // (len(starts) * x.shape[-1]))

    def add_images(total: jax.Array, first: Any, count: int) -> Any:
        padded = plan.pad(lax.dynamic_slice_in_dim(x, first, count, allow_negative_indices=False))

        def add_rows(total: jax.Array, row: Any, rows: int) -> Any:
            span = (rows - 1) * plan.strides[0] + int(starts[-1, 0]) + 1
            seen = _block(padded, (np.int32(0), row * plan.strides[0]), (count, span))
            return total + method(seen, _block(cotangent, (first, row), (count, rows)), starts, plan)

        return fold_blocks(add_rows, total, plan.places[0], places // math.prod(plan.places[1:]))

    total = jnp.zeros((len(starts), inputs, cotangent.shape[-1]), x.dtype)
    total = fold_blocks(add_images, total, len(x), places // math.prod(plan.places))
    return jnp.reshape(total, (*window, inputs, -1))


def _block(x: jax.Array, starts: Sequence[Any], sizes: Sequence[int]) -> jax.Array:
    starts = (*starts, *[np.int32(0)] * (x.ndim - 2))
    return lax.dynamic_slice(x, starts, (*sizes, *x.shape[2:]), allow_negative_indices=False)


def gradient_by_channels(x: jax.Array, slopes: jax.Array, starts: Any, plan: Plan) -> Any:
    """For one input and one output in a group: each tap's slice times the cotangent, summed over the places."""
    # A few bands of rows are added up first, since that loop takes its slices without copying them.
    rows, *others = slopes.shape[1:-1]
    bands = next(count for count in range(8, 0, -1) if rows % count == 0)
    step = np.array([rows // bands * plan.strides[0]] + [0] * len(others), np.int32)

    def of_tap(start: Any) -> Any:
        seen = (_seen(x, start + band * step, (rows // bands, *others), plan) for band in range(bands))
        return functools.reduce(jnp.add, map(jnp.multiply, seen, jnp.split(slopes, bands, 1)))

    return lax.collapse(lax.map(of_tap, starts), 1, -1).sum(1, keepdims=True)


def gradient_by_taps(x: jax.Array, slopes: jax.Array, starts: Any, plan: Plan) -> jax.Array:
    """For one group: a matrix product for each tap."""
    # Without the barrier XLA would fold the transpose into the product, and take a slower product for it.
    rows = lax.optimization_barrier(lax.collapse(slopes, 0, -1).T)
    products = lax.map(lambda start: rows @ lax.collapse(_seen(x, start, slopes.shape[1:-1], plan), 0, -1), starts)
    return products.mT  # type: ignore[no-any-return]


def gradient_by_patches(x: jax.Array, slopes: jax.Array, starts: Any, plan: Plan) -> jax.Array:
    """One product for each group, with the slices of all the taps as its rows."""
    planes = jnp.moveaxis(x, -1, 0)

    def add_tap(patches: jax.Array, tap: Any) -> tuple[jax.Array, None]:
        seen = _seen(planes, tap[1], slopes.shape[1:-1], plan, -1)
        return lax.dynamic_update_index_in_dim(patches, seen, tap[0], 1, allow_negative_indices=False), None

    patches = jnp.zeros((len(planes), len(starts), *slopes.shape[:-1]), x.dtype)
    patches, _ = lax.scan(add_tap, patches, (np.arange(len(starts), dtype=np.int32), starts))
    columns = jnp.swapaxes(_grouped(lax.collapse(slopes, 0, -1), plan.groups), 0, 1)
    products = patches.reshape(plan.groups, -1, columns.shape[1]) @ columns
    return lax.collapse(products.reshape(plan.groups, -1, len(starts), columns.shape[2]).transpose(2, 1, 0, 3), -2)
