"""From a failure to a diagnostic: its place, small sizes that show it, and the sizes that hide it."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any

from dsl._checker.case import Case, Sizes
from dsl._checker.ir.sizing import Sizing
from dsl._checker.outcome import Error, Failure, Kind
from dsl._checker.plan.uneven import how_to_pair, uneven_extents
from dsl._checker.report.diagnostics import Diagnostic
from dsl._checker.report.places import Place, definition_of, place_of
from dsl._checker.report.wording import PROMISE
from dsl._checker.trace.exploring import explore
from dsl._checker.trace.subject import Subject
from dsl._checker.trace.tracing import trace
from dsl._checker.trace.witnesses import shrink, witnesses
from dsl._compat.frames import Site
from dsl._sizes.expressions import names_in
from dsl._sizes.polynomials import expand
from typeclasses import TensorTypeError

_SIZES_SHOWN = 8
_SIZES_TRIED = 40


def refutation(subject: Subject, case: Case, failure: Failure) -> Diagnostic:
    error, relevant = failure.symbolic or failure.error, _relevant(case, failure)
    latest = [failure.error]

    def fails(sizes: Sizes) -> bool:
        replayed = trace(subject, case, sizes).error
        if replayed is None or not replayed.is_like(failure.error) or replayed.code != failure.error.code:
            return False
        latest.append(replayed)
        return True

    free = {free for name in relevant for free in names_in(failure.region.resolve(name))}
    sizes = shrink(failure.region, failure.sizes, free if relevant else failure.region.minimums, fails)
    if error.site is None and not issubclass(error.cls, TensorTypeError):  # a decorator turned the call away
        sizes = next(filter(fails, _past_the_assertions(subject, case, failure, sizes)), sizes)
    message, notes = (error.message, error.notes) if failure.symbolic else _in_names(subject, failure, latest[-1])
    place = place_of(error.site) if error.site else _exit_of(subject, case, sizes)
    sizes |= case.fixed

    choices, extents = case.choices, uneven_extents(case.choices)
    is_size_free = failure.symbolic is not None and not relevant and _is_of_structure(error)
    named = relevant or [name for name in case.names if name not in case.private]
    shown = [] if is_size_free else [f"{name}={sizes[name]}" for name in named[:_SIZES_SHOWN]]
    shown += [f"{name}={case.numbers[name]}" for name in case.ints]
    shown += [f"{label}={value}" for label, value in (choices.unusual | extents).items()]
    example = [f"fails at, for example, {', '.join(shown)}{_hiding(subject, case, failure)}"] if shown else []
    calls = [f"called from {place_of(s)}" for s in reversed(error.callers) if error.site and s.code != error.site.code]
    notes = tuple(note for note in notes if not (extents and note == PROMISE))  # `where` has no lengths or ranks
    notes = (*example, *notes, *(how_to_pair(choices) or _sharing(case, relevant, failure)), *dict.fromkeys(calls))
    counterexample = {name: sizes[name] for name in case.names} | {name: case.numbers[name] for name in case.ints}
    counterexample |= {label: int(n) for label, n in choices.unusual.items() if label in choices.minor and n.isdigit()}
    return Diagnostic("error", error.code, *place[:2], message, counterexample | extents, notes, place.span)


def _past_the_assertions(subject: Subject, case: Case, failure: Failure, first: Sizes) -> Iterator[Sizes]:
    """Sizes that the body's own `assert`s admit, for a failure that comes before them."""
    others = itertools.islice(witnesses(failure.region, subject.reach.constants, case.call), _SIZES_TRIED)
    for sizes in itertools.chain([first], others):
        error = trace(subject, dataclasses.replace(case, is_bare=True), sizes).error
        if error is None or error.kind is not Kind.ASSERTED:
            yield sizes


def traced_float_error(subject: Subject, case: Case, failure: Failure) -> Diagnostic:
    error, name = failure.error, case.traced[0]
    place = place_of(error.site) if error.site else definition_of(subject.code)
    message = f"this needs the value of `{name}`, but `dsl.jit` traces a float, so it has none"
    notes = (
        *(() if error.needs_values else (error.message,)),
        "choose with `dsl.where` or `dsl.cond`, and compute with operators in place of `math`",
        f"or make `{name}` static, as a `bool`, a `Literal` or a field of a record; or use `dsl.typed`",
    )
    return Diagnostic("error", "traced-float", *place[:2], message, _sizes(case, failure), notes, place.span)


def narrowing_assert(case: Case, failure: Failure) -> Diagnostic | None:
    """The warning for an `assert` on a result that rules out sizes, and so hides a fault from the proof."""
    error, names = failure.error, _equated(case, failure)
    if not (error.asserts_on_a_result and error.site and names):
        return None
    place = place_of(error.site)
    message = f"this assertion on a computed array holds only if {names[0]} == {names[1]}"
    notes = ("if they are one dimension, give them one name; if not, an axis above is misplaced",)
    return Diagnostic("warning", "narrowing-assert", *place[:2], message, _sizes(case, failure), notes, place.span)


