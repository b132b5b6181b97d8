"""A function under check, with what its cases share."""

from types import CodeType
from typing import Any

from dsl._checker.blind_spots import reachable_codes
from dsl._checker.case import Case
from dsl._checker.lint import Finding
from dsl._checker.trace.lemmas import Lemmas
from dsl._checker.trace.path import SymbolicPath
from dsl._checker.trace.tracing import Observer, Trace, trace
from dsl._checker.trace.witnesses import Sizes, constants_of
from dsl._compat.frames import Site
from dsl._signatures.signature import Signature


class Subject:
    def __init__(self, signature: Signature, warns: bool = True, lemmas: Lemmas | None = None) -> None:
        self.signature = signature
        self.warns = warns
        self.code: CodeType = signature.function.__code__
        self.witnessed = 0
        self.warnings: dict[tuple[str, Site, bool], tuple[Finding, Sizes, bool]] = {}
        """Each with its sizes, and whether those were generic, so that it speaks in names."""
        self.lemmas = lemmas or Lemmas()
        self._caches: list[Any] = []
        self.reachable = reachable_codes(signature.function, signature.classes, self._caches)
        defaults = {abs(p.default) for p in signature.python.parameters.values() if type(p.default) is int}
        self.constants = constants_of(self.reachable, signature.function.__globals__) | defaults

    def trace(
        self, case: Case, sizes: Sizes | SymbolicPath, numbers: dict[str, Any], observer: Observer | None = None
    ) -> Trace:
        misses = [cache.cache_info().misses for cache in self._caches]
        try:
            return trace(self.signature, case, sizes, numbers, observer, None if observer else self.lemmas)
        finally:
            # A table that the body cached in this trace has no data, and must not reach a real call.
            for cache, before in zip(self._caches, misses, strict=True):
                if cache.cache_info().misses != before:
                    cache.cache_clear()
