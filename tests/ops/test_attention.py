import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from tests.ops.harness import Case, T, operator_tests


def attention(q, k, v, mask=True, bias=0.0, causal=False, scale=None, key_lengths=None):
    *batch, queries, heads, width = q.shape
    keys, run = k.shape[-3], heads // k.shape[-2]
    mask, bias = (np.broadcast_to(x, (*batch, heads, queries, keys)) for x in (mask, bias))
    result = np.zeros((*q.shape[:-1], v.shape[-1]))
    for *b, i, h in np.ndindex(q.shape[:-1]):
        stop = min(keys - queries + i + 1 if causal else keys, keys if key_lengths is None else key_lengths[*b])
        seen = [j for j in range(stop) if mask[*b, h, i, j] and bias[*b, h, i, j] > -np.inf]
        weights = [np.exp(q[*b, i, h] @ k[*b, j, h // run] * (scale or width**-0.5) + bias[*b, h, i, j]) for j in seen]
        for j, weight in zip(seen, weights, strict=True):
            result[*b, i, h] += weight / sum(weights) * v[*b, j, h // run]
    return result


Q, K, V, F32 = T("a b n d"), T("a c n d"), T("a c n e"), {"dtypes": dsl.f32}
CASES = [
    Case(dsl.attention, attention, Q, K, V, mask=T("b c"), bias=T("n 1 c"), key_lengths=T("a", low=2, high=5),
         returns="a b n e"),
    Case(dsl.attention, attention, Q, K, V, causal=True, scale=0.3, returns="a b n e", **F32),
    Case(dsl.attention, attention, T("c n d"), T("b n d"), T("b n e"), causal=True, returns="c n e", **F32),
    Case(dsl.attention, attention, T("a k b m d"), T("a k c k d"), T("a k c k e"), mask=T("m b 1"),
         key_lengths=T("a k", low=0, high=9), where="m % k == 0", returns="a k b m e", **F32),
]  # fmt: skip
TestOperators = operator_tests(CASES)


def normal(*shape, dtype=np.float32, seed=0):
    return dsl.tensor(np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype))


def operands(batch=(2,), queries=4, keys=4, kv_heads=2, width=8, dtype=jnp.bfloat16):
    shapes = [(queries, 4), (keys, kv_heads), (keys, kv_heads)]
    return [normal(*batch, *shape, width, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def test_decoding_with_a_cache_repeats_the_full_causal_pass():
    q, k, v = operands(dtype=np.float32)

    last = dsl.attention(dsl.tensor(q.array[:, 3:]), k, v, causal=True)

    np.testing.assert_allclose(last, dsl.attention(q, k, v, causal=True).array[:, 3:], atol=2e-3)


@pytest.mark.parametrize(
    "hide", [{"mask": np.array(False)}, {"bias": np.float32(-np.inf)}, {"key_lengths": np.int32([0, -1])}]
)
def test_a_query_that_sees_no_key_gives_zeros_and_no_gradient(hide):
    options = {name: dsl.tensor(value) for name, value in hide.items()}

    results = with_gradients(functools.partial(dsl.attention, **options), *operands(dtype=np.float32))

    assert not any(np.any(x) for x in results)


def test_no_keys_give_zeros():
    np.testing.assert_array_equal(dsl.attention(*operands(keys=0, dtype=np.float32)), np.zeros((2, 4, 4, 8)))


def test_f16_scores_may_exceed_the_range_of_f16():
    q = dsl.tensor(np.full((2, 1, 4), 300, np.float16))

    assert dsl.attention(q, q, q, scale=1.0).tolist() == q.tolist()


@pytest.mark.parametrize(
    ("shapes", "options", "words"),
    [
        ([(3, 8), (3, 8), (3, 8)], {}, "one rank"),
        ([(2, 3, 1, 8), (1, 3, 1, 8), (1, 3, 1, 8)], {}, "same batch axes"),
        ([(3, 1, 8), (3, 1, 4), (3, 1, 4)], {}, "q's `8` with k's `4`"),
        ([(3, 1, 8), (5, 1, 8), (3, 1, 8)], {}, "`5` keys but `3` values"),
        ([(3, 2, 8), (3, 2, 8), (3, 1, 8)], {}, "`2` heads in k but `1` in v"),
        ([(3, 3, 8), (3, 2, 8), (3, 2, 8)], {}, "evenly"),
        ([(2, 3, 4, 8)] * 3, {"mask": np.ones((2, 3, 3), bool)}, r"mask to broadcast to .*\[2 4 3 3\]"),
        ([(3, 4, 8)] * 3, {"bias": np.ones((1, 4, 3, 3), np.float32)}, "bias to broadcast"),
        ([(2, 3, 4, 8)] * 3, {"key_lengths": np.int32([3])}, r"key_lengths to be \[2\]"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(shapes, options, words):
    with pytest.raises(dsl.ShapeError, match=words):
        dsl.attention(*(normal(*shape) for shape in shapes), **{k: dsl.tensor(v) for k, v in options.items()})


def with_gradients(function, *tensors):
    @jax.jit
    def run(*tensors):
        result, pullback = jax.vjp(function, *tensors)
        return result, pullback(
            jax.tree.map(lambda x: jnp.cos(jnp.arange(x.size)).reshape(x.shape).astype(x.dtype), result)
        )

    return [np.asarray(x, np.float32) for x in jax.tree.leaves(run(*tensors))]
