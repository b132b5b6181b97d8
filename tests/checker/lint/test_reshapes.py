import einops
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.checker.lint.harness import codes, findings, table

SCRAMBLES = {
    "merge heads": (
        "b h s d",
        lambda x, b, s: x.reshape(b, s, -1),
        lambda x, b, s: x.swapaxes(1, 2).reshape(b, s, -1),
    ),
    "split heads": (
        "b s h*d",
        lambda x, b, s, h: x.reshape(b, h, s, -1),
        lambda x, b, s, h: x.reshape(b, s, h, -1).swapaxes(1, 2),
    ),
    "fixed number of heads": (
        "b s 512",
        lambda x, b, s: jnp.reshape(x, (b, 8, s, 64)),
        lambda x, b, s: jnp.reshape(x, (b, s, 8, 64)),
    ),
    "there and back around attention": (
        "b s h*d",
        lambda x, b, s, h: (nn.softmax((q := x.reshape(b, h, s, -1)) @ q.mT) @ q).reshape(x.shape),
        lambda x, b, s, h: nn.dot_product_attention(*[x.reshape(b, s, h, -1)] * 3).reshape(x.shape),
    ),
    "for a transpose": ("n m", lambda x, n, m: x.reshape(m, n), lambda x: x.T),
    "points": ("n 3", lambda x: x.reshape(3, -1).mean(1), lambda x: x.reshape(-1, 3).mean(0)),
    "channels last": ("b 3 32 32", lambda x: x.reshape(-1, 32, 32, 3), lambda x: x.transpose(0, 2, 3, 1)),
    "pixels as tokens": (
        "b c h w",
        lambda x, b, c: x.reshape(b, -1, c),
        lambda x, b, c: x.reshape(b, c, -1).mT,
    ),
    "patches": (
        "b g*p k*p c",
        lambda x, b, g, k: x.reshape(b, g * k, -1),
        lambda x, b, g, k, p, c: x.reshape(b, g, p, k, p, c).swapaxes(2, 3).reshape(b, g * k, -1),
    ),
    "pixel shuffle": (
        "b h w 4*c",
        lambda x, b, h, w: x.reshape(b, 2 * h, 2 * w, -1),
        lambda x, b, h, w: x.reshape(b, h, w, 2, 2, -1).swapaxes(2, 3).reshape(b, 2 * h, 2 * w, -1),
    ),
    "windows": (
        "b g*p k*p c",
        lambda x, p, c: x.reshape(-1, p, p, c),
        lambda x, g, k, p, c: x.reshape(-1, g, p, k, p, c).swapaxes(2, 3).reshape(-1, p, p, c),
    ),
    "group norm": (
        "b h w g*c",
        lambda x, b, g: nn.standardize(x.reshape(b, g, -1)).reshape(x.shape),
        lambda x, b, g, c: nn.standardize(x.reshape(b, -1, g, c), (1, 3)).reshape(x.shape),
    ),
    "flatten, project, split": (
        "b t d, d e",
        lambda x, w, b, t: nn.relu(x.reshape(b * t, -1) @ w).reshape(t, b, -1),
        lambda x, w, b, t: nn.relu(x.reshape(b * t, -1) @ w).reshape(b, t, -1),
    ),
    "frames through a convolution": (
        "b t c h w, o c 3 3",
        lambda x, k, b, t: lax.conv(x.reshape(-1, *x.shape[2:]), k, (1, 1), "SAME").mean((2, 3)).reshape(t, b, -1),
        lambda x, k, b, t: lax.conv(x.reshape(-1, *x.shape[2:]), k, (1, 1), "SAME").mean((2, 3)).reshape(b, t, -1),
    ),
    "height and width": (
        "h w c",
        lambda x, h, w: jnp.tanh(x.reshape(h * w, -1)).reshape(w, h, -1),
        lambda x, h, w: jnp.tanh(x.reshape(h * w, -1)).reshape(h, w, -1),
    ),
    "tiled samples": (
        "b d",
        lambda x, b, k: jnp.tile(x, (k, 1)).reshape(b, k, -1).mean(1),
        lambda x, b, k: jnp.tile(x, (k, 1)).reshape(k, b, -1).mean(0),
    ),
    "two views": (
        "b d, b d",
        lambda x, y, b: jnp.concatenate([x, y]).reshape(b, 2, -1),
        lambda x, y, b: jnp.concatenate([x, y]).reshape(2, b, -1),
    ),
    "einops": (
        "b t d",
        lambda x, b: einops.rearrange(einops.rearrange(x, "b t d -> (b t) d"), "(t b) d -> b t d", b=b),
        lambda x, b: einops.rearrange(einops.rearrange(x, "b t d -> (b t) d"), "(b t) d -> t b d", b=b),
    ),
    "column-major one way": (
        "n m",
        lambda x: jnp.tanh(x.ravel("F")).reshape(x.shape),
        lambda x: jnp.tanh(x.ravel("F")).reshape(x.shape, order="F"),
    ),
    "before a difference": ("c h w", lambda x, c, h, w: jnp.diff(x.reshape(c, w, h)), lambda x: jnp.diff(x.mT)),
}


