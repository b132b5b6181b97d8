"""Operators along an axis agree with NumPy on the hardest values, at sizes where XLA changes its kernels."""

import jax
import numpy as np
import pytest

import dsl
from tests.ops.extremes import assert_agrees, exact, extremes, is_float, widening

HALVES = [dsl.f16, dsl.bf16]
SHAPES = [(6, 5), (96, 70), (6, 5000)]


def rows(element, shape):
    """Small numbers, with up to five of the dtype's hardest values in each row."""
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, shape).astype(element.dtype)
    pool = extremes(element.dtype)
    for count, row in enumerate(x):
        row[rng.choice(len(row), count % 6, replace=False)] = rng.choice(pool, count % 6)
    if is_float(x.dtype):
        x[0], x[1, [1, -1]], x[2, -1], x[3, 0] = -np.inf, [-np.nan, np.nan], -np.nan, np.nan
        x[4] = rng.choice([0.0, -0.0], shape[1])
    return x


def check(cases, x, slack=4, atol=0):
    """Each case is our function of `x` and an axis, and NumPy's. Both axes are tried, in one compilation."""

    def run(*layouts):
        return {(name, axis): ours(layouts[axis], axis) for name, (ours, _) in cases.items() for axis in (0, 1)}

    with jax.enable_x64(x.itemsize == 8):
        results = jax.jit(run)(dsl.tensor(x.T), dsl.tensor(x))
    faults = []
    for (name, axis), result in results.items():
        with np.errstate(all="ignore"):
            expected = cases[name][1](exact(x if axis else x.T), axis)
        try:
            assert_agrees(result, expected, slack, atol, f"{name} along axis {axis}")
        except AssertionError as fault:
            faults.append(str(fault))
    assert not faults, "\n".join(faults)


def twins(*names):
    return {name: (getattr(dsl, name), getattr(np, name)) for name in names}


