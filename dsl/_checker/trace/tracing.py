"""One run of a function on shapes alone, at symbolic or at concrete sizes."""

import contextlib
import dataclasses
import functools
import gc
import inspect
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from dsl._checker.case import Case, Inputs
from dsl._checker.report.places import place_of
from dsl._checker.trace.deadline import deadline, memory_limit
from dsl._checker.trace.lemmas import Lemmas
from dsl._checker.trace.path import SymbolicPath, TooManyBranches
from dsl._compat.frames import Owner, Site, is_installed, owner_of, traceback_entries
from dsl._compat.jaxprs import equations
from dsl._compat.symbolic import active_path, watching
from dsl._core.precision import as_body, as_if_eager, flag_on_if_widened, is_transformed, widening_afresh
from dsl._core.proof import checks_running, state
from dsl._core.records import is_record_class
from dsl._core.sizes import describe, is_symbolic
from dsl._core.tensor import TensorBase
from dsl._signatures.binding import Binder
from dsl._signatures.signature import Signature, argument_error
from dsl._signatures.types import RecordType
from dsl._sizes.expressions import Expr, evaluate

Observer: TypeAlias = Callable[[FrameType, str, Any], None]
"""Hears `sys.settrace`'s events for the function's own frames."""

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclasses.dataclass
class Trace:
    stage: Literal["arguments", "body", "result"] = "arguments"
    error: BaseException | None = None
    """What stopped the trace at its stage."""
    operands: tuple[str, ...] = ()
    """The types of the variables in the expression that failed."""
    claim: Expr | None = None
    """The path's last false claim when the error was raised. JAX's caches make others afterwards."""
    arrays: Sequence[Any] = ()
    """The traced arrays of the arguments."""
    jaxpr: Any = None


def trace(
    signature: Signature,
    case: Case,
    sizes: dict[str, int] | SymbolicPath,
    numbers: dict[str, Any],
    observer: Observer | None = None,
    lemmas: Lemmas | None = None,
) -> Trace:
    """Trace a case. A plain int or float that `numbers` lacks is left unknown, which takes a symbolic path."""
    path = sizes if isinstance(sizes, SymbolicPath) else None
    with checking(), watching(path) if path or active_path() else contextlib.nullcontext(), deadline(), memory_limit():
        try:
            known = sizes.sizes() if isinstance(sizes, SymbolicPath) else sizes
            shapes = [[evaluate(size, known) for size in shape] for shape, _ in case.arrays]
        except NotImplementedError:  # JAX has no symbolic `2**n`
            return Trace(error=TypeError("a symbolic size cannot be an exponent"))

        def run(lemmas: Lemmas | None) -> Trace:
            attempt = functools.partial(_run, signature, case, known, shapes, numbers, observer, lemmas)
            return widening_afresh(attempt, case.dtypes, lambda traced: traced.error)

        result = run(lemmas)
        differences = _compare_reshapes(result, path)
        if lemmas and path and result.error is None and not lemmas.account_for(path, differences):
            lemmas.clear()
            _compare_reshapes(result := run(None), path)
        if lemmas and path and result.error is not None:
            lemmas.clear()  # what is proved of a trace is proved only once all of it has been read
        return result


def _run(
    signature: Signature,
    case: Case,
    sizes: dict[str, Any],
    shapes: Any,
    numbers: dict[str, Any],
    observer: Any,
    lemmas: Lemmas | None,
) -> Trace:
    result = Trace()
    ints = {name: sizes[name] - sizes[f"-{name}"] for name in case.ints if name not in numbers}
    floats = [name for name in case.floats if name not in numbers]
    is_eager = not (signature.is_compiled or is_transformed())

    def run(arrays: list[Any], scalars: list[Any]) -> list[Any]:
        inputs = Inputs(arrays, sizes, numbers | ints | dict(zip(floats, scalars, strict=True)))
        path = active_path()
        state.reuse = lemmas.caller(path) if lemmas and isinstance(path, SymbolicPath) else None
        known_as = lemmas.subject if lemmas and signature.is_positional else None
        # Caught in here, an error still has JAX's frames, which tell who raised it.
        try:
            with _observing(signature, observer):
                built = {name: build(inputs) for name, build in case.arguments.items()}
                call = functools.partial(call_checked, signature, built, result)
                if known_as and state.reuse:
                    call = functools.partial(state.reuse, known_as, ((*built.values(),), {}), call)
                with as_if_eager(built) if is_eager else contextlib.nullcontext():
                    value = call()
            return [leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.core.Tracer)]
        except (Exception, SystemExit, TooManyBranches) as error:
            result.claim, result.arrays = getattr(active_path(), "last_claim", None), arrays
            result.error, result.operands = error, _operands(error)
            return []

    arrays = [jax.ShapeDtypeStruct(shape, dtype) for shape, (_, dtype) in zip(shapes, case.arrays, strict=True)]
    scalar = jax.ShapeDtypeStruct((), jnp.result_type(float), weak_type=True)
    try:
        with flag_on_if_widened():
            result.jaxpr = jax.make_jaxpr(as_body(run))(arrays, [scalar] * len(floats))
    except (Exception, TooManyBranches) as error:
        result.error = result.error or error
    return result


