import einops
import jax
import jax.numpy as jnp
import optax
from jax import lax, nn

from tests.checker.lint.harness import codes, f32, findings, table


def clipped_objective(log_probabilities, old, gain):
    ratio = jnp.exp(log_probabilities - old)
    return jnp.minimum(ratio * gain, ratio.clip(0.8, 1.2) * gain).mean()


OUTER_PRODUCTS = {
    "linear head": (
        "n d, d 1, n",
        lambda x, w, y: jnp.mean((x @ w - y) ** 2),
        lambda x, w, y: jnp.mean(((x @ w)[:, 0] - y) ** 2),
    ),
    "column of labels": (
        "b c, i32: b 1",
        lambda z, y: (z.argmax(-1) == y).mean(),
        lambda z, y: (z.argmax(-1, keepdims=True) == y).mean(),
    ),
    "gathered q values": (
        "b a, i32: b, b",
        lambda q, a, t: jnp.square(jnp.take_along_axis(q, a[:, None], 1) - t).mean(),
        lambda q, a, t: jnp.square(jnp.take_along_axis(q, a[:, None], 1) - t[:, None]).mean(),
    ),
    "temporal difference": (
        "b, b, b a, b",
        lambda r, done, nxt, q: jnp.mean((r + 0.9 * (1 - done) * nxt.max(1, keepdims=True) - q) ** 2),
        lambda r, done, nxt, q: jnp.mean((r + 0.9 * (1 - done) * nxt.max(1) - q) ** 2),
    ),
    "sliced column": (
        "n d, n",
        lambda x, y: jnp.abs(x[:, :1] - y).sum(),
        lambda x, y: jnp.abs(x[:, 0] - y).sum(),
    ),
    "where": (
        "bool: n 1, n",
        lambda m, x: jnp.where(m, x, 0).sum(),
        lambda m, x: jnp.where(m[:, 0], x, 0).sum(),
    ),
    "library loss": (
        "n 1, n",
        lambda z, y: optax.sigmoid_binary_cross_entropy(z, y).mean(),
        lambda z, y: optax.sigmoid_binary_cross_entropy(z.squeeze(1), y).mean(),
    ),
    "cross entropy": (
        "n 1, n",
        lambda p, y: -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log(1 - p)),
        lambda p, y: -jnp.mean(y * jnp.log(p.ravel()) + (1 - y) * jnp.log(1 - p.ravel())),
    ),
    "clipped ratio": (
        "b a, b, b",
        lambda lp, old, adv: jnp.minimum(r := jnp.exp(lp.sum(-1, keepdims=True) - old) * adv, r.clip(0, 1)).mean(),
        lambda lp, old, adv: jnp.minimum(r := jnp.exp(lp.sum(-1) - old) * adv, r.clip(0, 1)).mean(),
    ),
    "norm with keepdims": (
        "n d, n",
        lambda x, r: (jnp.linalg.norm(x, axis=1, keepdims=True) - r).mean(0),
        lambda x, r: jnp.linalg.norm(x, axis=1) - r,
    ),
    "pooled features": (
        "b 1 d, b d",
        lambda x, y: ((x - y) ** 2).sum(-1).mean(),
        lambda x, y: ((x[:, 0] - y) ** 2).sum(-1).mean(),
    ),
    "row and column": (
        "1 d, d n, n 1",
        lambda w, x, y: jnp.mean((w @ x - y) ** 2),
        lambda w, x, y: jnp.mean((w @ x - y.T) ** 2),
    ),
    "under grad": (
        "n d, d 1, n",
        lambda x, w, y: jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(w),
        lambda x, w, y: jax.grad(lambda w: jnp.mean((x @ w - y[:, None]) ** 2))(w),
    ),
    "under vmap": (
        "b n 1, b n",
        lambda p, y: jax.vmap(lambda p, y: jnp.mean(p - y))(p, y),
        lambda p, y: jax.vmap(lambda p, y: jnp.mean(p[:, 0] - y))(p, y),
    ),
    "under scan": (
        "t n 1, t n",
        lambda p, y: lax.scan(lambda c, x: (c + jnp.mean(x[0] - x[1]), None), 0.0, (p, y))[0],
        lambda p, y: lax.scan(lambda c, x: (c + jnp.mean(x[0].T - x[1]), None), 0.0, (p, y))[0],
    ),
    "mapped model": (
        "n d, 1 d, n",
        lambda x, w, y: jnp.mean((jax.vmap(lambda x: w @ x)(x) - y) ** 2),
        lambda x, w, y: jnp.mean((jax.vmap(lambda x: (w @ x)[0])(x) - y) ** 2),
    ),
    "log density": (
        "n 1, n",
        lambda mu, y: jax.scipy.stats.norm.logpdf(y, mu, 1.0).sum(),
        lambda mu, y: jax.scipy.stats.norm.logpdf(y, mu[:, 0], 1.0).sum(),
    ),
    "sample weights": (
        "n d, n",
        lambda e, w: (jnp.mean(e**2, axis=1, keepdims=True) * w).sum() / w.sum(),
        lambda e, w: (jnp.mean(e**2, axis=1) * w).sum() / w.sum(),
    ),
    "written column": ("n, n", lambda p, y: ((p - y[:, None]) ** 2).mean(), lambda p, y: ((p - y) ** 2).mean()),
    "colon in a clipped objective": (
        "n c, i32: n, n, n",
        lambda z, y, old, gain: clipped_objective(z[:, y], old, gain),
        lambda z, y, old, gain, n: clipped_objective(z[jnp.arange(n), y], old, gain),
    ),
    "written weights": ("b, b", lambda e, w: (e * w.reshape(-1, 1, 1)).mean(), lambda e, w: (e * w).mean()),
    "written for a library": (
        "n, n",
        lambda p, y: optax.huber_loss(p, y[:, None]).mean(),
        lambda p, y: optax.huber_loss(p, y).mean(),
    ),
    "written labels": (
        "n, i32: n",
        lambda p, y: ((p > 0.5) == y[:, None]).mean(),
        lambda p, y: ((p > 0.5) == y).mean(),
    ),
    "einops": (
        "b d, b",
        lambda e, y: abs(einops.reduce(e, "b d -> b 1", "mean") - y).mean(),
        lambda e, y: abs(einops.reduce(e, "b d -> b", "mean") - y).mean(),
    ),
    "median": ("n 1, n", lambda p, y: jnp.median(abs(p - y)), lambda p, y: jnp.median(abs(p[:, 0] - y))),
    "flat norm": ("n 1, n", lambda p, y: (r := (p - y).ravel()) @ r, lambda p, y: (r := p.ravel() - y) @ r),
    "residual in a gradient": (
        "n d, d, n 1",
        lambda x, w, y: x.T @ (x @ w - y),
        lambda x, w, y: x.T @ (x @ w - y[:, 0]),
    ),
    "stacked losses": (
        "n 1, n",
        lambda p, y: jnp.stack([abs(e := p - y), e * e]).mean(),
        lambda p, y: jnp.stack([abs(e := p[:, 0] - y), e * e]).mean(),
    ),
    "column in a subscript": (
        "n c, i32: n 1",
        lambda z, y, n: z[jnp.arange(n), y].mean(),
        lambda z, y, n: z[jnp.arange(n), y[:, 0]].mean(),
    ),
    "colon in a subscript": ("n c, i32: n", lambda z, y: z[:, y].mean(), lambda z, y, n: z[jnp.arange(n), y].mean()),
    "column in a write": (
        "i32: n 1",
        lambda y, n, c: jnp.zeros((n, c)).at[jnp.arange(n), y].set(1),
        lambda y, n, c: jnp.zeros((n, c)).at[jnp.arange(n)[:, None], y].set(1),
    ),
    "colon in a write": (
        "i32: n",
        lambda y, n, c: jnp.zeros((n, c)).at[:, y].set(1),
        lambda y, n, c: jnp.zeros((n, c)).at[jnp.arange(n), y].set(1),
    ),
}

