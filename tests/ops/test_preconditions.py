"""A proof is right only if an operator does at symbolic sizes just what it does at concrete ones.

Each call below gets independent sizes, most of which do not fit. At each, it must give the same result
shapes both ways, or fail both ways in a check of the operator's own: JAX skips many of its checks on symbols.
"""

import dataclasses
import re
import zlib

import jax
import numpy as np
import pytest
from jaxtyping import Shaped

import dsl
from dsl._compat.frames import Owner, owner_of, traceback_entries
from dsl._compat.symbolic import native_text, watching
from dsl._core.proof import state
from dsl._sizes.expressions import evaluate, parse

SAMPLES = 4
# `f(a, b)`, `i(a)` and `m(a)` are float, integer and bool tensors; the other single letters are sizes.
CALLS = """
f(a, b) + f(c, d)
f(a, b) * f(c)
i(a) // (b - 1)
i(a) ** (b - 2)
f(a) ** (b - 2)
where(m(a, b), f(c, d), f(e))
where(m(a), f(b, c), 0)
clip(f(a, b), f(c), f(d, e))
f(a, b, c) @ f(d, e, g)
f(a, b, c, d) @ f(e, g, h)
f(a) @ f(b, c, d)
vecdot(f(a, b), f(c, d))
vecdot(f(a, b), f(c, d), 0)
outer(f(a), f(b))
tensordot(f(a, b, c), f(d, e))
einsum("x y, y z -> x z", f(a, b), f(c, d))
einsum("... x, ... x, x x -> ...", f(a, b), f(c, d), f(e, g))
einsum("(x y) 1, y -> x", f(a, b), f(c))
rearrange(f(a, 1), "(x y) 1 -> y x", x=c - 1)
rearrange(f(a, b), "x 1 -> x")
rearrange(f(a, b), "(x y) z -> y (z x)", x=c, y=d)
max(f(a, b), 0), argmin(f(c, d))
sum(f(a, b), "2 [x]"), mean(f(a, b)), var(f(a, b), 0), logsumexp(f(a, b), 1), all(m(a)), count_nonzero(m(a))
var(f(a), correction=b)
cumulative_sum(f(a, b), 0, include_initial=True), cumulative_prod(f(a))
sort(f(a, b)), argsort(f(a, b), 0, descending=True), searchsorted(f(a), f(b))
top_k(f(a, b), c - 1)
trace(f(a, b, c))
diagonal(f(a, b), offset=c - 2)
vector_norm(f(a, b), 1, ord=-float("inf"))
vector_norm(f(a, b), 1, ord=float("inf")), vector_norm(f(a, b), 1)
solve(f(a, b, c), f(d, e, g))
solve(f(a, b, c), f(d))
solve_triangular(f(a, b, c), f(d, e, g), upper=True)
inv(f(a, b)), cholesky(f(a, b)), eigh(f(a, b))
det(f(a, b, c)), slogdet(f(a, b, c))
svd(f(a, b)), svd(f(a, b), full_matrices=False)
qr(f(a, b)), qr(f(a, b), mode="complete")
f(a, b).reshape(c, d)
f(a, b).reshape(c - 1, d - 2)
f(a, b).reshape(c, -1)
f(a, b).squash()
squeeze(f(a, b), 1)
f(a, b).require_nonempty()
f(a, b).map(exp)
f(a, b).broadcast(1, c - 1)
broadcast_to(f(a, b), (c, d, e - 1))
concat([f(a, b), f(c, d)])
stack([f(a, b), f(c, d)])
tensor([f(a), f(b)])
tensor([f(a), [1, 2]])
tensor(f(a), shape=(b, c))
split(f(a), 2)
split(f(a), [b - 2, c])
split_to_sequence(f(a), [b - 1, c])
roll(f(a, b), c - 2, 1), roll(f(a, b), i()), flip(f(a))
translate(f(a, b), (c - 2, i()))
tile(f(a), (b - 1, c))
repeat(f(a, b), c - 1, 1)
repeat(f(a, b), [1, 2], 1)
pad(f(a), [(b - 1, c)])
pad(f(a), [(b, c)], mode="reflect"), pad(f(a), [(b, c)], mode="wrap")
tril(f(a, b), c - 2), triu(f(a, b))
f(a, b)[c - 3, 2]
f(a)[b - 2 : c - 2]
f(a)[b - 2 : c - 2 : d], f(a)[b - 2 : c - 2 : -d]
f(a, b)[::-2, 1:]
f(a, b)[i(c), i(d)]
f(a, b)[[0, 2], None]
f(a, b).set(c - 2, f(d))
f(a).set(slice(b, c), f(d))
f(a).set(slice(b - 2, c), 1)
f(a).set(slice(b, None, c), 0).set(slice(b, None, -c), 0)
f(a, b).set(i(c), f(d, e))
f(a, b).address((slice(c, None), i(d)), e, g)
take(f(a, b), i(c), 1)
take(f(a), tensor([2]))
take_along_axis(f(a, b), i(c, d), 1)
scatter(f(a, b), i(c), f(d, e), combine="add")
one_hot(i(a), b - 1)
one_hot(tensor([2]), a)
dynamic_slice(f(a), i(), b - 1)
dynamic_slice(f(a), b - 2, c)
dynamic_slice(f(a, b), i(2), (c, d))
dynamic_update_slice(f(a, b), f(c, d), i(), 0)
dynamic_update_slice(f(a), f(b), c - 2)
zeros((a - 1, b)), eye(a, b, k=c - 2), full(a, b), linspace(0, 1, a), meshgrid(f(a), f(b))
arange(a - 1, b, c), arange(a, b - 2, -c)
random.normal(key, a - 1), random.split(key, b)
random.uniform(key, (a, b), minval=f(c))
random.truncated_normal(key, f(a), 9.0, b)
random.randint(key, a, b, c)
random.bernoulli(key, f(a), b)
random.categorical(key, f(a, b), shape=(c, d))
random.permutation(key, a - 1), random.permutation(key, f(a, b), 1)
random.choice(key, f(a), b)
random.choice(key, a, b, replace=False)
random.choice(key, a, b, p=f(c))
random.choice(key, a, b, False, f(c))
softmax(f(a, b), mask=m(c)), log_softmax(f(a, b))
layer_norm(f(a, b), f(c), f(d)), rms_norm(f(a, b), f(c))
group_norm(f(a, b), c, f(d), spatial_axes=1)
cross_entropy(f(a, b), i(c), label_smoothing=0.1)
cross_entropy(f(1, a), tensor([2]))
binary_cross_entropy(f(a), f(b))
attention(f(a, b, c), f(d, e, g), f(d, e, h), causal=True)
attention(f(a, g, 2), f(b, c, 2), f(d, e, 2))
attention(f(a, b, 1, 2), f(a, c, 1, 2), f(a, c, 1, 2), mask=m(d, e), key_lengths=i(g))
conv(f(a, b, 2), f(c, 2, d), stride=e)
conv(f(a, 2), f(b, 2, 2), dilation=c, padding=d)
conv(f(a, 2), f(b, 2, 2), stride=c, padding="same")
conv(f(3, a), f(2, b, c), groups=d)
conv_transpose(f(a, 2), f(b, 2, 2), stride=c, padding=d)
conv_transpose(f(a, 2), f(b, 2, 2), stride=c, padding="same", dilation=d)
max_pool(f(a, b), (c,), stride=d, padding=e - 1)
avg_pool(f(a, b), (c,), stride=d, padding="same")
avg_pool(f(a, b), (c,))
resize(f(a, b), (c,)), resize(f(a, b), (c,), "cubic")
""".strip().splitlines()


