"""Weights in PyTorch's layout. The expected values follow the formulas in PyTorch's reference, in NumPy."""

import ast
import re
from typing import Annotated, ClassVar

import jax
import numpy as np
import pytest
from jaxtyping import Float
from safetensors.numpy import save_file

import dsl
from dsl import ShapeError, Tensor, nn
from dsl._cli.main import main
from dsl.io import load
from tests.io.support import lamp_record, values

KEY = dsl.random.key(0)
PYTORCH = {"format": "pt"}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.fixture
def write(tmp_path):
    def write(arrays, metadata=PYTORCH):
        save_file(arrays, path := tmp_path / "model.safetensors", metadata)
        return path

    return write


def refusal(*arguments, **options):
    with pytest.raises(ShapeError) as caught:
        load(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("d_out", [3, 5])
@pytest.mark.parametrize("is_template", [False, True])
def test_a_linear_layer_computes_what_pytorchs_does(write, d_out, is_template):
    weight, bias, x = normal(d_out, 3), normal(d_out), normal(2, 3)
    like = nn.Linear.init(KEY, 3, d_out) if is_template else nn.Linear

    layer = load(write({"weight": weight, "bias": bias}), like=like, layout="torch")

    np.testing.assert_allclose(layer(dsl.tensor(x)), x @ weight.T + bias, atol=1e-5)


@pytest.mark.parametrize(("cls", "rank"), [(nn.Conv1d, 1), (nn.Conv2d, 2)])
def test_a_convolution_whose_axes_are_all_alike_computes_what_pytorchs_does(write, cls, rank):
    weight, x = normal(3, 3, *[3] * rank), values(*[3] * rank, 3)

    layer = load(write({"weight": weight}), like=cls, layout="torch")

    expected = np.tensordot(weight, np.moveaxis(x, -1, 0), rank + 1)
    np.testing.assert_allclose(np.ravel(layer(dsl.tensor(x))), expected, atol=1e-3)


def test_attention_takes_pytorchs_fused_projection(write):
    fused, bias, output, x = normal(12, 4), normal(12), normal(4, 4), normal(5, 4)
    path = write({"in_proj_weight": fused, "in_proj_bias": bias, "out_proj.weight": output})

    layer = load(path, like=nn.MultiHeadAttention, layout="torch", static={"heads": 2})

    q, k, v = (x @ fused.T + bias).reshape(5, 3, 2, 2).transpose(1, 2, 0, 3)
    scores = np.exp(q @ k.mT / np.sqrt(2))
    mixed = (scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(5, 4)
    np.testing.assert_allclose(layer(dsl.tensor(x)), mixed @ output.T, atol=1e-4)


def test_a_fused_projection_that_does_not_split_is_refused(write):
    path = write({"in_proj_weight": normal(8, 4), "out_proj.weight": normal(4, 4)})

    assert "does not split into 3" in refusal(path, like=nn.MultiHeadAttention, layout="torch", static={"heads": 2})


def test_a_stack_of_layers_keeps_its_leading_axis(write):
    fused = normal(3, 12, 4)
    path = write({"in_proj_weight": fused, "out_proj.weight": normal(3, 4, 4)})
    like = Annotated[nn.MultiHeadAttention, dsl.dims("layers")]

    stack = load(path, like=like, layout="torch", static={"heads": 2})

    np.testing.assert_array_equal(stack.key.weight, fused[:, 4:8].mT)
    np.testing.assert_array_equal(load(path, like=stack, layout="torch").value.weight, fused[:, 8:].mT)


def test_a_list_of_mixed_layers_is_told_apart_by_names_and_ranks(write):
    arrays = {"0.weight": normal(4, 2, 3, 3), "1.weight": normal(4), "1.bias": values(4), "2.weight": normal(4, 4)}
    like = list[nn.Linear | nn.Conv2d | nn.LayerNorm | nn.RMSNorm]

    layers = load(write(arrays | {"3.weight": values(4)}), like=like, layout="torch")

    assert list(map(type, layers)) == [nn.Conv2d, nn.LayerNorm, nn.Linear, nn.RMSNorm]
    np.testing.assert_array_equal(layers[1].scale, arrays["1.weight"])


def test_embeddings_and_undeclared_tensors_are_taken_as_they_lie(write):
    table = normal(3, 3)

    loaded = load(write({"a.weight": table, "b": table}), like={"a": nn.Embedding, "b": Tensor}, layout="torch")

    np.testing.assert_array_equal([loaded["a"].weight, loaded["b"]], [table, table])


def test_rename_comes_before_the_layout(write):
    fused = normal(6, 3)
    rename = {"qk": [("0.weight", lambda x: x[:3]), ("1.weight", lambda x: x[3:])]}
    path = write({"qk": fused})

    assert "2 ambiguous" in refusal(path, like=list[nn.Linear], rename=rename)
    np.testing.assert_array_equal(
        load(path, like=list[nn.Linear], rename=rename, layout="torch")[1].weight, fused[3:].T
    )


def test_a_file_without_names_is_transposed_too():
    layer = load(lamp_record(values(2, 2)) + lamp_record(values(2)), like=nn.Linear, layout="torch")

    np.testing.assert_array_equal(layer.weight, values(2, 2).T)


def test_a_record_declares_its_own_names_and_order(write):
    @dsl.record
    class Upsample:
        kernel: Float[Tensor, "window window c_in c_out"]

        torch_names: ClassVar = {"weight": "kernel", "calls": None}
        torch_shapes: ClassVar = {"kernel": "c_in c_out window window"}

    path = write({"weight": normal(2, 2, 2, 2), "calls": values()})

    layer = load(path, like=Upsample, layout="torch")

    np.testing.assert_array_equal(layer.kernel, normal(2, 2, 2, 2).transpose(2, 3, 0, 1))
    Upsample.torch_shapes = {"kernel": "c_in c_out window"}
    with pytest.raises(TypeError, match="must list the same axes"):
        load(path, like=Upsample, layout="torch")


@pytest.mark.parametrize(
    ("like", "shape"),
    [(nn.Linear, (3, 3)), (nn.Linear, (2, 3)), (nn.Linear.init(KEY, 3, 3, bias=False), (3, 3)), (nn.Conv1d, (4, 2, 3))],
)
@pytest.mark.parametrize("metadata", [PYTORCH, None, {"format": "mlx"}])
def test_a_weight_that_fits_in_both_orders_needs_a_layout(write, like, shape, metadata):
    path = write({"weight": normal(*shape)}, metadata)

    assert "ambiguous: `weight`" in refusal(path, like=like)
    np.testing.assert_array_equal(load(path, like=like, layout="dsl").weight, normal(*shape))


def test_an_archive_of_numpy_needs_a_layout(tmp_path):
    np.savez(tmp_path / "state.npz", weight=normal(3, 3), bias=normal(3))

    assert "ambiguous: `weight`" in refusal(tmp_path / "state.npz", like=nn.Linear)


def test_lamp_needs_a_layout_for_convolutions_alone():
    np.testing.assert_array_equal(
        load(lamp_record(values(2, 2)) + lamp_record(values(2)), nn.Linear).weight, values(2, 2)
    )
    assert "ambiguous" in refusal(lamp_record(values(2, 2, 2)) + lamp_record(values(2)), like=nn.Conv1d)


@pytest.mark.parametrize("writer", ["tf", "flax"])
def test_a_file_from_a_framework_with_our_order_needs_no_layout(write, writer):
    layer = load(write({"weight": normal(3, 3)}, {"format": writer}), like=nn.Linear)

    np.testing.assert_array_equal(layer.weight, normal(3, 3))


def test_one_weight_in_our_order_speaks_for_a_file_of_unknown_origin(write):
    arrays = {"0.weight": normal(3, 3), "1.weight": normal(3, 5), "1.bias": normal(5)}

    np.testing.assert_array_equal(load(write(arrays, None), like=list[nn.Linear])[0].weight, normal(3, 3))
    assert "ambiguous: `0.weight`" in refusal(write(arrays), like=list[nn.Linear])


def test_a_saved_layer_is_never_taken_for_pytorchs(tmp_path):
    model = {"layer": nn.Linear.init(KEY, 3, 3), "num_batches_tracked": dsl.tensor(7)}
    dsl.io.save(path := tmp_path / "model.safetensors", model)

    np.testing.assert_array_equal(load(path, like=model)["layer"].weight, model["layer"].weight)
    assert "misordered: `layer.weight`" in refusal(path, like=model, layout="torch")


def test_advice_to_pass_a_layout_warns_of_transposing_twice(write):
    path, by_hand = (
        write({"0.weight": normal(3, 3), "1.weight": normal(3, 3)}),
        {"1.weight": ("1.weight", lambda x: x.T)},
    )

    assert "remove your own transposes" in refusal(path, like=list[nn.Linear], rename=by_hand)


def test_weights_that_fit_in_both_orders_only_together_need_a_layout(write):
    assert "2 ambiguous" in refusal(
        write({"0.weight": normal(2, 3), "1.weight": normal(2, 3)}),
        like=Annotated[list[nn.Linear], dsl.dims(d_in="m", d_out="n")],
    )


def test_no_layout_is_needed_where_the_order_is_certain(write):
    assert load(write({"weight": normal(2, 3), "bias": normal(3)}), like=nn.Linear).weight.shape == (2, 3)
    assert load(write({"weight": normal(1, 1)}), like=nn.Linear).weight.shape == (1, 1)
    by_hand = load(write({"weight": normal(3, 3)}), like=nn.Linear, rename={"weight": ("weight", lambda x: x.T)})
    np.testing.assert_array_equal(by_hand.weight, normal(3, 3).T)


def test_pytorch_is_recognised_without_metadata(write):
    arrays = {"0.weight": normal(3, 3), "1.weight": normal(5, 3), "1.bias": normal(5)}
    by_hand = {"1.weight": ("1.weight", lambda x: x.T)}
    assert "ambiguous: `0.weight`" in refusal(write(arrays, None), like=list[nn.Linear], rename=by_hand)

    arrays = {"weight": normal(3, 3), "bn.num_batches_tracked": values()}
    assert "ambiguous: `weight`" in refusal(write(arrays, None), like=nn.Linear, rename={"bn": None})


def test_a_converted_file_is_still_pytorchs(write, tmp_path):
    main(["convert", str(write({"weight": normal(3, 3)})), str(tmp_path / "b.safetensors")])

    assert "ambiguous" in refusal(tmp_path / "b.safetensors", like=nn.Linear)


def test_the_error_names_the_layout_that_fits_and_no_transposition(write):
    like = jax.eval_shape(lambda: [nn.Conv2d.init(KEY, 4, 4, 3, bias=False), nn.Linear.init(KEY, 4, 2, bias=False)])

    message = refusal(write({"0.weight": normal(4, 4, 3, 3), "1.weight": normal(2, 4)}, None), like=like)
    assert 'layout="torch"' in message
    assert "lambda" not in message
    ours = write({"0.weight": normal(3, 3, 4, 4), "1.weight": normal(4, 2)})
    assert 'layout="dsl"' in refusal(ours, like=like, layout="torch")
    assert 'layout="torch"' in refusal(write({"weight": normal(3)}), like=nn.RMSNorm)


def test_an_unknown_layout_is_refused(write):
    with pytest.raises(ValueError, match='must be "torch", "dsl" or None'):
        load(write({"weight": normal(3, 3)}), like=nn.Linear, layout="pytorch")


@pytest.mark.parametrize(
    ("stored", "wanted", "advised", "count"),
    [
        ((8, 8, 3, 3), (3, 3, 8, 8), [], 4),
        ((8, 8, 1, 1), (1, 1, 8, 8), [], 2),
        ((8, 3, 3, 3), (3, 3, 3, 8), [], 6),
        ((8, 2, 3, 3), (3, 3, 2, 8), [(2, 3, 1, 0)], 2),
        ((8, 2, 1, 1), (1, 1, 2, 8), [(2, 3, 1, 0)], None),
    ],
)
def test_no_order_of_channels_is_advised_when_several_fit(write, stored, wanted, advised, count):
    message = refusal(write({"k": normal(*stored)}), like={"k": dsl.zeros(wanted)})

    assert [ast.literal_eval(order) for order in re.findall(r"x\.transpose\((\(.*?\))\)", message)] == advised
    assert (f"any of {count} orders" if count else "it fits if transposed:") in message


def test_advice_to_transpose_names_the_square_tensors_that_would_stay_wrong(write):
    like = {"wide": dsl.zeros((2, 3)), "square": dsl.zeros((3, 3))}

    assert "need it too: `square`" in refusal(write({"wide": normal(3, 2), "square": normal(3, 3)}), like=like)


TIED = {"embed": nn.Embedding, "head": nn.Linear}


def test_a_tied_weight_fills_each_of_its_layers_in_that_layers_order(write):
    path = write({"embed.weight": normal(5, 3)}, {"head.weight": "embed.weight"})

    model = load(path, like=TIED, layout="torch")

    np.testing.assert_array_equal(model["embed"].weight, normal(5, 3))
    np.testing.assert_array_equal(model["head"].weight, normal(5, 3).T)
    np.testing.assert_array_equal(dsl.io.open(path)["head.weight"], normal(5, 3))
    assert "ambiguous: `head.weight`" in refusal(path, like=TIED)


@pytest.mark.parametrize("name", ["embed", "head"])
def test_one_name_of_a_tied_weight_is_enough(write, name):
    path = write({"embed.weight": normal(5, 3)}, {"head.weight": "embed.weight"})

    np.testing.assert_array_equal(load(path, like={name: nn.Embedding})[name].weight, normal(5, 3))
    assert load(path, like={"new": nn.Embedding}, rename={name: "new"})["new"].weight.shape == (5, 3)


def test_a_tie_that_the_file_does_not_note_gets_a_repair_that_works(write):
    path = write({"embed.weight": normal(5, 3)})

    message = refusal(path, like=TIED, layout="torch")

    assert 'if it is tied to `embed.weight`, map that to `["embed.weight", "head.weight"]`' in message
    model = load(path, like=TIED, layout="torch", rename={"embed.weight": ["embed.weight", "head.weight"]})
    np.testing.assert_array_equal(model["head"].weight, normal(5, 3).T)
