"""The one error that lists every difference between a checkpoint and what it is loaded into."""

import itertools
from collections.abc import Collection

from dsl.io._errors import near, printable, quoted
from typeclasses import DTypeError, ShapeError

_RENAME = "use `rename=` to map a name in the file to a field's name, or to None to drop that tensor"
_CAST = "to convert dtypes, pass `cast=True` for the declared ones, or `cast=dsl.f32` to make every float f32"
_REPAIRS = {"missing": _RENAME, "surplus": _RENAME, "mistyped": _CAST}


class Faults:
    def __init__(self, summary: str) -> None:
        self._summary = summary
        self._lines: dict[str, list[str]] = {kind: [] for kind in ("missing", "surplus", "misshapen", "mistyped")}
        self._repairs: list[str] = []

    def add(self, kind: str, text: str, *notes: str) -> None:
        self._lines.setdefault(kind, []).append("\n      ".join(map(printable, (f"{kind}: {text}", *notes))))

    def advise(self, repair: str) -> None:
        """Add a repair for several faults at once. It is shown only if there are any."""
        self._repairs.append(printable(repair))

    def raise_any(self) -> None:
        if found := {kind: lines for kind, lines in self._lines.items() if lines}:
            counts = ", ".join(f"{len(lines):,} {kind}" for kind, lines in found.items())
            repairs = dict.fromkeys([*self._repairs, *(_REPAIRS[kind] for kind in found if kind in _REPAIRS)])
            error = DTypeError if list(found) == ["mistyped"] else ShapeError
            lines = itertools.chain(*found.values(), repairs)
            raise error(printable(f"{self._summary}: {counts}"), *lines, code="checkpoint")


def suggest(name: str, names: Collection[str]) -> str:
    close = near(name, names)[:2]
    return f"; did you mean {' or '.join(map(quoted, close))}?" if close else ""