MISSING_KEEPDIMS = {
    "row normalisation": ("n n", lambda a: a / a.sum(-1), lambda a: a / a.sum(-1, keepdims=True)),
    "with epsilon": ("n n", lambda a: a / (a.sum(1) + 1e-6), lambda a: a / (a.sum(1)[:, None] + 1e-6)),
    "row maximum": ("n d", lambda x: (s := x @ x.T) - s.max(1), lambda x: (s := x @ x.T) - s.max(1, keepdims=True)),
    "row mean": ("n n", lambda a: a - a.mean(1), lambda a: a - a.mean(0)),
    "row norm": ("n n", lambda a: a / jnp.linalg.norm(a, axis=1), lambda a: a / jnp.linalg.norm(a, axis=0)),
    "log normaliser": ("n n", lambda a: a - nn.logsumexp(a, 1), lambda a: a - nn.logsumexp(a, 1, keepdims=True)),
    "inverse degree": ("n n", lambda a: a * (1 / a.sum(1)), lambda a: a * (1 / a.sum(0))),
    "distances": (
        "n d, n d",
        lambda a, b: (a * a).sum(1) + (b * b).sum(1) - 2 * a @ b.T,
        lambda a, b: (a * a).sum(1, keepdims=True) + (b * b).sum(1) - 2 * a @ b.T,
    ),
    "cosines": (
        "n d, n d",
        lambda a, b: a @ b.T / jnp.linalg.norm(a, axis=1),
        lambda a, b: a @ b.T / jnp.linalg.norm(b, axis=1),
    ),
}

