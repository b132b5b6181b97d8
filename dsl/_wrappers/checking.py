"""`dsl.check`."""

import functools
import inspect
from collections.abc import Collection
from typing import Any

from dsl._checker.driver import check_signature
from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.places import definition_of
from dsl._compat.frames import user_frame
from dsl._core.frames import boundary
from dsl._core.sizes import describe
from dsl._signatures.owners import unwrap_member
from dsl._signatures.shapes import SignatureError
from dsl._signatures.signature import display_name
from dsl._wrappers.contract import Contract, contract_of, local_names


@boundary
def check(function: Any) -> Report:
    """Check a function or a method for all sizes, decorated or not, without allocating a tensor.

    The report's `verdict` is "proved", "tested", "refuted" or "skipped".
    """
    return check_contract(find_contract(function))


def find_contract(member: Any) -> Contract:
    """The contract of anything that leads to a function: a method, a property, an instance with `__call__`."""
    if isinstance(member, property | functools.cached_property):
        member = member.fget if isinstance(member, property) else member.func
    given = describe(member)
    if callable(member) and not inspect.isfunction(unwrap_member(member)):
        member = inspect.getattr_static(member if isinstance(member, type) else type(member), "__call__", member)
    function = unwrap_member(member)
    if not inspect.isfunction(function):
        raise TypeError(f"dsl.check takes a function written in Python, but got {given}")
    found = contract_of(getattr(member, "__func__", member))
    return found or Contract(function, names=local_names(function.__annotations__, user_frame()))


def check_contract(contract: Contract, ignored: Collection[str] = ()) -> Report:
    try:
        return check_signature(contract.signature(), ignored) if ignored else contract.report()
    except SignatureError as error:
        function = inspect.unwrap(contract.function)
        file, line, _ = definition_of(function.__code__)
        if error.code == "annotation":  # the program may be right; only we cannot read it
            return Report(display_name(function), file, line, "skipped", "; ".join((error.summary, *error.notes)))
        diagnostic = Diagnostic("error", error.code, file, line, error.summary, None, error.notes)
        return Report(display_name(function), file, line, "refuted", None, [diagnostic])
