"""`@dsl.typed`, and `dsl.expect` inside its body."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import jax

from dsl._checker.plan.fitting import bare, holding, is_wrapped
from dsl._checker.plan.unknowns import dtypes_of, filled, value_of
from dsl._compat.frames import user_frame
from dsl._core.frames import boundary, hide_internals
from dsl._core.guards import Role, check_level
from dsl._core.names import enclosing_scope
from dsl._core.proof import Scope, state
from dsl._core.scopes import defining
from dsl._core.sizes import describe
from dsl._signatures.binding import Binder
from dsl._signatures.bounding import hold_to_bounds
from dsl._signatures.decorators import TRUSTED
from dsl._signatures.namespace import Namespace
from dsl._signatures.owners import is_method
from dsl._signatures.promises import Names, Promise, read_promises
from dsl._signatures.shapes import parse_shape
from dsl._signatures.signature import RESULT, Signature, read_signature
from dsl._signatures.types import ArrayType
from dsl._wrappers.contract import ATTRIBUTE, Contract, is_enclosed, local_names
from dsl._wrappers.families import Families, as_error, is_among_first_closures
from dsl._wrappers.memory import is_iterator, is_safe_to_keep, remember, types_of
from dsl._wrappers.pickling import picklable
from typeclasses import DTypeError, ShapeError

P = ParamSpec("P")
R = TypeVar("R")


@overload
def typed(
    function: Callable[P, R],
    /,
    *,
    where: str = "",
    prove: bool = True,
    independent: Names = (),
    causal: Names = (),
    trusted: bool = False,
) -> Callable[P, R]: ...
@overload
def typed(
    *, where: str = "", prove: bool = True, independent: Names = (), causal: Names = (), trusted: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
@picklable
@boundary
def typed(
    function: Any = None,
    /,
    *,
    where: str = "",
    prove: bool = True,
    independent: Names = (),
    causal: Names = (),
    trusted: bool = False,
) -> Any:
    """Hold a function to its annotations: prove each family of calls at its first, and check every call.

    `where` states preconditions on sizes, such as `"d % heads == 0, seq <= max_seq"`. The proof assumes them and
    each call checks them. With `prove=False`, only calls are checked. With `trusted=True`, the proofs of its
    callers also stay out of the body and take the annotations' word, as a kernel, a callback or a solver needs.

    `independent="batch"` promises that the result at one position of that dimension depends on no other position of
    it, and `causal="seq"` on no later one. Each takes a name or a tuple of names, and the proof includes them.
    """
    options: dict[str, Any] = {"where": where, "prove": prove, "independent": independent, "causal": causal}
    options |= {"trusted": trusted}
    if function is None:
        return functools.partial(typed, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(typed(function.__func__, **options))
    if inspect.ismethod(function):
        return types.MethodType(typed(function.__func__, **options), function.__self__)
    if is_callable_record(function):
        return types.MethodType(typed(type(function).__call__, **options), function)
    contract = make_contract("typed", function, where, read_promises(independent, causal))
    contract.is_trusted |= trusted
    is_covered = is_enclosed(function) and not (contract.promises and is_among_first_closures(function))
    calls = _Calls(contract, prove and not contract.is_trusted and not is_covered)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return calls.run(args, kwargs)
        except (TypeError, ValueError, IndexError) as error:
            hide_internals(error)
            raise

    setattr(call, ATTRIBUTE, contract)
    setattr(call, TRUSTED, contract.is_trusted)
    contract.wrapper = call
    return call


def is_callable_record(value: Any) -> bool:
    """Whether a value is a pytree, such as a layer, whose class has a `__call__` written in Python."""
    is_node = callable(value) and not jax.tree_util.all_leaves([value])
    return is_node and inspect.isfunction(inspect.unwrap(type(value).__call__))


class _Calls:
    """The calls of one typed function."""

    def __init__(self, contract: Contract, proves: bool) -> None:
        self._contract, self._proves, self._level = contract, proves, check_level()
        self._is_lasting = state.scope is None  # a function made inside a trace may close over that trace's values
        self._families = Families() if proves and self._level == "full" else None
        self._is_leaf: Callable[[Any], bool] | None = is_iterator
        self._is_opted_out: bool | None = None
        self._passed: dict[Any, tuple[Signature, dict[str, Any], Any]] = {}
        """From the types of a call to its overload, its sizes and its result's types."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_passed": {}}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_opted_out is None:  # `no_type_check` may come after `typed`
            self._is_opted_out = self._contract.is_opted_out
        if self._is_opted_out or (self._level == "off" and not state.checking):
            return self._contract.function(*args, **kwargs)
        if not state.checking:
            return self._run_real(args, kwargs)
        # In a caller's proof the body is traced in line, at the caller's sizes.
        signature = self._contract.signature_for(args, kwargs)
        if signature.is_trusted and state.trusts:
            return _declared_result(signature, args, kwargs)
        if self._proves and state.calls is not None:
            state.calls.append((signature, args, kwargs))

        def run() -> Any:
            return _run_checked(signature, signature.check_arguments(signature.arguments(args, kwargs)), args, kwargs)

        may_reuse = self._is_lasting and not signature.has_bounds and signature.yielded is None
        function = self, *(getattr(f, "__code__", None) for f in (signature.body, signature.function))
        return state.reuse(function, (args, kwargs), run) if state.reuse and may_reuse else run()

    def _run_real(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = types_of((args, kwargs) if kwargs else args, self._is_leaf)
        if (known := self._passed.get(key)) is not None:
            signature, sizes, result_key = known
            outer, state.scope = state.scope, Scope(signature.name, signature.codes, dict(sizes))
            try:
                result = signature.function(*args, **kwargs)
            finally:
                state.scope = outer
            if types_of(result, self._is_leaf) != result_key:
                signature.check_result(signature.check_arguments(signature.arguments(args, kwargs)), result)
            return result
        signature = self._contract.signature_for(args, kwargs)
        binder = signature.check_arguments(signature.arguments(args, kwargs))
        sizes = signature.scope(binder).sizes
        error = self._families.prove(signature, args, kwargs) if self._families else None
        try:
            result = _run_checked(signature, binder, args, kwargs)
        except Exception:
            if error is None:
                raise
            raise as_error(error) from None
        holds_functions = any(is_wrapped(signature, given) for given in binder.callables)
        may_differ = holds_functions or signature.has_bounds or signature.reads_values or signature.yielded
        if not may_differ and is_safe_to_keep(key) and is_safe_to_keep(result_key := types_of(result)):
            self._is_leaf = is_iterator if self._contract.signature().may_hold_iterators else None
            remember(self._passed, key, (signature, sizes, result_key))
        return result


def _run_checked(signature: Signature, binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outer, state.scope = state.scope, signature.scope(binder)
    try:
        args, kwargs = hold_to_bounds(signature.name, binder, (args, kwargs))
        if binder.callables:
            with holding(signature, binder, args, kwargs) as (held, named):
                result = bare(signature.function(*held, **named))
        else:
            result = signature.function(*args, **kwargs)
        signature.check_result(binder, result)
        return signature.items_of(binder, hold_to_bounds(signature.name, binder, result))
    finally:
        state.scope = outer


def _declared_result(signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In a proof: what a trusted function says that it returns."""
    binder = signature.check_arguments(arguments := signature.arguments(args, kwargs))
    names, name = signature.namespace.holding(signature.declared, binder.entries), signature.name
    with holding(signature, binder, args, kwargs):
        result = value_of(
            signature.declared.types[RESULT], f"{name}(...)", names, binder, dtypes_of([*arguments.values()])
        )
    hold_to_bounds(name, binder, None)
    result = filled(result, [*arguments.values()], f"{name} runs and returns what it declares")
    if signature.has_bounds:
        signature.check_result(binder, result)
    return hold_to_bounds(name, binder, result, Role.PREMISE)


def make_contract(decorator: str, function: Any, where: str, promises: tuple[Promise, ...]) -> Contract:
    inner = inspect.unwrap(function) if callable(function) else None
    if not inspect.isfunction(inner):
        repair = "; use `@dsl.record` for a class" if isinstance(function, type) else ""
        repair = "; write `where=` before a precondition" if isinstance(function, str) else repair
        raise TypeError(f"dsl.{decorator} takes a function, but got {describe(function)}{repair}")
    earlier = getattr(function, ATTRIBUTE, None)
    conditions = ", ".join(filter(None, (earlier.where, where))) if earlier and isinstance(where, str) else where
    contract = Contract(function, conditions, local_names(inner.__annotations__, user_frame()))
    contract.promises = tuple(dict.fromkeys((*(earlier.promises if earlier else ()), *promises)))
    with defining():
        signature = read_signature(inner, conditions, None, contract.names)
        if not is_method(inner) and not signature.declared.unresolved and not contract.transforms:
            dataclasses.replace(signature, promises=contract.promises).validate()
    return contract


@boundary
def expect(x: R, shape: str) -> R:
    """Return `x` if it has this shape, in the names of the enclosing typed function, or raise `ShapeError`.

    A name that the signature lacks is bound by its first use, for the rest of the call.

    >>> expect(dsl.zeros((2, 3)), "n n")
    Traceback (most recent call last):
    dsl.ShapeError: expected [n n], but got f32[2 3]
      = `n` is 2, from x: f32[2 3], but here it is 3
    """
    if not (hasattr(x, "shape") and hasattr(x, "dtype")):
        raise DTypeError(f"expect needs a tensor, but got {describe(x)}", code="not-a-tensor")
    scope, binder = enclosing_scope(), Binder()
    binder.sizes.update(scope.sizes if scope else {})
    binder.bind_array(ArrayType("tensor", parse_shape(shape)), x, "x", Namespace(frozenset(), {}))
    binder.settle()
    if binder.faults:
        summary = f"expected [{' '.join(shape.split())}], but got {describe(x)}"
        raise ShapeError(summary, *binder.faults[0].notes, code="expect")
    if scope is not None:
        scope.sizes.update(binder.sizes)
    return x
