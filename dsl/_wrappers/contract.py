"""What `@typed` keeps for a function: its signature and its latest verdict."""

import contextlib
import dataclasses
import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from dsl._checker.driver import check_signature
from dsl._checker.report.diagnostics import Diagnostic, Report
from dsl._checker.report.render import render_details
from dsl._checker.trace.lemmas import Lemmas
from dsl._core.precision import is_traced
from dsl._core.proof import state
from dsl._signatures.owners import find_owner
from dsl._signatures.signature import Signature, read_signature
from typeclasses import DTypeError, ShapeError, TensorTypeError

ATTRIBUTE = "__dsl_contract__"
_LEVELS = ("off", "calls", "full")
_DTYPE_CODES = re.compile("dtype|overflow|not-a-tensor|-type|element|x64|traced-float")


def check_level() -> str:
    """`DSL_CHECK`, which relaxes a whole process."""
    level = os.environ.get("DSL_CHECK", "").strip().lower() or "full"
    if level not in _LEVELS:
        raise ValueError(f"DSL_CHECK is {level!r}, but must be `calls`, `off` or unset")
    return level


def is_enclosed(function: Any) -> bool:
    """Whether a function is being defined in a typed call, and uses its values. That call's proof then covers it."""
    return state.scope is not None and bool(getattr(inspect.unwrap(function), "__closure__", None))


class Contract:
    def __init__(
        self,
        function: Callable[..., Any],
        where: str = "",
        names: Mapping[str, Any] | None = None,
        *transforms: Callable[[Signature], Signature],
    ) -> None:
        earlier = contract_of(function)
        self.function = function
        self.where = where
        self.names: dict[str, Any] = {**(names or {}), **(earlier.names if earlier else {})}
        """The local names that string annotations use."""
        self.transforms: tuple[Any, ...] = (*(earlier.transforms if earlier else ()), *transforms)
        """What `vmap` and `grad` make of the signature that is written, innermost first."""
        self.checks_calls = True
        self.proves = False
        """Whether the first call is preceded by a proof."""
        self.is_compiled: bool = earlier is not None and earlier.is_compiled
        self._signature: Signature | None = None
        self._report: Report | None = None
        self._lock = threading.RLock()

    def signature(self, first_argument: Any = None) -> Signature:
        """Read late, since a method's class and the names in string annotations do not exist at definition."""
        if self._signature is None:
            owner = find_owner(self.function, first_argument)
            signature = read_signature(inspect.unwrap(self.function), self.where, owner, self.names)
            for transform in self.transforms:
                signature = transform(signature)
            signature.validate()
            self._signature = dataclasses.replace(signature, is_compiled=self.is_compiled)
        return self._signature

    def report(self) -> Report:
        """Worked out anew, since what the body calls may have been defined again, as it is in a notebook."""
        with self._lock:
            self._report = check_signature(self.signature())
            return self._report

    def postpone(self, arguments: Any) -> bool:
        """Leave the proof to a caller that is only being traced, if it has offered to take it."""
        # With no traced argument, the result may be a real table that the user's cache would keep.
        if _postponed.contracts is None or not is_traced(arguments):
            return False
        _postponed.contracts[self] = None
        return True

    def require_sound(self) -> None:
        if (error := self.error()) is not None:
            raise as_error(error)

    def why_it_raises(self) -> str | None:
        """For a caller's report: a function that is refuted raises even at sizes that would pass."""
        is_refuted = self.proves and self.error() is not None
        return f"it calls {self.signature().name}, which is refuted, and so raises at any sizes" if is_refuted else None

    def error(self, lemmas: Lemmas | None = None) -> Diagnostic | None:
        """What refutes the function, if anything does."""
        with self._lock:
            if self._report is None or self._report.verdict == "refuted":
                if lemmas is not None:
                    lemmas.subject = self
                self._report = check_signature(self.signature(), warns=False, lemmas=lemmas)
            return self._report.diagnostics[0] if self._report.verdict == "refuted" else None


class _Postponed(threading.local):
    contracts: dict[Contract, None] | None = None


_postponed = _Postponed()


@contextlib.contextmanager
def postponing_proofs() -> Iterator[dict[Contract, None]]:
    """Collect the proofs that are due in the block. They must pass before anything traced in it is run."""
    outer, _postponed.contracts = _postponed.contracts, {}
    try:
        yield _postponed.contracts
    finally:
        _postponed.contracts = outer


def as_error(diagnostic: Diagnostic) -> TensorTypeError:
    error = DTypeError if _DTYPE_CODES.search(diagnostic.code) else ShapeError
    return error("\n".join((diagnostic.message, *render_details(diagnostic))), code=diagnostic.code)


def contract_of(function: Any) -> Contract | None:
    """The contract of a function under `@typed`, through any other decorators."""
    found = getattr(inspect.unwrap(function, stop=lambda f: hasattr(f, ATTRIBUTE)), ATTRIBUTE, None)
    return found if isinstance(found, Contract) else None


def local_names(annotations: Mapping[str, Any], frame: FrameType | None) -> dict[str, Any]:
    """The locals that string annotations mention, from the frame of a definition and the functions around it."""
    wanted = set(re.findall(r"[^\W\d]\w*", " ".join(map(str, annotations.values()))))
    names: dict[str, Any] = {}
    module = frame.f_globals if frame else None
    while frame is not None and frame.f_globals is module and frame.f_locals is not module:
        # A local that merely shares its name with a dimension may be a tensor, which must not be kept alive.
        kept = {n: v for n, v in frame.f_locals.items() if n in wanted and not hasattr(type(v), "__dlpack__")}
        names = kept | names
        frame = frame.f_back
    return names
