"""The error `leak`."""

import contextlib
from typing import Any

import numpy as np

from dsl._checker.promises.blaming import first_mixing
from dsl._checker.promises.replaying import Replay, as_numpy, evaluating
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import definition_of, place_of
from dsl._checker.trace.subject import Subject
from dsl._compat.calls import Call

_SIZES_SHOWN = 8
_VALUES_SHOWN = 16
_REPAIRS = {
    "causal": "positions first mix here; hide the later ones with a mask, pad on the left, or reduce over other axes",
    "independent": "positions first mix here; keep `{}` out of this operation, or `vmap` over it",
}


def leak_error(subject: Subject, replay: Replay) -> Diagnostic:
    (promise, dimension), case, declaration = replay.claim, replay.case, replay.traced.declared[replay.output]
    sites = []
    with evaluating(replay.traced.jaxpr):
        inputs = _inputs(replay)
        with contextlib.suppress(Exception):  # some primitives run only in a whole program, and the leak stands
            sites = Call(first_mixing(replay), subject.code.co_filename).own_sites
    place = place_of(sites[0]) if sites else definition_of(subject.code)
    target = max(replay.place[axis] for axis in replay.claim.axes(declaration.shape))
    message = (
        f"{subject.signature.name} promises `{promise}`, "
        f"but position {target} of its result depends on position {replay.source}"
    )
    sizes = {name: replay.sizes[name] for name in case.names} | {name: case.numbers[name] for name in case.ints}
    shown = [f"{name}={size}" for name, size in sizes.items() if name == dimension or "." not in name][:_SIZES_SHOWN]
    shown += [f"{label}={value}" for label, value in case.choices.unusual.items()]
    before, after = map(_show, replay.values)
    notes = (
        f"fails at, for example, {', '.join(shown)}",
        *inputs[:-1],
        f"{inputs[-1]} changes {declaration.path}{list(replay.place)} from {before} to {after}",
        _REPAIRS[promise.kind].format(dimension),
        *dict.fromkeys(f"called from {place_of(site)}" for site in sites[1:] if site.code != sites[0].code),
    )
    return Diagnostic("error", "leak", *place[:2], message, sizes, notes, place.span)


def _inputs(replay: Replay) -> list[str]:
    """The first input, if it is short, and then the change that makes it the second."""
    first, second = ([as_numpy(x) for x in run[: len(replay.case.arrays)]] for run in (replay.first, replay.second))
    names = [replay.case.labels.get(index, "an argument") for index in range(len(first))]
    name, a, b = next(item for item in zip(names, first, second, strict=True) if (item[1] != item[2]).any())
    places = np.argwhere(a != b).tolist()
    is_plain = all(isinstance(x, np.ndarray | np.generic) for x in replay.first)
    if len(places) > 1 or not is_plain:
        return [f"with random arguments, changing only position {replay.source} of {name}"]
    change = f"changing only {name}{places[0]} from {_show(a[*places[0]])} to {_show(b[*places[0]])}"
    if sum(x.size for x in first) > _VALUES_SHOWN:
        return [f"with random arguments, {change}"]
    return ["with " + ", ".join(f"{name} = {x.tolist()}" for name, x in zip(names, first, strict=True)), change]


def _show(value: Any) -> str:
    number = np.asarray(value).item()
    return f"{number:.6g}" if isinstance(number, float | complex) else str(number)