@dataclasses.dataclass
class OnePath:
    """The way that one set of sizes takes. It has preconditions that pin those sizes, or none at all."""

    sample: dict[str, int]
    is_pinned: bool
    decided: set = dataclasses.field(default_factory=set)
    scope: jax.export.SymbolicScope = dataclasses.field(default_factory=jax.export.SymbolicScope)

    def sizes(self):
        # Equal sizes share a variable, as they do in the checker once found equal. JAX takes each to be at least 1.
        texts = {name: f"n{size}" if size else "n0 - 1" for name, size in self.sample.items()}
        return {name: jax.export.symbolic_shape(text, scope=self.scope)[0] for name, text in texts.items()}

    def value(self, size):
        return evaluate(parse(native_text(size).replace("^", "**")), {f"n{i}": max(i, 1) for i in self.sample.values()})

    def is_bounded(self, size, of_arrays):
        return True

    def holds_at_sample(self, size, relation):
        return self.value(size) == 0 if relation == "==" else self.value(size) >= 0

    def proves(self, size, relation):
        is_known = self.is_pinned or type(size) is int or (native_text(size), relation) in self.decided
        return is_known and self.holds_at_sample(size, relation)

    def decide(self, size, relation):
        self.decided.add((native_text(size), relation))
        return self.holds_at_sample(size, relation)

    def give_up(self, reason, unless_it_raises=False):
        raise AssertionError(reason)

    def owns(self, size):
        return size.scope is self.scope

    show = staticmethod(native_text)


