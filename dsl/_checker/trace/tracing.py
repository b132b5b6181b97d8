"""One run of a case on shapes alone, at symbolic or at concrete sizes."""

import contextlib
import dataclasses
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from dsl._checker.case import Case, Inputs, Sizes
from dsl._checker.ir.sources import indexing_codes
from dsl._checker.outcome import Declaration, Error
from dsl._checker.plan.mapped import size_of_axis
from dsl._checker.plan.unknowns import ASSUMED
from dsl._checker.trace.calling import Progress, call_checked
from dsl._checker.trace.deadline import deadline, memory_limit
from dsl._checker.trace.effects import emptying
from dsl._checker.trace.errors import read_error
from dsl._checker.trace.lemmas import Lemmas
from dsl._checker.trace.path import SymbolicPath, TooManyBranches
from dsl._checker.trace.results import declared_arrays
from dsl._checker.trace.subject import Subject
from dsl._compat.frames import Owner, is_unknown, owner_of
from dsl._compat.jaxprs import equations, frames_of
from dsl._compat.symbolic import active_path, watching
from dsl._core.precision import as_body, as_if_eager, flag_on_if_widened, is_transformed, widening_afresh
from dsl._core.proof import checks_running, state
from dsl._core.sizes import is_symbolic
from dsl._sizes.expressions import Expr, evaluate

Observer: TypeAlias = Callable[[FrameType, str, Any], None]
"""Hears `sys.settrace`'s events for the function's own frames."""

_cache_key = jax.make_user_context(None)
"""Code runs a little differently in a check, so JAX must not serve a real call from a check's trace, or the reverse."""


@dataclasses.dataclass
class Trace(Progress):
    jaxpr: Any = None
    exception: BaseException | None = None
    error: Error | None = None
    claim: Expr | None = None
    """The path's last false claim when the error was raised. JAX's caches make others afterwards."""
    calls: list[Any] = dataclasses.field(default_factory=list)
    assumed: list[str] = dataclasses.field(default_factory=list)
    declared: list[Declaration] = dataclasses.field(default_factory=list)
    """The jaxpr's first results, if the function has promises."""
    has_indices: bool = False
    calls_jax: bool = False
    """Whether the user's code called JAX other than through an operator."""


def trace(
    subject: Subject,
    case: Case,
    sizes: Sizes | SymbolicPath,
    *,
    is_whole: bool = False,
    observer: Observer | None = None,
) -> Trace:
    """With `is_whole`, no typed call is taken from a lemma or, at concrete sizes, from JAX's caches.

    Listening is slow, so at concrete sizes only such a trace hears every use of a blank.
    """
    while True:
        result = _trace(subject, case, sizes, is_whole, observer)
        if subject.blanks is not None:
            subject.blanks.stop_if_used()
        if not (subject.trusts and subject.conversions.learn(result.exception)):
            return result
        if isinstance(sizes, SymbolicPath):
            sizes.gap = sizes.minor_gap = None


def _trace(
    subject: Subject, case: Case, sizes: Sizes | SymbolicPath, is_whole: bool, observer: Observer | None
) -> Trace:
    path = sizes if isinstance(sizes, SymbolicPath) else None
    lemmas = None if is_whole or observer or not path else subject.lemmas
    watched = watching(path) if path or active_path() else contextlib.nullcontext()
    # What passed only with stand-ins for conversions must not be served to a trace at concrete sizes.
    key = (len(subject.conversions.modules), subject.watch.cache_key) if path else object() if is_whole else 1
    listening = subject.watch.listening(
        subject.code.co_filename,
        at_spots=bool(path) and not observer,
        for_blanks=case.has_blanks and bool(path or is_whole) and not observer,
        notes_starts=bool(path) and subject.reach.has_imports and subject.seeks_proof and not observer,
    )
    subject.traces += 1
    with checking(key), watched, deadline(), memory_limit(), emptying(subject.reach.caches), listening:

        def run(lemmas: Lemmas | None) -> tuple[Trace, list[Any]]:
            attempt = functools.partial(_run, subject, case, sizes, observer, lemmas)
            result = widening_afresh(attempt, case.dtypes, lambda traced: traced.exception)
            differences = _compare_reshapes(subject, case, result, path)
            if path and not result.error:
                codes = indexing_codes(result.jaxpr, claims_only=not subject.is_thorough)
                result.has_indices = codes is not None
                if subject.lemmas.bar(codes or ()) and lemmas:  # each call has its own indices to prove
                    return run(lemmas)
            return result, differences

        result, differences = run(lemmas)
        if lemmas and path and not result.error and not lemmas.account_for(path, differences):
            lemmas.clear()
            result, _ = run(None)
        if lemmas and result.error:
            lemmas.clear()  # what is proved of a trace is proved only once all of it has been read
        subject.has_typed_callees |= bool(result.calls)
        result.assumed += subject.watch.assumed
        return result


