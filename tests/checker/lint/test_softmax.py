import jax
import jax.numpy as jnp
import optax
from jax import nn

from tests.checker.lint.harness import codes, f32, table


def by_hand(x):
    weights = jnp.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


MASKS = {
    "added": ("q k, bool: q k", lambda s, m: nn.softmax(s + m), lambda s, m: nn.softmax(s + (1 - m) * -1e9)),
    "cast and broadcast": (
        "b h q k, bool: b k",
        lambda s, m: nn.softmax((s + f32(m)[:, None, None]) / 8),
        lambda s, m: nn.softmax((s + jnp.where(m, 0, -jnp.inf)[:, None, None]) / 8),
    ),
    "multiplied": ("q k, bool: q k", lambda s, m: nn.softmax(s * m), lambda s, m: nn.softmax(s * m - 1e9 * ~m)),
    "lower triangle": (
        "n n",
        lambda s, n: nn.softmax(s * jnp.tril(jnp.ones((n, n)))),
        lambda s, n: nn.softmax(s + jnp.triu(jnp.full((n, n), -jnp.inf), 1)),
    ),
    "padding": (
        "b k, i32: b k",
        lambda s, t: nn.log_softmax(s + (t != 0)),
        lambda s, t: nn.log_softmax(s + jnp.log(t != 0)),
    ),
    "complement": ("k, bool: k", lambda s, m: by_hand(s - (1 - f32(m))), lambda s, m: by_hand(s - 1e9 * (1 - f32(m)))),
    "as a bias": (
        "b s h d, bool: b h s s",
        lambda x, m: nn.dot_product_attention(x, x, x, bias=f32(m)),
        lambda x, m: nn.dot_product_attention(x, x, x, mask=m),
    ),
    "legal actions": (
        "b a, bool: b a, i32: b",
        lambda z, m, y: optax.softmax_cross_entropy_with_integer_labels(z * m, y),
        lambda z, m, y: optax.softmax_cross_entropy_with_integer_labels(jnp.where(m, z, -1e9), y),
    ),
    "integers from a tokenizer": (
        "q k, i32: k",
        lambda s, m: nn.softmax(s + m),
        lambda s, m: nn.softmax(s + (1 - m) * -1e9),
    ),
    "bias as a condition": (
        "q k, bool: q k",
        lambda s, m: nn.softmax(jnp.where(jnp.where(m, 0.0, -1e9), s, -1e9)),
        lambda s, m: nn.softmax(s + jnp.where(m, 0.0, -1e9)),
    ),
}

AXES = {
    "queries": (
        "s d, s d, s e",
        lambda q, k, v: nn.softmax(q @ k.T / 8, 0) @ v,
        lambda q, k, v: nn.softmax(q @ k.T / 8, 1) @ v,
    ),
    "heads": (
        "b h q d, b h k d",
        lambda q, k: nn.softmax(q @ k.mT, 1) @ k,
        lambda q, k: nn.softmax(q @ k.mT, -1) @ k,
    ),
    "swapped in einsum": (
        "b s d, b s d",
        lambda q, k: jnp.einsum("bij,bid->bjd", nn.softmax(q @ k.mT), k),
        lambda q, k: jnp.einsum("bij,bjd->bid", nn.softmax(q @ k.mT), k),
    ),
    "channels first": (
        "b c n, b c n",
        lambda q, k: k @ nn.softmax(q.mT @ k),
        lambda q, k: k @ nn.softmax(q.mT @ k).mT,
    ),
    "one score for each step": (
        "b t d, d 1",
        lambda x, w: (nn.softmax(jnp.tanh(x) @ w) * x).sum(1),
        lambda x, w: (nn.softmax(jnp.tanh(x) @ w, 1) * x).sum(1),
    ),
    "after dropout": (
        "s d, key",
        lambda x, key, s: nn.softmax(x @ x.T, 0) * jax.random.bernoulli(key, 0.9, (s, s)) @ x,
        lambda x, key, s: nn.softmax(x @ x.T, 1) * jax.random.bernoulli(key, 0.9, (s, s)) @ x,
    ),
    "graph attention": (
        "n n, bool: n n, n d",
        lambda e, a, h: nn.softmax(jnp.where(a, e, -1e9), 0) @ h,
        lambda e, a, h: nn.softmax(jnp.where(a, e, -1e9), 1) @ h,
    ),
    "gathered labels": (
        "n c, i32: n 1",
        lambda z, y: jnp.take_along_axis(nn.log_softmax(z, 0), y, 1),
        lambda z, y: jnp.take_along_axis(nn.log_softmax(z, 1), y, 1),
    ),
    "labels of pixels": (
        "n c h w, i32: n h w",
        lambda z, y, c: (nn.log_softmax(z) * nn.one_hot(y, c, axis=1)).sum(),
        lambda z, y, c: (nn.log_softmax(z, 1) * nn.one_hot(y, c, axis=1)).sum(),
    ),
    "pooling across the batch": (
        "n t d, d",
        lambda x, w: (nn.softmax(x @ w, 0)[..., None] * x).sum(1),
        lambda x, w: (nn.softmax(x @ w, 1)[..., None] * x).sum(1),
    ),
}

MASK_AXES = {
    "selected": (
        "b s s, bool: b s",
        lambda s, m: nn.softmax(jnp.where(m[:, :, None], s, -1e9)),
        lambda s, m: nn.softmax(jnp.where(m[:, None], s, -1e9)),
    ),
    "added": (
        "b h s s, b s",
        lambda s, m: nn.softmax(s + (1 - m[:, None, :, None]) * -1e9),
        lambda s, m: nn.softmax(s + (1 - m[:, None, None]) * -1e9),
    ),
    "by keyword": ("s s, bool: s", lambda s, m: nn.softmax(s, where=m[:, None]), lambda s, m: nn.softmax(s, where=m)),
}