def interleave(x):
    return jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)


def rotate_half(x):
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([-second, first], -1)


MERGE_ORDERS = {
    "mask for folded heads": (
        "b h q k, bool: b q k",
        lambda s, m, h, q, k: jnp.where(jnp.tile(m, (h, 1, 1)), s.reshape(-1, q, k), -1e9),
        lambda s, m, h, q, k: jnp.where(jnp.repeat(m, h, 0), s.reshape(-1, q, k), -1e9),
    ),
    "conditioning for frames": (
        "b t d, b e",
        lambda x, c, t, d: jnp.concatenate([x.reshape(-1, d), jnp.tile(c, (t, 1))], 1),
        lambda x, c, t, d: jnp.concatenate([x.reshape(-1, d), jnp.repeat(c, t, 0)], 1),
    ),
    "time-major labels": (
        "t b v, i32: b t",
        lambda z, y, v: jnp.take_along_axis(z.reshape(-1, v), y.reshape(-1, 1), 1).mean(),
        lambda z, y, v: jnp.take_along_axis(z.reshape(-1, v), y.T.reshape(-1, 1), 1).mean(),
    ),
    "one-hot labels": (
        "t b v, i32: b t",
        lambda z, y, v: (nn.log_softmax(z.reshape(-1, v)) * nn.one_hot(y.ravel(), v)).sum(),
        lambda z, y, v: (nn.log_softmax(z.reshape(-1, v)) * nn.one_hot(y.T.ravel(), v)).sum(),
    ),
    "contraction": (
        "s h d, d h e",
        lambda x, w, s, e: x.reshape(s, -1) @ w.reshape(-1, e),
        lambda x, w, s, e: x.reshape(s, -1) @ w.swapaxes(0, 1).reshape(-1, e),
    ),
    "beam offsets": (
        "i32: b k",
        lambda i, b, k: i.ravel() + jnp.tile(jnp.arange(b) * k, k),
        lambda i, b, k: i.ravel() + jnp.repeat(jnp.arange(b) * k, k),
    ),
    "guidance": (
        "b d, b",
        lambda x, t: jnp.concatenate([x, x]) * jnp.repeat(t, 2)[:, None],
        lambda x, t: jnp.concatenate([x, x]) * jnp.tile(t, 2)[:, None],
    ),
    "interleaved rotary": (
        "s 2*d, s d",
        lambda x, a: interleave(x) * jnp.tile(jnp.sin(a), (1, 2)),
        lambda x, a: interleave(x) * jnp.repeat(jnp.sin(a), 2, -1),
    ),
    "half-split rotary": (
        "s 2*d, s d",
        lambda x, a: rotate_half(x) * jnp.repeat(jnp.sin(a), 2, -1),
        lambda x, a: rotate_half(x) * jnp.sin(jnp.concatenate([a, a], -1)),
    ),
    "grouped keys and values": (
        "g*h s s, h s d, h s d",
        lambda w, k, v, g: w @ jnp.repeat(k, g, 0) @ jnp.tile(v, (g, 1, 1)).mT,
        lambda w, k, v, g: w @ jnp.repeat(k, g, 0) @ jnp.repeat(v, g, 0).mT,
    ),
    "scanned together": (
        "n m, m n",
        lambda a, b: lax.scan(lambda c, x: (c + x[0] * x[1], c), 0.0, (a.ravel(), b.ravel()))[0],
        lambda a, b: lax.scan(lambda c, x: (c + x[0] * x[1], c), 0.0, (a.ravel(), b.T.ravel()))[0],
    ),
    "mapped together": (
        "b k d, b d",
        lambda x, y, k, d: jax.vmap(jnp.dot)(x.reshape(-1, d), jnp.tile(y, (k, 1))),
        lambda x, y, k, d: jax.vmap(jnp.dot)(x.reshape(-1, d), y.repeat(k, 0)),
    ),
    "grid": (
        "h w",
        lambda x, h, w: x.ravel() @ jnp.meshgrid(jnp.arange(h), jnp.arange(w))[0].ravel(),
        lambda x, h, w: x.ravel() @ jnp.meshgrid(jnp.arange(h), jnp.arange(w), indexing="ij")[0].ravel(),
    ),
    "segments": (
        "g n d",
        lambda x, g, n, d: jax.ops.segment_sum(x.reshape(-1, d), jnp.tile(jnp.arange(g), n), g),
        lambda x, g, n, d: jax.ops.segment_sum(x.reshape(-1, d), jnp.repeat(jnp.arange(g), n), g),
    ),
    "labels of crops": (
        "b k c, i32: b",
        lambda z, y, b, k: z.reshape(b * k, -1)[jnp.arange(b * k), jnp.tile(y, k)],
        lambda z, y, b, k: z.reshape(b * k, -1)[jnp.arange(b * k), jnp.repeat(y, k)],
    ),
}


