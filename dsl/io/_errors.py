"""The error for unreadable files, and the wording that messages share."""

import bisect
import difflib
import os
from collections.abc import Collection, Sequence


class CheckpointError(Exception):
    """A checkpoint cannot be read or written: `file` is where, `key` the tensor if one is at fault, `reason` why."""

    __module__ = "dsl.io"

    def __init__(self, file: str | os.PathLike[str], reason: str, key: str | None = None) -> None:
        super().__init__(os.fspath(file), reason, key)
        self.file = os.fspath(file)
        self.reason = reason
        self.key = key

    def __str__(self) -> str:
        where = self.file if self.key is None else f"{self.file}, tensor {quoted(self.key)}"
        return printable(f"{where}: {self.reason}")


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else _escape(c) for c in text)


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte that was not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def quoted(name: object) -> str:
    text = str(name)
    return f"`{printable(text if len(text) <= 300 else text[:300] + '...')}`"


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def near(name: str, names: Collection[str]) -> list[str]:
    """The names most like `name`, best first."""
    candidates = sorted(other for other in names if len(other) <= 300)
    # Comparing with every name of a huge checkpoint would take longer than loading it.
    middle = bisect.bisect(candidates, name)
    return difflib.get_close_matches(name[:300], candidates[max(0, middle - 500) : middle + 500], n=3)
