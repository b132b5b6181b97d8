"""The proof before a call: once for each family of calls, and never more than a few for one function."""

import contextlib
import inspect
import re
import warnings
import weakref
from collections.abc import Mapping
from types import CodeType
from typing import Any, NamedTuple

from dsl._checker.case import Call, CannotBuild, Case
from dsl._checker.driver import Check
from dsl._checker.plan.values import plan_call
from dsl._checker.promises import likely_leak
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import is_ignored
from dsl._checker.report.render import render_details
from dsl._checker.verdict import Decision
from dsl._core.proof import state
from dsl._signatures.signature import Signature
from typeclasses import DTypeError, ShapeError, TensorTypeError

_PROOFS = 32
_PROOFS_OF_A_STRUCTURE = 8
"""Numbers, functions and held sizes may be new at every call."""
_CALLS_READ = 256
"""A call with an object that no key describes has to be read each time to learn its family."""
_DTYPE_CODES = re.compile("dtype|overflow|not-a-tensor|-type|element|x64|traced-float")

_closures: weakref.WeakKeyDictionary[CodeType, int] = weakref.WeakKeyDictionary()
"""How many functions each inner `def` has made in real calls."""


class TensorTypeWarning(UserWarning):
    """A call's proof failed, but the function or an argument is more than its annotation says, so the call runs."""

    __module__ = "dsl"


class _Family(NamedTuple):
    structure: list[Any]
    particulars: list[Any]
    held: dict[str, int]
    error: Diagnostic | None


class Families:
    def __init__(self) -> None:
        self._known: list[_Family] = []
        self._calls_read = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Families, ()

    def prove(self, signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Diagnostic | None:
        """Raise or warn if the call's family is refuted. Gives the error to raise if the call itself then fails."""
        if len(self._known) >= _PROOFS or self._calls_read >= _CALLS_READ:
            return None
        error = None
        with contextlib.suppress(CannotBuild):
            error = self._prove(signature, plan_call(signature, args, kwargs))
        self._calls_read += 1
        return error

    def admit(self, case: Case) -> bool:
        """Count a call's family as known. False if it was so already, or if there are too many."""
        assert case.call is not None
        if is_new := self._find(case.call) is None and self._has_room(case.call):
            self._known.append(_Family(case.call.structure, case.call.particulars, {}, None))
        return is_new

    def _find(self, call: Call) -> _Family | None:
        alike = (f for f in self._known if f.structure == call.structure and f.particulars == call.particulars)
        return next((family for family in alike if family.held.items() <= call.sizes.items()), None)

    def _has_room(self, call: Call) -> bool:
        alike = sum(family.structure == call.structure for family in self._known)
        return len(self._known) < _PROOFS and alike < _PROOFS_OF_A_STRUCTURE

    def _prove(self, signature: Signature, case: Case) -> Diagnostic | None:
        call = case.call
        assert call is not None
        if (family := self._find(call)) is not None:
            return family.error
        if not self._has_room(call):
            return None
        check = Check(signature, case, is_thorough=False)
        decision = check.decide(lambda: [case])
        error = check.error(decision)
        if error is not None and is_ignored(error):
            error = None
        elif error is not None and call.untyped:
            _warn(error, f"`{call.untyped[0]}` has no full type and may rule these sizes out")
            error = None
        elif error is not None and (_is_ours(decision) or not check.fails_as_called(decision)):
            raise as_error(error)  # and again at the next call, as what the body calls may have been mended by then
        elif signature.promises and decision.verdict == "tested":
            leak = likely_leak(check.subject, check.evidence.cases[-1][-1].case)
            if leak is not None and not is_ignored(leak):
                _warn(leak, "it captures traced arrays, whose values were made up; pass them as arguments to be sure")
        held = {name: call.sizes[name] for attempts in check.evidence.cases for name in attempts[-1].case.held}
        self._known.append(_Family(call.structure, call.particulars, held, error))
        return error


def _warn(error: Diagnostic, doubt: str) -> None:
    text = "\n".join((error.message, *render_details(error), f"   = the call still runs, since {doubt}"))
    warnings.warn_explicit(text, TensorTypeWarning, error.file, error.line)


def _is_ours(decision: Decision) -> bool:
    """Whether the error is one of the language's own, and so no artefact of tracing."""
    return decision.refuted_by is not None and issubclass(decision.refuted_by[1].error.cls, TensorTypeError)


def is_among_first_closures(function: Any) -> bool:
    """Count a function that is made anew at each call of another. Only the first few are worth a proof."""
    if state.checking:
        return True
    code = inspect.unwrap(function).__code__
    _closures[code] = count = _closures.get(code, 0) + 1
    return count <= _PROOFS_OF_A_STRUCTURE


def as_error(diagnostic: Diagnostic) -> TensorTypeError:
    error = DTypeError if _DTYPE_CODES.search(diagnostic.code) else ShapeError
    return error("\n".join((diagnostic.message, *render_details(diagnostic))), code=diagnostic.code)
