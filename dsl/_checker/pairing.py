"""The ways in which a program states that its lists or its ranks must match, which no annotation can."""

import linecache
import re

from dsl._checker.report.places import Place, place_of
from dsl._checker.trace.failures import Failure, Kind, was_raised
from dsl._compat.frames import Owner, Site, owner_of, traceback_entries
from typeclasses import TensorTypeError

_STRICT_ZIP = re.compile(r"(zip|map)\(\) argument \d+ is (shorter|longer)")
_TREES_DIFFER = re.compile(
    r"arity mismatch|pytree structure error: different lengths|(same|unexpected) (py)?tree structure"
    r"|too (few|many) leaves",
    re.I,
)
_ABOUT_EXTENTS = re.compile(r"\blen\(|\bndim\b|structure\(")
_LINES_OF_A_GUARD = 4


def is_stated(failure: Failure) -> bool:
    """Whether arguments that pass with like extents were turned away on purpose, and not by a clash of shapes."""
    error, last = failure.error, traceback_entries(failure.error)[-1:]
    if not last:
        return False
    code = last[0].tb_frame.f_code
    is_users = owner_of(code.co_filename) is Owner.USER
    if is_users and was_raised(last[0]):
        guard = _guard(place_of(Site(code, last[0].tb_lasti)))
        is_callees = failure.kind is Kind.OTHER and "shape" not in guard
        if is_callees or guard.lstrip().startswith("assert") or _ABOUT_EXTENTS.search(guard):
            return True
    if failure.code in ("branch-type", "carry-type"):  # `cond` and the loops pair two trees, as `jax.tree.map` does
        return True
    text = "" if isinstance(error, TensorTypeError) else str(error)
    if _TREES_DIFFER.search(text) or (is_users and _STRICT_ZIP.search(text)):  # JAX zips shapes strictly too
        return True
    return failure.kind in (Kind.ASSERTED, Kind.REFUSED) and not failure.is_shape_assertion


def _guard(place: Place) -> str:
    """An `assert`, or the `if` above a `raise`."""
    if not place.lines[0].lstrip().startswith("raise"):
        return "".join(place.lines)
    above = ""
    for number in range(place.line - 1, place.line - 1 - _LINES_OF_A_GUARD, -1):
        above = linecache.getline(place.file, number) + above
        if above.lstrip().startswith(("if ", "elif ")):
            return above
    return ""
