import jax
import numpy as np
import onnx
import pytest
from jaxtyping import Float32, Int64

import dsl
from dsl import Tensor
from dsl.onnx import ModelError, backend
from tests.onnx.support import ints, load, parse, ramp

TABLE, POSITIONS, MIX = ramp(5, 2) / 10, ramp(4, 2) / 100, np.array([[1, -1], [0.5, 2]], np.float32)


def listed(array):
    return ", ".join(map(str, array.ravel()))


ENCODER = f"""
g (int64[batch, seq] ids, float[batch, seq] mask) => (float[batch, 2] pooled, float[rows, 2] flat)
<float[5, 2] table = {{{listed(TABLE)}}}, float[4, 2] positions = {{{listed(POSITIONS)}}},
 float[2, 2] mix = {{{listed(MIX)}}}, float two = {{2}}, int64[1] zero = {{0}}, int64[1] one = {{1}},
 int64[1] width = {{2}}> {{
    shape = Shape(ids)
    length = Gather(shape, one)
    placed = Slice(positions, zero, length)
    words = Gather(table, ids)
    x = Add(words, placed)
    mixed = MatMul(x, mix)
    y = Pow(mixed, two)
    pooled = Einsum <equation = "bs,bsd->bd"> (mask, y)
    rows = ReduceProd(shape)
    layout = Concat <axis = 0> (rows, width)
    flat = Reshape(y, layout)
}}"""
IDS, MASK = ints([[0, 4, 2], [1, 1, 3]]), dsl.tensor([[1.0, 1.0, 0.0], [1.0, 1.0, 1.0]])


def encode(ids, mask, mix=MIX):
    return np.einsum("bs,bsd->bd", mask, ((TABLE[ids] + POSITIONS[: ids.shape[1]]) @ mix) ** 2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(tmp_path_factory.mktemp("encoder"), ENCODER)


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (2, 3), (0, 2)])
def test_a_model_runs_at_any_size(model, shape):
    ids, mask = ramp(*shape, dtype=np.int64) % 5, ramp(*shape)

    result = model(ids=dsl.tensor(ids), mask=dsl.tensor(mask))

    assert list(result) == ["pooled", "flat"]
    assert result["flat"].shape == (ids.size, 2)
    np.testing.assert_allclose(result["pooled"], encode(ids, mask), rtol=1e-5)


def test_the_signature_comes_from_the_graph(model):
    assert repr(model) == (
        "model.onnx(ids: i64[batch seq], mask: f32[batch seq]) -> {pooled: f32[batch 2], flat: f32[rows 2]}"
    )


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"ids": IDS, "mask": MASK[:, :2]}, dsl.ShapeError, r"expects mask: f32\[batch seq\], but got f32\[2 2\]"),
        ({"ids": IDS[0], "mask": MASK}, dsl.ShapeError, r"expects ids: i64\[batch seq\], but got i64\[3\]"),
        ({"ids": IDS.astype(dsl.i32), "mask": MASK}, dsl.DTypeError, r"(?s)but got i32\[2 3\].*\(dsl.i64\)"),
        ({"ids": np.asarray(IDS), "mask": MASK}, dsl.DTypeError, "dsl.tensor"),
        ({"ids": IDS}, TypeError, "needs the input 'mask'; it takes 'ids', 'mask'"),
        ({"ids": IDS, "masks": MASK}, TypeError, "has no input 'masks'"),
        ({"ids": IDS + 1, "mask": MASK}, IndexError, r"(?s)Gather got index 5 for axis 0.*the input 'ids'"),
        ({"ids": IDS + 2**32, "mask": MASK}, IndexError, "got index 4294967300 "),
        ({"ids": dsl.zeros((1, 5), dsl.i64), "mask": dsl.ones((1, 5))}, dsl.ShapeError, "in the node that gives 'x'"),
    ],
)
def test_a_wrong_input_is_refused(model, inputs, error, message):
    with pytest.raises(error, match=message):
        model(**inputs)


@pytest.mark.parametrize("transform", [dsl.jit, dsl.grad])
def test_an_index_is_checked_under_our_transforms(model, transform):
    total = transform(lambda mask, ids: model(ids=ids, mask=mask)["flat"].sum())

    total(MASK, IDS)
    with pytest.raises(IndexError, match="got index 5 for axis 0"):
        total(MASK, IDS + 1)


@pytest.mark.parametrize("operator", ["Div", "Mod"])
@pytest.mark.parametrize("compile_", [dsl.jit, lambda function: function])
def test_an_integer_divisor_of_zero_is_refused(tmp_path, operator, compile_):
    model = load(tmp_path, f"g (int64[n] a, int64[n] b) => (int64[n] c) {{ c = {operator}(a, b) }}")
    divide = compile_(lambda a, b: model(a=a, b=b)["c"])

    assert divide(ints([7, 7]), ints([2, 7])).tolist() == ([3, 1] if operator == "Div" else [1, 0])
    with pytest.raises(ZeroDivisionError):
        divide(ints([7, 7]), ints([2, 0]))


def test_inputs_go_by_name_as_keywords_or_in_a_dict(model):
    assert model({"ids": IDS, "mask": MASK})["flat"].equals(model(ids=IDS, mask=MASK)["flat"])
    with pytest.raises(TypeError, match="takes its inputs by name: 'ids', 'mask'"):
        model(IDS, MASK)


def test_it_compiles_once_to_one_program(tmp_path, caplog):
    fresh = load(tmp_path, ENCODER)
    fresh(ids=IDS[:1], mask=MASK[:1])
    doubled = fresh.with_weights({"mix": dsl.tensor(MIX * 2)})

    with jax.log_compiles():
        fresh(ids=IDS, mask=MASK)
        doubled(ids=IDS, mask=MASK)

    assert sum("Finished XLA compilation" in message for message in caplog.messages) == 1


