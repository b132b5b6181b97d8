import dataclasses
import io
import subprocess
import sys
from typing import Annotated, NamedTuple

import jax
import numpy as np
import pytest
from jaxtyping import Float, Float32, Shaped
from safetensors.numpy import save_file

import dsl
from dsl import DTypeError, ShapeError, Tensor
from dsl.io import CheckpointError, load
from tests.io.models import Linear, Model, contents, weights
from tests.io.support import Trickle, lamp_record, main_file, values, write_arrays

HEADS = {"heads": 2}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(arrays):
        save_file({name: np.array(array, order="C") for name, array in arrays.items()}, "model.safetensors")
        return "model.safetensors"

    return write


def refusal(error, *arguments, **options):
    with pytest.raises(error) as caught:
        load(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("format", ["safetensors", "npz", "bundle"])
def test_a_class_takes_its_sizes_and_lengths_from_the_file(write, tmp_path, format):
    arrays = weights(layers=11)
    if format == "npz":
        np.savez(path := tmp_path / "a.npz", **arrays)
    elif format == "bundle":
        path = write_arrays(tmp_path, {name.replace(".", "/"): array for name, array in arrays.items()})
    else:
        path = write(arrays)

    model = load(path, like=Model, static=HEADS)

    assert (len(model.blocks), model.vocab, model.blocks[3].heads, model.scale, model.epsilon) == (11, 7, 2, None, 1e-5)
    np.testing.assert_array_equal(model.table, arrays["table"], strict=True)
    for number, block in enumerate(model.blocks):
        np.testing.assert_array_equal(block.down.weight, arrays[f"blocks.{number}.down.weight"], strict=True)


def test_one_error_lists_every_fault(write):
    arrays = weights()
    arrays["blocks.0.up.weight"] = arrays["blocks.0.up.weight"].T
    arrays["blocks.1.down.bais"] = arrays.pop("blocks.1.down.bias")
    arrays["blocks.1.up.bias"] = values(8, dtype=np.float16)
    arrays["table"] = values(7, 5)

    assert refusal(ShapeError, write(arrays), like=Model, static=HEADS).splitlines() == [
        "model.safetensors does not fit Model: 1 missing, 1 surplus, 2 misshapen, 1 mistyped",
        "  = missing: `blocks.1.down.bias`, T[d]; did you mean `blocks.1.down.bais`?",
        "  = surplus: `blocks.1.down.bais`, f32[4]",
        "  = misshapen: `table` is f32[7 5], but should be T[vocab d]",
        "      `d` is 4, from blocks.0.down.weight: f32[8 4], but here it is 5",
        "  = misshapen: `blocks.0.up.weight` is f32[8 4], but should be T[d 2*d]",
        "      `d` is 4, from blocks.0.down.weight: f32[8 4], but here it is 8",
        '      it fits if transposed: map it to `("blocks.0.up.weight", lambda x: x.T)` in `rename`',
        "  = mistyped: `blocks.1.up.bias` is f16[8], but should be T[2*d]",
        "      `T` is f32, from blocks.0.up.bias: f32[8]; nothing is promoted implicitly",
        "  = use `rename=` to map a name in the file to a field's name, or to None to drop that tensor",
        "  = to convert dtypes, pass `cast=True` for the declared ones, or `cast=dsl.f32` to make every float f32",
    ]


def test_a_matrix_is_blamed_before_its_bias_only_if_transposing_it_would_do(write):
    transposed = refusal(ShapeError, write({"weight": values(3, 2), "bias": values(3)}), like=Linear)
    assert "1 misshapen\n  = misshapen: `weight`" in transposed
    assert "it fits if transposed" in transposed
    assert "misshapen: `bias`" in refusal(ShapeError, write({"weight": values(3, 2), "bias": values(5)}), like=Linear)


def test_no_data_is_read_before_everything_fits(tmp_path):
    prefix = write_arrays(tmp_path, {"weight": values(2, 3), "bias": values(2)})
    (tmp_path / "model.data-00000-of-00001").unlink()

    assert "`d_out` is" in refusal(ShapeError, prefix, like=Linear)


def test_faults_of_dtype_alone_are_a_dtype_error(write):
    path = write({"weight": values(2, 3), "bias": values(3, dtype=np.float16)})

    assert "`bias` is f16[3], but should be T[d_out]" in refusal(DTypeError, path, like=Linear)
    assert "2 mistyped" in refusal(DTypeError, path, like=Linear[dsl.bf16])


def test_an_invariant_is_checked(write):
    assert "Block requires `d%blocks.0.heads == 0`" in refusal(
        ShapeError, write(weights()), like=Model, static={"heads": 3}
    )


def test_a_static_field_is_asked_for_and_never_guessed(write):
    path = write(weights())

    assert 'pass `static={"heads": ...}`' in refusal(ShapeError, path, like=Model)
    assert "did you mean `heads`?" in refusal(ShapeError, path, like=Model, static={"head": 2})
    assert "`epsilon` must be float" in refusal(ShapeError, path, like=Model, static=HEADS | {"epsilon": "1e-5"})
    assert "`vocab` is 8" in refusal(ShapeError, path, like=Model, static=HEADS | {"vocab": 8})
    model = load(path, like=Model, static={"heads": 2, "blocks.1.heads": 4})
    assert [block.heads for block in model.blocks] == [2, 4]


def test_a_list_with_a_gap_or_without_elements_is_missing(write):
    arrays = {name: array for name, array in weights(layers=3).items() if not name.startswith("blocks.1")}

    assert "missing: `blocks.1.up.bias`" in refusal(ShapeError, write(arrays), like=Model, static=HEADS)
    assert "missing: `blocks.0.up.bias`" in refusal(ShapeError, write(weights(layers=0)), like=Model, static=HEADS)
    far = weights() | {"blocks.999999999.up.bias": values(8)}
    assert "Model: 1 surplus\n" in refusal(ShapeError, write(far), like=Model, static=HEADS)


def test_dims_put_an_axis_in_front(write):
    stack = Annotated[Linear, dsl.dims("layers")]

    assert load(write({"weight": values(5, 2, 3), "bias": values(5, 3)}), like=stack).bias.shape == (5, 3)
    assert "`layers` is" in refusal(ShapeError, write({"weight": values(5, 2, 3), "bias": values(4, 3)}), like=stack)


def test_a_record_may_hold_its_own_kind(write):
    tree = load(write({"value": values(2), "children.0.value": values(3)}), like=Tree)

    assert (tree.children[0].value.shape, tree.children[0].children) == ((3,), [])


@dataclasses.dataclass
class Tree:
    value: Float[Tensor, "_"]
    children: list["Tree"]


def test_a_template_gives_exact_types_and_the_kind_of_each_array(write):
    class Pair(NamedTuple):
        host: np.ndarray
        raw: jax.Array

    arrays = {"layer.weight": values(2, 3), "layer.bias": values(3), "pair.host": values(2, dtype=np.int64)}
    path = write(arrays | {"pair.raw": values(4), "more.weight": values(5, 1), "more.bias": values(1)})
    layer = jax.eval_shape(lambda: Linear(dsl.zeros((2, 3)), dsl.zeros((3,))))
    like = {"layer": layer, "pair": Pair(np.zeros(2, np.int64), jax.numpy.zeros(4)), "more": Linear, "name": "a"}

    assert contents(load(path, like=like)) == contents(
        {
            "layer": Linear(dsl.tensor(values(2, 3)), dsl.tensor(values(3))),
            "pair": Pair(values(2, dtype=np.int64), jax.numpy.asarray(values(4))),
            "more": Linear(dsl.tensor(values(5, 1)), dsl.tensor(values(1))),
            "name": "a",
        }
    )
    message = refusal(ShapeError, path, like=like | {"layer": Linear(dsl.zeros((3, 2)), dsl.zeros((2,)))})
    assert "`layer.weight` is f32[2 3], but should be f32[d_in=3 d_out=2]\n      it fits if transposed" in message


def test_the_hint_finds_the_order_of_a_kernels_axes(write):
    message = refusal(ShapeError, write({"k": values(8, 3, 5, 7)}), like={"k": dsl.zeros((5, 7, 3, 8))})

    assert "x.transpose((2, 3, 1, 0))" in message


def test_rename_by_a_table_of_leading_parts(write):
    path = write({"net/fc/kernel": values(3, 2), "net/fc/bias": values(3), "network": values(1), "adam.m": values(1)})
    table = {"net/fc/": "", "net.fc.kernel": ("weight", lambda x: x.T), "adam": None}

    assert "surplus: `network`" in refusal(ShapeError, path, like=Linear, rename=table)
    layer = load(path, like=Linear, rename=table | {"network": None})
    np.testing.assert_array_equal(layer.weight, values(3, 2).T, strict=True)


def test_rename_can_split_a_tensor_and_keeps_64_bits(write):
    fused = values(3, 4, dtype=np.float64) + 2**-40

    layer = load(
        write({"fused": fused}),
        like=Linear,
        rename=lambda _: [("weight", lambda x: x[:-1] * 2), ("bias", lambda x: x[-1])],
    )

    np.testing.assert_array_equal(layer.weight, fused[:-1] * 2, strict=True)
    np.testing.assert_array_equal(layer.bias, fused[-1], strict=True)


def test_faults_of_rename_are_named(write):
    path = write({"a": values(2, 3), "b": values(2, 3), "bias": values(3)})

    assert "`a` and `b` are both named `weight`" in refusal(
        ShapeError, path, like=Linear, rename={"a": "weight", "b": "weight"}
    )
    assert "`weight` (in the file, `a`) is f32[2 3], on which its transform fails" in refusal(
        ShapeError, path, like=Linear, rename={"a": ("weight", lambda x: x.reshape(5)), "b": None}
    )
    assert "must give a field's name" in refusal(TypeError, path, like=Linear, rename=lambda name: name == "a")


def test_cast_gives_the_declared_dtypes_or_one_for_all_floats(write):
    @dataclasses.dataclass
    class Mixed:
        a: Float32[Tensor, "n"]
        b: Float[Tensor, "n"]
        c: Float[Tensor, "n"]
        d: Shaped[Tensor[dsl.i32], "n"]

    stored = [np.float64, np.float16, np.int8, np.int64]
    path = write({name: values(3, dtype=dtype) for name, dtype in zip("abcd", stored, strict=True)})

    def dtypes(tensors):
        assert all(tensor.tolist() == [0, 1, 2] for tensor in tensors.values())
        return [tensor.dtype.name for tensor in tensors.values()]

    assert dtypes(vars(load(path, like=Mixed, cast=True))) == ["float32", "float16", "float32", "int32"]
    assert dtypes(load(path, like=dict[str, Tensor], cast=dsl.bf16)) == ["bfloat16", "bfloat16", "int8", "int64"]


@pytest.mark.parametrize(("value", "dtype"), [(1e9, dsl.f16), (2**40, dsl.i32), (0.5, dsl.i32)])
def test_a_cast_may_round_but_never_overflows(write, value, dtype):
    message = refusal(DTypeError, write({"w": np.array([0, value])}), like={"w": dsl.zeros((2,), dtype)}, cast=True)

    assert f"`w` cannot be cast to {dtype.__name__}\n  = x[1] is {value}" in message


def test_keras_weights_load_by_their_paths_under_the_model():
    path = main_file("tf/object_keras_adam")
    with dsl.io.open(path) as checkpoint:
        name = next(name for name in checkpoint.paths if name.startswith("model/") and name.endswith("kernel"))
        kernel, stored = checkpoint[name], dict(checkpoint)
    layer = name.rpartition("/")[0]
    table = {name.rpartition("/")[2]: "weight"}

    np.testing.assert_array_equal(load(path, like=Linear, part=layer, rename=table).weight, kernel, strict=True)
    assert "surplus: `optimizer/" in refusal(ShapeError, path, like={name: kernel})
    assert contents(load(path, like=stored)) == contents(stored)
    assert "no part `modle`; it holds `model`" in refusal(CheckpointError, path, like=Linear, part="modle")


def test_a_variant_can_be_dropped_but_not_loaded():
    path = main_file("tf/variant")
    with dsl.io.open(path) as checkpoint:
        variants = [key for key in checkpoint if checkpoint.lookup_dtype_and_shape(key).dtype == "variant"]

    assert "variant, cannot be read" in refusal(CheckpointError, path, like=dict[str, Tensor])
    assert not load(path, like=dict[str, Tensor], rename=dict.fromkeys(variants)).keys() & set(variants)


@dataclasses.dataclass
class Perceptron:
    layers: list[Linear]
    gain: Float[Tensor, ""]


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO, Trickle])
def test_lamp_fills_fields_by_position_and_tells_the_length_of_a_list(wrap):
    arrays = [values(2, 3), values(3), values(3, 5), values(5), values(start=9)]

    model = load(wrap(b"".join(map(lamp_record, arrays))), like=Perceptron)

    found = [tensor for layer in model.layers for tensor in (layer.weight, layer.bias)] + [model.gain]
    assert contents(found) == contents([dsl.tensor(array) for array in arrays])


