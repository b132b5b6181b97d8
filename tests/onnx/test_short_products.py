import jax
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dsl
from dsl.onnx import _short
from dsl.onnx._model import from_proto
from tests.onnx.support import ints, parse

DEPTH, WIDTH, ROWS = 256, 288, 24


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


W, BIAS, X = noise(DEPTH, WIDTH) / 16, noise(WIDTH), noise(1, ROWS, DEPTH)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def at_any_cost(monkeypatch):
    """The products here are too small to pay for reordering their results."""
    monkeypatch.setattr(_short, "_WORK_PER_MOVE", 0)


def build(body, inputs="float[batch, rows, 256] x", **arrays):
    proto = parse(f"g ({inputs}) => (float[] z) {{ {body} }}", 20)
    arrays = {"w": W, "bias": BIAS, **arrays}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    return from_proto(proto, "g"), ReferenceEvaluator(proto)


def assert_agrees(model, reference, **inputs):
    (expected,) = reference.run(None, inputs)
    result = model(**{name: dsl.tensor(x) for name, x in inputs.items()})["z"]
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)


def turned(model):
    return {name for plan in model._program._plans.values() for name in plan}


HEADS = {"heads": [1, ROWS, 9, 32], "merged": [1, ROWS, WIDTH]}
FOLLOWERS = {
    "bias": ("z = Add(bias, y)", {}),
    "residual": ("z = Sub(other, y)", {"other": noise(1, ROWS, WIDTH)}),
    "stretched": ("z = Mul(y, other)", {"other": noise(3, 2, ROWS, 1)}),
    "custom derivative": ("z = Relu(y)", {}),
    "gelu": ("z = Gelu(y)", {}),
    "where": ("c = Less(y, bias) z = Where(c, y, bias)", {}),
    "cast": ("c = Greater(y, bias) z = Cast <to = 1> (c)", {}),
    "norm": ("z = LayerNormalization(y, bias, bias)", {}),
    "softmax of features": ("z = Softmax(y)", {}),
    "softmax of rows": ("z = Softmax <axis = 1> (y)", {}),
    "sum of the batch": ("z = ReduceSum <keepdims = 0> (y, axes)", {"axes": [0]}),
    "least of all": ("z = ReduceMin <keepdims = 0> (y)", {}),
    "largest of rows and heads": ("h = Reshape(y, heads) z = ReduceMax(h, axes)", {**HEADS, "axes": [1, 3]}),
    "rows split": ("z = Reshape(y, shape)", {"shape": [4, 6, WIDTH]}),
    "rows merged": ("z = Reshape(y, shape)", {"shape": [-1]}),
    "another axis as long as the rows": ("z = Reshape(y, shape)", {"shape": [WIDTH, ROWS]}),
    "transposed": ("h = Reshape(y, heads) z = Transpose <perm = [3, 0, 1, 2]> (h)", HEADS),
    "two axes moved": (
        "a = Slice(y, starts, ends, axes) b = Transpose <perm = [0, 2, 1]> (a) z = Sub(a, b)",
        {"starts": [0], "ends": [ROWS], "axes": [2]},
    ),
    "strides": (
        "z = Slice(y, starts, ends, axes, steps)",
        {"starts": [1, 5], "ends": [20, 200], "axes": [1, 2], "steps": [2, 3]},
    ),
    "one row": (
        "a = Slice(y, starts, ends, axes) b = Squeeze(a, axes) z = Add(y, b)",
        {"starts": [3], "ends": [4], "axes": [1]},
    ),
    "no rows": ("z = Slice(y, axes, axes, axes)", {"axes": [1]}),
    "features swapped": ("a, b = Split <axis = 2, num_outputs = 2> (y) z = Concat <axis = 2> (b, a)", {}),
    "rows joined": ("z = Concat <axis = 1> (other, y)", {"other": noise(1, 5, WIDTH)}),
    "no rule": ("a = CumSum(y, axis) z = Add(a, y)", {"axis": 2}),
    "branch": (
        "total = ReduceSum <keepdims = 0> (y) c = Less(total, limit) z = If (c) <"
        "then_branch = a () => (float[] p) { p = Neg(y) }, else_branch = b () => (float[] q) { q = Abs(y) }>",
        {"limit": np.float32(1e9)},
    ),
    "small weight": ("z = MatMul(y, other)", {"other": noise(WIDTH, 3)}),
    "vector": ("z = MatMul(y, bias)", {}),
    "right operand": ("z = MatMul(other, y)", {"other": noise(1, 5, ROWS)}),
    "tied weight": ("t = Transpose(w) z = MatMul(y, t)", {}),
    "rows contracted": ('z = Einsum <equation = "brf,brg->bfg"> (y, x)', {}),
    "attention": (
        """h = Reshape(y, heads) q = Transpose <perm = [0, 2, 1, 3]> (h) t = Tanh(h)
        k = Transpose <perm = [0, 2, 3, 1]> (t) s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) v = Sin(q)
        a = MatMul(p, v) b = Transpose <perm = [0, 2, 1, 3]> (a) z = Reshape(b, merged)""",
        {**HEADS, "mask": noise(ROWS, ROWS)},
    ),
}


