"""The checker is held to its word on random programs. `python -m tests.checker.programs` makes a long run."""

import collections
import dataclasses
import random

import pytest

import dsl
from tests.checker.programs.calls import Call
from tests.checker.programs.growing import generate
from tests.checker.programs.judging import judge
from tests.checker.programs.oracle import Oracle

SEEDS = range(150)


def test_what_is_proved_runs_and_what_is_refuted_fails():
    judgements = [judge(seed) for seed in SEEDS]

    assert not any(judgement.faults for judgement in judgements), "".join(map(str, judgements))
    for subject, least in [("signature", len(SEEDS) // 5), ("call", len(SEEDS) // 25)]:
        verdicts = collections.Counter(judgement.verdicts.get(subject) for judgement in judgements)
        assert min(verdicts["proved"], verdicts["refuted"]) >= least, (subject, verdicts)


@pytest.mark.parametrize(("verdict", "kind"), [("proved", "wrong proof"), ("refuted", "wrong refutation")])
def test_a_checker_with_one_answer_is_caught(verdict, kind):
    def check(*args, **kwargs):
        return dataclasses.replace(dsl.check(*args, **kwargs), verdict=verdict)

    faults = (fault for seed in SEEDS for fault, _ in judge(seed, check).faults)

    assert f"{kind} of a signature" in faults


def test_a_call_without_data_fails_just_when_a_real_one_does():
    outcomes = collections.Counter()
    for seed in SEEDS[:15]:
        rng = random.Random(seed)
        program = generate(rng)
        call = Call({"a": 2, "b": 4, "c": 3}, {choice.name: rng.choice(choice.options) for choice in program.choices})
        with program.defined() as (_, names):
            oracle = Oracle(program, names)
            outcomes[bool(oracle.failure(call)), bool(oracle.failure(call, is_real=True))] += 1

    assert outcomes.keys() == {(True, True), (False, False)}


@pytest.mark.parametrize("seed", [6186, 8366, 19188])
def test_a_call_that_jax_jit_turns_away_is_shown_at_sizes_that_the_body_admits(seed):
    assert not judge(seed).faults