def shuffle(x, groups):
    return x.reshape(x.shape[0], groups, -1).mT.reshape(x.shape)


def relative_shift(x, q, k):
    return jnp.concatenate([jnp.zeros((q, 1)), x], 1).reshape(k + 1, q)[1:].reshape(q, k)


DELIBERATE = {
    "skew": ("h n n", lambda x, h, n: jnp.pad(x, ((0, 0), (0, 0), (1, 0))).reshape(h, n + 1, n)[:, 1:]),
    "relative shift": ("q k", relative_shift),
    "shift without padding": ("q k", lambda x, q, k: x.reshape(k, q)[1:].reshape(q, k - 1)),
    "off-diagonal": ("n n", lambda x, n: x.ravel()[:-1].reshape(n - 1, n + 1)[:, 1:].reshape(n, n - 1)),
    "off-diagonal, flat": ("n n", lambda x, n: x.ravel()[1:].reshape(n - 1, n + 1)[:, :-1].ravel().reshape(n, -1)),
    "circulant": ("n", lambda v, n: jnp.tile(v, n + 1).reshape(n, n + 1)[:, :-1]),
    "random": ("key", lambda key, n, m: jax.random.normal(key, (n, m)).reshape(m, n)),
    "random from a raw key": ("u32: 2", lambda key, n, m: jax.random.normal(key, (n, m)).reshape(m, n)),
    "noise": ("key, n m", lambda key, x, n, m: x.ravel() + jax.random.normal(key, (m, n)).ravel()),
    "ones": ("n m", lambda x, n, m: x.ravel() * jnp.ones((m, n)).ravel()),
    "constant": ("n m", lambda x, n, m: x + jnp.arange(n * m).reshape(m, n).reshape(n, m)),
    "undone": ("n m", lambda x, n, m: jnp.tanh(x.reshape(m, n) * 2).reshape(n, m)),
    "all reduced": ("n m", lambda x, n, m: (x.reshape(m, n) ** 2).sum()),
    "column-major": ("n m", lambda x, n, m: x.ravel(order="F").reshape((n, m), order="F") + x),
    "minibatches": ("t k*e d", lambda x, k, d: x.reshape(k, -1, d).mean(1)),
    "minibatches, flat": ("t k*e d", lambda x, k, d: x.reshape(-1, d).reshape(k, -1, d).mean(1)),
    "quantised blocks": ("64*r c", lambda w: jnp.abs(w.reshape(-1, 64)).max(1)),
    "channel shuffles": ("b g*c", lambda x, g: shuffle(shuffle(x, g), g)),
    "heads of two directions": ("s h*d, s h*d", lambda a, b, s, h: jnp.concatenate([a, b], 1).reshape(s, h, -1)),
    "pairs of merged heads": ("b s 2*h d", lambda x, b, s: x.reshape(b, s, -1).reshape(b, s, -1, 2).sum(-1)),
    "fused projection": ("b s 3*h*d", lambda x, b, s, h: x.reshape(b, s, 3, h, -1).transpose(2, 0, 3, 1, 4)),
    "grouped queries": (
        "s h*g d, t h d",
        lambda q, k, s, h, d: jnp.einsum("shgd,thd->hgst", q.reshape(s, h, -1, d), k),
    ),
    "all pairs": ("n, m", lambda a, b, n, m: jnp.stack([jnp.repeat(a, m), jnp.tile(b, n)], 1)),
    "all pairs of one set": ("n", lambda a, n: jnp.repeat(a, n) - jnp.tile(a, n)),
    "kronecker": ("n n, m m, n m", lambda a, b, x: jnp.kron(a, b) @ x.ravel()),
    "im2col": (
        "b c h w",
        lambda x, b, c: lax.conv_general_dilated_patches(x, (3, 3), (1, 1), "SAME").reshape(b, c, -1),
    ),
    "upsampling": ("h w", lambda x, h, w: x.repeat(2, 0).repeat(2, 1).reshape(h, 2, w, 2).mean((1, 3))),
    "experts": (
        "b s d, d e",
        lambda x, w, d: jnp.repeat(x.reshape(-1, d), 2, 0) * lax.top_k(x.reshape(-1, d) @ w, 2)[0].reshape(-1, 1),
    ),
    "sorted": ("n m, m n", lambda a, b: jnp.sort(a.ravel()) - jnp.sort(b.ravel())),
    "gradient": ("b h s d", lambda x, b, s: jax.grad(lambda x: (x.swapaxes(1, 2).reshape(b, s, -1) ** 2).sum())(x)),
    "jacobian": ("n m", lambda x: jax.jacfwd(lambda x: x.T @ x)(x)),
    "empty": ("n m", lambda x, m: x[:0].reshape(m, 0)),
}


