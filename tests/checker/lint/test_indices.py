import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.checker.lint.harness import codes, findings, table

OUT_OF_RANGE = {
    "length for last": ("b t d", lambda x, t: x[:, t], lambda x, t: x[:, t - 1]),
    "before the start": ("n", lambda x, n: x[-n - 1], lambda x, n: x[-n]),
    "fourth coordinate": ("n 3", lambda x: x[..., 3], lambda x: x[..., 2]),
    "write": ("n d", lambda x, n: x.at[n].set(0), lambda x: x.at[-1].set(0)),
    "accumulate": ("n d", lambda x, d: x.at[:, d].add(1), lambda x, d: x.at[:, d - 1].add(1)),
    "list": ("n 4", lambda x: x[:, [1, 2, 4]], lambda x: x[:, [0, 1, 3]]),
    "shifted range": ("n", lambda x, n: x[jnp.arange(n) + 1] - x, lambda x, n: x[(jnp.arange(n) + 1) % n] - x),
    "the greatest value's bin": (
        "n",
        lambda x: jnp.zeros(8).at[(8 * (x - x.min()) / jnp.ptp(x)).astype(int)].add(1),
        lambda x: jnp.zeros(8).at[(7 * (x - x.min()) / jnp.ptp(x)).astype(int)].add(1),
    ),
    "rows of the wrong axis": (
        "n c, i32: c",
        lambda z, y, c: z[jnp.arange(c), y],
        lambda z, y, c: z[y, jnp.arange(c)],
    ),
    "take": ("n", lambda x, n: jnp.take(x, np.arange(n + 1)), lambda x, n: jnp.take(x, np.arange(n))),
    "take along": (
        "n d",
        lambda x, n, d: jnp.take_along_axis(x, jnp.full((n, 1), d), 1),
        lambda x, n, d: jnp.take_along_axis(x, jnp.full((n, 1), d - 1), 1),
    ),
    "window": ("n", lambda x, n: lax.dynamic_slice(x, [n - 2], [3]), lambda x, n: lax.dynamic_slice(x, [n - 3], [3])),
    "cache": (
        "n d, 2 d",
        lambda c, x, n: lax.dynamic_update_slice_in_dim(c, x, n - 1, 0),
        lambda c, x, n: lax.dynamic_update_slice_in_dim(c, x, n - 2, 0),
    ),
    "unrolled loop": (
        "t",
        lambda v, t: sum(v[i + 1] - v[i] for i in range(t)),
        lambda v, t: sum(v[i + 1] - v[i] for i in range(t - 1)),
    ),
    "under vmap": ("b n", lambda x, n: jax.vmap(lambda r: r[n])(x), lambda x, n: jax.vmap(lambda r: r[n - 1])(x)),
    "under jit": ("n", lambda x, n: jax.jit(lambda x, i: x[i])(x, n), lambda x: jax.jit(lambda x, i: x[i])(x, 0)),
    "counted loop": (
        "t",
        lambda v, t: lax.fori_loop(0, t, lambda i, c: c + v[i + 1], 0.0),
        lambda v, t: lax.fori_loop(0, t - 1, lambda i, c: c + v[i + 1], 0.0),
    ),
    "scanned positions": (
        "t",
        lambda v, t: lax.map(lambda i: v[2 * i], jnp.arange(t)),
        lambda v, t: lax.map(lambda i: v[2 * i], jnp.arange(t // 2)),
    ),
    "last chunk": (
        "n",
        lambda x, n: lax.map(lambda i: lax.dynamic_slice(x, [i], [4]), jnp.arange(0, n, 4)),
        lambda x, n: lax.map(lambda i: lax.dynamic_slice(x, [i], [4]), jnp.arange(0, n - 3, 4)),
    ),
    "last write": (
        "t",
        lambda v, t: lax.fori_loop(0, t, lambda i, c: c.at[i + 1].add(c[i]), v),
        lambda v, t: lax.fori_loop(0, t - 1, lambda i, c: c.at[i + 1].add(c[i]), v),
    ),
    "final state": (
        "t d d, d",
        lambda a, x, t: lax.scan(lambda c, i: (a[i + 1] @ c, c), x, jnp.arange(t))[0],
        lambda a, x, t: lax.scan(lambda c, i: (a[i] @ c, c), x, jnp.arange(t))[0],
    ),
    "count for last": ("n, bool: n", lambda x, m: x[m.sum()], lambda x, m: x[m.sum() - 1]),
    "behind the wrong mask": (
        "n",
        lambda x, n: jnp.where((i := jnp.arange(n) + 1) > 1, x[i], 0),
        lambda x, n: jnp.where((i := jnp.arange(n) + 1) < n, 2 * x[i], 0),
    ),
    "behind the wrong or": (
        "n",
        lambda x, n: ((i := jnp.arange(n) + 1) < n) | (x[i] > x),
        lambda x, n: ((i := jnp.arange(n) + 1) >= n) | (x[i] > x),
    ),
    "insertion point": (
        "n, m",
        lambda x, u: x[jnp.searchsorted(x, u)],
        lambda x, u, n: x[jnp.searchsorted(x, u).clip(0, n - 1)],
    ),
    "search": (
        "n",
        lambda x, n: lax.while_loop(lambda s: s[0] <= n, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0.0)),
        lambda x, n: lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0]]), (0, 0.0)),
    ),
    "classes from 1": (
        "n k",
        lambda z, k: jax.nn.one_hot(z.argmax(1) + 1, k),
        lambda z, k: jax.nn.one_hot(z.argmax(1) + 1, k + 1),
    ),
    "swapped bounds": ("h w, i32: n", lambda x, i, w: x[i.clip(0, w - 1)], lambda x, i, h: x[i.clip(0, h - 1)]),
    "swapped remainder": ("h w, i32:", lambda x, i, w: x[i % w], lambda x, i, h: x[i % h]),
    "nearest of the wrong axis": ("k d, n k", lambda c, z: c[z.argmin(0)], lambda c, z: c[z.argmin(1)]),
    "sampled rows": (
        "n d, key",
        lambda x, key, d: x[jax.random.randint(key, (4,), 0, d)],
        lambda x, key, n: x[jax.random.randint(key, (4,), 0, n)],
    ),
    "shuffled rows": (
        "n d, key",
        lambda x, key, d: x[jax.random.permutation(key, d)],
        lambda x, key, n: x[jax.random.permutation(key, n)],
    ),
}

