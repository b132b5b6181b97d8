"""The named axes that a function's collectives need. Its caller maps them, at sizes that no annotation gives."""

import dataclasses
from collections.abc import Hashable

from dsl._checker.case import Case
from dsl._checker.outcome import Failure


def size_of_axis(name: Hashable) -> str:
    return f"axis_size({name!r})"


def map_axis(case: Case, failure: Failure) -> Case | None:
    """The same case inside a map over the axis that it missed."""
    missed = failure.error.unbound
    if missed is None or missed.name in case.axes:
        return None
    size, own = size_of_axis(missed.name), [name for name in missed.bound if name not in case.axes]
    gaps = [f"it maps the axis {own[0]!r}, but a collective inside names {missed.name!r}"] if own else []
    return dataclasses.replace(
        case,
        axes=(*case.axes, missed.name),
        names=case.names | {size: 1},
        loose=dataclasses.replace(case.loose, unnamed=case.loose.unnamed | {size: None}),
        call=case.call and dataclasses.replace(case.call, sizes=case.call.sizes | {size: 2}),
        assumed=[*case.assumed, f"its caller maps an axis named {missed.name!r}"],
        gaps=[*case.gaps, *gaps],
    )
