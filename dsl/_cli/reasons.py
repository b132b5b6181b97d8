"""The end of a long report: the commonest reasons for `skipped`, and what would mend each."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from dsl._checker.report.diagnostics import NO_FAULT_OF_ITS_OWN, Report
from dsl._checker.report.render import printable

_LEAST_FUNCTIONS, _LEAST_SKIPPED = 10, 3
_MOST_SHOWN = 5
_OBSERVE = "let `pytest --dsl-observe PACKAGE` take it from your tests"


class _Reason(NamedTuple):
    cause: str
    repair: str


_KINDS = {
    r"^error\[.* is ignored": _Reason("an error is ignored", "mend it, and remove the `ignore`"),
    r"^the body did not return": _Reason("the body ran out of time", "bound its loops, or raise `--timeout`"),
    r"^the body (crashed|ended|cut|exits)": _Reason("the body ends the process", "raise an exception instead"),
    r"cannot be evaluated": _Reason("an annotation cannot be evaluated", "define or import the names that it uses"),
    r"^[^(]*`[^`]*` has no type": _Reason("a parameter has no type", f"annotate it, or {_OBSERVE}"),
    r"^[^(]*`[^`]*` is a function": _Reason(
        "a parameter is a function", f"give it a `Callable` with shapes, or {_OBSERVE}"
    ),
    r"^[^(]*abstract class": _Reason("an argument is of an abstract class", f"name a concrete one, or {_OBSERVE}"),
    r"^[^(]*any tree of arrays": _Reason("a parameter may be any tree", f"say which with `dsl.like`, or {_OBSERVE}"),
    r"^[^(]*may be any module": _Reason("a parameter may be any module", f"name its own class, or {_OBSERVE}"),
    r"only JAX is traced": _Reason("it takes another library's arrays", "check its calls with `jaxtyped`"),
    r"^the length of": _Reason("a list has no known length", f"use a tuple type of fixed length, or {_OBSERVE}"),
    r"^no \S+ can be built": _Reason("an argument cannot be built", f"annotate the fields of its class, or {_OBSERVE}"),
    r"^it refuses all": _Reason("it refuses every made-up argument", f"annotate what it requires, or {_OBSERVE}"),
    r"^the body needs the values": _Reason(
        "the body branches on traced data", "use `where` or `cond` in place of `if`"
    ),
    r"\(the guess gave ": _Reason("it fails on a guessed argument", f"annotate that more exactly, or {_OBSERVE}"),
}
_PLACE = re.compile(r"^\S+:\d+: ")
_PARTICULARS = re.compile(r"`[^`]*`|'[^']*'|\b\d+\b")


def commonest(reports: Sequence[Report]) -> list[str]:
    """Nothing for a report that is short enough to read."""
    skipped = [report for report in reports if report.verdict == "skipped" and report.reason not in NO_FAULT_OF_ITS_OWN]
    if len(reports) < _LEAST_FUNCTIONS or len(skipped) < _LEAST_SKIPPED:
        return []
    groups = collections.defaultdict[_Reason, list[str]](list)
    for report in skipped:
        groups[_sort(report.reason or "")].append(report.name)
    lines = ["", "The commonest reasons for `skipped`:"]
    for reason, names in sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_SHOWN]:
        lines += [
            printable(f"{len(names):5}  {reason.cause}, as in {names[0]}"),
            printable(f"       = {reason.repair}"),
        ]
    return [*lines, ""]


def _sort(reason: str) -> _Reason:
    """By its words, which decide only what is advised. One that is not listed is grouped with those that read alike."""
    reason = _PLACE.sub("", reason)
    for pattern, kind in _KINDS.items():
        if re.search(pattern, reason):
            return kind
    cause, _, repair = reason.partition(" (")[0].partition("; ")
    return _Reason(_PARTICULARS.sub("...", cause), repair or "`dsl explain FILE:FUNCTION` shows how far the body gets")