def descending(x, axis):
    """A stable order in which NaN is the largest."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def first_three(x, axis):
    return np.take(descending(x, axis), range(3), axis)


ORDERS = {
    **twins("max", "min", "argmax", "argmin", "sort", "all", "any", "count_nonzero"),
    "argsort": (dsl.argsort, lambda x, axis: np.argsort(x, axis, stable=True)),
    "descending": (lambda x, axis: dsl.argsort(x, axis, descending=True), descending),
    "top indices": (lambda x, axis: dsl.top_k(x, 3, axis).indices, first_three),
    "top index": (lambda x, axis: dsl.top_k(x, 1, axis).indices, lambda x, axis: x.argmax(axis, keepdims=True)),
    "top values": (
        lambda x, axis: dsl.top_k(x, 3, axis).values,
        lambda x, axis: np.take_along_axis(x, first_three(x, axis), axis),
    ),
    "max of all": (lambda x, axis: x.max(), lambda x, axis: x.max()),
    "max of a sum": (lambda x, axis: (x + x).max(axis), lambda x, axis: (x + x).max(axis)),
    "max_pool": (
        lambda x, axis: dsl.max_pool(x[..., None], (3, 5) if axis else (5, 3))[0, 0, 0],
        lambda x, axis: (x[:3, :5] if axis else x[:5, :3]).max(),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("element", [*HALVES, dsl.f32, dsl.f64, dsl.i8, dsl.u32])
def test_sorting_and_searching_agree_about_nan_zeros_and_limits(element, shape):
    check(ORDERS, rows(element, shape), slack=0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_puts_nan_where_sort_does(side):
    values = extremes(np.dtype(np.float32))

    found = dsl.searchsorted(dsl.sort(dsl.tensor(values)), dsl.tensor(values), side=side)

    np.testing.assert_array_equal(found, np.searchsorted(np.sort(values), values, side))


def test_top_k_has_the_gradient_of_its_values():
    slope = dsl.grad(lambda x: (dsl.top_k(x, 2).values * dsl.tensor([2.0, 3.0])).sum())(dsl.tensor([5.0, -1.0, 0.0]))

    assert slope.tolist() == [2, 0, 3]


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("element", [dsl.i8, dsl.u8, dsl.i16, dsl.u16, dsl.i32, dsl.u64])
def test_totals_of_integers_have_32_bits_or_more(element, shape):
    cases = {
        "sum": (dsl.sum, widening(np.sum)),
        "prod": (dsl.prod, widening(np.prod)),
        "cumulative_sum": (dsl.cumulative_sum, widening(np.cumsum)),
        "cumulative_prod": (dsl.cumulative_prod, widening(np.cumprod)),
    }
    x = rows(element, shape)

    check(cases, x)
    assert dsl.tensor(x).sum().tolist() == widening(np.sum)(x)


@pytest.mark.parametrize("total", [dsl.sum, dsl.prod, dsl.cumulative_sum, dsl.cumulative_prod])
def test_a_total_is_made_in_the_dtype_that_is_given(total):
    x = np.int32([2**30, 2**30, 3])

    for dtype in (np.int64, np.float32, np.int8):
        expected = getattr(np, total.__name__)(x, dtype=dtype)
        np.testing.assert_allclose(total(dsl.tensor(x), dtype=dtype), expected, rtol=1e-6, strict=True)
    with pytest.raises(dsl.DTypeError, match="imaginary part"):
        total(dsl.tensor([1j]), dtype=dsl.f32)


def logsumexp(x, axis):
    return np.logaddexp.reduce(x, axis, keepdims=True)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - logsumexp(shifted, axis)


def standard(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def norm(order):
    return lambda x, axis: dsl.vector_norm(x, axis, ord=order), lambda x, axis: np.linalg.norm(x, order, axis)


STATISTICS = {
    **twins("sum", "mean", "var", "std"),
    **{f"norm {order}": norm(order) for order in (0, 1, 2, 10, np.inf)},
    "cumulative_sum": (dsl.cumulative_sum, np.cumsum),
    "logsumexp": (lambda x, axis: dsl.logsumexp(x, axis, keepdims=True), logsumexp),
    "softmax": (dsl.softmax, lambda x, axis: np.exp(log_softmax(x, axis))),
    "log_softmax": (dsl.log_softmax, log_softmax),
    "layer_norm": (lambda x, axis: dsl.layer_norm(x, axis=axis), standard),
    "group_norm": (lambda x, axis: dsl.group_norm(x, 1, spatial_axes=0), lambda x, axis: standard(x, 1)),
    "rms_norm": (
        lambda x, axis: dsl.rms_norm(x, axis=axis),
        lambda x, axis: x / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-6),
    ),
    "avg_pool": (lambda x, axis: dsl.avg_pool(x, (len(x),))[0], lambda x, axis: x.mean(0)),
    "einsum": (lambda x, axis: dsl.einsum("a b -> a", x), lambda x, axis: x.sum(1)),
    "matmul": (lambda x, axis: x @ dsl.ones(x.shape[1], x.dtype), lambda x, axis: x.sum(1)),
    "vecdot": (lambda x, axis: dsl.vecdot(x, dsl.full_like(x, 2), axis), lambda x, axis: 2 * x.sum(axis)),
}


@pytest.mark.parametrize("element", HALVES)
@pytest.mark.parametrize("length", [2, 64, 70_000])
def test_statistics_of_16_bit_floats_do_not_overflow_on_the_way(element, length):
    signs = np.resize([1, -1], length)
    x = np.stack([300 * signs, 60_000 * signs, np.sort(signs) * 49_152, 32_768 + 256 * signs, signs / 4096, signs**2])

    check(STATISTICS, x.astype(element.dtype), slack=1, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_statistics_pass_on_nan_and_infinities(shape):
    x = np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)
    x[0, -1], x[1, 0], x[2, 1], x[3, :2] = np.nan, np.inf, -np.inf, [np.inf, -np.inf]

    check(STATISTICS, x, atol=1e-5)


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100, 2.0**125])
def test_a_norm_of_bf16_is_right_if_even_f32_cannot_hold_its_square(size):
    assert_agrees(dsl.vector_norm(dsl.tensor([3 * size, -4 * size], dsl.bf16)), 5 * size, slack=0)
    assert_agrees(dsl.std(dsl.tensor([size, -size], dsl.bf16)), size, slack=0)


@pytest.mark.parametrize("statistic", [dsl.std, dsl.vector_norm])
def test_a_statistic_of_16_bit_floats_has_the_gradient_of_f32(statistic):
    x, slope = dsl.tensor([300.0, -400.0, 8.0]), dsl.grad(lambda x: statistic(x))

    assert_agrees(slope(x.astype(dsl.f16)), slope(x), slack=1)


@pytest.mark.parametrize("element", HALVES)
def test_scattered_16_bit_floats_are_added_in_32_bits(element):
    places = dsl.zeros(4096, dsl.i32)

    assert dsl.scatter(dsl.zeros(2, element), places, 1, combine="add").tolist() == [4096, 0]


def test_a_product_of_f16_does_not_overflow_on_the_way():
    x = dsl.tensor([1024, 1024, 1 / 1024], dsl.f16)

    assert dsl.prod(x).tolist() == dsl.cumulative_prod(x)[-1].tolist() == 1024
