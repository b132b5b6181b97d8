"""Models as exporters write them and onnxruntime runs them, beyond the letter of the standard. NumPy is the oracle."""

import itertools
import re

import jax
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dsl
from dsl.onnx import ModelError, backend, opset
from tests.onnx.support import load, parse, ramp


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def node_of(name, inputs, outputs=("y",), **attributes):
    feed = {f"x{position}": x for position, x in enumerate(inputs)}
    return onnx.helper.make_node(name, list(feed), outputs, **attributes), feed


def run(name, version, *inputs, **attributes):
    return backend.run_node(*node_of(name, inputs, **attributes), opset_version=version)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_missing_bound_of_clip_is_the_last_finite_number(dtype):
    x, largest, clip = dsl.tensor([-np.inf, 1, np.inf], dtype), float(np.finfo(dtype).max), opset(13).Clip

    assert clip(x).tolist() == [-largest, 1, largest]
    assert clip(x, 0.0).tolist() == [0, 1, largest]
    assert clip(x, None, 0.0).tolist() == [-largest, 0, 0]
    assert clip(x, -np.inf, np.inf).tolist() == x.tolist()


@pytest.mark.parametrize("samples", [2, 16])
def test_stft_takes_a_real_signal_without_its_last_axis(samples):
    x, window = normal(3, samples), normal(samples // 2 + 1)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, len(window), 1)[:, ::3] * window)

    (found,) = run("STFT", 17, x, np.int64(3), window)

    np.testing.assert_allclose(found, np.stack([spectra.real, spectra.imag], -1), atol=1e-5)


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_an_empty_auto_pad_leaves_the_padding_to_pads(name):
    inputs = [normal(1, 2, 6), *[normal(2, 2, 3)] * name.startswith("Conv")]
    geometry = {"kernel_shape": [3], "pads": [0, 2], "strides": [2]} | ({"ceil_mode": 1} if "Pool" in name else {})

    (found,), (expected,) = (run(name, 19, *inputs, auto_pad=text, **geometry) for text in ("", "NOTSET"))

    np.testing.assert_array_equal(found, expected, strict=True)


def test_other_attributes_that_say_nothing_are_left_out(tmp_path):
    model = load(tmp_path, "g (float[1, 2] x) => (y) { y = Squeeze <axes: ints = [], __note = 1> (x) }", 11)
    (scattered,) = run("ScatterND", 18, ramp(2), np.int64([[1]]), np.float32([7]), reduction="")

    assert model(x=dsl.ones((1, 2)))["y"].shape == (2,)
    assert scattered.tolist() == [0, 7]
    with pytest.raises(ModelError, match="nearest_mode"):  # to onnxruntime, this is not the default
        opset(13).Resize(dsl.ones(2), None, [2.0], nearest_mode="")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("version", [9, 16])
def test_layer_normalization_before_the_standard_had_it(version, dtype):
    x, scale, bias = normal(2, 3, 4, dtype=dtype), normal(4), ramp(4)
    mean, inverse = x.mean(-1, "f", keepdims=True), (x.var(-1, "f", keepdims=True) + 1e-5) ** -0.5

    found = run("LayerNormalization", version, x, scale, bias, outputs=["y", "mean", "inverse"])

    for ours, expected in zip(found, [(x - mean) * inverse * scale + bias, mean, inverse], strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5, strict=True)


def test_simplified_layer_normalization_divides_by_the_root_mean_square():
    x, scale = normal(2, 3, 4), normal(3, 4)
    inverse = ((x**2).mean((1, 2), keepdims=True) + 0.5) ** -0.5

    found = run("SimplifiedLayerNormalization", 14, x, scale, outputs=["y", "inverse"], axis=1, epsilon=0.5)

    for ours, expected in zip(found, [x * inverse * scale, inverse], strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5, strict=True)


def test_group_normalization_18_has_a_scale_for_each_group():
    x, scale, bias = normal(3, 4, 5), normal(2), ramp(2)
    groups = x.reshape(3, 2, 10)
    standard = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)

    (found,) = run("GroupNormalization", 18, x, scale, bias, num_groups=2)

    np.testing.assert_allclose(found, (standard * scale[:, None] + bias[:, None]).reshape(x.shape), atol=1e-5)
    with pytest.raises(dsl.ShapeError, match="each of 2 groups"):
        run("GroupNormalization", 18, x, ramp(4), ramp(4), num_groups=2)


X = ramp(1, 2, 3)
LENIENT = {
    "ThresholdedRelu": (9, [X], {"alpha": 2.0}, X * (X > 2)),
    "DynamicSlice": (9, [X, *np.int64([[1], [3], [2]])], {}, X[..., 1:]),
    "MemcpyToHost": (13, [X], {}, X),
    "ReduceMax": (13, [X], {"axes": [1, -2]}, X.max(1, keepdims=True)),
    "ReduceMean": (13, [np.float32(3)], {"axes": [0]}, np.float32(3)),
    "Squeeze": (13, [X, np.int64([0, -3])], {}, X[0]),
    "Concat": (13, [ramp(1, 0, 1), X], {"axis": 1}, X),
    "BatchNormalization": (9, [X, *np.ones((4, 2), "f")], {"outputs": ["y", "", "", "", ""], "epsilon": 0.0}, X),
}


