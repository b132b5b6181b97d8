"""A checkpoint's contents as a tree of names, after `part` and `rename`."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError, near, quoted
from dsl.io._objects import GRAPH_KEY
from dsl.io._open import list_keys
from dsl.io._renaming import Rename, Renaming, Transform
from dsl.io._statics import encode
from dsl.io._trees import join, steps
from dsl.io._types import TensorType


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
    layers: list["Entry"] = dataclasses.field(default_factory=list)
    """If it is a stack, its elements. Its own `key` and `original` are then those of the first."""

    @property
    def is_as_stored(self) -> bool:
        return not (self.transform or self.piece or self.layers)

    def stored(self) -> Iterator["Entry"]:
        """Itself, or the tensors of the file that it is stacked from."""
        if not self.layers:
            yield self
        for layer in self.layers:
            yield from layer.stored()

    def __str__(self) -> str:
        if self.layers:
            *_, last = self.stored()
            return f"{quoted(self.name)} (stacked from {quoted(self.original)} to {quoted(last.original)})"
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


_EMPTY = (encode([]), encode({}))
_Placed = list[tuple[tuple[int, ...], Entry]]


class Names:
    def __init__(self, checkpoint: Checkpoint, rename: Rename, part: str | None) -> None:
        self.checkpoint = checkpoint
        self.statics = checkpoint._notes.static
        self.is_saved = bool("" in self.statics or checkpoint._notes.nodes)
        self.entries: dict[Entry, None] = {}  # a set, in order
        self.clashes: list[tuple[Entry, Entry]] = []
        self.bad_stacks: list[str] = []
        self._root = Node()
        self._used: set[tuple[str, bool]] = set()
        self._tied_keys: set[str] = set()  # of the tensors that were taken by a further name
        self._dropped: set[str] = set()
        self._empty: set[tuple[str, ...]] = set()
        self._is_as_stored = rename is None and part is None
        self._nodes = {tuple(steps(name)): note for name, note in checkpoint._notes.nodes.items()}

        is_list = checkpoint._main_list is not None
        if is_list:
            found = [Entry(str(position), key, key) for position, key in enumerate(list_keys(checkpoint, part))]
        else:
            found = _within(checkpoint, part, self._named(rename))
        self.renaming, stacks = Renaming(rename), collections.defaultdict[tuple[str, ...], _Placed](list)
        for entry in found:
            targets = self.renaming.targets(entry.name)
            if entry.is_static and not self.is_saved and self.statics[entry.key] in _EMPTY:
                self._empty.update(tuple(steps(target.name)) for target in targets)
                continue
            if not targets:
                self._dropped.update(steps(entry.name)[-1:])
            for name, position, transform in targets:
                renamed = dataclasses.replace(entry, name=name, transform=transform)
                if position:
                    stacks[tuple(steps(name))].append((position, renamed))
                else:
                    self._add(renamed)
        for placed in stacks.values():
            self._add(self._stacked(placed))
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

    def _stacked(self, placed: _Placed) -> Entry:
        """One entry for those that `rename` gave indices under one name."""
        if ended := [entry for position, entry in placed if not position]:
            self.clashes += [(ended[0], entry) for _, entry in placed if entry is not ended[0]]
            return ended[0]
        groups = collections.defaultdict[int, _Placed](list)
        for (index, *inner), entry in placed:
            groups[index].append((tuple(inner), entry))
        layers = [self._stacked(groups[index]) for index in sorted(groups)]
        first = layers[0]
        if gaps := [(index, layer) for index, layer in enumerate(layers) if index not in groups]:
            after = f"the next one that it has is {quoted(gaps[0][1].original)}"
            self.bad_stacks.append(f"{quoted(first.name)} has nothing at index {gaps[0][0]}; {after}")
        if not any(map(self.is_plain_value, layers)):
            return dataclasses.replace(first, transform=None, is_tied=all(e.is_tied for e in layers), layers=layers)
        shown = [repr(self.value_of(layer)) if self.is_plain_value(layer) else "a tensor" for layer in layers]
        for other, value in zip(layers, shown, strict=True):
            if value != shown[0]:
                both = f"{quoted(first.original)} is {shown[0]:.60} and {quoted(other.original)} is {value:.60}"
                self.bad_stacks.append(f"{quoted(first.name)} has one value for the whole stack, but {both}")
                break
        return first

    def is_plain_value(self, entry: Entry) -> bool:
        """Whether an entry was saved as a Python value, and not as an array."""
        return entry.is_as_stored and (entry.is_static or entry.key in self.checkpoint._python_scalars)

    def value_of(self, entry: Entry) -> Any:
        """A static value as it is stored, or the element of a tensor of rank 0."""
        return self.statics[entry.key] if entry.is_static else self.checkpoint._array(entry.key).item()

    def stored_type(self, entry: Entry) -> TensorType:
        """Its type before any transform. That of a stack is told by its first element."""
        if not entry.layers:
            return self.checkpoint._type(entry.key)
        dtype, shape = self.stored_type(entry.layers[0])
        return TensorType(dtype, (len(entry.layers), *shape))

    def _add(self, entry: Entry) -> None:
        trail, new, old = [self._root], steps(entry.name), steps(entry.original)
        for step in new:
            trail.append(trail[-1].children.setdefault(step, Node()))
        if (rival := trail.pop().entry) is not None:
            is_same = (rival.key, rival.transform, rival.layers) == (entry.key, entry.transform, entry.layers)
            if not entry.is_tied and not is_same:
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

    def was_empty(self, name: str) -> bool:
        """Whether another program saved a container with nothing in it. Flax does not tell a list from a dict."""
        return tuple(steps(name)) in self._empty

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
            entry = None if key is None else self.node(key).entry or Entry(name, name, key)
        if entry is None or entry.is_static != is_static:
            return None
        self.use(entry)
        return entry

    def use(self, entry: Entry) -> None:
        for part in entry.stored():
            self._used.add(self._identity(dataclasses.replace(part, name=entry.name)))
            if part.is_tied:
                self._tied_keys.add(part.key)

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


def _through(path: list[str], part: list[str]) -> str | None:
    """The start of a path, up to the end of `part`, if that is anywhere in it."""
    ends = (end for end in range(len(part), len(path) + 1) if path[end - len(part) : end] == part)
    return next((".".join(path[:end]) for end in ends), None)


def _within(checkpoint: Checkpoint, part: str | None, entries: list[Entry]) -> list[Entry]:
    if not part:
        return entries
    prefix = steps(part.rstrip("./"))
    size = len(".".join(prefix)) + 1
    inside = [dataclasses.replace(e, name=e.name[size:]) for e in entries if steps(e.name)[: len(prefix)] == prefix]
    if not inside:
        present = dict.fromkeys(".".join(steps(entry.name)[: len(prefix)]) for entry in entries)
        deeper = dict.fromkeys(filter(None, (_through(steps(entry.name), prefix) for entry in entries)))
        others = ", ".join(map(quoted, list(deeper)[:10] or near(part, present) or list(present)[:10])) or "nothing"
        raise CheckpointError(checkpoint._path, f"there is no part {quoted(part)}; it holds {others}")
    return inside
