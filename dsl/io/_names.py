"""A checkpoint's contents as a tree of names, after `part` and `rename`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from dsl._ops import Tensor
from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError, near, quoted
from dsl.io._objects import GRAPH_KEY
from dsl.io._open import list_keys
from dsl.io._trees import join, steps

Transform: TypeAlias = Callable[[Tensor], Tensor]
Target: TypeAlias = str | tuple[str, Transform]
Renamed: TypeAlias = Target | list[Target] | None
Rename: TypeAlias = Mapping[str, Renamed] | Callable[[str], Renamed] | None


@dataclasses.dataclass(eq=False)
class Entry:
    """A tensor or a static value of the file, under the name of the field that it is for."""

    name: str
    original: str
    key: str
    is_static: bool = False
    transform: Transform | None = None
    piece: tuple[int, int] | None = None
    """Which of how many equal parts of the tensor it is."""
    is_tied: bool = False
    """Whether it is a further name for a tensor that is stored under another."""

    def __str__(self) -> str:
        return quoted(self.name) + ("" if self.name == self.original else f" (in the file, {quoted(self.original)})")


@dataclasses.dataclass(eq=False)
class Node:
    children: dict[str, "Node"] = dataclasses.field(default_factory=dict)
    entry: Entry | None = None
    note: Any = None
    """What `save` wrote of the list, dict or record that was here."""

    def entries(self) -> Iterator[Entry]:
        if self.entry:
            yield self.entry
        for child in self.children.values():
            yield from child.entries()


class Names:
    def __init__(self, checkpoint: Checkpoint, rename: Rename, part: str | None) -> None:
        self.checkpoint = checkpoint
        self.statics = checkpoint._notes.static
        self.is_saved = bool(self.statics or checkpoint._notes.nodes)
        self.entries: dict[Entry, None] = {}  # a set, in order
        self.clashes: list[tuple[Entry, Entry]] = []
        self._root = Node()
        self._used: set[tuple[str, bool]] = set()
        self._tied_keys: set[str] = set()  # of the tensors that were taken by a further name
        self._dropped: set[str] = set()
        self._is_as_stored = rename is None and part is None
        self._nodes = {tuple(steps(name)): note for name, note in checkpoint._notes.nodes.items()}

        is_list = checkpoint._main_list is not None
        if is_list:
            found = [Entry(str(position), key, key) for position, key in enumerate(list_keys(checkpoint, part))]
        else:
            found = _within(checkpoint, part, self._named(rename))
        function = _by_prefix(rename) if isinstance(rename, Mapping) else rename
        for entry in found:
            targets = list(_targets(entry.name, function(entry.name) if function else entry.name))
            if not targets:
                self._dropped.update(steps(entry.name)[-1:])
            for name, transform in targets:
                self._add(dataclasses.replace(entry, name=name, transform=transform))
        self.is_positional = is_list and all(is_position(entry.name) for entry in self.entries)

    def _named(self, rename: Rename) -> list[Entry]:
        checkpoint = self.checkpoint
        keys = dict(checkpoint.paths)
        hidden = {*keys.values(), *([GRAPH_KEY] if checkpoint._graph else [])}
        # A variable goes by its attribute paths, unless the caller names it by its key.
        asked = {name: checkpoint._find(name) for name in rename} if isinstance(rename, Mapping) else {}
        by_key = {name for name, key in asked.items() if name == key and key in hidden}
        keys = {name: key for name, key in keys.items() if key not in by_key}
        keys |= {key: key for key in checkpoint if key not in hidden}
        keys |= {name: key for name, key in asked.items() if key is not None and name not in checkpoint._ties}
        tensors = [Entry(name, name, key) for name, key in keys.items()]
        tensors += [Entry(name, name, key, is_tied=True) for name, key in checkpoint._ties.items()]
        return tensors + [Entry(name, name, name, is_static=True) for name in self.statics]

    def _add(self, entry: Entry) -> None:
        trail, new, old = [self._root], steps(entry.name), steps(entry.original)
        for step in new:
            trail.append(trail[-1].children.setdefault(step, Node()))
        if (rival := trail.pop().entry) is not None:
            if not entry.is_tied and (rival.key, rival.transform) != (entry.key, entry.transform):
                self.clashes.append((rival, entry))
            return
        self.node(entry.name).entry = entry
        self.entries[entry] = None
        # What was noted of the containers follows their contents, as far up as the two names agree.
        while self._nodes and new and old and len(old) < 100 and new.pop() == old.pop():
            trail.pop().note = self._nodes.get(tuple(old))

    def translate(self, name: str, table: Mapping[str, tuple[str, ...]]) -> None:
        """Move each part of the layer at `name` to the fields that `table` gives, split among them."""
        layer, depth = self.node(name), len(steps(name))
        moved = [(layer.children.pop(old), fields) for old, fields in table.items() if old in layer.children]
        for node, fields in moved:
            for entry in node.entries():
                del self.entries[entry]
                for number, field in enumerate(fields):
                    new = join(name, ".".join([field, *steps(entry.name)[depth + 1 :]]))
                    piece = (number, len(fields)) if len(fields) > 1 else entry.piece
                    self._add(dataclasses.replace(entry, name=new, piece=piece))

    def was_dropped(self, name: str) -> bool:
        """Whether `rename` dropped something that is called as this field is."""
        return not self._dropped.isdisjoint(steps(name)[-1:])

    def node(self, name: str) -> Node:
        """What lies at and below a name; an empty node if nothing does."""
        node = self._root
        for step in steps(name):
            if step not in node.children:
                return Node()
            node = node.children[step]
        return node

    def take(self, name: str, is_static: bool) -> Entry | None:
        entry = self.node(name).entry
        if entry is None and self._is_as_stored and not is_static:
            key = self.checkpoint._find(name) or self.checkpoint._find(name.replace(".", "/"))
            entry = None if key is None else Entry(name, name, key)
        if entry is None or entry.is_static != is_static:
            return None
        self.use(entry)
        return entry

    def use(self, entry: Entry) -> None:
        self._used.add(self._identity(entry))
        if entry.is_tied:
            self._tied_keys.add(entry.key)

    def _identity(self, entry: Entry) -> tuple[str, bool]:
        return entry.key if self.checkpoint.paths else entry.name, entry.is_static

    def unused(self) -> list[Entry]:
        """What no field took. A variable with several paths counts once, and is taken through any of them."""
        left: dict[tuple[str, bool], Entry] = {}
        for entry in self.entries:
            is_nothing = entry.is_static and self.statics[entry.key] is None
            is_shared = entry.is_tied or entry.key in self._tied_keys
            if self._identity(entry) not in self._used and not is_nothing and not is_shared:
                left.setdefault(self._identity(entry), entry)
        return list(left.values())


def is_position(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 10


def _within(checkpoint: Checkpoint, part: str | None, entries: list[Entry]) -> list[Entry]:
    if not part:
        return entries
    prefix = steps(part.rstrip("./"))
    size = len(".".join(prefix)) + 1
    inside = [dataclasses.replace(e, name=e.name[size:]) for e in entries if steps(e.name)[: len(prefix)] == prefix]
    if not inside:
        present = dict.fromkeys(".".join(steps(entry.name)[: len(prefix)]) for entry in entries)
        others = ", ".join(map(quoted, near(part, present) or list(present)[:10])) or "nothing"
        raise CheckpointError(checkpoint._path, f"there is no part {quoted(part)}; it holds {others}")
    return inside


def _targets(name: str, renamed: Any) -> Iterator[tuple[str, Transform | None]]:
    for target in [] if renamed is None else renamed if isinstance(renamed, list) else [renamed]:
        match target:
            case str():
                yield target, None
            case (str(field), transform) if callable(transform):
                yield field, transform
            case _:
                raise TypeError(
                    f"rename gives {target!r} for {quoted(name)}, but must give a field's name, "
                    "a pair `(name, transform)`, a list of those, or None to drop the tensor"
                )


def _by_prefix(table: Mapping[str, Renamed]) -> Callable[[str], Renamed]:
    """Replace the longest leading part of a name that the table lists."""
    rules = {tuple(steps(old.rstrip("./"))): list(_targets(old, new)) for old, new in table.items()}
    longest = max(map(len, rules), default=0)

    def rename(name: str) -> Renamed:
        parts = steps(name)
        for count in range(min(longest, len(parts)), -1, -1):
            if (targets := rules.get(tuple(parts[:count]))) is not None:
                rest = name[sum(len(part) + 1 for part in parts[:count]) :]
                names = [(".".join(filter(None, (new.rstrip("./"), rest))), change) for new, change in targets]
                return [new if change is None else (new, change) for new, change in names]
        return name

    return rename
