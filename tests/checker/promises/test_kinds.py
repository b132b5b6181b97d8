"""Each way to mix positions, beside a program like it that keeps its promise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jaxtyping import Array, Float32

import dsl
from tests.checker.lint.harness import table


def check(body, **promises):
    @dsl.typed(where="seq <= 64", **promises)
    def model(x: Float32[Array, "batch seq d"], w: Float32[Array, "d d"]) -> Float32[Array, "batch seq d"]:
        return body(x, w, x.shape[1])

    return dsl.check(model)


def scores(x, w):
    return x @ w @ x.mT


def attend(x, w, visible):
    return jax.nn.softmax(jnp.where(visible, scores(x, w), -jnp.inf)) @ x


def behind(n):
    """How far each key is behind each query."""
    return jnp.arange(n)[:, None] - jnp.arange(n)[None, :]


def added(x, w, n, k):
    return jax.nn.softmax(scores(x, w) + jnp.triu(jnp.full((n, n), -jnp.inf), k)[None]) @ x


def scaled_late(x, w, mask):
    return jax.nn.softmax(jnp.where(mask == 0, -jnp.inf, scores(x, w)) / jnp.sqrt(x.shape[-1])) @ x


def shifted(x, before, after):
    return lax.pad(x, 0.0, [(0, 0, 0), (before, after, 0), (0, 0, 0)])


def convolve(x, w, padding, dilation=1):
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, jnp.stack([w, w.T, w]), (1,), [padding], None, (dilation,), layout)


def recur(x, w, axis=1, **options):
    def step(state, row):
        return (jnp.tanh(state @ w + row),) * 2

    rows = jnp.moveaxis(x, axis, 0)
    return jnp.moveaxis(lax.scan(step, jnp.zeros(rows.shape[1:]), rows, **options)[1], 0, axis)


def stacked(x, w, layer):
    return lax.scan(lambda y, own: (layer(y, own), None), x, jnp.stack([w, w.T]))[0]


def counted(x, n, ahead):
    def step(i, carry):
        total = carry[0] + x[:, i + ahead]
        return total, carry[1].at[:, i].set(total)

    return lax.fori_loop(0, n, step, (jnp.zeros_like(x[:, 0]), jnp.zeros_like(x)))[1]


def fused(x, **options):
    heads = dsl.tensor(x[:, :, None])
    return dsl.attention(heads, heads, heads, **options).array[:, :, 0]


def flat(x, w, mix):
    rows = x.reshape(-1, x.shape[-1])
    for _ in range(6):
        rows = jax.nn.standardize(rows @ w, axis=mix)
    return rows.reshape(x.shape)


def present(x):
    return (x[..., 0] > 0)[:, None, :]


def constant(k, n):
    return jnp.asarray(np.tril(np.ones((64, 64), bool), k))[:n, :n]


CAUSAL = {
    "mask": (lambda x, w, n: attend(x, w, behind(n) >= -1), lambda x, w, n: attend(x, w, behind(n) >= 0)),
    "window": (
        lambda x, w, n: attend(x, w, abs(behind(n)) < 3),
        lambda x, w, n: attend(x, w, (behind(n) < 3) & (behind(n) >= 0)),
    ),
    "a leak that only long inputs show": (
        lambda x, w, n: attend(x, w, (behind(n) >= 0) | (behind(n) < -20)),
        lambda x, w, n: attend(x, w, (behind(n) == 0) | (behind(n) > 20)),
    ),
    "added mask": (lambda x, w, n: added(x, w, n, 2), lambda x, w, n: added(x, w, n, 1)),
    "mask of floats": (
        lambda x, w, n: scaled_late(x, w, jnp.triu(jnp.ones((n, n)))),
        lambda x, w, n: scaled_late(x, w, jnp.tril(jnp.ones((n, n)))),
    ),
    "constant mask": (lambda x, w, n: attend(x, w, constant(1, n)), lambda x, w, n: attend(x, w, constant(0, n))),
    "mask with padding": (
        lambda x, w, n: attend(x, w, present(x) | (behind(n) >= 0)),
        lambda x, w, n: attend(x, w, present(x) & (behind(n) >= 0)),
    ),
    "mask after the softmax": (
        lambda x, w, n: jnp.tril(jax.nn.softmax(scores(x, w))) @ x,
        lambda x, w, n: jax.nn.softmax(scores(x, w), where=behind(n) >= 0) @ x,
    ),
    "triangular product": (lambda x, w, n: jnp.triu(scores(x, w)) @ x, lambda x, w, n: jnp.tril(scores(x, w)) @ x),
    "multiplied mask": (
        lambda x, w, n: (scores(x, w) * (behind(n) <= 0)) @ x,
        lambda x, w, n: (scores(x, w) * (behind(n) >= 0)) @ x,
    ),
    "dsl.attention": (lambda x, w, n: fused(x), lambda x, w, n: fused(x, causal=True)),
    "convolution": (lambda x, w, n: convolve(x, w, (1, 1)), lambda x, w, n: convolve(x, w, (2, 0))),
    "padding, then a dilated convolution": (
        lambda x, w, n: convolve(shifted(x, 3, 1), w, (0, 0), 2),
        lambda x, w, n: convolve(shifted(x, 4, 0), w, (0, 0), 2),
    ),
    "pooling": (
        lambda x, w, n: lax.reduce_window(x, 0.0, lax.add, (1, 3, 1), (1, 1, 1), "SAME"),
        lambda x, w, n: lax.reduce_window(x, 0.0, lax.add, (1, 3, 1), (1, 1, 1), ((0, 0), (2, 0), (0, 0))),
    ),
    "overwritten": (
        lambda x, w, n: jnp.roll(x, 1, 1).at[:, -1].set(0),
        lambda x, w, n: jnp.roll(x, 1, 1).at[:, 0].set(0),
    ),
    "shift": (lambda x, w, n: jnp.roll(x, 1, 1), lambda x, w, n: jnp.concatenate([x[:, :1], x[:, :-1]], 1)),
    "gather": (
        lambda x, w, n: x[:, (jnp.arange(n) + 1) // 2 * 2],
        lambda x, w, n: x[:, jnp.arange(n) // 2 * 2],
    ),
    "scatter": (
        lambda x, w, n: x.at[:, jnp.arange(n) // 2].add(x),
        lambda x, w, n: x.at[:, jnp.arange(n) * 2].add(x, mode="drop"),
    ),
    "running sum": (lambda x, w, n: lax.cumsum(x, 1, reverse=True), lambda x, w, n: lax.cumsum(x, 1)),
    "two flips": (
        lambda x, w, n: x[:, ::-1].cumsum(1)[:, ::-1],
        lambda x, w, n: lax.cumsum(x[:, ::-1], 1, reverse=True)[:, ::-1],
    ),
    "one position for all": (lambda x, w, n: x + x[:, -1:] @ w, lambda x, w, n: x + x[:, :1] @ w),
    "scan": (lambda x, w, n: recur(x, w, reverse=True), lambda x, w, n: recur(x, w)),
    "scan over layers": (
        lambda x, w, n: stacked(x, w, lambda y, own: attend(y, own, True)),
        lambda x, w, n: stacked(x, w, lambda y, own: attend(y, own, behind(n) >= 0)),
    ),
    "counted loop": (lambda x, w, n: counted(x, n, 1), lambda x, w, n: counted(x, n, 0)),
    "branch": (
        lambda x, w, n: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        lambda x, w, n: lax.cond(w.sum() > 0, jnp.sin, lambda y: y.cumsum(1), x),
    ),
    "sort": (lambda x, w, n: x.sort(1), lambda x, w, n: x.sort(2)),
}
INDEPENDENT = {
    "statistics": (lambda x, w, n: jax.nn.standardize(x, 0), lambda x, w, n: jax.nn.standardize(x, (1, 2))),
    "maximum": (lambda x, w, n: x.clip(x.max() - 4), lambda x, w, n: x.clip(x.max((1, 2), keepdims=True) - 4)),
    "merged axes": (lambda x, w, n: flat(x, w, 0), lambda x, w, n: flat(x, w, 1)),
    "reshape for a transpose": (
        lambda x, w, n: x.reshape(n, x.shape[0], -1).swapaxes(0, 1),
        lambda x, w, n: x.swapaxes(0, 1).reshape(-1).reshape(n, x.shape[0], -1).swapaxes(0, 1),
    ),
    "running sum": (lambda x, w, n: x.cumsum(0), lambda x, w, n: x.cumsum(1)),
    "scan": (lambda x, w, n: recur(x, w, 0), lambda x, w, n: recur(x, w, 1, reverse=True)),
    "map": (
        lambda x, w, n: lax.map(lambda row: row + x[0], x),
        lambda x, w, n: lax.map(lambda row: attend(row, w, True), x),
    ),
    "vmap": (
        lambda x, w, n: jax.vmap(lambda row: attend(row, w, True), 1, 1)(x),
        lambda x, w, n: jax.vmap(lambda row: attend(row, w, True))(x),
    ),
    "while": (
        lambda x, w, n: lax.while_loop(lambda y: abs(y).max() > 1, lambda y: y / 2, x),
        lambda x, w, n: jax.vmap(lambda row: lax.while_loop(lambda y: abs(y).max() > 1, lambda y: y / 2, row))(x),
    ),
    "indices from the data": (
        lambda x, w, n: jnp.take_along_axis(x, x.argsort(1)[::-1], 1),
        lambda x, w, n: jnp.take_along_axis(x, x.argsort(1), 1),
    ),
    "a write for each example": (
        lambda x, w, n: x.at[:, x[..., 0].argmax(1)].set(0),
        lambda x, w, n: x.at[jnp.arange(x.shape[0]), x[..., 0].argmax(1)].set(0),
    ),
    "Fourier transform": (lambda x, w, n: jnp.fft.fft(x, axis=0).real, lambda x, w, n: jnp.fft.fft(x, axis=1).real),
}
UNDECIDED = {
    "a finite mask": lambda x, w, n: jax.nn.softmax(jnp.where(behind(n) >= 0, scores(x, w), -1e9)) @ x,
    "terms that cancel": lambda x, w, n: x.sum(1, keepdims=True) - lax.cumsum(x, 1, reverse=True),
    "a primitive with no rule": lambda x, w, n: jax.pure_callback(np.sin, jax.typeof(x), x),
}


def assert_told_apart(bug, fix, **promises):
    refuted, proved = check(bug, **promises), check(fix, **promises)
    assert (refuted.verdict, [x.code for x in refuted.diagnostics[:1]]) == ("refuted", ["leak"]), refuted
    assert proved.verdict == "proved", proved


@table(("bug", "fix"), CAUSAL)
def test_a_look_ahead_is_refuted_and_its_repair_is_proved(bug, fix):
    assert_told_apart(bug, fix, causal="seq")


@table(("bug", "fix"), INDEPENDENT)
def test_mixed_examples_are_refuted_and_their_repair_is_proved(bug, fix):
    assert_told_apart(bug, fix, independent="batch")


@table("body", UNDECIDED)
def test_with_neither_a_proof_nor_a_replay_it_is_tested(body):
    report = check(body, causal="seq")

    assert (report.verdict, report.diagnostics) == ("tested", [])
    assert report.reason.startswith('`causal="seq"` is not proved: positions may mix at test_kinds.py')


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="this JAX has no mutable arrays")
def test_a_leak_through_a_mutable_array_is_not_proved_away():
    def body(x, w, n):
        total = jax.new_ref(jnp.zeros(()))
        total[...] = x.sum()
        return x + total[...]

    assert check(body, causal="seq").verdict != "proved"