@table("arguments, bug, fix", SCRAMBLES)
def test_a_scrambling_reshape_is_reported_once(arguments, bug, fix):
    assert codes(arguments, bug) == ["scrambled-reshape"]
    assert codes(arguments, fix) == []


@table("arguments, bug, fix", MERGE_ORDERS)
def test_merged_axes_in_different_orders_are_reported_once(arguments, bug, fix):
    assert codes(arguments, bug) == ["merge-order"]
    assert codes(arguments, fix) == []


@table("arguments, function", DELIBERATE)
def test_deliberate_reshapes_are_quiet(arguments, function):
    assert codes(arguments, function) == []


def test_a_regrouping_is_reported_exactly_when_it_differs_from_the_transpose():
    rng = np.random.default_rng(0)
    data = np.arange(2 * 3 * 5 * 7).reshape(2, 3, 5, 7)
    for _ in range(30):
        order = rng.permutation(4) if rng.random() < 0.7 else np.arange(4)

        def flatten_then_split(x, order=order):
            return (x.ravel() + 1).reshape([x.shape[axis] for axis in order])

        is_wrong = not np.array_equal(flatten_then_split(data), data.transpose(order) + 1)
        assert bool(codes("a b c d", lambda x: flatten_then_split(x))) == is_wrong


def test_the_repair_names_the_transpose():
    (finding,) = findings("b s d", lambda x, b, s, d: x.reshape(s, b, d))

    assert finding.message == "reshaping f32[b s d] to [s b d] scrambles its axes"
    assert "(1, 0, 2)" in finding.notes[-1]
