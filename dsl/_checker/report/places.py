"""From an instruction to a place in the user's source, and what the source says there."""

import itertools
import linecache
import os
import re
from collections.abc import Collection
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.render import cell_place

if TYPE_CHECKING:  # it imports JAX, which a report from the cache does without
    from dsl._compat.frames import Site

_IGNORE = re.compile(r"#\s*dsl:\s*ignore\s*\[([^\]]*)\]")
_DEFINITION = re.compile(r"\s*(async\s+)?def\s")


class Place(NamedTuple):
    file: str
    line: int
    span: tuple[int, int, int] | None = None

    def __str__(self) -> str:
        return cell_place(self.file, self.line) or f"{os.path.basename(self.file)}:{self.line}"

    @property
    def lines(self) -> list[str]:
        last = self.span[1] if self.span else self.line
        return [linecache.getline(self.file, number) for number in range(self.line, last + 1)]

    @property
    def text(self) -> str:
        """The source of the expression."""
        start, _, end = self.span or (0, 0, None)
        *first, last = self.lines
        return "".join((*first, last[:end]))[start:]


def is_ignored(diagnostic: Diagnostic, codes: Collection[str] = ()) -> bool:
    """Whether its code is among these, or in a `# dsl: ignore[code]` comment on one of its lines."""
    lines = Place(diagnostic.file, diagnostic.line, diagnostic.span).lines
    return diagnostic.code in codes or any(diagnostic.code in ignored_codes(line) for line in lines)


def ignored_codes(line: str) -> list[str]:
    return [name.strip() for names in _IGNORE.findall(line) for name in names.split(",") if name.strip()]


def place_of(site: "Site") -> Place:
    file = site.code.co_filename
    line, last, start, end = next(itertools.islice(site.code.co_positions(), site.lasti // 2, None))
    if line is None or last is None or start is None or end is None:
        return Place(file, line or site.code.co_firstlineno)
    return Place(file, line, (column_of(file, line, start), last, column_of(file, last, end)))


def column_of(file: str, line: int, offset: int) -> int:
    """Python counts columns in UTF-8 bytes, and we count characters."""
    return len(linecache.getline(file, line).encode()[:offset].decode(errors="ignore"))


def definition_of(code: CodeType) -> Place:
    """The line of `def`, which comes after the decorators."""
    file, first = code.co_filename, code.co_firstlineno
    if linecache.getline(file, first).lstrip().startswith("@"):
        lines = itertools.takewhile(bool, (linecache.getline(file, number) for number in itertools.count(first)))
        first += next((index for index, line in enumerate(lines) if _DEFINITION.match(line)), 0)
    return Place(file, first)