def _run(
    subject: Subject, case: Case, at: Sizes | SymbolicPath, observer: Observer | None, lemmas: Lemmas | None
) -> Trace:
    result, signature = Trace(), subject.signature
    is_eager = not ((signature.is_compiled and not case.is_bare) or is_transformed())
    called = dataclasses.replace(signature, function=subject.decorators.bare) if case.is_bare else signature
    are_unknown = isinstance(at, SymbolicPath) and not case.is_pinned
    floats = [name for name in case.floats if are_unknown or name in case.traced]

    def run(arrays: list[Any], scalars: list[Any]) -> list[Any]:
        ints = {name: sizes[name] - sizes[f"-{name}"] for name in case.ints if are_unknown}
        ints |= {name: sizes[name] for name in case.sized}
        numbers = case.numbers | ints | dict(zip(floats, scalars, strict=True))
        inputs = Inputs(arrays, sizes, numbers, case.validates, case.alternates)
        state.reuse = lemmas.caller(at) if lemmas and isinstance(at, SymbolicPath) else None
        state.calls, state.trusts = result.calls, subject.trusts
        # Caught in here, an error still has JAX's frames, which tell who raised it.
        try:
            with _observing(subject, observer), subject.conversions.standing_in(is_eager, signature.uses_tensors):
                built = {name: build(inputs) for name, build in case.arguments.items()}
                with contextlib.suppress(Exception):  # an argument need not be a tree that JAX can read
                    case.labels = case.labels or _labels(built, arrays)
                with as_if_eager(built) if is_eager else contextlib.nullcontext():
                    of_result = {name: sizes[name] for name in case.loose.of_result}
                    value = call_checked(called, built, result, case.call.keywords if case.call else (), **of_result)
            returned = declared_arrays(signature, built, value) if signature.promises else []
            result.declared = [declaration for declaration, _ in returned]
            leaves = (leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.core.Tracer))
            return [*(array for _, array in returned), *leaves]
        except (Exception, SystemExit, TooManyBranches) as exception:
            _note(subject, case, result, exception, arrays)
            return []

    try:
        sizes: dict[str, Any] = (at.sizes() if isinstance(at, SymbolicPath) else at) | case.fixed
        arrays = [
            jax.ShapeDtypeStruct([evaluate(size, sizes) for size in shape], dtype, weak_type=index in case.weak)
            for index, (shape, dtype) in enumerate(case.arrays)
        ]
        scalar = jax.ShapeDtypeStruct((), jnp.result_type(float), weak_type=True)
        axes = [(name, sizes[size_of_axis(name)]) for name in case.axes]
        with flag_on_if_widened():
            result.jaxpr = jax.make_jaxpr(as_body(run), axis_env=axes or None)(arrays, [scalar] * len(floats))
    except (Exception, TooManyBranches) as exception:
        if result.error is None:
            _note(subject, case, result, exception)
    finally:
        for undo in subject.undo:
            undo()
    return result


