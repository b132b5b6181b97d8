import functools
import json
import subprocess
import sys
import traceback
from typing import Annotated, TypeVar

import jax
import numpy as np
import pytest
from jaxtyping import Float, Shaped

import dsl
from dsl import Tensor, nn
from typeclasses import Floating

T = TypeVar("T", bound=Floating)
KEY = dsl.random.key(0)


def data(*shape, dtype=np.float32):
    return dsl.tensor(np.random.default_rng(shape).normal(size=shape).astype(dtype))


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


@dsl.typed
def project(x: Shaped[Tensor[T], "d"], w: Shaped[Tensor[T], "d e"]) -> Shaped[Tensor[T], "e"]:
    return x @ w


@dsl.typed(where="d % heads == 0")
def split(x: Float[Tensor, "d"], heads: int) -> Float[Tensor, "heads d//heads"]:
    return x.reshape(heads, -1)


@pytest.mark.parametrize("in_axes", [(0, None), [0, None], {"w": None}])
def test_an_argument_can_be_left_whole(in_axes):
    x, w = data(5, 3), data(3, 2)
    mapped = dsl.vmap(project, "batch", in_axes=in_axes)

    assert_close(mapped(x, w), np.asarray(x) @ np.asarray(w))
    assert_close(mapped(w=w, x=x), np.asarray(x) @ np.asarray(w))


@pytest.mark.parametrize("wrap", [lambda f: f, dsl.jit, jax.jit])
def test_axes_go_where_they_are_told(wrap):
    x, w = data(3, 5), data(3, 2, 5)

    result = wrap(dsl.vmap(project, "batch", in_axes=(1, -1), out_axes=1))(x, w)

    assert_close(result, np.einsum("db,deb->eb", x, w))


@pytest.mark.parametrize("wrap", [lambda f: f, dsl.jit])
def test_static_ints_are_not_mapped(wrap):
    x = data(5, 6)

    assert_close(wrap(dsl.vmap(split, "batch"))(x, 2), np.asarray(x).reshape(5, 2, 3))


def test_floats_are_not_mapped_even_where_they_are_traced():
    @dsl.jit
    def scale(x: Float[Tensor, "n d"], factor: float) -> Float[Tensor, "n d"]:
        return dsl.vmap(lambda row, by: row * by)(x, factor)

    assert_close(scale(data(3, 2), 2.0), np.asarray(data(3, 2)) * 2)


def test_nested_maps_give_every_pair():
    x, w = data(5, 3), data(4, 3, 2)
    pairs = dsl.vmap(dsl.vmap(project, "models", in_axes=(None, 0)), "batch", in_axes=(0, None))

    assert dsl.check(pairs).verdict == "proved"
    assert_close(pairs(x, w), np.einsum("bd,mde->bme", x, w))
    with pytest.raises(dsl.ShapeError, match=r"vmap\(vmap\(project\)\) expects w: T\[models d e\], but got f32\[3 2\]"):
        pairs(x, w[0])


def test_maps_with_no_name_do_not_share_a_size():
    pairs = dsl.vmap(dsl.vmap(project, in_axes=(None, 0)), in_axes=(0, None))

    assert pairs(data(5, 3), data(4, 3, 2)).shape == (5, 4, 2)


@pytest.mark.parametrize("wrap", [lambda f: f, dsl.jit])
def test_a_wrong_call_is_refused_in_the_new_names(wrap):
    with pytest.raises(dsl.ShapeError, match=r"expects w: T\[batch d e\], but got f32\[4 3 2\]\n.*`batch` is 5"):
        wrap(dsl.vmap(project, "batch"))(data(5, 3), data(4, 3, 2))
    with pytest.raises(dsl.ShapeError, match="d%heads == 0"):
        wrap(dsl.vmap(split, "batch"))(data(5, 7), 2)