def test_by_position_an_optional_tensor_is_present_unless_the_caller_says_otherwise():
    @dataclasses.dataclass
    class Dense:
        weight: Float[Tensor, "m n"]
        bias: Float[Tensor, "n"] | None = None

    weight = lamp_record(values(2, 3))

    assert load(weight + lamp_record(values(3)), like=Dense).bias.shape == (3,)
    assert [layer.bias for layer in load(weight * 2, like=list[Dense], static={"bias": None})] == [None, None]


def test_lamp_follows_the_order_in_which_a_dict_is_written():
    stream = lamp_record(values(2)) + lamp_record(values(2, start=5))

    assert load(stream, like={"z": dsl.zeros((2,)), "a": dsl.zeros((2,))})["a"].tolist() == [5, 6]


def test_lamp_reports_too_few_too_many_and_its_bias_with_a_repair_that_works():
    weight, bias = lamp_record(values(2, 3)), lamp_record(values(1, 3))

    assert "missing: `bias`, T[d_out]; the file ends after 1" in refusal(ShapeError, weight, like=Linear)
    message = refusal(ShapeError, weight + bias + bias, like=Linear)
    assert "surplus: `2`, f32[1 3]" in message
    assert 'map it to `("1", lambda x: x.squash())`' in message
    layer = load(weight + bias + bias, like=Linear, rename={"1": ("1", lambda x: x.squash()), "2": None})
    assert layer.bias.tolist() == [0, 1, 2]
    assert "cannot give the lengths" in refusal(ShapeError, weight, like=(Perceptron, Perceptron))