def _labels(built: dict[str, Any], arrays: list[Any]) -> dict[int, str]:
    places = {id(array): place for place, array in enumerate(arrays)}
    paths = ((name, *item) for name, value in built.items() for item in jax.tree.leaves_with_path(value))
    return {
        places[id(leaf)]: name + jax.tree_util.keystr(path).removesuffix(".array")
        for name, path, leaf in paths
        if id(leaf) in places
    }


def _note(subject: Subject, case: Case, result: Trace, exception: BaseException, arrays: Any = ()) -> None:
    result.claim, result.exception = getattr(active_path(), "last_claim", None), exception
    error = read_error(subject.signature, case, exception, result.has_arguments, arrays)
    result.error = dataclasses.replace(error, swaps_axes=any(fault.is_swap for fault in result.faults))


def _compare_reshapes(subject: Subject, case: Case, result: Trace, path: SymbolicPath | None) -> list[Any]:
    """JAX does not count the elements on the two sides of a reshape. Gives the differences that only facts make 0."""
    differences = []
    try:
        for equation in equations(result.jaxpr) if result.jaxpr else ():
            subject.equations += 1
            if equation.primitive.name == "custom_lin" and path:  # JAX raises only when it comes to run this
                path.give_up("a `custom_vjp` function is differentiated in forward mode, which it has no rule for")
            if case.axes and path and (equation.params.get("perm") or equation.params.get("axis_index_groups")):
                path.give_up("a collective lists the positions of its axis, which fit only one size of it")
            if equation.primitive.name in ("pure_callback", "io_callback") and _is_users(equation, subject):
                result.assumed.append("its callbacks run, and return what they declare")
            if equation.primitive.name == "name" and equation.params["name"].startswith(ASSUMED):
                result.assumed.append(equation.params["name"].removeprefix(ASSUMED))
            if equation.primitive.name == "reshape" and not result.error:
                before, after = (math.prod(side[0].aval.shape) for side in (equation.invars, equation.outvars))
                if not (path.decide(before - after, "==") if path else before == after):
                    raise TypeError(f"cannot reshape {before} elements into {after}")
                differences += [before - after] if is_symbolic(before - after) else []
    except (TypeError, TooManyBranches) as exception:
        _note(subject, case, result, exception)
    return differences


def _is_users(equation: Any, subject: Subject) -> bool:
    files = (code.co_filename for code, _ in frames_of(equation))
    caller = next((file for file in files if owner_of(file) not in (Owner.JAX, Owner.PYTHON)), None)
    return caller is not None and is_unknown(caller, subject.code.co_filename)


class _WhileChecking(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return state.checking


class _WarningInACheck(Warning, metaclass=_WhileChecking):
    """Any warning of a thread that is checking: it would be about sizes that the user never chose."""


@contextlib.contextmanager
def checking(cache_key: object = 1) -> Iterator[None]:
    outer = vars(state).copy()
    state.checking, state.scope, state.reuse, state.calls = True, None, None, None
    state.trusts = state.is_trying_out = False
    # `warnings.catch_warnings` would undo what other threads do meanwhile, and silence them.
    filters, silence = warnings.filters, ("ignore", None, _WarningInACheck, None, 0)
    filters.insert(0, silence)  # type: ignore[attr-defined]
    checks_running.append(None)
    try:
        with _cache_key(cache_key):
            yield
    finally:
        checks_running.pop()
        with contextlib.suppress(ValueError):  # the body has reset the filters
            filters.remove(silence)  # type: ignore[attr-defined]
        vars(state).clear()
        vars(state).update(outer)


@contextlib.contextmanager
def _observing(subject: Subject, observer: Observer | None) -> Iterator[None]:
    if observer is None:
        yield
        return

    def follow(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "call" and frame.f_code not in subject.signature.codes:
            return None
        observer(frame, event, argument)
        return follow

    outer = sys.gettrace()
    sys.settrace(follow)
    try:
        yield
    finally:
        sys.settrace(outer)