def test_a_precondition_can_name_the_new_axis():
    paired = dsl.typed(where="batch % 2 == 0")(dsl.vmap(split, "batch"))

    assert paired(data(4, 6), 3).shape == (4, 3, 2)
    with pytest.raises(dsl.ShapeError, match="batch%2 == 0"):
        paired(data(5, 6), 3)


def test_the_check_of_a_mapped_function_finds_the_line_of_its_fault():
    def wrong(x: Float[Tensor, "d"], w: Float[Tensor, "e d"]) -> Float[Tensor, "e"]:
        return x @ w

    report = dsl.check(dsl.vmap(wrong, "batch"))

    assert (report.name, report.verdict) == ("vmap(wrong)", "refuted")
    assert report.diagnostics[0].line == wrong.__code__.co_firstlineno + 1
    assert set(report.diagnostics[0].counterexample) == {"batch", "d", "e"}


def test_a_proof_follows_a_map_and_holds_it_to_its_name():
    def right(x: Float[Tensor, "batch seq d"], w: Float[Tensor, "d e"]) -> Float[Tensor, "batch seq e"]:
        whole = {"w": None}
        return dsl.vmap(dsl.vmap(project, "seq", in_axes=whole), "batch", in_axes=whole)(x, w)

    def misnamed(x: Float[Tensor, "batch seq"]) -> Float[Tensor, "batch seq"]:
        return dsl.vmap(dsl.softmax, "seq")(x)

    def uneven(x: Float[Tensor, "n d"], y: Float[Tensor, "m d"]) -> Float[Tensor, "n d"]:
        return dsl.vmap(lambda a, b: a + b)(x, y)

    assert dsl.check(right).verdict == "proved"
    assert dsl.check(misnamed).diagnostics[0].code == "pattern-name"
    assert "both `n` and `m`" in dsl.check(uneven).diagnostics[0].message


def test_a_pattern_in_the_function_may_use_the_name_of_the_new_axis():
    def total(x: Float[Tensor, "n d"]) -> Float[Tensor, "d"]:
        return dsl.sum(x, "[batch] d")

    assert dsl.check(dsl.vmap(total, "batch")).verdict == "proved"


def test_a_constructor_stacks_records_and_a_method_takes_them():
    stacked, x = dsl.vmap(nn.Linear.init, "models")(dsl.random.split(KEY, 4), 3, 2), data(3)
    ensemble = dsl.vmap(nn.Linear.__call__, "models", in_axes=(0, None))

    def run(
        layers: Annotated[nn.Linear, dsl.dims("models", d_in="d")], x: Float[Tensor, "d"]
    ) -> Float[Tensor, "models _"]:
        return ensemble(layers, x)

    assert_close(ensemble(stacked, x), np.einsum("d,mde->me", x, stacked.weight))
    assert dsl.check(ensemble).verdict == dsl.check(run).verdict == "proved"
    with pytest.raises(dsl.ShapeError, match=r"expects x: T\[\*batch d_in\], but got f32\[2\]"):
        ensemble(stacked, data(2))


def test_a_layer_keeps_its_own_weights_whole():
    layer, x = nn.Linear.init(KEY, 3, 2), data(5, 3)

    assert_close(dsl.vmap(layer, "rows")(x), np.asarray(x) @ np.asarray(layer.weight))
    assert_close(dsl.jit(dsl.vmap(layer, "rows"))(x), np.asarray(x) @ np.asarray(layer.weight))
    assert dsl.check(dsl.vmap(layer, "rows")).verdict == "proved"


def test_a_function_that_jax_has_transformed_is_not_held_to_the_old_signature():
    x, w = data(2, 5, 3), data(2, 5, 3, 4)

    assert_close(dsl.jit(dsl.vmap(jax.vmap(project)))(x, w), np.einsum("abd,abde->abe", x, w))
    assert dsl.vmap(functools.partial(project, w=w[0, 0]))(x[0]).shape == (5, 4)
    assert dsl.check(dsl.vmap(jax.vmap(project))).verdict == "skipped"