def _sizes(case: Case, failure: Failure) -> Sizes:
    sizes = failure.sizes | case.fixed
    return {name: sizes[name] for name in case.names}


def _in_names(subject: Subject, failure: Failure, shrunk: Error) -> tuple[str, tuple[str, ...]]:
    """The words of an error that only concrete sizes showed, with names for the sizes if they can be told apart."""
    sizing = Sizing.concrete(failure.region, failure.sizes, subject.reach.constants)
    if not sizing.is_generic:
        return shrunk.message, shrunk.notes

    def spell(number: re.Match[str]) -> str:
        return failure.region.show(sizing.size(int(number[0])))

    texts = (failure.error.message, *failure.error.notes)
    message, *notes = (re.sub(r"(?<![\w.])\d+(?![\w.]*\w)", spell, text) for text in texts)
    return message, tuple(note for note in notes if not re.match(r"`(.+)` is \1,", note))


def _equated(case: Case, failure: Failure) -> list[str]:
    """The two dimensions whose difference caused a failure, if it is that simple."""
    claim: Any = failure.claim
    terms = expand(claim[1]) if failure.symbolic and claim and claim[0] == "==" else {}
    names = [name for name in case.names if (name,) in terms]
    return names if len(names) == len(terms) == 2 and sum(terms.values()) == 0 else []


def _is_of_structure(error: Error) -> bool:
    """Whether a fault is one of dtype, of rank or of the kind of value, which no size affects."""
    is_of_rank = any(re.fullmatch(r"it has \d+ ax[ei]s, not \d+", note) for note in error.notes)
    return error.is_of_dtypes or is_of_rank or error.code in ("rank", "axis", "pattern") or error.code.endswith("-type")


def _sharing(case: Case, relevant: list[str], failure: Failure) -> list[str]:
    """The repair for the commonest surprise with records: that a name is not shared just by being the same."""
    private = [name for name in relevant if re.fullmatch(r"[\w.\[\]]+\.\w+", name)]
    if not private or not _is_cause(failure) or case.loose.of_init is not None:
        return []
    path, _, name = private[-1].rpartition(".")
    how = f"`Annotated[..., dsl.dims({name}=...)]` on `{path}` ties it to a name or a number"
    return [f"`{private[-1]}` is private to its record; {how}"]


def _relevant(case: Case, failure: Failure) -> list[str]:
    """The names in the comparison that failed and in the branches that led to it."""
    claims = (*failure.branches, *([failure.claim] if failure.claim and _is_cause(failure) else ()))
    root = case.space()
    free = {free for claim in claims for name in names_in(claim) for free in (name, *names_in(root.resolve(name)))}
    return [name for name in case.names if name not in case.fixed and free.intersection(names_in(root.resolve(name)))]


def _is_cause(failure: Failure) -> bool:
    """Whether the last comparison that failed is what the error speaks of."""
    if failure.claim is None or failure.symbolic is None or failure.error.is_of_dtypes:
        return False
    text = " ".join((failure.symbolic.message, *failure.symbolic.notes))
    return all(name in text for name in names_in(failure.claim)) or failure.error.code == "assertion"


def _hiding(subject: Subject, case: Case, failure: Failure) -> str:
    """Say so if the function is proved once two names are equal, which is how such a fault gets past tests."""
    sides = _equated(case, failure) if _is_cause(failure) else []
    if not sides:
        return ""
    quick = dataclasses.replace(subject, is_thorough=False, equations=0, seeks_proof=True, wants_only_proof=True)
    outcome = explore(quick, dataclasses.replace(case, is_pinned=True), ("==", *sides))
    return f" (and runs unnoticed whenever {sides[0]} == {sides[1]})" if outcome.passed and outcome.is_proof else ""


def _exit_of(subject: Subject, case: Case, sizes: Sizes) -> Place:
    """The value of the `return` that these sizes reach, or the last `yield`."""
    code, exits, is_closed = subject.code, [], False

    def observe(frame: FrameType, event: str, argument: Any) -> None:
        nonlocal is_closed
        is_closed |= event == "exception" and argument[0] is GeneratorExit and frame.f_code is code
        if event == "return" and frame.f_code is code and not is_closed:
            exits.append(Site(code, frame.f_lasti))

    trace(subject, case, sizes, is_whole=True, observer=observe)
    place = place_of(exits[-1]) if exits else None
    if place is None or place.span is None or code.co_name == "__init__":
        return definition_of(code)
    start, last, end = place.span
    text = place.lines[0][start:]
    skipped = len(text) - len(text.removeprefix("return").lstrip(" ")) if text.startswith("return ") else 0
    return place._replace(span=(start + skipped, last, end))
