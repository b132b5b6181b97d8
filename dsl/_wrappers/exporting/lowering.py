"""From a function to a `jax.export.Exported`: prove it at the sizes asked for, then trace it once more."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dsl._checker.case import Case, Inputs
from dsl._checker.driver import Check
from dsl._checker.trace.calling import Progress, call_checked
from dsl._checker.trace.exploring import explore
from dsl._checker.trace.refuting import refutation
from dsl._checker.trace.tracing import checking
from dsl._compat.fusions import guard_fusions
from dsl._compat.symbolic import watching
from dsl._core.frames import boundary
from dsl._core.guards import without_guards
from dsl._core.precision import as_body, dtypes_in, flag_on_if_widened, widening_afresh
from dsl._core.records import field_names, is_record_class
from dsl._core.sizes import is_symbolic
from dsl._core.tensor import TensorBase
from dsl._signatures.shapes import parse_conditions
from dsl._signatures.signature import Signature
from dsl._sizes.expressions import evaluate
from dsl._wrappers.checking import Callee
from dsl._wrappers.exporting.inputs import Choices, plan_inputs
from dsl._wrappers.exporting.regions import FIX_SIZES, ExportPath, narrow, require_solvable, sole_region
from dsl._wrappers.families import as_error
from typeclasses import ShapeError

PLATFORMS = ("cpu", "cuda", "tpu")


@boundary
def export(
    function: Callable[..., Any],
    /,
    *,
    platforms: str | Sequence[str] = PLATFORMS,
    sizes: Mapping[str, int | Sequence[int | None]] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    static: Mapping[str, Any] | None = None,
    where: str = "",
) -> jax.export.Exported:
    """Compile a proved function once, for all sizes, into a program that takes and returns plain arrays.

    Each tensor of the signature is an input, and each record a dict of them. The program checks its inputs' sizes
    and the preconditions. What a bound method or a `functools.partial` holds becomes part of it.

    - `sizes` fixes dimensions, lengths of lists (`"len(xs)"`) and variadic axes (`"batch": (None, 8)`).
    - `dtypes` has a dtype for a `TypeVar`, a category such as `"Float"`, or a parameter. The rest are f32 or i32.
    - `static` gives the values of parameters and fields that are no inputs, where there is no default to take.
    - `where` adds preconditions.
    """
    platforms = (platforms,) if isinstance(platforms, str) else tuple(platforms)
    if not platforms or not set(platforms) <= {*PLATFORMS, "rocm"} or len(set(platforms)) < len(platforms):
        raise ValueError(f"`platforms` takes some of cpu, cuda, rocm and tpu, each once, but it is {platforms}")
    guard_fusions()
    callee = Callee.of("export", function)
    signature, bound = callee.signature, callee.bound
    choices = Choices("sizes", sizes), Choices("dtypes", dtypes), Choices("static", static)
    case, fixed = plan_inputs(signature, bound, *choices)
    narrow(signature.name, case, fixed, parse_conditions(where))
    require_solvable(signature.name, case, case.space())
    check = Check(signature)
    check.subject.trusts = False
    _require_proof(check, dataclasses.replace(case, is_bare=check.subject.decorators.may_change_it))
    path = sole_region(check.subject, case)
    require_solvable(signature.name, case, path.space)
    held = dtypes_in((bound, dict(static or {})))
    return widening_afresh(lambda: _lower(signature, case, path, platforms), [*held, *case.dtypes])


def _require_proof(check: Check, case: Case) -> None:
    outcome, name = explore(check.subject, case), check.subject.signature.name
    if outcome.fault is not None:
        raise as_error(refutation(check.subject, case, outcome.fault))
    if (callee := check.refuted_callee(outcome.calls)) is not None:
        raise as_error(callee[1])
    stopped = outcome.failure or (None if outcome.passed else outcome.rejection)
    if stopped is not None:
        raise ShapeError(f"{name} cannot be exported: {stopped.error}", code="export")
    if outcome.gap and case.space().minimums:
        raise ShapeError(f"{name} is not proved for all sizes: {outcome.gap}", FIX_SIZES, code="export")


def _lower(signature: Signature, case: Case, path: ExportPath, platforms: Sequence[str]) -> jax.export.Exported:
    def build(arrays: Sequence[Any]) -> dict[str, Any]:
        inputs = Inputs(arrays, sizes, dict(zip(case.floats, arrays[len(case.arrays) :], strict=True)))
        return {name: make(inputs) for name, make in case.arguments.items()}

    def run(*inputs: Any) -> Any:
        arrays = dict(zip(order, jax.tree.leaves(inputs), strict=True))
        with checking(), watching(path):
            result = as_body(call_checked)(signature, build([arrays[id(type_)] for type_ in types]), Progress())
            return _plain(result, _is_output)

    with watching(path), without_guards():
        sizes = path.sizes()
        types = [jax.ShapeDtypeStruct([evaluate(s, sizes) for s in shape], dtype) for shape, dtype in case.arrays]
        types += [jax.ShapeDtypeStruct((), jnp.result_type(float), weak_type=True) for _ in case.floats]
        plain = {n: _plain(v, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct)) for n, v in build(types).items()}
    inputs = {name: value for name, value in plain.items() if jax.tree.leaves(value)}
    order = [id(type_) for type_ in jax.tree.leaves(list(inputs.values()))]
    run.__name__ = signature.name
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in inputs]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    try:
        with flag_on_if_widened():
            exported = jax.export.export(jax.jit(run, keep_unused=True), platforms=platforms)(*inputs.values())
    except (jax.errors.InconclusiveDimensionOperation, NotImplementedError, ValueError) as error:
        summary = f"JAX cannot lower {signature.name} for {', '.join(platforms)} with its sizes left open"
        cause = str(error).strip().partition("\n")[0]
        raise ShapeError(summary, cause, f"{FIX_SIZES}, or name fewer `platforms`", code="export") from error
    if path.branches:
        raise ShapeError(
            f"{signature.name} cannot be exported: it compared other sizes when it was traced a second time",
            "its body must depend on its arguments alone, and not on a global or a counter that changes",
            code="export",
        )
    return exported


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex) or is_symbolic(leaf)


def _plain(value: Any, is_array: Callable[[Any], bool]) -> Any:
    """A value as arrays in dicts, lists and tuples, which a process without our classes can pass and read."""
    if isinstance(value, TensorBase):
        value = value.array
    if is_array(value):
        return value
    if is_record_class(type(value)):
        fields = {name: getattr(value, name) for name in field_names(type(value))}
        arrays = {name: v for name, v in fields.items() if any(hasattr(x, "shape") for x in jax.tree.leaves(v))}
        plain = {name: _plain(field, is_array) for name, field in arrays.items()}
        return {name: field for name, field in plain.items() if jax.tree.leaves(field)}
    if isinstance(value, Mapping):
        return {key: _plain(item, is_array) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_plain(item, is_array) for item in value)
    return [leaf for leaf in jax.tree.leaves(value) if is_array(leaf)] or None