def test_a_function_of_any_number_of_arguments_is_mapped_and_compiled():
    add = dsl.jit(dsl.vmap(lambda *xs: xs[0] + xs[1], in_axes=(0, None)))

    assert_close(add(data(5, 3), data(3)), np.asarray(data(5, 3)) + np.asarray(data(3)))


def test_64_bits_are_kept_in_arguments_closures_and_constants():
    big = dsl.tensor(2**40 + 1, dsl.i64)
    small = dsl.tensor([1, 2])

    assert dsl.vmap(lambda n: n + 1)(dsl.stack([big, big])).tolist() == [2**40 + 2] * 2
    assert dsl.vmap(lambda n: n.astype(dsl.i64) + big)(small).tolist() == [2**40 + 2, 2**40 + 3]
    assert dsl.jit(dsl.vmap(lambda n: big))(small).tolist() == [2**40 + 1] * 2
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (
            lambda: dsl.vmap(lambda x, w: x @ w)(data(5, 3), data(3, 2)),
            r"x is f32\[5 3\] and w is f32\[3 2\]\n.*in_axes",
        ),
        (lambda: dsl.vmap(lambda p: p)({"a": data(2), "b": data()}), r"axis 0 of p\['b'\], but it is f32\[\]"),
        (lambda: dsl.vmap(lambda x: x)([1.0, 2.0]), "no tensor to map over\n  = x is a list of 2"),
        (lambda: dsl.vmap(lambda x: x, out_axes=2)(data(2, 3)), r"position 2 of result, which is f32\[3\]"),
        (lambda: dsl.vmap(lambda x: x)(dsl.tensor(["a"])), "string tensors stay on the host"),
        (lambda: dsl.vmap(project, (0, None)), "positions go in `in_axes=`"),
        (lambda: dsl.vmap(project, "a b"), "once for each axis"),
        (lambda: dsl.vmap(project, in_axes={"weight": None}), "parameters are x, w"),
        (lambda: dsl.vmap(project, in_axes=(0, 0, 0)), "3 entries"),
        (lambda: dsl.vmap(project, in_axes=(0,))(data(2, 3), data(2, 3, 1)), "no entry for `w`"),
        (lambda: dsl.vmap(project, in_axes=((0, 1), 0)), "all of `x`"),
        (lambda: dsl.vmap(data(2)), "without calling it"),
        (lambda: dsl.vmap(lambda x: x @ data(4))(data(2, 3)), "matmul"),
    ],
)
def test_a_mistake_is_named_at_the_users_line(mistake, text):
    with pytest.raises(TypeError, match=text) as caught:
        mistake()

    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}
    assert not hasattr(caught.value, "__notes__")


def test_the_command_checks_a_function_and_its_transforms_apart(tmp_path):
    (tmp_path / "losses.py").write_text(
        "import dsl\nfrom jaxtyping import Float\n"
        "def double(x: Float[dsl.Tensor, 'd']) -> Float[dsl.Tensor, 'd']:\n    return 2 * x\n"
        "each, slope, plain = dsl.vmap(double, 'batch'), dsl.grad(double), dsl.vmap(lambda x: x)\n"
    )

    run = subprocess.run(
        [sys.executable, "-m", "dsl", "check", "--no-cache", tmp_path, "--format", "json"], capture_output=True
    )

    verdicts = {report["name"]: report["verdict"] for report in json.loads(run.stdout)["functions"]}
    assert verdicts == {"double": "proved", "vmap(double)": "proved", "grad(double)": "refuted"}


def test_a_shape_is_not_refused_by_quoting_the_same_shape():
    @dsl.typed
    def scale(gain: Float[Tensor, ""], row: Float[Tensor, "d"]) -> Float[Tensor, "d"]:
        return gain * row

    def scale_all(gains: Float[Tensor, "steps"], rows: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        return dsl.vmap(scale, "n")(gains, rows)

    assert "expects row: Float[n d], with n=steps, but got f32[n d]" in dsl.check(scale_all).diagnostics[0].message
