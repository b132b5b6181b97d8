"""If, Loop and Scan.

Outside a trace they are Python's own `if` and `while`. Under one they become XLA's, unless a body needs the values of
its inputs or changes their shapes: then a loop whose length is known is unrolled, and any other cannot be compiled.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import dsl
from dsl._core.precision import NeedsX64, x64_enabled
from dsl._core.sizes import describe, is_symbolic
from dsl._ops import Tensor
from dsl._ops.axes import position
from dsl._ops.host import NeedsValues
from dsl.onnx._errors import ModelError, needs_values
from dsl.onnx._guards import any_fault, collecting, report
from dsl.onnx._lowerings.common import only
from dsl.onnx._table import Body, lowering, read_number, require
from dsl.onnx._values import HOST_ONLY, Value, host, is_known, is_tracing, map_tensors, tensors_in, to_device
from typeclasses import TensorTypeError

_MOST_UNROLLED = 4
"""Loops this short are unrolled, which keeps what they compute from shapes known."""
Step = Callable[[Tensor, Sequence[Value], Sequence[Tensor]], tuple[Value, list[Value], list[Value]]]
"""From the count, the carried values and this step's slices, to the condition, the carried values and the items."""


def _placed(values: Sequence[Value], operator: str) -> list[Any]:
    if any(x.dtype in HOST_ONLY for x in tensors_in(values)):
        raise needs_values(f"{operator} passes strings, which stay on the host")
    return [map_tensors(lambda x: to_device(x, operator), value) for value in values]


def _types(values: Any) -> Any:
    leaves, structure = jax.tree.flatten(values)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def _truth(operator: str, flag: Value) -> Any:
    """A Python bool if the flag is known, or else an array with no axes."""
    if not isinstance(flag, Tensor) or flag.dtype != np.bool_:
        raise ModelError(f"{operator} needs a bool tensor for its condition, but got {describe(flag)}")
    return bool(read_number(flag, operator, "cond")) if is_known(flag) else only(operator, "cond", flag).array