@pytest.mark.usefixtures("at_any_cost")
@pytest.mark.parametrize("name", FOLLOWERS)
def test_what_follows_a_turned_product_is_unchanged(name):
    body, arrays = FOLLOWERS[name]
    model, reference = build(f"y = MatMul(x, w) {body}", **arrays)

    assert_agrees(model, reference, x=X)
    assert turned(model) == {"w"}


@pytest.mark.usefixtures("at_any_cost")
@pytest.mark.parametrize(
    ("leading", "expected"),
    [((1, 9), {"w"}), ((9, 1), {"w"}), ((1, 1), set()), ((3, 8), set()), ((1, 500), set()), ((0, 9), set())],
)
def test_only_a_few_rows_along_one_axis_are_turned(leading, expected):
    model, reference = build("z = MatMul(x, w)")

    assert_agrees(model, reference, x=noise(*leading, DEPTH))
    assert turned(model) == expected


@pytest.mark.usefixtures("at_any_cost")
@pytest.mark.parametrize(("flag", "weight", "copies"), [(0, W, ["w"]), (1, W.T, [])])
def test_a_weight_that_is_stored_transposed_is_not_copied(flag, weight, copies):
    model, reference = build(f"z = Gemm <transB = {flag}> (x, w, bias)", "float[rows, 256] x", w=weight)

    assert_agrees(model, reference, x=X[0])
    assert (turned(model), [name for name, _ in model._weights._copies]) == ({"w"}, copies)


def test_products_are_turned_only_if_that_pays_for_reordering():
    wide = {"w": noise(DEPTH, 2048) / 16, "back": noise(2048, DEPTH) / 45}
    cheap, _ = build("z = MatMul(x, w)", **wide)
    dear, reference = build("y = MatMul(x, w) r = Relu(y) z = MatMul(r, back)", **wide)

    cheap(x=dsl.tensor(X))

    assert_agrees(dear, reference, x=X)
    assert (turned(cheap), turned(dear)) == (set(), {"w", "back"})


@pytest.mark.usefixtures("at_any_cost")
def test_the_copies_are_limited_in_size(monkeypatch):
    monkeypatch.setattr(_short, "_MOST_BYTES", W.nbytes - 1)
    model, reference = build("z = MatMul(x, w)")

    assert_agrees(model, reference, x=X)
    assert not turned(model)


@pytest.mark.usefixtures("at_any_cost")
@pytest.mark.parametrize(
    "doubled",
    [
        lambda model, x: model.with_weights({"w": dsl.tensor(2 * W)})(x=x),
        lambda model, x: jax.tree.map(lambda w: 2 * w, model)(x=x),
        lambda model, x: model(x=x, w=dsl.tensor(2 * W)),
    ],
)
def test_a_new_weight_is_not_read_from_the_old_copy(doubled):
    model, _ = build("z = MatMul(x, w)", "float[batch, rows, 256] x, float[256, 288] w")
    model(x=dsl.tensor(X))

    np.testing.assert_allclose(doubled(model, dsl.tensor(X))["z"], 2 * X @ W, atol=1e-4)
    np.testing.assert_allclose(model(x=dsl.tensor(X))["z"], X @ W, atol=1e-4)


@pytest.mark.usefixtures("at_any_cost")
def test_weights_and_gradients_keep_their_shapes():
    model, _ = build("z = MatMul(x, w)")
    model(x=dsl.tensor(X))

    gradient = dsl.grad(lambda m: m(x=dsl.tensor(X))["z"].sum())(model)

    np.testing.assert_array_equal(model.weights["w"], W, strict=True)
    np.testing.assert_allclose(gradient.weights["w"], np.outer(X.sum((0, 1)), np.ones(WIDTH)), atol=1e-4)


@pytest.mark.usefixtures("at_any_cost")
def test_indices_are_still_checked():
    model, reference = build("x = Gather(table, ids) z = MatMul(x, w)", "int64[rows] ids", table=noise(10, DEPTH))

    assert_agrees(model, reference, ids=np.arange(10)[::-1])
    assert turned(model) == {"w"}
    with pytest.raises(IndexError, match="got index 10 "):
        model(ids=ints(range(1, 11)))


@pytest.mark.usefixtures("at_any_cost")
def test_a_partitioned_input_is_left_as_it_is():
    model, _ = build("z = MatMul(x, w)")
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")[:1])
    model(x=dsl.tensor(X))

    result = model(x=dsl.tensor(jax.device_put(X, jax.NamedSharding(mesh, jax.P(None, "rows")))))["z"]

    np.testing.assert_allclose(result, X @ W, atol=1e-4)
