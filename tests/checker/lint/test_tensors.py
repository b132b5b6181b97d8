import math

import dsl
from tests.checker.lint.harness import codes, table

BUGS = {
    "reshape": ("scrambled-reshape", "s d", lambda x: x.reshape(x.shape[::-1]), lambda x: x.mT),
    "rearrange": (
        "scrambled-reshape",
        "b t",
        lambda x: dsl.rearrange(x.reshape(-1), "(t b) -> b t", b=x.shape[0]),
        lambda x: dsl.rearrange(x.reshape(-1), "(b t) -> t b", b=x.shape[0]),
    ),
    "tile": (
        "merge-order",
        "b k, b",
        lambda x, c: x.reshape(-1) + dsl.tile(c, (x.shape[1],)),
        lambda x, c: x.reshape(-1) + dsl.repeat(c, x.shape[1], axis=0),
    ),
    "row sums": (
        "missing-keepdims",
        "n n",
        lambda a: a / dsl.sum(a, axis=1),
        lambda a: a / dsl.sum(a, axis=1, keepdims=True),
    ),
    "colon": (
        "outer-product",
        "n c, i32: n",
        lambda z, y: dsl.mean(z[:, y]),
        lambda z, y: dsl.mean(z[dsl.arange(z.shape[0]), y]),
    ),
    "added mask": (
        "additive-mask",
        "q k, bool: q k",
        lambda s, m: dsl.softmax(s + m.astype(s.dtype), -1),
        lambda s, m: dsl.softmax(dsl.where(m, s, -math.inf), -1),
    ),
    "mask of queries": (
        "mask-axis",
        "n n, bool: n",
        lambda s, m: dsl.softmax(dsl.where(m[:, None], s, -math.inf), -1),
        lambda s, m: dsl.softmax(dsl.where(m[None], s, -math.inf), -1),
    ),
    "softmax": ("softmax-axis", "n d", lambda x: dsl.softmax(x @ x.mT, 0) @ x, lambda x: dsl.softmax(x @ x.mT, 1) @ x),
    "einsum": (
        "einsum-index",
        "n n, n d",
        lambda a, v: dsl.einsum("q k, v d -> q d", a, v),
        lambda a, v: dsl.einsum("q k, k d -> q d", a, v),
    ),
    "subscript": ("index-range", "n", lambda x: x[dsl.arange(x.shape[0]) + 1], lambda x: x[dsl.arange(x.shape[0])]),
    "take": (
        "index-range",
        "n",
        lambda x: dsl.take(x, dsl.arange(x.shape[0] + 1), axis=0),
        lambda x: dsl.roll(dsl.pad(x, [(2, 1)], mode="reflect"), 3, axis=0),
    ),
    "mask as an index": (
        "integer-mask",
        "n, bool: n",
        lambda x, m: x[m.astype(dsl.i32)],
        lambda x, m: dsl.where(m, x, 0),
    ),
    "bytes": (
        "wrap-around",
        "u8: n, u8: n",
        lambda a, b: (a - b).astype(dsl.f32),
        lambda a, b: a.astype(dsl.f32) - b.astype(dsl.f32),
    ),
    "epsilon": ("constant-range", "f16: n", lambda x: dsl.log(x + 1e-8), lambda x: dsl.log(x + 1e-4)),
    "positions": (
        "narrow-count",
        "bf16: n",
        lambda x: dsl.cos(dsl.arange(x.shape[0]).astype(x.dtype)),
        lambda x: dsl.cos(dsl.arange(x.shape[0]).astype(dsl.f32)),
    ),
    "inverted": ("integer-not", "i32: n", lambda m: (~m).astype(dsl.f32), lambda m: (1 - m).astype(dsl.f32)),
    "cast": ("lossy-cast", "n", lambda x: dsl.sigmoid(x).astype(dsl.i32), lambda x: (x > 0).astype(dsl.i32)),
}


def on_tensors(function):
    return lambda *arrays: function(*map(dsl.tensor, arrays))


@table("code, arguments, bug, fix", BUGS)
def test_the_rules_see_through_operators(code, arguments, bug, fix):
    assert codes(arguments, on_tensors(bug)) == [code]
    assert codes(arguments, on_tensors(fix)) == []