@pytest.mark.parametrize("name", LENIENT)
def test_a_node_whose_meaning_is_plain_runs(name):
    version, inputs, attributes, expected = LENIENT[name]

    np.testing.assert_array_equal(run(name, version, *inputs, **attributes)[0], expected, strict=True)


def bytes_of(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("x", "w", "geometry"),
    [
        ((2, 4, 6, 7), (6, 2, 3, 2), {"group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}),
        ((2, 3, 9), (3, 1, 4), {"group": 3, "pads": [2, 1]}),
        ((1, 2, 4, 3, 5), (3, 2, 2, 3, 2), {}),
    ],
)
def test_conv_integer_agrees_with_onnxs_evaluator(x, w, geometry):
    node, feed = node_of("ConvInteger", [bytes_of(*x), bytes_of(*w, dtype=np.int8), np.uint8(7)], **geometry)

    (expected,) = ReferenceEvaluator(node).run(None, feed)

    np.testing.assert_array_equal(backend.run_node(node, feed)[0], expected, strict=True)


def test_conv_integer_is_exact_past_the_integers_of_f32():
    x, w = 255 - bytes_of(1, 512, 3, 3) % 8, 255 - bytes_of(2, 512, 3, 3) % 8

    assert run("ConvInteger", 10, x, w)[0].ravel().tolist() == (x.astype(int) * w).sum((1, 2, 3)).tolist()


def test_a_gpu_is_given_no_convolution_of_integers():
    x, w, one, zero = map(dsl.tensor, (bytes_of(1, 2, 4), bytes_of(3, 2, 2), np.float32(1), np.uint8(0)))

    def both(x):
        return opset(10).ConvInteger(x, w), opset(10).QLinearConv(x, one, zero, w, one, zero, one, zero)

    assert "stablehlo.convolution" not in jax.jit(both).trace(x).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(("x", "words"), [((1, 3, 4), "equal groups of channels"), ((1, 2, 1), "room for a window")])
def test_conv_integer_refuses_a_kernel_that_does_not_fit(x, words):
    with pytest.raises(dsl.ShapeError, match=words):
        run("ConvInteger", 10, bytes_of(*x), bytes_of(3, 2, 2))


CROSS = """g (float[batch, length, 2] a, float[batch, length, 2] b) => (float[batch, length, length] y) {
    y = Einsum <equation = "bid,bjd->bij"> (a, b)
}"""


def test_the_error_for_one_name_on_axes_that_differ_says_how_to_untie_it(tmp_path):
    a, b = ramp(4, 1, 2), ramp(4, 3, 2)
    with pytest.raises(dsl.ShapeError, match=re.escape("`dsl.onnx.load(..., untie=['length'])`")):
        load(tmp_path, CROSS)(a=dsl.tensor(a), b=dsl.tensor(b))

    model = dsl.onnx.load(tmp_path / "model.onnx", untie=["length"])

    np.testing.assert_array_equal(model(a=dsl.tensor(a), b=dsl.tensor(b))["y"], a @ b.mT)
    np.testing.assert_array_equal(backend.prepare(parse(CROSS)).run([a, b])[0], a @ b.mT)
    assert repr(model).endswith("{y: f32[batch _ _]}")
    with pytest.raises(dsl.ShapeError, match=re.escape("untie=['batch']")):
        model(a=dsl.tensor(a[:2]), b=dsl.tensor(b))


def test_untying_is_not_advised_where_it_would_not_help(tmp_path):
    with pytest.raises(dsl.ShapeError) as caught:
        load(tmp_path, CROSS)(a=dsl.ones((4, 1, 2)), b=dsl.ones((4, 3, 5)))

    assert "untie" not in str(caught.value)
    with pytest.raises(ModelError, match="no dimension 'lenght' to untie; it has batch, length"):
        dsl.onnx.load(tmp_path / "model.onnx", untie="lenght")


def joining(folder, **shapes):
    """A model that joins vectors, whose names and dimensions the text syntax could not spell."""
    inputs = [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    node = onnx.helper.make_node("Concat", list(shapes), ["y"], axis=0)
    graph = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)]), folder / "model.onnx")
    return dsl.onnx.load(folder / "model.onnx")


def test_dimensions_that_differ_only_in_punctuation_stay_apart(tmp_path):
    model = joining(tmp_path, a=["n.0"], b=["n_0"], c=["n:0"])

    assert model(a=dsl.ones(1), b=dsl.ones(2), c=dsl.ones(3))["y"].shape == (6,)


def test_no_error_hands_the_control_codes_of_a_name_to_the_terminal(tmp_path):
    first, second = "a\x1b[31m", "b\n\x9b"
    model = joining(tmp_path, **{first: ["n"], second: ["n"]})
    wrong = dsl.ones(3), dsl.ones((2, 2)), dsl.ones(2, dsl.i32), [1.0]

    for value, (bad, good) in itertools.product(wrong, [(first, second), (second, first)]):
        with pytest.raises(dsl.TensorTypeError) as caught:
            model({bad: value, good: dsl.ones(2)})
        assert str(caught.value).replace("\n  = ", "").isprintable()
    with pytest.raises(ModelError) as caught:
        opset(20).RegexFullMatch(dsl.tensor(["a"]), pattern="(?\x1b)")
    assert "\x1b" not in str(caught.value)
