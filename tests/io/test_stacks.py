"""`rename` joins numbered layers into a stack."""

from typing import Annotated

import numpy as np
import pytest

import dsl
from dsl import ShapeError, Tensor, nn
from dsl.io import load
from tests.io.models import Block, Linear, Model, weights
from tests.io.support import assert_same, values


@dsl.record
class Stacked:
    table: Tensor
    blocks: Annotated[Block, dsl.dims("layers")]


@pytest.fixture
def npz(tmp_path):
    def write(arrays):
        np.savez(tmp_path / "model.npz", **arrays)
        return tmp_path / "model.npz"

    return write


@pytest.mark.parametrize("layers", [1, 12])
def test_layers_are_stacked_in_numeric_order(npz, layers):
    arrays = weights(layers)

    model = load(npz(dict(sorted(arrays.items()))), like=Stacked, rename={"blocks.*": "blocks"}, static={"heads": 2})

    expected = np.stack([arrays[f"blocks.{i}.up.weight"] for i in range(layers)])
    np.testing.assert_array_equal(model.blocks.up.weight, expected, strict=True)


def test_a_star_in_the_target_keeps_the_number_and_two_left_over_give_two_axes(npz):
    arrays = {f"Layer_{i}.expert.{j}": values(2, start=10 * i + j) for i in range(2) for j in range(3)}
    expected = np.reshape(list(arrays.values()), (2, 3, 2))

    listed = load(npz(arrays), like={"w": list[Tensor]}, rename={"Layer_*.expert.*": "w.*"})
    stacked = load(npz(arrays), like={"w": Tensor}, rename={"Layer_*.expert.*": ("w", lambda x: -x)})

    np.testing.assert_array_equal(listed["w"], expected)
    np.testing.assert_array_equal(stacked["w"], -expected)


def test_a_function_gives_the_index_itself(npz):
    path = npz({"fc1": values(2), "fc2": values(2, start=5)})

    assert load(path, like={"w": Tensor}, rename=lambda name: ("w", int(name[-1]) - 1))["w"].tolist() == [
        [0, 1],
        [5, 6],
    ]


def test_a_stack_is_split_and_transposed_as_its_layers_would_be(npz):
    shapes = {"in_proj_weight": (12, 4), "in_proj_bias": (12,), "out_proj.weight": (4, 4), "out_proj.bias": (4,)}
    path = npz({f"{i}.{name}": values(*shape, start=100 * i) for i in range(3) for name, shape in shapes.items()})
    options = {"layout": "torch", "static": {"heads": 2}}

    stack = load(path, like=Annotated[nn.MultiHeadAttention, dsl.dims("layers")], rename={"*": ""}, **options)

    assert_same(stack, dsl.tree.stack(load(path, like=list[nn.MultiHeadAttention], **options)))
    np.testing.assert_array_equal(stack.key.weight[2], values(12, 4, start=200)[4:8].T)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"h.1.bias": None}, "`bias` has nothing at index 1; the next one that it has is `h.2.bias`"),
        ({"h.0.bias": None, "h.0.weight": None}, "`weight` has nothing at index 0"),
        ({"h.2.bias": None}, "misshapen"),
        ({"h.0.bias": values(4)}, r"`h.0.bias` is f32\[4\], but `h.1.bias` is f32\[3\]"),
        ({"h.2.bias": values(3, dtype=np.float16)}, r"`h.2.bias` is f16\[3\], but `h.0.bias` is f32\[3\]"),
        ({"h.01.bias": values(3)}, "`h.1.bias` and `h.01.bias` are both named `bias`"),
    ],
)
def test_a_gap_or_an_odd_layer_is_named(npz, change, message):
    arrays = {f"h.{i}.{name}": values(*shape) for i in range(3) for name, shape in (("weight", (2, 3)), ("bias", (3,)))}
    path = npz({name: array for name, array in (arrays | change).items() if array is not None})

    with pytest.raises(ShapeError, match=message):
        load(path, like=Annotated[Linear, dsl.dims("layers")], rename={"h.*": ""})


def test_saved_static_fields_must_agree_across_a_stack(npz, tmp_path):
    def restacked(static):
        dsl.io.save(path := tmp_path / "model.safetensors", load(npz(weights()), like=Model, static=static).blocks)
        return load(path, like=Annotated[Block, dsl.dims("layers")], rename={"*": ""})

    assert restacked({"heads": 2}).heads == 2
    with pytest.raises(ShapeError, match=r"`0.heads` is 2 and `1.heads` is 4"):
        restacked({"heads": 2, "1.heads": 4})


def test_numbered_layers_for_a_stack_get_the_rename_that_joins_them(npz):
    path = npz(weights(12))

    with pytest.raises(ShapeError) as caught:
        load(path, like=Stacked, static={"heads": 2})

    message = str(caught.value)
    repair = message.partition("numbered layers of `blocks`, add `")[2].partition("`")[0]
    assert load(path, like=Stacked, static={"heads": 2}, rename=eval(f"{{{repair}}}")).blocks.up.weight.shape[0] == 12
    assert message.count("surplus: `blocks.") == len(weights(1)) - 1  # once for all the layers
    assert "`blocks.11.up.weight`" in message


def test_a_key_of_rename_that_starts_no_name_is_pointed_out(npz):
    arrays = {name.replace(".up.", ".fc1."): array for name, array in weights(2).items()}

    with pytest.raises(ShapeError, match="no name in the file starts with these keys of `rename`: `fc1`"):
        load(npz(arrays), like=Model, rename={"fc1": "up"}, static={"heads": 2})


def test_a_part_that_lies_deeper_is_named_in_full(npz):
    with pytest.raises(dsl.io.CheckpointError, match=r"no part `encoder`; it holds `model\.encoder`"):
        load(npz({"model.encoder.w": values(2)}), like={"w": Tensor}, part="encoder")
