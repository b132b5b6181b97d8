"""Each CPU lowering against its operator's plain kernel, at sizes that choose it."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dsl
from dsl._ops.kernels import primitive

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these lowerings are for the CPU")

QUICKLY = {"xla_backend_optimization_level": 0}
SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def with_some(values, x, count=40):
    rng, x = np.random.default_rng(1), x.copy()
    x.flat[rng.integers(x.size, size=count)] = rng.choice(np.array(values, x.dtype), count)
    return x


def both_ways(function, *arrays, gradients=True):
    """A function from arrays like these to pairs of what the lowering and the plain kernel give, gradients included."""

    def run(*arrays):
        def call(*arrays):
            return jax.tree.leaves(function(*map(dsl.Tensor, arrays)))

        if not gradients:
            return call(*arrays)
        (result,), pull_back = jax.vjp(call, *arrays)
        slopes = jnp.cos(jnp.arange(result.size, dtype=np.float32)).reshape(result.shape).astype(result.dtype)
        return [result, *pull_back([slopes])]

    traced = jax.jit(run).trace(*arrays)
    assert "dsl_kernel" in str(traced.jaxpr)
    ours = traced.lower().compile(QUICKLY)
    with mock.patch.object(primitive, "is_whole_on", return_value=False) as asked:
        plain = jax.jit(lambda *arrays: run(*arrays)).lower(*arrays).compile(QUICKLY)
    assert asked.called
    return lambda *arrays: list(zip(ours(*arrays), plain(*arrays), strict=True))


def assert_close(pairs, tolerance=2e-5):
    for ours, plain in pairs:
        assert ours.dtype == plain.dtype
        ours, plain = np.asarray(ours, np.float64), np.asarray(plain, np.float64)
        largest = np.abs(plain[np.isfinite(plain)]).max(initial=0)
        np.testing.assert_allclose(ours, plain, rtol=0, atol=tolerance * largest)


def assert_same_bits(pairs):
    for ours, plain in pairs:
        np.testing.assert_array_equal(*(np.asarray(x).view(f"u{x.dtype.itemsize}") for x in (ours, plain)), strict=True)


def test_attention_with_every_option_in_ragged_tiles():
    mask = normal(3, 1, 259, 515) > -1
    mask[0, :, 7], mask[1, ..., 100:] = False, False
    options = {"mask": dsl.tensor(mask), "key_lengths": dsl.tensor([600, 300, 0]), "causal": True}
    q, k, v, bias = normal(3, 259, 6, 4), normal(3, 515, 2, 4), normal(3, 515, 2, 3), normal(6, 259, 515)
    bias[0, 3], bias[1, 4], bias[2, :, :300] = -np.inf, np.finfo(np.float32).min, -np.inf

    def attend(q, k, v, bias, scale):
        return dsl.attention(q, k, v, bias=bias, scale=scale.array * 1.0, **options)

    run = both_ways(attend, q, k, v, bias, 0.7)

    assert_close(pairs := run(q, k, v, bias, 0.7), 1e-4)
    assert not pairs[0][0][0, 7].any()
    assert not pairs[0][0][2].any()
    for position in range(2):
        operands = [q, k, v, bias]
        operands[position] = with_some([np.nan, np.inf, -np.inf], operands[position], 6)
        assert_close(run(*operands, 0.7)[:1])


def test_attention_in_16_bits_with_more_queries_than_keys_and_a_bias_for_each_key():
    arrays = [normal(*shape, dtype=jnp.bfloat16) for shape in [(601, 7, 4), (301, 7, 4), (301, 7, 5), (301,)]]

    run = both_ways(lambda q, k, v, bias: dsl.attention(q, k, v, bias=bias, causal=True), *arrays)

    assert_close(run(*arrays), 0.03)


def test_attention_with_the_largest_values_and_the_lowest_length():
    q, v = dsl.tensor(normal(2, 725, 1, 2)), dsl.tensor(np.full((2, 725, 1, 1), 3e38, np.float32))

    found = jax.jit(dsl.attention, compiler_options=QUICKLY)(q, q, v, key_lengths=dsl.tensor([725, -(2**31)]))

    np.testing.assert_allclose(found, np.asarray(v) * np.array([1, 0])[:, None, None, None], rtol=1e-5)


def test_attention_at_4096_tokens_needs_little_memory_and_no_more_code():
    def attend(*arrays):
        return dsl.attention(*map(dsl.Tensor, arrays), causal=True).array.sum()

    step = jax.jit(jax.value_and_grad(attend, (0, 1, 2)))
    long, longer = (step.lower(*[jax.ShapeDtypeStruct((1, n, 12, 64), np.float32)] * 3) for n in (4096, 65536))

    assert long.compile(QUICKLY).memory_analysis().temp_size_in_bytes <= 200e6
    assert longer.as_text().count("stablehlo.") == long.as_text().count("stablehlo.")


CONVOLUTIONS = {
    "depthwise": (dsl.conv, (3, 45, 41, 8), (3, 2, 1, 8), {"padding": [(2, 0), (1, 3)], "dilation": (1, 2)}),
    "long": (dsl.conv, (1, 9001, 3), (67, 1, 6), {"stride": 2, "padding": "same"}),
    "narrow groups": (dsl.conv, (2, 9, 8, 7, 6), (2, 1, 3, 3, 40), {"stride": (3, 1, 2), "padding": 2}),
    "wide groups, transposed": (dsl.conv_transpose, (2, 29, 28, 10), (3, 4, 5, 14), {"stride": 2, "padding": 1}),
    "dense": (dsl.conv, (3, 71, 70, 33), (3, 3, 33, 64), {"stride": (2, 1), "dilation": (2, 1)}),
}


@pytest.mark.parametrize("form", CONVOLUTIONS)
def test_convolution(form):
    operator, *shapes, options = CONVOLUTIONS[form]
    x, kernel = (normal(*shape) for shape in shapes)

    run = both_ways(functools.partial(operator, groups=x.shape[-1] // kernel.shape[-2], **options), x, kernel)

    assert_close(run(x, kernel))
    assert_close(run(with_some([np.nan, np.inf], x, 2), kernel)[:2])


@pytest.mark.parametrize(
    ("x", "kernel", "stride"), [((8, 627, 768), (128, 48, 768), 1), ((1, 160000, 2), (400, 1, 1024), 160)]
)
def test_a_long_window_in_groups_needs_little_memory(x, kernel, stride):
    def total(x, kernel):
        return dsl.conv(
            dsl.Tensor(x), dsl.Tensor(kernel), stride=stride, groups=x.shape[2] // kernel.shape[1]
        ).array.sum()

    step = jax.jit(jax.value_and_grad(total, 1)).lower(*(jax.ShapeDtypeStruct(s, np.float32) for s in (x, kernel)))

    assert step.compile(QUICKLY).memory_analysis().temp_size_in_bytes <= 250e6


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 41, 40, 11), (3, 3), {"stride": 2, "padding": 1}),
        ((4001, 9), (2,), {"stride": 3}),
        ((2, 2, 12, 11, 10, 7), (2, 3, 2), {"stride": (2, 1, 3), "padding": [(1, 0), (0, 2), (1, 1)]}),
    ],
)
def test_pools_with_ties_and_special_values(shape, window, options):
    x = normal(*shape).round()
    largest, mean = (both_ways(lambda x, f=f: f(x, window, **options), x) for f in (dsl.max_pool, dsl.avg_pool))

    for data in x, with_some(SPECIALS[:6], x, x.size // 8), np.full_like(x, -np.inf):
        assert_close(largest(data))
        assert_close(mean(data))


@pytest.mark.parametrize(("dtype", "axis", "descending"), [("f4", 1, False), (jnp.bfloat16, 0, True), ("f8", 1, True)])
def test_sort_keeps_the_bits_and_the_order_of_ties(dtype, axis, descending):
    x = normal(40, 60).round(1).astype(dtype) + np.zeros((), dtype)
    with jax.enable_x64(x.itemsize == 8):
        sort = functools.partial(dsl.sort, axis=axis, descending=descending)
        values = both_ways(lambda x: (sort(x), dsl.argsort(x, axis, descending=descending)), x, gradients=False)
        gradient = both_ways(sort, x)

        for data in x, with_some([np.inf, -np.inf], x), with_some([-0.0], x), with_some(SPECIALS, x, 400):
            assert_same_bits(values(data))
            assert_close(gradient(data), 0)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i4", "u4", "i1"])
def test_top_k_and_argsort_keep_the_first_of_equals(dtype):
    if dtype[0] == "f":
        x = with_some(SPECIALS, normal(70, 30).round(1).astype(dtype), 400)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        x = np.random.default_rng(0).integers(low, high, (70, 30), dtype)
        x = with_some([low, low + 1, 0, 1, high - 1, high], x, 900)

    def select(x):
        return dsl.top_k(x, 7, 0), dsl.top_k(x, 29), dsl.argsort(x, descending=True)

    assert_same_bits(both_ways(select, x, gradients=False)(x))


@pytest.mark.parametrize(("shape", "axis"), [((33, 2001), 1), ((3, 1100, 20), 1)])
def test_running_sums_carry_special_values_only_forward(shape, axis):
    x = normal(*shape)

    run = both_ways(lambda x: dsl.cumulative_sum(x, axis), x)

    assert_close(run(x))
    assert_close(run(with_some(SPECIALS, x)))


def test_a_large_term_changes_no_bit_of_the_running_sums_that_it_is_not_in():
    x = normal(64, 256)
    changed = x.copy()
    changed[5, -2:], changed[6, -1] = (3e38, -3e38), np.nan

    before, after = (np.asarray(dsl.cumulative_sum(dsl.tensor(data), 1)) for data in (x, changed))

    np.testing.assert_array_equal(after[x == changed], before[x == changed])
    assert after[5, -2] == np.float32(3e38)


def test_running_sums_of_a_million_terms_stay_accurate():
    x = np.random.default_rng(0).random(2**20, np.float32)

    np.testing.assert_allclose(dsl.cumulative_sum(dsl.tensor(x)), np.cumsum(x, dtype=np.float64), rtol=1e-6)


def test_running_sums_of_integers_wrap_round():
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (100, 700), np.int32)

    np.testing.assert_array_equal(dsl.cumulative_sum(dsl.tensor(x), 1), np.cumsum(x, 1, np.int32), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_and_cross_entropy_keep_nan(axis):
    x = normal(300, 301) * 30
    special = with_some(SPECIALS, x, 100)
    special[5], special[:, 5] = -np.inf, -np.inf

    run = both_ways(lambda x: dsl.softmax(x, axis), x)

    assert_close(run(x))
    assert_close(run(special))

    labels = dsl.tensor(np.arange(x.shape[1 - axis], dtype=np.int32) * 7 % 310 - 5)
    run = both_ways(lambda x: dsl.cross_entropy(x, labels, axis, mode="fill"), x)

    assert_close(run(x))
    assert_close(run(special))


@pytest.mark.parametrize("shape", [(0, 2048, 4, 8), (2, 2048, 4, 0)])
def test_an_empty_axis_beside_long_ones(shape):
    x = dsl.zeros(shape, dsl.f32)
    attend = functools.partial(dsl.attention, x, x, causal=True)

    for operator in attend, lambda x: dsl.sort(x, 1), lambda x: dsl.cumulative_sum(x, 1), lambda x: dsl.softmax(x, 1):
        assert jax.eval_shape(jax.grad(lambda x, f=operator: f(x).array.sum()), x).shape == shape
