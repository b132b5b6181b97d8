"""From a failure to a diagnostic: its place, small sizes that show it, and the sizes that hide it."""

import inspect
import re
from types import FrameType
from typing import Any

from dsl._checker.case import Case
from dsl._checker.plan.signatures import FREE_RANK, LENGTH
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import Place, definition_of, place_of
from dsl._checker.trace.exploring import Explorer, Seen
from dsl._checker.trace.failures import PROMISE
from dsl._checker.trace.witnesses import Namer, Sizes, is_generic, shrink
from dsl._compat.frames import Site
from dsl._sizes.expressions import names_in

_SIZES_SHOWN = 8


def refutation(explorer: Explorer, seen: Seen) -> Diagnostic:
    case, failure = explorer.case, seen.symbolic or seen.failure
    relevant = _relevant(explorer, seen)
    latest = [seen.failure]

    def fails(sizes: Sizes) -> bool:
        _, replayed = explorer.replay(sizes)
        if replayed is None or not replayed.is_like(seen.failure):
            return False
        latest.append(replayed)
        return True

    free = {free for name in relevant for free in names_in(seen.region.resolve(name))}
    sizes = shrink(seen.region, seen.sizes, free if relevant else seen.region.minimums, fails)
    message, notes = failure.message, failure.notes
    if seen.symbolic is None and is_generic(seen.region, seen.sizes):
        namer = Namer(seen.region, seen.sizes, explorer.subject.constants)
        message, notes = namer.in_text(message), tuple(map(namer.in_text, notes))
        notes = tuple(note for note in notes if not re.match(r"`(.+)` is \1,", note))
    elif seen.symbolic is None:
        message, notes = latest[-1].message, latest[-1].notes

    counterexample = {name: sizes[name] for name in case.names}
    is_size_free = seen.symbolic is not None and not relevant and (failure.is_dtype or _is_of_structure(seen))
    shown = [] if is_size_free else [f"{n}={sizes[n]}" for n in (relevant or list(case.names))[:_SIZES_SHOWN]]
    shown += [f"{name}={explorer.numbers[name]}" for name in case.ints]
    extents = uneven_extents(case)
    shown += [f"{label}={value}" for label, value in (case.unusual | extents).items()]
    example = [f"fails at, for example, {', '.join(shown)}{_hiding(explorer, seen)}"] if shown else []
    calls = [f"called from {place_of(site)}" for site in reversed(failure.callers) if site.code != failure.site.code]  # type: ignore[union-attr]
    place = place_of(failure.site) if failure.site else _exit_of(explorer, sizes)
    counterexample |= {name: explorer.numbers[name] for name in case.ints}
    counterexample |= {label: int(n) for label, n in case.unusual.items() if label in case.minor and n.isdigit()}
    counterexample |= extents
    notes = tuple(note for note in notes if not (extents and note == PROMISE))  # `where` has no lengths or ranks
    notes = (*example, *notes, *(how_to_pair(case) or _sharing(explorer, relevant, seen)), *dict.fromkeys(calls))
    return Diagnostic("error", failure.code, place.file, place.line, message, counterexample, notes, place.span)


def uneven_extents(case: Case) -> dict[str, int]:
    """The extents that are apart, and the first few that they differ from."""
    families = {case.extents[name].family for name in case.apart if name in case.extents}
    rest = [(n, e.value) for n, e in case.extents.items() if e.family in families and n not in case.apart]
    return case.apart | dict([item for item in rest if item[1] >= 0][:_SIZES_SHOWN])


def how_to_pair(case: Case) -> list[str]:
    family = next((case.extents[name].family for name in case.apart if name in case.extents), None)
    if family == LENGTH:
        return ["lists may differ in length; if these must not, assert it, or pair them by `zip(..., strict=True)`"]
    if family == FREE_RANK:
        return ["each `...` has a rank of its own; if they must agree, name them, as in `*batch`, or assert on `ndim`"]
    return ["axes marked `#` may be missing in front, or of size 1; drop the `#`, or broadcast first"] if family else []


def _is_of_structure(seen: Seen) -> bool:
    """Whether a fault is one of rank or of the kind of value, which no size affects."""
    is_of_rank = any(re.fullmatch(r"it has \d+ ax[ei]s, not \d+", note) for note in seen.failure.notes)
    return is_of_rank or seen.failure.code in ("rank", "axis", "pattern") or seen.failure.code.endswith("-type")


def _sharing(explorer: Explorer, relevant: list[str], seen: Seen) -> list[str]:
    """The repair for the commonest surprise with records: that a name is not shared just by being the same."""
    private = [name for name in relevant if re.fullmatch(r"[\w.\[\]]+\.\w+", name)]
    if not private or not _is_cause(seen) or explorer.case.init_names is not None:
        return []
    path, _, name = private[-1].rpartition(".")
    how = f"`Annotated[..., dsl.dims({name}=...)]` on `{path}` ties it to a name or a number"
    return [f"`{private[-1]}` is private to its record; {how}"]


def _relevant(explorer: Explorer, seen: Seen) -> list[str]:
    """The names in the comparison that failed and in the branches that led to it."""
    if seen.symbolic is None:
        return []
    root, region = explorer.case.space(), seen.region
    claims = [fact for fact in region.facts if fact not in root.facts]
    claims += [seen.claim] if seen.claim is not None and _is_cause(seen) else []
    free = {name for claim in claims for name in names_in(claim)}
    defined = region.definitions.keys() - root.definitions.keys()
    return [
        name for name in explorer.case.names if name in defined or free.intersection(names_in(region.resolve(name)))
    ]


def _is_cause(seen: Seen) -> bool:
    """Whether the last comparison that failed is what the error speaks of."""
    if seen.claim is None or seen.symbolic is None or seen.failure.is_dtype:
        return False
    text = " ".join((seen.symbolic.message, *seen.symbolic.notes))
    return all(name in text or "//" in name for name in names_in(seen.claim)) or seen.failure.code == "assertion"


def _hiding(explorer: Explorer, seen: Seen) -> str:
    """Say so if the function is proved once two names are equal, which is how such a fault gets past tests."""
    sides = explorer.equated(seen) if _is_cause(seen) else []
    if not sides:
        return ""
    trial = Explorer(explorer.subject, explorer.case, explorer.numbers, pinned=True, thorough=False)
    warnings = dict(explorer.subject.warnings)
    outcome = trial.explore(("==", *sides))
    explorer.subject.warnings = warnings
    first, second = sides
    return f" (and runs unnoticed whenever {first} == {second})" if outcome.passed and outcome.is_proof else ""


def _exit_of(explorer: Explorer, sizes: Sizes) -> Place:
    """The value of the `return` that these sizes reach."""
    code, exits = explorer.subject.code, []

    def observe(frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and frame.f_code is code:
            exits.append(Site(code, frame.f_lasti))

    explorer.subject.trace(explorer.case, sizes, explorer.numbers, observe)
    place = place_of(exits[-1]) if exits and not code.co_flags & inspect.CO_GENERATOR else None
    if place is None or place.span is None or code.co_name == "__init__":
        return definition_of(code)
    start, last, end = place.span
    text = place.lines[0][start:]
    skipped = len(text) - len(text.removeprefix("return").lstrip(" ")) if text.startswith("return ") else 0
    return place._replace(span=(start + skipped, last, end))