def run(call, sizes):
    def maker(dtype):
        return lambda *shape: dsl.Tensor(jax.lax.full(shape, 0, dtype))

    names = vars(dsl) | {"f": maker(np.float32), "i": maker(np.int32), "m": maker(bool), "key": jax.random.key(0)}
    return eval(call, names | sizes)


def outcome(call, sizes, value=int):
    """The shapes of a call's results, or the class of its error."""
    try:
        return [tuple(map(value, result.shape)) for result in jax.make_jaxpr(lambda: run(call, sizes))().out_avals]
    except Exception as error:
        raiser = traceback_entries(error.__cause__ or error)[-1].tb_frame.f_code.co_filename
        is_stop = type(error) in (TypeError, jax.errors.InconclusiveDimensionOperation)
        if is_stop or owner_of(raiser) is not Owner.LANGUAGE:
            raise
        return type(error)


@pytest.fixture
def outcomes(call, monkeypatch):
    """Some seeded sizes, each with the call's outcome. They take few distinct values, so that many agree."""
    monkeypatch.setattr(state, "checking", True)  # which keeps our frames in tracebacks
    names = sorted(set(re.findall(r"\b[a-egh]\b", call)))
    rng = np.random.default_rng(zlib.crc32(call.encode()))
    pools = [rng.choice(6, 1 + turn % 3, False, [0.15, 0.25, 0.25, 0.15, 0.1, 0.1]) for turn in range(SAMPLES)]
    samples = [{name: int(rng.choice(pool)) for name in names} for pool in pools]
    return [(sample, outcome(call, sample)) for sample in samples]


@pytest.mark.parametrize("call", CALLS)
def test_symbolic_sizes_pass_and_fail_as_concrete_ones_do(call, outcomes):
    for turn, (sample, expected) in enumerate(outcomes):
        path = OnePath(sample, is_pinned=turn % 2 == 1)
        with watching(path):
            assert outcome(call, path.sizes(), path.value) == expected, path


@pytest.mark.parametrize("call", CALLS)
def test_a_call_that_fails_at_some_size_is_refuted_and_any_other_is_proved(call, outcomes):
    names = list(outcomes[0][0])

    def function(x: Shaped[dsl.Tensor[dsl.f32], " ".join(names)]):
        run(call, dict(zip(names, x.shape, strict=True)))

    report = dsl.check(function)

    if report.verdict == "refuted":
        assert isinstance(outcome(call, report.diagnostics[0].counterexample), type), report
    else:
        assert report.verdict == "proved", report
        assert [sample for sample, result in outcomes if isinstance(result, type) and all(sample.values())] == []
