import jax.numpy as jnp
import pytest
from jax import nn

from tests.checker.lint.harness import codes, findings


@pytest.mark.parametrize(
    ("arguments", "bug", "fix"),
    [
        ("b h s s, b s h d", "bhqk,bvhd->bqhd", "bhqk,bkhd->bqhd"),
        ("n d, m d", "nd,me->nm", "nd,md->nm"),
        ("d d, n d", "ee,ne->ne", "ef,nf->ne"),
    ],
)
def test_an_index_that_pairs_nothing_is_reported(arguments, bug, fix):
    assert codes(arguments, lambda a, b: jnp.einsum(bug, a, b)) == ["einsum-index"]
    assert codes(arguments, lambda a, b: jnp.einsum(fix, a, b)) == []


def test_weights_that_only_sum_to_one_are_reported():
    assert codes("s s, s d", lambda s, v: jnp.einsum("qk,qd->qd", nn.softmax(s), v)) == ["einsum-index"]


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [("b k, b k d", "bk,bkd->b"), ("n n, n d", "ij,jd->d"), ("n n, n n", "ij,ji->"), ("k d d, k", "kii,k->")],
)
def test_marginals_and_traces_are_quiet(arguments, pattern):
    assert codes(arguments, lambda a, b: jnp.einsum(pattern, a, b)) == []


def test_a_sum_that_is_written_out_is_quiet():
    assert codes("n d, m d", lambda a, b: jnp.einsum("n,m->nm", a.sum(1), b.sum(1))) == []


def test_the_message_has_the_operand_as_passed():
    (finding,) = findings("d d, n d", lambda a, b: jnp.einsum("ee,ne->ne", a, b))

    assert finding.message == "a repeated index keeps only the diagonal of f32[d d]"
