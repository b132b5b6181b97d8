"""Layers loaded from PyTorch's names and axis orders, against NumPy versions of the formulas in PyTorch's manual."""

import itertools

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import dsl
from dsl import nn, tensor

KEY = dsl.random.key(0)


def data(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def weights(**shapes):
    return {name.replace("__", "."): data(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items(), 1)}


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-11, strict=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.fixture
def load(tmp_path):
    def load(cls, arrays, **static):
        save_file(arrays, tmp_path / "torch.safetensors", {"format": "pt"})
        return dsl.io.load(tmp_path / "torch.safetensors", like=cls, layout="torch", static=static)

    return load


STATISTICS = weights(weight=[3], bias=[3], running_mean=[3]) | {
    "running_var": np.array([0.5, 2.0, 3.0]),
    "num_batches_tracked": np.array(7),
}


def test_batch_norm_uses_the_stored_statistics(load):
    w, x = STATISTICS, data(4, 5, 3)

    expected = (x - w["running_mean"]) / np.sqrt(w["running_var"] + 0.1) * w["weight"] + w["bias"]
    assert_close(load(nn.BatchNorm, w, eps=0.1)(tensor(x)), expected)


def test_batch_norm_trains_on_the_biased_variance_and_stores_the_unbiased(load):
    w, x = STATISTICS, data(4, 5, 3)

    y, layer = load(nn.BatchNorm, w, momentum=0.25).train(tensor(x))

    assert_close(y, (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-5) * w["weight"] + w["bias"])
    assert_close(layer.mean, 0.75 * w["running_mean"] + 0.25 * x.mean((0, 1)))
    assert_close(layer.variance, 0.75 * w["running_var"] + 0.25 * x.var((0, 1), ddof=1))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (0, 3)])
def test_batch_norm_keeps_a_statistic_that_too_few_values_cannot_estimate(load, shape):
    w, x = STATISTICS, data(*shape)

    _, layer = load(nn.BatchNorm, w).train(tensor(x))

    assert_close(layer.variance, w["running_var"])
    assert_close(layer.mean, 0.9 * w["running_mean"] + 0.1 * x.ravel() if x.size else w["running_mean"])


def test_batch_norm_takes_the_statistics_of_16_bit_floats_in_f32():
    x = (data(70_000, 2) * 300).astype(np.float16)  # both the count and the squares overflow f16

    y, layer = nn.BatchNorm.init(2, dtype=dsl.f16).train(tensor(x))

    np.testing.assert_allclose(np.asarray(y, float).std(0), 1, rtol=1e-2)
    np.testing.assert_allclose(np.asarray(layer.variance, float), 0.9 + 0.1 * x.astype(float).var(0), rtol=1e-2)


def test_the_statistics_of_batch_norm_are_not_trained():
    layer, x = nn.BatchNorm.init(3), tensor(data(4, 3), dsl.f32)

    gradient = dsl.grad(lambda layer: (layer(x) ** 2).sum())(layer)
    trained, _ = dsl.tree.partition(layer)

    assert gradient.mean.tolist() == gradient.variance.tolist() == [0, 0, 0]
    assert_close(np.sign(gradient.scale), np.ones(3, np.float32))
    assert (trained.mean, trained.variance) == (None, None)


@pytest.mark.parametrize("spatial", [(), (4, 5)])
def test_group_norm(load, spatial):
    w, x = weights(weight=[6], bias=[6]), data(3, *spatial, 6)

    groups = x.reshape(3, -1, 2, 3)
    standard = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    assert_close(load(nn.GroupNorm, w, groups=2)(tensor(x)), standard.reshape(x.shape) * w["weight"] + w["bias"])


@pytest.mark.parametrize(("cls", "sides"), [(nn.GroupedConv1d, (8,)), (nn.GroupedConv2d, (8, 5))])
@pytest.mark.parametrize("groups", [2, 4])
def test_grouped_convolution(load, cls, sides, groups):
    rank = len(sides)
    w, x = weights(weight=[12, 4 // groups, *[3] * rank], bias=[12]), data(2, *sides, 4)

    padded = np.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3,) * rank, tuple(range(1, rank + 1)))
    windows = windows[:, *[slice(None, None, 2)] * rank]
    pairs = zip(np.split(windows, groups, rank + 1), np.split(w["weight"], groups), strict=True)
    expected = np.concatenate([np.tensordot(part, np.moveaxis(kernel, 0, -1), rank + 1) for part, kernel in pairs], -1)
    assert_close(load(cls, w, groups=groups, stride=2, padding=1)(tensor(x)), expected + w["bias"])