@pytest.mark.parametrize("part", [None, "optimizer"])
def test_a_lamp_training_state_loads_one_of_its_lists(part):
    path = main_file("lamp/packed_loop_state")

    assert contents(load(path, like=list[Tensor], part=part)) == contents(dsl.io.read_lamp(path, part=part))


def test_names_in_the_error_cannot_drive_the_terminal(write):
    assert "`\\x1b[2J`" in refusal(ShapeError, write({"\x1b[2J": values(1)}), like=Linear)


def test_a_name_nested_without_end_is_refused(write):
    assert "nested too deeply" in refusal(CheckpointError, write({"a." * 5000: values(1)}), like=dict[str, Tensor])


def test_like_must_describe_tensors(write):
    assert "must be a record class" in refusal(TypeError, write(weights()), like="Model")


SHARDED = """
import jax, numpy as np, pytest
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
import dsl, dsl.io
from tests.io.models import Linear
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh, second = Mesh(np.array(jax.devices()), ("x",)), jax.devices()[1]
rows, whole = NamedSharding(mesh, P("x")), NamedSharding(mesh, P())

def placed(like=Linear, **options):
    layer = dsl.io.load(PATH, like=like, **options)
    np.testing.assert_array_equal(layer.weight, np.arange(12.0).reshape(4, 3), strict=True)
    return layer.weight.array.sharding, layer.bias.array.sharding

assert placed(device=whole) == (whole, whole)
assert placed(device=second)[0].device_set == {second}
assert placed(device=lambda model: jax.tree.map(lambda x: rows if x.ndim == 2 else whole, model)) == (rows, whole)
shardings = jax.tree.map(lambda x: rows if x.ndim == 2 else whole, dsl.io.load(PATH, like=Linear))
assert placed(device=shardings) == (rows, whole)
sharded = dsl.io.load(PATH, like=Linear, device=shardings)
dsl.io.save(PATH, sharded)
assert placed(like=sharded) == (rows, whole)
with pytest.raises(dsl.ShapeError, match=r"`bias` is f64\\[3\\], which .* cannot split"):
    placed(device=rows)
"""


def test_device_may_be_a_sharding_a_tree_of_them_or_a_function(tmp_path, pytestconfig):
    path = tmp_path / "a.safetensors"
    save_file({"weight": values(4, 3, dtype=np.float64), "bias": values(3, dtype=np.float64)}, path)
    command = [sys.executable, "-c", f"PATH = {str(path)!r}{SHARDED}"]

    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
