"""Hold the checker's verdicts on one program to the oracle."""

import collections
import dataclasses
import itertools
import random
import re
import time
import warnings

import dsl
from tests.checker.programs.calls import Call, holds
from tests.checker.programs.grammar import NAMES, Option
from tests.checker.programs.growing import generate
from tests.checker.programs.oracle import Oracle

CALLS = 6
"""How many calls try a `proved`, if its options need no more."""
FAMILY_SHARE = 0.25
LONGEST_SEARCH = 600


@dataclasses.dataclass
class Judgement:
    seed: int
    source: str
    verdicts: dict[str, str] = dataclasses.field(default_factory=dict)
    """Of the "signature", and of a "call" and a "first call" if they were tried."""
    faults: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    """The kind of each wrong verdict, and the evidence."""

    def __str__(self):
        return "".join(f"seed {self.seed}: {kind}\n{self.source}{evidence}\n\n" for kind, evidence in self.faults)


def judge(seed, check=dsl.check):
    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = generate(rng)
        with program.defined() as (proving, names):
            trial = Trial(rng, Oracle(program, proving), Oracle(program, names), Judgement(seed, program.source), check)
            trial.of_signature()
            if rng.random() < FAMILY_SHARE or any(feature.declaration == "state" for feature in program.features):
                trial.of_family()
    return trial.judgement


def tally(seeds):
    """Print each wrong verdict as it is found. Give the counts of outcomes, and the processor time."""
    counts, start = collections.Counter(), time.process_time()
    for judgement in map(judge, seeds):
        print(judgement, end="", flush=True)
        counts.update([*judgement.verdicts.items(), *(("faults", kind) for kind, _ in judgement.faults)])
    return counts, time.process_time() - start


