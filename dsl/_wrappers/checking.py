"""`dsl.check`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, cast

from dsl._checker.driver import check_call, check_signature
from dsl._checker.plan.frameworks import linen
from dsl._checker.report.diagnostics import IS_OPTED_OUT, Diagnostic, Report
from dsl._checker.report.places import definition_of
from dsl._compat.frames import user_frame
from dsl._compat.linen import without_wrapper
from dsl._core.frames import boundary
from dsl._core.sizes import describe
from dsl._signatures.owners import unwrap_member
from dsl._signatures.shapes import SignatureError
from dsl._signatures.signature import Signature, display_name
from dsl._wrappers.contract import Contract, contract_of, local_names

_WORST_FIRST = ("refuted", "skipped", "tested", "proved")


@boundary
def check(function: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Check a function or a method for all sizes, decorated or not, without allocating a tensor.

    With no arguments it checks the signature. With the arguments of a call it checks that call's family: the same
    structures, dtypes, ranks, options and untyped values, at all sizes of the dimensions that the signature names.
    A `jax.ShapeDtypeStruct` may stand for an array.

    The report's `verdict` is "proved", "tested", "refuted" or "skipped".
    """
    if not (args or kwargs):
        return check_contract(find_contract(function))
    function, args, kwargs = linen.method_of_apply(function, args, kwargs)
    callee = Callee.of("check", function)
    args, kwargs, contract = (*callee.args, *args), callee.kwargs | kwargs, find_contract(callee.function)
    if contract.is_opted_out:
        return check_contract(contract)
    return check_call(contract.signature_for(args, kwargs), args, kwargs)


def find_contract(member: Any) -> Contract:
    """The contract of anything that leads to a function: a method, a property, an instance with `__call__`."""
    if isinstance(member := without_wrapper(member), property | functools.cached_property):
        member = member.fget if isinstance(member, property) else member.func
    while isinstance(member, functools.partial) and not (member.args or member.keywords):
        member = member.func
    given, receiver = describe(member), getattr(member, "__self__", None)
    if callable(member) and not inspect.isfunction(unwrap_member(member)):
        receiver = member
        member = inspect.getattr_static(member if isinstance(member, type) else type(member), "__call__", member)
    function, outer = unwrap_member(member), getattr(member, "__func__", member)
    if not inspect.isfunction(function):
        raise TypeError(f"dsl.check takes a function written in Python, but got {given}")
    found = contract_of(outer) or Contract(function, names=local_names(function.__annotations__, user_frame()))
    return found.called_as(outer, receiver)


def check_contract(contract: Contract, ignored: Collection[str] = ()) -> Report:
    function = inspect.unwrap(contract.function)
    file, line, _ = definition_of(function.__code__)
    if reason := contract.skipped or (IS_OPTED_OUT if contract.is_opted_out else None):
        return Report(display_name(function), file, line, "skipped", reason)
    try:
        return _joined([check_signature(signature, ignored) for signature in contract.variants()])
    except SignatureError as error:
        if error.code == "annotation":  # the program may be right; only we cannot read it
            return Report(display_name(function), file, line, "skipped", "; ".join((error.summary, *error.notes)))
        diagnostic = Diagnostic("error", error.code, file, line, error.summary, None, error.notes)
        return Report(display_name(function), file, line, "refuted", None, [diagnostic])


def _joined(reports: list[Report]) -> Report:
    """One report for all the overloads of a function."""
    worst = min(reports, key=lambda report: _WORST_FIRST.index(report.verdict))
    if len(reports) == 1:
        return worst
    diagnostics = {(d.code, d.file, d.line): d for report in reversed(reports) for d in report.diagnostics}
    covers = {"assumed": ["each call fits one of the overloads"]}
    for label, values in (item for report in reports for item in report.covers.items()):
        covers[label] = list(dict.fromkeys((*covers.get(label, ()), *values)))
    seen = {report.indices for report in reports}
    indices = next((found for found in ("out-of-range", "unknown", "in-range") if found in seen), None)
    if indices == "in-range" and worst.verdict != "proved":
        indices = "unknown"
    ordered = sorted(diagnostics.values(), key=lambda d: (d.severity, d.file, d.line))
    return dataclasses.replace(worst, diagnostics=ordered, covers=covers, indices=cast(Any, indices))


class Callee(NamedTuple):
    """A function, with the arguments that a method or a partial already holds."""

    function: Callable[..., Any]
    """It takes all the signature's parameters, and has its decorators."""
    signature: Signature
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(user: str, function: Any) -> "Callee":
        args: tuple[Any, ...] = ()
        kwargs: dict[str, Any] = {}
        given = function
        while callable(function) and not isinstance(function, type):
            if isinstance(function, functools.partial):
                function, args, kwargs = function.func, (*function.args, *args), function.keywords | kwargs
            elif hasattr(function, "__func__") and hasattr(function, "__self__"):  # Equinox has its own methods
                function, args = function.__func__, (function.__self__, *args)
            elif inspect.isfunction(unwrap_member(function)):
                return Callee(function, find_contract(function).signature(args[0] if args else None), args, kwargs)
            elif inspect.isfunction(unwrap_member(type(function).__call__)):
                function, args = type(function).__call__, (function, *args)
            else:
                break
        raise TypeError(f"dsl.{user} takes a function written in Python, but got {describe(given)}")

    @property
    def bound(self) -> dict[str, Any]:
        """The arguments that it holds, by parameter."""
        return dict(self.signature.python.bind_partial(*self.args, **self.kwargs).arguments)
