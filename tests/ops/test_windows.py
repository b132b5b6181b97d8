"""Convolution, pooling and resizing, against loops over every position."""

import math

import jax
import numpy as np
import pytest

import dsl
from tests.ops.harness import Case, Size, T, operator_tests


def windows(x, window, stride, padding, dilation=1):
    """The result's spatial shape, and each (result position, window offset, input position) inside the input."""
    rank = len(window)
    sizes = np.array(x.shape[-rank - 1 : -1])
    span = (np.array(window) - 1) * dilation + 1
    if padding == "same":
        total = np.maximum((-(-sizes // stride) - 1) * stride + span - sizes, 0)
        before, after = total // 2, total - total // 2
    else:
        before, after = padding_pairs(padding, rank)
    places = tuple((sizes + before + after - span) // stride + 1)
    found = []
    for place in np.ndindex(places):
        for offset in np.ndindex(*window):
            at = np.multiply(place, stride) + np.multiply(offset, dilation) - before
            if ((at >= 0) & (at < sizes)).all():
                found.append(((..., *place, slice(None)), offset, (..., *at, slice(None))))
    return x.shape[: -rank - 1] + places, found


def padding_pairs(padding, rank):
    items = padding if isinstance(padding, list | tuple) else [0 if padding == "valid" else padding] * rank
    return np.array([np.broadcast_to(item, 2) for item in items]).T


def mix(features, matrix, groups):
    parts = zip(np.split(features, groups, -1), np.split(matrix, groups, -1), strict=True)
    return np.concatenate([part @ block for part, block in parts], -1)


def conv(x, kernel, stride=1, padding="valid", dilation=1, groups=1):
    shape, found = windows(x, kernel.shape[:-2], stride, padding, dilation)
    result = np.zeros((*shape, kernel.shape[-1]))
    for place, offset, at in found:
        result[place] += mix(x[at], kernel[offset], groups)
    return result


def conv_transpose(x, kernel, stride=1, padding="valid", output_padding=0, dilation=1, groups=1):
    rank = kernel.ndim - 2
    sizes, span = np.array(x.shape[-rank - 1 : -1]), (np.array(kernel.shape[:-2]) - 1) * dilation + 1
    if padding == "same":
        before, grown = np.maximum(span - stride, 0) // 2, sizes * stride
    else:
        before, after = padding_pairs(padding, rank)
        grown = (sizes - 1) * stride + span - before - after + output_padding
    result = np.zeros((*x.shape[: -rank - 1], *grown, kernel.shape[-1]))
    for at in np.ndindex(*sizes):
        for offset in np.ndindex(kernel.shape[:-2]):
            place = np.multiply(at, stride) + np.multiply(offset, dilation) - before
            if ((place >= 0) & (place < grown)).all():
                result[..., *place, :] += mix(x[..., *at, :], kernel[offset], groups)
    return result


def pool(reduce):
    def run(x, window, stride=None, padding="valid", count_padding=False):
        shape, found = windows(x, window, stride or window, padding)
        result = np.zeros((*shape, x.shape[-1]), x.dtype)
        for place, _, _ in found:
            values = [x[at] for other, _, at in found if other == place]
            result[place] = reduce(values, 0) * (len(values) / math.prod(window) if count_padding else 1)
        return result

    return run


def nearest(x, size):
    for axis, new in enumerate(size, x.ndim - 1 - len(size)):
        x = np.take(x, [(2 * i + 1) * x.shape[axis] // (2 * new) for i in range(new)], axis)
    return x


def jax_resize(x, size, method, antialias=True):
    with jax.enable_x64(True):
        return np.asarray(jax.image.resize(x, (*x.shape[: -len(size) - 1], *size, x.shape[-1]), method, antialias))


max_pool, avg_pool = pool(np.max), pool(np.mean)
IMAGES, F32 = T("a e m b"), {"dtypes": dsl.f32}
HALVES = (Size("e//2"), Size("m//2"))
CASES = [
    Case(dsl.conv, conv, IMAGES, T("3 2 b c"), padding="same", returns="a e m c"),
    Case(dsl.conv, conv, IMAGES, T("3 3 b c"), stride=2, padding="same", returns="a (e+1)//2 (m+1)//2 c", **F32),
    Case(dsl.conv, conv, IMAGES, T("4 4 b c"), stride=2, padding=1, where="e >= 2, m >= 2",
         returns="a e//2 m//2 c", **F32),
    Case(dsl.conv, conv, T("e b"), T("k b c"), where="k <= e", returns="e-k+1 c", **F32),
    Case(dsl.conv, conv, T("a m b"), T("k b c"), stride=Size("k"), where="m % k == 0", returns="a m//k c", **F32),
    Case(dsl.conv, conv, T("a d e b"), T("k 1 b"), groups=Size("b"), padding="same", returns="a d e b", **F32),
    Case(dsl.conv, conv, T("a b c d 4"), T("2 1 2 2 6"), stride=(1, 2, 3), dilation=(2, 1, 1), groups=2,
         padding=[(2, 1), 0, (0, 3)], returns="a b+1 (c+1)//2 (d+4)//3 6", **F32),
    Case(dsl.conv_transpose, conv_transpose, T("a d c b"), T("2 2 b k"), stride=2, returns="a 2*d 2*c k"),
    Case(dsl.conv_transpose, conv_transpose, T("d c b"), T("5 2 b k"), stride=(2, 3), padding="same",
         returns="2*d 3*c k", **F32),
    Case(dsl.conv_transpose, conv_transpose, T("a c 4"), T("3 2 6"), stride=3, padding=[(1, 2)], output_padding=1,
         dilation=2, groups=2, returns="a 3*c 6", **F32),
    Case(dsl.max_pool, max_pool, IMAGES, (2, 2), where="e >= 2, m >= 2", returns="a e//2 m//2 b"),
    Case(dsl.max_pool, max_pool, T("e b", high=0), (3,), stride=2, padding="same", returns="(e+1)//2 b", **F32),
    Case(dsl.max_pool, max_pool, T("a m b"), (Size("a"),), where="a <= m", returns="a m//a b", **F32),
    Case(dsl.avg_pool, avg_pool, IMAGES, (3, 2), stride=1, padding="same", returns="a e m b"),
    Case(dsl.avg_pool, avg_pool, IMAGES, (2, 2), where="e >= 2, m >= 2", returns="a e//2 m//2 b", **F32),
    Case(dsl.avg_pool, avg_pool, T("e b"), (3,), stride=2, padding=1, count_padding=True, returns="(e+1)//2 b", **F32),
    Case(dsl.resize, nearest, IMAGES, (Size("2*e"), 4), returns="a 2*e 4 b"),
    Case(dsl.resize, jax_resize, IMAGES, (3, 11), "linear", dtypes=dsl.f16 | dsl.bf16 | dsl.f32, returns="a 3 11 b"),
    Case(dsl.resize, jax_resize, IMAGES, HALVES, "cubic", where="e >= 2, m >= 2", returns="a e//2 m//2 b", **F32),
    Case(dsl.resize, jax_resize, T("e m b"), (16, 2), "cubic", antialias=False, dtypes=dsl.f64),
]  # fmt: skip
TestOperators = operator_tests(CASES)


def normal(*shape):
    return dsl.tensor(np.random.default_rng(shape).normal(size=shape).astype(np.float32))


@pytest.mark.parametrize("padding", ["same", "valid", 1])
def test_conv_transpose_is_the_gradient_of_conv(padding):
    kernel = normal(4, 2, 3)
    result, pullback = jax.vjp(lambda x: dsl.conv(x, kernel, stride=2, padding=padding), normal(1, 8, 2))

    adjoint = dsl.conv_transpose(result, dsl.tensor(kernel.array.mT), stride=2, padding=padding)

    np.testing.assert_allclose(adjoint, pullback(result)[0], atol=1e-2)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: dsl.max_pool(x, (2,)), [0, 1, 1, 0]),
        (lambda x: dsl.avg_pool(x, (2,), padding=1), [1, 0.5, 0.5, 1]),
        (lambda x: dsl.resize(x, (8,)), [2, 2, 2, 2]),
        (lambda x: dsl.resize(x, (2,), "linear", antialias=False), [0.5] * 4),
    ],
)
def test_gradients_reach_the_elements_that_were_read(function, expected):
    gradient = jax.jit(jax.grad(lambda x: function(x).array.sum()))(dsl.tensor([[1.0], [5.0], [3.0], [2.0]]))

    np.testing.assert_allclose(gradient.array[:, 0], expected)


def test_a_long_signal_is_resized_exactly_and_without_a_dense_matrix():
    ramp = np.arange(200_000, dtype=np.float32)[:, None] % 1000

    result = dsl.resize(dsl.tensor(ramp), (300_000,), "linear")

    centres = (np.arange(300_000) + 0.5) * 2 / 3 - 0.5
    np.testing.assert_allclose(result.array[:, 0], np.interp(centres, np.arange(200_000), ramp[:, 0]), atol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: dsl.resize(x, (5,), "cubic"),
        lambda x: dsl.resize(x, (2 * x.shape[-2],)),
        lambda x: dsl.avg_pool(x, (3,), stride=2, padding="same"),
        lambda x: dsl.conv(x, normal(3, 2, 4), stride=2, padding="same"),
    ],
)
def test_symbolic_sizes_compute_what_known_ones_do(function):
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: function(dsl.Tensor(x)).array))(argument)

    for x in (normal(3, 2), normal(12, 2)):
        np.testing.assert_allclose(exported.call(x.array), function(x), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: dsl.conv(normal(4, 3), normal(5, 3, 1)), "window of `5` into an axis of `4`"),
        (lambda: dsl.conv(normal(4, 3), normal(3, 3, 1), dilation=3, padding=1), "window of `7`.* padded by `2`"),
        (lambda: dsl.conv(normal(0, 3), normal(3, 3, 1), padding="same"), "may not be empty"),
        (lambda: dsl.conv(normal(1, 3, 8, 8), normal(3, 3, 3, 4)), "got `8` channels, but the kernel takes `3`"),
        (lambda: dsl.conv(normal(8, 4), normal(3, 2, 3), groups=2), "cannot split `3` output channels"),
        (lambda: dsl.conv(normal(8, 4), normal(4, 3)), "1 to 3 window axes"),
        (lambda: dsl.conv(normal(8, 4), normal(0, 4, 3)), "no empty axis"),
        (lambda: dsl.conv(normal(8, 4), normal(1, 1, 4, 3)), "2 spatial axes"),
        (lambda: dsl.conv(normal(8, 4), normal(1, 4, 3), stride=0), "stride to be at least 1"),
        (lambda: dsl.conv(normal(8, 4), normal(1, 4, 3), padding=-1), "padding to be at least 0"),
        (lambda: dsl.conv(normal(8, 4), normal(1, 4, 3), padding=(1, 2)), "for uneven padding"),
        (lambda: dsl.conv_transpose(normal(1, 4), normal(2, 4, 3), padding=1), "has no output"),
        (lambda: dsl.max_pool(normal(1, 4, 4, 3), 2), r"write `\(2, 2\)` for images"),
        (lambda: dsl.max_pool(normal(1, 3), (2,)), "cannot fit a window"),
        (lambda: dsl.avg_pool(normal(4, 3), (2,), padding=2), "narrower than the window"),
        (lambda: dsl.resize(normal(0, 3), (2,)), "empty axis"),
        (lambda: dsl.resize(normal(4, 3), (2, 2)), "2 spatial axes"),
    ],
)
def test_geometry_that_does_not_fit_is_refused(call, words):
    with pytest.raises(dsl.ShapeError, match=words):
        call()


def test_unknown_modes_are_refused_with_the_choices():
    with pytest.raises(ValueError, match='"same", "valid"'):
        dsl.conv(normal(8, 4), normal(1, 4, 3), padding="SAME")
    with pytest.raises(ValueError, match='"linear"'):
        dsl.resize(normal(4, 3), (2,), "bilinear")


def test_only_nearest_resizes_integers():
    with pytest.raises(dsl.DTypeError, match="astype"):
        dsl.resize(dsl.tensor([[1], [2]]), (4,), "linear")