DELIBERATE = {
    "clip": ("n", lambda x, n: x.at[jnp.arange(n) + 1].get(mode="clip")),
    "fill": ("n", lambda x, n: jnp.take(x, jnp.arange(n) + 1, fill_value=0)),
    "drop": ("n", lambda x, n: x.at[n].set(0, mode="drop")),
    "clipped by hand": ("n", lambda x, n: x[jnp.clip(jnp.arange(n) + 1, 0, n - 1)]),
    "masked": ("n", lambda x, n: jnp.where((i := jnp.arange(n) + 1) < n, x[i], 0)),
    "scaled by a mask": ("n", lambda x, n: x[i := jnp.arange(n) + 1] * (i < n)),
    "scaled by the opposite of a mask": ("n", lambda x, n: x[i := jnp.arange(n) + 1] * (1.0 - (i == n))),
    "settled by an or": ("n", lambda x, n: ((i := jnp.arange(n) + 1) == n) | (x[i] > x)),
    "overwritten": ("n", lambda x, n: x[jnp.arange(n) + 1].at[-1].set(0)),
    "dead branch": ("n", lambda x, n: lax.cond(n < 3, lambda: x[n], lambda: x[0])),
    "empty loop": ("n", lambda x, n: lax.fori_loop(0, 0, lambda i, c: c + x[n], 0.0)),
    "traced": ("n, i32:", lambda x, i: x[i + 100]),
    "negative": ("n", lambda x, n: x[jnp.arange(n) - 1]),
    "slice past the end": ("n", lambda x, n: x[: n + 5]),
    "inside JAX": (
        "n",
        lambda x, n: (
            jnp.roll(x, n + 3),
            jnp.repeat(x, np.arange(n), total_repeat_length=n),
            jnp.median(x),
            jnp.quantile(x, 1.0),
            jnp.interp(jnp.arange(2.0 * n), jnp.arange(n * 1.0), x),
            jnp.bincount(jnp.arange(n), x, length=3),
            jax.ops.segment_sum(x, jnp.arange(n) - 1, 3),
            jax.image.resize(x, (2 * n,), "nearest"),
            jax.scipy.ndimage.map_coordinates(x, [jnp.arange(n) + 0.5], 1),
        ),
    ),
    "guarded in a loop": ("t", lambda v, t: lax.map(lambda i: jnp.where(i + 1 < t, v[i + 1], 0), jnp.arange(t))),
    "branch in a loop": (
        "t",
        lambda v, t: lax.fori_loop(0, t, lambda i, c: lax.cond(i + 1 < t, lambda: v[i + 1], lambda: c), 0.0),
    ),
    "fetched ahead": ("t", lambda v, t: lax.scan(lambda c, i: (v[i + 1], c), v[0], jnp.arange(t))[1]),
    "prepared ahead": (
        "t d d, d",
        lambda a, x, t: lax.scan(lambda c, i: (a[i + 1] @ c, c), x, jnp.arange(t))[1],
    ),
    "write sent past the end": ("n, bool: n", lambda x, m, n: x.at[jnp.where(m, jnp.arange(n), n)].set(0)),
    "zeros added past the end": ("n", lambda x, n: x.at[i := jnp.arange(n) + 1].add(jnp.where(i < n, x, 0))),
    "masked by the caller": ("n, bool: n", lambda x, m, n: jnp.where(m, x[jnp.arange(n) + 1], 0)),
    "a ratio of two inputs": ("n, n", lambda x, top: jnp.arange(8)[(8 * x / top).astype(int)]),
    "a float with no bound": ("n, m", lambda x, u: x[u.astype(int)]),
    "bounded on one side": ("n, i32: m", lambda x, i, n: x[jnp.minimum(i, n - 1)]),
    "bytes": ("n, u8: m", lambda x, i: x[i]),
    "turns with no bound": ("n, i32:", lambda x, k: lax.fori_loop(0, k, lambda i, c: c + x[i], 0.0)),
    "beyond a capacity": ("bool: n", lambda m: jax.nn.one_hot(jnp.cumsum(m) - 1, 2)),
    "one class left out": ("n k", lambda z, k: jax.nn.one_hot(jnp.where(z[:, 0] > 0, z.argmax(1), k), k)),
    "mask picks one of two": ("2 d, bool: n", lambda e, m: e[m.astype(int)]),
}


