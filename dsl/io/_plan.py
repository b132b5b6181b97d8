"""What a template asks of a checkpoint: its tensors, its static fields, and how to put them together."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np

from dsl._core.records import assemble, field_defaults, is_record_class
from dsl._core.tensor import TensorBase
from dsl._signatures.binding import Binder
from dsl._signatures.namespace import Namespace
from dsl._signatures.protocols import is_layer_type
from dsl._signatures.reading import Declared, read_fields, read_record
from dsl._signatures.types import (
    NONE,
    ArrayType,
    CollectionType,
    LikeType,
    OtherType,
    RecordType,
    TupleType,
    Type,
    UnionType,
)
from dsl._signatures.validating import validate
from dsl.io._dicts import ANY_TENSOR, ANYTHING, item_of_ordered_dict, reordered, saved_keys, saved_order, tensor_names
from dsl.io._fingerprints import fingerprint
from dsl.io._layouts import Layout, Order, torch_names, torch_orders
from dsl.io._names import Entry, Names, Node, is_position
from dsl.io._statics import Given, family, saved_layer_class
from dsl.io._trees import (
    Branch,
    as_annotation,
    branch,
    is_array,
    is_plain,
    is_static_scalar,
    is_structured,
    join,
    steps,
)
from dsl.io._types import STRING, TensorType

ABSENT: Any = object()
PENDING: Any = object()
"""Stands for a part whose type is not known yet."""

_NO_NAMES = Namespace(frozenset(), {})


@dataclasses.dataclass(eq=False)
class Slot:
    """A tensor to fill. It must suit `declared`, or be exactly like `example` if there is one."""

    name: str
    kind: Literal["tensor", "jax", "numpy"]
    declared: ArrayType
    names: Namespace
    example: TensorType | None = None
    device: Any = None
    torch_order: Order | None = None
    """The transposition from PyTorch's order, if its layer declares one."""
    is_in_saved_record: bool = False
    entry: Entry | None = None
    value: Any = None

    def first_own_axis(self, rank: int) -> int:
        """The first axis that its layer declares, behind those of a stack of layers."""
        return 0 if any(axis.variadic for axis in self.declared.axes) else max(0, rank - len(self.declared.axes))


class Field(NamedTuple):
    """What a record says of one of its fields."""

    default: Any
    is_dimension: bool
    is_in_saved_record: bool
    torch_order: Order | None
    is_declared_static: bool
    """Whether another library's class marks it as no part of the pytree, so that its checkpoints lack it."""


@dataclasses.dataclass(eq=False)
class Setting:
    """A static field to fill. `size` is the dimension that it is, if it is one."""

    name: str
    declared: Type
    names: Namespace
    default: Any = ABSENT
    is_example: bool = False
    size: Any = None
    field: Field | None = None
    value: Any = ABSENT
    entries: list[Entry] = dataclasses.field(default_factory=list)
    """The numbers that a file without names has for it."""


Build: TypeAlias = Callable[[], Any]
"""Puts a part of the result together from the current values of its slots and settings."""


