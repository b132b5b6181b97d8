import jax
import jax.numpy as jnp
from jax import lax

from tests.checker.lint.harness import codes, f32, findings, i32, table

EPSILON, VERY_NEGATIVE = 1e-12, -1e9

WRAPS = {
    "squared error": ("u8: n, u8: n", lambda a, b: ((a - b) ** 2).mean(), lambda a, b: ((f32(a) - b) ** 2).mean()),
    "motion": ("u8: n, u8: n", lambda a, b: jnp.abs(a - b) > 25, lambda a, b: jnp.abs(i32(a) - b) > 25),
    "absolute differences": ("u8: n, u8: n", lambda a, b: jnp.abs(a - b).sum(), lambda a, b: jnp.abs(i32(a) - b).sum()),
    "blend": ("u8: n, u8: n", lambda a, b: (a + b) // 2, lambda a, b: a // 2 + b // 2),
    "grey": ("u8: n 3", lambda x: (x[:, 0] + x[:, 1] + x[:, 2]) / 3, lambda x: x.sum(1) / 3),
    "brighten": ("u8: n", lambda x: jnp.clip(x + 10, 0, 255), lambda x: jnp.clip(i32(x) + 10, 0, 255)),
    "darken": ("u8: n", lambda x: jnp.maximum(x - 10, 0), lambda x: jnp.maximum(x, 10) - 10),
    "contrast": ("u8: n", lambda x: jnp.minimum(x * 2, 255), lambda x: jnp.minimum(x, 127) * 2),
    "centre": ("u8: n", lambda x: (x - 128) / 128, lambda x: x / 128 - 1),
    "gradient": ("u8: h w", lambda x: f32(jnp.diff(x)), lambda x: jnp.diff(f32(x))),
    "signs": ("bool: n", lambda m: f32(2 * m.astype("uint8") - 1), lambda m: f32(2 * m.astype("int8") - 1)),
    "signs from labels": ("u8: n, n", lambda y, z: (2 * y - 1) * z, lambda y, z: (2 * f32(y) - 1) * z),
    "audio energy": ("i16: n", lambda x: jnp.mean(x * x), lambda x: jnp.mean(f32(x) * x)),
    "audio mix": ("i16: n, i16: n", lambda a, b: (a + b) // 2, lambda a, b: (i32(a) + b) // 2),
    "zero point": ("i8: n, i8:", lambda q, z: (q - z) * 0.1, lambda q, z: (i32(q) - z) * 0.1),
    "quantised product": (
        "i8: n d, i8: d e",
        lambda x, w: (x @ w) * 0.1,
        lambda x, w: jnp.matmul(x, w, preferred_element_type="int32") * 0.1,
    ),
    "relative positions": ("u32: n", lambda p: f32(p[:, None] - p), lambda p: f32(i32(p)[:, None] - i32(p))),
    "remaining": ("u32: n, u32: n", lambda a, b: jnp.maximum(a - b, 0), lambda a, b: jnp.maximum(a, b) - b),
    "negated keys": ("u8: n", lambda x: jnp.argmax(-x), lambda x: jnp.argmax(255 - x)),
    "stretch": ("u8: n", lambda x: (x - x.min()) * 255 / x.max(), lambda x: (x - x.min()) / x.max() * 255),
    "small shift": ("u8: h w", lambda x: (x + 5) / 255, lambda x: (jnp.minimum(x, 250) + 5) / 255),
    "confusion matrix": (
        "u8: n, u8: n",
        lambda y, p: jnp.bincount(21 * y + p, length=441),
        lambda y, p: jnp.bincount(10 * y + p, length=100),
    ),
    "packed colour": ("u8: n", lambda x: x << 8, lambda x: i32(x) << 8),
    "descending order": ("u32: n", lambda x: jnp.argsort(-x), lambda x: jnp.argsort(x, descending=True)),
    "sum in a loop": (
        "u8: t n",
        lambda x: lax.scan(lambda c, v: (c + v, None), x[0], x)[0] / 9,
        lambda x: lax.scan(lambda c, v: (c + v, None), i32(x[0]), x)[0] / 9,
    ),
}

OTHERS = {
    "float into counts": (
        "lossy-write",
        "i32: n",
        lambda r: jnp.zeros_like(r).at[0].set(0.9 * r[1]),
        lambda r: jnp.zeros(r.shape).at[0].set(0.9 * r[1]),
    ),
    "smoothed labels": ("lossy-write", "i32: n", lambda y: y.at[1:].add(0.1), lambda y: y.at[1:].add(1.0)),
    "spectrum": (
        "lossy-write",
        "n",
        lambda x: x.at[:3].set(jnp.fft.fft(x)[:3]),
        lambda x: x.at[:3].set(jnp.fft.fft(x)[:3].real),
    ),
    "fill value": (
        "constant-range",
        "f16: n, bool: n",
        lambda s, m: jnp.where(m, s, -1e9),
        lambda s, m: jnp.where(m, s, jnp.finfo(s.dtype).min),
    ),
    "scaled mask": (
        "constant-range",
        "f16: n, bool: n",
        lambda s, m: s + (1 - m.astype(s.dtype)) * VERY_NEGATIVE,
        lambda s, m: s + (1 - m.astype(s.dtype)) * -1e4,
    ),
    "epsilon": ("constant-range", "f16: n", lambda x: jnp.log(x + 1e-8), lambda x: jnp.log(x + 1e-4)),
    "named epsilon": (
        "constant-range",
        "f16: n",
        lambda x: x / (jnp.linalg.norm(x) + EPSILON),
        lambda x: x / (jnp.linalg.norm(f32(x)) + EPSILON),
    ),
    "floor of a norm": ("constant-range", "f16: n", lambda x: x / x.clip(EPSILON), lambda x: x / x.clip(1e-4)),
    "threshold": ("constant-range", "u8: n", lambda x: x < 256, lambda x: x <= 255),
    "ignored label": ("constant-range", "u8: n", lambda y: y != -100, lambda y: i32(y) != -100),
    "positions": (
        "narrow-count",
        "bf16: n d, bf16: d",
        lambda x, f, n: x * jnp.cos(jnp.arange(n, dtype=x.dtype)[:, None] * f),
        lambda x, f, n: x * jnp.cos(jnp.arange(n)[:, None] * f32(f)).astype(x.dtype),
    ),
    "cast positions": (
        "narrow-count",
        "bf16: d",
        lambda f, n: jnp.outer(jnp.arange(n).astype(f.dtype), f),
        lambda f: jnp.outer(jnp.arange(200).astype(f.dtype), f),
    ),
    "running count": (
        "narrow-count",
        "bool: n",
        lambda m: jnp.cumsum(m.astype("bfloat16")),
        lambda m: jnp.cumsum(m),
    ),
    "inverted padding": (
        "integer-not",
        "n, i32: n",
        lambda s, m: jnp.where(~m, -1e9, s),
        lambda s, m: jnp.where(m == 0, -1e9, s),
    ),
    "not done": ("integer-not", "n, bool: n", lambda v, d: v * ~i32(d), lambda v, d: v * i32(~d)),
    "votes": (
        "boolean-sum",
        "bool: n, bool: n, bool: n",
        lambda a, b, c: a + b + c >= 2,
        lambda a, b, c: i32(a) + b + c >= 2,
    ),
    "common neighbours": ("boolean-sum", "bool: n n", lambda a: a @ a > 1, lambda a: i32(a) @ a > 1),
    "filled with a half": ("lossy-write", "i32: n", lambda y: jnp.full_like(y, 0.5), lambda y: jnp.full_like(y, 1e9)),
    "filled mask": (
        "lossy-write",
        "bool: n",
        lambda m: jnp.full_like(m, -jnp.inf),
        lambda m: jnp.full_like(f32(m), -jnp.inf),
    ),
    "padded with NaN": (
        "lossy-write",
        "i32: n",
        lambda y: jnp.pad(y, 1, constant_values=jnp.nan),
        lambda y: jnp.pad(y, 1, constant_values=-1.0),
    ),
    "probabilities": ("lossy-cast", "n", lambda z: i32(jax.nn.sigmoid(z)), lambda z: i32(jax.nn.sigmoid(z).round())),
    "softmax": ("lossy-cast", "n", lambda z: i32(jax.nn.softmax(z)) * 255, lambda z: i32(jax.nn.softmax(z) * 255)),
    "noise": (
        "lossy-cast",
        "key",
        lambda k: (9 * jax.random.normal(k, (3,))).astype("uint8"),
        lambda k: (128 + 9 * jax.random.normal(k, (3,))).astype("uint8"),
    ),
    "magnitudes": ("lossy-cast", "n", lambda x: f32(jnp.fft.fft(x)), lambda x: f32(jnp.fft.ifft(jnp.fft.fft(x)))),
    "accuracy": ("integer-division", "bool: n", lambda m, n: f32(m.sum() // n), lambda m: f32(m.sum() // 2)),
    "frequencies": (
        "integer-division",
        "2*d",
        lambda x, d: 1e4 ** (jnp.arange(0, 2 * d, 2) // (2 * d)),
        lambda x, d: 1e4 ** (jnp.arange(2 * d) // 2 / d),
    ),
    "infinite scale": (
        "constant-range",
        "n, bool: n",
        lambda s, m: s + (1 - m) * -jnp.inf,
        lambda s, m: s + jnp.where(m, 0, -jnp.inf),
    ),
    "margin below one": (
        "constant-range",
        "n",
        lambda p: jnp.log(1 - p.clip(1e-12, 1 - 1e-12)),
        lambda p: jnp.log(1 - p.clip(1e-7, 1 - 1e-7)),
    ),
    "time steps": ("narrow-count", "i32: b 1, bf16: d", lambda t, f: jnp.sin(t * f), lambda t, f: jnp.sin(t * f32(f))),
    "tokens": ("narrow-count", "i32: n", lambda t: i32(t.astype("bfloat16")), lambda t: i32(f32(t))),
    "intersections": (
        "boolean-sum",
        "bool: n d, bool: m d",
        lambda a, b: a @ b.T / b.sum(1),
        lambda a, b: (r := a @ b.T) / r.sum(0),
    ),
    "falling edges": ("boolean-sum", "bool: n", lambda m: jnp.diff(m) == -1, lambda m: jnp.diff(i32(m)) == -1),
    "both": ("boolean-sum", "bool: n, bool: n", lambda a, b: jnp.add(a, b) == 2, lambda a, b: jnp.logical_or(a, b) / 2),
}

DELIBERATE = {
    "invert": ("u8: n", lambda x: ((255 - x) / 255, ~x / 255)),
    "ordered difference": ("u8: n, u8: n", lambda a, b: f32(jnp.maximum(a, b) - jnp.minimum(a, b))),
    "rescale": ("u8: n", lambda x: (x - x.min()) / (x.max() - x.min())),
    "chroma": ("u8: n 3", lambda x: (x.max(1, keepdims=True) - x) / jnp.ptp(x, 1, keepdims=True)),
    "guarded": ("u8: n, u8: n", lambda a, b: jnp.where(a > b, a - b, b - a).mean()),
    "guarded after widening": ("u8: n, u8: n", lambda a, b: jnp.where(a > b, a - b, 0.0).mean()),
    "saturating sum": ("u8: n, u8: n", lambda a, b: f32(a + jnp.minimum(b, 255 - a))),
    "carry": ("u8: n, u8: n", lambda a, b: (a + b) < a),
    "posterise": ("u8: n", lambda x: (f32(x - x % 32), f32(x // 32 * 32 + 16), f32(x - x // 8 * 8))),
    "masked image": ("u8: n, u8: n", lambda x, m: (x * m).mean()),
    "mask to image": ("u8: n", lambda m: f32(m * 255)),
    "composite": ("u8: n, u8: n, bool: n", lambda a, b, m: (a * m + b * ~m) / 255),
    "composite by a byte mask": ("u8: n, u8: n, u8: n", lambda a, b, m: (a * m + b * (1 - m)) / 255),
    "union of byte masks": ("u8: n, u8: n", lambda a, b: ((a + b) > 0).sum()),
    "labels": ("u8: n, c d", lambda y, e: (e[y + 1], e[y - 1], f32(y + 1), (1 - y).mean())),
    "digits": ("u8: n", lambda c: (i32(c - 48).sum(), (c - 48) < 10)),
    "nibbles": ("u8: n", lambda x: f32((x >> 4) * 16 + (x & 15)) + f32((x & 15).astype("int8") - 8)),
    "delta coding": ("u8: n", lambda x: jnp.cumsum(jnp.diff(x), dtype="uint8")),
    "checksum": ("u8: n, u8: n", lambda a, b: (a + b).sum() % 256),
    "parity": ("u8: n k, u8: k m", lambda x, g: f32(x @ g % 2)),
    "spins": ("i8: n, i8: n", lambda a, b: ((a * b).mean(), (a + b).sum(), f32(-a), f32(2 * a - 1), f32(a * (a + b)))),
    "neighbours": ("bool: n", lambda m: f32((x := m.astype("uint8")) + jnp.roll(x, 1) + jnp.roll(x, -1))),
    "hash": ("u32: n", lambda x: f32((h := (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B) + 1) - (h << 3)) / 2.0**32),
    "lengths": ("u32: n", lambda offsets: jnp.diff(offsets).mean()),
    "random numbers": (
        "key, key",
        lambda k, j: (jax.random.randint(k, (3,), 0, 200, "uint8") / 2, jax.random.normal(j, (3,), "float16")),
    ),
    "bits": ("bool: n", lambda m: f32(jnp.unpackbits(jnp.packbits(m)))),
    "floor division": ("i8: n, i8: n", lambda a, b: (f32(a // b), f32(a % b))),
    "bit patterns": ("u8: n, i32: n", lambda x, flags: (x & ~7, jnp.where(flags & ~3, 1, 0), f32(x + -1))),
    "written infinity": ("f16: n, bool: n", lambda s, m: jax.nn.softmax(jnp.where(m, s, -jnp.inf))),
    "half precision library": (
        "f16: 1 n 2 d",
        lambda x: (jax.nn.gelu(x), jax.nn.standardize(x), x.var(), jnp.nan_to_num(x), jax.nn.softmax(x, where=x > 0)),
    ),
    "sum from zero": ("f16: n", lambda x: lax.rsqrt(sum([x * x, x]))),
    "wide exponent": ("bf16: n, bool: n", lambda s, m: jnp.where(m, s, -1e9) / (s + 1e-12)),
    "frequencies": ("bf16: d", lambda x, d: x / 1e4 ** (jnp.arange(d, dtype=x.dtype) / d)),
    "one-hot": ("i32: n", lambda y, c: (jax.nn.one_hot(y, c, dtype="bfloat16"), jnp.eye(c, dtype="int8"))),
    "rounded write": ("i32: n, n", lambda i, x: (i.at[0].set(jnp.round(x[0]) + 1), i.at[:].add(jnp.ones(i.shape)))),
    "explicit cast": ("i32: n, n", lambda i, x: i32(f32(i).at[0].set(x[0]))),
    "union": ("bool: n, bool: n", lambda a, b: ((a + b).sum(), a + b > 0, (a | b) / 2)),
    "reachability": ("bool: n n", lambda a: f32(a @ a).sum()),
    "characters": ("u8: b n", lambda text: (text - 48, text + 128)),
    "packed nibbles": ("u8: n 2", lambda q: (q[:, 0] << 4) | q[:, 1]),
    "diagonal": ("u8: n n", lambda x: f32(jnp.diagonal(x))),
    "lowest bit": ("u32: n", lambda x: f32(x & -x)),
    "rule table": ("u8: n, u8: 8", lambda g, rule: rule[4 * jnp.roll(g, 1) + 2 * g + jnp.roll(g, -1)]),
    "positions in chunks": ("n", lambda x, n, k: x * (jnp.arange(n) // k)),
}


@table("arguments, bug, fix", WRAPS)
def test_wrap_around_is_reported_once(arguments, bug, fix):
    assert codes(arguments, bug) == ["wrap-around"]
    assert codes(arguments, fix) == []


@table("code, arguments, bug, fix", OTHERS)
def test_a_silent_change_of_value_is_reported(code, arguments, bug, fix):
    assert codes(arguments, bug) == [code]
    assert codes(arguments, fix) == []


@table("arguments, function", DELIBERATE)
def test_deliberate_uses_of_narrow_types_are_quiet(arguments, function):
    assert codes(arguments, function) == []


def test_the_message_gives_the_value_that_jax_really_uses():
    (finding,) = findings("u8: n", lambda x: x + 300)

    assert finding.message == f"300 does not fit u8, and becomes {int(jnp.uint8(0) + 300)}"
