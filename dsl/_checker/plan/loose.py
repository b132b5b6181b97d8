"""Sizes that existing code needs to agree, though no annotation says so. Making them agree is a guess."""

import collections
import dataclasses
from collections.abc import Collection

from dsl._checker.case import Case, Loose
from dsl._checker.outcome import Failure
from dsl._sizes.expressions import names_in
from typeclasses import DTypeError

_MOST_TIES = 32


def join_namesakes(case: Case) -> Case | None:
    """Take private dimensions of one name in different classes for one."""
    owners, groups = case.loose.owners, collections.defaultdict(list)
    for name in case.names:
        if name in owners or name.isidentifier():
            groups[name.rpartition(".")[2]].append(name)
    alike = (group for group in groups.values() if len({owners.get(name) for name in group}) == len(group))
    equations = [("==", first, name) for first, *rest in alike for name in rest]
    if not equations or equations[0] in case.facts:
        return None
    _, first, second = equations[0]
    gap = f"`{first}` and `{second}` were taken for one dimension; `dsl.dims` would say so"
    return dataclasses.replace(case, facts=[*case.facts, *equations], gaps=[*case.gaps, gap])


def tie(case: Case, failure: Failure) -> Case | None:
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
    # Once sizes are tied, one name stands for several, and may hide a loose one.
    return bool(case.ties) or are_loose(case.loose, names_in(failure.claim) if failure.claim else case.names)


def are_loose(loose: Loose, names: Collection[str]) -> bool:
    """Whether no annotation relates some of these sizes to the rest."""
    if loose.of_init is not None:
        given = loose.of_init.intersection(names)
        is_named_alike = bool(given) and given <= loose.shared
        if not is_named_alike and (len(given) < len(set(names)) or set() < given & loose.init_ints < given):
            return True
    batches = {loose.unnamed[name] for name in names if name in loose.unnamed}
    return None in batches or len(batches) > 1


def advice(case: Case) -> str:
    if case.loose.unnamed:
        return "it needs sizes to agree that `_`, `...` or a missing shape leaves free; name those axes"
    return "no annotation ties the sizes to those that `__init__` was given; annotate the fields"