class Trial:
    def __init__(self, rng, proving, oracle, judgement, check):
        self.rng, self.proving, self.oracle, self.judgement, self.check = rng, proving, oracle, judgement, check
        self.program = oracle.program
        self.usual = {choice.name: choice.options[0] for choice in self.program.choices}

    def of_signature(self):
        call = Call(dict.fromkeys(NAMES, 2), self.usual)
        if self.program.override:
            callee = self.proving.callee(call.values(self.program, self.proving.names, is_real=True)[0])
        else:
            callee = self.proving.names["program"]
        if (report := self._report("signature", callee)) is None:
            return
        if report.verdict == "proved":
            self._try_proof("signature", report, self._covered_calls(report))
        elif report.verdict == "refuted":
            self._try_refutation("signature", report, {c.name: c.options for c in self.program.choices})

    def of_family(self):
        picks = {choice.name: self.rng.choice(choice.options) for choice in self.program.choices}
        sizes = self._sizes(lambda: self.rng.choice([2, 3, 4, 6]))
        if "m" in picks:  # a private size may be kept, so it must not follow a named one
            picks["m"] = Option(str(eval(picks["m"].text, {}, sizes)))
        call = Call(sizes, picks, sizes["a"])
        if not self.oracle.admits(call):
            return
        members = {choice.name: _family_options(choice, picks[choice.name]) for choice in self.program.choices}
        scope, args, keywords = call.values(self.program, self.proving.names, is_real=True)
        report = self._report("call", self.proving.callee(scope), *args, **keywords)
        if report is not None and not all(holds(entry, sizes) for entry in _held(report)):
            self.judgement.faults.append(("wrong held size", f"the family of {call}\n{report}"))
        elif report is not None and report.verdict == "proved":
            self._try_proof("call", report, self._family_calls(report, call), f"the family of {call}\n")
        elif report is not None and report.verdict == "refuted":
            self._try_refutation("call", report, members, call)
        if self.program.is_typed:
            self._try_first_call(call, members, report)

    def _report(self, subject, *args, **keywords):
        try:
            report = self.check(*args, **keywords)
        except Exception as error:
            self.judgement.faults.append((f"crash on a {subject}", f"{type(error).__name__}: {error}"))
            return None
        self.judgement.verdicts[subject] = report.verdict
        return report

    def _try_proof(self, subject, report, calls, context=""):
        for call in calls:
            # A trace is quick, but only a call with data is evidence.
            if self.oracle.failure(call) and self.oracle.admits(call) and (how := self.oracle.failure(call, True)):
                self.judgement.faults.append((f"wrong proof of a {subject}", f"{context}{report}\nat {call}: {how}"))
                return

    def _try_refutation(self, subject, report, members, origin=None):
        given = _counterexample(report)
        if self._failing(members, given, origin) is None:
            elsewhere = self._failing(members, {}, origin) if given else None
            kind = "counterexample" if elsewhere else "refutation"
            context = f"the family of {origin}\n" if origin else ""
            found = f"it does fail at {elsewhere}" if elsewhere else "no call that was tried fails"
            self.judgement.faults.append((f"wrong {kind} of a {subject}", f"{context}{report}\n{given}; {found}"))

    def _try_first_call(self, call, members, report):
        refusal = self.proving.failure(call)
        self.judgement.verdicts["first call"] = "raised" if refusal else "ran"
        if refusal and not self.oracle.failure(call):
            hint = _counterexample(report) if report is not None and report.verdict == "refuted" else {}
            if not (hint and self._failing(members, hint, call)) and not self._failing(members, {}, call):
                evidence = f"at {call}: {refusal}\nno call of its family that was tried fails"
                self.judgement.faults.append(("wrong refusal of a first call", evidence))

    def _sizes(self, draw, held=()):
        """Sizes that meet the precondition, or None if a few draws find none."""
        for _ in range(1000):
            sizes = {name: draw() for name in NAMES} | dict(held)
            if holds(self.program.where, sizes):
                return sizes
        return None

    def _any_size(self):
        return self.rng.choice([1, 1, 2, 2, 3, 4, 4, 5, 6, self.rng.choice([7, 9, 16, 35])])

    def _covered_calls(self, report):
        """Each covered option at least once, in random company."""
        choices = self.program.choices
        columns = {c.name: [o for o in c.options if _is_covered(c, o, report)] or [c.options[0]] for c in choices}
        columns = {name: self.rng.sample(column, len(column)) for name, column in columns.items()}
        seen_with_data = set()
        for index in range(max(CALLS, *map(len, columns.values()))):
            picks = {
                n: column[index] if index < len(column) else self.rng.choice(column) for n, column in columns.items()
            }
            variants = [picks]
            # The manual promises other lengths and ranks only at the usual dtypes.
            unusual = {c.kind for c in choices if picks[c.name] != c.options[0]}
            if unusual >= {"length", "dtype"}:
                resets = ({c.name: c.options[0] for c in choices if c.kind == kind} for kind in ("length", "dtype"))
                variants = [picks | reset for reset in resets]
            for variant in variants:
                call = Call(self._sizes(self._any_size), variant)
                if self.oracle.needs_data(call):  # it compiles, so once for each dtype
                    if variant["dtype"] in seen_with_data:
                        continue
                    seen_with_data.add(variant["dtype"])
                yield call

    def _family_calls(self, report, origin):
        held = {name: origin.sizes[name] for name in NAMES if any(name in entry for entry in _held(report))}
        if not all(_may_be_tried(option, report) for option in origin.picks.values()):
            return
        yield origin
        for _ in range(0 if self.oracle.needs_data(origin) else CALLS - 2):
            if sizes := self._sizes(self._any_size, held.items()):
                yield dataclasses.replace(origin, sizes=sizes)

    def _failing(self, members, given, origin):
        """An admitted call that fails, at the sizes given. The search finds what they leave open."""
        members = dict(members)
        for choice in self.program.choices:
            stated = [value for name, value in given.items() if name.rpartition(".")[2] == choice.name]
            if choice.kind in ("size", "number") and choice.name != "scale":
                members[choice.name] = (*(Option(str(value)) for value in stated), *members[choice.name])
        axes = tuple(size for name, size in given.items() if re.search(r"batch\[\d+\]", name))
        if axes and (origin is None or len(axes) == int(origin.picks["batch"].word)):
            members["batch"] = (Option(str(axes)), *members["batch"])
        picks = [dict(zip(members, row, strict=True)) for row in itertools.product(*members.values())]
        picks.sort(key=lambda row: sum(row[name] != column[0] for name, column in members.items()))
        columns = ([given[name]] if name in given else [2, 1, 3, 4, 5, 6, 7, 12] for name in NAMES)
        sizes = [dict(zip(NAMES, row, strict=True)) for row in itertools.product(*columns)]
        sizes = [row for row in sizes if holds(self.program.where, row) and min(row.values()) >= 1]
        sizes.sort(key=lambda row: (max(row.values()) > 4, self.rng.random()))
        if len(sizes) * len(picks) <= LONGEST_SEARCH:
            pairs = itertools.product(sizes, picks)
        else:
            pairs = zip(
                itertools.cycle(sizes), (picks[0] if n % 3 else self.rng.choice(picks) for n in range(LONGEST_SEARCH))
            )
        calls = (Call(*pair, origin and origin.state_size) for pair in pairs)  # a family keeps its untyped value
        return next((call for call in calls if self.oracle.failure(call) and self.oracle.admits(call)), None)


def _counterexample(report):
    return next((d.counterexample or {} for d in report.diagnostics if d.severity == "error"), {})


def _held(report):
    """The entries on `a`, `b` and `c`. Other sizes are not varied when the proof of a call is tried."""
    entries = report.covers.get("held", ())
    return [entry for entry in entries if set(re.findall(r"[^\W\d]\w*", entry)) <= set(NAMES)]


def _family_options(choice, picked):
    """What a refutation of a call's family may change: numbers and sizes, but not a rank or an option."""
    if choice.name == "batch":
        return (picked, *(option for option in choice.options if option.word == picked.word and option != picked))
    return (picked, *(o for o in choice.options if o != picked and choice.kind in ("number", "size")))


def _may_be_tried(option, report):
    return not (option.is_assumable and (report.covers.get("assumed") or report.diagnostics))


def _is_covered(choice, option, report):
    if option.word and (listed := report.covers.get(choice.label)):
        return any(re.search(rf"\b{option.word}\b", entry) for entry in listed)
    return option.is_promised and _may_be_tried(option, report)
