"""Holding a callable to the signature that its annotation declares.

A function that is an argument is wrapped, and each of its calls is checked. A record cannot be, since it must keep its
structure for gradients and optimisers, and neither can what a record holds. Those are traced on the declared arguments.
"""

import contextlib
import copy
import inspect
import types
from collections.abc import Iterator
from typing import Any

import jax

from dsl._checker.plan.unknowns import dtypes_of, filled, value_of
from dsl._compat.symbolic import active_path
from dsl._core.precision import as_body, widening
from dsl._core.proof import state
from dsl._signatures import likeness
from dsl._signatures.binding import Binder, TypedCallable
from dsl._signatures.signature import Signature, argument_error, error_for
from dsl._signatures.types import NONE, CallableType, ChoiceType, ScalarType, UnionType, dimension_names, show_type
from dsl._sizes.expressions import names_in
from dsl._sizes.space import primes
from typeclasses import DTypeError


def check_arguments(typed: TypedCallable, known: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Binder:
    """The sizes of one call. Those that `known` lacks are bound anew in each."""
    type_, _, path, names = typed
    try:
        given = type_.python.bind(*args, **kwargs).arguments
    except TypeError as error:
        summary = f"{_name(path)} is declared as {show_type(type_)}, but this call does not fit: {error}"
        raise DTypeError(summary, code="argument-type") from None
    binder = known.fork()
    for name, parameter in zip(type_.python.parameters, type_.parameters, strict=True):
        if name in given:
            binder.bind(parameter, given[name], name, names)
    binder.settle()
    if binder.faults:
        raise argument_error(_name(path), binder.faults[0])
    return binder


def check_result(typed: TypedCallable, binder: Binder, result: Any) -> None:
    binder.bind(typed.type_.result, result, "result", typed.names)
    binder.settle()
    for fault in binder.faults[:1]:
        part = "" if fault.path == "result" else f" for {fault.path}"
        summary = f"{_name(typed.path)} returns {fault.found}{part}, but is declared to return {fault.declared}"
        raise error_for(fault, summary, "callable")


def own_names(type_: CallableType) -> tuple[list[str], list[str]]:
    """The dimensions that a callable's arguments give, and those that only its result does."""
    given = dict.fromkeys(name for parameter in type_.parameters for name in dimension_names(parameter))
    return list(given), [name for name in dict.fromkeys(dimension_names(type_.result)) if name not in given]


def _name(path: str) -> str:
    return f"`{path.removesuffix('.__call__')}`"


def _learn(typed: TypedCallable, known: Binder, call: Binder) -> None:
    """A dimension that only a callable's result has is one size for the rest of the scope."""
    for name in (name for own in own_names(typed.type_)[1] for name in names_in(typed.names.resolve(own))):
        if name in call.sizes:
            known.sizes.setdefault(name, call.sizes[name])


class Held:
    """A function whose calls are checked until the typed call that it was given to returns."""

    def __init__(self, typed: TypedCallable, known: Binder) -> None:
        self.__wrapped__, self._typed = typed.value, typed
        self._known: Binder | None = known
        self._trace = active_path(), state.checking

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._known is None or self._trace != (active_path(), state.checking):  # a callee's proof has other sizes
            return self.__wrapped__(*args, **kwargs)
        binder = check_arguments(self._typed, self._known, args, kwargs)
        check_result(self._typed, binder, result := self.__wrapped__(*args, **kwargs))
        _learn(self._typed, self._known, binder)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == bare(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return bare, (self.__wrapped__,)

    def release(self) -> None:
        self._known = None


def bare(value: Any) -> Any:
    return bare(value.__wrapped__) if type(value) is Held else value


def is_wrapped(signature: Signature, typed: TypedCallable) -> bool:
    is_argument = typed.path in signature.python.parameters and typed.names.around is None
    return is_argument and jax.tree_util.all_leaves([typed.value])


@contextlib.contextmanager
def holding(
    signature: Signature, binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """The arguments for the body, once `binder` has checked them. Each callable among them is held to its type."""
    if not binder.callables:
        yield args, kwargs
        return
    positions = dict(zip(signature.positional, range(len(args)), strict=False))
    passed, named, held = list(args), dict(kwargs), []
    for typed in list(binder.callables):
        if is_wrapped(signature, typed) and typed.path in positions:
            passed[positions[typed.path]] = wrapper = Held(typed, binder)
        elif is_wrapped(signature, typed) and typed.path in named:
            named[typed.path] = wrapper = Held(typed, binder)
        else:
            try_out(typed, binder)
            continue
        held.append(wrapper)
    try:
        yield tuple(passed), named
    finally:
        for wrapper in held:
            wrapper.release()


def try_out(typed: TypedCallable, known: Binder) -> bool:
    """Trace a callable on the declared arguments, and raise if it returns another type than is declared.

    If it raises, nothing is learnt: the arguments may have a dtype that it never meets, and a real call will tell.
    Only then is the answer False.
    """
    type_, function, _, names = typed
    binder = known.fork()
    wanted = [name for own in own_names(type_)[0] for name in names_in(names.resolve(own))]
    missing, plain = [n for n in wanted if n not in binder.sizes], {n for n in wanted if "*" not in n}
    if state.is_trying_out or (plain and plain.issubset(missing)):  # such a scope has no use for it
        return True
    binder.sizes |= {n: (size,) if "*" in n else size for n, size in zip(missing, primes(), strict=False)}
    owner = getattr(function, "__self__", function)
    if inspect.ismethod(function) and jax.tree_util.all_leaves([owner]) and not isinstance(owner, type):
        function = types.MethodType(function.__func__, copy.copy(owner))  # it may keep what it is given
    dtypes, found = [*dtypes_of(owner), *known.dtypes_seen], []

    def run() -> None:
        args, kwargs = _arguments(typed, binder, dtypes)
        call = check_arguments(typed, binder, args, kwargs)
        found.append((call, jax.tree.map(likeness.abstract, as_body(function)(*args, **kwargs))))

    outer = state.calls, state.reuse
    state.is_trying_out, state.calls, state.reuse = True, None, None
    try:
        with contextlib.suppress(Exception):
            widening("a callable", lambda: jax.eval_shape(lambda: run()), owner)
    finally:
        state.is_trying_out, (state.calls, state.reuse) = False, outer
    for call, result in found[-1:]:
        check_result(typed, call, result)
        if {n for own in dimension_names(type_.result) for n in names_in(names.resolve(own))}.issuperset(missing):
            _learn(typed, known, call)  # the sizes that were made up only pass through
    return bool(found)


def _arguments(typed: TypedCallable, binder: Binder, dtypes: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    type_, values = typed.type_, dict[str, Any]()
    for (name, parameter), declared in zip(type_.python.parameters.items(), type_.parameters, strict=True):
        if parameter.default is not parameter.empty:
            continue
        if isinstance(declared, UnionType) and NONE in declared.options:
            values[name] = None
        elif isinstance(declared, ChoiceType):
            values[name] = declared.values[0]
        elif isinstance(declared, ScalarType) and declared.cls in (int, float):
            values[name] = binder.sizes.get(str(typed.names.resolve(name)), declared.cls(1))
        else:
            values[name] = filled(value_of(declared, name, typed.names, binder, dtypes))
    call = inspect.BoundArguments(type_.python, values)
    return call.args, call.kwargs