def test_the_weights_are_the_leaves_and_are_on_the_device(model):
    assert list(model.weights) == ["table", "positions", "mix"]
    assert [(isinstance(leaf, jax.Array), leaf.shape) for leaf in jax.tree.leaves(model)] == [
        (True, (5, 2)),
        (True, (4, 2)),
        (True, (2, 2)),
    ]
    with pytest.raises(dsl.ShapeError, match=r"the weight 'mix' is f32\[2 2\], but got f32\[2\]"):
        model.with_weights({"mix": dsl.zeros(2)})
    with pytest.raises(ModelError, match="no weight 'two'"):
        model.with_weights({"two": dsl.tensor(3.0)})


def loss(model, ids, mask):
    return model(ids=ids, mask=mask)["pooled"].sum()


@pytest.mark.parametrize(
    "gradient_of",
    [
        lambda model: dsl.grad(loss)(model, IDS, MASK),
        lambda model: dsl.jit(dsl.grad(loss))(model, IDS, MASK),
        lambda model: jax.grad(lambda m: loss(m, IDS, MASK).array)(model),
        lambda model: jax.jit(jax.grad(lambda m: loss(m, IDS, MASK).array))(model),
    ],
)
def test_a_gradient_step_lowers_the_loss(model, gradient_of):
    ids, mask, nudge = np.asarray(IDS), np.asarray(MASK), np.array([[0, 1e-4], [0, 0]])
    slope = (encode(ids, mask, MIX + nudge) - encode(ids, mask, MIX - nudge)).sum() / 2e-4

    gradient = gradient_of(model)
    stepped = jax.tree.map(lambda weight, g: weight - 0.01 * g, model, gradient)

    np.testing.assert_allclose(gradient.weights["mix"][0, 1], slope, rtol=1e-4)
    assert loss(stepped, IDS, MASK) < loss(model, IDS, MASK)


def test_a_typed_caller_is_proved_through_the_graph(model):
    def embed(ids: Int64[Tensor, "b n"], mask: Float32[Tensor, "b n"]) -> Float32[Tensor, "b*n 2"]:
        return model(ids=ids, mask=mask)["flat"]

    bounded = dsl.jit(embed, where="n <= 4")

    assert dsl.check(embed).verdict == "refuted"
    assert dsl.check(embed).diagnostics[0].counterexample["n"] > 4
    assert dsl.check(bounded).verdict == "proved"
    np.testing.assert_allclose(bounded(IDS, MASK), model(ids=IDS, mask=MASK)["flat"], rtol=1e-6)


def test_a_model_may_be_a_parameter_of_a_typed_function(model):
    @dsl.jit
    def score(model: dsl.onnx.Model, ids: Int64[Tensor, "b n"], mask: Float32[Tensor, "b n"]) -> Float32[Tensor, ""]:
        return loss(model, ids, mask)

    np.testing.assert_allclose(score(model, IDS, MASK), loss(model, IDS, MASK), rtol=1e-6)


def test_shapes_that_are_inputs_are_read_at_each_call(tmp_path):
    model = load(tmp_path, "g (float[n] x, int64[k] shape) => (float[] y) { y = Reshape(x, shape) }")

    assert [model(x=dsl.zeros(6), shape=ints(shape))["y"].shape for shape in ([2, 3], [3, 2])] == [(2, 3), (3, 2)]


def test_a_model_whose_sizes_depend_on_data_runs_outside_jit(tmp_path):
    model = load(tmp_path, "g (float[n] x) => (int64[1, k] y) { y = NonZero(x) }")

    assert model(x=dsl.tensor([0.0, 2.0, 3.0]))["y"].tolist() == [[1, 2]]
    assert model(x=dsl.tensor([1.0, 0.0, 0.0]))["y"].tolist() == [[0]]
    with pytest.raises(TypeError, match=r"(?s)cannot be compiled.*in the node that gives 'y'"):
        dsl.jit(lambda x: model(x=x))(dsl.ones(3))


def test_an_initializer_that_is_also_an_input_is_its_default(tmp_path):
    model = load(tmp_path, "g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {1, 2}> { y = Add(x, b) }")

    assert model(x=dsl.zeros(2))["y"].tolist() == [1, 2]
    assert model(x=dsl.zeros(2), b=dsl.ones(2))["y"].tolist() == [1, 1]


def test_a_product_with_a_filled_matrix_is_compiled_correctly(tmp_path):
    model = load(
        tmp_path,
        """g (float[169, 512] x) => (float[1000] y) <int64[2] shape = {512, 1000}, int64[1] axes = {0}> {
            w = ConstantOfShape <value = float[1] {0.5}> (shape)
            product = MatMul(x, w)
            y = ReduceMean <keepdims = 0> (product, axes)
        }""",
    )

    np.testing.assert_allclose(model(x=dsl.ones((169, 512)))["y"], 256, rtol=1e-5)


def test_a_models_own_functions_are_expanded(tmp_path):
    model = load(
        tmp_path,
        """g (float[n] x) => (float[n] y) { y = acme.Twice(x) }
        <domain: "acme", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""",
    )

    assert model(x=dsl.tensor([2.0]))["y"].tolist() == [4]


def test_the_backend_takes_arrays_in_order_or_by_name():
    prepared, ids, mask = backend.prepare(parse(ENCODER)), np.asarray(IDS), np.asarray(MASK)

    np.testing.assert_allclose(prepared.run([ids, mask])[0], encode(ids, mask), rtol=1e-5)
    np.testing.assert_allclose(prepared.run({"mask": mask, "ids": ids})["pooled"], encode(ids, mask), rtol=1e-5)
    assert backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [ids])[0].tolist() == (-ids).tolist()
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CPU:99")
