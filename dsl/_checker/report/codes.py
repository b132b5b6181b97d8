"""The codes of diagnostics, and `# dsl: ignore[...]` comments that name none of them."""

import contextlib
import difflib
import linecache
import tokenize
from collections.abc import Collection, Iterator, Sequence
from types import CodeType

from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import ignored_codes
from dsl._compat.installed import is_installed

_ERRORS = """
annotation argument-dtype argument-shape argument-type assertion axis branch-dtype branch-shape branch-type broadcast
builder carry-dtype carry-shape carry-type checkpoint concat contraction cycle divisibility dtype dtype-mismatch
dtype-set element empty expect export field-dtype field-shape field-type host-only index index-dtype key leak limit
mapped-axis mask negative-size not-a-function not-a-tensor pattern pattern-name precondition ragged rank repeat reshape
result-dtype result-shape result-type scalar scalar-dtype scalar-overflow shape shard signature size split square
squeeze traced-float truth type value window within x64 tangent-dtype tangent-shape tangent-type tree-dtype tree-shape
tree-type callable-dtype callable-shape callable-type
"""
_WARNINGS = """
additive-mask boolean-sum constant-range einsum-index index-range integer-division integer-mask integer-not key-reuse
local-annotation lossy-cast lossy-write mask-axis merge-order missing-keepdims narrow-count narrowing-assert
outer-product scrambled-reshape softmax-axis unknown-code wrap-around
"""
CODES = frozenset((_ERRORS + _WARNINGS).split())


def unknown_codes(functions: Sequence[CodeType], raised: Collection[str]) -> Iterator[Diagnostic]:
    """`raised` has the codes that were seen, since a program may give its errors codes of its own."""
    for function in (function for function in functions if not is_installed(function.co_filename)):
        for line, comment in _comments(function):
            for code in ignored_codes(comment):
                if code not in CODES and code not in raised:
                    near = difflib.get_close_matches(code, CODES, 1)
                    repair = f"did you mean `{near[0]}`?" if near else "write the code that the report has in brackets"
                    message = f"no diagnostic has the code `{code}`, so this comment silences nothing"
                    yield Diagnostic("warning", "unknown-code", function.co_filename, line, message, None, (repair,))


def _comments(function: CodeType) -> Iterator[tuple[int, str]]:
    first = function.co_firstlineno
    last = max((line for _, line, _, _ in function.co_positions() if line is not None), default=first)
    lines = linecache.getlines(function.co_filename)[first - 1 : last]
    if any("dsl:" in line for line in lines):
        with contextlib.suppress(tokenize.TokenError, SyntaxError):  # a lambda's lines need not be whole statements
            for token in tokenize.generate_tokens(iter(lines).__next__):
                if token.type == tokenize.COMMENT:
                    yield first + token.start[0] - 1, token.string