def call_checked(signature: Signature, built: dict[str, Any], progress: Trace) -> Any:
    call = inspect.BoundArguments(signature.python, built)
    call.apply_defaults()
    cls = signature.owner.cls if signature.owner and signature.name.endswith(".__init__") else None
    binder = signature.check_arguments(dict(list(call.arguments.items())[cls is not None :]))
    progress.stage, state.scope = "body", signature.scope(binder)
    if cls is None:
        value = signature.function(*call.args, **call.kwargs)
        progress.stage, state.scope = "result", None
        signature.check_result(binder, value)
    else:
        value = cls(*call.args[1:], **call.kwargs)
        progress.stage, state.scope = "result", None
        _check_instance(signature, binder, value)
    return value


def _check_instance(signature: Signature, binder: Binder, instance: Any) -> None:
    if signature.record is not None:
        binder.bind(RecordType(type(instance), is_self=True), instance, "self", signature.namespace)
        binder.settle()
        # Libraries wrap arrays in markers of their own, such as "not trainable", and leave the annotation alone.
        for fault in (fault for fault in binder.faults if fault.kind != "type" and "." not in fault.path):
            raise argument_error(type(instance).__name__, fault, "field")


def _operands(error: BaseException) -> tuple[str, ...]:
    """JAX's messages give bare shapes, so we name them. Sizes can be shown only while their path is watching."""
    entries = [e for e in traceback_entries(error) if not is_installed(e.tb_frame.f_code.co_filename)]
    entries = [e for e in entries if owner_of(e.tb_frame.f_code.co_filename) is Owner.USER]
    types = {}
    for entry in entries[-1:]:
        for name in re.findall(r"(?<![\w.])[^\W\d][\w.]*", place_of(Site(entry.tb_frame.f_code, entry.tb_lasti)).text):
            root, *fields = name.split(".")
            value = entry.tb_frame.f_locals.get(root)
            while fields and not isinstance(value, jax.Array | TensorBase):
                field = fields.pop(0)
                value = getattr(value, field, None) if is_record_class(type(value)) else None
                root += f".{field}"
            if isinstance(value, jax.Array | TensorBase):
                types[root] = describe(value)
    return (", ".join(f"{name}: {type_}" for name, type_ in types.items()),) if types else ()


def _compare_reshapes(result: Trace, path: SymbolicPath | None) -> list[Any]:
    """JAX does not count the elements on the two sides of a reshape. Gives the differences that only facts make 0."""
    differences = []
    try:
        for equation in equations(result.jaxpr) if result.error is None else ():
            if equation.primitive.name == "reshape":
                before, after = (math.prod(side[0].aval.shape) for side in (equation.invars, equation.outvars))
                if not (path.decide(before - after, "==") if path else before == after):
                    raise TypeError(f"cannot reshape {before} elements into {after}")
                differences += [before - after] if is_symbolic(before - after) else []
    except (TypeError, TooManyBranches) as error:
        result.stage, result.error, result.claim = "body", error, path.last_claim if path else None
    return differences


def has_indexing(jaxpr: Any) -> bool:
    return any(re.match("gather|scatter|dynamic_", equation.primitive.name) for equation in equations(jaxpr))


@contextlib.contextmanager
def checking() -> Iterator[None]:
    outer = state.checking, state.scope, state.reuse
    state.checking, state.scope = True, None
    checks_running.append(None)
    try:
        # Warnings would be about sizes that the user never chose.
        with warnings.catch_warnings(action="ignore"), _seldom_collecting():
            yield
    finally:
        checks_running.pop()
        state.checking, state.scope, state.reuse = outer


@contextlib.contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Most of what a trace makes lives until its end, so Python's usual collections would cost a quarter of a proof."""
    young, *older = gc.get_threshold()
    if not 0 < young < _OBJECTS_BETWEEN_COLLECTIONS:  # the user's choice, or that of a trace in progress
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


@contextlib.contextmanager
def _observing(signature: Signature, observer: Observer | None) -> Iterator[None]:
    if observer is None:
        yield
        return

    def follow(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "call" and frame.f_code not in signature.codes:
            return None
        observer(frame, event, argument)
        return follow

    outer = sys.gettrace()
    sys.settrace(follow)
    try:
        yield
    finally:
        sys.settrace(outer)
