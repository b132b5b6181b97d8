"""The one error that lists every difference between a checkpoint and what it is loaded into."""

import collections
import itertools
import re
from collections.abc import Collection, Iterator

from dsl.io._errors import near, printable, quoted
from typeclasses import DTypeError, ShapeError

_RENAME = "use `rename=` to map a name in the file to a field's name, or to None to drop that tensor"
_CAST = "to convert dtypes, pass `cast=True` for the declared ones, or `cast=dsl.f32` to make every float f32"
_REPAIRS = {"missing": _RENAME, "surplus": _RENAME, "mistyped": _CAST}
_LAYER_NUMBER = re.compile(r"(?<=[`./])[0-9]+(?=[./])")
_NAME = re.compile(r"`[^`]*`")
_MANY = 12  # from this many faults on, those that repeat in each layer are told once
_INDENT = "\n      "


class Faults:
    def __init__(self, summary: str) -> None:
        self._summary = summary
        self._lines: dict[str, list[str]] = {kind: [] for kind in ("missing", "surplus", "misshapen", "mistyped")}
        self._repairs: list[str] = []

    def add(self, kind: str, text: str, *notes: str) -> None:
        self._lines.setdefault(kind, []).append(_INDENT.join(map(printable, (f"{kind}: {text}", *notes))))

    def advise(self, repair: str) -> None:
        """Add a repair for several faults at once. It is shown only if there are any."""
        self._repairs.append(printable(repair))

    def raise_any(self) -> None:
        if found := {kind: lines for kind, lines in self._lines.items() if lines}:
            counts = ", ".join(f"{len(lines):,} {kind}" for kind, lines in found.items())
            repairs = dict.fromkeys([*self._repairs, *(_REPAIRS[kind] for kind in found if kind in _REPAIRS)])
            error = DTypeError if list(found) == ["mistyped"] else ShapeError
            faults = list(itertools.chain(*found.values()))
            told = faults if len(faults) < _MANY else _folded(faults)
            raise error(printable(f"{self._summary}: {counts}"), *told, *repairs, code="checkpoint")


def _folded(faults: list[str]) -> Iterator[str]:
    """Of the faults that differ only in the number of a layer, the first in full, and the others by name."""
    groups = collections.defaultdict(list)
    for fault in faults:
        groups[_LAYER_NUMBER.sub("*", fault) if _NAME.search(fault) else fault].append(fault)
    for first, *others in groups.values():
        names = [name[0] for name in map(_NAME.search, others) if name]
        yield f"{first}{_INDENT}likewise {', '.join(names)}" if names else first


def suggest(name: str, names: Collection[str]) -> str:
    close = near(name, names)[:2]
    return f"; did you mean {' or '.join(map(quoted, close))}?" if close else ""


def suggest_in_layer(name: str, names: Collection[str]) -> str:
    """Another layer's tensor is spelled much the same, but is seldom the one that was meant."""
    numbers = _LAYER_NUMBER.findall(name)
    return suggest(name, [other for other in names if _LAYER_NUMBER.findall(other) == numbers] or names)


def suggest_stack(missing: Collection[str], spare: Collection[str]) -> str | None:
    """The repair, if the file numbers the layers that a field holds as one stack."""
    numbered = {name[: found.start() - 1] for name in spare if (found := _LAYER_NUMBER.search(name))}
    for stack in sorted(numbered):
        if any(name.startswith(f"{stack}.") and not name[len(stack) + 1 :][:1].isdigit() for name in missing):
            return f'to stack the numbered layers of {quoted(stack)}, add `"{stack}.*": "{stack}"` to `rename`'
    return None
