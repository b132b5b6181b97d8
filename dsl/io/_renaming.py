"""What `rename` may be, and where it sends a name."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from dsl._ops import Tensor
from dsl.io._errors import quoted
from dsl.io._trees import steps

Transform: TypeAlias = Callable[[Tensor], Tensor]
Written: TypeAlias = str | tuple[str, Transform] | tuple[str, int] | tuple[Any, ...]
Renamed: TypeAlias = Written | list[Written] | None
Rename: TypeAlias = Mapping[str, Renamed] | Callable[[str], Renamed] | None


class Target(NamedTuple):
    name: str
    position: tuple[int, ...] = ()
    """Its index in a stack, and in the stacks inside that one."""
    transform: Transform | None = None


def _targets(name: str, renamed: Any) -> Iterator[Target]:
    for target in [] if renamed is None else renamed if isinstance(renamed, list) else [renamed]:
        match target:
            case str():
                yield Target(target)
            case (str(field), *position, transform) if callable(transform) and all(map(_is_index, position)):
                yield Target(field, tuple(position), transform)
            case (str(field), *position) if position and all(map(_is_index, position)):
                yield Target(field, tuple(position))
            case _:
                raise TypeError(
                    f"rename gives {target!r} for {quoted(name)}, but must give a field's name, `(name, transform)`, "
                    "`(name, index)` for a place in a stack, a list of those, or None to drop the tensor"
                )


def _is_index(value: object) -> bool:
    return type(value) is int and value >= 0


class Renaming:
    """A table replaces the longest leading part of a name that is a key. In a key, `*` stands for a number."""

    def __init__(self, rename: Rename) -> None:
        table = rename if isinstance(rename, Mapping) else {}
        self._function = None if isinstance(rename, Mapping) else rename
        self._rules = {".".join(steps(old.rstrip("./"))): list(_targets(old, new)) for old, new in table.items()}
        self.unused_keys = dict.fromkeys(self._rules)  # a set, in order
        self._longest = max((len(steps(old)) for old in self._rules), default=0)
        starred = sorted((old for old in self._rules if "*" in old), key=lambda old: old.count("*"))
        self._patterns = {old: re.compile(re.escape(old).replace(r"\*", "([0-9]+)")) for old in starred}
        for old in starred:
            for target in self._rules[old]:
                if target.name.count("*") > old.count("*"):
                    raise ValueError(f"rename maps {quoted(old)} to {quoted(target.name)}, which has more `*` than it")

    def targets(self, name: str) -> list[Target]:
        if self._function:
            return list(_targets(name, self._function(name)))
        parts = steps(name)
        for count in range(min(self._longest, len(parts)), -1, -1):
            if found := self._rule(".".join(parts[:count])):
                self.unused_keys.pop(found[0], None)
                rest = name[sum(len(part) + 1 for part in parts[:count]) :]
                return [_filled(target, found[1], rest) for target in self._rules[found[0]]]
        return [Target(name)]

    def _rule(self, start: str) -> tuple[str, tuple[str, ...]] | None:
        """The key that matches, and the numbers that its stars stand for."""
        if start in self._rules:
            return start, ()
        matches = ((old, pattern.fullmatch(start)) for old, pattern in self._patterns.items())
        return next(((old, match.groups()) for old, match in matches if match), None)


def _filled(target: Target, numbers: tuple[str, ...], rest: str) -> Target:
    """Each `*` of the target takes the next number. Those that are left are indices in a stack."""
    name, left = target.name.rstrip("./"), list(map(int, numbers))
    while left and "*" in name:
        name = name.replace("*", str(left.pop(0)), 1)
    return Target(".".join(filter(None, (name, rest))), (*target.position, *left), target.transform)
