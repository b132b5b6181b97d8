"""Filling a template from a file that lists tensors without names."""

from collections.abc import Iterator
from typing import Any

import jax

from dsl._core.records import field_names, is_record_class
from dsl._signatures.types import ChoiceType, ScalarType
from dsl.io._names import Names
from dsl.io._plan import ABSENT, Plan, Setting, Slot


def assign_by_position(plan: Plan, contents: Names) -> list[Setting]:
    """Returns the settings whose numbers would lie past the end of the file."""
    parts = in_file_order(plan, contents)
    if len(contents.entries) == len(plan.slots):  # the file has no numbers, and the template must do without
        parts = [part for part in parts if isinstance(part, Slot)]
    for part, entry in zip(parts, sorted(contents.entries, key=lambda entry: int(entry.name)), strict=False):
        contents.use(entry)
        if isinstance(part, Slot):
            part.entry = entry
        else:
            part.entries.append(entry)
    return list(dict.fromkeys(part for part in parts[len(contents.entries) :] if isinstance(part, Setting)))


def in_file_order(plan: Plan, contents: Names) -> list[Slot | Setting]:
    """What takes each tensor in turn. Equinox goes in JAX's order, which sorts a dict, and writes numbers too."""
    if not contents.checkpoint._lists_pytree_leaves:
        return list(plan.slots)
    has_numbers = any(not contents.stored_type(entry).shape for entry in contents.entries)
    for slot in plan.slots:
        slot.value = slot
    for setting in plan.settings:
        setting.value = _marked(setting)
    order = [part for part in _marks(plan.build()) if has_numbers or isinstance(part, Slot)]
    for setting in plan.settings:
        setting.value = ABSENT
    return order


def is_number(value: object) -> bool:
    return isinstance(value, int | float | complex)


def _marked(setting: Setting) -> Any:
    """A setting's value, with the setting in place of each number."""
    match None if setting.is_example else setting.declared:
        case ScalarType(cls) if cls is not str:
            return setting
        case ChoiceType(values) if all(map(is_number, values)):
            return setting
    return jax.tree.map(lambda leaf: setting if is_number(leaf) else None, setting.default)


def _marks(tree: Any) -> Iterator[Slot | Setting]:
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, Slot | Setting):
            yield leaf
        elif is_record_class(type(leaf)):  # a dataclass that JAX does not know
            marks = _marks([getattr(leaf, name) for name in field_names(type(leaf))])
            yield from (mark for mark in marks if isinstance(mark, Slot))
