"""Sizes that existing code needs to agree, though no annotation says so. Making them agree is a guess."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from dsl._checker.case import Case, Loose
from dsl._checker.outcome import Failure
from dsl._sizes.expressions import Expr, names_in
from dsl._sizes.polynomials import expand
from dsl._sizes.solver import Undecided, solve
from typeclasses import DTypeError

_MOST_TIES = 32


def make_agree(case: Case, failure: Failure) -> Case | None:
    return _join_namesakes(case) or _join_strangers(case, failure) or _tie(case, failure)


def _join_namesakes(case: Case) -> Case | None:
    """Take private dimensions of one name in different classes for one."""
    owners, groups = case.loose.owners, collections.defaultdict(list)
    for name in case.names:
        if name in owners or name.isidentifier():
            groups[name.rpartition(".")[2]].append(name)
    alike = (group for group in groups.values() if len({owners.get(name) for name in group}) == len(group))
    equations = [("==", first, name) for first, *rest in alike for name in rest]
    return _joined(case, equations) if equations and equations[0] not in case.facts else None


def _join_strangers(case: Case, failure: Failure) -> Case | None:
    """Take two dimensions that must agree for one, if their annotations were not written with each other in mind."""
    names = names_in(failure.claim) if failure.claim else ()
    if len(names) != 2 or not _is_difference(failure.claim) or not case.names.keys() >= {*names}:
        return None
    loose = case.loose
    own = case.names.keys() - loose.owners.keys() - loose.unnamed.keys() - ((loose.of_init or set()) - loose.shared)
    sides = [_kin(case, [name]) for name in names]
    classes = [{loose.owners[name] for name in side if name in loose.owners} for side in sides]
    for side, its_classes, others in zip(sides, classes, reversed(classes), strict=True):
        is_known = bool(side & own)
        if not (is_known or its_classes) or its_classes & others or (is_known and not others <= loose.foreign):
            return None
    if all(side & own for side in sides):
        return None
    return _joined(case, [("==", *names)])


def _joined(case: Case, equations: list[Any]) -> Case:
    _, first, second = equations[0]
    gap = f"`{first}` and `{second}` were taken for one dimension; `dsl.dims` would say so"
    return dataclasses.replace(case, facts=[*case.facts, *equations], gaps=[*case.gaps, gap])


def _is_difference(claim: Any) -> bool:
    terms = expand(claim[1])
    return claim[0] == "==" and sorted(terms.values()) == [-1, 1] and all(len(term) == 1 for term in terms)


def _kin(case: Case, names: Iterable[str]) -> set[str]:
    """Some names, and all that are tied to them or said to be equal. A claim may have any of them for the others."""
    equations = [fact for fact in case.facts if isinstance(fact, tuple) and fact[0] == "=="]
    kin, groups = set(names), [set(names_in(fact)) for fact in (*case.ties, *equations)]
    while more := [group for group in groups if group & kin and group - kin]:
        kin.update(*more)
    return kin


def _tie(case: Case, failure: Failure) -> Case | None:
    """Keep to the sizes at which the arguments fit each other, as far as a failure tells."""
    claim = failure.claim
    if claim is None or claim in case.ties or len(case.ties) == _MOST_TIES or not rests_on_loose_sizes(case, failure):
        return None
    if not case.names.keys() >= set(names_in(claim)):  # it is about a plain int
        return None
    return dataclasses.replace(case, ties=(*case.ties, claim), gaps=[*case.gaps, f"{advice(case)} ({failure.error})"])


def rests_on_loose_sizes(case: Case, failure: Failure) -> bool:
    if issubclass(failure.error.cls, DTypeError) or (failure.symbolic and failure.claim is None):
        return False
    if failure.claim is None:
        return bool(case.ties) or are_loose(case.loose, case.names)
    names, loose = names_in(failure.claim), case.loose
    if _holds_only_at_one(case, failure.claim):
        return False
    # A tied name stands for several. Two that annotations give apart cannot agree, whatever `__init__` was given.
    kin, chosen = _kin(case, names), (loose.of_init or set()) - loose.shared
    is_declared = _is_difference(failure.claim) and all(_kin(case, [name]) - chosen for name in names)
    if is_declared and len(names) == 2 and kin.isdisjoint(loose.unnamed):
        return False
    return any(kin.intersection(names_in(claim)) for claim in case.ties) or are_loose(loose, names)


def _holds_only_at_one(case: Case, claim: Expr) -> bool:
    """Whether a named dimension must be 1, as for `h == (h + 1) // 2`. No choice of other sizes is to blame."""
    names = names_in(claim)
    if len(names) != 1 or names[0] not in case.names.keys() - case.loose.unnamed.keys() - case.loose.init_ints:
        return False
    with contextlib.suppress(Undecided):
        return not case.ties and len(expand(claim[1])) > 1 and solve((claim,), {names[0]: 2}, {names[0]: 2}) is None  # type: ignore[index]
    return False


def are_loose(loose: Loose, names: Collection[str]) -> bool:
    """Whether no annotation relates some of these sizes to the rest."""
    if loose.of_init is not None:
        given = loose.of_init.intersection(names)
        # One size alone may have to equal a default of `__init__`.
        is_named_alike = given <= loose.shared and (bool(given) or len(set(names)) > 1)
        if not is_named_alike and (len(given) < len(set(names)) or set() < given & loose.init_ints < given):
            return True
    batches = {loose.unnamed[name] for name in names if name in loose.unnamed}
    return None in batches or len(batches) > 1


def advice(case: Case) -> str:
    if case.axes and len(case.loose.unnamed) == len(case.axes):
        return "it needs a mapped axis to have some size, which no annotation can say; check its caller"
    if case.loose.unnamed:
        return "it needs sizes to agree that `_`, `...` or a missing shape leaves free; name those axes"
    return "no annotation ties the sizes to those that `__init__` was given; annotate the fields"