DELIBERATE = {
    "gini": ("n", lambda x: jnp.abs(x[:, None] - x).mean()),
    "same label": ("i32: n, i32: n", lambda a, b: (a.reshape(-1, 1) == b).sum()),
    "written, then scaled": ("n, n", lambda a, b: abs(2 * jnp.exp(jnp.expand_dims(a, 1)) - b).sum()),
    "written row": ("n 1, n", lambda a, b: (a - b[None]).sum()),
    "different dimensions": ("b 1, d", lambda t, f: jnp.sin(t * f).sum()),
    "pairwise distances": (
        "n d",
        lambda x: jnp.exp(-((x * x).sum(1, keepdims=True) + (x * x).sum(1) - 2 * x @ x.T)).mean(),
    ),
    "returned": ("n 1, n", lambda a, b: jnp.exp(-((a - b) ** 2))),
    "kernel times vector": ("n 1, n, n", lambda a, b, y: (jnp.exp(a - b) @ y).sum()),
    "column against itself": ("n 1", lambda x: (x > x[:, 0]).sum(1)),
    "column against its transpose": ("i32: n 1", lambda y: f32(y == y.T).sum(1)),
    "two columns": ("n 1, n 1", lambda a, b: nn.relu(a - b.T).mean()),
    "outer": ("n, n", lambda a, b: jnp.outer(a, b).sum()),
    "nested vmap": ("n 1, n", lambda a, b: jax.vmap(lambda a: jax.vmap(lambda b: a - b)(b))(a).sum()),
    "causal mask": ("n n", lambda s, n: jnp.where(jnp.arange(n)[:, None] >= jnp.arange(n), s, 0).sum()),
    "upper triangle": ("n 1, n", lambda a, b: jnp.triu(a - b, 1).sum()),
    "one-hot of a column": ("i32: n 1", lambda y, n: nn.one_hot(y, n).sum()),
    "one-hot by hand": ("i32: n 1, n n", lambda y, z, n: ((y == jnp.arange(n)) * z).sum()),
    "independence": ("n n", lambda p: (p * jnp.log(p / (p.sum(1, keepdims=True) * p.sum(0)))).sum()),
    "expected counts": ("n n", lambda p: (p.sum(1, keepdims=True) * p.sum(0, keepdims=True)).sum()),
    "softmax of a square": ("n n", lambda s: nn.softmax(s).sum() + nn.log_softmax(s, 0).sum()),
    "symmetric normalisation": ("n n", lambda a: a / (r := jnp.sqrt(a.sum(1))) / r[:, None]),
    "double centring": ("n n", lambda k: k - (m := k.mean(1)) - m[:, None] + k.mean()),
    "sinkhorn": ("n n", lambda k: (k := k / k.sum(1, keepdims=True)) / k.sum(0)),
    "correlation": ("n n", lambda c: c / (s := jnp.sqrt(jnp.diag(c))) / s[:, None]),
    "forward algorithm": ("k, k k", lambda a, t: nn.logsumexp(a[:, None] + t, 0)),
    "kalman update": (
        "s s, o s, o o, o, s",
        lambda p, h, r, y, m: m + jnp.linalg.solve(h @ p @ h.T + r, h @ p).T @ (y - h @ m),
    ),
    "statistics": ("n n", lambda x: (jnp.cov(x), jnp.corrcoef(x), x.var(1), nn.standardize(x))),
    "area under the curve": ("n, n", lambda a, b: (a[:, None] > b).mean()),
    "energy distance": ("n, n", lambda a, b: jnp.abs(a[:, None] - b).mean()),
    "average linkage": ("n d, n d", lambda a, b: ((a[:, None] - b) ** 2).mean()),
    "number of pairs": ("n", lambda y: (y[:, None] * (1 - y)).sum()),
    "pairs of two masks": ("bool: n, bool: n", lambda a, b: (f32(a)[:, None] * b).sum()),
    "quadratic form": ("n, n, n n", lambda p, q, c: (p[:, None] * q * c).sum()),
    "normalised outer product": ("n, n", lambda a, b: (p := a[:, None] * b) / p.sum()),
    "squared lags": ("n", lambda x, n: x * ((jnp.arange(n)[:, None] - jnp.arange(n)) ** 2).sum()),
    "overlap of boxes": (
        "n 4, n 4",
        lambda a, b: (jnp.minimum(a[:, 2:3], b[:, 2]) - jnp.maximum(a[:, :1], b[:, 0])).max(1),
    ),
    "in-batch negatives": ("n v, i32: n", lambda z, y: nn.logsumexp(z[:, y], 1).mean()),
    "block of a table": ("k k, i32: n, i32: n", lambda c, y, z: c[y][:, z].mean() + c[y[:, None], z].mean()),
    "symmetric gram matrix": ("n d", lambda x: x @ lax.stop_gradient(x).T / jnp.linalg.norm(x, axis=1)),
}


@table("arguments, bug, fix", OUTER_PRODUCTS)
def test_an_accidental_outer_product_is_reported_once(arguments, bug, fix):
    assert codes(arguments, bug) == ["outer-product"]
    assert codes(arguments, fix) == []


@table("arguments, bug, fix", MISSING_KEEPDIMS)
def test_a_statistic_on_the_wrong_axis_is_reported(arguments, bug, fix):
    assert codes(arguments, bug) == ["missing-keepdims"]
    assert codes(arguments, fix) == []


@table("arguments, function", DELIBERATE)
def test_deliberate_broadcasts_are_quiet(arguments, function):
    assert codes(arguments, function) == []


def test_the_message_has_the_operands_as_written():
    (finding,) = findings("n 1, n", lambda a, b: (a - b).sum())

    assert finding.message == "f32[n 1] and f32[n] broadcast to [n n]"