@pytest.mark.parametrize(("cls", "sides"), [(nn.ConvTranspose1d, (4,)), (nn.ConvTranspose2d, (4, 3))])
@pytest.mark.parametrize(("stride", "padding", "extra"), [(1, 0, 0), (2, 1, 1), (4, 3, 2)])
def test_transposed_convolution(load, cls, sides, stride, padding, extra):
    w, x = weights(weight=[5, 5, *[3] * len(sides)], bias=[5]), data(2, *sides, 5)

    full = np.zeros((2, *((side - 1) * stride + 3 + extra for side in sides), 5))
    for place, offset in itertools.product(np.ndindex(*sides), np.ndindex(*[3] * len(sides))):
        full[:, *(np.array(place) * stride + offset)] += x[:, *place] @ w["weight"][:, :, *offset]
    expected = full[:, *(slice(padding, side - padding) for side in full.shape[1:-1])] + w["bias"]
    assert_close(load(cls, w, stride=stride, padding=padding, output_padding=extra)(tensor(x)), expected)


def cell_weights(gates):
    return weights(weight_ih=[gates * 5, 3], weight_hh=[gates * 5, 5], bias_ih=[gates * 5], bias_hh=[gates * 5])


@pytest.mark.parametrize("suffix", ["", "_l0"])
def test_gru_cell(load, suffix):
    w, x, h = cell_weights(3), data(2, 3), data(2, 5)

    xr, xz, xn = np.split(x @ w["weight_ih"].T + w["bias_ih"], 3, -1)
    hr, hz, hn = np.split(h @ w["weight_hh"].T + w["bias_hh"], 3, -1)
    n, z = np.tanh(xn + sigmoid(xr + hr) * hn), sigmoid(xz + hz)
    cell = load(nn.GRUCell, {name + suffix: array for name, array in w.items()})
    assert_close(cell(tensor(x), tensor(h)), (1 - z) * n + z * h)


