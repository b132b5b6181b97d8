"""Stacked records: those whose tensors all have the same axes in front of the ones that the fields declare."""

import dataclasses
from typing import Any

import jax

from dsl._signatures.binding import Binder, Fault
from dsl._signatures.namespace import Namespace
from dsl._signatures.reading import read_record
from dsl._signatures.shapes import Axis


def field_faults(record: Any, depth: int) -> list[Fault]:
    """How a record's fields fail to fit their annotations with `depth` more axes in front."""
    fields, binder = read_record(type(record)), Binder()
    stem = "stack"
    while any(name.startswith(stem) for name in fields.linkable):
        stem += "_"
    leading = tuple(Axis(stem + str(axis + 1) * (depth > 1)) for axis in range(depth))
    names = dataclasses.replace(Namespace.outermost(fields), leading=leading)
    binder.bind_entries(fields, {name: getattr(record, name) for name in fields.types}, names)
    binder.settle()
    return binder.faults


def stack_depth(record: Any) -> int | None:
    """The fewest leading axes with which a record fits its annotations: 0 for a single one, None if none will do."""
    values = [getattr(record, name) for name in read_record(type(record)).types]
    most = min((leaf.ndim for leaf in jax.tree.leaves(values) if hasattr(leaf, "ndim")), default=0)
    return next((depth for depth in range(most + 1) if not field_faults(record, depth)), None)