@table("arguments, bug, fix", OUT_OF_RANGE)
def test_an_index_out_of_range_is_reported(arguments, bug, fix):
    assert codes(arguments, bug) == ["index-range"]
    assert codes(arguments, fix) == []


@table("arguments, function", DELIBERATE)
def test_guarded_indices_are_quiet(arguments, function):
    assert codes(arguments, function) == []


def test_negative_probabilities_are_no_evidence():
    assert findings("3, key", lambda w, key: w[jax.random.choice(key, 3, (8,), p=w)]) == []


@pytest.mark.parametrize("index", range(-5, 5))
def test_an_index_is_reported_exactly_when_numpy_refuses_it(index):
    try:
        np.zeros(3)[index]
        expected = []
    except IndexError:
        expected = [f"index {index} is out of range for axis 0 of f32[3]"]

    assert [finding.message for finding in findings("3", lambda x: x[index])] == expected


def test_only_indices_are_judged_at_special_sizes():
    def function(x, y):
        return x[1], (x - y).sum()

    assert [finding.code for finding in findings("n 1, n", function, sample={"n": 1})] == ["index-range"]
    assert findings("n 1, n", function, sample={"n": 2}) == []


COUNTEREXAMPLES = {
    "least size": ("n", lambda x: x[1], lambda n: np.zeros(n)[1]),
    "the other order": ("n, m", lambda x, y, n: y[jnp.arange(n)], lambda n, m: np.zeros(m)[np.arange(n)]),
    "beyond a table": ("512 d, n", lambda x, y, n: x[jnp.arange(n)], lambda d, n: np.zeros(512)[np.arange(n)]),
    "last turn": (
        "n",
        lambda x, n: lax.fori_loop(1, n, lambda i, c: c + x[i + 1], 0.0),
        lambda n: [np.zeros(n)[i + 1] for i in range(1, n)],
    ),
}


@table("arguments, function, oracle", COUNTEREXAMPLES)
def test_numpy_fails_at_the_sizes_that_a_symbolic_trace_gives(arguments, function, oracle):
    (finding,) = findings(arguments, function, symbolic=True, least=1)

    with pytest.raises(IndexError):
        oracle(**finding.sizes)


def test_sizes_that_the_function_rules_out_are_not_tried():
    def function(table, x, n):
        assert 2 <= n <= 512
        return table[jnp.arange(n)], x[1]

    assert findings("512 d, n", function, symbolic=True, least=1) == []


def test_a_reversed_scan_pairs_its_first_turn_with_its_last_row():
    def function(x, n, reverse):
        return lax.scan(lambda turn, i: (turn + 1, x[turn + i]), 0, jnp.arange(n), reverse=reverse)[1]

    assert codes("n", lambda x, n: function(x, n, reverse=True)) == []
    assert codes("n", lambda x, n: function(x, n, reverse=False)) == ["index-range"]


def test_a_mask_of_integers_is_no_selection():
    assert codes("n, bool: n", lambda x, m: x.at[m.astype(int)].set(0)) == ["integer-mask"]
    assert codes("n, bool: n", lambda x, m: x[m * 1].sum()) == ["integer-mask"]
    assert codes("n, bool: n", lambda x, m: x[jnp.cumsum(m) - 1]) == []