def test_lstm_cell(load):
    w, x, h, c = cell_weights(4), data(2, 3), data(2, 5), data(2, 5, seed=1)

    output, memory = load(nn.LSTMCell, w)(tensor(x), (tensor(h), tensor(c)))

    i, f, g, o = np.split(x @ w["weight_ih"].T + w["bias_ih"] + h @ w["weight_hh"].T + w["bias_hh"], 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    assert_close(memory, c)
    assert_close(output, sigmoid(o) * np.tanh(c))


def test_gated_mlp(load):
    w, x = weights(gate_proj__weight=[7, 3], up_proj__weight=[7, 3], down_proj__weight=[5, 7]), data(2, 3)

    gate = x @ w["gate_proj.weight"].T
    expected = (gate * sigmoid(gate) * (x @ w["up_proj.weight"].T)) @ w["down_proj.weight"].T
    assert_close(load(nn.GatedMLP, w)(tensor(x)), expected)


def turned(x, positions, base, interleaved=False):
    """Each pair of features as a complex number, times a number of size 1."""
    e, result = x.shape[-1], np.empty_like(x)
    first, second = (slice(0, e, 2), slice(1, e, 2)) if interleaved else (slice(0, e // 2), slice(e // 2, e))
    z = (x[..., first] + 1j * x[..., second]) * np.exp(1j * positions[:, None, None] / base ** (np.arange(0, e, 2) / e))
    result[..., first], result[..., second] = z.real, z.imag
    return result


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(interleaved):
    layer, x, positions = nn.Rotary.init(50.0, interleaved=interleaved), data(2, 4, 3, 6), np.array([7, 0, 300, 8])

    assert_close(layer(tensor(x)), turned(x, np.arange(4), 50, interleaved))
    assert_close(layer(tensor(x), tensor(positions)), turned(x, positions, 50, interleaved))


def test_rotary_tells_far_positions_apart_in_bf16():
    x, positions = np.ones((2, 1, 4)), np.array([4001, 4002])

    result = nn.Rotary()(tensor(x, dsl.bf16), tensor(positions))

    np.testing.assert_allclose(np.asarray(result, float), turned(x, positions, 10_000), atol=1e-2)


ATTENTION = weights(
    q_proj__weight=[24, 5], k_proj__weight=[8, 5], v_proj__weight=[8, 5], o_proj__weight=[5, 24], q_proj__bias=[24]
)


def attend(x, visible, base):
    q, k, v = (x @ ATTENTION[f"{role}_proj.weight"].T + ATTENTION.get(f"{role}_proj.bias", 0) for role in "qkv")
    q, k, v = (part.reshape(*x.shape[:2], -1, 4) for part in (q, k, v))
    if base:
        q, k = (turned(part, np.arange(x.shape[1]), base) for part in (q, k))
    shares = np.exp(np.einsum("bqhe,bkhe->hbqk", q, k.repeat(3, 2)) / 2) * visible
    heads = np.einsum("hbqk,bkhe->bqhe", shares / shares.sum(-1, keepdims=True), v.repeat(3, 2))
    return heads.reshape(*x.shape[:2], 24) @ ATTENTION["o_proj.weight"].T


@pytest.mark.parametrize("base", [None, 100.0])
def test_grouped_query_attention(load, base):
    layer, x = load(nn.GroupedQueryAttention, ATTENTION, heads=6, kv_heads=2, rotary_base=base), data(2, 7, 5)
    mask = (data(2, 7, 7) > 0) | np.eye(7, dtype=bool)

    assert_close(layer(tensor(x), causal=True), attend(x, np.tri(7), base))
    assert_close(layer(tensor(x), mask=tensor(mask)), attend(x, mask, base))


def test_a_cache_gives_what_causal_attention_gives(load):
    layer, x = load(nn.GroupedQueryAttention, ATTENTION, heads=6, kv_heads=2, rotary_base=100.0), data(2, 7, 5)

    prompt, cache = layer.extend(tensor(x[:, :3]), layer.empty_cache(2, 9))
    steps = tensor(x[:, 3:].swapaxes(0, 1)[:, :, None])
    cache, rest = dsl.scan(lambda cache, step: layer.extend(step, cache)[::-1], cache, steps)

    assert_close(np.concatenate([prompt, *np.asarray(rest)], 1), attend(x, np.tri(7), 100.0))
    assert cache.length.item() == 7


def test_a_full_cache_gives_no_wrong_value():
    layer, x = nn.GroupedQueryAttention.init(KEY, 4, 2, 1, 2), dsl.ones((1, 2, 4))
    _, cache = layer.extend(x, layer.empty_cache(1, 3))

    with pytest.raises(IndexError):
        layer.extend(x, cache)
    y, _ = jax.jit(layer.extend)(x, cache)
    assert np.isnan(y).all(-1).tolist() == [[False, True]]


def test_the_rotary_base_of_a_foreign_file_is_not_guessed(load):
    with pytest.raises(dsl.ShapeError, match="`rotary_base` is a static field"):
        load(nn.GroupedQueryAttention, ATTENTION, heads=6, kv_heads=2)


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (lambda: nn.GroupNorm.init(6, groups=4), dsl.ShapeError, "c%groups == 0"),
        (lambda: nn.GroupedConv2d.init(KEY, 6, 4, 3, groups=4), dsl.ShapeError, "c_in%groups == 0"),
        (lambda: nn.GroupedQueryAttention.init(KEY, 8, 4, 3, 2), dsl.ShapeError, "heads%kv_heads == 0"),
        (lambda: nn.Rotary()(dsl.ones((2, 1, 3))), dsl.ShapeError, "e%2 == 0"),
        (lambda: nn.Rotary(0.0), ValueError, "above 0"),
        (lambda: nn.GRUCell.init(KEY, 3, 5)(dsl.ones(5), dsl.ones(3)), dsl.ShapeError, "`d_in` is 3"),
    ],
)
def test_mistakes_are_named(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake()
