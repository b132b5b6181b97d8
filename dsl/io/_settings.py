"""Giving each static field its value."""

import collections
import contextlib
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from dsl._core.sizes import describe
from dsl._core.tensor import TensorBase
from dsl._signatures.types import CollectionType, TupleType, Type, parts, show_type
from dsl._sizes.expressions import evaluate
from dsl.io._errors import quoted
from dsl.io._faults import Faults, suggest
from dsl.io._fingerprints import fingerprint
from dsl.io._names import Entry, Names, Node
from dsl.io._plan import ABSENT, Field, Plan, Setting
from dsl.io._positions import is_number
from dsl.io._statics import Given, Unstorable, classes_in, decode, name_of, suits
from dsl.io._trees import branch, is_hollow, steps


class Settings:
    """Takes each static field from the caller, or else the file, the tensors' shapes or its default."""

    def __init__(self, plan: Plan, contents: Names, given: Given, faults: Faults) -> None:
        self._plan, self._contents, self._given, self._faults = plan, contents, given, faults
        self._asked: dict[Setting, str] = {}

    def fill(self, find_sizes: Callable[[], Mapping[str, Any]], are_tensors_found: bool) -> None:
        unused, unknown = set(self._given.values), []
        for setting in self._plan.settings:
            entry, keys = self._contents.take(setting.name, is_static=True), self._given.keys_for(setting.name)
            unused.difference_update(keys)
            node = None if entry else self._take_scalars(setting)
            if keys:
                self._set(setting, self._given.values[keys[0]], "`static=`")
            elif entry and not self._is_placeholder(entry, setting):
                self._restore(setting, self._contents.statics[entry.key])
            elif node:
                self._set(setting, self._assembled(node, setting.declared), "the file")
            elif setting.entries:
                self._set_by_position(setting)
            elif self._contents.was_empty(setting.name) and (empty := _empty_value(setting)) is not None:
                setting.value = empty
            else:
                unknown.append(setting)
        for key in sorted(unused):
            close = suggest(key, {steps(s.name)[-1] for s in self._plan.settings if s.name})
            self._faults.add("unknown", f"`static=` gives {quoted(key)}, which is no static field{close}")

        sizes = dict(find_sizes()) if any(s.size is not None for s in unknown) else {}
        # An outer record's default is the size for the records inside it.
        for setting in sorted(unknown, key=lambda setting: len(steps(setting.name))):
            self._infer(setting, sizes, are_tensors_found)
        self._report_asked()

    def _is_placeholder(self, entry: Entry, setting: Setting) -> bool:
        """Orbax writes None for optax's `EmptyState`, and `eqx.filter` leaves None for a function or a number."""
        if self._contents.statics[entry.key] is not None or setting.default is None:
            return False
        if setting.is_example and _is_empty_node(setting.default):
            return True
        return not self._contents.is_saved and (callable(setting.default) or not suits(setting.declared, None))

    def _is_scalar(self, entry: Entry) -> bool:
        if entry.is_static:
            return not isinstance(self._contents.statics[entry.key], dict | list)
        dtype, shape = self._contents.stored_type(entry)
        return isinstance(dtype, np.dtype) and not shape and not entry.transform

    def _take_scalars(self, setting: Setting) -> Node | None:
        """Other programs store a number as a tensor of rank 0, and a list of numbers item by item."""
        node = Node() if self._contents.is_positional else self._contents.node(setting.name)
        entries = list(node.entries())
        if not entries or not all(map(self._is_scalar, entries)):
            return None
        if setting.is_example and not isinstance(setting.default, int | float | complex | str | np.generic):
            is_container = isinstance(setting.default, list | tuple | dict) and not node.entry
            if not is_container and not all(map(self._contents.is_plain_value, entries)):
                return None
        for entry in entries:
            self._contents.use(entry)
        return node

    def _assembled(self, node: Node, declared: Type) -> Any:
        if node.entry:
            return self._contents.value_of(node.entry)
        items = {step: self._assembled(child, declared) for step, child in node.children.items()}
        if items.keys() != set(map(str, range(len(items)))):
            return items
        is_tuple = any(isinstance(part, TupleType) or getattr(part, "kind", "") == "tuple" for part in parts(declared))
        return (tuple if is_tuple else list)(items[str(position)] for position in range(len(items)))

    def _set_by_position(self, setting: Setting) -> None:
        if odd := [entry for entry in setting.entries if not self._is_scalar(entry)]:
            found = f"(tensor {odd[0]}) is {describe(self._contents.stored_type(odd[0]))}"
            self._faults.add("misshapen", f"{quoted(setting.name)} {found}, but should be a number")
            return
        numbers, example = map(self._contents.value_of, setting.entries), setting.default if setting.is_example else 0
        value = jax.tree.map(lambda leaf: next(numbers, leaf) if is_number(leaf) else leaf, example)
        self._set(setting, value, "the file")

    def _infer(self, setting: Setting, sizes: dict[str, Any], are_tensors_found: bool) -> None:
        if setting.is_example and (entry := self._contents.node(setting.name).entry) and not entry.is_static:
            self._faults.advise(f"{quoted(setting.name)} is a tensor in the file, so make it one in the template")
        elif setting.is_example and not self._may_keep(setting):
            self._asked[setting] = (
                f"was not saved, and the template's {reprlib.repr(setting.default)} is only an example"
            )
            return
        setting.value = setting.default
        if setting.size is not None:
            with contextlib.suppress(KeyError, ZeroDivisionError):
                setting.value = evaluate(setting.size, sizes)
        if isinstance(setting.size, str) and isinstance(setting.value, int):
            sizes[setting.size] = setting.value
        # If the tensors that would tell a size are themselves at fault, that is reported.
        if setting.value is ABSENT and (are_tensors_found or not self._is_axis(setting.size)):
            self._asked[setting] = "is a static field that the file does not have"

    def _may_keep(self, setting: Setting) -> bool:
        """Whether a template's value may stand in for one that the file lacks."""
        value, field = setting.default, setting.field
        if self._contents.was_dropped(setting.name) or not _holds_data(value):
            return True
        if not self._contents.is_saved and not _may_be_progress(value, field):
            return True  # other programs store no options, so those must come from the template
        if field is None:
            return False
        if field.is_in_saved_record:
            return field.default is not ABSENT and fingerprint(field.default) == fingerprint(value)
        # Bare weights were saved. The template says how a layer is built, but not how far training has come.
        return field.is_dimension or field.default is not ABSENT or type(value) not in (int, float)

    def _is_axis(self, size: Any) -> bool:
        return any(axis.size == size for s in self._plan.slots for axis in s.names.resolve_axes(s.declared.axes))

    def _restore(self, setting: Setting, data: Any) -> None:
        classes = {cls.__name__: cls for cls in (*map(type, _parts(setting.default)), *classes_in(setting.declared))}
        try:
            self._set(setting, decode(data, classes), "the file")
        except Unstorable:
            match data:
                case {"object": name} | {"default": name}:
                    self._recognize(setting, name, data)
                case _:
                    self._asked[setting] = f"was saved as {reprlib.repr(data)}, which is not a value of its type"

    def _recognize(self, setting: Setting, name: Any, data: Mapping[str, Any]) -> None:
        """Find a value that a file cannot hold in the template or among the defaults."""
        default = setting.field.default if setting.field else ABSENT
        offered = (setting.default, default) if "fingerprint" in data or setting.is_example else ()
        named = [
            v for v in (*offered, default if "default" in data else ABSENT) if v is not ABSENT and name_of(v) == name
        ]
        for value in named:
            # A default is known by its place. A lambda's fingerprint would change with the version of Python.
            is_known = "default" in data and value is default and name == "<lambda>"
            if "fingerprint" not in data or is_known or fingerprint(value) == data["fingerprint"]:
                setting.value = value
                return
        other = ", and the one of that name in the template differs from it" if named else ""
        self._asked[setting] = f"was {quoted(name)}, which a file cannot hold{other}"

    def _set(self, setting: Setting, value: Any, source: str) -> None:
        if suits(setting.declared, value):
            setting.value = value
        else:
            declared, found = show_type(setting.declared), reprlib.repr(value)
            self._faults.add("invalid", f"{quoted(setting.name)} must be {declared}, but {source} gives {found}")

    def _report_asked(self) -> None:
        reasons = collections.defaultdict(set)
        for setting in self._plan.settings:
            saved = self._contents.node(setting.name).entry
            stored = repr(self._contents.statics.get(saved.key)) if saved else None
            reasons["".join(steps(setting.name)[-1:])].add((self._asked.get(setting), stored))
        for setting in filter(self._asked.__contains__, self._plan.settings):
            field = "".join(steps(setting.name)[-1:])
            # The bare name would also set the fields of that name that have, or need, another value.
            key = field if len(reasons[field]) == 1 else f".{setting.name}"
            self._faults.add("unset", f'{quoted(setting.name)} {self._asked[setting]}; pass `static={{"{key}": ...}}`')


def _parts(value: Any) -> Iterator[Any]:
    """A static value and all that is in it, the keys of dicts included."""
    yield value
    if isinstance(value, TensorBase):
        yield from _parts(value.array)
    elif level := branch(value):
        for child in (*(child for _, child in level.children), *(value if isinstance(value, dict) else ())):
            yield from _parts(child)


def _empty_value(setting: Setting) -> Any:
    """An empty container of the kind that a setting has, if it has one."""
    if type(setting.default) in (list, tuple, dict):
        return type(setting.default)()
    kind = next((part.kind for part in parts(setting.declared) if isinstance(part, CollectionType)), None)
    return None if kind is None else {} if kind == "dict" else () if kind == "tuple" else []


def _is_empty_node(value: Any) -> bool:
    return type(value) not in (list, tuple, dict) and not jax.tree.leaves(value)


def _holds_data(value: Any) -> bool:
    return any(not (part is None or callable(part) or branch(part) or is_hollow(part)) for part in _parts(value))


def _may_be_progress(value: Any, field: Field | None) -> bool:
    """Whether a value may tell how far training has come: a record's `int`, or any number outside a record."""
    if field is None:
        return any(type(part) in (int, float) for part in _parts(value))
    return type(value) is int and not field.is_declared_static
