"""Noting the families of the calls to a package's annotated functions, and checking them afterwards."""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Collection, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from dsl._checker.case import CannotBuild, Case
from dsl._checker.driver import Check
from dsl._checker.plan.values import plan_call
from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.places import definition_of, is_ignored
from dsl._cli.collecting import collect
from dsl._compat.watching import Returned
from dsl._core.proof import state
from dsl._signatures.signature import Signature, display_name
from dsl._wrappers.contract import Contract
from dsl._wrappers.families import Families
from dsl._wrappers.memory import is_safe_to_keep, remember, types_of
from typeclasses import TensorTypeError

_CALLS_READ_IN_A_TEST = 64
_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclasses.dataclass
class _Function:
    contract: Contract
    families: Families = dataclasses.field(default_factory=Families)
    types_seen: dict[Any, None] = dataclasses.field(default_factory=dict)
    calls_read: int = 0
    is_refuted: bool = False

    def report(self, verdict: Any, reason: str | None, *diagnostics: Diagnostic) -> Report:
        body = self.contract.function
        return Report(display_name(body), *definition_of(body.__code__)[:2], verdict, reason, list(diagnostics))


class _Call(NamedTuple):
    """The first call of a family that returned."""

    function: _Function
    signature: Signature
    case: Case
    wrong_result: TensorTypeError | None


class Observer:
    """A `Watcher`. It sees the function that was written, inside its decorators, and changes nothing in a test."""

    def __init__(self, packages: Collection[str], ignored: Collection[str]) -> None:
        self._packages, self._ignored = packages, ignored
        self._functions: dict[int, _Function] = {}
        """By the id of their code."""
        self._sizes_of_modules: dict[str, int] = {}
        self._calls: list[_Call] = []
        self._unfit: dict[Any, Report] = {}

    def wants(self, frame: FrameType) -> bool:
        name = frame.f_globals.get("__name__")
        if isinstance(name, str) and self._is_in_package(name) and name in sys.modules:
            self._collect(sys.modules[name])
        return id(frame.f_code) in self._functions and not frame.f_code.co_flags & _RUNS_LATER

    def started(self, frame: FrameType) -> Returned | None:
        function = self._functions[id(frame.f_code)]
        if state.checking or function.is_refuted or function.calls_read >= _CALLS_READ_IN_A_TEST:
            return None
        try:
            return self._read(function, _parameters_of(frame))
        except Exception as error:  # the test must not fail for it
            return functools.partial(self._note_unfit, function, error)

    def check(self) -> Iterator[Report]:
        """A report for each family that is new since the last check."""
        calls, unfit, self._calls, self._unfit = self._calls, self._unfit, [], {}
        for function in self._functions.values():
            function.calls_read = 0
        yield from unfit.values()
        for call in (call for call in calls if not call.function.is_refuted):
            try:
                report = self._check(call)
            except Exception as error:
                report = call.function.report("skipped", f"the checker failed with {type(error).__name__}: {error}")
            call.function.is_refuted = report.verdict == "refuted"
            yield report

    def modules(self) -> list[ModuleType]:
        return [module for name, module in list(sys.modules.items()) if module and self._is_in_package(name)]

    def annotated(self) -> list[Report]:
        """Each function in the modules that were imported, as if it had not been called."""
        for module in self.modules():
            self._collect(module)
        return [function.report("skipped", "no test calls it") for function in self._functions.values()]

    def _is_in_package(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{package}.") for package in self._packages)

    def _collect(self, module: ModuleType) -> None:
        if self._sizes_of_modules.get(module.__name__) == len(vars(module)):  # it grows while it is being imported
            return
        self._sizes_of_modules[module.__name__] = len(vars(module))
        with contextlib.suppress(Exception):
            for contract in collect(module):
                if not contract.is_trusted:
                    bare = _of_the_body(contract)
                    self._functions.setdefault(id(bare.function.__code__), _Function(bare))

    def _read(self, function: _Function, parameters: dict[str, Any]) -> Returned | None:
        """Plan now, since the body may change its arguments."""
        key = types_of(list(parameters.values()))
        if key in function.types_seen:
            return None
        function.calls_read += 1
        signature = function.contract.signature(next(iter(parameters.values()), None))
        given = inspect.BoundArguments(signature.python, parameters)
        binder, case = signature.check_arguments(parameters), plan_call(signature, given.args, given.kwargs)

        def returned(result: Any) -> None:
            if is_safe_to_keep(key) and not signature.computed:
                remember(function.types_seen, key, None)
            if function.families.admit(case):
                self._calls.append(_Call(function, signature, case, _fault_of(signature, binder, result)))

        return returned

    def _note_unfit(self, function: _Function, error: Exception, result: Any) -> None:
        cause = getattr(error, "summary", None) or str(error)
        what = "cannot be read" if isinstance(error, CannotBuild) else "does not fit its annotations"
        self._unfit.setdefault(id(function), function.report("skipped", f"a call {what} ({cause})"))

    def _check(self, call: _Call) -> Report:
        check, function = Check(call.signature, call.case), call.function
        decision = check.decide(lambda: [call.case])
        report = check.report(decision, self._ignored)
        if call.wrong_result is None and check.fails_as_called(decision):
            # The test's own call returned, so the trace lacks something that the test had, such as a patch or data.
            return function.report("skipped", f"the call cannot be traced again ({report.diagnostics[0].message})")
        if (error := call.wrong_result) is not None and decision.verdict != "refuted":
            sizes = call.case.call.sizes if call.case.call else None
            found = Diagnostic("error", error.code, report.file, report.line, error.summary, sizes, error.notes)
            return report if is_ignored(found, self._ignored) else function.report("refuted", None, found)
        return report


def _of_the_body(contract: Contract) -> Contract:
    bare = Contract(inspect.unwrap(contract.function), contract.where, contract.names)
    if contract.transforms:  # its conditions and promises may be about the axes that they add
        return Contract(bare.function, names=contract.names)
    bare.promises = contract.promises
    return bare


def _parameters_of(frame: FrameType) -> dict[str, Any]:
    """In the order of the signature."""
    code: CodeType = frame.f_code
    names, rest, named = inspect.getargs(code)
    ordered = (*names[: code.co_argcount], rest, *names[code.co_argcount :], named)
    return {name: frame.f_locals[name] for name in ordered if name is not None}


def _fault_of(signature: Signature, binder: Any, result: Any) -> TensorTypeError | None:
    try:
        signature.check_result(binder, result)
    except Exception as error:
        return error if isinstance(error, TensorTypeError) else None
    return None