class Plan:
    """By position, a file does not tell how long a list is, and each gets `length` elements."""

    def __init__(
        self, like: Any, contents: Names, given: Given, layout: Layout, templates: Mapping[str, Any], length: int = 1
    ) -> None:
        """`templates` has an example for each part under `dsl.like` that is known so far. `likes` gets the rest."""
        self.likes: list[tuple[str, LikeType, Namespace]] = []
        self._templates = templates
        self.slots: list[Slot] = []
        self.settings: list[Setting] = []
        self.records: list[tuple[Declared, Namespace]] = []
        self.lists: list[str] = []
        self.untyped: list[tuple[str, str]] = []
        self.unlike: list[tuple[str, str]] = []
        self.has_torch_names = False  # whether some layer's part is in the file under PyTorch's name, untranslated
        self.layout = layout
        self._contents = contents
        self._given = given
        self._fields: dict[str, Field] = {}
        self._length = length
        self._open: list[type] = []
        self.build = self._example("", like, ANYTHING)

    def _example(self, name: str, value: Any, declared: Type, beside: Mapping[str, Build] = {}) -> Build:
        if is_array(value):
            array = value.array if isinstance(value, TensorBase) else value
            is_host = isinstance(value, np.ndarray | np.generic)
            kind: Any = "tensor" if isinstance(value, TensorBase) else "numpy" if is_host else "jax"
            options = declared.options if isinstance(declared, UnionType) else (declared,)
            shown = next((option for option in options if isinstance(option, ArrayType)), ANY_TENSOR)
            dtype = STRING if getattr(array.dtype, "kind", "") in ("S", "U", "T") else array.dtype
            is_placed = isinstance(array, jax.ShapeDtypeStruct) or getattr(array, "committed", False)
            example = TensorType(dtype, tuple(array.shape))
            return self._slot(Slot(name, kind, shown, _NO_NAMES, example, array.sharding if is_placed else None))
        if annotation := as_annotation(value):
            return self._typed(name, annotation, dataclasses.replace(_outermost(annotation, name), entries=beside))
        level = branch(value)
        is_whole = is_plain(value, lambda part: is_array(part) or as_annotation(part))
        if level is None or (is_whole and not self._is_stored_by_items(name, value)):
            return self._setting(Setting(name, declared, _NO_NAMES, value, is_example=True))
        types = self._enter(name, type(value)).types if is_record_class(type(value)) else {}
        self._compare_hidden(name, level)
        item = declared.item if isinstance(declared, CollectionType) else ANYTHING
        builds, siblings = [], dict[str, Build]()
        for step, child in level.children:
            type_ = types.get(step, item)
            # In a static field, a class is a value like any other.
            is_class = isinstance(child, type) and step in types and not is_structured(type_)
            if is_class or is_static_scalar(child, type_):
                builds.append(self._setting(Setting(join(name, step), type_, _NO_NAMES, child, is_example=True)))
            else:
                builds.append(self._example(join(name, step), child, type_, siblings))
            siblings[step] = builds[-1]
        saved = saved_order(self._node(name), isinstance(value, collections.OrderedDict))
        if isinstance(value, dict) and saved and len(saved) == len(value):
            return lambda: reordered(level.rebuild([build() for build in builds]), saved)
        return lambda: level.rebuild([build() for build in builds])

    def _is_stored_by_items(self, name: str, value: Any) -> bool:
        """Whether the file names each item of a plain container. A list of numbers may have any length there."""
        is_open_list = isinstance(value, list) and not any(map(branch, value))
        return bool(value and self._node(name).children) and not is_open_list and not self._given.keys_for(name)

    def _compare_hidden(self, name: str, level: Branch) -> None:
        match self._node(name).note:
            case {"class": cls, "fingerprint": saved} if level.hidden is not None and saved != fingerprint(
                level.hidden
            ):
                self.unlike.append((name, cls))

    def _enter(self, name: str, cls: type) -> Declared:
        """Note what a record says of its fields, and give its parts in the file our names."""
        record, node, table = read_record(cls), self._node(name), torch_names(cls)
        is_saved = isinstance(node.note, dict) and "class" in node.note
        defaults, orders, static = _defaults(cls), torch_orders(cls), _declared_static(cls)
        for field in record.types:
            default, is_dimension = defaults.get(field, ABSENT), field in record.names
            self._fields[join(name, field)] = Field(default, is_dimension, is_saved, orders.get(field), field in static)
        if (table.keys() - record.types.keys()) & node.children.keys() and self.layout != "torch":
            self.has_torch_names = True
        if self.layout == "torch" and not self._contents.is_positional:
            self._contents.translate(name, table)
        return record

    def _slot(self, slot: Slot) -> Build:
        if field := self._fields.get(slot.name):
            slot.torch_order, slot.is_in_saved_record = field.torch_order, field.is_in_saved_record
        self.slots.append(slot)
        return lambda: slot.value

    def _setting(self, setting: Setting) -> Build:
        setting.field = self._fields.get(setting.name)
        self.settings.append(setting)
        return lambda: setting.value

    def _node(self, name: str) -> Node:
        return Node() if self._contents.is_positional else self._contents.node(name)

    def _typed(self, name: str, type_: Type, names: Namespace, default: Any = ABSENT, size: Any = None) -> Build:
        (type_, names), node = names.open(type_), self._node(name)
        is_empty = not (node.children or node.entry)
        is_saved = node.entry is not None and node.entry.is_static
        if isinstance(type_, RecordType) and default is ABSENT and not self._contents.is_saved:
            is_saved = False  # Orbax writes None for a record that has no tensors
        if isinstance(type_, ArrayType):
            return self._slot(Slot(name, type_.kind, type_, names))
        if isinstance(type_, LikeType):
            if name in self._templates:
                return self._example(name, self._templates[name], ANYTHING)
            self.likes.append((name, type_, names))
            return lambda: PENDING
        if is_layer_type(type_) and not is_saved and not self._given.keys_for(name) and not is_empty:
            if (cls := saved_layer_class(node.note)) is not None:
                return self._record(name, RecordType(cls), _NO_NAMES, node)
            self.untyped.append((name, "its annotation allows any layer, and the file does not say which"))
            return lambda: None
        if is_saved or is_layer_type(type_) or self._given.keys_for(name):
            return self._setting(Setting(name, type_, names, default, size=size))
        if isinstance(type_, CollectionType) and is_empty and self._contents.was_empty(name):
            return self._setting(Setting(name, type_, names))
        if isinstance(type_, OtherType) and not is_empty:
            if values := item_of_ordered_dict(type_):
                return self._dict(name, node, values, lambda path: self._typed(path, values, names), is_ordered=True)
            return self._untyped(name, node, ANY_TENSOR, names)
        if not is_structured(type_) or (is_empty and default is not ABSENT and self._is_optional(type_, default)):
            return self._setting(Setting(name, type_, names, default, size=size))
        match type_:
            case RecordType():
                return self._record(name, type_, names, node)
            case TupleType(items):
                builds = [self._typed(join(name, i), item, names) for i, item in enumerate(items)]
                return lambda: tuple(build() for build in builds)
            case UnionType(options):
                if is_empty and NONE in options and (not self._contents.is_positional or self._recurs(type_)):
                    return lambda: None
                return self._typed(name, max(options, key=lambda option: self._likeness(option, node)), names)
            case CollectionType(item, "pytree"):
                return self._untyped(name, node, item, names)
            case CollectionType(item, "dict"):
                return self._dict(name, node, item, lambda child: self._typed(child, item, names))
        assert isinstance(type_, CollectionType)
        if self._contents.is_positional:
            self.lists.append(name)
        # A list of which the file has nothing is reported through its first element.
        count = 0 if is_empty and self._recurs(type_) else _count(node) or self._length
        builds = [self._typed(join(name, i), t, names) for i, t in enumerate(names.item_types(type_, count, name))]
        return lambda: (tuple if type_.kind == "tuple" else list)(build() for build in builds)

    def _is_optional(self, type_: Type, default: Any) -> bool:
        """Whether a field may keep its default when the file has nothing for it. Weights never do."""
        has_tensors = any(map(is_array, jax.tree.leaves(default)))
        return not has_tensors and not (self._contents.is_positional and not isinstance(type_, RecordType))

    def _recurs(self, type_: Type) -> bool:
        inner = type_.options if isinstance(type_, UnionType) else (getattr(type_, "item", type_),)
        return any(isinstance(option, RecordType) and option.cls in self._open for option in inner)

    def _record(self, name: str, type_: RecordType, outer: Namespace, node: Node) -> Build:
        cls = next((c for c in reversed([*family(type_.cls)]) if node.note == {"class": c.__name__}), type_.cls)
        self._enter(name, cls)
        record = read_fields(type_ := dataclasses.replace(type_, cls=cls))
        validate(record, record.linkable | outer.named)
        is_bare = not name and type_ == RecordType(cls)
        names = Namespace.outermost(record) if is_bare else outer.enter(type_, name or cls.__name__)
        self.records.append((record, names))
        self._open.append(cls)
        builds: dict[str, Build] = {}
        names = names.holding(record, builds)
        for field, declared in record.types.items():
            size = names.resolve(field) if field in names.named and field in record.int_entries else None
            if field in getattr(cls, "__optional_keys__", ()) and field not in node.children:
                continue
            path = join(name, field)
            builds[field] = self._typed(path, declared, names, self._fields[path].default, size)
        self._open.pop()
        return lambda: assemble(cls, {field: build() for field, build in builds.items()})

    def _likeness(self, option: Type, node: Node) -> tuple[int, ...]:
        """How well what the file has at a node suits one option of a union."""
        match option:
            case ArrayType() if node.entry and not node.entry.is_static:
                binder, stored = Binder(), self._contents.stored_type(node.entry)
                if not isinstance(stored.dtype, str):
                    binder.bind_array(option, stored, "", _outermost(option, ""))
                return 2, -len(binder.faults)
            case RecordType(cls) if not node.entry:
                is_named = any(node.note == {"class": member.__name__} for member in family(cls))
                fields, types = self._by_field(cls, node), read_record(cls).types
                misfits = sum(self._lacks_rank(fields[f], types[f], option) for f in fields.keys() & types.keys())
                return 1 + is_named, -misfits, -len(fields.keys() ^ types.keys())
            case TupleType() | CollectionType() if _count(node) or getattr(option, "kind", "") in ("dict", "pytree"):
                return 1, 0, -abs(len(option.items) - _count(node)) if isinstance(option, TupleType) else 0
        return (0 if is_structured(option) else -1), 0

    def _by_field(self, cls: type, node: Node) -> dict[str, Node]:
        """What the file has for each field, if a record of this class is at a node."""
        table = torch_names(cls) if self.layout == "torch" else {}
        return {new.split(".")[0]: child for old, child in node.children.items() for new in table.get(old, (old,))}

    def _lacks_rank(self, node: Node, declared: Type, record: RecordType) -> bool:
        if not isinstance(declared, ArrayType) or not node.entry or node.entry.is_static or node.entry.transform:
            return False
        rank = len(self._contents.stored_type(node.entry).shape) - len(record.leading)
        return rank != len(declared.axes) and not any(axis.variadic for axis in declared.axes)

    def _dict(
        self, name: str, node: Node, item: Type | None, plan: Callable[[str], Build], is_ordered: bool = False
    ) -> Build:
        keys: list[Any] = list(node.children)
        saved = saved_keys(node)
        if saved is not None:
            kept = [key for key in saved if (child := self._node(join(name, key))).entry or child.children]
            covered = {steps(join("_", key))[1] for key in kept}
            keys = kept + [key for key in keys if key not in covered]
        elif isinstance(node.note, dict) and "dict" in node.note:
            self.untyped.append(
                (name, "the keys of this dict are objects, such as enums, that the file cannot rebuild")
            )
        if isinstance(item, ArrayType) and (saved is None or not all(self._node(join(name, k)).entry for k in keys)):
            keys = tensor_names(name, node)
        if self._contents.is_positional:
            keys = [entry.name for entry in self._contents.entries] if not name else []
        if not keys and (name or self._contents.entries) and not (item and self._recurs(item)):
            self.untyped.append((name, "the file has no names for this dict"))
        order = saved_order(node, is_ordered)
        if (is_ordered or order) and not self._is_in_order(keys, order):
            self.untyped.append((name, "the file does not tell the order of these keys, which an OrderedDict needs"))
        builds = {key: plan(join(name, key)) for key in keys}
        cls = collections.OrderedDict if is_ordered or order else dict
        return lambda: cls((key, build()) for key, build in builds.items())

    def _is_in_order(self, keys: list[Any], saved: list[Any] | None) -> bool:
        if len(keys) < 2 or self._contents.checkpoint._keeps_order or keys == list(map(str, range(len(keys)))):
            return True
        return saved is not None and keys == [key for key in saved if key in keys]

    def _untyped(self, name: str, node: Node, leaf: Type, names: Namespace) -> Build:
        """A tree whose annotation does not tell its structure: plain containers, as the file has them."""

        def plan(child: str) -> Build:
            return self._untyped(child, self._node(child), leaf, names)

        if node.entry and self._contents.is_plain_value(node.entry):
            return self._setting(Setting(name, ANYTHING, names))
        match node.note:
            case {"class": cls} if not isinstance(leaf, RecordType):
                self.untyped.append((name, f"it was saved as a {cls}, which its annotation does not name"))
            case "list" | "tuple" if _count(node):
                builds = [plan(join(name, i)) for i in range(_count(node))]
                return lambda: (list if node.note == "list" else tuple)(build() for build in builds)
        is_record = isinstance(leaf, RecordType) and self._by_field(leaf.cls, node).keys() & read_record(leaf.cls).types
        if node.entry or not node.children or is_record:
            return self._typed(name, leaf, names)
        return self._dict(name, node, None, plan)


def _outermost(type_: Type, name: str) -> Namespace:
    """The scope of one annotation in a template. Its names are its own, so they carry its place."""
    return dataclasses.replace(Namespace.outermost(Declared(name, {name: type_}, ())), prefix=name and f"{name}.")


def _defaults(cls: type) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    made = {f.name: f.default_factory() for f in fields if f.default_factory is not dataclasses.MISSING}
    return field_defaults(cls) | made


def _declared_static(cls: type) -> set[str]:
    """The fields that are marked as Equinox and `jax.tree_util.register_dataclass`, or as Flax, mark them."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {f.name for f in fields if f.metadata.get("static") or f.metadata.get("pytree_node") is False}


def _count(node: Node) -> int:
    """The length of a list. A gap is reported as missing, but a far-off position only as surplus."""
    positions = [int(step) for step in node.children if is_position(step)]
    return max((position + 1 for position in positions if position < 2 * len(positions) + 8), default=0)