@lowering("If", options=(0,))
def branch(condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    chosen = _truth("If", condition)
    if isinstance(chosen, bool):
        return tuple((then_branch if chosen else else_branch)())
    types = []

    def traced(body: Body) -> tuple[list[Any], jax.Array]:
        with collecting() as faults:
            results = _placed(body(), "If")
        types.append(_types(results))
        if types[-1] != types[0]:
            raise needs_values("the branches of If give different types, and its condition is being traced")
        return results, any_fault(faults)

    try:
        results, failed = lax.cond(chosen, lambda: traced(then_branch), lambda: traced(else_branch))
    except (TensorTypeError, IndexError) as error:
        if isinstance(error, NeedsX64):
            raise
        # The branch that fails may be one that these inputs never take.
        raise needs_values(f"the condition of If is being traced, and a branch fails ({error})") from None
    report(failed)
    return tuple(results)


def _unrolled(
    operator: str, step: Step, count: int | None, carried: Sequence[Value], scanned: Sequence[Tensor]
) -> list[Value]:
    rows = []
    for index in itertools.count() if count is None else range(count):
        condition, carried, items = step(host(index, np.int64), carried, [x[index] for x in scanned])
        rows.append(items)
        going = _truth(operator, condition)
        if not isinstance(going, bool):
            raise needs_values(f"how many times {operator} runs depends on values that are being traced")
        if not going:
            break
    columns: Any = zip(*rows, strict=True)
    return [*carried, *(dsl.stack([to_device(x, operator) for x in column]) for column in columns)]


def _traced_step(operator: str, step: Step, index: Any, carried: list[Any], slices: Sequence[Tensor]) -> Any:
    with collecting() as faults:
        condition, results, items = step(Tensor(index), carried, slices)
    results = _placed(results, operator)
    if _types(results) != _types(carried):
        raise needs_values(f"the body of {operator} changes the types of the values that it carries")
    return _truth(operator, condition), results, _placed(items, operator), any_fault(faults)


def _index_dtype() -> type:
    """With the flag off, Scan still runs, since it never reads its count, and Loop raises when it widens it."""
    return np.int64 if x64_enabled() else np.int32


class _MayStop(Exception):
    """A loop's condition is not always true."""


def _scanned(operator: str, step: Step, count: int, carried: Sequence[Value], scanned: Sequence[Tensor]) -> list[Value]:
    def once(state: Any, inputs: Any) -> Any:
        (values, failed), (index, slices) = state, inputs
        going, values, items, fault = _traced_step(operator, step, index, values, slices)
        if going is not True and (is_symbolic(count) or count):
            raise _MayStop
        return (values, failed | fault), items

    start = _placed(carried, operator), jnp.asarray(False)
    (results, failed), stacks = lax.scan(once, start, (lax.iota(_index_dtype(), count), _placed(scanned, operator)))
    report(failed)
    return [*results, *stacks]


def _repeated(step: Step, limit: Any, going: Any, carried: Sequence[Value]) -> list[Value]:
    def once(state: Any) -> Any:
        index, _, values, failed = state
        going, values, items, fault = _traced_step("Loop", step, index, values, ())
        if items:
            raise needs_values("the length of Loop's scan outputs depends on values that are being traced")
        return index + 1, jnp.asarray(going), values, failed | fault

    start = jnp.zeros((), _index_dtype()), jnp.asarray(going), _placed(carried, "Loop"), jnp.asarray(False)
    *_, results, failed = lax.while_loop(lambda s: s[1] if limit is None else s[1] & (s[0] < limit), once, start)
    report(failed)
    return results


def _iterate(
    operator: str, step: Step, count: int | None, carried: Sequence[Value], scanned: Sequence[Tensor] = ()
) -> list[Value]:
    """Run a loop that is known to start, unless `count` is 0."""
    if count is not None and not is_symbolic(count) and count == 0:
        # Only a trace can tell the shapes of the empty outputs.
        with jax.enable_x64(True), collecting():
            stacks = jax.eval_shape(lambda: _scanned(operator, step, 0, carried, scanned)[len(carried) :])
        return [*carried, *(host(np.zeros(x.shape, x.dtype)) for x in stacks)]
    if is_tracing() and (count is None or is_symbolic(count) or count > _MOST_UNROLLED):
        try:
            try:
                if count is not None:
                    return _scanned(operator, step, count, carried, scanned)
            except _MayStop:
                pass
            return _repeated(step, count, True, carried)
        except NeedsValues:
            if is_symbolic(count):
                raise
    try:
        return _unrolled(operator, step, count, carried, scanned)
    except NeedsValues:
        if count is None or count > _MOST_UNROLLED or scanned or not is_tracing():
            raise
    return _repeated(step, count, True, carried)


@lowering("Loop", options=(0, 1))
def loop(
    trips: Value = None, condition: Value = None, *carried: Value, body: Body, outputs: int | None
) -> tuple[Value, ...]:
    if trips is None and condition is None:
        raise ModelError("Loop has neither a trip count nor a condition, so it would never end")

    def step(index: Tensor, values: Sequence[Value], _: Sequence[Tensor]) -> tuple[Value, list[Value], list[Value]]:
        going, *results = body(index.astype(dsl.i64) if index.dtype != np.int64 else index, host(True), *values)
        if len(results) < len(carried):
            raise ModelError(f"the body of Loop must give a condition and {len(carried)} carried values")
        return host(True) if condition is None else going, results[: len(carried)], results[len(carried) :]

    going = True if condition is None else _truth("Loop", condition)
    if isinstance(trips, Tensor) and isinstance(trips.array, jax.core.Tracer):
        return tuple(_repeated(step, only("Loop", "M", to_device(trips, "Loop")).array, going, carried))
    count = None if trips is None else read_number(trips, "Loop", "M")
    if count is not None and not is_symbolic(count) and count >= 2**31 - 1 and condition is not None:
        count = None  # how exporters write a `while`
    if not isinstance(going, bool):
        return tuple(_repeated(step, count, going, carried))
    if not going or (count is not None and count <= 0):
        if outputs is not None and outputs <= len(carried):
            return carried
        count = 0
    return tuple(_iterate("Loop", step, count, carried))


@lowering("Scan")
def scan(*inputs: Value, body: Body, num_scan_inputs: int, version: int, **layout: list[int]) -> tuple[Value, ...]:
    if version < 9:
        return _scan_batch(inputs[0], inputs[1:], body=body, count=num_scan_inputs, directions=layout.get("directions"))
    require(1 <= num_scan_inputs <= len(inputs), f"Scan cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    states = len(inputs) - num_scan_inputs

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        axes, directions = (layout.get(f"scan_{side}_{part}") or [0] * count for part in ("axes", "directions"))
        require(len(axes) == len(directions) == count, f"Scan needs an axis and a direction for {count} {side}s")
        return list(zip(axes, directions, strict=True))

    def step(_: Tensor, values: Sequence[Value], slices: Sequence[Tensor]) -> tuple[Value, list[Value], list[Value]]:
        results = body(*values, *slices)
        if len(results) < states:
            raise ModelError(f"the body of Scan must give its {states} states")
        return host(True), results[:states], results[states:]

    scanned = []
    for x, (axis, backwards) in zip(tensors_in(inputs[states:]), layouts("input", num_scan_inputs), strict=True):
        leading = dsl.moveaxis(to_device(x, "Scan"), position("Scan", x, axis), 0)
        scanned.append(dsl.flip(leading, 0) if backwards else leading)
    count = scanned[0].shape[0]
    require(all(x.shape[0] == count for x in scanned), "Scan needs inputs of one length", *scanned)
    results = _iterate("Scan", step, count, inputs[:states], scanned)
    stacks = zip(tensors_in(results[states:]), layouts("output", len(results) - states), strict=True)
    return *results[:states], *(dsl.moveaxis(dsl.flip(x, 0) if back else x, 0, axis) for x, (axis, back) in stacks)


def _scan_batch(
    lengths: Value, inputs: Sequence[Value], body: Body, count: int, directions: Any = None
) -> tuple[Value, ...]:
    """Opset 8's Scan, whose inputs have a batch axis in front."""
    if lengths is not None:
        raise ModelError("Scan-8 with sequence_lens is not supported")
    rows = zip(*(dsl.unstack(to_device(x, "Scan")) for x in tensors_in(inputs)), strict=True)
    results = [
        scan(*row, body=body, num_scan_inputs=count, version=9, scan_input_directions=directions) for row in rows
    ]
    return tuple(dsl.stack([to_device(x, "Scan") for x in column]) for column in zip(*results, strict=True))