DELIBERATE = {
    "masked twice": ("k, bool: k", lambda s, m: (p := nn.softmax(s * m) * m) / p.sum()),
    "masked by keyword": ("k, bool: k", lambda s, m: nn.softmax(s * m, where=m)),
    "zeroed and pushed down": ("k, bool: k", lambda s, m: nn.softmax(s * (f := f32(m)) + (f - 1) * 1e9)),
    "margin": ("b c, i32: b", lambda z, y, c: nn.log_softmax(30 * (z - nn.one_hot(y, c)))),
    "scaled margin": ("b c, i32: b", lambda z, y, c: nn.log_softmax(z - 0.35 * nn.one_hot(y, c))),
    "self loops": ("n n", lambda a, n: nn.softmax(a + jnp.eye(n))),
    "zero guard": ("k", lambda x: nn.softmax(x + (x == 0))),
    "rectified": ("k", lambda x: nn.softmax(x * (x > 0))),
    "dropout": ("k, key", lambda x, key: nn.softmax(x * jax.random.bernoulli(key, 0.9, x.shape) / 0.9)),
    "learned bias": ("k, bool: k, f32:", lambda s, m, w: nn.softmax(s + w * m)),
    "masked bias": ("k, bool: k, k", lambda s, m, bias: nn.softmax(s + bias * m)),
    "masked features": ("n d, bool: n 1, d c", lambda x, m, w: nn.softmax((x * m) @ w)),
    "counts": ("n, bool: n", lambda c, m: c + m),
    "masked weights": ("k, bool: k", lambda s, m: nn.softmax(s) * m),
    "masked exponentials": ("k, bool: k", lambda s, m: (e := jnp.exp(s * m) * m) / e.sum()),
    "markov chain": ("b k, k d", lambda p, e: p @ nn.softmax(e @ e.T)),
    "transition matrix": ("k k, k n", lambda z, p: nn.softmax(z).T @ p),
    "slots": ("n d, k d", lambda x, s: nn.softmax(x @ s.T).T @ x),
    "co-attention": ("n d, n d", lambda a, b: (nn.softmax(s := a @ b.T, 1) @ b, nn.softmax(s, 0).T @ a)),
    "both directions": ("n d, n d", lambda a, b: (w := nn.softmax(a @ b.T)).T @ (w @ b)),
    "linear attention": ("n d, n d, n d", lambda q, k, v: nn.softmax(q, 1) @ (nn.softmax(k, 0).T @ v)),
    "mixture of heads": ("b h d, d 1", lambda x, w: nn.softmax(x @ w, 1).mT @ x),
    "first step of decoding": ("b 1 d", lambda x: nn.softmax(x @ x.mT) @ x),
    "one expert": ("n e", lambda z: nn.softmax(jax.lax.top_k(z, 1)[0])),
    "gradient": ("s d, s d", lambda q, k: jax.grad(lambda k: (nn.softmax(q @ k.T) @ k).sum())(k)),
    "rows and columns masked": (
        "n n, bool: n",
        lambda s, m: nn.softmax(jnp.where(m, jnp.where(m[:, None], s, -1e9), -1e9)),
    ),
    "rows and columns biased": ("n n, n", lambda s, m: nn.softmax(s + ((1 - m[:, None]) * -1e9 + (1 - m) * -1e9))),
    "rows masked after a bias": ("n n, n n, bool: n 1", lambda s, b, m: nn.softmax(jnp.where(m, s + b, -1e9))),
    "padded queries": ("q k, bool: q 1", lambda s, m: nn.softmax(jnp.where(m, s, -1e9))),
    "classes first": ("c n, i32: n", lambda z, y, n: nn.log_softmax(z, 0)[y, jnp.arange(n)]),
    "both ways": ("n n", lambda z, n: nn.log_softmax(z, 0)[jnp.arange(n), jnp.arange(n)]),
    "capsules": ("i j, i j d", lambda z, u: (nn.softmax(z, 1)[..., None] * u).sum(0)),
    "routing by agreement": (
        "j i d, j d",
        lambda u, v: (nn.softmax(jnp.einsum("jid,jd->ji", u, v), 0)[..., None] * u).sum(1),
    ),
    "weighted examples": ("batch k, batch k", lambda a, lp: (nn.softmax(a, 0) * lp).sum(1).sum()),
}


@table("arguments, bug, fix", MASKS)
def test_a_mask_of_zeros_and_ones_in_a_softmax_is_reported(arguments, bug, fix):
    assert codes(arguments, bug) == ["additive-mask"]
    assert codes(arguments, fix) == []


@table("arguments, bug, fix", AXES)
def test_a_softmax_along_the_wrong_axis_is_reported(arguments, bug, fix):
    assert codes(arguments, bug) == ["softmax-axis"]
    assert codes(arguments, fix) == []


@table("arguments, bug, fix", MASK_AXES)
def test_a_mask_along_the_queries_is_reported(arguments, bug, fix):
    assert codes(arguments, bug) == ["mask-axis"]
    assert codes(arguments, fix) == []


@table("arguments, function", DELIBERATE)
def test_deliberate_uses_of_softmax_are_quiet(arguments, function):
    assert codes(arguments, function) == []
